//! Three routers in a triangle, under steady traffic and round after round of trouble. Every event is
//! accounted for, and memory and descriptors must stay flat.
//!
//! `TAMIS_SOAK_SECONDS` sets the length, and `TAMIS_TEST_BINARY` the program:
//!
//! ```sh
//! TAMIS_SOAK_SECONDS=1200 cargo test --release --test soak -- --include-ignored --nocapture
//! ```
//!
//! - `site`: a router that can be killed and started again at its address.
//! - `traffic`: the publishers and subscribers that run throughout. Each subscriber keeps an `account`.
//! - `trouble`: crowds, and clients that vanish.
//!
//! Then, for half as long, the routers of a `ring` are killed in turn, and nothing may be lost. A test of its own
//! does the same on a `shared` ring, with history, views, costly neighbours and a slow link.

mod account;
mod ring;
mod shared;
mod site;
mod traffic;
mod trouble;

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use rand::SeedableRng;
use rand::rngs::StdRng;

use self::site::Site;
use self::traffic::Traffic;

const DEFAULT_SECONDS: u32 = 20;
const ROUND_SECONDS: u32 = 75;
/// Each router that is ever killed is killed at least once.
const MIN_ROUNDS: u32 = 2;
/// For a run too short to compare its halves.
const MEMORY_CAP_MIB: u64 = 400;
/// How many are answered at once is chance, so peaks are comparable only after so many crowds.
const WARM_ROUNDS: usize = 8;

#[test]
fn every_event_is_accounted_for_and_nothing_leaks() {
    account_for_every_event(seconds());
    ring::lose_nothing(Duration::from_secs(seconds().into()) / 2);
}

#[test]
#[ignore = "needs a long run"]
fn a_shared_ring_loses_nothing_and_its_views_converge() {
    shared::lose_nothing(Duration::from_secs(seconds().into()));
}

fn seconds() -> u32 {
    std::env::var("TAMIS_SOAK_SECONDS").map_or(DEFAULT_SECONDS, |text| text.parse().unwrap())
}

fn account_for_every_event(seconds: u32) {
    let rounds = MIN_ROUNDS.max(seconds / ROUND_SECONDS);
    let mut sites = Site::triangle();
    let traffic = Traffic::start(&sites);
    sites.iter_mut().for_each(Site::note_descriptors);

    let (start, mut random, mut peaks_mib) = (Instant::now(), StdRng::seed_from_u64(1), vec![]);
    for round in 1..=rounds {
        // The first router is never killed, so whatever it leaks adds up.
        let victim = 1 + round as usize % 2;
        traffic.stall_until_dropped(&sites[0].router);
        sites.iter().for_each(|site| trouble::vanish(&site.router, &mut random));
        drop(trouble::crowd(&sites[0].router));
        sites.iter().for_each(Site::await_descriptors);

        let crowd = trouble::crowd(&sites[victim].router);
        sites[victim].kill();
        drop(crowd);
        sites[victim].restart();
        sites.iter().for_each(Site::await_links);
        traffic.await_fresh_events();

        let length = Duration::from_secs(seconds.into()) * round / rounds;
        std::thread::sleep(length.saturating_sub(start.elapsed()));
        sites.iter().for_each(Site::await_descriptors);
        let routers = sites.each_ref().map(|site| &site.router);
        peaks_mib.push(routers[0].memory_mib("VmHWM"));
        println!(
            "round {round}, {:.0?}: descriptors {:?}, MiB {:?}; the first router: peak {} MiB, CPU {:.1?}",
            start.elapsed(),
            routers.map(|router| router.open_descriptors()),
            routers.map(|router| router.memory_mib("VmRSS")),
            peaks_mib[peaks_mib.len() - 1],
            routers[0].cpu_time(""),
        );
    }

    let totals = traffic.finish();
    println!("{totals:#?}");
    assert!(totals.delivered > 0 && totals.missing > 0 && totals.updates > 0);
    let (first_half, last) = (&peaks_mib[..peaks_mib.len() / 2], peaks_mib[peaks_mib.len() - 1]);
    let flat = first_half.last().filter(|_| first_half.len() >= WARM_ROUNDS).map(|peak| peak + peak / 10);
    assert!(last <= flat.unwrap_or(MEMORY_CAP_MIB), "memory grows: its peaks, in MiB, are {peaks_mib:?}");
}

/// Ends the other threads, after a panic too.
struct StopOnDrop<'a>(&'a AtomicBool);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}
