//! The subscriber's side: events wait in line while their keys are bought, many at a time.

mod floors;
mod keyring;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec};
use tamis_client::{Client, Event, FieldId, Message, Options, Schema, SubscriptionId};
use tamis_seal::content::{Label, Sealer, sealed_field};

use self::keyring::Keyring;
use crate::line::TICK;
use crate::{Denial, Error, PublicKey, Wallet};

/// Past either, events are left with the router, where the subscriber's policy for slowness applies.
const MAX_WAITING: usize = 4096;
const MAX_WAITING_BYTES: usize = 16 << 20;

/// What a buyer will pay for.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Terms {
    /// The publisher. A header that anyone else signed is refused before it is paid for.
    pub publisher: PublicKey,
    /// The sealed field, if the type has several of `bytes`.
    pub field: Option<String>,
    /// The most to pay for one key.
    pub max_price: u64,
    /// The most events to open. Keys are bought ahead, and this keeps any from being bought for later ones.
    pub max_events: u64,
}

impl Terms {
    /// Anything that this publisher sells, at any price.
    pub fn new(publisher: PublicKey) -> Self {
        Self { publisher, field: None, max_price: u64::MAX, max_events: u64::MAX }
    }
}

/// The next thing in a paid stream.
#[derive(Debug)]
#[non_exhaustive]
pub enum Received<'a> {
    /// An event as it was before it was sealed.
    Opened {
        /// The event.
        event: Event<'a>,
        /// The subscriptions that it matched.
        matched: &'a [SubscriptionId],
    },
    /// An event came here, and could not be opened.
    Unopened(Unopened),
    /// Any message but an event.
    Notice(Message<'static>),
}

/// Why an event could not be opened.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Unopened {
    #[error("it is not sealed")]
    NotSealed,
    #[error("its header is not one that the pinned publisher signed for it")]
    ForgedHeader,
    #[error("{0}")]
    Denied(Denial),
    #[error("its key did not come: the publisher or the router with `--billing` is out of reach")]
    Unanswered,
    #[error("the key that came is not the one that the publisher committed to")]
    WrongKey,
    /// A value differs from the one that was sealed, or a field has another name or type than it had.
    #[error("it was changed after it was sealed")]
    Tampered,
    #[error("it repeats an earlier event, or is out of its order")]
    Replayed,
}

/// Opens the sealed events that a [`Client`] receives, in their order, and buys their keys.
pub struct Buyer {
    keyring: Keyring,
    waiting: VecDeque<Waiting>,
    waiting_bytes: usize,
    /// The events that are opened or waiting.
    admitted: u64,
    sealer: Option<Sealer>,
    matched: Vec<SubscriptionId>,
}

enum Waiting {
    Sealed(Sealed),
    Ready(Received<'static>),
}

struct Sealed {
    schema: Arc<Schema>,
    bytes: Vec<u8>,
    field: FieldId,
    label: Label,
    matched: Vec<SubscriptionId>,
}

impl Buyer {
    /// Makes a connection of its own for keys, so that they never queue behind events.
    pub fn connect(router: &str, options: &Options, wallet: Wallet, terms: Terms) -> Result<Self, Error> {
        let keyring = Keyring::connect(router, options, wallet, terms)?;
        Ok(Self {
            keyring,
            waiting: VecDeque::new(),
            waiting_bytes: 0,
            admitted: 0,
            sealer: None,
            matched: vec![],
        })
    }

    /// Whether any event is waiting for its key, or for its turn.
    pub fn is_busy(&self) -> bool {
        !self.waiting.is_empty()
    }

    /// Waits at most this long for the next thing in `client`'s stream. With zero it only polls, and after
    /// [`Terms::max_events`] it gives nothing at once.
    pub fn recv_timeout(
        &mut self,
        client: &mut Client,
        timeout: Duration,
    ) -> Result<Option<Received<'_>>, Error> {
        let deadline = Instant::now().checked_add(timeout);
        while !self.is_next_ready() {
            while self.has_room()
                && let Some(message) = client.recv_timeout(Duration::ZERO)?
            {
                self.admit(message)?;
            }
            let has_heard = self.keyring.hear()?;
            if has_heard || self.is_next_ready() {
                continue;
            }
            let left = deadline.map_or(TICK, |deadline| deadline.saturating_duration_since(Instant::now()));
            if left.is_zero() || !self.is_busy() && self.admitted >= self.keyring.terms.max_events {
                return Ok(None);
            }
            self.wait(client, left.min(TICK));
        }
        Ok(self.pop())
    }

