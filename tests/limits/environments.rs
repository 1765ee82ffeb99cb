//! Hosts that give a router less than it would like.

#![allow(unsafe_code)]

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::process::{Resource, Rlimit, setrlimit};
use rustix::thread::{CpuSet, sched_setaffinity};
use tamis_client::{Client, Code};
use tamis_kit::network::cpus;
use tamis_kit::process::{Router, eventually, isolated, own_loopback, program, tamis};
use tamis_kit::raw::{Raw, hello};
use tempfile::TempDir;

use crate::rig::{Rig, assert_refused};

const NOBODY: u32 = 65_534;

/// Has the new process call `prepare` before it becomes the router.
///
/// # Safety
/// `prepare` runs between `fork` and `exec`, so it must not allocate or lock.
unsafe fn prepared(
    mut command: Command,
    prepare: impl FnMut() -> io::Result<()> + Send + Sync + 'static,
) -> Command {
    // SAFETY: The caller promises what `pre_exec` asks.
    unsafe { command.pre_exec(prepare) };
    command
}

fn limited(command: Command, resource: Resource, most: u64) -> Command {
    let limit = Rlimit { current: Some(most), maximum: Some(most) };
    // SAFETY: It makes one system call, and neither allocates nor locks.
    unsafe { prepared(command, move || Ok(setrlimit(resource, limit)?)) }
}

/// A router for which one system call fails, as under Docker's default seccomp profile.
fn denied(call: libc::c_long) -> Command {
    let step = |code: u32, jf, k| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut steps = [
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K, 1, call as u32),
        step(libc::BPF_RET | libc::BPF_K, 0, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32),
        step(libc::BPF_RET | libc::BPF_K, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let install = move || {
        rustix::thread::set_no_new_privs(true)?;
        let filter = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
        // SAFETY: `filter` and the steps that it points to outlive the call, which copies them.
        let status =
            unsafe { libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &raw const filter) };
        if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
    };
    // SAFETY: It makes two system calls, and neither allocates nor locks.
    unsafe { prepared(tamis(), install) }
}

/// What a router that must not start says.
fn refusal(mut command: Command, args: &[&str]) -> String {
    command.args(["run", "--exit-with-parent", "--listen", "127.0.0.1:0", "--api", "127.0.0.1:0"]).args(args);
    let mut process = command.stderr(std::process::Stdio::piped()).spawn().unwrap();
    assert_eq!(eventually("the start is refused", || process.try_wait().unwrap()).code(), Some(1));
    String::from_utf8(process.wait_with_output().unwrap().stderr).unwrap()
}

#[test]
fn out_of_descriptors_each_further_client_is_told_and_the_api_answers() {
    for io in ["auto", "epoll"] {
        let mut rig = Rig::start_as(limited(tamis(), Resource::Nofile, 128), &["--io", io]);
        let arrive = |_| {
            let mut raw = Raw::connect(&rig.router);
            // The router may have refused it already.
            raw.socket.write_all(&hello()).ok();
            raw
        };
        let mut crowd: Vec<Raw> = (0..300).map(arrive).collect();
        crowd.iter_mut().for_each(|raw| raw.read_until(|raw| !raw.replies().is_empty()));
        assert_refused(Client::connect(&rig.router.address), Code::Limit, "limit on open files");
        assert!(rig.router.stat("connections") < 128);
        rig.assert_unharmed();
        drop(crowd);
        eventually("there is room again", || Client::connect(&rig.router.address).ok());
    }
}

#[test]
fn with_any_call_of_io_uring_denied_it_runs_on_epoll_unless_asked_by_name() {
    for call in [libc::SYS_io_uring_setup, libc::SYS_io_uring_register, libc::SYS_io_uring_enter] {
        let mut rig = Rig::start_as(denied(call), &[]);
        assert_eq!(rig.router.ready["io"], "epoll");
        rig.assert_unharmed();
        let said = refusal(denied(call), &["--io", "uring"]);
        assert!(said.contains("seccomp") && said.contains("--io epoll"), "{said}");
    }
}

