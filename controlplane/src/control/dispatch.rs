//! Which part each control frame is for, and each of the other parts' events.

use std::time::Instant;

use tamis_dataplane::{Ending, InterfaceId, KeyedRun};
use tamis_wire::frame::Frame;
use tamis_wire::message::link::{Adjacency, LinkMessage, RouterId};
use tamis_wire::message::{Refusal, VALUES};

use super::Control;
use crate::catalog::{self, Advertisement, Party};
use crate::network::Link;
use crate::requests::Requests;
use crate::sessions::{self, Closed, Message, Origin, Session};

impl Control {
    /// Passes a frame to the part that it is for. An error ends the connection.
    pub(super) fn dispatch(
        &mut self,
        from: InterfaceId,
        frame: Frame<'_>,
        arrived: Instant,
        work: &mut usize,
    ) -> Result<(), Refusal> {
        if let Some(run) = KeyedRun::read(frame) {
            let (values, sessions, mut context) = self.values();
            *work = values.handle_run(run, Some(&sessions[from]), &mut context);
            return Ok(());
        }
        let session = &mut self.sessions[from];
        let has_values = session.identity().features & VALUES != 0;
        match Message::decode(session, frame)? {
            None => {}
            Some(Message::Request(request)) => {
                let mut requests = self.requests(from);
                *work += requests.hidden_work(&request);
                requests.handle_request(request, arrived)?;
            }
            Some(Message::Link(message @ (LinkMessage::Ask { .. } | LinkMessage::Answer { .. })))
                if has_values =>
            {
                let (values, _, mut context) = self.values();
                *work += values.handle_message(from, (message, frame.header.frame_bytes()), &mut context)?;
            }
            Some(Message::Link(message)) => {
                let (network, mut context) = self.network();
                network.handle_message(from, message, &mut context)?;
            }
            Some(Message::ClientHello(hello)) => {
                let name = &self.network.topology().own().name;
                self.handshakes.handle_client_hello(session, hello, name, &self.tuning, &mut self.outbox)?;
                self.catalog.handle_handshake(from, party(session));
            }
            Some(Message::PeerHello { greeting, token }) => {
                let own = self.network.greeting(greeting.link);
                let adjacency = Adjacency { link: own.link, peer: greeting.router };
                self.handshakes.handle_peer_hello(session, &greeting, token, own, &mut self.outbox)?;
                self.link_up(from, adjacency);
                self.extend_token(from, greeting.router);
            }
            Some(Message::PeerWelcome(greeting)) => {
                let address = session.origin().address().to_owned();
                let calls = self.network.links().to(greeting.router).map(|id| &self.sessions[id]);
                let shown = calls
                    .filter(|call| !call.origin().is_dialled())
                    .find_map(|call| call.identity().token.clone());
                let shown = self.network.peers_mut().handle_token(&address, shown);
                self.handshakes.handle_peer_welcome(&mut self.sessions[from], &greeting, shown)?;
                self.link_up(from, Adjacency { link: greeting.link, peer: greeting.router });
            }
            Some(Message::PeerBye(refusal)) => {
                self.sessions.handle_bye(from, &refusal, self.now, &mut self.outbox)
            }
        }
        Ok(())
    }

    fn link_up(&mut self, id: InterfaceId, adjacency: Adjacency) {
        let session = &self.sessions[id];
        let (name, grant) = (session.identity().name.clone(), session.grant().clone());
        let (features, traffic) = (session.identity().features, session.traffic().clone());
        let link = Link::new(id, adjacency, name, features, grant, traffic);
        self.catalog.handle_handshake(id, party(session));
        let dialled = Some(session.origin()).filter(|origin| origin.is_dialled()).cloned();
        let (network, mut context) = self.network();
        network.handle_link_up(link, dialled.as_ref().map(Origin::address), &mut context);
    }

