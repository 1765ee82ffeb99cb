//! Subscriptions to every type whose name starts so. Each type that matches becomes an ordinary subscription,
//! before its publisher's advertisement is acknowledged.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Bound;
use std::sync::Arc;

use tamis_dataplane::InterfaceId;
use tamis_dataplane::memory::{Charge, Term};
use tamis_wire::Schema;
use tamis_wire::codec::Codec;
use tamis_wire::filter::{Params, check_syntax};
use tamis_wire::frame::TypeId;
use tamis_wire::message::{Code, Refusal, SubscriptionId};

use crate::access::Grant;
use crate::catalog::Catalog;
use crate::sessions::Session;
use crate::tuning::Tuning;

const MAX_PER_CLIENT: usize = 64;
/// The ids that the router gives subscriptions start here.
const FIRST_ID: u64 = 1 << 63;
/// A parameter's value takes up to so many times its bytes on the wire.
const PARAMS_FACTOR: usize = 32;

pub(crate) struct Pattern {
    pub prefix: String,
    pub filter: String,
    pub params: Params,
}

/// A subscription to make.
pub(crate) struct Match {
    pub client: InterfaceId,
    pub id: SubscriptionId,
    pub type_name: String,
    pub pattern: Arc<Pattern>,
}

struct Client {
    grant: Arc<Grant>,
    /// Each with the types that it has matched.
    patterns: Vec<(Arc<Pattern>, BTreeSet<TypeId>)>,
    next_id: u64,
    charge: Charge,
}

/// A client's pattern, and the name from which the types are still to be looked through for it.
struct Search {
    client: InterfaceId,
    nth: usize,
    from: Bound<String>,
    /// Whether it ends after one type.
    is_single: bool,
}

#[derive(Default)]
pub(crate) struct Patterns {
    clients: BTreeMap<InterfaceId, Client>,
    searches: VecDeque<Search>,
}

impl Patterns {
    pub fn handle_pattern(
        &mut self,
        session: &Session,
        pattern: Pattern,
        tuning: &Tuning,
    ) -> Result<(), Refusal> {
        let (grant, Pattern { prefix, filter, params }) = (session.grant(), &pattern);
        if !prefix.is_empty() {
            Schema::check_name(prefix).map_err(|error| Refusal::new(Code::NotFound, error))?;
        }
        grant.require(grant.may_subscribe_under(prefix), format_args!("subscribe to `{prefix}*`"))?;
        let mut encoded = vec![];
        params.put(&mut encoded);
        if (filter.len() + encoded.len()) as u64 > tuning.filter_bytes {
            return Err(Refusal::new(
                Code::Limit,
                format!("the filter passes `limit.filter_bytes`, {}", tuning.filter_bytes),
            ));
        }
        check_syntax(filter, tuning.filter_nesting as usize)
            .map_err(|error| Refusal::new(Code::BadFilter, error))?;
        let client = self.clients.entry(session.id()).or_insert_with(|| {
            let charge = Charge::new(session.traffic().account.clone());
            Client { grant: grant.clone(), patterns: vec![], next_id: FIRST_ID, charge }
        });
        if client.patterns.iter().any(|(held, _)| held.prefix == *prefix) {
            return Err(Refusal::new(
                Code::Conflict,
                format!("the connection subscribes to `{prefix}*` already: join the filters with OR"),
            ));
        }
        if client.patterns.len() >= MAX_PER_CLIENT {
            return Err(Refusal::new(
                Code::Limit,
                format!("a connection has at most {MAX_PER_CLIENT} subscriptions with `*`"),
            ));
        }
        let bytes = client.charge.bytes() + prefix.len() + filter.len() + PARAMS_FACTOR * encoded.len();
        client.charge.try_resize(bytes, Term::Lasting, "the subscription")?;
        let from = Bound::Included(prefix.clone());
        self.searches.push_back(Search {
            client: session.id(),
            nth: client.patterns.len(),
            from,
            is_single: false,
        });
        client.patterns.push((Arc::new(pattern), BTreeSet::new()));
        Ok(())
    }

    /// The client may subscribe to more types now, so each of its patterns looks through them again.
    pub fn handle_widening(&mut self, session: &Session) {
        let Some(client) = self.clients.get_mut(&session.id()) else { return };
        client.grant = session.grant().clone();
        for (nth, (pattern, _)) in client.patterns.iter().enumerate() {
            let from = Bound::Included(pattern.prefix.clone());
            self.searches.push_back(Search { client: session.id(), nth, from, is_single: false });
        }
    }

    pub fn handle_declared(&mut self, name: &str) {
        for (&client, Client { patterns, .. }) in &self.clients {
            for (nth, _) in patterns.iter().enumerate().filter(|(_, (it, _))| name.starts_with(&it.prefix)) {
                self.searches.push_back(Search {
                    client,
                    nth,
                    from: Bound::Included(name.to_owned()),
                    is_single: true,
                });
            }
        }
    }

    pub fn handle_close(&mut self, client: InterfaceId) {
        if self.clients.remove(&client).is_some() {
            self.searches.retain(|search| search.client != client);
        }
    }

    /// Whether types may be waiting for their subscriptions.
    pub fn is_searching(&self) -> bool {
        !self.searches.is_empty()
    }

    /// Takes one step of the next search, which may find nothing. Searches take turns.
    pub fn poll_match(&mut self, catalog: &Catalog) -> Option<Match> {
        let search = self.searches.pop_front()?;
        let (id, client) = (search.client, self.clients.get_mut(&search.client)?);
        let (pattern, matched) = &mut client.patterns[search.nth];
        let (type_id, schema) = catalog.types().iter_from(search.from.as_ref().map(String::as_str)).next()?;
        let name = Some(schema.name()).filter(|name| name.starts_with(&pattern.prefix))?;
        if !search.is_single {
            self.searches.push_back(Search { from: Bound::Excluded(name.to_owned()), ..search });
        }
        (client.grant.may_subscribe(name) && matched.insert(type_id)).then(|| {
            client.next_id += 1;
            Match {
                client: id,
                id: SubscriptionId(client.next_id),
                type_name: name.to_owned(),
                pattern: pattern.clone(),
            }
        })
    }
}
