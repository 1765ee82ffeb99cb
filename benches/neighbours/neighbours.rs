//! The bad neighbours. Their threads share the load's CPU with the bystander's, and give way to those.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{anyhow, ensure};
use rustix::event::{PollFd, PollFlags, Timespec};
use tamis_client::{Client, Message, OnSlow, Options, Params, Since, Until};
use tamis_load::process::Server;

use crate::quotes::{Metronome, OTHER, OWN, Publisher};

const RESIDUALS: i64 = 30_000;
const STREAMS: i64 = 1_000;
const PAST_EVENTS: i64 = 1_000_000;
const POLL: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Neighbour {
    Nobody,
    ResidualsOnAnotherType,
    ResidualsOnItsType,
    Loading,
    StalledConflating,
    EventStreams,
    HistoryReaders,
    Flood,
    FanOutFlood,
}

impl Neighbour {
    pub fn title(self) -> &'static str {
        match self {
            Self::Nobody => "Nobody",
            Self::ResidualsOnAnotherType => "30,000 residuals on another type, which is flooded",
            Self::ResidualsOnItsType => "30,000 residuals on its own type, which is flooded",
            Self::Loading => "A million subscriptions, loaded and dropped again and again",
            Self::StalledConflating => "100 stalled conflating readers of a flood of 1,000 keys",
            Self::EventStreams => "1,000 event streams, each with 10 events/s",
            Self::HistoryReaders => "100 readers of a million past events, again and again",
            Self::Flood => "A flood to one reader",
            Self::FanOutFlood => "A flood to 100 readers",
        }
    }
}

/// One kind of neighbour, at work.
pub struct Crowd {
    address: String,
    is_stopped: Arc<AtomicBool>,
    /// The events or subscriptions so far.
    count: Arc<AtomicU64>,
    since: Instant,
    threads: Vec<JoinHandle<anyhow::Result<()>>>,
    /// Those that only stay connected.
    idle: Vec<Client>,
}

impl Crowd {
    pub fn start(neighbour: Neighbour, address: &str, api: &str) -> anyhow::Result<Self> {
        let (is_stopped, count, threads, idle) = Default::default();
        let mut crowd =
            Self { address: address.to_owned(), is_stopped, count, since: Instant::now(), threads, idle };
        let type_name = if let Neighbour::ResidualsOnItsType = neighbour { OWN } else { OTHER };
        let mut publisher = Publisher::connect(address, type_name, 0, 1_000)?;
        match neighbour {
            Neighbour::Nobody => return Ok(crowd),
            Neighbour::ResidualsOnAnotherType | Neighbour::ResidualsOnItsType => {
                crowd.hold_residuals(type_name)?
            }
            Neighbour::Loading => {
                crowd.load();
                return Ok(crowd);
            }
            Neighbour::StalledConflating => {
                crowd.idle = crowd.subscribers(100, &OnSlow::Conflate("key".to_owned()))?;
            }
            Neighbour::EventStreams => {
                crowd.read_streams(api)?;
                let mut metronome = Metronome::new(Duration::from_millis(1));
                crowd.repeat(move || {
                    metronome.wait();
                    publisher.send(10).map(|()| 10)
                });
                return Ok(crowd);
            }
            Neighbour::HistoryReaders => {
                publisher.send(PAST_EVENTS)?;
                crowd.read_history();
                return Ok(crowd);
            }
            Neighbour::Flood => crowd.drain(crowd.subscribers(1, &OnSlow::Drop)?),
            Neighbour::FanOutFlood => crowd.drain(crowd.subscribers(100, &OnSlow::Drop)?),
        }
        crowd.repeat(move || publisher.send(2_000).map(|()| 2_000));
        Ok(crowd)
    }

    /// Ends the router first, which frees whoever waits for it. Returns the rate that was reached.
    pub fn stop(self, server: Server) -> anyhow::Result<String> {
        let rate = self.count.load(Relaxed) as f64 / self.since.elapsed().as_secs_f64();
        self.is_stopped.store(true, Relaxed);
        drop(server);
        for thread in self.threads {
            thread.join().map_err(|_| anyhow!("a neighbour panicked"))??;
        }
        Ok(if rate == 0.0 { String::new() } else { format!("{:.0} k/s", rate / 1e3) })
    }

