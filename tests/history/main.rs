//! Streams, history and sources, on one router process.

mod commands;
mod disk;
mod reading;
mod sources;

use tamis_client::{Client, Gap, Message, Options, Params, Since, Until};
use tamis_kit::process::PATIENCE;
use tamis_kit::ticks::number;

/// What a subscriber got: each tick's `n`, and each gap with how many ticks came before it.
#[derive(Debug, Default)]
struct Received {
    ticks: Vec<u64>,
    gaps: Vec<(usize, Gap)>,
}

impl Received {
    /// Receives until the client's end, or until it has so many ticks.
    fn take(client: &mut Client, count: usize) -> Self {
        let mut received = Self::default();
        while received.ticks.len() < count {
            match client
                .recv_timeout(PATIENCE)
                .unwrap()
                .unwrap_or_else(|| panic!("nothing after {:?}", received.ticks.last()))
            {
                Message::Event(delivery) => received.ticks.push(number(delivery.event(), "n")),
                Message::Gap(gap) => received.gaps.push((received.ticks.len(), gap)),
                Message::End => break,
                _ => {}
            }
        }
        received
    }

    #[track_caller]
    fn assert_is(&self, ticks: impl IntoIterator<Item = u64>) {
        assert_eq!(self.gaps, []);
        self.assert_ticks(ticks);
    }

    #[track_caller]
    fn assert_ticks(&self, ticks: impl IntoIterator<Item = u64>) {
        let expected = Vec::from_iter(ticks);
        let differs = self.ticks.iter().zip(&expected).position(|(got, expected)| got != expected);
        assert_eq!(differs.map(|at| (at, self.ticks[at], expected[at])), None);
        assert_eq!(self.ticks.len(), expected.len());
    }
}

/// For a client that reads from `since` to what has arrived by now.
fn past(since: Since) -> impl FnOnce(&mut Options) {
    move |options| (options.since, options.until) = (since, Until::Now)
}

fn subscribed(mut client: Client, filter: &str) -> Client {
    client.subscribe("tick", filter, Params::new()).unwrap();
    client
}

/// All that a client gets of a filter, until its end.
fn read(client: Client, filter: &str) -> Received {
    Received::take(&mut subscribed(client, filter), usize::MAX)
}

fn resumed(client: &Client) -> Since {
    Since::Cursor(client.cursor().unwrap().to_string().parse().unwrap())
}
