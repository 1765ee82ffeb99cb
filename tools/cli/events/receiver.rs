//! What `tamis sub` does with the messages that it receives.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{anyhow, bail};
use signal_hook::consts::{SIGINT, SIGTERM};
use tamis_client::{Client, Code, Error, Event, GapReason, Message, Position, SubscriptionId, Value};
use tamis_files::{Extra, MATCHED, Printer};
use tamis_paid::{Buyer, Denial, Received, Unopened};
use tamis_wire::json::LEFT;
use tamis_wire::message::history::nanos;
use tamis_wire::text::Plain;

use super::params::{self, Assignment};
use super::resume::{ResumeFile, SAVE_INTERVAL};
use super::{Wish, counted};
use crate::Outcome;

/// A file of filters may have the same mistake on every line.
const MAX_WARNINGS: usize = 20;

/// What is printed, and for how long.
pub struct Showing {
    /// The file of filters.
    pub file: Option<PathBuf>,
    pub has_types: bool,
    pub has_meta: bool,
    pub is_view: bool,
    /// Whether it ends once its views are current.
    pub is_once: bool,
    pub count: u64,
    pub idle: Option<Duration>,
}

/// Where a subscription came from.
struct Origin {
    type_name: String,
    line: Option<u64>,
    is_matched: bool,
}

pub struct Receiver<W> {
    showing: Showing,
    printer: Printer<W>,
    resume: Option<ResumeFile>,
    /// Set by a signal, which is caught only so that the cursor can be saved; or at the end.
    is_stopped: Arc<AtomicBool>,
    origins: HashMap<SubscriptionId, Origin>,
    /// Those that wait for their type.
    waiting: HashSet<SubscriptionId>,
    /// What to say once none does.
    announcement: String,
    printed: u64,
    has_lost: bool,
    has_outgrown_header: bool,
    /// Those that have come into force, and have yet to be looked over for mistakes.
    unreviewed: Vec<SubscriptionId>,
    warnings: usize,
}

impl<W: Write> Receiver<W> {
    pub fn new(showing: Showing, printer: Printer<W>, resume: Option<ResumeFile>) -> io::Result<Self> {
        let is_stopped = Arc::<AtomicBool>::default();
        for signal in [SIGINT, SIGTERM].into_iter().filter(|_| resume.is_some()) {
            // A second one ends it at once.
            signal_hook::flag::register_conditional_default(signal, is_stopped.clone())?;
            signal_hook::flag::register(signal, is_stopped.clone())?;
        }
        Ok(Self {
            showing,
            printer,
            resume,
            is_stopped,
            origins: HashMap::new(),
            waiting: HashSet::new(),
            announcement: String::new(),
            printed: 0,
            has_lost: false,
            has_outgrown_header: false,
            unreviewed: vec![],
            warnings: 0,
        })
    }

    pub fn subscribe(
        &mut self,
        client: &mut Client,
        wishes: &[Wish],
        params: &[Assignment],
        has_late_fields: bool,
    ) -> anyhow::Result<()> {
        let params = |filter| {
            let params = params::for_filter(filter, params);
            if has_late_fields { params.with_late_fields() } else { params }
        };
        for Wish { type_name, filter, line, .. } in wishes.iter().filter(|wish| !wish.is_prefix) {
            let origin = Origin { type_name: type_name.clone(), line: *line, is_matched: false };
            let id = client.begin_subscribe(type_name, filter, params(filter));
            self.origins.insert(id.map_err(|error| self.about(Some(&origin), error))?, origin);
        }
        client.settle().map_err(|error| match error {
            Error::Subscription { id, refusal } => self.about(self.origins.get(&id), refusal),
            error => error.into(),
        })?;
        for Wish { type_name, filter, .. } in wishes.iter().filter(|wish| wish.is_prefix) {
            client.subscribe_all(type_name, filter, params(filter))?;
        }
        self.waiting = self.origins.keys().copied().filter(|&id| client.is_waiting(id)).collect();
        self.unreviewed = self.origins.keys().copied().filter(|id| !self.waiting.contains(id)).collect();
        self.checkpoint(client)?;
        let names = BTreeSet::from_iter(wishes.iter().map(Wish::to_string));
        let filters =
            self.showing.file.as_ref().map(|_| format!(" with {}", counted(wishes.len() as u64, "filter")));
        self.announcement =
            format!("subscribed to {}{}", Vec::from_iter(names).join(", "), filters.unwrap_or_default());
        for type_name in BTreeSet::from_iter(self.waiting.iter().map(|id| &self.origins[id].type_name)) {
            say!("waiting for type `{type_name}` to be declared");
        }
        if self.waiting.is_empty() {
            say!("{}", self.announcement);
        }
        Ok(())
    }

