//! The keys that a buyer has or is buying: first the header, then the key.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use tamis_client::{Client, FieldId, Options, Schema};
use tamis_seal::call::{Address, Reply, Request};
use tamis_seal::content::Label;
use tamis_seal::{Claim, Definition, Header, KeyId, Secret, SignedHeader, Unreadable};

use super::floors::{Floors, Place};
use crate::line::{Heard, Line};
use crate::{Error, Terms, Unopened, Wallet};

/// The most keys that are being bought at once.
const WINDOW: usize = 64;
/// How many keys are kept for later events. One that is needed again is fetched again, at no charge.
const KEPT: usize = 4096;

pub struct Keyring {
    pub terms: Terms,
    line: Line<(KeyId, Option<Header>)>,
    keys: HashMap<KeyId, Key>,
    /// The keys that have come, oldest first.
    bought: VecDeque<KeyId>,
    floors: Floors,
}

struct Key {
    /// How the last of its events was read. Once the header has come, this has been checked against it.
    schema: Arc<Schema>,
    field: FieldId,
    /// These two come with the header. One of version 1 has no definition.
    place: Option<Place>,
    definition: Option<Definition>,
    /// None while it is being bought.
    content: Option<Result<Secret, Unopened>>,
    /// How many events wait for it.
    wanted: usize,
    /// The lowest number that an event under it may still have.
    next: u64,
}

impl Key {
    /// Checks that its events may be read as this type.
    fn read_as(&mut self, schema: &Arc<Schema>, field: FieldId) -> Result<(), Unopened> {
        if Arc::ptr_eq(&self.schema, schema) && self.field == field {
            return Ok(());
        }
        if self.schema.name() != schema.name() {
            return Err(Unopened::ForgedHeader);
        }
        check_definition(self.definition.as_ref(), schema, field)?;
        (self.schema, self.field) = (schema.clone(), field);
        Ok(())
    }
}

fn check_definition(signed: Option<&Definition>, schema: &Schema, field: FieldId) -> Result<(), Unopened> {
    if signed.is_none_or(|signed| signed.fits(schema, field)) { Ok(()) } else { Err(Unopened::Tampered) }
}

impl Keyring {
    pub fn connect(router: &str, options: &Options, wallet: Wallet, terms: Terms) -> Result<Self, Error> {
        let line = Line::open(router, options, wallet, Address::random(&mut rand::rng()))?;
        Ok(Self { terms, line, keys: HashMap::new(), bought: VecDeque::new(), floors: Floors::default() })
    }

    pub fn client(&self) -> &Client {
        &self.line.client
    }

    pub fn has_room(&self) -> bool {
        self.line.pending() < WINDOW
    }

    pub fn is_settled(&self, key: KeyId) -> bool {
        self.keys.get(&key).is_none_or(|key| key.content.is_some())
    }

    /// Notes that an event waits for a key, and starts to buy it if that is the first.
    pub fn want(&mut self, key: KeyId, schema: &Arc<Schema>, field: FieldId) -> Result<(), Error> {
        if let Some(known) = self.keys.get_mut(&key) {
            known.wanted += 1;
            return Ok(());
        }
        self.line.call(Request::Header { key }, (key, None))?;
        let schema = schema.clone();
        self.keys.insert(
            key,
            Key { schema, field, place: None, definition: None, content: None, wanted: 1, next: 0 },
        );
        Ok(())
    }

    /// Opens an event that waited. A key that could not be had is forgotten, so a later event tries again.
    pub fn unlock<T>(
        &mut self,
        label: Label,
        (schema, field): (&Arc<Schema>, FieldId),
        open: impl FnOnce(&Secret) -> Result<T, Unreadable>,
    ) -> Result<T, Unopened> {
        let key = self.keys.get_mut(&label.key).ok_or(Unopened::Unanswered)?;
        key.wanted -= 1;
        if matches!(key.content, Some(Ok(_))) {
            key.read_as(schema, field)?;
        }
        match &key.content {
            Some(Ok(content)) => {
                let opened = open(content).map_err(|_| Unopened::Tampered)?;
                if label.nth < key.next {
                    return Err(Unopened::Replayed);
                }
                key.next = label.nth.saturating_add(1);
                Ok(opened)
            }
            Some(Err(cause)) => {
                let cause = cause.clone();
                if key.wanted == 0 {
                    self.keys.remove(&label.key);
                }
                Err(cause)
            }
            None => Err(Unopened::Unanswered),
        }
    }

    /// Takes what the network has sent, without waiting. True if there was anything.
    pub fn hear(&mut self) -> Result<bool, Error> {
        let mut has_heard = false;
        while let Some(heard) = self.line.hear(Duration::ZERO)? {
            has_heard = true;
            match heard {
                Heard::Reply((key, None), Reply::Header(signed)) => match self.claim(key, &signed) {
                    Ok((header, claim)) => {
                        let request = Request::Buy { claim, max_price: self.terms.max_price };
                        self.line.call(request, (key, Some(header)))?;
                    }
                    Err(cause) => self.settle(key, Err(cause)),
                },
                Heard::Reply((key, Some(header)), Reply::Key(release)) => {
                    let content = self.line.wallet.collect(&header, &release);
                    self.settle(key, content.map_err(|_| Unopened::WrongKey));
                }
                Heard::Reply((key, _), Reply::Denied(denial)) => {
                    self.settle(key, Err(Unopened::Denied(denial)))
                }
                Heard::Reply((key, _), _) | Heard::Silence((key, _)) => {
                    self.settle(key, Err(Unopened::Unanswered))
                }
                Heard::Claim(_) => {}
            }
        }
        Ok(has_heard)
    }

    /// Whatever the header can tell against an event is found here, before its key is paid for.
    fn claim(&mut self, id: KeyId, signed: &SignedHeader) -> Result<(Header, Claim), Unopened> {
        let key = self.keys.get_mut(&id).ok_or(Unopened::Unanswered)?;
        let header = signed.verify(self.terms.publisher).ok();
        let header = header.filter(|header| header.key == id && header.type_name == key.schema.name());
        let header = header.ok_or(Unopened::ForgedHeader)?;
        let (place, definition) = (Place::of(&header), header.scope.as_ref().map(|scope| &scope.definition));
        check_definition(definition, &key.schema, key.field)?;
        key.next = self.floors.next(place).ok_or(Unopened::Replayed)?;
        (key.place, key.definition) = (Some(place), definition.cloned());
        let claim = self.line.wallet.claim(&header, &mut rand::rng()).map_err(|_| Unopened::ForgedHeader)?;
        Ok((header, claim))
    }

    fn settle(&mut self, id: KeyId, content: Result<Secret, Unopened>) {
        self.bought.extend(content.is_ok().then_some(id));
        self.keys.entry(id).and_modify(|key| key.content = Some(content));
        while self.bought.len() > KEPT
            && let Some(oldest) =
                self.bought.pop_front_if(|id| self.keys.get(id).is_none_or(|key| key.wanted == 0))
        {
            if let Some(Key { place: Some(place), next, .. }) = self.keys.remove(&oldest) {
                self.floors.raise(place, next);
            }
        }
    }
}
