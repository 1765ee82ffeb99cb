//! What a trial's clients do: come, publish, subscribe, change their minds, dawdle and go.

use rand::RngExt;
use rand::seq::IteratorRandom;
use tamis_wire::EventBuilder;
use tamis_wire::filter::Params;
use tamis_wire::message::{OnSlow, Request, RequestId, SubscriptionId};

use super::content::{Content, Stamp, TYPES, Wish, schema};
use super::history::{Asked, Client, Publication, Published, Subscription, Version};
use super::{Repair, Trial, ms};
use crate::{ClientId, Path};

const MAX_PUBLISHERS: usize = 5;
const MAX_SUBSCRIBERS: usize = 8;
/// The chance that a publisher publishes in any one millisecond.
const PUBLISHING: f64 = 0.2;

impl Trial {
    /// One client does one thing.
    pub(super) fn churn(&mut self) {
        let is_publisher = |client: &Client| client.publication.is_some();
        match self.random.random_range(0..100) {
            0..8 if self.open_clients(is_publisher).count() < MAX_PUBLISHERS => self.add_publisher(),
            8..20 if self.open_clients(|it| !is_publisher(it)).count() < MAX_SUBSCRIBERS => {
                self.add_subscriber()
            }
            20..22 => self.with_any(is_publisher, Self::hang_up),
            22..24 => self.with_any(|it| !is_publisher(it), Self::hang_up),
            24..26 if self.has_dawdlers => {
                self.with_any(|it| !is_publisher(it) && !it.has_stalled, Self::stall)
            }
            26..36 => self.with_any(|it| !is_publisher(it), Self::subscribe),
            36.. => self.with_any(|it| it.subscriptions.iter().any(|it| it.wish().is_some()), Self::change),
            _ => {}
        }
    }

    /// Each publisher that has been acknowledged may publish an event. One that timed out asks again.
    pub(super) fn publish(&mut self) {
        for (id, client) in self.history.clients.iter_mut().enumerate().filter(|(_, client)| !client.closed) {
            let Some(Publication { builder, advertised, events, .. }) = &mut client.publication else {
                continue;
            };
            let at = self.world.now();
            if advertised.answer.is_some_and(|answer| answer.timed_out) {
                let schema = builder.schema().clone();
                let request = self.world.ask(ClientId(id), |request| Request::Advertise { request, schema });
                *advertised = Asked { request, at, answer: None };
            } else if advertised.answer.is_some() && self.random.random_bool(PUBLISHING) {
                let (content, stamp) =
                    (Content::draw(&mut self.random), Stamp { publisher: id, number: events.len() });
                let event = content.build(stamp, &self.padding, builder).expect("the values fit the type");
                self.world.publish(ClientId(id), event);
                events.push(Published { at, content, last_read: None });
            }
        }
    }

    pub(super) fn add_publisher(&mut self) {
        // A router that joins with a publisher brings events that others have missed.
        let Some(id) = self.connect(self.founders) else { return };
        let of_type = self.random.random_range(0..self.types);
        let schema = schema(of_type, self.random.random_bool(0.3));
        let builder = EventBuilder::new(schema.clone());
        let advertised = self.ask(id, |request| Request::Advertise { request, schema });
        self.history.clients[id.0].publication =
            Some(Publication { of_type, builder, advertised, events: vec![] });
    }

    pub(super) fn add_subscriber(&mut self) {
        let Some(id) = self.connect(self.routers.len()) else { return };
        let policy = match self.random.random_range(0..8) {
            0 => OnSlow::Block,
            1 => OnSlow::Disconnect,
            _ => OnSlow::Drop,
        };
        self.history.clients[id.0].on_slow = policy.clone();
        self.ask(id, |request| Request::SetOnSlow { request, policy });
        self.subscribe(id);
    }

    fn connect(&mut self, below: usize) -> Option<ClientId> {
        let router = (0..below).filter(|&router| self.world.is_running(router)).choose(&mut self.random)?;
        self.history.clients.push(Client { router, ..Client::default() });
        let path = Path {
            jitter: ms(self.random.random_range(0..2)),
            window_bytes: 32 << 10,
            ..Path::with_delay(ms(0))
        };
        Some(self.world.connect(router, path))
    }

    fn subscribe(&mut self, client: ClientId) {
        let (of_type, wish) = (self.random.random_range(0..self.types), Wish::draw(&mut self.random));
        let id = SubscriptionId(self.history.clients[client.0].subscriptions.len() as u64);
        let (type_name, filter, params) = (TYPES[of_type].to_owned(), wish.filter(), Params::new());
        let asked = self.ask(client, |request| Request::Subscribe { request, id, type_name, filter, params });
        let versions = vec![Version { wish: Some(wish), asked }];
        self.history.clients[client.0].subscriptions.push(Subscription { of_type, versions, waiting: false });
    }

    fn change(&mut self, client: ClientId) {
        let subscriptions = self.history.clients[client.0].subscriptions.iter().enumerate();
        let live = subscriptions.filter_map(|(nth, subscription)| Some((nth, subscription.wish()?)));
        let Some((nth, old)) = live.choose(&mut self.random) else { return };
        let wish = match self.random.random_range(0..8) {
            0 => None,
            1..4 => Some(Wish::draw(&mut self.random)),
            _ => Some(old.shifted(&mut self.random)),
        };
        let id = SubscriptionId(nth as u64);
        let asked = self.ask(client, |request| match &wish {
            Some(wish) => Request::Update { request, id, filter: Some(wish.filter()), params: Params::new() },
            None => Request::Unsubscribe { request, id },
        });
        self.history.clients[client.0].subscriptions[nth].versions.push(Version { wish, asked });
    }

    fn stall(&mut self, client: ClientId) {
        self.history.clients[client.0].has_stalled = true;
        self.world.set_reading(client, false);
        self.repair_later(Repair::Read(client));
    }

    fn hang_up(&mut self, client: ClientId) {
        self.history.clients[client.0].closed = true;
        self.world.hang_up(client);
    }

    fn ask(&mut self, client: ClientId, request: impl FnOnce(RequestId) -> Request) -> Asked {
        Asked { request: self.world.ask(client, request), at: self.world.now(), answer: None }
    }

    fn open_clients(&self, fits: impl Fn(&Client) -> bool) -> impl Iterator<Item = ClientId> {
        let clients = self.history.clients.iter().enumerate();
        clients.filter(move |(_, client)| !client.closed && fits(client)).map(|(id, _)| ClientId(id))
    }

    fn with_any(&mut self, fits: impl Fn(&Client) -> bool, action: fn(&mut Self, ClientId)) {
        let candidates: Vec<_> = self.open_clients(fits).collect();
        candidates.into_iter().choose(&mut self.random).into_iter().for_each(|client| action(self, client));
    }
}
