//! The forwarding benchmark.

fn main() {}
