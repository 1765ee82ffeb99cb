//! The state machine itself. Its parts keep the state, and it routes each input to them.

mod asking;
mod incoming;
mod publishing;
mod reconnection;

use std::collections::VecDeque;

use tamis_wire::frame::PREAMBLE;
use tamis_wire::message::lane::{LaneKey, LaneOffer};
use tamis_wire::message::{Refusal, Request};

use crate::durability::Durability;
use crate::inbox::{Inbox, Offset};
use crate::publications::Publications;
use crate::recovery::Recovery;
use crate::requests::{Pending, Requests};
use crate::source::Source;
use crate::subscriptions::Subscriptions;
use crate::tracker::Tracker;
use crate::types::Types;
use crate::view::View;
use crate::{Error, Matcher, Scan, Terms};

/// A client's side of a session.
///
/// Its driver makes requests and publishes, and writes what [`poll_output`](Self::poll_output) then gives. It
/// reads into [`input_buffer`](Self::input_buffer), calls [`handle_input`](Self::handle_input), and polls for
/// answers or for messages.
pub struct Session<M = Scan> {
    /// The features that its `Hello` named.
    offered_features: u64,
    terms: Option<Terms>,
    router_name: String,
    output: Vec<u8>,
    inbox: Inbox,
    /// Past this many unread bytes, looking for answers drops events.
    inbox_limit: usize,
    received_bytes: u64,
    requests: Requests,
    types: Types,
    publications: Publications,
    subscriptions: Subscriptions<M>,
    /// There is one if it has asked for positions.
    tracker: Option<Box<Tracker>>,
    /// There is one if its subscriptions are views.
    view: Option<Box<View>>,
    /// There is one if it publishes as a source.
    source: Option<Box<Source>>,
    /// There is one if its syncs are durable.
    durability: Option<Durability>,
    recovery: Recovery,
    /// The requests of a source that wait until its events have been sent again.
    deferred: VecDeque<Pending>,
    has_reconnected: bool,
    lane_offer: Option<(LaneKey, LaneOffer)>,
    /// Refusals that have not been polled.
    failures: VecDeque<Error>,
    bye: Option<Refusal>,
    /// Replies before this have taken effect.
    scanned: Offset,
    /// Events before this were matched against filters that have since changed.
    stale: Offset,
    /// Whether those are given out all the same.
    keeps_arrived: bool,
    /// Events before this came while a reconnection was still restoring subscriptions, and fall into its gap.
    resumed: Offset,
}

/// The handshake, and the bytes in each direction.
impl<M: Matcher> Session<M> {
    /// A session whose output is the greeting, which offers `features`.
    pub fn new(features: u64, name: String, token: Option<String>) -> Self {
        let mut output = PREAMBLE.to_vec();
        Request::Hello { features, name, token }.put_frame(&mut output);
        Self {
            offered_features: features,
            terms: None,
            router_name: String::new(),
            output,
            inbox: Inbox::default(),
            inbox_limit: usize::MAX,
            received_bytes: 0,
            requests: Requests::default(),
            types: Types::default(),
            publications: Publications::default(),
            subscriptions: Subscriptions::default(),
            tracker: None,
            view: None,
            source: None,
            durability: None,
            recovery: Recovery::default(),
            deferred: VecDeque::new(),
            has_reconnected: false,
            lane_offer: None,
            failures: VecDeque::new(),
            bye: None,
            scanned: 0,
            stale: 0,
            keeps_arrived: false,
            resumed: 0,
        }
    }

    /// What the handshake on the present connection agreed on, once it has.
    pub fn terms(&self) -> Option<Terms> {
        self.terms
    }

    /// Whether the handshake is over.
    pub fn is_welcome(&self) -> bool {
        self.terms.is_some()
    }

    /// What is to be sent. It only grows, until [`handle_output_sent`](Self::handle_output_sent).
    #[inline]
    pub fn poll_output(&self) -> &[u8] {
        &self.output
    }

    /// All of the output has been sent.
    pub fn handle_output_sent(&mut self) {
        if let Some(durability) = &mut self.durability {
            durability.handle_sent(self.output.len());
        }
        self.output.clear();
    }

    /// Room for a read of about `bytes`: at least half as many.
    pub fn input_buffer(&mut self, bytes: usize) -> &mut [u8] {
        self.inbox.room(bytes)
    }

    /// So many bytes have been read into the input buffer.
    pub fn handle_input(&mut self, bytes: usize) -> Result<(), Error> {
        self.received_bytes += bytes as u64;
        self.inbox.filled(bytes).map_err(|error| Error::Protocol(error.to_string()))
    }

    /// How much has been read on the present connection.
    #[inline]
    pub fn received_bytes(&self) -> u64 {
        self.received_bytes
    }

    /// A number that grows as messages are polled.
    #[inline]
    pub fn taken_bytes(&self) -> u64 {
        self.inbox.position()
    }

    /// The size of its buffers.
    pub fn memory_bytes(&self) -> usize {
        self.inbox.memory_bytes() + self.output.capacity()
    }

    /// Has [`poll_answers`](Self::poll_answers) drop the events, with a gap notice, that come when so much is unread.
    pub fn limit_inbox(&mut self, bytes: usize) {
        self.inbox_limit = bytes;
    }

    /// Has an update or an unsubscription keep the events that arrived before its answer, whatever they match now.
    pub fn keep_arrived(&mut self) {
        self.keeps_arrived = true;
    }

    /// How much of its input has yet to be polled as messages.
    pub fn unread_bytes(&self) -> usize {
        self.inbox.unread_bytes()
    }

    /// Fails once the router has said that it ends the connection.
    pub fn check_open(&self) -> Result<(), Error> {
        self.bye.clone().map_or(Ok(()), |refusal| Err(Error::Closed(refusal)))
    }
}
