//! Paid streams: the protocol without sockets, its statistics, the library on real routers, and the commands.

mod cheating;
mod commands;
mod definitions;
mod market;
mod protocol;
mod refusals;
mod site;
mod statistics;
mod streams;

use tamis_billing::Ledger;
use tamis_seal::{Secret, Wallet};

const TYPE: &str = "report";
const PRICE: u64 = 5;

/// Opens an account, whose secret comes from `rng`.
fn account(ledger: &Ledger, name: &str, credit: i64, rng: &mut rand::rngs::StdRng) -> Wallet {
    let wallet = Wallet::new(Secret::random(rng), ledger.network_key());
    ledger.open_account(name, wallet.public_key()).unwrap();
    ledger.credit(name, credit, None).unwrap();
    wallet
}
