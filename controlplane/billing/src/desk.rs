//! Answers calls. A batch is one transaction, and no reply leaves until that is on disk.

use std::sync::Arc;
use std::time::Instant;

use redb::WriteTransaction;
use tamis_seal::call::{Address, Call, Denial, Mail, Mailbox, Network, Reply, Request};
use tamis_seal::{Claim, KeyId, MAX_SLOTS, PublicKey, Receipt, Release, Secret, SignedHeader};

use crate::holds::{Hold, Holds};
use crate::ledger::{account, sell};
use crate::store::{LISTINGS, Listing, NAMES, Of, PRICES, SALES};
use crate::{Error, Ledger};

/// An event to send.
#[allow(missing_docs)]
pub struct Outgoing {
    pub mailbox: Mailbox,
    pub body: Vec<u8>,
}

/// The network's side of the protocol.
pub struct Desk {
    ledger: Arc<Ledger>,
    holds: Holds,
}

impl Desk {
    /// A desk that keeps this ledger.
    pub fn new(ledger: Arc<Ledger>) -> Self {
        Self { ledger, holds: Holds::default() }
    }

    /// Answers the bodies of some events. After an error nothing has been charged, and callers will retry.
    pub fn serve(&mut self, bodies: &[impl AsRef<[u8]>], now: Instant) -> Result<Vec<Outgoing>, Error> {
        self.holds.expire(now);
        let network = self.ledger.network();
        // What cannot be opened has no address to refuse it at.
        let calls: Vec<_> = bodies.iter().filter_map(|body| network.open_call(body.as_ref()).ok()).collect();
        let change = self.ledger.begin_write()?;
        let mut batch =
            Batch { network, change, holds: &mut self.holds, now, outgoing: vec![], is_changed: false };
        for (caller, call) in calls {
            let (number, from) = (call.number, call.from.clone());
            match batch.answer(caller, call) {
                Ok(None) => {}
                Ok(Some(reply)) => batch.post(&from, &Mail::Reply { number, reply }),
                Err(Stop::Denied(denial)) => {
                    batch.post(&from, &Mail::Reply { number, reply: Reply::Denied(denial) })
                }
                Err(Stop::Failed(error)) => return Err(error),
            }
        }
        if batch.is_changed {
            batch.change.commit()?;
        }
        Ok(batch.outgoing)
    }
}

/// A denial always comes before the call's first change to the ledger or the holds, so it changes nothing.
enum Stop {
    Denied(Denial),
    Failed(Error),
}

impl From<Denial> for Stop {
    fn from(denial: Denial) -> Self {
        Self::Denied(denial)
    }
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

struct Batch<'a> {
    network: &'a Network,
    change: WriteTransaction,
    holds: &'a mut Holds,
    now: Instant,
    outgoing: Vec<Outgoing>,
    is_changed: bool,
}

