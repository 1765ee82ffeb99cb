//! What the catalog tells the other parts.

use std::sync::Arc;

use tamis_dataplane::InterfaceId;
use tamis_wire::Schema;
use tamis_wire::filter::NormalForm;
use tamis_wire::frame::TypeId;
use tamis_wire::message::{Refusal, SubscriptionId};

/// What the other parts must hear of.
pub(crate) enum Event {
    Declared {
        type_id: TypeId,
        schema: Arc<Schema>,
        has_grown: bool,
    },
    /// Its publishers may go on no longer, for this reason.
    Outgrown(TypeId, Refusal),
    /// Another type has taken its name.
    Superseded(TypeId),
    PublisherAdded(Advertisement),
    PublisherRemoved(Advertisement),
}

/// A type that a client publishes.
#[derive(Clone, Copy)]
pub(crate) struct Advertisement {
    pub type_id: TypeId,
    /// The digest of its source's name, or 0.
    pub source: u64,
    /// Whether the client has sent any event.
    pub has_published: bool,
}

/// How a subscription stands after it was made or changed.
pub(crate) enum Standing {
    /// Its type is not declared yet.
    Waiting,
    /// It has just come into force.
    Activated(TypeId),
    /// It was in force before, too.
    Replaced,
}

/// A subscription has met its type, or a new definition of it.
pub(crate) struct Activation {
    pub interface: InterfaceId,
    pub id: SubscriptionId,
    /// There is none if it goes on as it was.
    pub outcome: Option<Result<TypeId, Refusal>>,
    pub work: usize,
}

/// A subscription that is a view has come, changed or gone. It is in no index and no summary.
pub(crate) struct ViewChange {
    pub client: InterfaceId,
    pub id: u64,
    pub query: Option<(TypeId, NormalForm)>,
}
