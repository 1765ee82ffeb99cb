//! What clients ask for.

use std::sync::Arc;
use std::time::Instant;

use tamis_dataplane::{Command, InterfaceId};
use tamis_wire::Schema;
use tamis_wire::filter::Params;
use tamis_wire::frame::TypeId;
use tamis_wire::message::{Code, OnSlow, Refusal, Reply, Request, SubscriptionId};

use super::Control;
use super::answers::Scope;
use crate::access::Grant;
use crate::catalog::{Activation, Declared, Source};

/// A request that was granted.
enum Granted {
    /// It concerns this router alone.
    Here,
    /// It is acknowledged when the network has it.
    Everywhere,
    Waiting,
}

impl Control {
    /// The work that a request hides: a few bytes can have a huge filter compiled again, or removed.
    pub(super) fn hidden_work(&self, from: InterfaceId, request: &Request) -> usize {
        let (Request::Update { id, .. } | Request::Unsubscribe { id, .. }) = request else { return 0 };
        self.state.catalog.get(from, id.0).map_or(0, |(_, interest)| interest.source.work() - 1)
    }

    /// An error ends the connection; a request that is merely refused does not.
    pub(super) fn handle_request(
        &mut self,
        from: InterfaceId,
        request: Request,
        arrived: Instant,
    ) -> Result<(), Refusal> {
        let (request, granted) = match request {
            Request::Hello { .. } => {
                return Err(Refusal::new(Code::Protocol, "a connection says Hello only once"));
            }
            Request::Describe { request, type_name } => (request, self.describe_named(from, &type_name)),
            Request::Declare { request, schema } => (request, self.declare_for(from, schema)),
            Request::Advertise { request, schema } => (request, self.advertise(from, schema)),
            Request::Subscribe { request, id, type_name, filter, params } => {
                (request, self.subscribe(from, id, &type_name, &filter, &params))
            }
            Request::Update { request, id, filter, params } => {
                let in_force = self.update(from, id, filter, params);
                (request, in_force.map(|in_force| if in_force { Granted::Everywhere } else { Granted::Here }))
            }
            Request::Unsubscribe { request, id } => {
                let removed = self.state.catalog.remove(from, id.0);
                (request, if removed { Ok(Granted::Here) } else { Err(no_subscription(id)) })
            }
            Request::SetOnSlow { request, policy } => (request, self.choose_on_slow(from, policy)),
            Request::OpenLane { request, wish } => {
                (request, self.offer_lane(from, wish).map(|()| Granted::Here))
            }
            Request::Sync { request } => (request, Ok(Granted::Here)),
        };
        let (reply, scope) = match granted {
            Ok(Granted::Here) => (Reply::Done { request }, Scope::Here),
            Ok(Granted::Everywhere) => (Reply::Done { request }, Scope::Everywhere { arrived }),
            Ok(Granted::Waiting) => (Reply::Waiting { request }, Scope::Here),
            Err(refusal) => (Reply::Refused { request, refusal }, Scope::Here),
        };
        self.answer(from, reply, scope);
        Ok(())
    }

    fn describe_named(&mut self, from: InterfaceId, name: &str) -> Result<Granted, Refusal> {
        Schema::check_name(name).map_err(|error| Refusal::new(Code::NotFound, error))?;
        let grant = &self.interfaces[from].grant;
        let allowed = grant.may_publish(name) || grant.may_subscribe(name) || grant.declare || grant.read;
        grant.require(allowed, format_args!("publish or subscribe to `{name}`"))?;
        let (id, _) = self.state.catalog.schema(name).ok_or_else(|| no_type(name))?;
        self.describe(from, id);
        Ok(Granted::Here)
    }

    /// Sends a client a type's definition, ahead of any event of it.
    fn describe(&mut self, to: InterfaceId, id: TypeId) {
        if let Some(schema) = self.state.catalog[id].schema()
            && self.interfaces[to].described.insert(id)
        {
            self.state.outbox.before.reply(to, &Reply::Type { id, schema: schema.clone() });
        }
    }

    pub(super) fn describe_growth(&mut self, id: TypeId) {
        if !self.state.catalog[id].has_grown() {
            return;
        }
        for client in self.interfaces.ids() {
            if self.interfaces[client].described.remove(&id) && !self.interfaces[client].is_closing() {
                self.describe(client, id);
            }
        }
    }

    pub(super) fn declare_as(&mut self, grant: &Grant, schema: Arc<Schema>) -> Result<TypeId, Refusal> {
        let permit =
            || grant.require(grant.declare, format_args!("declare or grow type `{}`", schema.name()));
        let (id, declared) = self.state.catalog.declare(schema.clone(), permit, &self.state.tuning)?;
        if declared != Declared::Known {
            tracing::debug!(name = schema.name(), fields = schema.fields().len(), "declared a type");
            self.describe_growth(id);
            self.network.spread_type(id, &schema, &mut self.state.context());
        }
        Ok(id)
    }

    fn declare_for(&mut self, from: InterfaceId, schema: Arc<Schema>) -> Result<Granted, Refusal> {
        let grant = self.interfaces[from].grant.clone();
        grant.require(grant.declare, "declare types")?;
        let id = self.declare_as(&grant, schema)?;
        self.describe(from, id);
        Ok(Granted::Everywhere)
    }

