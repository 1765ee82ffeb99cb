//! The demonstrations' publisher.

use std::thread;
use std::time::{Duration, Instant, SystemTime};

use tamis_client::{Client, EventBuilder, Publication, Schema};
use tamis_load::Market;

/// A type with no fields. One publisher's events stay in order, so it marks the end of the quotes.
pub const BELL: &str = "bell";

pub struct Exchange {
    client: Client,
    market: Market,
    quotes: Publication,
    bell: Publication,
}

impl Exchange {
    pub fn open(address: &str) -> anyhow::Result<Self> {
        let (mut client, market) = (Client::connect(address)?, Market::default());
        let quotes = client.advertise(market.schema().clone())?;
        let bell = client.advertise(Schema::new(BELL, vec![])?)?;
        Ok(Self { client, market, quotes, bell })
    }

    /// How many quotes it has published.
    pub fn published(&self) -> u64 {
        self.market.published()
    }

    /// Publishes `per_second` quotes a second, each on its own, and then rings the bell.
    pub fn trade_steadily(&mut self, per_second: u32, duration: Duration) -> anyhow::Result<()> {
        let began = Instant::now();
        for due in (0..).map(|nth| Duration::from_secs(nth) / per_second).take_while(|&due| due < duration) {
            thread::sleep(due.saturating_sub(began.elapsed()));
            self.client.publish(&self.quotes, self.market.quote(now_ns()))?;
            self.client.flush()?;
        }
        self.ring()
    }

    /// Publishes as fast as this thread can make quotes up, and then rings the bell.
    pub fn trade_flat_out(&mut self, duration: Duration) -> anyhow::Result<()> {
        let began = Instant::now();
        while began.elapsed() < duration {
            let now = now_ns();
            (0..1000).try_for_each(|_| self.client.publish(&self.quotes, self.market.quote(now)))?;
        }
        self.ring()
    }

    fn ring(&mut self) -> anyhow::Result<()> {
        self.client.publish(&self.bell, EventBuilder::new(self.bell.schema().clone()).finish()?)?;
        Ok(self.client.sync()?)
    }
}

pub fn now_ns() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_nanos() as i64)
}
