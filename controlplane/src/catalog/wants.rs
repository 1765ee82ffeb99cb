//! What a reader of history wants, in a form that a block's outline can rule out.

use std::collections::BTreeSet;

use tamis_dataplane::InterfaceId;
use tamis_store::Wants;
use tamis_wire::filter::FilterBox;

use super::indexes::Indexes;
use super::interests::Interests;
use super::types::Types;

/// Its filters are compiled again for this. Past so much work, or so many boxes, only their types count.
const MAX_WORK: usize = 64;
const MAX_BOXES: usize = 256;

/// The clients that read history, and those of them whose filters have changed.
#[derive(Default)]
pub(super) struct Readers {
    all: BTreeSet<InterfaceId>,
    changed: BTreeSet<InterfaceId>,
}

impl Readers {
    pub fn add(&mut self, client: InterfaceId) {
        self.all.insert(client);
        self.changed.insert(client);
    }

    pub fn remove(&mut self, client: InterfaceId) {
        self.all.remove(&client);
        self.changed.remove(&client);
    }

    pub fn handle_change(&mut self, client: InterfaceId) {
        if self.all.contains(&client) {
            self.changed.insert(client);
        }
    }

    /// The next of those, with what it wants now.
    pub fn poll(
        &mut self,
        types: &Types,
        interests: &Interests,
        indexes: &Indexes,
    ) -> Option<(InterfaceId, Wants)> {
        let client = self.changed.pop_first()?;
        Some((client, wants_of(client, types, interests, indexes)))
    }
}

/// What an interface wants now.
pub(super) fn wants_of(
    interface: InterfaceId,
    types: &Types,
    interests: &Interests,
    indexes: &Indexes,
) -> Wants {
    boxes_of(interface, types, interests).unwrap_or_else(|| {
        let mut wants = Wants::default();
        indexes.types_of(interface).for_each(|type_id| wants.add(type_id, FilterBox::default()));
        wants
    })
}

fn boxes_of(client: InterfaceId, types: &Types, interests: &Interests) -> Option<Wants> {
    let own = || interests.iter_from(client, 0);
    own().try_fold(MAX_WORK, |left, (_, interest)| left.checked_sub(interest.work()))?;
    let (mut wants, mut boxes_left) = (Wants::default(), MAX_BOXES);
    for (place, interest) in own().filter(|(_, interest)| !interest.is_waiting()) {
        let schema = types.schema_at(place.type_id, interest.stage());
        let form = interest.source().compile(schema, interests.entitlement(client).ok()?).ok()?;
        boxes_left = boxes_left.checked_sub(form.terms.len())?;
        // Gap notices are owed even for a filter that matches nothing.
        wants.add_type(place.type_id);
        form.terms.into_iter().for_each(|term| wants.add(place.type_id, term.bounds));
    }
    Some(wants)
}