    fn advertise(&mut self, from: InterfaceId, schema: Arc<Schema>) -> Result<Granted, Refusal> {
        let grant = self.interfaces[from].grant.clone();
        grant.require(grant.may_publish(schema.name()), format_args!("publish `{}`", schema.name()))?;
        self.check_lane(from, true, &self.interfaces[from].on_slow)?;
        let id = self.declare_as(&grant, schema)?;
        self.describe(from, id);
        if self.interfaces[from].advertised.insert(id) {
            self.state.catalog[id].publishers += 1;
            self.state.outbox.after.push(from, Command::Admit(id, Some(id)));
            self.unoffered.insert(id);
        }
        Ok(Granted::Everywhere)
    }

    fn subscribe(
        &mut self,
        from: InterfaceId,
        id: SubscriptionId,
        type_name: &str,
        filter: &str,
        params: &Params,
    ) -> Result<Granted, Refusal> {
        let (grant, state) = (&self.interfaces[from].grant, &mut self.state);
        grant.require(grant.may_subscribe(type_name), format_args!("subscribe to `{type_name:.255}`"))?;
        if state.catalog.get(from, id.0).is_some() {
            return Err(Refusal::new(
                Code::Conflict,
                format!("this connection already has a subscription {id}"),
            ));
        }
        let source = Source::Filter(state.catalog.shapes.word(filter, params, state.tuning.filter_bytes)?);
        let type_id = state.catalog.name(type_name, &state.tuning)?;
        let in_force =
            state.catalog.put(from, id.0, type_id, source, Some((filter, params)), &state.tuning)?;
        self.describe(from, type_id);
        Ok(if in_force { Granted::Everywhere } else { Granted::Waiting })
    }

    /// Returns whether the subscription is in force.
    pub(super) fn update(
        &mut self,
        from: InterfaceId,
        id: SubscriptionId,
        filter: Option<String>,
        params: Params,
    ) -> Result<bool, Refusal> {
        let state = &mut self.state;
        let (type_id, interest) = state.catalog.get(from, id.0).ok_or_else(|| no_subscription(id))?;
        let was_waiting = interest.is_waiting();
        let (filter, params) = match filter {
            Some(filter) => (filter, params),
            None => interest
                .source
                .wording()
                .map(|(filter, old)| (filter, old.overlaid(params)))
                .unwrap_or_default(),
        };
        let source =
            Source::Filter(state.catalog.shapes.word(&filter, &params, state.tuning.filter_bytes)?);
        let in_force =
            state.catalog.put(from, id.0, type_id, source, Some((&filter, &params)), &state.tuning)?;
        if was_waiting && in_force {
            self.report_activation(from, id, Ok(type_id));
        }
        Ok(in_force)
    }

    /// Puts waiting subscriptions into force, until that has been `limit` work. Returns whether more are due.
    pub(super) fn activate_waiting(&mut self, mut limit: usize) -> bool {
        while limit > 0 {
            let Some(Activation { interface, key, outcome, work }) = self.state.catalog.activate_next()
            else {
                return false;
            };
            self.report_activation(interface, SubscriptionId(key), outcome);
            limit = limit.saturating_sub(work);
        }
        true
    }

    fn report_activation(
        &mut self,
        interface: InterfaceId,
        id: SubscriptionId,
        outcome: Result<TypeId, Refusal>,
    ) {
        match outcome {
            _ if self.interfaces[interface].is_closing() => {}
            Ok(type_id) => {
                self.describe(interface, type_id);
                self.answer(interface, Reply::Active { id }, Scope::Everywhere { arrived: self.state.now });
            }
            Err(refusal) => self.answer(interface, Reply::Ended { id, refusal }, Scope::Here),
        }
    }

    fn choose_on_slow(&mut self, from: InterfaceId, policy: OnSlow) -> Result<Granted, Refusal> {
        let grant = &self.interfaces[from].grant;
        grant.require(policy != OnSlow::Block || grant.block, "block publishers")?;
        if matches!(&policy, OnSlow::Conflate(field) if !(1..=255).contains(&field.len())) {
            return Err(Refusal::new(Code::NotFound, "conflating needs a field's name, of 1 to 255 bytes"));
        }
        self.check_lane(from, !self.interfaces[from].advertised.is_empty(), &policy)?;
        self.set_on_slow(from, policy);
        Ok(Granted::Everywhere)
    }

    pub(super) fn set_on_slow(&mut self, id: InterfaceId, policy: OnSlow) {
        let interface = &mut self.interfaces[id];
        let old = std::mem::replace(&mut interface.on_slow, policy.clone());
        if old != policy {
            interface.progress.1 = self.state.now;
            let connection = interface.connection;
            self.interfaces.watched.insert(connection);
            self.network.blocking_clients += usize::from(policy == OnSlow::Block);
            self.network.blocking_clients -= usize::from(old == OnSlow::Block);
            self.network.review_blocking(&mut self.state.context());
            self.state.outbox.after.push(id, Command::OnSlow(policy));
        }
    }
}

pub(super) fn no_type(name: &str) -> Refusal {
    Refusal::new(Code::NotFound, format!("type `{name}` is not declared"))
}

pub(super) fn no_subscription(id: SubscriptionId) -> Refusal {
    Refusal::new(Code::NotFound, format!("the connection has no subscription {id}"))
}
