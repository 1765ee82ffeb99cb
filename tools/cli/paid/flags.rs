//! The flags with which `tamis pub` sells and `tamis sub` buys.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use tamis_client::{Options, Schema};
use tamis_paid::{Buyer, Offer, PublicKey, Seller, Terms, Wallet};

use crate::connect::Connect;

#[derive(clap::Args)]
#[command(next_help_heading = "Paid streams")]
pub struct Sell {
    /// Seal each event's `bytes` field, and sell the keys as the account with this key file
    #[arg(long, value_name = "KEY_FILE", requires = "audit_log")]
    sell: Option<PathBuf>,
    /// Where to count the requests for keys, for `tamis audit`; an existing log is continued
    #[arg(long, value_name = "FILE", requires = "sell")]
    audit_log: Option<PathBuf>,
    /// The field to seal, if the type has several of `bytes`
    #[arg(long, value_name = "FIELD", requires = "sell")]
    sealed: Option<String>,
    /// The slots in a header
    #[arg(long, value_name = "N", requires = "sell", default_value_t = Offer::default().slots)]
    slots: u16,
    /// How many of them are the network's; with fewer, the audit is sharper [default: three quarters]
    #[arg(long, value_name = "M", requires = "sell")]
    network_slots: Option<u16>,
    /// The most events under one key [default: 1, or no limit with --seconds-per-key]
    #[arg(long, value_name = "EVENTS", requires = "sell", value_parser = clap::value_parser!(u64).range(1..))]
    events_per_key: Option<u64>,
    /// The longest that one key is used for
    #[arg(long, value_name = "SECONDS", requires = "sell", value_parser = seconds)]
    seconds_per_key: Option<Duration>,
    /// After the last event, answer requests for keys until none has come for this long
    #[arg(long, value_name = "SECONDS", requires = "sell", default_value = "5", value_parser = seconds)]
    pub linger: Duration,
}

impl Sell {
    /// The seller, if the flags ask for one.
    pub fn start(&self, connect: &Connect, schema: &Arc<Schema>) -> anyhow::Result<Option<Seller>> {
        let (Some(key_file), Some(log)) = (&self.sell, &self.audit_log) else { return Ok(None) };
        let mut offer = Offer::default();
        offer.field.clone_from(&self.sealed);
        offer.slots = self.slots;
        offer.network_slots = self.network_slots.unwrap_or(self.slots - self.slots.div_ceil(4));
        offer.epoch_events = self.events_per_key.or(self.seconds_per_key.map(|_| u64::MAX)).unwrap_or(1);
        offer.epoch_time = self.seconds_per_key;
        let (options, wallet) = (connect.options("tamis pub (keys)")?, read_wallet(key_file)?);
        Ok(Some(Seller::connect(connect.address(), &options, wallet, schema.clone(), log, offer)?))
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Paid streams")]
pub struct Buy {
    /// Open sealed events, and pay for their keys from the account with this key file
    #[arg(long, value_name = "KEY_FILE", requires = "publisher")]
    buy: Option<PathBuf>,
    /// The publisher's public key, as the publisher gave it to you
    #[arg(long, value_name = "KEY", requires = "buy")]
    publisher: Option<PublicKey>,
    /// The sealed field, if the type has several of `bytes`
    #[arg(long, value_name = "FIELD", requires = "buy")]
    sealed: Option<String>,
    /// End rather than pay more than this for a key
    #[arg(long, value_name = "AMOUNT", requires = "buy")]
    max_price: Option<u64>,
}

impl Buy {
    /// The buyer of at most `count` events, if the flags ask for one.
    pub fn start(
        &self,
        router: &str,
        options: &Options,
        count: Option<u64>,
    ) -> anyhow::Result<Option<Buyer>> {
        let (Some(key_file), Some(publisher)) = (&self.buy, self.publisher) else { return Ok(None) };
        let mut terms = Terms::new(publisher);
        terms.field.clone_from(&self.sealed);
        terms.max_price = self.max_price.unwrap_or(u64::MAX);
        terms.max_events = count.unwrap_or(u64::MAX);
        Ok(Some(Buyer::connect(router, options, read_wallet(key_file)?, terms)?))
    }
}

fn read_wallet(path: &Path) -> anyhow::Result<Wallet> {
    let text = std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
    text.parse().with_context(|| path.display().to_string())
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    seconds.ok_or("give a number of seconds")
}