impl Batch<'_> {
    fn answer(&mut self, caller: PublicKey, call: Call) -> Result<Option<Reply>, Stop> {
        let name = NAMES.get(&self.change, &caller)?.ok_or(Denial::NoAccount)?;
        Ok(match call.request {
            Request::Slots { key, count } => {
                Some(Reply::Slots(self.network.slots(caller, key, checked(count)?)))
            }
            Request::List { header, network_slots, claims } => {
                Some(self.list((name, caller), header, checked(network_slots)?, claims)?)
            }
            Request::Header { key } => Some(Reply::Header(self.listing(key)?.header)),
            Request::Buy { claim, max_price } => {
                self.buy(name, claim, max_price, (call.number, call.from))?
            }
            Request::Opened { receipt, reply_key } => {
                self.opened(&name, receipt, reply_key).map(|()| None)?
            }
        })
    }

    /// Everything is checked here, so that no buyer can pay for a key other than the one committed to.
    fn list(
        &mut self,
        (seller, seller_key): (String, PublicKey),
        signed: SignedHeader,
        network_slots: u16,
        claims: Address,
    ) -> Result<Reply, Stop> {
        let header = signed.verify(seller_key).map_err(|_| Denial::BadHeader)?;
        if let Some(listed) = LISTINGS.get(&self.change, &header.key)? {
            return if listed.header == signed { Ok(Reply::Listed) } else { Err(Denial::BadSlots.into()) };
        }
        let price = PRICES.get(&self.change, &Of(seller.clone(), header.type_name.clone()))?;
        let price = price.ok_or_else(|| Denial::NoPrice { type_name: header.type_name.clone() })?;
        let content = self.network.content_key(&header).map_err(|_| Denial::BadHeader)?;
        let ours = self.network.slots(seller_key, header.key, network_slots);
        if !ours.iter().all(|slot| header.slots.contains(slot)) {
            return Err(Denial::BadSlots.into());
        }
        let forwarded =
            header.slots.iter().filter(|slot| !ours.contains(slot)).map(|slot| slot.tag).collect();
        let (type_name, series) = (header.type_name, header.series);
        let listing =
            Listing { seller, type_name, series, price, header: signed, content, forwarded, claims };
        LISTINGS.put(&self.change, &header.key, &listing)?;
        self.is_changed = true;
        Ok(Reply::Listed)
    }

    /// There is no reply yet if the claim goes to the publisher.
    ///
    /// A buyer who knew whose a slot is could steer the audit. So every denial is decided without asking whose
    /// it is, and a claim that the network cannot open takes the way of one on a publisher's slot.
    fn buy(
        &mut self,
        buyer: String,
        claim: Claim,
        max_price: u64,
        (number, from): (u64, Address),
    ) -> Result<Option<Reply>, Stop> {
        let listing = self.listing(claim.key)?;
        if let Some(sale) = SALES.get(&self.change, &Of(buyer.clone(), claim.key))? {
            let is_retry = sale.tag == claim.tag && claim.holds(&sale.reply_key);
            return if is_retry {
                Ok(Some(release(&listing, &sale.reply_key)))
            } else {
                Err(Denial::OtherSlot.into())
            };
        }
        let held = match self.holds.find(&buyer, claim.key) {
            Some(first) if (first.claim.tag, first.claim.receipt) == (claim.tag, claim.receipt) => {
                first.price
            }
            Some(_) => return Err(Denial::OtherSlot.into()),
            None if self.holds.get(claim.receipt).is_some() => return Err(Denial::BadClaim.into()),
            None => 0,
        };
        if !listing.header.has_slot(claim.tag) {
            return Err(Denial::BadClaim.into());
        }
        let price = listing.price;
        if price > max_price {
            return Err(Denial::Price { price, max_price }.into());
        }
        let available =
            account(&self.change, &buyer)?.balance.saturating_sub(self.holds.amount(&buyer) - held);
        if price > available {
            return Err(Denial::Balance { price, available }.into());
        }

        // A retry takes the place of the first request.
        self.holds.lift(claim.receipt);
        // It tries on every slot, so that both kinds take the same work.
        match self.network.open_claim(&claim) {
            Ok(reply_key) if !listing.forwarded.contains(&claim.tag) => {
                Ok(Some(self.charge(&buyer, &listing, &claim, reply_key)?))
            }
            _ => {
                self.post(&listing.claims, &Mail::Claim(claim.clone()));
                self.holds.place(Hold { buyer, claim, price, number, from, asked: self.now });
                Ok(None)
            }
        }
    }

    /// The publisher has counted a claim. Only its word counts, since the buyer knows the reply key too.
    fn opened(&mut self, caller: &str, receipt: Receipt, reply_key: Secret) -> Result<(), Stop> {
        let awaited = self.holds.get(receipt).filter(|hold| hold.claim.holds(&reply_key));
        let Some(Hold { buyer, claim, price, number, from, .. }) = awaited.cloned() else { return Ok(()) };
        let listing = self.listing(claim.key)?;
        if listing.seller != caller {
            return Ok(());
        }
        // An operator may have paid the money out meanwhile. What is left goes to the claims that are counted first.
        let available = account(&self.change, &buyer)?.balance;
        let reply = if price <= available {
            self.holds.lift(receipt);
            self.charge(&buyer, &listing, &claim, reply_key)?
        } else {
            Reply::Denied(Denial::Balance { price, available })
        };
        self.post(&from, &Mail::Reply { number, reply });
        Ok(())
    }

    fn charge(
        &mut self,
        buyer: &str,
        listing: &Listing,
        claim: &Claim,
        reply_key: Secret,
    ) -> Result<Reply, Error> {
        let reply = release(listing, &reply_key);
        sell(&self.change, buyer, listing, claim, reply_key)?;
        self.is_changed = true;
        Ok(reply)
    }

    fn listing(&self, key: KeyId) -> Result<Listing, Stop> {
        Ok(LISTINGS.get(&self.change, &key)?.ok_or(Denial::NoKey)?)
    }

    fn post(&mut self, to: &Address, mail: &Mail) {
        self.outgoing.push(Outgoing { mailbox: to.mailbox, body: to.lock(mail, &mut rand::rng()) });
    }
}

fn release(listing: &Listing, reply_key: &Secret) -> Reply {
    Reply::Key(Release::new(&listing.content, reply_key, &mut rand::rng()))
}

fn checked(network_slots: u16) -> Result<u16, Denial> {
    if network_slots < MAX_SLOTS { Ok(network_slots) } else { Err(Denial::BadSlots) }
}
