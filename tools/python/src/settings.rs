//! The options of a connection, from the dicts that Python gives.

use std::fmt::Display;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use tamis_client::{OnSlow, Options, Since, Transport};
use tamis_wire::text;

/// How to reach a router.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct Settings {
    name: String,
    token: Option<String>,
    token_file: Option<PathBuf>,
    tls_ca: Option<PathBuf>,
    transport: String,
    timeout: f64,
    reconnect: f64,
    source: Option<String>,
    durable: bool,
}

impl Settings {
    /// What every connection of a client has.
    pub fn common(&self) -> PyResult<Options> {
        let mut options = Options::default();
        options.name = self.name.clone();
        options.token = self.token.clone();
        options.token_file = self.token_file.clone();
        options.tls_ca = self.tls_ca.clone();
        options.timeout = seconds("timeout", self.timeout)?;
        options.reconnect = seconds("reconnect", self.reconnect)?;
        options.transport = transport(&self.transport)?;
        Ok(options)
    }

    /// Those of the connection that publishes.
    pub fn publishing(&self) -> PyResult<Options> {
        let mut options = self.common()?;
        options.source = self.source.clone();
        options.durable = self.durable;
        Ok(options)
    }
}

/// What a subscription asks for.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct Reading {
    on_slow: String,
    since: Option<String>,
    until: Option<String>,
    cursor: Option<String>,
    every: Option<Span>,
    keep_arrived: bool,
    pub positions: bool,
    pub current: bool,
    pub once: bool,
    pub late_fields: bool,
}

impl Reading {
    pub fn options(&self, mut options: Options) -> PyResult<Options> {
        if let Some(since) = &self.since {
            options.since = parse("since", since)?;
        }
        if let Some(cursor) = &self.cursor {
            options.since = Since::Cursor(parse("cursor", cursor)?);
        }
        if let Some(until) = &self.until {
            options.until = parse("until", until)?;
        }
        if let Some(every) = &self.every {
            options.every = every.duration("every")?;
        }
        options.on_slow = policy(&self.on_slow)?;
        options.keep_arrived = self.keep_arrived;
        options.positions = self.positions;
        options.current = self.current;
        options.resume = !options.reconnect.is_zero();
        Ok(options)
    }

    /// Whether the application can ask for its cursor.
    pub fn has_cursor(&self) -> bool {
        let has_place = self.since.is_some() || self.until.is_some() || self.cursor.is_some();
        has_place || self.positions || self.on_slow == "catch-up"
    }
}

/// A length of time.
#[derive(FromPyObject)]
pub enum Span {
    Seconds(f64),
    Text(String),
}

impl Span {
    pub fn duration(&self, name: &str) -> PyResult<Duration> {
        match self {
            Self::Seconds(count) => seconds(name, *count),
            Self::Text(written) => text::parse_duration(written).map_err(|cause| bad(name, cause)),
        }
    }
}

pub fn parse<T: FromStr<Err: Display>>(name: &str, written: &str) -> PyResult<T> {
    written.parse().map_err(|cause| bad(name, cause))
}

fn bad(name: &str, cause: impl Display) -> PyErr {
    PyValueError::new_err(format!("`{name}` cannot be read: {cause}"))
}

fn seconds(name: &str, seconds: f64) -> PyResult<Duration> {
    if seconds >= 0.0 {
        Ok(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX))
    } else {
        Err(PyValueError::new_err(format!("`{name}` is a number of seconds, and cannot be {seconds}")))
    }
}

fn transport(text: &str) -> PyResult<Transport> {
    match text {
        "tcp" => Ok(Transport::Tcp),
        "udp" => Ok(Transport::Udp),
        "shm" => Ok(Transport::Shm),
        _ => Err(PyValueError::new_err(format!("`transport` is \"tcp\", \"udp\" or \"shm\", not {text:?}"))),
    }
}

fn policy(text: &str) -> PyResult<OnSlow> {
    match (text, text.strip_prefix("conflate:")) {
        ("drop", _) => Ok(OnSlow::Drop),
        ("disconnect", _) => Ok(OnSlow::Disconnect),
        ("block", _) => Ok(OnSlow::Block),
        ("catch-up", _) => Ok(OnSlow::CatchUp),
        (_, Some(field)) => Ok(OnSlow::Conflate(field.to_owned())),
        _ => Err(PyValueError::new_err(format!(
            "`on_slow` is \"drop\", \"disconnect\", \"block\", \"catch-up\" or \"conflate:FIELD\", not {text:?}"
        ))),
    }
}
