//! A router under caps on memory and CPU time, with two bystanders that must come to no harm.

use std::process::Command;

use rustix::process::{Pid, Resource, Rlimit, prlimit};
use tamis_client::{Client, Code, Error, Params};
use tamis_kit::process::{Router, tamis};
use tamis_kit::ticks::{Publisher, expect};

/// The allocator reserves far more addresses than it uses, so [`Rig::assert_unharmed`] has the tighter cap.
const ADDRESS_BYTES: u64 = 4 << 30;
const CPU_SECONDS: u64 = 120;
const BYSTANDER: u32 = 7;

pub struct Rig {
    pub router: Router,
    /// The most memory that the router may have used.
    pub cap_mib: u64,
    publisher: Publisher,
    subscriber: Client,
}

impl Rig {
    /// With these `KEY=VALUE`s of tuning.
    pub fn tuned(settings: &[&str]) -> Self {
        Self::start(&Vec::from_iter(settings.iter().flat_map(|setting| ["--set", setting])))
    }

    pub fn start(args: &[&str]) -> Self {
        Self::start_as(tamis(), args)
    }

    pub fn start_as(command: Command, args: &[&str]) -> Self {
        let router = Router::start_as(command, &[&["--set", "log.level=error"], args].concat());
        for (resource, most) in [(Resource::As, ADDRESS_BYTES), (Resource::Cpu, CPU_SECONDS)] {
            let cap = Rlimit { current: Some(most), maximum: Some(most) };
            prlimit(Some(Pid::from_child(&router.process)), resource, cap).unwrap();
        }
        Self::beside(router)
    }

    /// For a router that has caps of its own.
    pub fn beside(router: Router) -> Self {
        let (publisher, mut subscriber) = (Publisher::new(router.client(), BYSTANDER), router.client());
        subscriber.subscribe("tick", &format!("source = {BYSTANDER}"), Params::new()).unwrap();
        Self { router, cap_mib: 256, publisher, subscriber }
    }

    /// The bystanders' events flow as before, with no gap.
    #[track_caller]
    pub fn assert_unharmed(&mut self) {
        let first = self.publisher.next;
        self.publisher.publish(10);
        expect(&mut self.subscriber, first..self.publisher.next);
        let peak_mib = self.router.memory_mib("VmHWM");
        assert!(peak_mib <= self.cap_mib, "the router has used {peak_mib} MiB");
    }
}

/// The sizes to try: a small part of `largest`, or with `TAMIS_FULL_SIZE` set, a tenth of it and all of it.
pub fn sizes(largest: usize) -> Vec<usize> {
    if std::env::var_os("TAMIS_FULL_SIZE").is_some() {
        vec![largest / 10, largest]
    } else {
        vec![largest / 64]
    }
}

#[track_caller]
pub fn assert_refused<T>(outcome: Result<T, Error>, code: Code, words: &str) {
    let error = outcome.err().expect("a refusal");
    assert!(error.code() == Some(code) && error.to_string().contains(words), "{error:?}");
}
