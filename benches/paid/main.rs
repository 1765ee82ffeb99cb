//! The paid benchmark.

fn main() {}
