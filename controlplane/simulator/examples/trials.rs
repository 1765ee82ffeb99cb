//! Runs many trials: `trials [COUNT [FIRST_SEED]]`. A seed that fails, fails again in the same way.

use std::error::Error;
use std::panic::{AssertUnwindSafe, catch_unwind};

use tamis_simulator::trial::{self, Findings};

fn main() -> Result<(), Box<dyn Error>> {
    let argument = |nth, default: u64| std::env::args().nth(nth).map_or(Ok(default), |text| text.parse());
    let (count, first) = (argument(1, 5_000)?, argument(2, 0)?);
    let (mut findings, mut failures) = (Findings::default(), 0);
    for seed in first..first + count {
        let outcome = catch_unwind(AssertUnwindSafe(|| trial::run(seed, &mut findings)));
        if let Err(breach) = outcome.unwrap_or_else(|_| Err(format!("seed {seed}: a panic"))) {
            eprintln!("{breach}");
            failures += 1;
        }
    }
    println!("{count} trials: {findings:#?}");
    if failures == 0 { Ok(()) } else { Err(format!("{failures} trials failed").into()) }
}
