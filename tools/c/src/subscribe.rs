//! Subscribing. Strings are copied before the client is entered, since they may be ones that it has lent.

use std::ffi::c_char;
use std::mem::MaybeUninit;

use tamis_client::{Params, SubscriptionId};

use crate::client::CClient;
use crate::error::{Status, guard};
use crate::pointer::{required, string};

/// Subscribes, and returns when that is in force or waits for its type. An empty filter matches every event.
/// `params` may be null, and so may `out`, which gets the subscription's id.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tamis_subscribe(
    client: Option<&mut CClient>,
    type_name: *const c_char,
    filter: *const c_char,
    params: Option<&Params>,
    out: Option<&mut MaybeUninit<u64>>,
) -> Status {
    guard(|| {
        // SAFETY: by the header's rules, strings end in a zero.
        let (name, filter) =
            unsafe { (string(type_name, "type_name")?.to_owned(), string(filter, "filter")?.to_owned()) };
        let id = CClient::with(client, |client| Ok(client.subscribe(&name, &filter, copy(params))?))?;
        if let Some(out) = out {
            out.write(id.0);
        }
        Ok(())
    })
}

/// Subscribes to every type whose name starts with `prefix`, those declared later too. `TAMIS_MATCHED` tells of each.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tamis_subscribe_all(
    client: Option<&mut CClient>,
    prefix: *const c_char,
    filter: *const c_char,
    params: Option<&Params>,
) -> Status {
    guard(|| {
        // SAFETY: by the header's rules, strings end in a zero.
        let (prefix, filter) =
            unsafe { (string(prefix, "prefix")?.to_owned(), string(filter, "filter")?.to_owned()) };
        CClient::with(client, |client| Ok(client.subscribe_all(&prefix, &filter, copy(params))?))
    })
}

/// Replaces a filter and its parameters, atomically. No event that fails them follows, unless `keep_arrived` is set.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tamis_update(
    client: Option<&mut CClient>,
    subscription: u64,
    filter: *const c_char,
    params: Option<&Params>,
) -> Status {
    guard(|| {
        // SAFETY: by the header's rules, strings end in a zero.
        let filter = unsafe { string(filter, "filter") }?.to_owned();
        CClient::with(client, |client| {
            Ok(client.update(SubscriptionId(subscription), &filter, copy(params))?)
        })
    })
}

/// The same, but it changes only the parameters that `params` names.
#[unsafe(no_mangle)]
pub extern "C" fn tamis_update_params(
    client: Option<&mut CClient>,
    subscription: u64,
    params: Option<&Params>,
) -> Status {
    guard(|| {
        let params = required(params, "params")?.clone();
        CClient::with(client, |client| Ok(client.update_params(SubscriptionId(subscription), params)?))
    })
}

/// Ends a subscription.
#[unsafe(no_mangle)]
pub extern "C" fn tamis_unsubscribe(client: Option<&mut CClient>, subscription: u64) -> Status {
    guard(|| CClient::with(client, |client| Ok(client.unsubscribe(SubscriptionId(subscription))?)))
}

/// Whether a subscription waits for its type. `TAMIS_ACTIVE` or `TAMIS_ENDED` ends the wait.
#[unsafe(no_mangle)]
pub extern "C" fn tamis_is_waiting(
    client: Option<&mut CClient>,
    subscription: u64,
    out: Option<&mut MaybeUninit<bool>>,
) -> Status {
    guard(|| {
        let (client, out) = (required(client, "client")?, required(out, "out")?);
        out.write(client.look(|client| client.is_waiting(SubscriptionId(subscription)))?);
        Ok(())
    })
}

/// A subscription's likely mistakes, one to a line. The string lasts until the next call on the client.
#[unsafe(no_mangle)]
pub extern "C" fn tamis_warnings(
    client: Option<&mut CClient>,
    subscription: u64,
    out: Option<&mut MaybeUninit<*const c_char>>,
) -> Status {
    guard(|| {
        let (client, out) = (required(client, "client")?, required(out, "out")?);
        let warnings = client.look(|client| client.warnings(SubscriptionId(subscription)))?;
        out.write(client.lend(&String::from_iter(warnings.iter().map(|warning| format!("{warning}\n")))));
        Ok(())
    })
}

/// The place after the last message received, for another client's `cursor` option, or null if it has none.
/// The string lasts until the next call on the client.
#[unsafe(no_mangle)]
pub extern "C" fn tamis_cursor(
    client: Option<&mut CClient>,
    out: Option<&mut MaybeUninit<*const c_char>>,
) -> Status {
    guard(|| {
        let (client, out) = (required(client, "client")?, required(out, "out")?);
        let cursor = client.look(|client| client.cursor().map(ToString::to_string))?;
        out.write(cursor.map_or(std::ptr::null(), |cursor| client.lend(&cursor)));
        Ok(())
    })
}

fn copy(params: Option<&Params>) -> Params {
    params.cloned().unwrap_or_default()
}
