//! What a peer's messages about current values do, and the feeds that follow the tree.

use std::time::Instant;

use tamis_dataplane::InterfaceId;
use tamis_store::values::Label;
use tamis_wire::Event;
use tamis_wire::frame::TypeId;
use tamis_wire::keyed::Key;
use tamis_wire::message::link::LinkMessage;
use tamis_wire::message::values::{Answer, Ask, Item, Viewing};
use tamis_wire::message::{Code, Refusal, VALUES};

use super::askers::Askers;
use super::claims::Claims;
use super::clock::Clock;
use super::feeds::Feeds;
use super::outlet::Address;
use super::query::Query;
use super::tables::Tables;
use super::upkeep::Upkeep;
use super::views::Views;
use crate::catalog::Catalog;
use crate::network::Network;
use crate::outbox::Outbox;

/// One link, with the parts that it reaches.
pub(super) struct Exchange<'a> {
    pub link: InterfaceId,
    pub now: Instant,
    pub now_ns: u64,
    pub tables: &'a mut Tables,
    pub views: &'a mut Views,
    pub feeds: &'a mut Feeds,
    pub askers: &'a mut Askers,
    pub claims: &'a mut Claims,
    pub upkeep: &'a mut Upkeep,
    pub clock: &'a mut Clock,
    pub catalog: &'a Catalog,
    pub network: &'a Network,
    pub outbox: &'a mut Outbox,
}