    /// The token that a `peer` has shown in a `call` holds for the links that this router has dialled to it too.
    fn extend_token(&mut self, call: InterfaceId, peer: RouterId) {
        if self.handshakes.has_peer_token() {
            self.network.peers_mut().handle_called(self.now);
        }
        let Some(token) = self.sessions[call].identity().token.clone() else { return };
        for id in Vec::from_iter(self.network.links().to(peer)) {
            let session = &mut self.sessions[id];
            if session.origin().is_dialled() {
                self.network.peers_mut().handle_token(session.origin().address(), Some(token.clone()));
                if let Err(refusal) = self.handshakes.handle_shown_token(session, token.clone()) {
                    self.end(id, Ending::Refused(refusal));
                }
            }
        }
    }

    /// Carries the events of the sessions and of the catalog to the other parts. It follows every change to either.
    pub(super) fn propagate(&mut self) {
        self.propagate_closings();
        while let Some(event) = self.catalog.poll_event() {
            if let catalog::Event::Declared { type_id, schema, has_grown: true } = &event {
                self.sessions.handle_growth(*type_id, schema, &mut self.outbox);
            }
            if let catalog::Event::Declared { schema, has_grown: false, .. } = &event {
                self.patterns.handle_declared(schema.name());
            }
            let (network, mut context) = self.network();
            match event {
                catalog::Event::Declared { type_id, schema, .. } => {
                    network.handle_local_type(type_id, &schema, &mut context);
                    self.propagate_to_values();
                    let (values, _, mut context) = self.values();
                    values.handle_type(type_id, &schema, &mut context);
                }
                catalog::Event::Outgrown(type_id, refusal) => {
                    let publishes = |session: &Session| session.advertised().contains(&type_id);
                    self.sessions.end_all(publishes, &refusal, self.now, &mut self.outbox);
                    self.propagate_closings();
                }
                catalog::Event::Superseded(type_id) => self.values.handle_type_removed(type_id, self.now),
                catalog::Event::PublisherAdded(added) => network.handle_publisher_added(added, &context),
                catalog::Event::PublisherRemoved(removed) => {
                    network.handle_publisher_removed(removed, &context)
                }
            }
        }
        self.propagate_to_values();
    }

    fn propagate_closings(&mut self) {
        while let Some(event) = self.sessions.poll_event() {
            match event {
                sessions::Event::Blocking => self.blockers_told = None,
                sessions::Event::Closed(closed) => self.handle_closed(&closed),
            }
        }
    }

    pub(super) fn propagate_to_values(&mut self) {
        while let Some((link, type_id, is_admitted)) = self.catalog.summaries_mut().poll_admission() {
            let (values, _, mut context) = self.values();
            values.handle_admission(link, type_id, is_admitted, &mut context);
        }
        while let Some(change) = self.catalog.poll_view_change() {
            self.values.handle_view(change, self.now);
        }
    }

    fn handle_closed(&mut self, closed: &Closed) {
        self.positions.handle_close(closed.interface);
        let (source, has_published) = (self.sources.digest_of(closed.interface), closed.has_published);
        self.sources.handle_close(closed.interface, self.now);
        self.patterns.handle_close(closed.interface);
        for &type_id in &closed.advertised {
            self.catalog.remove_publisher(Advertisement { type_id, source, has_published });
        }
        let (network, mut context) = self.network();
        network.handle_closed(closed, &mut context);
        self.network.peers_mut().handle_closed(closed, self.now, &self.tuning, &mut self.random);
        let (values, _, mut context) = self.values();
        values.handle_close(closed.interface, &mut context);
        // Its turns remove its interests.
        self.scheduler.wake(closed.interface);
    }

    pub(super) fn requests(&mut self, client: InterfaceId) -> Requests<'_> {
        let Self {
            now,
            tuning,
            sessions,
            lanes,
            catalog,
            positions,
            sources,
            patterns,
            values,
            acks,
            outbox,
            ..
        } = self;
        Requests {
            client,
            now: *now,
            tuning,
            sessions,
            lanes,
            catalog,
            positions,
            sources,
            patterns,
            values,
            acks,
            outbox,
        }
    }
}

fn party(session: &Session) -> Party {
    let (grant, usage) = (session.grant().clone(), session.identity().usage.clone());
    Party {
        grant,
        usage,
        traffic: session.traffic().clone(),
        features: session.identity().features,
        is_link: session.phase() == sessions::Phase::Link,
    }
}
