//! A subscriber whose subscriptions are views, and the keys that it has been shown.
//!
//! After a reconnection the router sends the values anew, and knows nothing of the keys that left meanwhile. Those are
//! the ones that have not come again by the marker.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use tamis_wire::keyed::Key;
use tamis_wire::message::values::Viewing;
use tamis_wire::{Event, Schema};

use crate::Left;
use crate::inbox::Offset;

pub struct View {
    viewing: Viewing,
    /// By type. A session that never reconnects or drops a value keeps none.
    shown: Option<BTreeMap<String, Shown>>,
    /// How many reconnections there have been, and how many of those the keys have been swept for.
    connection: u32,
    swept: u32,
    /// A marker before this says nothing of the subscriptions as they are now.
    answered: Offset,
}

struct Shown {
    schema: Arc<Schema>,
    /// Each with the connection on which it last came.
    keys: HashMap<Key, u32>,
}

impl View {
    pub fn new(viewing: Viewing, keeps_keys: bool) -> Self {
        let shown = (keeps_keys && viewing.is_current).then(BTreeMap::new);
        Self { viewing, shown, connection: 0, swept: 0, answered: 0 }
    }

    pub fn is_current(&self) -> bool {
        self.viewing.is_current
    }

    pub fn handle_reconnection(&mut self) {
        (self.connection, self.answered) = (self.connection.wrapping_add(1), 0);
    }

    /// A request about a subscription has been answered by this place.
    pub fn handle_answer(&mut self, at: Offset) {
        self.answered = at;
    }

    /// The subscriber is about to get a value.
    pub fn handle_value(&mut self, schema: &Arc<Schema>, event: &Event<'_>) {
        let Some(types) = &mut self.shown else { return };
        if !types.contains_key(schema.name()) {
            types.insert(schema.name().to_owned(), Shown { schema: schema.clone(), keys: HashMap::new() });
        }
        types.get_mut(schema.name()).map(|shown| shown.keys.insert(Key::of(event), self.connection));
    }

    /// What to tell the subscriber of a key that has left, unless it never had that.
    pub fn handle_left(&mut self, schema: &Arc<Schema>, key: Key) -> Option<Left> {
        if let Some(types) = &mut self.shown {
            types.get_mut(schema.name())?.keys.remove(&key)?;
        }
        Some(Left::new(schema.clone(), key))
    }

    /// Takes the marker at a place. If it holds, returns the keys that have left unannounced.
    pub fn handle_marker(&mut self, at: Offset) -> Option<Vec<Left>> {
        if at < self.answered {
            return None;
        }
        let mut left = vec![];
        if std::mem::replace(&mut self.swept, self.connection) != self.connection {
            for Shown { schema, keys } in self.shown.iter_mut().flat_map(BTreeMap::values_mut) {
                let mut stale =
                    Vec::from_iter(keys.extract_if(|_, seen| *seen != self.connection).map(|(key, _)| key));
                stale.sort_unstable();
                left.extend(stale.into_iter().map(|key| Left::new(schema.clone(), key)));
            }
        }
        Some(left)
    }
}
