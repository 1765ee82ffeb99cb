//! Routers and clients, the loop that moves their bytes, and what can go wrong.
//!
//! - `clock`: what is due. `fabric`: the sockets, each with a `pipe`.
//! - `router` with its `dataplane`, and `client`: who reads and writes them.
//! - `traffic`: what has crossed links.

mod client;
mod clock;
mod dataplane;
mod fabric;
mod pipe;
mod router;
mod traffic;

use std::collections::BTreeMap;
use std::time::Duration;

use tamis_controlplane::tuning::Tuning;
use tamis_controlplane::{Control, Origin};
use tamis_dataplane::InterfaceId;
use tamis_wire::frame::Kind;
use tamis_wire::message::history::{Mark, Since};
use tamis_wire::message::{Request, RequestId};
use tamis_wire::{Event, frame};

use self::client::Client;
pub use self::client::{ClientId, Heard, Observer};
use self::clock::Task;
use self::fabric::{Fabric, Owner, SocketId};
pub use self::pipe::Path;
use self::pipe::Segment;
pub use self::router::Host;
use self::router::{Input, Router};
pub use self::traffic::LinkTraffic;

const RUNNING: &str = "the router is running";

/// A network. Routers are known by number, and time counts from the world's start.
pub struct World {
    fabric: Fabric,
    routers: BTreeMap<usize, Router>,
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
            fabric: Fabric::new(seed),
            routers: BTreeMap::new(),
            clients: vec![],
            addresses: BTreeMap::new(),
            traffic: LinkTraffic::default(),
            steps: 0,
        }
    }

    /// The time.
    pub fn now(&self) -> Duration {
        self.fabric.now()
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
        let until = self.now() + duration;
        while let Some(task) = self.fabric.clock().poll_task(until) {
            match task {
                Task::Read(socket) => self.read(socket, observer),
                Task::Turn { router, core } => {
                    if let Some(router) = self.routers.get_mut(&router) {
                        router.turn(core, &mut self.fabric);
                    }
                }
                Task::Step(router) => self.step(router),
                Task::Dial { router, life, address } => self.finish_dial(router, life, address),
            }
        }
    }

    fn step(&mut self, router: usize) {
        let Some(running) = self.routers.get_mut(&router) else { return };
        let has_stepped = running.step(&mut self.fabric);
        self.steps += u64::from(has_stepped);
        while has_stepped && let Some(address) = running.poll_dial() {
            let at = self.fabric.now() + 2 * self.addresses[&address].1.delay;
            self.fabric.clock().schedule(at, Task::Dial { router, life: running.life(), address });
        }
    }

    fn finish_dial(&mut self, router: usize, life: u64, address: String) {
        if self.routers.get(&router).is_none_or(|running| running.life() != life) {
            return;
        }
        let (peer, path) = self.addresses[&address];
        if self.fabric.is_silent(router, peer)
            || self.fabric.is_silent(peer, router)
            || !self.is_running(peer)
        {
            return self.tell(router, Input::DialFailed(address));
        }
        let socket = self.fabric.connect([router, peer], path);
        self.tell(peer, Input::Connected(Origin::Accepted(format!("r{router}")), socket.peer()));
        self.tell(router, Input::Connected(Origin::Dialled(address), socket));
    }

    fn tell(&mut self, router: usize, input: Input) {
        self.routers.get_mut(&router).expect(RUNNING).handle_input(input, &mut self.fabric);
    }

    fn read(&mut self, socket: SocketId, observer: &mut impl Observer) {
        let room = self.fabric.room(socket.peer());
        match self.fabric.owner(socket) {
            Owner::Router(id) => self.read_at_router(id, socket, observer),
            Owner::Client(id) => self.clients[id.0].read(&mut self.fabric, observer),
            Owner::Backlog | Owner::Closed => {}
        }
        if self.fabric.room(socket.peer()) > room {
            self.report_room(socket.peer());
        }
    }

    fn read_at_router(&mut self, id: InterfaceId, socket: SocketId, observer: &mut impl Observer) {
        let Self { fabric, routers, traffic, .. } = self;
        let router = routers.get_mut(&fabric.host(socket)).expect(RUNNING);
        let (now, is_link) = (fabric.now(), fabric.is_link(socket));
        while let Some(Segment::Bytes(bytes)) = router.read(id, socket, fabric) {
            fabric.frames(socket, &bytes, |frame| {
                if is_link {
                    traffic.count(frame);
                }
                if frame.header.kind() == Kind::EVENT {
                    observer.overhear(now, frame.body);
                }
            });
        }
    }

    fn report_room(&mut self, socket: SocketId) {
        if let Owner::Router(id) = self.fabric.owner(socket)
            && let Some(router) = self.routers.get_mut(&self.fabric.host(socket))
        {
            router.handle_room(id, &mut self.fabric);
        }
    }
}

/// What operators do.
impl World {
    /// Starts a router that is not running.
    pub fn start(&mut self, router: usize, tuning: Tuning, host: Host) {
        debug_assert!(!self.is_running(router));
        self.routers.insert(router, Router::start(router, tuning, host, &mut self.fabric));
    }

    /// Whether a router has been started, and has not ended since.
    pub fn is_running(&self, router: usize) -> bool {
        self.routers.contains_key(&router)
    }

