//! Named sources: which there are, who publishes each, and when one is forgotten.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use tamis_dataplane::memory::{Account, Charge, Memory, Term};
use tamis_dataplane::{InterfaceId, Placement};
use tamis_store::{History, Stream};
use tamis_wire::message::{Code, Refusal};

use crate::sessions::Session;
use crate::tuning::{Tuning, ms, past_limit};

const MAX_NAME_BYTES: usize = 255;
/// The memory of a source, here and on its core, beside its events.
const SOURCE_BYTES: usize = 2 << 10;

struct Source {
    stream: Arc<Stream>,
    /// The core that merges its copies: that of its first publisher.
    home: Option<usize>,
    /// When its last publisher left.
    idle_since: Option<Instant>,
    _charge: Charge,
}

pub(crate) struct Sources {
    history: Arc<History>,
    memory: Arc<Memory>,
    placement: Placement,
    /// By full name.
    by_name: BTreeMap<Arc<str>, Source>,
    by_publisher: BTreeMap<InterfaceId, Arc<str>>,
    /// How many each token has.
    counts: BTreeMap<Arc<str>, u64>,
    /// Those with no publisher, longest first.
    idle: BTreeSet<(Instant, Arc<str>)>,
}

impl Sources {
    /// It starts with those that `history` holds, so that what their publishers send again is known for a repeat.
    pub fn new(history: Arc<History>, memory: Arc<Memory>, placement: Placement, now: Instant) -> Self {
        let (by_name, by_publisher, counts, idle) = Default::default();
        let mut sources =
            Self { history: history.clone(), memory, placement, by_name, by_publisher, counts, idle };
        for (_, stream) in history.streams_from((0, 0)) {
            if let Some(name) = stream.source().cloned() {
                sources.add(name.clone(), stream, Charge::new(Arc::default()));
                sources.set_idle(name, Some(now));
            }
        }
        sources
    }

    pub fn is_publisher(&self, client: InterfaceId) -> bool {
        self.by_publisher.contains_key(&client)
    }

    /// The digest of the source that a client publishes, or 0.
    pub fn digest_of(&self, client: InterfaceId) -> u64 {
        self.by_publisher.get(&client).map_or(0, |name| self.by_name[name].stream.stamp().source)
    }

    /// Makes a client a copy of one of its token's sources. Returns its stream and its home.
    pub fn handle_publisher(
        &mut self,
        session: &Session,
        name: &str,
        tuning: &Tuning,
    ) -> Result<(Arc<Stream>, usize), Refusal> {
        let grant = session.grant();
        grant.require(!grant.publish.is_empty(), "publish")?;
        if self.is_publisher(session.id()) || !session.advertised().is_empty() {
            return Err(Refusal::new(Code::Protocol, "a connection names one source, before it advertises"));
        }
        if !(1..=MAX_NAME_BYTES).contains(&name.len()) || name.contains(|c: char| c == '/' || c.is_control())
        {
            let message =
                format!("a source's name is 1 to {MAX_NAME_BYTES} bytes of plain text, without `/`");
            return Err(Refusal::new(Code::NotFound, message));
        }
        let name: Arc<str> =
            if grant.name.is_empty() { name.into() } else { format!("{}/{name}", grant.name).into() };
        if !self.by_name.contains_key(&name) {
            let charge = self.check_room(session, tuning)?;
            self.add(
                name.clone(),
                self.history.add_stream(grant.name.as_str().into(), Some(name.clone())),
                charge,
            );
        }
        self.set_idle(name.clone(), None);
        self.by_publisher.insert(session.id(), name.clone());
        let source = self.by_name.get_mut(&name).expect("it is there or has been added");
        source.stream.add_publisher();
        Ok((source.stream.clone(), *source.home.get_or_insert(self.placement.core(session.id()))))
    }

    pub fn handle_close(&mut self, client: InterfaceId, now: Instant) {
        let Some(name) = self.by_publisher.remove(&client) else { return };
        let stream = &self.by_name[&name].stream;
        stream.remove_publisher();
        if stream.publishers() == 0 {
            self.set_idle(name, Some(now));
        }
    }

    /// Forgets those that have had no publisher for too long.
    pub fn handle_tick(&mut self, now: Instant, tuning: &Tuning) {
        while self.idle.first().is_some_and(|(since, _)| now - *since >= ms(tuning.source_ms))
            && let Some(source) = self.idle.pop_first().and_then(|(_, name)| self.by_name.remove(&name))
        {
            self.history.forget_stream(&source.stream);
            let count = self.counts.entry(source.stream.token().clone()).or_insert(1);
            *count -= 1;
            if *count == 0 {
                self.counts.remove(source.stream.token());
            }
        }
    }

    /// As with memory, a token may have no more than are still free.
    fn check_room(&self, session: &Session, tuning: &Tuning) -> Result<Charge, Refusal> {
        let (token, free) =
            (&session.grant().name[..], tuning.sources.saturating_sub(self.by_name.len() as u64));
        if free == 0 {
            return Err(past_limit("sources", tuning.sources));
        }
        if let Some(own) = self.counts.get(token).filter(|&&own| !token.is_empty() && own >= free) {
            let message = format!(
                "token `{token}` has {own} sources, and may not have more than are free (`limit.sources`)"
            );
            return Err(Refusal::new(Code::Limit, message));
        }
        let quota = session.identity().usage.as_ref().map(|usage| usage.quota.clone());
        let mut charge = Charge::new(Account::new(self.memory.clone(), quota));
        charge.try_resize(SOURCE_BYTES, Term::Lasting, "a source").map(|()| charge)
    }

    fn add(&mut self, name: Arc<str>, stream: Arc<Stream>, charge: Charge) {
        *self.counts.entry(stream.token().clone()).or_default() += 1;
        self.by_name.insert(name, Source { stream, home: None, idle_since: None, _charge: charge });
    }

    fn set_idle(&mut self, name: Arc<str>, since: Option<Instant>) {
        let Some(source) = self.by_name.get_mut(&name) else { return };
        if let Some(old) = std::mem::replace(&mut source.idle_since, since) {
            self.idle.remove(&(old, name.clone()));
        }
        self.idle.extend(since.map(|since| (since, name)));
    }
}
