//! Options, set by name so that adding one changes no ABI.

use std::error::Error;
use std::ffi::c_char;
use std::time::Duration;

use tamis_client::{Options, Since, Transport};
use tamis_wire::text;

use crate::error::{Failure, Status, guard, guard_or, guarded_drop};
use crate::pointer::{required, string};

/// The default options. Free them with `tamis_options_free`.
#[unsafe(no_mangle)]
pub extern "C" fn tamis_options_new() -> Option<Box<Options>> {
    guard_or(None, || Ok(Some(Box::default())))
}

/// Sets an option, such as "reconnect" to "60s" or "current" to "true". The manual lists them.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tamis_options_set(
    options: Option<&mut Options>,
    name: *const c_char,
    value: *const c_char,
) -> Status {
    guard(|| {
        // SAFETY: by the header's rules, strings end in a zero and last for the call.
        let (name, value) = unsafe { (string(name, "name")?, string(value, "value")?) };
        set(required(options, "options")?, name, value)
            .map_err(|cause| Failure::misuse(format_args!("cannot set the option `{name}`: {cause}")))
    })
}

/// Frees options. A client that was made with them has its own copy.
#[unsafe(no_mangle)]
pub extern "C" fn tamis_options_free(options: Option<Box<Options>>) {
    guarded_drop(options)
}

fn set(options: &mut Options, name: &str, value: &str) -> Result<(), Box<dyn Error>> {
    let flag = || text::parse_bool(value).ok_or("write true or false");
    let duration = || if value == "0" { Ok(Duration::ZERO) } else { text::parse_duration(value) };
    match name {
        "name" => options.name = value.to_owned(),
        "token" => options.token = Some(value.to_owned()),
        "token_file" => options.token_file = Some(value.into()),
        "tls_ca" => options.tls_ca = Some(value.into()),
        "transport" => options.transport = transport(value)?,
        "spin" => options.spin = duration()?,
        "on_slow" => options.on_slow = value.parse()?,
        "timeout" => options.timeout = duration()?,
        "heartbeat" => options.heartbeat = duration()?,
        "inbox_bytes" => options.inbox_bytes = value.parse()?,
        "reconnect" if value == "forever" => options.reconnect = Duration::MAX,
        "reconnect" => options.reconnect = duration()?,
        "keep_arrived" => options.keep_arrived = flag()?,
        "since" => options.since = value.parse()?,
        "cursor" => options.since = Since::Cursor(value.parse()?),
        "until" => options.until = value.parse()?,
        "positions" => options.positions = flag()?,
        "resume" => options.resume = flag()?,
        "current" => options.current = flag()?,
        "every" => options.every = duration()?,
        "source" => options.source = Some(value.to_owned()),
        "resend_bytes" => options.resend_bytes = value.parse()?,
        "durable" => options.durable = flag()?,
        _ => return Err("there is none by that name".into()),
    }
    Ok(())
}

fn transport(word: &str) -> Result<Transport, &'static str> {
    match word {
        "tcp" => Ok(Transport::Tcp),
        "udp" => Ok(Transport::Udp),
        "shm" => Ok(Transport::Shm),
        _ => Err("write tcp, udp or shm"),
    }
}
