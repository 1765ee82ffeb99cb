//! What a client asks of a new connection before anything else, by its options.

use std::hash::{BuildHasher, RandomState};
use std::time::SystemTime;

use tamis_session::Question;
use tamis_wire::message::values::Viewing;

use crate::connection::Session;
use crate::{Error, OnSlow, Options};

/// The options with a run for a source that has none, which must be the same on every connection.
pub fn with_run(options: &Options) -> Options {
    let run = || RandomState::new().hash_one((SystemTime::now(), std::process::id()));
    let source = options
        .source
        .clone()
        .map(|name| if name.contains('@') { name } else { format!("{name}@{:016x}", run()) });
    Options { source, ..options.clone() }
}

/// Makes the requests, for a session that has been welcomed.
pub fn ask(session: &mut Session, options: &Options) -> Result<(), Error> {
    if !session.has_history() && (options.needs_positions() || options.source.is_some() || options.durable) {
        return Err(Error::Misuse(
            "the router is of release 1, which has no history, positions or sources".to_owned(),
        ));
    }
    if options.keep_arrived {
        if options.has_views() {
            return Err(Error::Misuse(
                "a view holds only what matches it now, so it cannot keep what has arrived".to_owned(),
            ));
        }
        session.keep_arrived();
    }
    let may_resume = options.resume
        && !options.has_views()
        && session.has_history()
        && !matches!(options.on_slow, OnSlow::Conflate(_));
    if options.needs_positions() || may_resume {
        session.ask(Question::Follow(options.since.clone(), options.until));
    }
    if options.has_views() {
        session.make_viewer(Viewing { is_current: options.current, every: options.every }, true)?;
    }
    if options.on_slow != OnSlow::Drop {
        session.ask(Question::SetOnSlow(options.on_slow.clone()));
    }
    if let Some(name) = &options.source {
        session.name_source(name.clone(), if options.reconnect.is_zero() { 0 } else { options.resend_bytes });
    }
    if options.durable {
        session.make_durable();
        // A router that cannot store says so before anything is published.
        session.sync();
    }
    Ok(())
}

/// A router that takes only TLS hangs up on anything else, without a word.
pub fn suggest_tls(error: Error, options: &Options) -> Error {
    match error {
        Error::Broken(cause) if options.tls_ca.is_none() => {
            let hint = "If the router uses TLS, name its authority, as with --tls-ca";
            Error::Broken(std::io::Error::new(cause.kind(), format!("{cause}. {hint}")))
        }
        error => error,
    }
}
