//! Getting every origin's events, whatever becomes of the links. `docs/routing.md` tells the whole story.
//!
//! - `own`: what this router says of itself as an origin. `origins`: what the others say, and which have gone.
//! - `joins`: the link by which each origin's events come.
//! - `fetches`: the requests for pages of history, on their way to the origins.

mod fetches;
mod joins;
mod origins;
mod own;

use std::collections::BTreeSet;
use std::ops::Bound;
use std::sync::Arc;
use std::time::Duration;

use tamis_dataplane::{Command, InterfaceId, LinkCommand, LinkNotice, Origin, Ticket};
use tamis_store::{History, digest};
use tamis_wire::frame::TypeId;
use tamis_wire::message::Refusal;
use tamis_wire::message::history::{Progress, Stamp};
use tamis_wire::message::link::{LinkMessage, RouterId};
use tamis_wire::message::repair::{Begin, Fetch, OriginNews, Publisher};

use self::fetches::{Fetches, Request, Route};
use self::joins::Joins;
use self::origins::{Lost, Origins};
use self::own::OwnOrigin;
use super::Context;
use super::link::Links;
use super::topology::Tree;
use crate::outbox::Outbox;
use crate::tuning::ms;

/// For so long a router that has gone is remembered.
pub(crate) const MEMORY: Duration = Duration::from_secs(3_600);
/// Of an origin that is met for the first time, no older events are asked for.
pub(crate) const FIRST_CONTACT: Duration = Duration::from_secs(60);
/// The first page for a peer that joins. It is mostly empty.
const FIRST_PAGE_BYTES: u32 = 64 << 10;

pub(super) struct Repair {
    own: OwnOrigin,
    origins: Origins,
    joins: Joins,
    fetches: Fetches,
}

impl Repair {
    /// `first_id` is drawn at random, so that a page for an earlier link is never taken for one of this link's.
    pub fn new(me: RouterId, name: String, history: &History, first_id: u64) -> Self {
        Self {
            own: OwnOrigin::new(me, name, history),
            origins: Origins::default(),
            joins: Joins::default(),
            fetches: Fetches::new(first_id),
        }
    }

    pub fn set_history(&mut self, history: &History) {
        self.own.set_history(history);
    }

    pub fn is_active(&self) -> bool {
        self.own.is_active()
    }

    /// The public keys of the other routers that can be reached.
    pub fn reachable_keys(&self) -> impl Iterator<Item = &[u8]> {
        self.origins.reachable().map(|state| &state.key[..])
    }

    /// A client has advertised a type, as a copy of the source with this digest or as none, or has gone.
    pub fn handle_publisher(&mut self, type_id: TypeId, source: u64, has_come: bool, context: &Context<'_>) {
        let publisher = Publisher { type_digest: digest(context.catalog.types().name(type_id)), source };
        if has_come {
            self.own.add(publisher, context.now_ns());
            self.origins.handle_listed(self.own.state().epoch, &publisher, context.now);
        } else {
            self.own.remove(publisher, context.now);
        }
    }

    /// The router stops, and no client publishes any more.
    pub fn handle_stop(&mut self, context: &Context<'_>) {
        self.own.handle_stop(context.now);
    }

    /// Whether every router has had the last events of one that stops.
    pub fn has_handed_over(&self, links: &Links) -> bool {
        let own = self.own.state();
        !self.own.is_active() || (own.last.is_some() && self.joins.are_finished(own.epoch, links, None))
    }

    pub fn handle_origins(
        &mut self,
        from: InterfaceId,
        news: Vec<OriginNews>,
        context: &Context<'_>,
    ) -> Result<(), Refusal> {
        for news in news.into_iter().filter(|news| news.state.epoch != self.own.state().epoch) {
            self.joins.handle_origin(&news, context.now.saturating_duration_since(context.history.started()));
            self.origins.handle_news(from, news, context)?;
        }
        Ok(())
    }

    /// A peer asks for an origin's events. Its first page is asked for at once, so that no echo overtakes that.
    pub fn handle_join(
        &mut self,
        from: InterfaceId,
        serial: u64,
        progress: Progress,
        context: &mut Context<'_>,
    ) -> Result<(), Refusal> {
        let (origin, id) = (progress.epoch, self.fetches.next_ticket());
        let fetch = Fetch {
            origin,
            begin: Begin::Progress { forgiven: vec![] },
            from: progress.clone(),
            stream: Stamp::ALL_STREAMS,
            until_ns: u64::MAX,
            end: vec![],
            live_since_ns: 0,
            bytes: FIRST_PAGE_BYTES,
        };
        // The page may come by another core, which must find this one waiting for it.
        context.outbox.before().link(from, LinkCommand::Supply { serial, progress, ticket: id });
        self.fetches.handle_peer_request(from, Ticket { origin, id, is_relayed: false }, fetch)
    }

    pub fn handle_fetch(&mut self, from: InterfaceId, id: u64, fetch: Fetch) -> Result<(), Refusal> {
        self.fetches.handle_peer_request(from, Ticket { origin: fetch.origin, id, is_relayed: true }, fetch)
    }

    pub fn handle_finished(&mut self, from: InterfaceId, origin: u64) {
        if origin == self.own.state().epoch || self.origins.get(origin).is_some() {
            self.joins.handle_finished(from, origin);
        }
    }

    pub fn handle_notice(&mut self, from: InterfaceId, notice: LinkNotice) {
        match notice {
            LinkNotice::Fetch { ticket, fetch } => self.fetches.handle_request(from, ticket, fetch),
            LinkNotice::Fetched { bytes } => self.fetches.handle_fetched(from, bytes),
            LinkNotice::Left(progress) => self.joins.handle_left(progress),
            LinkNotice::Reached { origin } => self.joins.handle_reached(origin),
        }
    }