    /// Internal: puts an event in line, for a caller that receives by itself. There must be [room](Self::has_room).
    #[doc(hidden)]
    pub fn admit_sealed(&mut self, schema: Arc<Schema>, event: Event<'_>) -> Result<(), Error> {
        let waiting = self.admit_event(schema, event, vec![])?;
        self.waiting.push_back(waiting);
        Ok(())
    }

    /// Internal: what is first in line, if it is ready. If not, it waits at most this long for word from the network.
    #[doc(hidden)]
    pub fn recv_admitted(&mut self, timeout: Duration) -> Result<Option<Received<'_>>, Error> {
        if !self.is_next_ready() && !self.keyring.hear()? && !self.is_next_ready() {
            let mut socket = [PollFd::new(self.keyring.client(), PollFlags::IN)];
            rustix::event::poll(&mut socket, Timespec::try_from(timeout.min(TICK)).ok().as_ref()).ok();
        }
        Ok(if self.is_next_ready() { self.pop() } else { None })
    }

    fn pop(&mut self) -> Option<Received<'_>> {
        self.waiting.pop_front().map(|next| match next {
            Waiting::Sealed(sealed) => self.open(sealed),
            Waiting::Ready(received) => received,
        })
    }

    fn is_next_ready(&self) -> bool {
        self.waiting.front().is_some_and(|next| match next {
            Waiting::Sealed(sealed) => self.keyring.is_settled(sealed.label.key),
            Waiting::Ready(_) => true,
        })
    }

    /// Internal: whether another event may join the line.
    #[doc(hidden)]
    pub fn has_room(&self) -> bool {
        self.waiting.len() < MAX_WAITING
            && self.waiting_bytes < MAX_WAITING_BYTES
            && self.admitted < self.keyring.terms.max_events
            && self.keyring.has_room()
    }

    fn wait(&self, client: &Client, time: Duration) {
        let mut sockets = [self.keyring.client(), client].map(|client| PollFd::new(client, PollFlags::IN));
        let watched = if self.has_room() { 2 } else { 1 };
        // An interrupted wait is only a shorter one, and a broken socket is found by reading it.
        rustix::event::poll(&mut sockets[..watched], Timespec::try_from(time).ok().as_ref()).ok();
    }

    fn admit(&mut self, message: Message<'_>) -> Result<(), Error> {
        let notice = |message| Waiting::Ready(Received::Notice(message));
        let waiting = match message {
            Message::Event(mut delivery) => {
                let matched = delivery.matched().to_vec();
                self.admit_event(delivery.schema().clone(), delivery.event(), matched)?
            }
            Message::Gap(gap) => notice(Message::Gap(gap)),
            Message::Active(id) => notice(Message::Active(id)),
            Message::Ended(id, refusal) => notice(Message::Ended(id, refusal)),
            Message::End => notice(Message::End),
            _ => return Ok(()),
        };
        self.waiting.push_back(waiting);
        Ok(())
    }

    fn admit_event(
        &mut self,
        schema: Arc<Schema>,
        event: Event<'_>,
        matched: Vec<SubscriptionId>,
    ) -> Result<Waiting, Error> {
        let field = sealed_field(&schema, self.keyring.terms.field.as_deref()).map_err(Error::Invalid)?;
        let Ok(label) = Label::of(event, field) else {
            return Ok(Waiting::Ready(Received::Unopened(Unopened::NotSealed)));
        };
        self.keyring.want(label.key, &schema, field)?;
        let bytes = event.as_bytes().to_vec();
        self.waiting_bytes += bytes.len();
        self.admitted += 1;
        Ok(Waiting::Sealed(Sealed { schema, bytes, field, label, matched }))
    }

    fn open(&mut self, Sealed { schema, bytes, field, label, matched }: Sealed) -> Received<'_> {
        self.waiting_bytes -= bytes.len();
        self.matched = matched;
        self.sealer.take_if(|sealer| !Arc::ptr_eq(sealer.schema(), &schema));
        let sealer = self.sealer.get_or_insert_with(|| Sealer::new(schema.clone(), field));
        let sealed = Event::trusted(&schema, &bytes);
        match self.keyring.unlock(label, (&schema, field), |content| sealer.open(sealed, content)) {
            Ok(event) => Received::Opened { event, matched: &self.matched },
            Err(cause) => {
                self.admitted -= 1;
                Received::Unopened(cause)
            }
        }
    }
}