impl Exchange<'_> {
    /// The link leads to origins of a type.
    pub fn open_feed(&mut self, type_id: TypeId) {
        let link = self.network.links().get(self.link).filter(|link| link.features() & VALUES != 0);
        let Some((link, table)) = link.zip(self.tables.table(type_id)) else { return };
        if self.feeds.contains(type_id, self.link) {
            return;
        }
        let takes_claims = link.grant().may_subscribe(table.schema().name()) && link.grant().filter.is_none();
        let holder = self.tables.holders().add_link(self.link, link.traffic().account.clone());
        self.feeds.open((type_id, self.link), holder, takes_claims, self.views, self.outbox);
        // The way between two origins may have been broken until now.
        let counts = self.tables.counts(type_id);
        if self.feeds.count(type_id) > 1 || counts.keys + counts.tombstones > 0 {
            self.claims.add_all(type_id);
            self.feeds.reclaim(type_id, None);
        }
    }

    /// It does so no longer.
    pub fn close_feed(&mut self, type_id: TypeId) {
        let outbox = self.network.links().get(self.link).map(|_| &mut *self.outbox);
        if let Some(holder) = self.feeds.close(type_id, self.link, outbox) {
            self.tables.holders().handle_feed_closed(holder);
            self.upkeep.handle_feed_closed(type_id, holder, self.now);
        }
    }

    /// The link is down.
    pub fn close_askers(&mut self) {
        self.askers.feeds_of(self.link).into_iter().for_each(|feed| self.close_asker(feed));
    }

    /// Takes a message of so many bytes. An error ends the link.
    pub fn handle_ask(&mut self, feed: u64, ask: Ask, bytes: usize) -> Result<(), Refusal> {
        let address = Address { interface: self.link, feed: Some(feed) };
        if let Ask::Open { type_id } = ask {
            return self.open_asker(feed, type_id);
        }
        let Some(type_id) = self.askers.type_of(self.link, feed) else { return Ok(()) };
        match ask {
            Ask::Open { .. } => {}
            Ask::Close => self.close_asker(feed),
            Ask::View { id, serial, boxes } => {
                let query = Query::new(self.catalog.compile_boxes(self.link, type_id, boxes)?);
                self.views.put(address, (id, serial), type_id, query, (self.now, 0));
                self.askers.handle_bytes(self.link, feed, bytes, 0)?;
            }
            Ask::Forget { id } => {
                self.views.remove(address, id, self.now);
                self.askers.handle_bytes(self.link, feed, bytes, 0)?;
            }
            Ask::Claims { items } => {
                self.askers.handle_bytes(self.link, feed, 0, items.0.len())?;
                self.handle_claims(type_id, &items.0)?;
            }
            Ask::Reclaim => {
                self.claims.add_all(type_id);
                self.feeds.reclaim(type_id, Some(self.link));
            }
            Ask::Taken { bytes, is_full } => {
                let mut is_up_to_date = false;
                self.views.with_outlet(address, |outlet| is_up_to_date = outlet.handle_taken(bytes as usize));
                if is_full && is_up_to_date {
                    let name = self.network.links()[self.link].peer_name();
                    let message =
                        format!("router {name} has no memory for the view's values (`limit.memory_bytes`)");
                    self.views.shed(address, Refusal::new(Code::Limit, message), self.now);
                }
            }
        }
        Ok(())
    }

    /// The same for an answer.
    pub fn handle_answer(&mut self, feed: u64, answer: Answer) -> Result<(), Refusal> {
        let Some((type_id, holder)) = self.feeds.find(self.link, feed) else { return Ok(()) };
        match answer {
            Answer::Refused => self.feeds.handle_refused(type_id, self.link),
            Answer::Changes { items } => {
                let before = self.tables.holders().bytes(holder);
                self.handle_changes(type_id, holder, &items.0)?;
                let holders = self.tables.holders();
                let is_full = holders.bytes(holder) > before && holders.is_overdrawn(holder)?;
                self.feeds.handle_changes(type_id, self.link, items.0.len(), is_full, self.outbox);
            }
            Answer::Level { id, serial } => self.feeds.handle_level(type_id, self.link, id as usize, serial),
            Answer::Ended { id, serial, refusal } => {
                if self.views.question(id as usize).is_some_and(|question| question.type_id == type_id) {
                    self.views.handle_ended(id as usize, serial, refusal, self.now);
                }
            }
            Answer::Taken { view_bytes, claim_bytes } => {
                self.feeds.handle_taken(type_id, self.link, view_bytes, claim_bytes)
            }
        }
        Ok(())
    }

    fn open_asker(&mut self, feed: u64, remote: TypeId) -> Result<(), Refusal> {
        let link = &self.network.links()[self.link];
        let is_allowed = |&id: &TypeId| {
            self.tables.table(id).is_some_and(|it| link.grant().may_subscribe(it.schema().name()))
        };
        let Some(type_id) = self.network.peer_types(self.link).local(remote).filter(is_allowed) else {
            self.outbox.after().tell(self.link, &LinkMessage::Answer { feed, answer: Answer::Refused });
            return Ok(());
        };
        self.askers.open(self.link, feed, type_id)?;
        let viewing = Viewing { is_current: true, ..Viewing::default() };
        self.views.add_reader(
            Address { interface: self.link, feed: Some(feed) },
            viewing,
            link.traffic().account.clone(),
        );
        Ok(())
    }

    fn close_asker(&mut self, feed: u64) {
        self.askers.close(self.link, feed);
        self.views.remove_reader(Address { interface: self.link, feed: Some(feed) }, self.now);
    }

    fn handle_claims(&mut self, type_id: TypeId, items: &[u8]) -> Result<(), Refusal> {
        let Some(mut editor) = self.tables.edit(type_id) else { return Ok(()) };
        let schema = editor.table().schema().clone();
        if !self.network.links()[self.link].grant().may_publish(schema.name()) {
            return Ok(());
        }
        for item in Item::all(items) {
            let item = item.map_err(malformed)?;
            let (key, version) =
                (Key::parse(&schema, item.bytes).map_err(malformed)?, item.version.unwrap_or_default());
            self.clock.handle_version(version, self.now_ns);
            self.claims.handle_claim(type_id, &key.event(&schema), version, &mut editor);
            self.feeds.claim(type_id, Some(self.link), item);
        }
        Ok(())
    }

    fn handle_changes(&mut self, type_id: TypeId, holder: u32, items: &[u8]) -> Result<(), Refusal> {
        let Some(mut editor) = self.tables.edit(type_id) else { return Ok(()) };
        let schema = editor.table().schema().clone();
        for item in Item::all(items) {
            let Item { version, bytes } = item.map_err(malformed)?;
            let event = if version.is_some() {
                Event::parse(&schema, bytes).map_err(malformed)?
            } else {
                Event::trusted(&schema, bytes)
            };
            if event.missing_key().is_some() {
                return Err(malformed("a value has no key"));
            }
            let hash = editor.table().hash(&event);
            let old = editor
                .table()
                .find(hash, &event)
                .find(|(_, it)| it.label().holder == holder)
                .map(|(slot, _)| slot);
            let Some(version) = version else {
                old.into_iter().for_each(|slot| editor.remove(slot));
                continue;
            };
            self.clock.handle_version(version, self.now_ns);
            editor.put(
                hash,
                &event,
                Label { version, due_ns: u64::MAX, holder, is_own: false, is_deleted: false },
                old,
            );
        }
        Ok(())
    }
}

fn malformed(cause: impl std::fmt::Display) -> Refusal {
    Refusal::new(Code::Protocol, format!("a malformed message about current values: {cause}"))
}
