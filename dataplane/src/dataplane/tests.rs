//! The barrier, on real cores that run one at a time, in an order that follows from a seed.
//!
//! A core stops at three places in each turn: with its routes loaded, with its events matched but not
//! handed off, and before it looks for orders. So a commit can overtake it at any of them.

use std::collections::VecDeque;
use std::io::{Read, Write};
use std::os::fd::BorrowedFd;
use std::os::unix::net::UnixStream;
use std::sync::Mutex;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tamis_index::Writer;
use tamis_wire::filter::{NormalForm, Params};
use tamis_wire::frame::{Frame, Kind, PREAMBLE, TypeId, put_event};
use tamis_wire::message::{Reply, RequestId};
use tamis_wire::{Event, EventBuilder, Field, FieldType, Schema, Value};

use super::*;
use crate::io::{Completion, Key};
use crate::{Commit, Committer, Parcel, Role};

const CORES: usize = 3;
const TYPE: TypeId = TypeId(0);
/// On the second core. Each of the other two has a publisher.
const SUBSCRIBER: InterfaceId = InterfaceId(1);
const PUBLISHERS: [InterfaceId; 2] = [InterfaceId(0), InterfaceId(2)];
/// No more than a ring holds, since a core waits at a full one for another that is stopped here.
const BURSTS: u64 = 7;

/// The three events of each burst, by the filters that they match.
const OLD_ONLY: u64 = 0;
const BOTH: u64 = 1;
const NEW_ONLY: u64 = 2;

/// The two ends of a rendezvous: one side signals that it stops, and waits to be told to go on.
struct Baton(Sender<()>, Receiver<()>);

impl Baton {
    fn pair() -> (Self, Self) {
        let ((to_core, from_test), (to_test, from_core)) = (channel(), channel());
        (Self(to_core, from_core), Self(to_test, from_test))
    }

    /// Once the other end is gone, it returns at once.
    fn pass(&self) {
        self.0.send(()).ok();
        self.1.recv().ok();
    }
}

/// For the cores that are about to start.
static BATONS: Mutex<VecDeque<Baton>> = Mutex::new(VecDeque::new());

struct Stepped(Epoll, Baton);

impl Io for Stepped {
    fn new(listener: Option<OwnedFd>, datagrams: Option<OwnedFd>) -> io::Result<Self> {
        Ok(Self(Epoll::new(listener, datagrams)?, BATONS.lock().unwrap().pop_front().unwrap()))
    }

    fn wait(&mut self, _: Option<Duration>) -> io::Result<()> {
        self.1.pass();
        Ok(())
    }

    fn complete(&mut self, each: impl FnMut(Completion<'_>)) -> bool {
        self.1.pass();
        self.0.wait(Some(Duration::ZERO)).unwrap();
        let any = self.0.complete(each);
        self.1.pass();
        any
    }

    fn watch(&mut self, doorbell: BorrowedFd<'_>) -> io::Result<()> {
        self.0.watch(doorbell)
    }

    fn accept(&mut self) {}

    fn attach(&mut self, interface: InterfaceId, socket: Arc<OwnedFd>) -> Key {
        self.0.attach(interface, socket)
    }

    fn detach(&mut self, key: Key) {
        self.0.detach(key);
    }

    fn socket(&self, key: Key) -> BorrowedFd<'_> {
        self.0.socket(key)
    }

    fn set_receiving(&mut self, key: Key, receiving: bool) {
        self.0.set_receiving(key, receiving);
    }

    fn recall(&mut self, key: Key) {
        self.0.recall(key);
    }

