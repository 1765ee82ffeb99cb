//! Commands. An argument is a counted string of JSON, and then a filter's parameters as the protocol has them.

use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value as Json, json};
use tamis_session::{Question, Session};
use tamis_wire::codec::Reader;
use tamis_wire::filter::Params;
use tamis_wire::message::history::{Since, Until};
use tamis_wire::message::values::Viewing;
use tamis_wire::message::{FEATURES, OnSlow, SubscriptionId};
use tamis_wire::{Schema, text};

use crate::failure::Failure;
use crate::{Machine, Sessions};

/// Numbers of 64 bits are strings, which JavaScript reads exactly.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
enum Command {
    Greet(String, Option<String>),
    Open(Opening),
    Discard(),
    Break(),
    /// The main session goes on over this one's connection. It says whether that is to another router.
    Adopt(bool),
    Received(usize),
    Status(),
    Heartbeat(bool),
    Conflate(String),
    StartReading(),
    Cursor(),
    Describe(String),
    Schema(String),
    Declare(Schema),
    Advertise(Schema),
    Publisher(Schema),
    Gap(usize, Option<String>),
    Number(String, bool),
    Sync(),
    SyncIfDue(),
    Confirm(),
    Repeats(),
    Subscribe(String, String),
    SubscribeAll(String, String),
    Update(String, Option<String>),
    Unsubscribe(String),
    IsWaiting(String),
    Warnings(String),
}

/// What a client asks of each new connection.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Opening {
    positions: bool,
    since: Option<String>,
    cursor: Option<String>,
    until: Option<String>,
    current: bool,
    every_ns: u64,
    on_slow: String,
    keep_arrived: bool,
    matched: bool,
    source: Option<String>,
    resend_bytes: usize,
    durable: bool,
    /// Events are dropped when more than this is unread.
    drop_past_bytes: Option<usize>,
}

pub fn run(machine: &mut Machine, handle: usize) -> Result<Json, Failure> {
    let Machine { sessions, publishers, records, argument, .. } = machine;
    let mut reader = Reader::new(argument);
    let command = serde_json::from_slice(reader.counted().map_err(Failure::new)?).map_err(without_place)?;
    let params: Params = reader.get().map_err(Failure::new)?;
    if let Command::Greet(name, token) = command {
        return Ok(sessions.add(Session::new(FEATURES, name, token)).into());
    }
    let session = sessions.get(handle)?;
    match command {
        Command::Greet(..) => {}
        Command::Open(opening) => {
            records.set_matching(opening.matched);
            open(session, opening)?;
        }
        Command::Discard() => drop(sessions.take(handle)?),
        Command::Break() => return Ok(session.handle_break().map(|it| it.to_string()).into()),
        Command::Adopt(has_moved) => {
            let greeted = sessions.take(handle)?;
            sessions.get(Sessions::MAIN)?.handle_reconnection(greeted, has_moved);
        }
        Command::Received(bytes) => {
            session.handle_input(bytes)?;
            session.poll_answers()?;
            return Ok(status(session));
        }
        Command::Status() => return Ok(status(session)),
        Command::Heartbeat(wants_reply) => session.send_heartbeat(0, wants_reply),
        Command::Conflate(field) => return Ok(session.conflate(&field)?.into()),
        Command::StartReading() => session.start_reading(),
        Command::Cursor() => return Ok(session.cursor().map(ToString::to_string).into()),
        Command::Describe(name) => session.ask(Question::Describe(name)),
        Command::Schema(name) => return Ok(session.schema(&name).map(|it| definition(it)).into()),
        Command::Declare(schema) => {
            session.check_type(&schema)?;
            session.ask(Question::Declare(Arc::new(schema)));
        }
        Command::Advertise(schema) => {
            session.check_type(&schema)?;
            session.ask(Question::Advertise(Arc::new(schema)));
        }
        Command::Publisher(schema) => {
            let publication = session.publication(Arc::new(schema))?;
            let schema = publication.schema().clone();
            return Ok(json!([publishers.add(publication), definition(&schema)]));
        }
        Command::Gap(publisher, count) => {
            let count = count.as_deref().map(unsigned).transpose()?;
            session.announce_gap(publishers.publication(publisher)?, count)?;
        }
        Command::Number(number, are_empty) => session.set_number(unsigned(&number)?, are_empty)?,
        Command::Sync() => session.sync(),
        Command::SyncIfDue() => session.sync_if_due(),
        Command::Confirm() => session.poll_unconfirmed()?,
        Command::Repeats() => return Ok(session.repeats().into()),
        Command::Subscribe(name, filter) => {
            return Ok(session.subscribe(&name, &filter, params)?.to_string().into());
        }
        Command::SubscribeAll(prefix, filter) => session.subscribe_all(&prefix, &filter, params)?,
        Command::Update(id, filter) => session.update(subscription(&id)?, filter.as_deref(), params)?,
        Command::Unsubscribe(id) => session.unsubscribe(subscription(&id)?),
        Command::IsWaiting(id) => return Ok(session.is_waiting(subscription(&id)?).into()),
        Command::Warnings(id) => {
            return Ok(session.warnings(subscription(&id)?).iter().map(ToString::to_string).collect());
        }
    }
    Ok(Json::Null)
}

