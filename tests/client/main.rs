//! The Rust client's typed, async and reconnecting sides, against a router in this process.

mod asynchronous;
mod reconnecting;
mod relay;
mod strange_routers;
mod typed;

use std::time::Duration;

use tamis_client::{Client, EventType, GapReason, Message, Options, SubscriptionId};
use tamis_server::{Config, Router};

const PATIENCE: Duration = Duration::from_secs(20);

#[derive(Debug, EventType)]
struct Tick {
    n: u32,
}

/// A message that outlives its client's buffer.
#[derive(Debug, PartialEq)]
enum Heard {
    Tick(u32, Vec<SubscriptionId>),
    Gap(GapReason),
    Active(SubscriptionId),
    Ended(SubscriptionId),
}

impl From<Message<'_>> for Heard {
    fn from(message: Message<'_>) -> Self {
        match message {
            Message::Event(mut delivery) => {
                Self::Tick(delivery.decode::<Tick>().unwrap().n, delivery.matched().to_vec())
            }
            Message::Gap(gap) => Self::Gap(gap.reason),
            Message::Active(id) => Self::Active(id),
            Message::Ended(id, _) => Self::Ended(id),
            other => panic!("{other:?}"),
        }
    }
}

#[track_caller]
fn hear(client: &mut Client) -> Heard {
    client.recv_timeout(PATIENCE).unwrap().expect("a message").into()
}

/// A router on which `tick` is declared.
fn router() -> Router {
    let router = bare_router();
    connect(&router).declare(Tick::schema().unwrap()).unwrap();
    router
}

fn bare_router() -> Router {
    Router::start(Config::ephemeral()).unwrap()
}

fn connect(router: &Router) -> Client {
    Client::connect(&router.address().to_string()).unwrap()
}

fn reconnecting(patience: Duration) -> Options {
    let mut options = Options::default();
    options.reconnect = patience;
    options
}

fn publish(router: &Router, ticks: impl IntoIterator<Item = u32>) {
    let mut client = connect(router);
    ticks.into_iter().for_each(|n| client.send(&Tick { n }).unwrap());
    client.sync().unwrap();
}
