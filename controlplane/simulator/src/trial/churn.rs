//! What a trial's clients do: come, publish, subscribe, change their minds, stop reading, move and go.

use std::sync::Arc;
use std::time::Duration;

use rand::RngExt;
use rand::seq::IteratorRandom;
use tamis_wire::filter::Params;
use tamis_wire::message::history::Mark;
use tamis_wire::message::{OnSlow, Request, RequestId, SubscriptionId};
use tamis_wire::{EventBuilder, Schema};

use super::content::{Content, Stamp, TYPES, Wish, schema};
use super::history::{Answer, Asked, Client, History, Publication, Published, Subscription, Version};
use super::plan::{Plan, Random, ms, outage};
use crate::{ClientId, Path, World};

const MAX_PUBLISHERS: usize = 5;
const MAX_SUBSCRIBERS: usize = 8;
/// The chance that a publisher publishes in any one millisecond.
const PUBLISHING: f64 = 0.2;

pub struct Churn {
    plan: Plan,
    random: Random,
    history: History,
    padding: Vec<u8>,
    /// The subscribers that have stopped reading, each with when it goes on.
    stalled: Vec<(Duration, ClientId)>,
}

impl Churn {
    pub fn new(plan: Plan, random: Random) -> Self {
        let padding = vec![0; if plan.has_slow_readers { 2_000 } else { 0 }];
        Self { plan, random, history: History::default(), padding, stalled: vec![] }
    }

    pub fn history(&self) -> &History {
        &self.history
    }

    /// Lets time pass, and records what the clients hear.
    pub fn listen(&mut self, duration: Duration, world: &mut World) {
        world.run(duration, &mut self.history);
    }

    /// One client does one thing, at one of the first so many routers.
    pub fn act(&mut self, routers: usize, world: &mut World) {
        let is_publisher = |client: &Client| client.publication.is_some();
        let is_subscriber = |client: &Client| client.publication.is_none();
        match self.random.random_range(0..100) {
            0..8 if self.open_clients(is_publisher).len() < MAX_PUBLISHERS => self.add_publisher(world),
            8..20 if self.open_clients(is_subscriber).len() < MAX_SUBSCRIBERS => {
                self.add_subscriber(routers, world)
            }
            20..22 => self.with_any(is_publisher, Self::hang_up, world),
            22..24 => self.with_any(is_subscriber, Self::hang_up, world),
            24..26 if self.plan.has_slow_readers => {
                self.with_any(|it| is_subscriber(it) && !it.has_stalled, Self::stall, world)
            }
            26 => {
                if let Some(client) = self.any(Client::may_move) {
                    self.move_on(client, routers, world);
                }
            }
            27..36 => self.with_any(is_subscriber, Self::subscribe, world),
            36.. => {
                self.with_any(|it| it.subscriptions.iter().any(|it| it.wish().is_some()), Self::change, world)
            }
            _ => {}
        }
    }

    /// A publisher that timed out asks again, and a source that has been acknowledged by its next router resends.
    pub fn resend(&mut self, world: &mut World) {
        for (id, client) in self.history.clients.iter_mut().enumerate().filter(|(_, client)| !client.closed) {
            let Some(Publication { builder, advertised, events, origin, .. }) = &mut client.publication
            else {
                continue;
            };
            if advertised.answer.is_some_and(|answer| answer.timed_out) {
                let schema = builder.schema().clone();
                *advertised = ask(ClientId(id), |request| Request::Advertise { request, schema }, world);
            } else if advertised.answer.is_some() && origin.is_none() {
                *origin = Some((client.router, world.now()));
                world.send_mark(ClientId(id), &Mark::Resent(1));
                for (number, Published { content, .. }) in events.iter().enumerate() {
                    let event = content.build(Stamp { publisher: id, number }, &self.padding, builder);
                    world.publish(ClientId(id), event.expect("the values fit the type"));
                }
            }
        }
    }