fn open(session: &mut Session, opening: Opening) -> Result<(), Failure> {
    let named = |name| move |cause| Failure::new(format_args!("`{name}`: {cause}"));
    if opening.positions {
        let since = match (opening.cursor, opening.since) {
            (Some(cursor), _) => Since::Cursor(cursor.parse().map_err(named("cursor"))?),
            (None, Some(since)) => since.parse().map_err(named("since"))?,
            (None, None) => Since::Now,
        };
        let until = opening.until.map_or(Ok(Until::Never), |it| it.parse()).map_err(named("until"))?;
        session.ask(Question::Follow(since, until));
    }
    if opening.current || opening.every_ns > 0 {
        let every = Duration::from_nanos(opening.every_ns);
        session.make_viewer(Viewing { is_current: opening.current, every }, true)?;
    }
    let on_slow: OnSlow = opening.on_slow.parse().map_err(Failure::new)?;
    if on_slow != OnSlow::Drop {
        session.ask(Question::SetOnSlow(on_slow));
    }
    if opening.keep_arrived {
        session.keep_arrived();
    }
    if let Some(bytes) = opening.drop_past_bytes {
        session.limit_inbox(bytes);
    }
    if let Some(name) = opening.source {
        session.name_source(name, opening.resend_bytes);
    }
    if opening.durable {
        session.make_durable();
        // A router that cannot store says so before anything is published.
        session.sync();
    }
    Ok(())
}

/// Each failure is told once.
fn status(session: &mut Session) -> Json {
    let failures = Vec::from_iter(std::iter::from_fn(|| session.poll_failure().err().map(Failure::from)));
    json!({
        "isWelcome": session.is_welcome(),
        "isSettled": session.is_settled(),
        "isRestored": session.is_restored(),
        "isNearDisk": session.is_near_disk(),
        "isSubscriber": session.is_subscriber(),
        "isPublisher": session.is_publisher(),
        "unreadBytes": session.unread_bytes(),
        "takenBytes": session.taken_bytes(),
        "farewell": session.check_open().err().map(Failure::from),
        "failures": failures,
    })
}

/// A type by its present fields, in the form of a schema file.
fn definition(schema: &Schema) -> Json {
    let mut definition =
        json!({ "name": schema.name(), "fields": schema.fields(), "key": schema.key_names() });
    if let Some(expiry) = schema.expiry() {
        definition["expire"] = text::duration(expiry).into();
    }
    definition
}

fn unsigned(digits: &str) -> Result<u64, Failure> {
    digits
        .parse()
        .map_err(|_| Failure::new(format_args!("{digits} is not a whole number from 0 to 2^64 - 1")))
}

fn subscription(digits: &str) -> Result<SubscriptionId, Failure> {
    unsigned(digits).map(SubscriptionId)
}

/// The user wrote no JSON, so a line and a column in it would mislead.
fn without_place(error: serde_json::Error) -> Failure {
    let message = error.to_string();
    Failure::new(message.rsplit_once(" at line ").map_or(message.as_str(), |(cause, _)| cause))
}
