//! A server as a child process: on core 1, with the load on core 0.

use std::ffi::OsStr;
use std::io::{self, BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::sync::mpsc::channel;
use std::time::Duration;
use std::{fs, thread};

use anyhow::{Context, bail};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

const START_TIMEOUT: Duration = Duration::from_secs(20);

/// Who runs where: the first two cores that this process was allowed.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct Cores {
    pub load: usize,
    pub server: usize,
}

/// None if there is only one core.
pub static CORES: LazyLock<Option<Cores>> = LazyLock::new(|| {
    let allowed = sched_getaffinity(None).ok()?;
    let mut cores = (0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core));
    Some(Cores { load: cores.next()?, server: cores.next()? })
});

/// Keeps this thread, and what it starts, on one of the [`CORES`].
pub fn pin(choose: fn(Cores) -> usize) -> io::Result<()> {
    allow(CORES.map(choose))
}

/// Lets this thread, and what it starts, use both of the [`CORES`].
pub fn unpin() -> io::Result<()> {
    allow(CORES.iter().flat_map(|cores| [cores.load, cores.server]))
}

fn allow(cores: impl IntoIterator<Item = usize>) -> io::Result<()> {
    let mut set = CpuSet::new();
    cores.into_iter().for_each(|core| set.set(core));
    if set.count() == 0 {
        return Ok(());
    }
    Ok(sched_setaffinity(None, &set)?)
}

/// A running server, which ends when this is dropped.
#[derive(Debug)]
pub struct Server {
    child: Child,
    /// Where it listens.
    pub address: String,
}

impl Server {
    /// Starts `command`, and waits for the line of its output in which `ready` finds its address.
    /// The calling thread is left on the load's core.
    pub fn start(command: Command, ready: impl Fn(&str) -> Option<String>) -> anyhow::Result<Self> {
        Self::start_after(|| pin(|cores| cores.server), command, ready)
    }

    /// The same on the cores that `place` allows.
    fn start_after(
        place: fn() -> io::Result<()>,
        mut command: Command,
        ready: impl Fn(&str) -> Option<String>,
    ) -> anyhow::Result<Self> {
        let program = command.get_program().display().to_string();
        let (output, input) = io::pipe()?;
        place()?;
        let child = command.stdin(Stdio::null()).stdout(input.try_clone()?).stderr(input).spawn();
        // The command holds the pipe's other end, which would hide the child's exit.
        drop(command);
        pin(|cores| cores.load)?;
        let child = child.with_context(|| format!("cannot start {program}"))?;
        let mut server = Self { child, address: String::new() };

        let (sender, lines) = channel();
        thread::spawn(move || {
            BufReader::new(output).lines().map_while(Result::ok).for_each(|line| _ = sender.send(line))
        });
        let mut said = String::new();
        while let Ok(line) = lines.recv_timeout(START_TIMEOUT) {
            if let Some(address) = ready(&line) {
                server.address = address;
                return Ok(server);
            }
            said.extend(["\n", &line]);
        }
        bail!("{program} did not start listening{said}")
    }

    /// Starts `program run`, on ports that the system picks, with further `arguments`, which may name its cores.
    pub fn tamis(program: impl AsRef<OsStr>, arguments: &[&str]) -> anyhow::Result<Self> {
        Self::tamis_with_api(program, "127.0.0.1:0", arguments)
    }

    /// The same with its API at this address.
    pub fn tamis_with_api(program: impl AsRef<OsStr>, api: &str, arguments: &[&str]) -> anyhow::Result<Self> {
        let mut command = Command::new(program);
        command
            .args(["run", "--json", "--exit-with-parent", "--listen", "127.0.0.1:0", "--api", api])
            .args(arguments);
        let ready = |line: &str| loopback_address_after("\"listen\"", line);
        if arguments.contains(&"--cores") {
            return Self::start_after(unpin, command, ready);
        }
        if let Some(cores) = *CORES {
            command.args(["--cores", &cores.server.to_string()]);
        }
        Self::start(command, ready)
    }

    /// The CPU time so far of the threads whose names begin with `prefix`.
    pub fn cpu_time(&self, prefix: &str) -> anyhow::Result<Duration> {
        let mut nanos = 0;
        for thread in fs::read_dir(format!("/proc/{}/task", self.child.id()))? {
            let directory = thread?.path();
            // A thread may end between the listing and the reading.
            let read = |file| fs::read_to_string(directory.join(file)).ok();
            if read("comm").is_some_and(|name| name.starts_with(prefix)) {
                nanos += read("schedstat").as_deref().and_then(first_number).unwrap_or(0);
            }
        }
        Ok(Duration::from_nanos(nanos))
    }

    /// The process's resident memory.
    pub fn memory_bytes(&self) -> anyhow::Result<u64> {
        self.status_bytes("VmRSS:")
    }

    /// The most that it has been.
    pub fn peak_memory_bytes(&self) -> anyhow::Result<u64> {
        self.status_bytes("VmHWM:")
    }

    fn status_bytes(&self, name: &str) -> anyhow::Result<u64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.child.id()))?;
        let kibibytes = status.lines().find_map(|line| first_number(line.strip_prefix(name)?));
        Ok(kibibytes.context("the server has ended")? * 1024)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

/// The first loopback address that follows `words` in a line of a log.
pub fn loopback_address_after(words: &str, line: &str) -> Option<String> {
    let (_, rest) = line.split_once(words)?.1.split_once("127.0.0.1:")?;
    Some(format!("127.0.0.1:{}", rest.split(|c: char| !c.is_ascii_digit()).next()?))
}

fn first_number(text: &str) -> Option<u64> {
    text.split_whitespace().next()?.parse().ok()
}
