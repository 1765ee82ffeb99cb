//! The API's connections. There are only so many, and the oldest makes way, so callers that linger
//! cannot keep a probe out.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::sync::mpsc;
use tokio::task::AbortHandle;

/// Event streams and WebSockets do not count. Each is a connection to the router, under its limits.
const MAX_CONNECTIONS: usize = 1024;

/// By the order in which their callers last began a request.
#[derive(Clone)]
pub struct Places {
    table: Arc<Mutex<Table>>,
    /// Every place holds it, so its channel closes with the last connection.
    _open: mpsc::Sender<()>,
}

#[derive(Default)]
struct Table {
    /// Each connection's task, with the number of its last request.
    tasks: BTreeMap<u64, (u64, AbortHandle)>,
    next: u64,
}

/// One connection's place. Each of its requests carries it.
#[derive(Clone)]
pub struct Place {
    places: Places,
    connection: u64,
}

impl Places {
    pub fn new(open: mpsc::Sender<()>) -> Self {
        Self { table: Arc::default(), _open: open }
    }

    /// Has `spawn` start a new connection's task. If there is no room, the one that has asked nothing for longest ends.
    pub fn admit(&self, spawn: impl FnOnce(Place) -> AbortHandle) {
        let mut table = self.table();
        if table.tasks.len() >= MAX_CONNECTIONS {
            let idlest = table.tasks.iter().min_by_key(|(_, (request, _))| *request).map(|(&id, _)| id);
            if let Some((_, task)) = idlest.and_then(|id| table.tasks.remove(&id)) {
                task.abort();
            }
        }
        let connection = table.number();
        table.tasks.insert(connection, (connection, spawn(Place { places: self.clone(), connection })));
    }

    fn table(&self) -> MutexGuard<'_, Table> {
        self.table.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Table {
    fn number(&mut self) -> u64 {
        self.next += 1;
        self.next
    }
}

impl Place {
    pub fn handle_request(&self) {
        let mut table = self.places.table();
        let number = table.number();
        table.tasks.entry(self.connection).and_modify(|(request, _)| *request = number);
    }

    /// The connection has ended, or has become an event stream or a WebSocket and ends with that.
    pub fn leave(&self) {
        self.places.table().tasks.remove(&self.connection);
    }
}
