//! The publisher's side: keys go on sale ahead of need, and events are sealed under them.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tamis_client::{Event, Options, Schema};
use tamis_seal::call::{Address, Reply, Request};
use tamis_seal::content::{Label, Sealer, sealed_field};
use tamis_seal::{Definition, Header, KeyId, Run, Scope, Secret, Series, Slot, Wallet};

use crate::counter::Counter;
use crate::line::{Heard, Line, TICK};
use crate::{Error, Log};

/// The most keys that are listed at once, which takes two round trips however many they are.
const MAX_STOCK: usize = 64;
/// Stock that lasts longer than this is bought singly, so that a new price soon applies.
const BRISK: Duration = Duration::from_secs(1);

/// How a stream is sold. Start from [`Offer::default`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Offer {
    /// The `bytes` field to seal, if the type has several.
    pub field: Option<String>,
    /// The slots in a header, n: 16 by default.
    pub slots: u16,
    /// How many of them are the network's, m: 12 by default.
    pub network_slots: u16,
    /// The most events under one key: 1 by default.
    pub epoch_events: u64,
    /// The longest that one key is used for: without limit by default.
    pub epoch_time: Option<Duration>,
}

impl Default for Offer {
    fn default() -> Self {
        Self { field: None, slots: 16, network_slots: 12, epoch_events: 1, epoch_time: None }
    }
}

/// What a seller did.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Sales {
    /// The keys that it sealed events under.
    pub keys: u64,
    /// The requests in its audit log, those of earlier runs included.
    pub requests: u64,
}

/// Seals events of one type, for the caller to publish, and answers its share of the requests for their keys.
pub struct Seller {
    line: Line<Listing>,
    counter: Counter,
    offer: Offer,
    series: Series,
    sealer: Sealer,
    /// The scope of the next key to be listed.
    scope: Scope,
    /// The keys on sale that are still unused, by their ordinals.
    stock: BTreeMap<u64, (KeyId, Secret)>,
    /// When the stock was last filled, and with how many.
    stocked: (Instant, usize),
    epoch: Option<Epoch>,
    keys: u64,
}

struct Epoch {
    next: Label,
    content: Secret,
    began: Instant,
}

/// How far a key is on its way to being on sale.
enum Listing {
    WantsSlots(KeyId),
    Offered { ordinal: u64, key: KeyId, content: Secret },
}

impl Seller {
    /// Opens the audit log, makes two connections to the router, and lists the first key.
    pub fn connect(
        router: &str,
        options: &Options,
        wallet: Wallet,
        schema: Arc<Schema>,
        audit_log: &Path,
        offer: Offer,
    ) -> Result<Self, Error> {
        let field = sealed_field(&schema, offer.field.as_deref()).map_err(Error::Invalid)?;
        let log = Log::open(audit_log, schema.name(), offer.slots, offer.network_slots)?;
        let series = log.series();
        let claims = Line::open(router, options, wallet.clone(), Address::for_claims(&wallet, series))?;
        let (run, definition) = (Run::random(&mut rand::rng()), Definition::new(&schema, field));
        let mut seller = Self {
            line: Line::open(router, options, wallet, Address::random(&mut rand::rng()))?,
            counter: Counter::start(claims, log)?,
            offer,
            series,
            sealer: Sealer::new(schema, field),
            scope: Scope { run, ordinal: 0, definition },
            stock: BTreeMap::new(),
            stocked: (Instant::now(), 0),
            epoch: None,
            keys: 0,
        };
        seller.restock().map(|()| seller)
    }