    fn send(&mut self, key: Key, parcel: Parcel) {
        self.0.send(key, parcel);
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Heard {
    /// The commit's `before`, and its `after`.
    Before,
    After,
    Event {
        publisher: u64,
        burst: u64,
        matches: u64,
    },
}

struct Rig {
    // These go first, which lets the cores run to their end.
    batons: Vec<Baton>,
    dataplane: Dataplane,
    committer: Committer,
    reports: Receiver<Report>,
    index: Writer,
    schema: Arc<Schema>,
    subscriber: UnixStream,
    publishers: Vec<(UnixStream, u64)>,
}

impl Rig {
    /// Three cores with their clients, at rest.
    fn start() -> Self {
        let fields = ["publisher", "burst", "matches"].map(|name| Field::required(name, FieldType::U64));
        let (schema, mut index) = (Arc::new(Schema::new("t", fields.into()).unwrap()), Writer::with_seed(0));
        index.declare(TYPE, schema.clone());
        let (batons, for_cores): (Vec<_>, VecDeque<_>) = (0..CORES).map(|_| Baton::pair()).unzip();
        *BATONS.lock().unwrap() = for_cores;
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (ports, (report, reports)) =
            (Ports { io: IoMode::Epoll, listener, udp: None, xdp: None }, channel());
        let report = Arc::new(move |it| drop(report.send(it)));
        let mut dataplane = Dataplane::start_on::<Stepped>(
            &[None; CORES],
            ports,
            SETTINGS,
            (routes(&mut index), Default::default()),
            report,
        )
        .unwrap();
        batons.iter().for_each(|baton| baton.1.recv().unwrap());

        let mut before = vec![];
        let mut connect = |id| {
            let (mut near, far) = UnixStream::pair().unwrap();
            near.write_all(&PREAMBLE).unwrap();
            near.set_nonblocking(true).unwrap();
            dataplane.attach(id, Socket { fd: far.into(), tls: None });
            let commands = [
                Command::Open(Arc::default()),
                Command::Role(Role::Client),
                Command::Admit(TYPE, Some(TYPE)),
            ];
            before.extend(commands.map(|command| (id, command)));
            near
        };
        let (subscriber, publishers) = (connect(SUBSCRIBER), PUBLISHERS.map(|id| (connect(id), 0)).into());
        let committer = Committer::default();
        let mut rig = Self { batons, dataplane, committer, reports, index, schema, subscriber, publishers };
        rig.commit(Commit { before, ..Commit::default() });
        rig.settle();
        rig
    }

    fn commit(&mut self, commit: Commit) {
        self.committer.handle_commit(commit, &mut self.dataplane);
    }

    fn subscribe(&mut self, filter: &str) -> tamis_index::Entry {
        self.index.insert(
            TYPE,
            SUBSCRIBER,
            NormalForm::compile(&self.schema, filter, &Params::new(), 8).unwrap(),
        )
    }

    /// Lets one core run to its next stop.
    fn advance(&mut self, core: usize) {
        self.batons[core].pass();
        for report in self.reports.try_iter() {
            assert!(matches!(report, Report::BarrierPassed));
            self.committer.handle_barrier_passed(&mut self.dataplane);
        }
    }

    fn settle(&mut self) {
        (0..CORES).cycle().take(15 * CORES).for_each(|core| self.advance(core));
        assert!(self.committer.is_idle());
    }

    fn publish(&mut self, publisher: usize) {
        let ((socket, burst), mut frames) = (&mut self.publishers[publisher], vec![]);
        let mut builder = EventBuilder::new(self.schema.clone());
        for matches in [OLD_ONLY, BOTH, NEW_ONLY] {
            builder.put("publisher", publisher as u64).unwrap().put("burst", *burst).unwrap();
            put_event(
                TYPE,
                builder.put("matches", matches).unwrap().finish().unwrap().as_bytes(),
                &mut frames,
            );
        }
        socket.write_all(&frames).unwrap();
        *burst += 1;
    }

    fn heard(&mut self) -> Vec<Heard> {
        let mut bytes = vec![];
        assert_eq!(self.subscriber.read_to_end(&mut bytes).unwrap_err().kind(), io::ErrorKind::WouldBlock);
        let mut rest = &bytes[PREAMBLE.len()..];
        let hear = |frame: Frame<'_>| match frame.header.kind() {
            Kind::EVENT => {
                let event = Event::parse(&self.schema, frame.body).unwrap();
                let [publisher, burst, matches] = ["publisher", "burst", "matches"].map(|name| {
                    let Some(Value::UInt(number)) = event.field(name) else { panic!("no `{name}`") };
                    number
                });
                Heard::Event { publisher, burst, matches }
            }
            _ if frame.decode() == Ok(marker(Heard::Before)) => Heard::Before,
            _ => Heard::After,
        };
        std::iter::from_fn(|| Frame::split_off(&mut rest)).map(hear).collect()
    }
}

const SETTINGS: Settings = Settings {
    is_networked: false,
    repair_hold: Duration::from_secs(5),
    spin: Duration::ZERO,
    burst_events: tamis_index::BURST,
    send_bytes: 1 << 20,
    event_bytes: 1 << 20,
    filter_bytes: 1 << 20,
    queue_bytes: 1 << 20,
    queue_total_bytes: 1 << 30,
    block_bytes: 1 << 20,
    conflate_bytes: 1 << 20,
    residual_share: 256,
    source_wait: Duration::ZERO,
    memory_bytes: 1 << 30,
    client_timeout: Duration::from_secs(30),
};

fn routes(index: &mut Writer) -> Routes {
    Routes::new(index.snapshot(), index.snapshot())
}

fn marker(which: Heard) -> Reply {
    Reply::Done { request: RequestId(which.eq(&Heard::After).into()) }
}

fn send(which: Heard) -> Vec<(InterfaceId, Command)> {
    let mut frame = vec![];
    marker(which).put_frame(&mut frame);
    vec![(SUBSCRIBER, Command::Send(frame))]
}

/// Changes the subscriber's filter while events are on their way. Returns what it heard.
fn update_under_load(seed: u64) -> Vec<Heard> {
    let (mut rig, mut random) = (Rig::start(), StdRng::seed_from_u64(seed));
    let old = rig.subscribe(&format!("matches <= {BOTH}"));
    let first = routes(&mut rig.index);
    rig.commit(Commit { routes: Some(first), ..Commit::default() });
    rig.settle();

    let commit_at = random.random_range(0..12);
    for step in 0..30 {
        if step == commit_at {
            rig.index.remove(old);
            rig.subscribe(&format!("matches >= {BOTH}"));
            let routes = Some(routes(&mut rig.index));
            rig.commit(Commit {
                settings: None,
                before: send(Heard::Before),
                introduces_type: false,
                routes,
                after: send(Heard::After),
            });
            assert!(!rig.committer.is_idle(), "it has returned, though every core is stopped");
        }
        let publisher = random.random_range(0..PUBLISHERS.len());
        if random.random_bool(0.6) && rig.publishers[publisher].1 < BURSTS {
            rig.publish(publisher);
        }
        let core = random.random_range(0..CORES);
        (0..random.random_range(1..=4)).for_each(|_| rig.advance(core));
    }
    rig.settle();
    (0..PUBLISHERS.len()).for_each(|publisher| rig.publish(publisher));
    rig.settle();

    let heard = rig.heard();
    for (publisher, &(_, bursts)) in (0..).zip(&rig.publishers) {
        let event = |burst, matches| Heard::Event { publisher, burst, matches };
        let own =
            heard.iter().filter(|it| matches!(it, Heard::Event { publisher: by, .. } if *by == publisher));
        let own: Vec<Heard> = own.copied().collect();
        let switch = (0..bursts).take_while(|&burst| own.contains(&event(burst, OLD_ONLY))).count() as u64;
        let due = |burst| {
            if burst < switch { [OLD_ONLY, BOTH] } else { [BOTH, NEW_ONLY] }.map(|it| event(burst, it))
        };
        assert_eq!(own, Vec::from_iter((0..bursts).flat_map(due)), "seed {seed}: one filter, then the other");
        assert!(switch < bursts, "seed {seed}: the new filter is in force");
    }
    heard
}

#[test]
fn an_update_is_atomic_in_whatever_order_the_cores_run() {
    let count = |heard: &[Heard], wanted| {
        heard.iter().filter(|it| matches!(it, Heard::Event { matches, .. } if *matches == wanted)).count()
    };
    let mut races = 0;
    for seed in 0..100 {
        let heard = update_under_load(seed);
        let [before, after] =
            [Heard::Before, Heard::After].map(|it| heard.iter().position(|h| *h == it).unwrap());
        assert_eq!(count(&heard[..before], NEW_ONLY), 0, "seed {seed}: the new routes overtook `before`");
        assert_eq!(count(&heard[after..], OLD_ONLY), 0, "seed {seed}: `after` overtook the old routes");
        races += usize::from([OLD_ONLY, NEW_ONLY].iter().all(|&it| count(&heard[before..after], it) > 0));
    }
    assert!(races > 0, "in no run did both filters deliver while the commit was under way");
    assert_eq!(update_under_load(0), update_under_load(0));
}
