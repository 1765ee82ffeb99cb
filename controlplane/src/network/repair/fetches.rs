//! Requests for pages of history. Each goes toward its origin a hop at a time, behind that hop's summaries, and each
//! hop passes back only what the one who asked it wants and may have.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tamis_dataplane::{Command, InterfaceId, LinkCommand, Ticket};
use tamis_wire::frame::TypeId;
use tamis_wire::message::link::LinkMessage;
use tamis_wire::message::repair::Fetch;
use tamis_wire::message::{Code, Refusal};

use super::origins::Lost;
use crate::network::Context;
use crate::network::link::Links;

/// The pages that may be on their way over one link. They wait at its far end, so this bounds memory there.
const OUTSTANDING_BYTES: usize = 32 << 20;
const PAGE_BYTES: [u32; 2] = [4 << 10, 1 << 20];
/// A peer that has so many requests waiting has not kept to that.
const MAX_REQUESTS: usize = 1 << 18;

pub(super) struct Request {
    pub to: InterfaceId,
    ticket: Ticket,
    pub fetch: Fetch,
    sources: Option<Arc<BTreeSet<u64>>>,
}

impl Request {
    /// Whether its client knows how far it had got with the source that has this digest.
    pub fn knows(&self, source: u64) -> bool {
        self.sources.as_ref().is_some_and(|sources| sources.contains(&source))
    }
}

/// Where a request goes.
pub(super) enum Route {
    Here,
    Link(InterfaceId),
    Later,
    /// A client is told so. A peer finds that out by itself, and leaves the origin.
    Nowhere(Lost),
}

pub(super) struct Fetches {
    /// Oldest first.
    waiting: Vec<Request>,
    /// By link.
    outstanding_bytes: BTreeMap<InterfaceId, usize>,
    known_sources: BTreeMap<InterfaceId, Arc<BTreeSet<u64>>>,
    last_id: u64,
    last_ticket: u64,
}

impl Fetches {
    pub fn new(first_id: u64) -> Self {
        let (waiting, outstanding_bytes, known_sources) = Default::default();
        Self { waiting, outstanding_bytes, known_sources, last_id: first_id, last_ticket: 0 }
    }

    /// A number for a page that no core gives to one.
    pub fn next_ticket(&mut self) -> u64 {
        self.last_ticket += 1;
        self.last_ticket
    }

    pub fn handle_known_sources(&mut self, client: InterfaceId, sources: BTreeSet<u64>) {
        self.known_sources.insert(client, sources.into());
    }

    pub fn handle_request(&mut self, to: InterfaceId, ticket: Ticket, mut fetch: Fetch) {
        fetch.bytes = fetch.bytes.clamp(PAGE_BYTES[0], PAGE_BYTES[1]);
        self.waiting.push(Request { to, ticket, fetch, sources: self.known_sources.get(&to).cloned() });
    }

    /// An error ends the link.
    pub fn handle_peer_request(
        &mut self,
        from: InterfaceId,
        ticket: Ticket,
        fetch: Fetch,
    ) -> Result<(), Refusal> {
        if self.waiting.len() >= MAX_REQUESTS {
            return Err(Refusal::new(
                Code::Limit,
                format!("at most {MAX_REQUESTS} requests for history may wait"),
            ));
        }
        self.handle_request(from, ticket, fetch);
        Ok(())
    }

    pub fn handle_fetched(&mut self, link: InterfaceId, bytes: u32) {
        self.outstanding_bytes.entry(link).and_modify(|all| *all = all.saturating_sub(bytes as usize));
    }

    pub fn handle_close(&mut self, id: InterfaceId) {
        self.waiting.retain(|request| request.to != id);
        self.outstanding_bytes.remove(&id);
        self.known_sources.remove(&id);
    }

    pub fn poll_transmit(
        &mut self,
        route: impl Fn(&Request, &Links) -> Route,
        links: &mut Links,
        context: &mut Context<'_>,
    ) {
        for request in std::mem::take(&mut self.waiting) {
            let (Request { to, ticket, .. }, is_peers) = (&request, links.get(request.to).is_some());
            let (to, ticket, commands) = (*to, *ticket, context.outbox.after());
            match route(&request, links) {
                Route::Here => {
                    let wants = Arc::new(context.catalog.wants_of(to));
                    commands.link(to, LinkCommand::Serve { ticket, fetch: request.fetch, wants });
                }
                Route::Link(id) if self.has_room(id, links) => {
                    self.last_id = self.last_id.wrapping_add(1);
                    let (fetch, bytes) = (self.last_id, request.fetch.bytes);
                    *self.outstanding_bytes.entry(id).or_default() += bytes as usize;
                    commands.link(id, LinkCommand::Expect { fetch, to, ticket, bytes });
                    links[id].send(
                        &LinkMessage::Fetch { id: fetch, fetch: Box::new(request.fetch) },
                        context.outbox,
                    );
                }
                Route::Link(_) | Route::Later => self.waiting.push(request),
                Route::Nowhere(_) if is_peers => {}
                Route::Nowhere(Lost::Any) => commands.push(to, Command::NoPage(ticket, vec![TypeId::ANY])),
                Route::Nowhere(lost) => {
                    let types =
                        context.catalog.types_of(to).filter(|&id| lost.has(context.catalog.types().name(id)));
                    commands.push(to, Command::NoPage(ticket, types.collect()));
                }
            }
        }
    }

    fn has_room(&self, link: InterfaceId, links: &Links) -> bool {
        !links[link].probes().is_behind()
            && self.outstanding_bytes.get(&link).is_none_or(|&bytes| bytes < OUTSTANDING_BYTES)
    }
}
