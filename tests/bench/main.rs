//! The benchmarks measure what they claim to.

mod baselines;
mod commands;
