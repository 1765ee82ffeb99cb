//! A numbered stream of events, and the ways of running a router that every promise must survive.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread::JoinHandle;

use tamis_client::{
    Client, Event, EventBuilder, Field, FieldType, Gap, Message, Publication, Schema, Transport, Value,
};

use crate::process::{PATIENCE, Router};

/// One way of running a router and reaching it.
pub struct Setup {
    pub args: &'static [&'static str],
    pub cores: usize,
    pub transport: Transport,
}

impl Setup {
    pub fn start(&self, more: &[&str]) -> Rig {
        let allowed = core_affinity::get_core_ids().unwrap();
        let cores: Vec<String> =
            allowed.iter().cycle().take(self.cores).map(|core| core.id.to_string()).collect();
        let folder = tempfile::tempdir().unwrap();
        let (cores, shm) = (cores.join(","), folder.path().join("shm"));
        let lanes = ["--udp", "127.0.0.1:0", "--shm", shm.to_str().unwrap()];
        let lanes = if self.transport == Transport::Tcp { &[][..] } else { &lanes };
        let router = Router::start(&[self.args, &["--cores", &cores], lanes, more].concat());
        Rig { router, transport: self.transport, _folder: folder }
    }
}

pub struct Rig {
    pub router: Router,
    transport: Transport,
    _folder: tempfile::TempDir,
}

impl Rig {
    pub fn client(&self) -> Client {
        self.client_with(|_| {})
    }

    pub fn client_with(&self, adjust: impl FnOnce(&mut tamis_client::Options)) -> Client {
        self.router.client_with(|options| {
            options.transport = self.transport;
            adjust(options);
        })
    }

    pub fn publisher(&self, source: u32) -> Publisher {
        Publisher::new(self.client(), source)
    }
}

/// Runs each function, which takes a [`Setup`], as a test in each setup.
#[macro_export]
macro_rules! in_every_setup {
    ($($test:ident),* $(,)?) => {
        $crate::in_every_setup!(@in default_io, &[], 1, Tcp; $($test),*);
        $crate::in_every_setup!(@in epoll, &["--io", "epoll"], 2, Tcp; $($test),*);
        $crate::in_every_setup!(@in four_cores, &[], 4, Tcp; $($test),*);
        $crate::in_every_setup!(@in udp, &[], 2, Udp; $($test),*);
        $crate::in_every_setup!(@in udp_on_epoll, &["--io", "epoll"], 1, Udp; $($test),*);
        $crate::in_every_setup!(@in shm, &[], 2, Shm; $($test),*);
    };
    (@in $name:ident, $args:expr, $cores:expr, $transport:ident; $($test:ident),*) => {
        mod $name {$(
            #[test]
            fn $test() {
                super::$test(&$crate::ticks::Setup { args: $args, cores: $cores, transport: tamis_client::Transport::$transport });
            }
        )*}
    };
}

pub fn schema() -> Schema {
    let fields = vec![
        Field::required("source", FieldType::U32),
        Field::required("n", FieldType::U64),
        Field::required("digit", FieldType::U32),
        Field::required("padding", FieldType::Bytes),
    ];
    Schema::new("tick", fields).unwrap()
}

pub struct Publisher {
    pub client: Client,
    pub publication: Publication,
    builder: EventBuilder,
    source: u32,
    pub next: u64,
    pub padding: Vec<u8>,
}

impl Publisher {
    pub fn new(mut client: Client, source: u32) -> Self {
        let publication = client.advertise(schema()).unwrap();
        let builder = EventBuilder::new(publication.schema().clone());
        Self { client, publication, builder, source, next: 0, padding: vec![] }
    }

    pub fn padded(mut self, bytes: usize) -> Self {
        self.padding = (0..bytes).map(|at| at as u8).collect();
        self
    }

    /// Returns once the router has taken them.
    pub fn publish(&mut self, count: u64) {
        self.send(count);
        self.client.sync().unwrap();
    }

    /// Adds them to the client's batch.
    pub fn send(&mut self, count: u64) {
        for n in self.next..self.next + count {
            self.builder.put("source", self.source).unwrap().put("n", n).unwrap();
            self.builder.put("digit", n % 10).unwrap().put("padding", &self.padding[..]).unwrap();
            self.client.publish(&self.publication, self.builder.finish().unwrap()).unwrap();
        }
        self.next += count;
    }

    /// Publishes until the result is stopped.
    pub fn flow(mut self) -> Flow {
        let (stop, taken) = (Arc::new(AtomicBool::new(false)), Arc::new(AtomicU64::new(0)));
        let (stopped, progress) = (stop.clone(), taken.clone());
        let thread = std::thread::spawn(move || {
            while !stopped.load(Ordering::Relaxed) && self.next < 20_000_000 {
                self.publish(50);
                progress.store(self.next, Ordering::Relaxed);
            }
            self
        });
        Flow { stop, taken, thread }
    }
}

pub struct Flow {
    stop: Arc<AtomicBool>,
    taken: Arc<AtomicU64>,
    thread: JoinHandle<Publisher>,
}

impl Flow {
    pub fn taken(&self) -> u64 {
        self.taken.load(Ordering::Relaxed)
    }

    pub fn stop(self) -> Publisher {
        self.stop.store(true, Ordering::Relaxed);
        self.thread.join().unwrap()
    }
}

pub fn number(event: Event<'_>, field: &str) -> u64 {
    match event.field(field) {
        Some(Value::UInt(number)) => number,
        other => panic!("`{field}` is {other:?}"),
    }
}

#[derive(Debug, PartialEq)]
pub enum Got {
    Tick(u64),
    Gap(Gap),
}

pub fn next(client: &mut Client) -> Got {
    match client.recv_timeout(PATIENCE).unwrap().expect("something arrives") {
        Message::Event(delivery) => Got::Tick(number(delivery.event(), "n")),
        Message::Gap(gap) => Got::Gap(gap),
        other => panic!("unexpected {other:?}"),
    }
}

pub fn expect(client: &mut Client, numbers: impl IntoIterator<Item = u64>) {
    numbers.into_iter().for_each(|n| assert_eq!(next(client), Got::Tick(n)));
}

/// Everything that the router has queued so far has been read.
pub fn expect_no_more(client: &mut Client) {
    client.sync().unwrap();
    let more = client.recv_buffered().unwrap();
    assert!(more.is_none(), "unexpected {more:?}");
}
