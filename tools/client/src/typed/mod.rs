//! Users' structs as events.

mod values;

use std::sync::Arc;
use std::time::Duration;

pub use self::values::{FieldValue, Member};
use crate::connection::Session;
use crate::{
    Decimal, Error, Event, EventBuilder, Field, FieldId, FieldType, Publication, Schema, SchemaError,
};

/// A struct that is a type of event. It is derived, never written by hand.
///
/// ```
/// use tamis_client::{Decimal, EventType};
///
/// #[derive(EventType)]
/// #[tamis(name = "market.quote")] // by default the struct's name in snake case
/// struct Quote<'a> {
///     symbol: &'a str,
///     #[tamis(scale = 4)]
///     price: Decimal,
///     #[tamis(name = "size")]
///     shares: Option<u32>,
/// }
///
/// let fields: Vec<_> = Quote::schema()?.fields().iter().map(ToString::to_string).collect();
/// assert_eq!(fields, ["`symbol` (string)", "`price` (decimal(4))", "`size` (optional u32)"]);
/// # Ok::<(), tamis_client::SchemaError>(())
/// ```
///
/// `#[tamis(key)]` on members makes them the type's [key](Schema::with_key), and `#[tamis(expire = "10m")]` on the struct
/// gives that an expiry.
///
/// Each member is a [`FieldValue`], or an `Option` of one for an optional field. A [`Decimal`] needs its scale:
///
/// ```compile_fail,E0080
/// #[derive(tamis_client::EventType)]
/// struct Quote {
///     price: tamis_client::Decimal,
/// }
/// # <Quote as tamis_client::EventType>::schema();
/// ```
pub trait EventType<'a>: Sized {
    /// The type's name.
    const NAME: &'static str = Self::DEFINITION.name;

    #[doc(hidden)]
    const DEFINITION: &'static Definition;

    /// The type that has exactly the struct's members.
    fn schema() -> Result<Schema, SchemaError> {
        Self::DEFINITION
            .keyed(Schema::new(Self::NAME, Self::DEFINITION.fields.iter().map(FieldSpec::field).collect())?)
    }

    /// Reads an event of this type. The type may have more fields than the struct, and in any order, and
    /// may lack those that are `Option`s.
    #[inline]
    fn from_event(event: Event<'a>) -> Result<Self, Error> {
        if event.schema().name() != Self::NAME {
            return Err(other_type(event.schema(), Self::NAME));
        }
        Self::read(&Reader { event, definition: Self::DEFINITION })
    }

    /// A static of this struct's own. A constant would not do: each use may have another address.
    #[doc(hidden)]
    fn identity() -> &'static u8;

    #[doc(hidden)]
    fn read(from: &Reader<'a>) -> Result<Self, Error>;

    #[doc(hidden)]
    fn write(&self, to: &mut Writer) -> Result<(), Error>;
}

/// A struct's name and members, as the derive macro found them.
#[doc(hidden)]
pub struct Definition {
    pub name: &'static str,
    pub fields: &'static [FieldSpec],
    pub key: &'static [&'static str],
    pub expire_ms: Option<u64>,
}

impl Definition {
    fn keyed(&self, schema: Schema) -> Result<Schema, SchemaError> {
        schema.with_key(self.key, self.expire_ms.map(Duration::from_millis))
    }
}

/// One member.
#[doc(hidden)]
pub struct FieldSpec {
    name: &'static str,
    kind: FieldType,
    optional: bool,
}

impl FieldSpec {
    /// Runs in the compiler, so that these panics are compile errors.
    pub const fn of<'a, M: Member<'a>>(name: &'static str, scale: Option<u8>) -> Self {
        let kind = match (M::KIND, scale) {
            (FieldType::Decimal(_), Some(scale)) | (FieldType::Decimal(scale), None) => {
                assert!(
                    scale <= Decimal::MAX_SCALE,
                    "a decimal member needs #[tamis(scale = N)], with N from 0 to 18"
                );
                FieldType::Decimal(scale)
            }
            (_, Some(_)) => panic!("#[tamis(scale = N)] is only for a decimal member"),
            (kind, None) => kind,
        };
        Self { name, kind, optional: M::OPTIONAL }
    }

    fn field(&self) -> Field {
        if self.optional {
            Field::optional(self.name, self.kind)
        } else {
            Field::required(self.name, self.kind)
        }
    }
}

/// Reads one event's fields by the numbers of a struct's members.
#[doc(hidden)]
pub struct Reader<'a> {
    event: Event<'a>,
    definition: &'static Definition,
}

impl<'a> Reader<'a> {
    /// The `nth` member.
    #[inline]
    pub fn get<M: Member<'a>>(&self, nth: usize) -> Result<M, Error> {
        let (schema, member) = (self.event.schema(), &self.definition.fields[nth]);
        // Most often the struct is the type, or an earlier stage of it.
        let field = match schema.fields().get(nth) {
            Some(field) if field.name == member.name => Some(FieldId(nth as u16)),
            _ => schema.find(member.name),
        };
        M::from_member(field.and_then(|field| self.event.get(field))).ok_or_else(|| self.misfit(member))
    }

    #[cold]
    fn misfit(&self, member: &FieldSpec) -> Error {
        let (schema, wanted) = (self.event.schema(), member.field());
        let cause =
            match schema.find(member.name).map(|id| (schema.fields()[id.index()].kind, self.event.get(id))) {
                None => "the type has no such field".to_owned(),
                Some((_, None)) => "this event has no value for it, so make it an Option".to_owned(),
                Some((kind, Some(value))) => format!("the field is {kind}, and here {value:?}"),
            };
        Error::Misfit(format!("an event of `{}` cannot fill the member {wanted}: {cause}", schema.name()))
    }
}

