//! `examples/trials.rs` runs thousands of these.

use tamis_simulator::trial::{self, Findings, values};

fn run(seeds: std::ops::Range<u64>) -> Findings {
    let mut findings = Findings::default();
    seeds.for_each(|seed| trial::run(seed, &mut findings).unwrap());
    findings
}

#[test]
fn the_promises_hold_through_churn_and_faults() {
    let Findings { faults, time_outs, deliveries, gaps, announced_losses, repairs, moves, .. } = run(0..16);
    assert!(
        [faults, time_outs, deliveries, gaps, announced_losses, repairs, moves]
            .iter()
            .all(|&count| count > 0)
    );
}

/// These seeds have shown rare faults, in which a client moves while an origin is cut off or dies.
#[test]
fn rare_moves_lose_and_double_nothing() {
    for seed in [2_728, 2_921, 6_092, 7_454, 7_712, 1_091] {
        assert!(run(seed..seed + 1).moves > 0);
    }
}

#[test]
fn a_link_that_was_held_before_the_last_router_was_upgraded_is_read_again() {
    assert!(run(2_525..2_526).deliveries > 0);
}

#[test]
fn a_seed_always_gives_the_same_history() {
    assert_eq!(run(30..32), run(30..32));
}

#[test]
fn views_hold_the_newest_values_through_churn_and_faults() {
    let mut findings = values::Findings::default();
    (0..12).for_each(|seed| values::run(seed, &mut findings).unwrap());
    let values::Findings { faults, values, leaves, contests } = findings;
    assert!([faults, values, leaves, contests].iter().all(|&count| count > 0), "{findings:?}");
}
