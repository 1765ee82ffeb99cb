//! A router's cores without threads or sockets. Each runs only when its caller says so.

use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;

use tamis_dataplane::{Command, Cores, Forwarder, InterfaceId, Placement, Routes, Settings};
use tamis_store::History;

/// The real forwarders, with queues in the place of the rings and the RCU cell.
///
/// Until a core [catches up](Self::catch_up) it goes on with the routes that it has, as a thread does
/// in the middle of a long turn.
pub struct SimulatedCores {
    placement: Placement,
    published: Rc<Routes>,
    cores: Vec<Core>,
}

struct Core {
    forwarder: Forwarder,
    routes: Rc<Routes>,
    orders: VecDeque<Order>,
    /// What other cores have matched for it.
    handoffs: VecDeque<Vec<u8>>,
}

enum Order {
    Tune(Settings),
    Command(InterfaceId, Command),
    Barrier,
}

impl SimulatedCores {
    /// Cores with no interfaces.
    pub fn new(placement: Placement, settings: Settings, routes: Routes, history: &Arc<History>) -> Self {
        let (published, memory) = (Rc::new(routes), Arc::default());
        let core = |number| Core {
            forwarder: Forwarder::new(
                number,
                placement,
                settings,
                Arc::clone(&memory),
                Arc::default(),
                history.clone(),
            ),
            routes: published.clone(),
            orders: VecDeque::new(),
            handoffs: VecDeque::new(),
        };
        Self { placement, cores: (0..placement.cores()).map(core).collect(), published }
    }

    /// The core that owns an interface.
    pub fn core_of(&self, interface: InterfaceId) -> usize {
        self.placement.core(interface)
    }

    /// A core's forwarder, and the routes that it is using.
    pub fn forwarder(&mut self, core: usize) -> (&mut Forwarder, &Routes) {
        let Core { forwarder, routes, .. } = &mut self.cores[core];
        (forwarder, routes)
    }

    /// Whether [`catch_up`](Self::catch_up) would do anything.
    pub fn is_behind(&self, core: usize) -> bool {
        let Core { routes, orders, handoffs, .. } = &self.cores[core];
        !orders.is_empty() || !handoffs.is_empty() || !Rc::ptr_eq(routes, &self.published)
    }

    /// Has a core load the latest routes, take its handoffs and obey its orders. `watch` is shown each
    /// command first, for the sake of the sockets. Returns how many barriers the core has passed.
    pub fn catch_up(&mut self, number: usize, mut watch: impl FnMut(InterfaceId, &Command)) -> usize {
        let core = &mut self.cores[number];
        core.routes = self.published.clone();
        while let Some(batch) = core.handoffs.pop_front() {
            core.forwarder.handle_handoff(&core.routes, &batch);
        }
        let mut barriers = 0;
        while let Some(order) = self.cores[number].orders.pop_front() {
            let (forwarder, routes) = self.forwarder(number);
            match order {
                Order::Tune(settings) => forwarder.tune(settings),
                Order::Command(interface, command) => {
                    watch(interface, &command);
                    forwarder.handle_command(routes, interface, command);
                }
                Order::Barrier => {
                    self.hand_off(number);
                    barriers += 1;
                }
            }
        }
        barriers
    }

    /// Passes what a core has matched for the others to them.
    pub fn hand_off(&mut self, from: usize) {
        for to in (0..self.cores.len()).filter(|&to| to != from) {
            let batch = std::mem::take(self.cores[from].forwarder.handoff_for(to));
            if !batch.is_empty() {
                self.cores[to].handoffs.push_back(batch);
            }
        }
    }
}

impl Cores for SimulatedCores {
    fn count(&self) -> usize {
        self.cores.len()
    }

    fn tune(&mut self, settings: Settings) {
        self.cores.iter_mut().for_each(|core| core.orders.push_back(Order::Tune(settings)));
    }

    fn command(&mut self, interface: InterfaceId, command: Command) {
        self.cores[self.placement.core(interface)].orders.push_back(Order::Command(interface, command));
    }

    fn barrier(&mut self) {
        self.cores.iter_mut().for_each(|core| core.orders.push_back(Order::Barrier));
    }

    fn publish(&mut self, routes: Routes) {
        self.published = Rc::new(routes);
    }

    /// Orders are in their core's queue as soon as they are given.
    fn flush(&mut self) {}
}