#[test]
fn without_the_first_cpu_no_thread_strays_onto_it() {
    let (mut only, last) = (CpuSet::new(), cpus().pop().unwrap());
    only.set(last);
    // SAFETY: It makes one system call, and neither allocates nor locks.
    let command = unsafe { prepared(tamis(), move || Ok(sched_setaffinity(None, &only)?)) };
    let mut rig = Rig::start_as(command, &[]);
    rig.assert_unharmed();
    for thread in fs::read_dir(format!("/proc/{}/task", rig.router.process.id())).unwrap() {
        let status = fs::read_to_string(thread.unwrap().path().join("status")).unwrap();
        assert!(status.contains(&format!("Cpus_allowed_list:\t{last}\n")), "{status}");
    }
}

#[test]
fn a_router_takes_the_ports_of_one_that_was_killed_a_moment_ago() {
    let mut router = Router::start(&["--listen", &format!("{}:0", own_loopback())]);
    let address = router.address.clone();
    for _ in 0..20 {
        drop(router);
        router = Router::start(&["--listen", &address, "--udp", &address, "--set", "log.level=error"]);
    }
    Rig::beside(router).assert_unharmed();
}

#[test]
fn a_log_that_cannot_be_written_stops_nothing() {
    let full = || {
        let mut command = tamis();
        command.stderr(File::options().write(true).open("/dev/full").unwrap());
        command
    };
    let mut rig = Rig::start_as(full(), &["--set", "log.level=debug"]);
    rig.assert_unharmed();
    rig.router.signal(rustix::process::Signal::TERM);
    assert!(rig.router.wait().success());
    assert_eq!(full().args(["run", "--check", "--set", "no.such=1"]).status().unwrap().code(), Some(1));
}

#[test]
#[ignore = "needs root, to become another user"]
fn an_unprivileged_user_with_64_kib_of_memlock_gets_a_working_router() {
    assert!(rustix::process::geteuid().is_root(), "becoming another user needs root");
    // That user may not be able to reach the program by its path.
    let file = File::open(program()).unwrap();
    let cpu = cpus()[0].to_string();
    for cores in [1, 1, 4] {
        let mut command = isolated(format!("/proc/self/fd/{}", file.as_raw_fd()));
        command.uid(NOBODY).gid(NOBODY);
        let args = ["--udp", "127.0.0.1:0", "--cores", &vec![&*cpu; cores].join(",")];
        Rig::beside(Router::start_as(limited(command, Resource::Memlock, 64 << 10), &args)).assert_unharmed();
    }
}

#[test]
#[ignore = "needs root, for a mount namespace"]
fn with_a_full_disk_changes_hold_unsaved_and_the_saved_ones_survive_a_restart() {
    let folder = TempDir::new().unwrap();
    let disk = folder.path().to_str().unwrap();
    let run = || {
        // SAFETY: The call takes no pointer, and concerns only this thread's view of the file system.
        assert_eq!(unsafe { libc::unshare(libc::CLONE_NEWNS) }, 0, "a mount namespace needs root");
        for args in [&["--make-rprivate", "/"][..], &["-t", "tmpfs", "-o", "size=64k", "tmpfs", disk]] {
            assert!(Command::new("mount").args(args).status().unwrap().success());
        }
        let set = |rig: &Rig, budget| rig.router.ctl(&["tuning", "set", &format!("summary.budget={budget}")]);
        let budget = |rig: &Rig| rig.router.get("/v1/tuning")["summary.budget"].clone();
        let mut rig = Rig::start(&["--state", disk]);
        assert!(set(&rig, 1).status.success());
        let filler = folder.path().join("filler");
        assert_eq!(fs::write(&filler, vec![0; 1 << 20]).unwrap_err().kind(), io::ErrorKind::StorageFull);
        let said = String::from_utf8(set(&rig, 2).stderr).unwrap();
        assert!(said.contains("a restart would lose it") && said.contains("No space left"), "{said}");
        assert_eq!(budget(&rig), 2);
        rig.assert_unharmed();

        drop(rig);
        let mut rig = Rig::start(&["--state", disk]);
        assert_eq!(budget(&rig), 1);
        rig.assert_unharmed();
        fs::remove_file(filler).unwrap();
        assert!(set(&rig, 3).status.success());
    };
    // The namespace, with its mount, ends with the thread.
    std::thread::scope(|scope| scope.spawn(run).join().unwrap());
}
