//! The value of a `json` field: checking it, and finding a part of it. Nothing is built, so only an escape allocates.

use std::fmt;

use serde::de::{Deserialize, DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

/// How deep the lists and objects of a `json` field may nest.
pub const MAX_DEPTH: usize = 32;

/// One step of a path.
#[derive(Clone, Copy)]
pub(crate) enum Step<'a> {
    Member(&'a [u8]),
    Item(usize),
}

/// Checks that a text is one JSON value, within the limit on depth.
pub fn check(json: &str) -> Result<(), serde_json::Error> {
    let mut from = serde_json::Deserializer::from_str(json);
    Skip(MAX_DEPTH).deserialize(&mut from).and_then(|()| from.end())
}

/// The text of the value at the end of a path. Of two members with one name the first counts, as in SQLite.
pub(crate) fn find<'a, 'p>(json: &'a str, path: impl Iterator<Item = Step<'p>> + Clone) -> Option<&'a str> {
    Follow(path).deserialize(&mut serde_json::Deserializer::from_str(json)).ok()?
}

/// Visits the text of each item of a list, or of each member of an object. Any other value is its own only item.
pub(crate) fn for_each_item<'a>(json: &'a str, mut visit: impl FnMut(&'a str)) {
    if json.starts_with(['[', '{']) {
        _ = serde_json::Deserializer::from_str(json).deserialize_any(Items(visit));
    } else {
        visit(json);
    }
}

/// The visits of a value that is no list and no object, all with one result.
macro_rules! scalars {
    ($result:expr) => {
        scalars!($result; visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);

        fn visit_unit<E>(self) -> Result<Self::Value, E> {
            Ok($result)
        }

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("any value")
        }
    };
    ($result:expr; $($visit:ident: $kind:ty),*) => {$(
        fn $visit<E>(self, _: $kind) -> Result<Self::Value, E> {
            Ok($result)
        }
    )*};
}

/// Passes over a value with up to so many levels.
#[derive(Clone, Copy)]
struct Skip(usize);

impl Skip {
    fn deeper<E: Error>(self) -> Result<Self, E> {
        self.0
            .checked_sub(1)
            .map(Self)
            .ok_or_else(|| E::custom(format_args!("it nests more than {MAX_DEPTH} deep")))
    }
}

impl<'a> DeserializeSeed<'a> for Skip {
    type Value = ();

    fn deserialize<D: Deserializer<'a>>(self, from: D) -> Result<(), D::Error> {
        from.deserialize_any(self)
    }
}

impl<'a> Visitor<'a> for Skip {
    type Value = ();

    scalars!(());

    fn visit_seq<A: SeqAccess<'a>>(self, mut items: A) -> Result<(), A::Error> {
        let inner = self.deeper()?;
        while items.next_element_seed(inner)?.is_some() {}
        Ok(())
    }

    fn visit_map<A: MapAccess<'a>>(self, mut members: A) -> Result<(), A::Error> {
        let inner = self.deeper()?;
        while members.next_entry_seed(inner, inner)?.is_some() {}
        Ok(())
    }
}

/// Reads a value as far as the rest of a path leads into it.
struct Follow<P>(P);

impl<'a, 'p, P: Iterator<Item = Step<'p>> + Clone> DeserializeSeed<'a> for Follow<P> {
    type Value = Option<&'a str>;

    fn deserialize<D: Deserializer<'a>>(self, from: D) -> Result<Self::Value, D::Error> {
        match self.0.clone().next() {
            None => <&RawValue>::deserialize(from).map(|value| Some(value.get())),
            Some(_) => from.deserialize_any(self),
        }
    }
}

impl<'a, 'p, P: Iterator<Item = Step<'p>> + Clone> Visitor<'a> for Follow<P> {
    type Value = Option<&'a str>;

    scalars!(None);

    fn visit_seq<A: SeqAccess<'a>>(mut self, mut items: A) -> Result<Self::Value, A::Error> {
        let mut found = None;
        if let Some(Step::Item(index)) = self.0.next() {
            let mut passed = 0;
            while passed < index && items.next_element_seed(Skip(MAX_DEPTH))?.is_some() {
                passed += 1;
            }
            found = items.next_element_seed(self)?.flatten();
        }
        Skip(MAX_DEPTH).visit_seq(items).map(|()| found)
    }

    fn visit_map<A: MapAccess<'a>>(mut self, mut members: A) -> Result<Self::Value, A::Error> {
        let mut found = None;
        if let Some(Step::Member(name)) = self.0.next() {
            while let Some(is_named) = members.next_key_seed(Named(name))? {
                if is_named {
                    found = members.next_value_seed(self)?;
                    break;
                }
                members.next_value_seed(Skip(MAX_DEPTH))?;
            }
        }
        Skip(MAX_DEPTH).visit_map(members).map(|()| found)
    }
}

/// Tells whether a member has this name.
struct Named<'p>(&'p [u8]);

impl<'a> DeserializeSeed<'a> for Named<'_> {
    type Value = bool;

    fn deserialize<D: Deserializer<'a>>(self, from: D) -> Result<bool, D::Error> {
        from.deserialize_str(self)
    }
}

impl Visitor<'_> for Named<'_> {
    type Value = bool;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a name")
    }

    fn visit_str<E>(self, name: &str) -> Result<bool, E> {
        Ok(name.as_bytes() == self.0)
    }
}

struct Items<F>(F);

impl<'a, F: FnMut(&'a str)> Visitor<'a> for Items<F> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list or an object")
    }

    fn visit_seq<A: SeqAccess<'a>>(mut self, mut items: A) -> Result<(), A::Error> {
        while let Some(item) = items.next_element::<&RawValue>()? {
            self.0(item.get());
        }
        Ok(())
    }

    fn visit_map<A: MapAccess<'a>>(mut self, mut members: A) -> Result<(), A::Error> {
        while members.next_key_seed(Skip(0))?.is_some() {
            self.0(members.next_value::<&RawValue>()?.get());
        }
        Ok(())
    }
}