    /// Each publisher that has been acknowledged may publish an event.
    pub fn publish(&mut self, world: &mut World) {
        self.resend(world);
        for (id, client) in self.history.clients.iter_mut().enumerate().filter(|(_, client)| !client.closed) {
            if let Some(Publication { builder, advertised, events, .. }) = &mut client.publication
                && advertised.answer.is_some()
                && self.random.random_bool(PUBLISHING)
            {
                let (content, stamp) =
                    (Content::draw(&mut self.random), Stamp { publisher: id, number: events.len() });
                let event = content.build(stamp, &self.padding, builder).expect("the values fit the type");
                world.publish(ClientId(id), event);
                events.push(Published { at: world.now(), content, last_read: None });
            }
        }
    }

    /// Those who were to stop reading until `due`, or less, go on.
    pub fn resume_reading(&mut self, due: Duration, world: &mut World) {
        for (_, client) in self.stalled.extract_if(.., |(at, _)| *at <= due) {
            world.set_reading(client, true);
        }
    }

    /// Sources and followers whose routers have died go on at one of the first so many, sooner or later.
    pub fn recover(&mut self, routers: usize, world: &mut World) {
        for id in (0..self.history.clients.len()).map(ClientId) {
            let client = &mut self.history.clients[id.0];
            if client.closed && client.may_move() && self.random.random_bool(0.05) {
                self.move_on(id, routers, world);
            } else if client.needs_read && client.restoring.is_empty() && !client.closed {
                client.needs_read = false;
                world.ask(id, |request| Request::Read { request });
            }
        }
    }

    pub fn add_publisher(&mut self, world: &mut World) {
        // A router that joins with a publisher brings events that others have missed.
        let Some(id) = self.connect(self.plan.founders, world) else { return };
        let of_type = self.random.random_range(0..self.plan.types);
        let schema = schema(of_type, self.random.random_bool(0.3));
        let builder = EventBuilder::new(schema.clone());
        let is_source = !self.plan.is_upgrading && self.random.random_bool(0.4);
        let advertised = advertise(id, schema, is_source, world);
        let client = &mut self.history.clients[id.0];
        let origin = Some((client.router, world.now()));
        client.publication =
            Some(Publication { of_type, builder, advertised, events: vec![], is_source, origin });
    }

    pub fn add_subscriber(&mut self, routers: usize, world: &mut World) {
        let Some(id) = self.connect(routers, world) else { return };
        let is_following = !self.plan.is_upgrading && self.random.random_bool(0.4);
        if is_following {
            self.history.clients[id.0].is_following = true;
            world.follow(id);
        }
        let policy = match self.random.random_range(0..8) {
            2..4 if is_following => OnSlow::CatchUp,
            0 => OnSlow::Block,
            1 => OnSlow::Disconnect,
            _ => OnSlow::Drop,
        };
        self.history.clients[id.0].on_slow = policy.clone();
        world.ask(id, |request| Request::SetOnSlow { request, policy });
        self.subscribe(id, world);
    }

    fn connect(&mut self, routers: usize, world: &mut World) -> Option<ClientId> {
        let (router, path) = self.choose_router(routers, world)?;
        self.history.clients.push(Client { router, ..Client::default() });
        Some(world.connect(router, path))
    }

    /// A source or a follower goes on at another router, or at the same, and asks again for all that it had.
    fn move_on(&mut self, id: ClientId, routers: usize, world: &mut World) {
        let Some((router, path)) = self.choose_router(routers, world) else { return };
        let client = &mut self.history.clients[id.0];
        if client.is_following && !world.has_cursor(id) {
            return;
        }
        (client.router, client.closed) = (router, false);
        client.moves.push((world.now(), router));
        world.reconnect(id, router, path);
        if let Some(publication) = &mut client.publication {
            publication.origin = None;
            publication.advertised = advertise(id, publication.builder.schema().clone(), true, world);
            return;
        }
        world.ask(id, |request| Request::SetOnSlow { request, policy: client.on_slow.clone() });
        let (at, place) = (world.now(), client.stream.len());
        (client.needs_read, client.restoring) = (true, vec![]);
        for (nth, subscription) in client.subscriptions.iter_mut().enumerate() {
            // What had no answer may have been in force or not.
            for Version { asked, .. } in &mut subscription.versions {
                asked.answer.get_or_insert(Answer { at, place, timed_out: true });
            }
            subscription.waiting = false;
            if let Some(wish) = subscription.wish() {
                client.restoring.push(subscribe(id, nth, subscription.of_type, wish, world).request);
            }
        }
    }