    /// Has a thread take `step` again and again, and adds up what that returns.
    fn repeat(&mut self, mut step: impl FnMut() -> anyhow::Result<u64> + Send + 'static) {
        let (is_stopped, count) = (self.is_stopped.clone(), self.count.clone());
        self.since = Instant::now();
        self.threads.push(std::thread::spawn(move || {
            rustix::process::nice(19)?;
            while !is_stopped.load(Relaxed) {
                match step() {
                    Ok(done) => _ = count.fetch_add(done, Relaxed),
                    Err(error) => ensure!(is_stopped.load(Relaxed), error),
                }
            }
            Ok(())
        }));
    }

    fn subscribers(&self, count: usize, policy: &OnSlow) -> anyhow::Result<Vec<Client>> {
        let mut options = Options::default();
        options.on_slow = policy.clone();
        let subscriber = |_| {
            let mut client = Client::connect_with(&self.address, &options)?;
            client.subscribe(OTHER, "", Params::new())?;
            Ok(client)
        };
        (0..count).map(subscriber).collect()
    }

    fn hold_residuals(&mut self, type_name: &str) -> anyhow::Result<()> {
        let mut client = Client::connect(&self.address)?;
        for k in 0..RESIDUALS {
            let filter = format!("(price * {} + size) % {} = size", 1_000_003 + 2 * k, 999_999_001 + 2 * k);
            client.begin_subscribe(type_name, &filter, Params::new())?;
        }
        client.settle()?;
        self.drain(vec![client]);
        Ok(())
    }

    fn load(&mut self) {
        const BATCH: u64 = 5_000;
        let (address, mut loading, mut loaded) = (self.address.clone(), None, 0);
        self.repeat(move || {
            if loaded % 1_000_000 == 0 {
                loading = Some(Client::connect(&address)?);
            }
            let Some(client) = &mut loading else { return Ok(0) };
            for k in loaded..loaded + BATCH {
                let filter = format!("source = {k} AND price BETWEEN {} AND {}", k % 900, k % 900 + 500);
                client.begin_subscribe(OWN, &filter, Params::new())?;
            }
            loaded += BATCH;
            Ok(client.recv_timeout(Duration::ZERO).map(|_| BATCH)?)
        });
    }

    /// Each reader wants a tenth of the events, by a field that lets it skip no block.
    fn read_history(&mut self) {
        let address = self.address.clone();
        let mut options = Options::default();
        (options.since, options.until) = (Since::Start, Until::Now);
        let mut readers: Vec<Option<Client>> = (0..100).map(|_| None).collect();
        self.repeat(move || {
            let mut events = 0;
            for place in &mut readers {
                let Some(reader) = place else {
                    let reader = place.insert(Client::connect_with(&address, &options)?);
                    reader.subscribe(OTHER, "size <= 9", Params::new())?;
                    continue;
                };
                while let Some(message) = reader.recv_timeout(Duration::ZERO)? {
                    if let Message::End = message {
                        *place = None;
                        break;
                    }
                    events += 1;
                }
            }
            Ok(events)
        });
    }

    fn read_streams(&mut self, api: &str) -> anyhow::Result<()> {
        let open = |key| {
            let mut stream = TcpStream::connect(api)?;
            write!(stream, "GET /v1/events/{OTHER}?filter=key%3D{key} HTTP/1.1\r\n\r\n")?;
            let mut status = [0; 12];
            stream.read_exact(&mut status)?;
            ensure!(status.ends_with(b"200"), "a stream was refused");
            stream.set_nonblocking(true)?;
            Ok(stream)
        };
        self.drain((0..STREAMS).map(open).collect::<anyhow::Result<_>>()?);
        Ok(())
    }

    /// Takes whatever comes, without looking at it.
    fn drain(&mut self, sockets: Vec<impl AsFd + Send + 'static>) {
        let mut buffer = vec![0; 1 << 20];
        self.repeat(move || {
            let mut watched = Vec::from_iter(sockets.iter().map(|socket| PollFd::new(socket, PollFlags::IN)));
            rustix::event::poll(&mut watched, Some(&Timespec::try_from(POLL)?))?;
            for socket in watched.iter().filter(|socket| !socket.revents().is_empty()) {
                match rustix::io::read(socket, &mut buffer[..]) {
                    Err(error) if error.kind() != ErrorKind::WouldBlock => return Err(error.into()),
                    read => ensure!(read != Ok(0), "the router ended a neighbour's connection"),
                }
            }
            Ok(0)
        });
    }
}
