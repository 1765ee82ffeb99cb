//! The benchmarks measure what they claim to.

mod baselines;
mod commands;
#[path = "../../benches/matching/contenders/mod.rs"]
mod contenders;
