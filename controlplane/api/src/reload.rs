//! Brings a running router to a new configuration. What was changed through the API still lies over it.

use std::collections::BTreeMap;
use std::sync::{Arc, mpsc};

use serde_json::{Value, json};
use tamis_controlplane::peer_address;
use tamis_controlplane::tuning::{KEYS, Tuning};
use tamis_wire::Schema;

use crate::{Backend, Editable, State, Stopped, log};

type Router = dyn Backend + 'static;

/// Why a configuration was not taken.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs)]
pub enum ReloadError {
    #[error("they do not fit what was changed through the API: {0}")]
    Misfit(String),
    #[error(transparent)]
    Stopped(#[from] Stopped),
}

/// Returns when the changes are in force on every core. `new` is valid by itself.
pub(crate) fn apply(router: &Router, state: &mut State, new: Editable) -> Result<(), ReloadError> {
    let (old, before) = (state.configured().clone(), state.in_force());
    state.set_configured(new.clone()).map_err(ReloadError::Misfit)?;
    let after = state.in_force();
    tune(router, (old.tuning, new.tuning), (before.tuning, after.tuning))?;
    link(router, &before.peers, &after.peers)?;
    // The next reload must name these again.
    for (name, schema) in declare(router, &old.schemas, &new.schemas)? {
        state.keep_configured_type(&name, schema);
    }
    let (confirm, confirmed) = mpsc::channel();
    router.confirm(Box::new(move || _ = confirm.send(())))?;
    Ok(confirmed.recv().map_err(|_| Stopped)?)
}

/// `old` and `new` are as configured, and `before` and `after` as in force.
fn tune(
    router: &Router,
    (old, new): (Tuning, Tuning),
    (before, after): (Tuning, Tuning),
) -> Result<(), Stopped> {
    router.call(move |control| control.tune(after))?;
    log::tune(&after);
    for key in KEYS.iter() {
        let (from, to) = (key.value(before), key.value(after));
        if from != to {
            tracing::info!(key = key.name, %from, %to, "tuned");
        } else if key.value(old) != key.value(new) && key.value(new) != to {
            tracing::warn!(key = key.name, value = %to, "a key keeps its value from the API, until `tamis ctl tuning reset`");
        }
    }
    Ok(())
}

fn link(router: &Router, before: &[String], after: &[String]) -> Result<(), Stopped> {
    let [before, after] = [before, after].map(|peers| {
        BTreeMap::from_iter(peers.iter().map(|peer| (peer_address(peer).to_owned(), peer.clone())))
    });
    router.call(move |control| {
        for (_, peer) in after.iter().filter(|&(address, peer)| before.get(address) != Some(peer)) {
            match control.operate(|it| it.add_peer(peer)) {
                Ok(_) => tracing::info!(peer, "dialling a peer"),
                Err(cause) => tracing::error!(peer, %cause, "cannot dial a peer"),
            }
        }
        for peer in before.keys().filter(|&address| !after.contains_key(address)) {
            control.operate(|it| it.remove_peer(peer)).ok();
            tracing::info!(peer, "no longer dialling a peer");
        }
    })
}

/// Adds and grows types. Returns those that could not follow without losing data, each with its old definition.
fn declare(
    router: &Router,
    old: &[Schema],
    new: &[Schema],
) -> Result<Vec<(String, Option<Schema>)>, Stopped> {
    let mut kept = vec![];
    for schema in new.iter().filter(|&schema| !old.iter().any(|old| json!(old) == json!(schema))) {
        let (name, wanted) = (schema.name(), Arc::new(schema.clone()));
        let declared = router.call(move |control| {
            control.operate(|it| it.declare(wanted.clone()))?;
            control.view().type_named(wanted.name()).map(|view| view.schema)
        })?;
        let cause = match declared {
            Ok(held) if is_as_wanted(&held, schema) => {
                tracing::info!(name, "declared a type");
                continue;
            }
            Ok(_) => "the type in force has more than its file says".to_owned(),
            Err(refusal) => refusal.to_string(),
        };
        tracing::warn!(name, cause, "a changed type needs `tamis ctl types replace`, or a restart");
        kept.push((name.to_owned(), old.iter().find(|old| old.name() == name).cloned()));
    }
    for schema in old.iter().filter(|old| !new.iter().any(|new| new.name() == old.name())) {
        let name = schema.name().to_owned();
        if router.call(move |control| control.view().type_named(&name).is_ok())? {
            tracing::warn!(
                name = schema.name(),
                "a removed type needs `tamis ctl types remove`, or a restart"
            );
            kept.push((schema.name().to_owned(), Some(schema.clone())));
        }
    }
    Ok(kept)
}

/// A declaration with less than the type has is accepted, and changes nothing.
fn is_as_wanted(held: &Schema, wanted: &Schema) -> bool {
    let [held, wanted] = [held, wanted].map(|schema| {
        let definition = json!(schema);
        let fields = definition["fields"].as_array().into_iter().flatten();
        let fields: BTreeMap<String, [Value; 2]> = fields
            .map(|field| (field["name"].to_string(), [field["type"].clone(), field["optional"].clone()]))
            .collect();
        (fields, definition["key"].clone(), definition["expire"].clone())
    });
    held == wanted
}