    /// An interface, a link or a client, takes part no more.
    pub fn handle_close(&mut self, id: InterfaceId) {
        self.fetches.handle_close(id);
    }

    /// A link has left this router's tree or its peer's, or has gone down.
    pub fn handle_link_left(&mut self, id: InterfaceId, links: &mut Links, context: &mut Context<'_>) {
        self.origins.handle_link_left(id);
        self.joins.leave(|_, link| link == id, links, context.outbox);
    }

    /// There is a new tree, in the place of one that `was_numbered`.
    pub fn handle_tree(
        &mut self,
        tree: &Tree,
        was_numbered: bool,
        links: &mut Links,
        context: &mut Context<'_>,
    ) {
        self.origins.handle_tree(tree, was_numbered, context.now);
        let routes = Vec::from_iter(links.iter().map(|link| (link.interface(), link.adjacency().link)));
        let has_moved = |router, link| {
            !routes.iter().any(|(id, way)| *id == link && tree.next_hops.get(&router) == Some(way))
        };
        self.joins.leave(has_moved, links, context.outbox);
        self.joins.handle_tree();
    }

    /// No origin is given up until the tree `is_swept`, since what the others have last said may be stale.
    pub fn handle_tick(&mut self, is_swept: bool, context: &mut Context<'_>) {
        for publisher in self.own.handle_tick(context.now, context.history) {
            self.origins.handle_unlisted(self.own.state().epoch, &publisher, context.now);
        }
        let hold = ms(context.tuning.repair_hold_ms);
        while is_swept
            && let Some(origin) =
                self.origins.poll_given_up(context.now, hold, |origin| self.joins.progress(origin).is_some())
        {
            let lost = self
                .joins
                .progress(origin)
                .map(|progress| self.origins.lost(origin, progress, self.own.state(), |_| true));
            let types = context.catalog.types().iter_from(Bound::Unbounded);
            let types = Vec::from_iter(
                types
                    .filter(|(_, it)| lost.as_ref().is_some_and(|lost| lost.has(it.name())))
                    .map(|(id, _)| id),
            );
            if !types.is_empty() {
                tracing::warn!(
                    origin = self.origins.get(origin).map(|it| &it.name),
                    "a router has gone, perhaps with events"
                );
                // A follower's cursor says that it has been told once the routes say that the origin is gone.
                context.outbox.before().push(InterfaceId(0), Command::Announce(types));
            }
        }
        for origin in self.origins.poll_forgotten(context.now) {
            self.joins.forget(origin);
        }
    }

    /// Tells the peers what is new of origins. That comes before the sweep goes on.
    pub fn poll_origins(&mut self, tree: &Tree, links: &mut Links, context: &mut Context<'_>) {
        let has_changed = self.own.poll_changed();
        context.history.set_origin_version(self.own.state().version);
        self.origins.poll_transmit((self.own.state(), has_changed), tree, links, context);
    }

    /// The origins as the cores must know them, if they have changed.
    pub fn poll_table(&mut self, context: &Context<'_>) -> Option<Arc<[Origin]>> {
        self.origins.poll_table(self.own.state(), context)
    }

    /// Joins origins and passes requests on. Both need every router's interest to be in force, so they wait until
    /// the tree `is_swept`. Returns the links that bring an origin of which some events were never asked for.
    pub fn poll_transmit(
        &mut self,
        tree: &Tree,
        is_swept: bool,
        links: &mut Links,
        context: &mut Context<'_>,
    ) -> Vec<InterfaceId> {
        let mut cut = vec![];
        if is_swept && tree.is_numbered {
            cut = self.joins.poll_transmit(&self.origins, tree, links, context.outbox);
        }
        let Self { own, origins, joins, fetches } = self;
        let route = |request: &Request, links: &Links| match (
            joins.link(request.fetch.origin),
            origins.get(request.fetch.origin),
        ) {
            _ if !tree.is_numbered => Route::Nowhere(Lost::Any),
            _ if request.fetch.origin == own.state().epoch => {
                if is_swept {
                    Route::Here
                } else {
                    Route::Later
                }
            }
            (Some(link), _) if is_swept && link != request.to => Route::Link(link),
            _ if !is_swept => Route::Later,
            (_, Some(state)) if origins.is_reachable(state.epoch) => {
                let way = links
                    .iter()
                    .find(|link| tree.next_hops.get(&state.router) == Some(&link.adjacency().link));
                // A peer that asks this router the way to itself has left the origin since.
                let is_stale = way.is_some_and(|way| way.interface() == request.to);
                if is_stale || (state.active_since_ns.is_none() && links.get(request.to).is_none()) {
                    Route::Nowhere(Lost::Types(BTreeSet::new()))
                } else {
                    Route::Later
                }
            }
            (_, Some(state)) if !origins.is_given_up(state.epoch) && links.get(request.to).is_none() => {
                Route::Later
            }
            (_, Some(state)) => {
                Route::Nowhere(
                    origins
                        .lost(state.epoch, &request.fetch.from, own.state(), |source| request.knows(source)),
                )
            }
            (_, None) if links.get(request.to).is_some() => Route::Later,
            (_, None) => Route::Nowhere(Lost::Any),
        };
        fetches.poll_transmit(route, links, context);
        cut
    }

    /// The sources that a client which resumes has had, by their digests. It finds their holes by itself.
    pub fn handle_known_sources(&mut self, client: InterfaceId, sources: BTreeSet<u64>) {
        self.fetches.handle_known_sources(client, sources);
    }
}

/// Tells a link's peer, if the link is still up.
fn tell(links: &mut Links, id: InterfaceId, message: &LinkMessage, outbox: &mut Outbox) {
    if let Some(link) = links.get_mut(id) {
        link.send(message, outbox);
    }
}
