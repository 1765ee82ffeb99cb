//! A router that can be killed, and started again where it was.

use rustix::process::Signal;
use tamis_kit::network::{cpus, link_states};
use tamis_kit::process::{Router, eventually, own_loopback};
use tempfile::TempDir;

const TUNING: [&str; 4] = [
    // Small enough for a stalled subscriber to overflow it within seconds.
    "queue.bytes=262144",
    // On a busy machine, a client or a router may get no CPU for longer than the defaults.
    "timeout.handshake_ms=30000",
    "timeout.ack_ms=30000",
    "log.level=error",
];
/// A request to the API, or a link that is being made again, holds one for a moment.
const DESCRIPTOR_SLACK: usize = 3;

pub struct Site {
    pub router: Router,
    args: Vec<String>,
    /// How many it has open with only the steady traffic on it.
    descriptors: usize,
    _folder: TempDir,
}

impl Site {
    /// Each is of another make: two cores, one on epoll, and one.
    pub fn triangle() -> [Self; 3] {
        let cpus = cpus();
        let a = Self::start(&["--name", "a", "--cores", &format!("{},{}", cpus[0], cpus[cpus.len() - 1])]);
        let b = Self::start(&["--name", "b", "--peer", &a.router.address, "--io", "epoll"]);
        let c = Self::start(&["--name", "c", "--peer", &a.router.address, "--peer", &b.router.address]);
        let sites = [a, b, c];
        sites.iter().for_each(Self::await_links);
        sites
    }

    fn start(args: &[&str]) -> Self {
        let any_port = format!("{}:0", own_loopback());
        let folder = TempDir::new().unwrap();
        let shm = folder.path().join("shm");
        let lanes = ["--udp", &any_port, "--shm", shm.to_str().unwrap()];
        let args = [args, &lanes, TUNING.map(|setting| ["--set", setting]).as_flattened()].concat();
        let router = Router::start(&[&args[..], &["--listen", &any_port]].concat());
        Self { router, args: args.into_iter().map(str::to_owned).collect(), descriptors: 0, _folder: folder }
    }

    pub fn kill(&mut self) {
        assert_eq!(self.router.process.try_wait().unwrap(), None, "a router has ended by itself");
        self.router.signal(Signal::KILL);
        self.router.wait();
    }

    pub fn restart(&mut self) {
        let args = self.args.iter().map(String::as_str).chain(["--listen", &self.router.address]);
        self.router = Router::start(&args.collect::<Vec<_>>());
    }

    pub fn await_links(&self) {
        eventually("both links are up", || {
            let (forwarding, standby) = link_states(&self.router);
            (forwarding > 0 && forwarding + standby == 2).then_some(())
        });
    }

    pub fn note_descriptors(&mut self) {
        self.descriptors = self.router.open_descriptors();
    }

    pub fn await_descriptors(&self) {
        eventually(&format!("the router is back at {} descriptors", self.descriptors), || {
            (self.router.open_descriptors() <= self.descriptors + DESCRIPTOR_SLACK).then_some(())
        });
    }
}
