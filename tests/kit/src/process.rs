//! Real router processes for tests, each on ports of its own.

use std::ffi::OsStr;
use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Output, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{
    Pid, Resource, Rlimit, Signal, WaitId, WaitIdOptions, getrlimit, kill_process, setrlimit, waitid,
};
use serde_json::Value;
use tamis_client::{Client, Options};

/// Longer than anything takes on a busy machine. No test passes by waiting this out.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// The program under test: the one that Cargo built, unless `TAMIS_TEST_BINARY` names another.
pub fn program() -> PathBuf {
    let path = std::env::var_os("TAMIS_TEST_BINARY")
        .or_else(|| std::env::var_os("CARGO_BIN_EXE_tamis"))
        .expect("run this through Cargo, or name a built `tamis` in TAMIS_TEST_BINARY");
    std::path::absolute(path).unwrap()
}

/// The `tamis` command.
pub fn tamis() -> Command {
    isolated(program())
}

/// A command that is deaf to the settings of whoever runs the tests.
pub fn isolated(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    for (name, _) in std::env::vars().filter(|(name, _)| name.starts_with("TAMIS_")) {
        command.env_remove(name);
    }
    command
}

/// A file or folder of the real data, which is beside the repository and no part of it.
pub fn real_data(name: &str) -> PathBuf {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/data").join(name);
    assert!(path.exists(), "this test needs ../shared/data/{name}, beside the repository");
    path
}

/// Polls until `probe` gives something.
pub fn eventually<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// A loopback address that no other test process uses, so that none takes a port while its router is down.
pub fn own_loopback() -> Ipv4Addr {
    Ipv4Addr::from(0x7f40_0000 | std::process::id())
}

/// Returns how many connections this process, or a router, then has room for.
pub fn raise_descriptor_limit() -> usize {
    const SPARE: usize = 300;
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
    maximum.map_or(usize::MAX, |limit| limit as usize - SPARE)
}

/// Sends a signal. With `STOP` it also waits until every thread has stopped, which the kernel does later.
pub fn send_signal(process: &Child, signal: Signal) {
    let pid = Pid::from_child(process);
    kill_process(pid, signal).unwrap();
    if signal == Signal::STOP {
        waitid(WaitId::Pid(pid), WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT)
            .unwrap();
    }
}

/// A `tamis run`, killed when this is dropped or the thread that started it ends.
pub struct Router {
    pub process: Child,
    pub address: String,
    pub api: String,
    /// The line that it printed when it was ready.
    pub ready: Value,
}

impl Router {
    pub fn start(args: &[&str]) -> Self {
        Self::start_as(tamis(), args)
    }

    /// For a command with its own environment or standard error.
    pub fn start_as(mut command: Command, args: &[&str]) -> Self {
        command.args(["run", "--json", "--exit-with-parent"]).args(args).stdout(Stdio::piped());
        for flag in ["--listen", "--api"].into_iter().filter(|flag| !args.contains(flag)) {
            command.args([flag, "127.0.0.1:0"]);
        }
        let mut process = command.spawn().unwrap();
        let mut line = String::new();
        BufReader::new(process.stdout.take().unwrap()).read_line(&mut line).unwrap();
        let ready: Value =
            serde_json::from_str(&line).unwrap_or_else(|_| panic!("`run {args:?}` did not start"));
        let [address, api] = ["listen", "api"].map(|key| ready[key].as_str().unwrap().to_owned());
        Self { process, address, api, ready }
    }

    pub fn client(&self) -> Client {
        self.client_with(|_| {})
    }

    pub fn client_with(&self, adjust: impl FnOnce(&mut Options)) -> Client {
        let mut options = Options::default();
        options.timeout = PATIENCE;
        adjust(&mut options);
        Client::connect_with(&self.address, &options).unwrap()
    }

    /// The JSON at a route of an open API.
    pub fn get(&self, route: &str) -> Value {
        let (status, body) = self.request("GET", route, "");
        assert_eq!(status, 200, "GET {route}: {body}");
        serde_json::from_str(&body).unwrap()
    }

    /// The status and the body of its answer to a request with this JSON.
    pub fn request(&self, method: &str, route: &str, json: &str) -> (u16, String) {
        let (mut socket, mut response) = (TcpStream::connect(&self.api).unwrap(), String::new());
        let head =
            format!("Host: {}\r\nContent-Type: application/json\r\nContent-Length: {}", self.api, json.len());
        socket.write_all(format!("{method} {route} HTTP/1.0\r\n{head}\r\n\r\n{json}").as_bytes()).unwrap();
        socket.read_to_string(&mut response).unwrap();
        let (head, body) = response.split_once("\r\n\r\n").unwrap();
        (head.split(' ').nth(1).unwrap().parse().unwrap(), body.to_owned())
    }

    /// Runs `tamis ctl` against it.
    pub fn ctl(&self, args: &[&str]) -> Output {
        tamis().args(["ctl", "--api", &self.api]).args(args).output().unwrap()
    }

    /// One of the totals in `/v1/stats`.
    pub fn stat(&self, name: &str) -> u64 {
        self.get("/v1/stats")[name].as_u64().unwrap()
    }

    pub fn open_descriptors(&self) -> usize {
        fs::read_dir(format!("/proc/{}/fd", self.process.id())).unwrap().count()
    }

    /// A line of the process's status that is a size, such as `VmRSS`.
    pub fn memory_mib(&self, line: &str) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.process.id())).unwrap();
        let (_, rest) = status.split_once(&format!("{line}:")).unwrap();
        rest.split_whitespace().next().unwrap().parse::<u64>().unwrap() / 1024
    }

    /// The CPU time so far of its threads whose names begin with `prefix`.
    pub fn cpu_time(&self, prefix: &str) -> Duration {
        let time = |thread: PathBuf| {
            fs::read_to_string(thread.join("comm")).ok().filter(|name| name.starts_with(prefix))?;
            let times = fs::read_to_string(thread.join("schedstat")).ok()?;
            times.split(' ').next()?.parse().ok().map(Duration::from_nanos)
        };
        let threads = fs::read_dir(format!("/proc/{}/task", self.process.id())).unwrap();
        threads.filter_map(|thread| time(thread.ok()?.path())).sum()
    }

    pub fn signal(&self, signal: Signal) {
        send_signal(&self.process, signal);
    }

    pub fn wait(&mut self) -> ExitStatus {
        eventually("the router exits", || self.process.try_wait().unwrap())
    }
}

impl Drop for Router {
    fn drop(&mut self) {
        self.process.kill().ok();
        self.process.wait().ok();
    }
}
