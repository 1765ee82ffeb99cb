//! What becomes of a definition that a client, a link or the operator offers.

use std::sync::Arc;

use tamis_wire::Growth;
use tamis_wire::Schema;
use tamis_wire::frame::TypeId;
use tamis_wire::message::{Code, Refusal};

use super::interests::Party;
use super::types::Types;
use crate::tuning::{Tuning, past_limit};

/// What a definition would change.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Novelty {
    Known(TypeId),
    New,
    /// It has grown, and perhaps been revised.
    Grown {
        is_revised: bool,
    },
    /// It is new, and takes the name of this type, with which it conflicts.
    Superseding(TypeId),
}

/// Refuses a definition that conflicts with its type's, is one too many, or needs a right that its `party` lacks. Otherwise
/// gives all that the type would be.
pub(super) fn judge(
    types: &Types,
    offered: Arc<Schema>,
    party: Option<&Party>,
    tuning: &Tuning,
) -> Result<(Novelty, Arc<Schema>), Refusal> {
    let (offered, is_client) = (offered.by_columns(), party.is_some_and(|party| !party.is_link));
    let held = types.find(offered.name()).and_then(|id| Some((id, types.schema(id)?)));
    let (novelty, schema) = match held.map(|(id, held)| (id, held, held.reconcile(&offered))) {
        Some((id, held, Ok(Growth::Known))) => return Ok((Novelty::Known(id), held.clone())),
        Some((_, held, Ok(Growth::Grown))) => (
            Novelty::Grown { is_revised: offered.revision() > held.revision() },
            held.merged(&offered).into(),
        ),
        Some((id, held, Err(_))) if !is_client && offered.supersedes(held) => {
            (Novelty::Superseding(id), offered)
        }
        Some((.., Err(error))) => return Err(Refusal::new(Code::Conflict, error)),
        None if types.count() as u64 >= tuning.types => return Err(past_limit("types", tuning.types)),
        None => (Novelty::New, offered),
    };
    if let Some(Party { grant, .. }) = party {
        grant.require(grant.declare, format_args!("declare or grow type `{}`", schema.name()))?;
        let is_replacing = is_client && schema.needs_operator(held.map(|(_, held)| &**held));
        grant.require(grant.administer || !is_replacing, format_args!("replace type `{}`", schema.name()))?;
    }
    Ok((novelty, schema))
}

/// Why a publisher must start again, if its events have values that a field no longer holds.
pub(crate) fn check_publisher(held: &Schema, advertised: &Schema) -> Result<(), Refusal> {
    let Some((old, new)) = held.outgrown_field(advertised) else { return Ok(()) };
    let message =
        format!("type `{}` has been replaced, and {old} is now {new}: publish it as that", held.name());
    Err(Refusal::new(Code::Conflict, message))
}

/// Why the subscriptions and the publishers of a type have ended.
pub(crate) fn superseded(name: &str) -> Refusal {
    let message = format!(
        "type `{name}` has been replaced by a definition that keeps nothing of the old one: start again"
    );
    Refusal::new(Code::Conflict, message)
}

/// Refuses to remove a type that has any of these.
pub(super) fn check_unused(
    name: &str,
    publishers: usize,
    subscriptions: usize,
    links: usize,
) -> Result<(), Refusal> {
    if publishers + subscriptions + links > 0 {
        let users = format!("{publishers} publishers, {subscriptions} subscriptions and {links} links");
        let message = format!("type `{name}` is in use by {users}: end those first");
        return Err(Refusal::new(Code::Conflict, message));
    }
    Ok(())
}
