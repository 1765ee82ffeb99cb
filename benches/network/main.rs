//! The network benchmark.

fn main() {}
