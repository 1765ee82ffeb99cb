//! `examples/trials.rs` runs thousands of these.

use tamis_simulator::trial::{self, Findings};

fn run(seeds: std::ops::Range<u64>) -> Findings {
    let mut findings = Findings::default();
    seeds.for_each(|seed| trial::run(seed, &mut findings).unwrap());
    findings
}

#[test]
fn the_promises_hold_through_churn_and_faults() {
    let Findings { faults, time_outs, deliveries, gaps, announced_losses, .. } = run(0..16);
    assert!([faults, time_outs, deliveries, gaps, announced_losses].iter().all(|&count| count > 0));
}

#[test]
fn a_seed_always_gives_the_same_history() {
    assert_eq!(run(30..32), run(30..32));
}