#[cold]
fn other_type(schema: &Schema, wanted: &str) -> Error {
    Error::Misfit(format!("an event of `{}` cannot be read as `{wanted}`", schema.name()))
}

/// Builds events from one kind of struct.
#[doc(hidden)]
pub struct Writer {
    builder: EventBuilder,
    /// By member.
    fields: Vec<FieldId>,
}

impl Writer {
    /// Sets the field of the `nth` member.
    #[inline]
    pub fn put<'a, M: Member<'a>>(&mut self, nth: usize, member: &M) -> Result<(), Error> {
        let field = self.fields[nth];
        match member.to_member() {
            None => Ok(()),
            Some(Some(value)) => self.builder.set(field, value).map(drop).map_err(misfit),
            Some(None) => Err(misfit(format_args!(
                "the value is out of range for field {}",
                self.builder.schema().fields()[field.index()]
            ))),
        }
    }
}

#[cold]
fn misfit(cause: impl ToString) -> Error {
    Error::Misfit(cause.to_string())
}

/// The kinds of struct that a client has sent. There are as few as its program has.
#[derive(Default)]
pub(crate) struct Encoders(Vec<(&'static u8, Publication, Writer)>);

impl Encoders {
    #[inline]
    pub fn find<'a, T: EventType<'a>>(&self) -> Option<usize> {
        self.0.iter().position(|&(identity, ..)| std::ptr::eq(identity, T::identity()))
    }

    /// The type to advertise: the struct's own, or else the router's with the struct's new members appended.
    pub fn schema_for<'a, T: EventType<'a>>(declared: Option<Arc<Schema>>) -> Result<Arc<Schema>, Error> {
        let own = T::schema().map_err(misfit)?;
        let Some(declared) = declared else { return Ok(own.into()) };
        let refuse =
            |cause: String| Err(misfit(format_args!("the struct does not fit type `{}`: {cause}", T::NAME)));
        let (mut fields, mut filled) = (declared.fields().to_vec(), vec![]);
        for member in own.fields() {
            match declared.find(&member.name) {
                Some(id) if holds(&fields[id.index()], member) && !filled.contains(&id) => filled.push(id),
                Some(id) => {
                    return refuse(format!("it has {member}, and the type has {}", fields[id.index()]));
                }
                None if member.optional => fields.push(member.clone()),
                None => return refuse(format!("the type lacks {member}, and can only gain an Option")),
            }
        }
        match declared.iter().find(|(id, field)| !field.optional && !filled.contains(id)) {
            Some((_, field)) => refuse(format!("it lacks the required field {field}")),
            None => Ok(Schema::new(T::NAME, fields)
                .and_then(|it| T::DEFINITION.keyed(it))
                .map_err(misfit)?
                .into()),
        }
    }

    /// Takes the publication of the type that [`schema_for`](Self::schema_for) gave.
    pub fn add<'a, T: EventType<'a>>(&mut self, publication: Publication) -> usize {
        let schema = publication.schema().clone();
        let find = |member: &FieldSpec| schema.find(member.name).unwrap_or(FieldId(u16::MAX));
        let fields = T::DEFINITION.fields.iter().map(find).collect();
        self.0.push((T::identity(), publication, Writer { builder: EventBuilder::new(schema), fields }));
        self.0.len() - 1
    }

    #[inline]
    pub fn publish<'a, T: EventType<'a>>(
        &mut self,
        encoder: usize,
        event: &T,
        session: &mut Session,
    ) -> Result<(), Error> {
        let (publication, event) = self.encode(encoder, event)?;
        Ok(session.publish(publication, event)?)
    }

    pub fn delete<'a, T: EventType<'a>>(
        &mut self,
        encoder: usize,
        event: &T,
        session: &mut Session,
    ) -> Result<(), Error> {
        let (publication, event) = self.encode(encoder, event)?;
        Ok(session.delete(publication, event)?)
    }

    #[inline]
    fn encode<'a, T: EventType<'a>>(
        &mut self,
        encoder: usize,
        event: &T,
    ) -> Result<(&Publication, Event<'_>), Error> {
        let (_, publication, writer) = &mut self.0[encoder];
        writer.builder.clear();
        event.write(writer)?;
        Ok((publication, writer.builder.finish().map_err(misfit)?))
    }
}

/// Whether a field can take a member's values. Each number is checked as it is sent.
fn holds(field: &Field, member: &Field) -> bool {
    use FieldType::{Decimal, F64, I32, I64, U32, U64};
    field.kind == member.kind
        || matches!(
            (member.kind, field.kind),
            (I32 | I64 | U32 | U64, I32 | I64 | U32 | U64 | F64 | Decimal(_)) | (Decimal(_), Decimal(_))
        )
}
