//! What a server's protocol must say for the driver, and how Tamis's says it.

use std::net::TcpStream;
use std::sync::Arc;

use anyhow::bail;
use tamis_wire::filter::Params;
use tamis_wire::frame::{self, Frame, Kind, PREAMBLE, TypeId};
use tamis_wire::message::{FEATURES, Loss, Reply, Request, RequestId, SubscriptionId};
use tamis_wire::{Event, Schema};

use crate::Subscription;

/// What a connection is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Role {
    Publisher,
    Subscriber,
}

/// One thing that a server said.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Notice {
    /// An event.
    Delivery,
    /// Everything sent before the oldest unanswered fence is in force.
    Fence,
    /// A request is not in force yet, and a [`Fence`](Self::Fence) of its own will say when it is.
    Deferred,
    /// So many events are missing here.
    Lost(u64),
    /// Nothing that the driver needs to know.
    Other,
}

/// A server's protocol. Methods append to `out`, and all deliveries of a plan have one length.
pub trait Dialect {
    /// Has whatever exchange must be over before anything else can be said. The socket blocks.
    fn shake_hands(&self, _socket: &mut TcpStream) -> anyhow::Result<()> {
        Ok(())
    }
    /// The most bytes of publications that one [`envelope`](Self::envelope) holds.
    fn envelope_bytes(&self) -> usize {
        usize::MAX
    }
    /// What must precede so many bytes of publications.
    fn envelope(&self, _bytes: usize, _out: &mut Vec<u8>) {}
    /// Opens a connection.
    fn greet(&self, role: Role, out: &mut Vec<u8>);
    /// Makes the `nth` subscription.
    fn subscribe(&self, nth: usize, subscription: &Subscription, out: &mut Vec<u8>);
    /// Puts another in its place.
    fn replace(&self, nth: usize, subscription: &Subscription, out: &mut Vec<u8>);
    /// Asks for a [`Notice::Fence`], and says whether this connection can give one.
    fn fence(&self, role: Role, out: &mut Vec<u8>) -> bool;
    /// An event on its way to the server.
    fn publication(&self, event: Event<'_>, out: &mut Vec<u8>);
    /// The same event as a subscriber must get it.
    fn delivery(&self, event: Event<'_>, out: &mut Vec<u8>);
    /// Takes the first notice off `bytes`, if all of it is there, and answers it if it needs that.
    fn read(&mut self, bytes: &mut &[u8], out: &mut Vec<u8>) -> anyhow::Result<Option<Notice>>;
}

/// Tamis's protocol.
#[derive(Debug)]
pub struct Tamis {
    schema: Arc<Schema>,
    token: Option<String>,
    /// Learnt when the publisher advertises.
    type_id: TypeId,
}

impl Tamis {
    const FENCE: RequestId = RequestId(u32::MAX);

    /// For events of one type.
    pub fn new(schema: Arc<Schema>, token: Option<String>) -> Self {
        Self { schema, token, type_id: TypeId(0) }
    }

    fn reply(&mut self, reply: Reply) -> anyhow::Result<Notice> {
        match reply {
            Reply::Done { request: Self::FENCE } | Reply::Active { .. } => return Ok(Notice::Fence),
            Reply::Waiting { .. } => return Ok(Notice::Deferred),
            Reply::Type { id, schema } if schema.name() == self.schema.name() => self.type_id = id,
            Reply::Refused { refusal, .. } | Reply::Rejected { refusal, .. } => {
                bail!("the router refused: {refusal}")
            }
            Reply::Ended { refusal, .. } => bail!("the router ended a subscription: {refusal}"),
            Reply::Bye { refusal } => bail!("the router ended a connection: {refusal}"),
            _ => {}
        }
        Ok(Notice::Other)
    }
}

impl Dialect for Tamis {
    fn greet(&self, role: Role, out: &mut Vec<u8>) {
        out.extend(PREAMBLE);
        Request::Hello { features: FEATURES, name: "tamis bench".to_owned(), token: self.token.clone() }
            .put_frame(out);
        if role == Role::Publisher {
            Request::Advertise { request: RequestId(0), schema: self.schema.clone() }.put_frame(out);
        }
    }

    fn subscribe(&self, nth: usize, subscription: &Subscription, out: &mut Vec<u8>) {
        let (request, id) = (RequestId(nth as u32), SubscriptionId(nth as u64 + 1));
        let (type_name, filter) = (self.schema.name().to_owned(), subscription.filter(&self.schema));
        Request::Subscribe { request, id, type_name, filter, params: Params::new() }.put_frame(out);
    }

    fn replace(&self, nth: usize, subscription: &Subscription, out: &mut Vec<u8>) {
        let (request, id) = (RequestId(nth as u32), SubscriptionId(nth as u64 + 1));
        let filter = Some(subscription.filter(&self.schema));
        Request::Update { request, id, filter, params: Params::new() }.put_frame(out);
    }

    fn fence(&self, _: Role, out: &mut Vec<u8>) -> bool {
        Request::Sync { request: Self::FENCE }.put_frame(out);
        true
    }

    fn publication(&self, event: Event<'_>, out: &mut Vec<u8>) {
        frame::put_event(self.type_id, event.as_bytes(), out);
    }

    fn delivery(&self, event: Event<'_>, out: &mut Vec<u8>) {
        self.publication(event, out);
    }

    fn read(&mut self, bytes: &mut &[u8], _: &mut Vec<u8>) -> anyhow::Result<Option<Notice>> {
        // Read as a header, the preamble would announce a frame of more than a gigabyte.
        if let Some(rest) = bytes.strip_prefix(&PREAMBLE) {
            *bytes = rest;
            return Ok(Some(Notice::Other));
        }
        if let Some(&first) = bytes.first_chunk::<8>()
            && ![Kind::EVENT, Kind::GAP, Kind::REPLY].contains(&Kind(first[4]))
        {
            frame::check_preamble(first)?;
        }
        let Some(frame) = Frame::split_off(bytes) else { return Ok(None) };
        Ok(Some(match frame.header.kind() {
            Kind::EVENT => Notice::Delivery,
            // A gap with no count also marks a link coming up. If events are missing, the next one shows it.
            Kind::GAP => Notice::Lost(frame.decode::<Loss>()?.count.unwrap_or(0)),
            _ => self.reply(frame.decode()?)?,
        }))
    }
}
