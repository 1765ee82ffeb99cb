//! Publishing.

use std::sync::Arc;

use tamis_wire::frame::Kind;
use tamis_wire::keyed::Key;
use tamis_wire::message::{GapReason, Loss};
use tamis_wire::{Event, Schema, frame};

use super::Session;
use crate::durability::Durability;
use crate::source::Source;
use crate::{Error, Matcher, Publication, Question};

impl<M: Matcher> Session<M> {
    /// The right to publish a type, once the router has accepted its [`Question::Advertise`].
    pub fn publication(&self, schema: Arc<Schema>) -> Result<Publication, Error> {
        self.publications.publication(self.types.published_as(schema))
    }

    /// The same as soon as the router has described the type, while other routers may have yet to confirm the
    /// advertisement. Its events may miss their subscribers, and it ends with the connection.
    pub fn unconfirmed_publication(&self, schema: Arc<Schema>) -> Option<Publication> {
        Some(self.publications.unconfirmed(self.types.id(schema.name())?, schema))
    }

    /// Adds an event to the output.
    #[inline]
    pub fn publish(&mut self, publication: &Publication, event: Event<'_>) -> Result<(), Error> {
        let fits = self.terms.is_some_and(|terms| event.as_bytes().len() <= terms.max_event_bytes);
        if !fits || !std::ptr::eq(event.schema(), &**publication.schema()) {
            self.check_event(publication, event)?;
        }
        self.put(Kind::EVENT, publication, event.as_bytes())
    }

    /// Adds the deletion of an event's key to the output. It counts as an event.
    pub fn delete(&mut self, publication: &Publication, event: Event<'_>) -> Result<(), Error> {
        self.check_event(publication, event)?;
        // The router's type may have a key that the publisher did not name.
        let schema = self.schema(publication.schema().name()).unwrap_or(publication.schema());
        let key = Key::parse(schema, event.as_bytes()).map_err(Error::Refused)?;
        self.put(Kind::LEFT, publication, key.as_bytes())
    }

    #[inline]
    fn put(&mut self, kind: Kind, publication: &Publication, body: &[u8]) -> Result<(), Error> {
        frame::put_frame(kind, self.publications.type_id(publication)?, body, &mut self.output);
        self.publications.count_event();
        if let Some(source) = &mut self.source {
            source.handle_event(kind, publication.slot().unwrap_or(usize::MAX), body);
        }
        Ok(())
    }

    /// Publishes as a copy of a source from now on, and keeps so much to send again after a reconnection.
    pub fn name_source(&mut self, name: String, window_bytes: usize) {
        self.source = Some(Box::new(Source::new(window_bytes)));
        self.ask(Question::Source(name));
    }

    /// Gives the source's next event this number. Those passed over are a gap, unless they `are_empty`.
    pub fn set_number(&mut self, number: u64, are_empty: bool) -> Result<(), Error> {
        self.source.as_mut().ok_or_else(unnamed)?.set_number(number, are_empty, &mut self.output);
        Ok(())
    }

    /// The same for a number that is sure, however far ahead. The gap does not wait for the next event.
    pub fn leap_to_number(&mut self, number: u64) -> Result<(), Error> {
        self.source.as_mut().ok_or_else(unnamed)?.leap_to(number, &mut self.output);
        Ok(())
    }

    /// The number that the router takes next from the source, as of the last sync, if it has had any.
    pub fn wanted_number(&self) -> Option<u64> {
        self.source.as_ref()?.wanted()
    }

    /// How many of the source's events the router had had already, as of the last sync.
    pub fn repeats(&self) -> u64 {
        self.source.as_ref().map_or(0, |source| source.repeats())
    }

    /// From now on, a sync is answered once the events are on the router's disk.
    pub fn make_durable(&mut self) {
        self.durability = Some(Durability::default());
    }

    /// Asks for a durable sync if much has been sent since the last.
    pub fn sync_if_due(&mut self) {
        if self.durability.as_ref().is_some_and(Durability::is_sync_due) && self.is_restored() {
            self.sync();
        }
    }

    /// Whether it may publish on, as far as the router's disk is concerned.
    pub fn is_near_disk(&self) -> bool {
        self.durability.as_ref().is_none_or(|durability| durability.waiting() < 2)
    }

    /// Tells the type's subscribers that the publisher's own source lost events at this point.
    pub fn announce_gap(&mut self, publication: &Publication, count: Option<u64>) -> Result<(), Error> {
        let type_id = self.publications.type_id(publication)?;
        Loss { reason: GapReason::Source, count }.put_frame(type_id, &mut self.output);
        Ok(())
    }

    /// Fails, once, if a reconnection has left events in doubt.
    pub fn poll_unconfirmed(&mut self) -> Result<(), Error> {
        self.publications.take_doubt()
    }

    #[inline(never)]
    fn check_event(&self, publication: &Publication, event: Event<'_>) -> Result<(), Error> {
        let (built, advertised) = (event.schema().name(), publication.schema().name());
        if built != advertised {
            return Err(Error::Misuse(format!(
                "an event of `{built}` cannot be published as `{advertised}`"
            )));
        }
        let (built, advertised) = (event.schema(), &**publication.schema());
        let is_revised = built.revision() + advertised.revision() > 0 && !std::ptr::eq(built, advertised);
        if is_revised && (built.revision() > advertised.revision() || advertised.reconcile(built).is_err()) {
            let name = built.name();
            return Err(Error::Misuse(format!(
                "type `{name}` has been revised: build its events with the publication's schema"
            )));
        }
        self.terms.unwrap_or_default().check_event(event.as_bytes().len())
    }
}

fn unnamed() -> Error {
    Error::Misuse("only a named source numbers its own events".to_owned())
}
