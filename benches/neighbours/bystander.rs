//! It takes 1,000 events a second from a publisher of its own, and changes its filter ten times a second.

use std::time::{Duration, Instant};

use anyhow::{anyhow, ensure};
use tamis_client::{Client, Message, Params};

use crate::quotes::{Metronome, OWN, Publisher, Quote};

const SOURCE: i64 = -1;
const EVENT_INTERVAL: Duration = Duration::from_millis(1);
const UPDATE_INTERVAL: Duration = Duration::from_millis(100);
/// What has not come by so long after the last event was due is lost.
const GRACE: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Samples(Vec<Duration>);

impl Samples {
    pub fn quantile(&self, share: f64) -> Duration {
        let mut sorted = self.0.clone();
        sorted.sort_unstable();
        sorted.get((sorted.len() as f64 * share) as usize).copied().unwrap_or_default()
    }
}

pub struct Experience {
    pub lost: usize,
    pub deliveries: Samples,
    pub acknowledgements: Samples,
    /// How late the publisher's thread woke from its sleeps, which is none of the router's doing.
    pub pauses: Samples,
}

pub fn run(address: &str, duration: Duration) -> anyhow::Result<Experience> {
    let mut publisher = Publisher::connect(address, OWN, SOURCE, 1)?;
    let mut client = Client::connect(address)?;
    let ceiling = |nth: usize| Params::new().with("ceiling", 1_000_000 + nth as u64);
    let id = client.subscribe(OWN, &format!("source = {SOURCE} AND price < :ceiling"), ceiling(0))?;
    let events = duration.div_duration_f64(EVENT_INTERVAL) as usize;
    let publishing = std::thread::spawn(move || {
        let mut metronome = Metronome::new(EVENT_INTERVAL);
        let mut step = |_| Ok(metronome.wait()).and_then(|pause| publisher.send(1).map(|()| pause));
        (0..events).map(&mut step).collect::<anyhow::Result<_>>().map(Samples)
    });

    let (start, mut deliveries, mut acknowledgements) = (Instant::now(), vec![], vec![]);
    let (mut asked, mut next_update, mut last) = (None::<Instant>, start, -1);
    while deliveries.len() < events && start.elapsed() < duration + GRACE {
        if let Some(Message::Event(delivery)) = client.recv_timeout(EVENT_INTERVAL)? {
            let Quote { n, age } = Quote::read(delivery.event());
            ensure!(n > std::mem::replace(&mut last, n), "event {n} came out of order");
            deliveries.push(age);
        }
        acknowledgements.extend(asked.take_if(|_| client.unanswered() == 0).map(|at| at.elapsed()));
        if asked.is_none() && Instant::now() >= next_update {
            next_update += UPDATE_INTERVAL;
            asked = Some(Instant::now());
            client.begin_update_params(id, ceiling(acknowledgements.len() + 1))?;
            client.flush()?;
        }
    }
    acknowledgements.extend(asked.map(|at| at.elapsed()));
    let pauses = publishing.join().map_err(|_| anyhow!("the publisher panicked"))??;
    let lost = events - deliveries.len();
    Ok(Experience {
        lost,
        deliveries: Samples(deliveries),
        acknowledgements: Samples(acknowledgements),
        pauses,
    })
}
