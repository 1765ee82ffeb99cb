//! The keys that a buyer has or is buying: first the header, then the key.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use tamis_client::{Client, Options, Schema};
use tamis_seal::call::{Address, Reply, Request};
use tamis_seal::content::Label;
use tamis_seal::{Claim, Header, KeyId, Secret, SignedHeader, Unreadable};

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
}

struct Key {
    schema: Arc<Schema>,
    /// None while it is being bought.
    content: Option<Result<Secret, Unopened>>,
    /// How many events wait for it.
    wanted: usize,
    /// The lowest number that an event under it may still have.
    next: u64,
}

impl Keyring {
    pub fn connect(router: &str, options: &Options, wallet: Wallet, terms: Terms) -> Result<Self, Error> {
        let line = Line::open(router, options, wallet, Address::random(&mut rand::rng()))?;
        Ok(Self { terms, line, keys: HashMap::new(), bought: VecDeque::new() })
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
    pub fn want(&mut self, key: KeyId, schema: &Arc<Schema>) -> Result<(), Error> {
        if let Some(known) = self.keys.get_mut(&key) {
            known.wanted += 1;
            return Ok(());
        }
        self.line.call(Request::Header { key }, (key, None))?;
        self.keys.insert(key, Key { schema: schema.clone(), content: None, wanted: 1, next: 0 });
        Ok(())
    }

    /// Opens an event that waited. A key that could not be had is forgotten, so a later event tries again.
    pub fn unlock<T>(
        &mut self,
        label: Label,
        type_name: &str,
        open: impl FnOnce(&Secret) -> Result<T, Unreadable>,
    ) -> Result<T, Unopened> {
        let key = self.keys.get_mut(&label.key).ok_or(Unopened::Unanswered)?;
        key.wanted -= 1;
        match &key.content {
            Some(Ok(_)) if key.schema.name() != type_name => Err(Unopened::ForgedHeader),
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
                    Some((header, claim)) => {
                        let request = Request::Buy { claim, max_price: self.terms.max_price };
                        self.line.call(request, (key, Some(header)))?;
                    }
                    None => self.settle(key, Err(Unopened::ForgedHeader)),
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

    fn claim(&self, key: KeyId, signed: &SignedHeader) -> Option<(Header, Claim)> {
        let type_name = self.keys.get(&key)?.schema.name();
        let header = signed.verify(self.terms.publisher).ok();
        let header = header.filter(|header| header.key == key && header.type_name == type_name)?;
        let claim = self.line.wallet.claim(&header, &mut rand::rng()).ok()?;
        Some((header, claim))
    }

    fn settle(&mut self, id: KeyId, content: Result<Secret, Unopened>) {
        self.bought.extend(content.is_ok().then_some(id));
        self.keys.entry(id).and_modify(|key| key.content = Some(content));
        while self.bought.len() > KEPT
            && let Some(oldest) =
                self.bought.pop_front_if(|id| self.keys.get(id).is_none_or(|key| key.wanted == 0))
        {
            self.keys.remove(&oldest);
        }
    }
}
