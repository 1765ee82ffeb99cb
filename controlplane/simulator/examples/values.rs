//! Runs trials of current values: `values COUNT [FIRST_SEED]`.

use tamis_simulator::trial::values::{self, Findings};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let numbers = std::env::args().skip(1).map(|word| word.parse()).collect::<Result<Vec<u64>, _>>()?;
    let (count, first) = (numbers.first().copied().unwrap_or(100), numbers.get(1).copied().unwrap_or(0));
    let mut findings = Findings::default();
    let breaches = (first..first + count).filter_map(|seed| values::run(seed, &mut findings).err());
    let broken = breaches.inspect(|breach| eprintln!("{breach:.600}")).count();
    println!("{findings:?}");
    if broken > 0 { Err(format!("{broken} of {count} trials broke a promise").into()) } else { Ok(()) }
}