    fn choose_router(&mut self, routers: usize, world: &World) -> Option<(usize, Path)> {
        let router = (0..routers).filter(|&router| world.is_running(router)).choose(&mut self.random)?;
        let path = Path {
            jitter: ms(self.random.random_range(0..2)),
            window_bytes: 32 << 10,
            ..Path::with_delay(ms(0))
        };
        Some((router, path))
    }

    fn subscribe(&mut self, client: ClientId, world: &mut World) {
        let (of_type, wish) = (self.random.random_range(0..self.plan.types), Wish::draw(&mut self.random));
        let asked =
            subscribe(client, self.history.clients[client.0].subscriptions.len(), of_type, &wish, world);
        let versions = vec![Version { wish: Some(wish), asked }];
        self.history.clients[client.0].subscriptions.push(Subscription { of_type, versions, waiting: false });
    }

    fn change(&mut self, client: ClientId, world: &mut World) {
        let subscriptions = self.history.clients[client.0].subscriptions.iter().enumerate();
        let live = subscriptions.filter_map(|(nth, subscription)| Some((nth, subscription.wish()?)));
        let Some((nth, old)) = live.choose(&mut self.random) else { return };
        let wish = match self.random.random_range(0..8) {
            0 => None,
            1..4 => Some(Wish::draw(&mut self.random)),
            _ => Some(old.shifted(&mut self.random)),
        };
        let id = SubscriptionId(nth as u64);
        let request = |request| match &wish {
            Some(wish) => Request::Update { request, id, filter: Some(wish.filter()), params: Params::new() },
            None => Request::Unsubscribe { request, id },
        };
        let asked = ask(client, request, world);
        self.history.clients[client.0].subscriptions[nth].versions.push(Version { wish, asked });
    }

    fn stall(&mut self, client: ClientId, world: &mut World) {
        self.history.clients[client.0].has_stalled = true;
        world.set_reading(client, false);
        self.stalled.push((world.now() + outage(&mut self.random), client));
    }

    fn hang_up(&mut self, client: ClientId, world: &mut World) {
        let Client { closed, has_left, .. } = &mut self.history.clients[client.0];
        (*closed, *has_left) = (true, true);
        world.hang_up(client);
    }

    fn open_clients(&self, fits: impl Fn(&Client) -> bool) -> Vec<ClientId> {
        let clients = self.history.clients.iter().enumerate();
        clients.filter(|(_, client)| !client.closed && fits(client)).map(|(id, _)| ClientId(id)).collect()
    }

    fn any(&mut self, fits: impl Fn(&Client) -> bool) -> Option<ClientId> {
        self.open_clients(fits).into_iter().choose(&mut self.random)
    }

    fn with_any(
        &mut self,
        fits: impl Fn(&Client) -> bool,
        action: fn(&mut Self, ClientId, &mut World),
        world: &mut World,
    ) {
        if let Some(client) = self.any(fits) {
            action(self, client, world);
        }
    }
}

fn advertise(client: ClientId, schema: Arc<Schema>, is_source: bool, world: &mut World) -> Asked {
    if is_source {
        world.ask(client, |request| Request::Source { request, name: format!("feed@{}", client.0) });
    }
    ask(client, |request| Request::Advertise { request, schema }, world)
}

fn subscribe(client: ClientId, nth: usize, of_type: usize, wish: &Wish, world: &mut World) -> Asked {
    let (id, type_name) = (SubscriptionId(nth as u64), TYPES[of_type].to_owned());
    let (filter, params) = (wish.filter(), Params::new());
    ask(client, |request| Request::Subscribe { request, id, type_name, filter, params }, world)
}

fn ask(client: ClientId, request: impl FnOnce(RequestId) -> Request, world: &mut World) -> Asked {
    Asked { request: world.ask(client, request), at: world.now(), answer: None }
}
