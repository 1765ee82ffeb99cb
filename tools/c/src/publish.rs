//! Publishing.

use std::mem::MaybeUninit;

use tamis_client::{BuildError, EventBuilder, FieldId, Publication, Schema, Value};

use crate::client::CClient;
use crate::error::{Failure, Outcome, Status, guard, guarded_drop};
use crate::pointer::{array, cleared, required};
use crate::value::{CValue, Taker};

/// A client's right to publish one type. It outlasts a reconnection.
pub struct CPublication {
    publication: Publication,
    builder: EventBuilder,
    /// The fields that C advertised, and where each is in the router's type, which may have been revised since.
    fields: Vec<(String, FieldId)>,
}

impl CPublication {
    /// There is one copy of this, so that the builder's code for each type of value is inlined in it.
    ///
    /// # Safety
    /// `values` is null or has `count` items, and each holds what its kind says.
    #[inline(never)]
    unsafe fn fill(&mut self, values: *const CValue, count: usize) -> Outcome {
        if count > self.fields.len() {
            return Err(self.too_many(count));
        }
        self.builder.clear();
        // SAFETY: the caller vouches for the array.
        for (value, (name, field)) in unsafe { array(values, count, "values") }?.iter().zip(&self.fields) {
            // SAFETY: and for its values.
            unsafe { value.give(name, &mut Slot { builder: &mut self.builder, field: *field, name }) }?;
        }
        Ok(())
    }

    #[cold]
    fn too_many(&self, count: usize) -> Failure {
        let (name, fields) = (self.publication.schema().name(), self.fields.len());
        Failure::new(
            Status::Misfit,
            format_args!("{count} values are too many: `{name}` has {fields} fields"),
        )
    }
}

/// Stands for a field that a revision has removed. No type has so many.
const REMOVED: FieldId = FieldId(u16::MAX);

struct Slot<'a> {
    builder: &'a mut EventBuilder,
    field: FieldId,
    name: &'a str,
}

impl Taker for Slot<'_> {
    #[inline(always)]
    fn take<'v>(&mut self, value: impl Into<Value<'v>>) -> Outcome {
        self.builder.set(self.field, value).map(drop).map_err(|error| named(error, self.name))
    }
}

#[cold]
fn named(mut error: BuildError, name: &str) -> Failure {
    if let BuildError::UnknownField { field, .. } = &mut error {
        name.clone_into(field);
    }
    error.into()
}

/// Declares a type and prepares to publish it. Free the publication with `tamis_publication_free`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tamis_advertise(
    client: Option<&mut CClient>,
    schema: *const Schema,
    out: Option<&mut MaybeUninit<Option<Box<CPublication>>>>,
) -> Status {
    guard(|| {
        let out = cleared(out)?;
        // SAFETY: by the header's rules it is null or live. It may be a message's, so it is copied before the call.
        let schema = required(unsafe { schema.as_ref() }, "schema")?.clone();
        let names = Vec::from_iter(schema.fields().iter().map(|field| field.name.clone()));
        let publication = CClient::with(client, |client| Ok(client.advertise(schema)?))?;
        let held = publication.schema().clone();
        let place = |name: &str| held.exact(name).or_else(|| held.exact(held.new_name(name)?));
        let fields = names.iter().map(|name| (name.clone(), place(name).unwrap_or(REMOVED))).collect();
        *out = Some(Box::new(CPublication { publication, builder: EventBuilder::new(held), fields }));
        Ok(())
    })
}

/// Adds an event to the batch. The values are in the order of the advertised schema's fields, and those past `count`
/// are absent. A number of another kind is taken if its field holds it exactly. They may point into the last message.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tamis_publish(
    client: Option<&mut CClient>,
    publication: Option<&mut CPublication>,
    values: *const CValue,
    count: usize,
) -> Status {
    guard(|| {
        let it = required(publication, "publication")?;
        // SAFETY: by the header's rules, the array is as long as `count` says, and values hold what their kinds say.
        unsafe { it.fill(values, count) }?;
        let event = it.builder.finish()?;
        CClient::with(client, |client| Ok(client.publish(&it.publication, event)?))
    })
}

/// Adds the deletion of a key to the batch. The values are as for `tamis_publish`, and only the key's are needed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tamis_delete(
    client: Option<&mut CClient>,
    publication: Option<&mut CPublication>,
    values: *const CValue,
    count: usize,
) -> Status {
    guard(|| {
        let it = required(publication, "publication")?;
        // SAFETY: by the header's rules, the array is as long as `count` says, and values hold what their kinds say.
        unsafe { it.fill(values, count) }?;
        let event = it.builder.finish_key()?;
        CClient::with(client, |client| Ok(client.delete(&it.publication, event)?))
    })
}

/// Tells the type's subscribers that the publisher's own source lost `count` events here, or with 0 an unknown number.
#[unsafe(no_mangle)]
pub extern "C" fn tamis_announce_gap(
    client: Option<&mut CClient>,
    publication: Option<&CPublication>,
    count: u64,
) -> Status {
    guard(|| {
        let publication = &required(publication, "publication")?.publication;
        CClient::with(client, |client| Ok(client.announce_gap(publication, (count > 0).then_some(count))?))
    })
}

/// Frees a publication, before or after its client is closed.
#[unsafe(no_mangle)]
pub extern "C" fn tamis_publication_free(publication: Option<Box<CPublication>>) {
    guarded_drop(publication)
}

/// Gives a source's next event this number, and those after it count up. One that no copy of the source sends is a gap.
#[unsafe(no_mangle)]
pub extern "C" fn tamis_set_number(client: Option<&mut CClient>, number: u64) -> Status {
    guard(|| CClient::with(client, |client| Ok(client.set_number(number)?)))
}

/// The same, but the numbers that are passed over stand for no event, and so are no gap.
#[unsafe(no_mangle)]
pub extern "C" fn tamis_skip_to_number(client: Option<&mut CClient>, number: u64) -> Status {
    guard(|| CClient::with(client, |client| Ok(client.skip_to_number(number)?)))
}

/// Sends the batch. It waits for as long as a `block` subscriber holds this publisher back.
#[unsafe(no_mangle)]
pub extern "C" fn tamis_flush(client: Option<&mut CClient>) -> Status {
    guard(|| CClient::with(client, |client| Ok(client.flush()?)))
}

/// Returns once the router has taken every event so far.
#[unsafe(no_mangle)]
pub extern "C" fn tamis_sync(client: Option<&mut CClient>) -> Status {
    guard(|| CClient::with(client, |client| Ok(client.sync()?)))
}

/// How many of a source's events the router had had already, as of the last `tamis_sync`.
#[unsafe(no_mangle)]
pub extern "C" fn tamis_repeats(client: Option<&mut CClient>, out: Option<&mut MaybeUninit<u64>>) -> Status {
    guard(|| {
        required(out, "out")?.write(required(client, "client")?.look(|client| client.repeats())?);
        Ok(())
    })
}
