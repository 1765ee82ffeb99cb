//! The operating benchmark.

fn main() {}