    /// Output is written whenever the input runs dry, so it is prompt for a trickle and batched for a flood.
    pub fn receive(&mut self, client: &mut Client) -> anyhow::Result<()> {
        let (mut deadline, mut printed_by_then) = (None, 0);
        let longest_wait = if self.resume.is_some() { SAVE_INTERVAL } else { Duration::MAX };
        while self.goes_on() {
            if let Some(message) = client.recv_buffered()? {
                self.take(message)?;
                continue;
            }
            self.review(client);
            self.printer.flush()?;
            if self.resume.as_ref().is_some_and(ResumeFile::is_due) {
                self.checkpoint(client)?;
            }
            if self.printed > printed_by_then {
                (deadline, printed_by_then) =
                    (self.showing.idle.and_then(|idle| Instant::now().checked_add(idle)), self.printed);
            }
            let left = deadline.map_or(Duration::MAX, |deadline: Instant| {
                deadline.saturating_duration_since(Instant::now())
            });
            match client.recv_timeout(left.min(longest_wait))? {
                Some(message) => self.take(message)?,
                None if left <= longest_wait => break,
                None => {}
            }
        }
        Ok(())
    }

    /// The same for a paid stream, which is not idle while a key is on its way.
    pub fn buy(&mut self, client: &mut Client, buyer: &mut Buyer) -> anyhow::Result<()> {
        let (mut idle, mut wait) = (Duration::MAX, Duration::ZERO);
        while self.goes_on() {
            let Some(received) = buyer.recv_timeout(client, wait)? else {
                if !wait.is_zero() && !buyer.is_busy() {
                    break;
                }
                self.review(client);
                self.printer.flush()?;
                wait = idle;
                continue;
            };
            wait = Duration::ZERO;
            if !matches!(received, Received::Notice(_)) {
                idle = self.showing.idle.unwrap_or(idle);
            }
            match received {
                Received::Opened { event, matched } => self.print(event, matched, None)?,
                Received::Notice(message) => self.take(message)?,
                Received::Unopened(Unopened::Denied(denial)) if denial != Denial::NoKey => bail!(denial),
                Received::Unopened(cause) => {
                    self.printer.flush()?;
                    self.has_lost = true;
                    say!("gap: an event was not opened: {cause}");
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Whatever ended the receiving, what was printed is written out and the cursor saved, unless the output failed.
    pub fn finish(mut self, client: &Client, received: anyhow::Result<()>) -> anyhow::Result<Outcome> {
        let has_output_failed = received.as_ref().is_err_and(|error| error.is::<io::Error>());
        let saved = if has_output_failed { Ok(()) } else { self.checkpoint(client) };
        received.and(saved).map(|()| if self.has_lost { Outcome::EventsLost } else { Outcome::Success })
    }

    #[inline]
    fn goes_on(&self) -> bool {
        self.printed < self.showing.count && !self.is_stopped.load(Relaxed)
    }

    /// The cursor never gets ahead of the output.
    fn checkpoint(&mut self, client: &Client) -> anyhow::Result<()> {
        self.review(client);
        self.printer.flush()?;
        self.resume.as_mut().map_or(Ok(()), |file| file.save(client.cursor()))
    }

    fn review(&mut self, client: &Client) {
        self.unreviewed.sort_unstable();
        for id in std::mem::take(&mut self.unreviewed) {
            for warning in client.warnings(id) {
                self.warnings += 1;
                match self.warnings {
                    ..=MAX_WARNINGS => say!("warning: {}", self.about(self.origins.get(&id), warning)),
                    count if count == MAX_WARNINGS + 1 => say!("warning: further warnings are not shown"),
                    _ => return,
                }
            }
        }
    }

    fn take(&mut self, message: Message<'_>) -> anyhow::Result<()> {
        match message {
            Message::Event(mut delivery) => {
                let (event, position) = (delivery.event(), delivery.position());
                self.print(
                    event,
                    if self.showing.file.is_some() { delivery.matched() } else { &[] },
                    position,
                )?;
            }
            Message::Gap(gap) => {
                self.printer.flush()?;
                // Conflation is what the subscriber asked for.
                self.has_lost |= gap.reason != GapReason::Conflated;
                say!("gap: {gap}");
            }
            Message::Matched(id, type_name) => {
                self.origins.insert(id, Origin { type_name, line: None, is_matched: true });
                self.unreviewed.push(id);
            }
            Message::Active(id) => {
                let was_waiting = self.waiting.remove(&id);
                self.unreviewed.extend(was_waiting.then_some(id));
                if was_waiting && self.waiting.is_empty() {
                    say!("{}", self.announcement);
                }
            }
            Message::Ended(id, refusal) => match self.origins.get(&id) {
                Some(Origin { type_name, is_matched: true, .. }) if refusal.code == Code::BadFilter => {
                    say!("warning: `{type_name}` is left out, since the filter does not fit it: {refusal}");
                }
                origin => bail!(self.about(origin, refusal)),
            },
            Message::Left(left) => self.print_left(left.event())?,
            Message::Current if !self.waiting.is_empty() && !self.showing.is_once => {}
            Message::Current => {
                self.printer.flush()?;
                say!("current after {}", counted(self.printed, "event"));
                self.is_stopped.fetch_or(self.showing.is_once, Relaxed);
            }
            Message::End => self.is_stopped.store(true, Relaxed),
            _ => {}
        }
        Ok(())
    }

    fn print(
        &mut self,
        event: Event<'_>,
        matched: &[SubscriptionId],
        position: Option<Position<'_>>,
    ) -> io::Result<()> {
        let type_name = self.showing.has_types.then(|| ("_type", event.schema().name().into()));
        let mut after = if self.showing.has_meta { meta(position).into() } else { vec![] };
        if self.showing.file.is_some() {
            after.push((MATCHED, matched.iter().filter_map(|id| self.origins.get(id)?.line).collect()));
        }
        after.extend((self.showing.is_view && self.printer.has_columns()).then_some((LEFT, false.into())));
        self.printer.print_with(event, [type_name.as_slice(), &after])?;
        self.printed += 1;
        let unprinted = self.printer.fields().and_then(|printed| event.schema().fields().get(printed));
        if let Some(field) = unprinted
            && !std::mem::replace(&mut self.has_outgrown_header, true)
        {
            say!(
                "warning: the type has gained {field}, which the CSV header lacks; subscribe again to get it"
            );
        }
        Ok(())
    }

    /// It counts as an event.
    fn print_left(&mut self, key: Event<'_>) -> io::Result<()> {
        let type_name = self.showing.has_types.then(|| ("_type", key.schema().name().into()));
        let matched = (self.showing.file.is_some() && self.printer.has_columns())
            .then_some((MATCHED, None::<u64>.into()));
        self.printed += 1;
        self.printer.print_key(
            key,
            [type_name.as_slice(), &Vec::from_iter(matched.into_iter().chain([(LEFT, true.into())]))],
        )
    }

    /// A message that says which subscription it is about, if there are several.
    fn about(&self, origin: Option<&Origin>, cause: impl std::fmt::Display) -> anyhow::Error {
        match (origin, &self.showing.file) {
            (Some(Origin { line: Some(line), .. }), Some(path)) => {
                anyhow!("{}, line {line}: {cause}", path.display())
            }
            (Some(Origin { type_name, .. }), _) if self.showing.has_types => {
                anyhow!("`{type_name}`: {cause}")
            }
            _ => anyhow!("{cause}"),
        }
    }
}

/// All are null for an event that has no position.
fn meta(position: Option<Position<'_>>) -> [Extra<'static>; 5] {
    let time = |position: Position<'_>| Plain(Value::Timestamp(nanos(position.time()) as i64)).to_string();
    [
        ("_origin", position.map(|it| it.origin()).into()),
        ("_source", position.and_then(|it| it.source()).into()),
        ("_stream", position.map(|it| it.stream().to_string()).into()),
        ("_number", position.map(|it| it.number()).into()),
        ("_time", position.map(time).into()),
    ]
}
