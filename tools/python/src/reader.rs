//! The receiving side of a link: its subscriptions, and their one stream of messages.

use std::collections::BTreeMap;
use std::sync::Arc;

use tamis_client::polled::{Connection, Session};
use tamis_client::{Cursor, Error, Event, Message, Params, Refusal, Schema, SubscriptionId};

use crate::columns::Columns;
use crate::link::Stop;
use crate::message::{Extras, Gap, Kept, Place};
use crate::settings::Reading;
use crate::view::View;

/// Is given each event, with its position if that was asked for.
pub trait Take<T>: FnOnce(&Arc<Schema>, Event<'_>, Option<Box<Place>>) -> T {}
impl<T, F: FnOnce(&Arc<Schema>, Event<'_>, Option<Box<Place>>) -> T> Take<T> for F {}

/// What ended the last batch, and so comes next.
pub enum Held {
    Event(Kept, Option<Box<Place>>),
    Stop(Stop),
}

#[derive(Default)]
pub struct Reader {
    /// By type, without those that the router makes for a pattern.
    ids: BTreeMap<String, SubscriptionId>,
    pub extras: Extras,
    late_fields: bool,
    once: bool,
    has_cursor: bool,
    view: Option<View>,
    /// With the cursor from before it.
    held: Option<(Held, Option<Cursor>)>,
    /// Why the only subscription is gone.
    refusal: Option<Refusal>,
    is_at_end: bool,
}

impl Reader {
    pub fn new(reading: &Reading, is_paid: bool) -> Self {
        Self {
            extras: Extras { type_name: false, position: reading.positions },
            late_fields: reading.late_fields,
            once: reading.once,
            // A buyer reads ahead of what it has given out.
            has_cursor: reading.has_cursor() && !is_paid,
            view: reading.current.then(View::default),
            ..Self::default()
        }
    }

    pub fn subscribe(
        &mut self,
        session: &mut Session,
        type_name: &str,
        filter: &str,
        params: &Params,
    ) -> Result<(), Error> {
        if let Some(prefix) = type_name.strip_suffix('*') {
            session.subscribe_all(prefix, filter, self.params(params))?;
        } else if self.ids.get(type_name).is_some_and(|&id| session.subscription(id).is_some()) {
            let message = format!("`{type_name}` is subscribed to already: join the filters with OR");
            return Err(Error::Misuse(message));
        } else {
            let id = session.subscribe(type_name, filter, self.params(params))?;
            self.ids.insert(type_name.to_owned(), id);
        }
        self.handle_change();
        Ok(())
    }

    pub fn update(
        &mut self,
        session: &mut Session,
        type_name: Option<&str>,
        filter: Option<&str>,
        params: &Params,
    ) -> Result<(), Error> {
        session.update(self.find(type_name)?, filter, self.params(params))?;
        self.handle_change();
        Ok(())
    }

    pub fn unsubscribe(&mut self, session: &mut Session, type_name: &str) -> Result<(), Error> {
        session.unsubscribe(self.find(Some(type_name))?);
        self.ids.remove(type_name);
        self.handle_change();
        Ok(())
    }

    /// Forgets the subscriptions that the router has refused.
    pub fn handle_refusal(&mut self, session: &Session, refused: SubscriptionId) {
        if session.subscription(refused).is_none() && self.extras.type_name {
            self.ids.retain(|_, id| *id != refused);
        }
    }

    pub fn is_waiting(&self, session: &Session) -> bool {
        self.ids.values().any(|&id| session.is_waiting(id))
    }

    /// The likely mistakes, among them a type that is not declared.
    pub fn warnings(&self, session: &Session) -> Vec<String> {
        let mut warnings = vec![];
        for (name, &id) in &self.ids {
            if session.is_waiting(id) {
                warnings.push(format!("the subscription waits for type `{name}`, which is not declared yet"));
            }
            warnings.extend(session.warnings(id).iter().map(ToString::to_string));
        }
        warnings
    }

    /// The place after the last message that has been given out.
    pub fn cursor<'a>(&'a self, session: &'a Session) -> Option<&'a Cursor> {
        match &self.held {
            Some((_, before)) => before.as_ref(),
            None => session.cursor().filter(|_| self.has_cursor),
        }
    }

    pub fn is_current(&self, connection: &Connection) -> bool {
        self.view.as_ref().is_some_and(|view| view.is_current(connection.generation()))
    }

    /// A view's values. If there are none, the columns of each type without a row.
    pub fn table(&self, session: &Session) -> Vec<Columns> {
        let batches = self.view.as_ref().map(|view| view.batches(self.extras)).unwrap_or_default();
        if !batches.is_empty() {
            return batches;
        }
        let schemas = self.ids.keys().filter_map(|name| session.schema(name));
        schemas.map(|schema| Columns::of(schema, self.extras)).collect()
    }

    pub fn hold(&mut self, held: Held, before: Option<Cursor>) {
        self.held = Some((held, before));
    }

    pub fn take_put_back(&mut self) -> Option<Held> {
        self.held.take().map(|(held, _)| held)
    }

    /// What comes before anything that the connection has.
    #[inline]
    pub fn take_held(&mut self) -> Option<Held> {
        if self.held.is_some() {
            return self.take_put_back();
        }
        if let Some(refusal) = &self.refusal {
            return Some(Held::Stop(Error::Refused(refusal.clone()).into()));
        }
        self.is_at_end.then(|| Held::Stop(Stop::End))
    }

    /// A view keeps each value that is given out.
    #[inline]
    pub fn handle_event(&mut self, schema: &Arc<Schema>, event: Event<'_>) {
        if let Some(view) = &mut self.view {
            view.handle_value(schema, event);
        }
    }

    /// Fails with what the application is to hear of a message that is no event.
    #[cold]
    pub fn handle_notice(&mut self, message: Message<'_>, generation: u64) -> Result<(), Stop> {
        Err(match message {
            Message::Gap(gap) => Stop::Gap(Gap::lost(gap)),
            Message::Ended(id, refusal) if self.ids.values().any(|&own| own == id) => {
                if self.extras.type_name {
                    self.ids.retain(|_, own| *own != id);
                } else {
                    self.refusal = Some(refusal.clone());
                }
                Error::Refused(refusal).into()
            }
            Message::Ended(_, refusal) => Stop::Warning(format!("a pattern leaves a type out: {refusal}")),
            Message::Left(left) => {
                if let Some(view) = &mut self.view {
                    view.handle_left(&left);
                }
                Stop::Left(Box::new(left))
            }
            Message::Current => {
                if let Some(view) = &mut self.view {
                    view.handle_marker(generation);
                }
                self.is_at_end |= self.once;
                Stop::Current
            }
            Message::End => {
                self.is_at_end = true;
                Stop::End
            }
            _ => return Ok(()),
        })
    }

    fn handle_change(&mut self) {
        if let Some(view) = &mut self.view {
            view.handle_change();
        }
    }

    fn params(&self, params: &Params) -> Params {
        if self.late_fields { params.clone().with_late_fields() } else { params.clone() }
    }

    fn find(&self, type_name: Option<&str>) -> Result<SubscriptionId, Error> {
        let found = match type_name {
            Some(name) => self.ids.get(name),
            None => self.ids.values().next().filter(|_| self.ids.len() == 1),
        };
        found.copied().ok_or_else(|| {
            let names = Vec::from_iter(self.ids.keys());
            Error::Misuse(format!("`type_name` must be one of {names:?}; a pattern cannot be changed"))
        })
    }
}
