//! A connection to the network, on which a call is repeated until it is answered.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use tamis_client::{Client, EventBuilder, Message, OnSlow, Options, Params, Publication};
use tamis_seal::call::{self, Address, CALLS, Call, Mail, Mailbox, REPLIES, Reply, Request};
use tamis_seal::{Claim, Wallet};

use crate::Error;

const RETRY: Duration = Duration::from_secs(1);
/// How often a line with calls under way should be given the chance to repeat them.
pub const TICK: Duration = Duration::from_millis(100);

/// What came over a line. `T` is what the caller gave with its call.
pub enum Heard<T> {
    Reply(T, Reply),
    /// The call was repeated for as long as the connection's timeout.
    Silence(T),
    Claim(Claim),
}

struct Pending<T> {
    purpose: T,
    body: Vec<u8>,
    sent: Instant,
    /// Counted in tries, not time, since a caller that is busy elsewhere makes none.
    tries_left: u64,
}

pub struct Line<T> {
    pub client: Client,
    pub wallet: Wallet,
    address: Address,
    calls: Publication,
    builder: EventBuilder,
    pending: BTreeMap<u64, Pending<T>>,
    next_number: u64,
    tries: u64,
}

impl<T> Line<T> {
    pub fn open(router: &str, options: &Options, wallet: Wallet, address: Address) -> Result<Self, Error> {
        let mut options = options.clone();
        options.on_slow = OnSlow::Drop;
        let mut client = Client::connect_with(router, &options)?;
        let calls = client.advertise(call::schema(CALLS))?;
        client.subscribe(REPLIES, &address.mailbox.filter(), Params::new())?;
        let builder = EventBuilder::new(calls.schema().clone());
        let tries = options.timeout.as_secs();
        Ok(Self { client, wallet, address, calls, builder, pending: BTreeMap::new(), next_number: 0, tries })
    }

    /// How many calls are under way.
    pub fn pending(&self) -> usize {
        self.pending.len()
    }

    /// Forgets them, so that their replies are ignored.
    pub fn abandon(&mut self) {
        self.pending.clear();
    }

    /// Makes a call. It leaves when the line is next heard.
    pub fn call(&mut self, request: Request, purpose: T) -> Result<(), Error> {
        let (number, body) = self.tell(request)?;
        self.pending.insert(number, Pending { purpose, body, sent: Instant::now(), tries_left: self.tries });
        Ok(())
    }

    /// Sends a request once.
    pub fn tell(&mut self, request: Request) -> Result<(u64, Vec<u8>), Error> {
        self.next_number += 1;
        let call = Call { number: self.next_number, from: self.address.clone(), request };
        let body = call.seal(&self.wallet, &mut rand::rng()).map_err(Error::bad_network_key)?;
        self.client
            .publish(&self.calls, Mailbox::of(self.wallet.network()).event(&body, &mut self.builder))?;
        Ok((call.number, body))
    }

    /// Waits at most `wait` for something to come, and failing that repeats the calls that are due.
    pub fn hear(&mut self, wait: Duration) -> Result<Option<Heard<T>>, Error> {
        let deadline = Instant::now() + wait;
        while let Some(message) =
            self.client.recv_timeout(deadline.saturating_duration_since(Instant::now()))?
        {
            let mail = match message {
                Message::Event(delivery) => self.address.unlock(call::body(delivery.event())),
                Message::Ended(id, refusal) => {
                    return Err(tamis_client::Error::Subscription { id, refusal }.into());
                }
                _ => continue,
            };
            match mail {
                Ok(Mail::Claim(claim)) => return Ok(Some(Heard::Claim(claim))),
                Ok(Mail::Reply { number, reply }) => {
                    if let Some(pending) = self.pending.remove(&number) {
                        return Ok(Some(Heard::Reply(pending.purpose, reply)));
                    }
                }
                Err(_) => {}
            }
        }
        self.repeat()
    }

    fn repeat(&mut self) -> Result<Option<Heard<T>>, Error> {
        let (now, network, mut spent) = (Instant::now(), Mailbox::of(self.wallet.network()), None);
        for (&number, pending) in self.pending.iter_mut().filter(|(_, pending)| now >= pending.sent + RETRY) {
            let Some(tries_left) = pending.tries_left.checked_sub(1) else {
                spent = Some(number);
                break;
            };
            (pending.sent, pending.tries_left) = (now, tries_left);
            self.client.publish(&self.calls, network.event(&pending.body, &mut self.builder))?;
        }
        self.client.flush()?;
        Ok(spent
            .and_then(|number| self.pending.remove(&number))
            .map(|pending| Heard::Silence(pending.purpose)))
    }
}