    /// A running router's control plane.
    pub fn control(&mut self, router: usize) -> &mut Control {
        self.routers.get_mut(&router).expect(RUNNING).control(&mut self.fabric)
    }

    /// Has one router dial another, or itself, at an address of its own. Returns that address.
    pub fn add_peer(&mut self, router: usize, peer: usize, path: Path) -> String {
        let address = format!("r{peer}:{}", self.addresses.len());
        self.addresses.insert(address.clone(), (peer, path));
        self.control(router).operate(|it| it.add_peer(&address)).expect("the address is well formed");
        address
    }
}

/// What clients do.
impl World {
    /// Connects a client to a running router.
    pub fn connect(&mut self, router: usize, path: Path) -> ClientId {
        let id = ClientId(self.clients.len());
        let socket = self.call(id, router, path);
        self.clients.push(Client::start(id, socket, &mut self.fabric));
        id
    }

    /// Has a client hang up, and connect to a running router. If it has a cursor, it asks to begin there.
    pub fn reconnect(&mut self, client: ClientId, router: usize, path: Path) {
        self.hang_up(client);
        let socket = self.call(client, router, path);
        self.clients[client.0].restart(socket, &mut self.fabric);
    }

    /// Has a client ask for positions.
    pub fn follow(&mut self, client: ClientId) {
        self.clients[client.0].follow(Since::Now, &mut self.fabric);
    }

    /// Whether a client could resume.
    pub fn has_cursor(&self, client: ClientId) -> bool {
        self.clients[client.0].has_cursor()
    }

    /// Has a source's publisher say which number comes next.
    pub fn send_mark(&mut self, client: ClientId, mark: &Mark) {
        self.clients[client.0].send_mark(mark, &mut self.fabric);
    }

    /// Sends a request under the client's next number, which it returns.
    pub fn ask(&mut self, client: ClientId, request: impl FnOnce(RequestId) -> Request) -> RequestId {
        self.clients[client.0].ask(request, &mut self.fabric)
    }

    /// Publishes an event of a type that the client has advertised.
    pub fn publish(&mut self, client: ClientId, event: Event<'_>) {
        self.clients[client.0].publish(frame::Kind::EVENT, event, &mut self.fabric);
    }

    /// Has a client delete an event's key.
    pub fn delete(&mut self, client: ClientId, event: Event<'_>) {
        self.clients[client.0].publish(frame::Kind::LEFT, event, &mut self.fabric);
    }

    /// Has a client stop reading, or go on.
    pub fn set_reading(&mut self, client: ClientId, reading: bool) {
        self.clients[client.0].set_reading(reading, &mut self.fabric);
    }

    /// Closes a client's connection.
    pub fn hang_up(&mut self, client: ClientId) {
        let socket = self.clients[client.0].socket();
        self.fabric.close(socket);
        self.report_room(socket.peer());
    }

    fn call(&mut self, client: ClientId, router: usize, path: Path) -> SocketId {
        let socket = self.fabric.connect([router; 2], path);
        self.tell(router, Input::Connected(Origin::Accepted(format!("client {}", client.0)), socket.peer()));
        socket
    }
}

/// What can go wrong. Each is what the named act would do to real processes and TCP.
impl World {
    /// `kill -9`: the kernel closes the router's sockets.
    pub fn kill(&mut self, router: usize) {
        self.end(router, true);
    }

    /// A power cut: other routers hear nothing more.
    pub fn cut_power(&mut self, router: usize) {
        self.end(router, false);
    }

    /// `kill -STOP`, or `kill -CONT`.
    pub fn set_frozen(&mut self, router: usize, frozen: bool) {
        if let Some(running) = self.routers.get_mut(&router) {
            running.set_frozen(frozen, &mut self.fabric);
            self.fabric.resume_all(router);
        }
    }

    /// Lets nothing through from one router to another, or lets it through again, with all that waited.
    pub fn set_silent(&mut self, from: usize, to: usize, silent: bool) {
        self.fabric.set_silent(from, to, silent);
    }

    /// Gives the connections that there are from one router to another a rate, or no limit.
    pub fn set_rate(&mut self, from: usize, to: usize, bytes_per_second: Option<u64>) {
        for socket in self.sockets_between(from, to) {
            self.fabric.set_rate(socket, bytes_per_second);
        }
    }

    /// Resets every connection between two routers.
    pub fn reset(&mut self, near: usize, far: usize) {
        for socket in self.sockets_between(near, far) {
            self.fabric.reset(socket);
        }
    }

    fn sockets_between(&self, near: usize, far: usize) -> Vec<SocketId> {
        let sockets = self.fabric.sockets_at(near).into_iter();
        sockets.filter(|socket| near != far && self.fabric.host(socket.peer()) == far).collect()
    }

    fn end(&mut self, router: usize, is_heard: bool) {
        self.routers.remove(&router);
        for socket in self.fabric.sockets_at(router) {
            match self.fabric.owner(socket) {
                Owner::Client(_) => continue,
                _ if is_heard || !self.fabric.is_link(socket) => self.fabric.close(socket),
                _ => self.fabric.abandon(socket),
            }
            self.report_room(socket.peer());
        }
    }
}
