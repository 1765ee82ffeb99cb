//! A market feed's events, whose types and sizes change all the time, through Tamis to one subscriber.
//!
//! The load for the other rows needs events of one size. This one sends any frames round and round, and expects
//! the very same bytes back.

use std::io::{Cursor, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{bail, ensure};
use tamis_capture::{Capture, Item};
use tamis_kit::captures::{itch_file, trading_day};
use tamis_load::process::Server;
use tamis_load::{Kind, Workload};
use tamis_wire::Schema;
use tamis_wire::filter::Params;
use tamis_wire::frame::{Frame, HEADER_BYTES, Header, PREAMBLE, TypeId, put_event};
use tamis_wire::message::{FEATURES, Reply, Request, RequestId, SubscriptionId};

/// So many of a feed's first messages make a lap.
const MESSAGES: usize = 10_000;
/// Two conditions that every message passes, as in `plain`.
const ITCH_FILTER: &str = "timestamp >= 1 AND locate <= 65535";
const WRITE_BYTES: usize = 256 << 10;
const WINDOW_BYTES: usize = 2 << 20;
const PATIENCE: Duration = Duration::from_secs(30);

/// Events, each after its type's place, and a filter that all of them pass.
pub struct Lap {
    types: Vec<Arc<Schema>>,
    events: Vec<(usize, Vec<u8>)>,
    filter: String,
}

impl Lap {
    /// The start of a capture of ITCH or, without one, of a generated trading day.
    pub fn itch(path: Option<&Path>) -> anyhow::Result<Self> {
        let mut capture = match path {
            Some(path) => Capture::open(path, None)?,
            None => {
                Capture::new("a trading day", Cursor::new(itch_file(trading_day(MESSAGES as u64))), None)?
            }
        };
        let mut events = vec![];
        while events.len() < MESSAGES && capture.advance(MESSAGES - events.len()) {
            for item in capture.batch().items() {
                if let Item::Event { kind, event, .. } = item {
                    events.push((kind.0, event.as_bytes().to_vec()));
                }
            }
        }
        ensure!(!events.is_empty(), "the capture has no messages");
        Ok(Self { types: capture.batch().types().to_vec(), events, filter: ITCH_FILTER.to_owned() })
    }

    pub fn plain() -> Self {
        let workload = Workload::new(Kind::Plain, 1);
        let events = workload.events(MESSAGES).iter().map(|event| (0, event.to_vec())).collect();
        let filter = workload.subscription(0, 0).filter(workload.schema());
        Self { types: vec![workload.schema().clone()], events, filter }
    }
}

/// A router, with a publisher of a lap and a subscriber to all of it.
pub struct Feed {
    router: Server,
    publisher: TcpStream,
    subscriber: TcpStream,
    frames: Vec<u8>,
    events: usize,
}

impl Feed {
    pub fn start(router: Server, lap: &Lap) -> anyhow::Result<Self> {
        let request = RequestId(0);
        let advertisements =
            lap.types.iter().map(|schema| Request::Advertise { request, schema: schema.clone() });
        let (publisher, ids) = open(&router, advertisements.collect())?;
        let subscriptions = (1..).map(SubscriptionId).zip(&lap.types).map(|(id, schema)| {
            let (type_name, filter) = (schema.name().to_owned(), lap.filter.clone());
            Request::Subscribe { request, id, type_name, filter, params: Params::new() }
        });
        let (subscriber, mut frames) = (open(&router, subscriptions.collect())?.0, vec![]);
        lap.events.iter().for_each(|(nth, event)| put_event(ids[*nth], event, &mut frames));
        Ok(Self { router, publisher, subscriber, frames, events: lap.events.len() })
    }

    /// Sends whole laps for about so long. Gives the events per second, and per second of the router's CPU time.
    pub fn turn(&mut self, duration: Duration) -> anyhow::Result<[f64; 2]> {
        let (began, cpu, lap_bytes) = (Instant::now(), self.router.cpu_time("")?, self.frames.len());
        let (mut written, mut read, mut buffer) = (0, 0, vec![0; WRITE_BYTES]);
        loop {
            let may_write = began.elapsed() < duration || written % lap_bytes != 0;
            if !may_write && read == written {
                break;
            }
            ensure!(began.elapsed() < duration + PATIENCE, "events are missing");
            if may_write && written - read <= WINDOW_BYTES {
                let rest = &self.frames[written % lap_bytes..];
                written += or_none(self.publisher.write(&rest[..rest.len().min(WRITE_BYTES)]))?;
            }
            let due = &self.frames[read % lap_bytes..];
            let came = or_none(self.subscriber.read(&mut buffer[..due.len().min(WRITE_BYTES)]))?;
            ensure!(buffer[..came] == due[..came], "the subscriber's bytes are not those that were due");
            read += came;
        }
        let events = (read / lap_bytes * self.events) as f64;
        Ok([began.elapsed(), self.router.cpu_time("")? - cpu].map(|time| events / time.as_secs_f64()))
    }
}

/// A connection whose requests have all been granted, and the ids of the types that it was told of.
fn open(router: &Server, requests: Vec<Request>) -> anyhow::Result<(TcpStream, Vec<TypeId>)> {
    let (mut socket, mut bytes) = (TcpStream::connect(&router.address)?, PREAMBLE.to_vec());
    Request::Hello { features: FEATURES, name: "feed".to_owned(), token: None }.put_frame(&mut bytes);
    requests.iter().for_each(|request| request.put_frame(&mut bytes));
    socket.write_all(&bytes)?;
    socket.read_exact(&mut [0; PREAMBLE.len()])?;
    let (mut ids, mut unanswered) = (vec![], requests.len());
    while unanswered > 0 {
        bytes.resize(HEADER_BYTES, 0);
        socket.read_exact(&mut bytes)?;
        bytes.resize(Header::peek(&bytes).map_or(HEADER_BYTES, Header::frame_bytes), 0);
        socket.read_exact(&mut bytes[HEADER_BYTES..])?;
        match Frame::split_off(&mut &bytes[..]).map(|frame| frame.decode()).transpose()? {
            Some(Reply::Type { id, .. }) => ids.push(id),
            Some(Reply::Done { .. }) => unanswered -= 1,
            Some(Reply::Refused { refusal, .. } | Reply::Bye { refusal }) => {
                bail!("the router refused: {refusal}")
            }
            _ => {}
        }
    }
    socket.set_nodelay(true)?;
    socket.set_nonblocking(true)?;
    Ok((socket, ids))
}

fn or_none(bytes: std::io::Result<usize>) -> std::io::Result<usize> {
    bytes.or_else(|error| if error.kind() == ErrorKind::WouldBlock { Ok(0) } else { Err(error) })
}