    /// The event with its field sealed. It waits for the network when it has run out of keys.
    pub fn seal(&mut self, event: Event<'_>) -> Result<Event<'_>, Error> {
        self.follow(event.schema())?;
        let epoch = match self.epoch.take() {
            Some(epoch) if !self.is_over(&epoch) => epoch,
            _ => self.next_epoch()?,
        };
        let epoch = self.epoch.insert(epoch);
        let label = epoch.next;
        epoch.next.nth += 1;
        let field = &event.schema().fields()[self.sealer.field().index()].name;
        let sealed = self.sealer.seal(event, label, &epoch.content);
        sealed.ok_or_else(|| Error::Invalid(format!("the event has no bytes in `{field}` to seal")))
    }

    /// Goes on answering until no request has come for `linger`. After that, a subscriber who draws one
    /// of this publisher's slots gets no key, and pays nothing.
    pub fn finish(mut self, linger: Duration) -> Result<Sales, Error> {
        Ok(Sales { keys: self.keys, requests: self.counter.finish(linger)? })
    }

    /// Keeps up with a type that changes. A key's header holds one definition, so that takes new keys.
    fn follow(&mut self, schema: &Schema) -> Result<(), Error> {
        let (known, field) = (self.sealer.schema(), self.sealer.field());
        if schema.name() != known.name() || schema.fields().len() <= field.index() {
            return Err(Error::Invalid(format!("this seller seals only events of `{}`", known.name())));
        }
        if std::ptr::eq(schema, &**known) || known.fields().starts_with(schema.fields()) {
            return Ok(());
        }
        self.sealer = Sealer::new(Arc::new(schema.clone()), field);
        let definition = Definition::new(schema, field);
        if definition != self.scope.definition {
            self.scope.definition = definition;
            self.stock.clear();
            self.epoch = None;
        }
        Ok(())
    }

    fn is_over(&self, epoch: &Epoch) -> bool {
        epoch.next.nth >= self.offer.epoch_events
            || self.offer.epoch_time.is_some_and(|limit| epoch.began.elapsed() >= limit)
    }

    fn next_epoch(&mut self) -> Result<Epoch, Error> {
        self.counter.check()?;
        loop {
            if let Some((_, (key, content))) = self.stock.pop_first() {
                self.keys += 1;
                return Ok(Epoch { next: Label { key, nth: 0 }, content, began: Instant::now() });
            }
            self.restock()?;
        }
    }

    fn restock(&mut self) -> Result<(), Error> {
        let (filled, count) = self.stocked;
        let count = if filled.elapsed() < BRISK { (2 * count).clamp(1, MAX_STOCK) } else { 1 };
        self.line.abandon();
        for _ in 0..count {
            let key = KeyId::random(&mut rand::rng());
            self.line
                .call(Request::Slots { key, count: self.offer.network_slots }, Listing::WantsSlots(key))?;
        }
        while self.line.pending() > 0 {
            match self.line.hear(TICK)? {
                Some(Heard::Reply(Listing::WantsSlots(key), Reply::Slots(slots))) => self.list(key, slots)?,
                Some(Heard::Reply(Listing::Offered { ordinal, key, content }, Reply::Listed)) => {
                    self.stock.insert(ordinal, (key, content));
                }
                Some(Heard::Reply(_, Reply::Denied(denial))) => return Err(Error::Denied(denial)),
                Some(Heard::Reply(..) | Heard::Silence(_)) => return Err(Error::Unanswered),
                Some(Heard::Claim(_)) | None => {}
            }
        }
        self.stocked = (Instant::now(), count);
        Ok(())
    }

    fn list(&mut self, key: KeyId, given: Vec<Slot>) -> Result<(), Error> {
        let (Offer { slots, network_slots, .. }, wallet) = (&self.offer, &self.line.wallet);
        // With more than its share of slots, a network would hide sales from the audit.
        if given.len() != usize::from(*network_slots) {
            return Err(Error::Invalid(format!(
                "the network gave {} slots, not {network_slots}",
                given.len()
            )));
        }
        let stream = (self.sealer.schema().name(), self.series);
        let issued = Header::issue(wallet, stream, key, given, slots - network_slots, &mut rand::rng());
        let (mut header, content) = issued.map_err(Error::bad_network_key)?;
        let ordinal = self.scope.ordinal;
        header.scope = Some(self.scope.clone());
        self.scope.ordinal += 1;
        let (header, claims) = (header.sign(wallet), Address::for_claims(wallet, self.series));
        self.line.call(
            Request::List { header, network_slots: *network_slots, claims },
            Listing::Offered { ordinal, key, content },
        )
    }
}
