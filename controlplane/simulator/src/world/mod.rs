//! Routers and clients, and the loop that moves their bytes.
//!
//! - `fabric`: the clock and the sockets, each with a `pipe`.
//! - `router` and `client`: who reads and writes them.
//! - `faults`: what can go wrong.

mod client;
mod fabric;
mod faults;
mod pipe;
mod router;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use rand::SeedableRng;
use tamis_controlplane::tuning::Tuning;
use tamis_controlplane::{Control, Origin};
use tamis_wire::frame::{Frame, Kind};
use tamis_wire::message::link::LinkMessage;

use self::client::Client;
pub use self::client::{ClientId, Heard, Observer};
use self::fabric::{Fabric, Owner, SocketId, Task};
pub use self::pipe::Path;
use self::pipe::Segment;
use self::router::{Input, Router};

/// What routers have read from other routers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LinkTraffic {
    /// Events, once for each link that they crossed.
    pub events: u64,
    /// Control messages, heartbeats aside.
    pub control_messages: u64,
    /// Their size.
    pub control_bytes: u64,
}

impl LinkTraffic {
    fn count(&mut self, frame: Frame<'_>) {
        // Only short messages are decoded, to save time.
        let is_heartbeat =
            || frame.body.len() < 8 && matches!(frame.decode(), Ok(LinkMessage::Heartbeat { .. }));
        match frame.header.kind() {
            Kind::EVENT => self.events += 1,
            Kind::LINK if is_heartbeat() => {}
            _ => {
                self.control_messages += 1;
                self.control_bytes += frame.header.frame_bytes() as u64;
            }
        }
    }
}

/// A network. Routers are known by number, and time counts from the world's start.
pub struct World {
    epoch: Instant,
    fabric: Fabric,
    routers: Vec<Option<Router>>,
    clients: Vec<Client>,
    /// The router to which each address leads, and by which path.
    addresses: BTreeMap<String, (usize, Path)>,
    traffic: LinkTraffic,
    steps: u64,
}

impl World {
    /// An empty world. The same seed and the same calls give the same history.
    pub fn new(seed: u64) -> Self {
        Self {
            epoch: Instant::now(),
            fabric: Fabric::new(SeedableRng::seed_from_u64(seed)),
            routers: vec![],
            clients: vec![],
            addresses: BTreeMap::new(),
            traffic: LinkTraffic::default(),
            steps: 0,
        }
    }

    /// The time.
    pub fn now(&self) -> Duration {
        self.fabric.now
    }

    /// Starts a router that is not running. Its control plane gets to each input within `lag`.
    pub fn start(&mut self, router: usize, tuning: Tuning, lag: Duration) {
        self.routers.resize_with(self.routers.len().max(router + 1), || None);
        self.routers[router].insert(Router::start(router, tuning, self.epoch, &mut self.fabric)).lag = lag;
    }

    /// Whether a router has been started, and has not ended since.
    pub fn is_running(&self, router: usize) -> bool {
        matches!(self.routers.get(router), Some(Some(_)))
    }

    /// A running router's control plane, as its operator has it.
    pub fn control(&mut self, router: usize) -> &mut Control {
        let router = self.routers[router].as_mut().expect("the router is running");
        router.wake(&mut self.fabric);
        &mut router.control
    }

    /// Has one router dial another, or itself, at an address of its own. Returns that address.
    pub fn add_peer(&mut self, router: usize, peer: usize, path: Path) -> String {
        let address = format!("r{peer}:{}", self.addresses.len());
        self.addresses.insert(address.clone(), (peer, path));
        self.control(router).add_peer(&address).expect("the address is well formed");
        address
    }

    /// What has crossed links since this was last called.
    pub fn take_traffic(&mut self) -> LinkTraffic {
        std::mem::take(&mut self.traffic)
    }

    /// How many steps all control planes have taken.
    pub fn steps(&self) -> u64 {
        self.steps
    }

    /// Lets time pass.
    pub fn run(&mut self, duration: Duration, observer: &mut impl Observer) {
        let until = self.fabric.now + duration;
        while let Some(task) = self.fabric.next_task(until) {
            match task {
                Task::Read(socket) => self.read(socket, observer),
                Task::Flush(router) => {
                    self.routers[router].iter_mut().for_each(|it| it.flush(&mut self.fabric))
                }
                Task::Step(router) => self.step(router),
                Task::Dial { router, life, address } => self.finish_dial(router, life, address),
            }
        }
    }

    fn step(&mut self, router: usize) {
        let Some(running) = &mut self.routers[router] else { return };
        let Some(dials) = running.step(&mut self.fabric) else { return };
        self.steps += 1;
        for address in dials {
            let at = self.fabric.now + 2 * self.addresses[&address].1.delay;
            self.fabric.schedule(at, Task::Dial { router, life: running.life, address });
        }
    }

    fn finish_dial(&mut self, router: usize, life: u64, address: String) {
        if self.routers[router].as_ref().is_none_or(|running| running.life != life) {
            return;
        }
        let (peer, path) = self.addresses[&address];
        let is_silent = [(router, peer), (peer, router)].iter().any(|way| self.fabric.silent.contains(way));
        if is_silent || !self.is_running(peer) {
            return self.tell(router, Input::DialFailed(address));
        }
        let socket = self.fabric.connect([router, peer], path);
        self.tell(peer, Input::Connected(Origin::Accepted(format!("r{router}")), socket.peer()));
        self.tell(router, Input::Connected(Origin::Dialled(address), socket));
    }

    fn tell(&mut self, router: usize, input: Input) {
        self.routers[router].as_mut().expect("the router is running").tell(input, &mut self.fabric);
    }

    fn read(&mut self, socket: SocketId, observer: &mut impl Observer) {
        let Self { fabric, routers, clients, traffic, .. } = self;
        let (now, host, owner) = (fabric.now, fabric[socket].host, fabric[socket].owner);
        let is_link = fabric[socket.peer()].host != host;
        match (owner, &mut routers[host]) {
            _ if fabric.is_silent_toward(socket) => return,
            (Owner::Router(id), Some(router)) => {
                while router.wants_bytes(id)
                    && let Some(segment) = fabric[socket].inbound.pop(now)
                {
                    router.receive(id, &segment, fabric);
                    let Segment::Bytes(bytes) = segment else { break };
                    fabric[socket].inbound.frames(&bytes, |frame| {
                        is_link.then(|| traffic.count(frame));
                        (frame.header.kind() == Kind::EVENT).then(|| observer.overhear(now, frame.body));
                    });
                }
            }
            (Owner::Client(id), _) if clients[id.0].reading => {
                while let Some(segment) = fabric[socket].inbound.pop(now) {
                    let Segment::Bytes(bytes) = segment else {
                        fabric.close(socket);
                        return observer.hear(now, id, Heard::Closed);
                    };
                    fabric[socket]
                        .inbound
                        .frames(&bytes, |frame| observer.hear(now, id, clients[id.0].decode(frame)));
                }
            }
            _ => return,
        }
        self.note_room(socket.peer());
    }

    fn note_room(&mut self, socket: SocketId) {
        if let Owner::Router(id) = self.fabric[socket].owner
            && let Some(router) = &mut self.routers[self.fabric[socket].host]
        {
            router.note_room(id, &mut self.fabric);
        }
    }
}
