//! The benchmarks measure what they claim to.

mod baselines;
#[path = "../../benches/matching/contenders/mod.rs"]
mod contenders;
