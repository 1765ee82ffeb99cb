//! The matching benchmark.

fn main() {}
