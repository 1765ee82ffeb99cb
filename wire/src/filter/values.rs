//! The algebra of one field's [`Values`]: membership, covering, union and intersection.
//!
//! The constructors give each set of values its simplest form.

use std::slice;

use memchr::memmem;

use super::boxes::{Text, Values};

/// The first string after `text`.
pub fn successor(text: &[u8]) -> Text {
    text.iter().copied().chain([0]).collect()
}

/// The first string after all that start with `prefix`, if there is one.
pub fn after_prefix(prefix: &[u8]) -> Option<Text> {
    let last = prefix.iter().rposition(|&byte| byte != u8::MAX)?;
    Some(prefix[..last].iter().copied().chain([prefix[last] + 1]).collect())
}

impl Values {
    /// The keys from `low` to `high`, both included.
    pub fn range(low: u64, high: u64) -> Self {
        match (low, high) {
            (0, u64::MAX) => Self::Any,
            _ if low > high => Self::Nothing,
            _ => Self::Range { low, high },
        }
    }

    /// These keys, which ascend.
    pub fn keys(keys: Vec<u64>) -> Self {
        match keys[..] {
            [] => Self::Nothing,
            [key] => Self::Range { low: key, high: key },
            _ => Self::Keys(keys.into()),
        }
    }

    /// A range less some keys, which ascend.
    pub fn range_except(mut low: u64, mut high: u64, mut except: Vec<u64>) -> Self {
        except.retain(|key| (low..=high).contains(key));
        let mut inner = &except[..];
        while let [first, rest @ ..] = inner
            && *first == low
        {
            if low == high {
                return Self::Nothing;
            }
            (low, inner) = (low + 1, rest);
        }
        while let [rest @ .., last] = inner
            && *last == high
        {
            (high, inner) = (high - 1, rest);
        }
        if inner.is_empty() {
            Self::range(low, high)
        } else {
            Self::RangeExcept { low, high, except: inner.into() }
        }
    }

    /// These strings, which ascend.
    pub fn texts(texts: Vec<Text>) -> Self {
        if texts.is_empty() { Self::Nothing } else { Self::Texts(texts.into()) }
    }

    /// Every string but these, which ascend.
    pub fn texts_except(texts: Vec<Text>) -> Self {
        if texts.is_empty() { Self::Any } else { Self::TextsExcept(texts.into()) }
    }

    /// The strings from `low` up to, and without, `high`.
    pub fn text_range(low: Text, high: Option<Text>) -> Self {
        match &high {
            None if low.is_empty() => Self::Any,
            Some(high) if *high <= low => Self::Nothing,
            Some(high) if high.strip_suffix(&[0]) == Some(&low) => Self::Texts([low].into()),
            _ => Self::TextRange { low, high },
        }
    }

    /// Whether a fixed-width value with this key passes.
    #[inline]
    pub fn has_key(&self, key: u64) -> bool {
        match self {
            Self::Any => true,
            Self::Range { low, high } => (*low..=*high).contains(&key),
            Self::Keys(keys) => keys.binary_search(&key).is_ok(),
            Self::RangeExcept { low, high, except } => {
                (*low..=*high).contains(&key) && except.binary_search(&key).is_err()
            }
            _ => false,
        }
    }

    /// Whether this string passes.
    #[inline]
    pub fn has_text(&self, text: &[u8]) -> bool {
        let is_among = |texts: &[Text]| texts.binary_search_by(|member| member[..].cmp(text)).is_ok();
        match self {
            Self::Any => true,
            Self::Texts(texts) => is_among(texts),
            Self::TextsExcept(texts) => !is_among(texts),
            Self::TextRange { low, high } => {
                **low <= *text && high.as_ref().is_none_or(|high| *text < **high)
            }
            Self::Suffix(suffix) => text.ends_with(suffix),
            Self::Substring(part) => memmem::find(text, part).is_some(),
            _ => false,
        }
    }

    /// The keys, if they are given one by one: a set, or a range of one.
    #[inline]
    pub fn listed_keys(&self) -> Option<&[u64]> {
        match self {
            Self::Range { low, high } if low == high => Some(slice::from_ref(low)),
            Self::Keys(keys) => Some(keys),
            _ => None,
        }
    }

    /// The lowest and the highest key of a range or a set.
    #[inline]
    pub fn key_span(&self) -> Option<(u64, u64)> {
        match self {
            Self::Range { low, high } | Self::RangeExcept { low, high, .. } => Some((*low, *high)),
            Self::Keys(keys) => Some((*keys.first()?, *keys.last()?)),
            _ => None,
        }
    }

    /// Whether every value of `other` is one of these. A yes is always right; a no may be wrong
    /// where the two say the same in different ways, as a set that fills a range of strings.
    pub fn covers(&self, other: &Self) -> bool {
        if let Some(keys) = other.listed_keys() {
            return match self {
                Self::Any | Self::Range { .. } => {
                    [keys.first(), keys.last()].iter().flatten().all(|&&key| self.has_key(key))
                }
                _ => keys.iter().all(|&key| self.has_key(key)),
            };
        }
        match (self, other) {
            (Self::Any, _) | (_, Self::Nothing) => true,
            (_, Self::Texts(texts)) => texts.iter().all(|text| self.has_text(text)),
            (Self::Range { low, high }, _) => {
                other.key_span().is_some_and(|span| *low <= span.0 && span.1 <= *high)
            }
            (Self::RangeExcept { low, high, except }, _) => other.key_span().is_some_and(|span| {
                *low <= span.0
                    && span.1 <= *high
                    && !within(except, span).iter().any(|&key| other.has_key(key))
            }),
            (Self::Keys(keys), Self::Range { low, high }) => {
                within(keys, (*low, *high)).len() as u64 > high - low
            }
            (
                Self::TextsExcept(except),
                Self::TextsExcept(_) | Self::TextRange { .. } | Self::Suffix(_) | Self::Substring(_),
            ) => !except.iter().any(|text| other.has_text(text)),
            (Self::TextRange { low, high }, Self::TextRange { low: inner_low, high: inner_high }) => {
                low <= inner_low && higher(high, inner_high) == high
            }
            (Self::Suffix(_), Self::Suffix(text))
            | (Self::Substring(_), Self::Suffix(text) | Self::Substring(text)) => self.has_text(text),
            _ => false,
        }
    }

    /// Values that cover both: the union of two sets, and otherwise the range that spans them.
    #[must_use]
    pub fn lub(&self, other: &Self) -> Self {
        if self.covers(other) {
            return self.clone();
        }
        if other.covers(self) {
            return other.clone();
        }
        if let (Some(a), Some(b)) = (self.listed_keys(), other.listed_keys()) {
            return Self::keys(union(a, b));
        }
        if let (Some(a), Some(b)) = (self.key_span(), other.key_span()) {
            let mut except = union(self.excepted_keys(), other.excepted_keys());
            except.retain(|&key| !self.has_key(key) && !other.has_key(key));
            return Self::range_except(a.0.min(b.0), a.1.max(b.1), except);
        }
        match (self, other) {
            (Self::Texts(a), Self::Texts(b)) => Self::texts(union(a, b)),
            (Self::TextsExcept(except), rest) | (rest, Self::TextsExcept(except)) => {
                Self::texts_except(except.iter().filter(|text| !rest.has_text(text)).cloned().collect())
            }
            _ => match (self.text_span(), other.text_span()) {
                (Some(a), Some(b)) => Self::text_range(a.0.min(b.0), higher(&a.1, &b.1).clone()),
                _ => Self::Any,
            },
        }
    }

    /// Values that cover what both have, and whether they are no more than that.
    pub fn intersect(&self, other: &Self) -> (Self, bool) {
        let values = match (self, other) {
            (Self::Nothing, _) | (_, Self::Nothing) => Self::Nothing,
            (Self::Any, rest) | (rest, Self::Any) => rest.clone(),
            (Self::Keys(keys), rest) | (rest, Self::Keys(keys)) => {
                Self::keys(keys.iter().copied().filter(|&key| rest.has_key(key)).collect())
            }
            (Self::Texts(texts), rest) | (rest, Self::Texts(texts)) => {
                Self::texts(texts.iter().filter(|text| rest.has_text(text)).cloned().collect())
            }
            (Self::TextsExcept(a), Self::TextsExcept(b)) => Self::texts_except(union(a, b)),
            (Self::TextRange { low, high }, Self::TextRange { low: other_low, high: other_high }) => {
                Self::text_range(low.max(other_low).clone(), high.iter().chain(other_high).min().cloned())
            }
            _ if let (Some(a), Some(b)) = (self.key_span(), other.key_span()) => Self::range_except(
                a.0.max(b.0),
                a.1.min(b.1),
                union(self.excepted_keys(), other.excepted_keys()),
            ),
            (Self::TextsExcept(_), _) | (_, Self::TextRange { .. }) => {
                return (other.clone(), self.covers(other));
            }
            _ => return (self.clone(), other.covers(self)),
        };
        (values, true)
    }

    /// Whether the values are given one by one, so that the [`lub`](Self::lub) of two is their union.
    pub(super) fn is_listed(&self) -> bool {
        matches!(self, Self::Nothing | Self::Texts(_)) || self.listed_keys().is_some()
    }

    /// About how many 8-byte words the values take.
    pub fn weight(&self) -> usize {
        let of_text = |text: &Text| 1 + text.len() / 8;
        match self {
            Self::Nothing | Self::Any | Self::Range { .. } => 1,
            Self::Keys(keys) | Self::RangeExcept { except: keys, .. } => 1 + keys.len(),
            Self::Texts(texts) | Self::TextsExcept(texts) => texts.iter().map(of_text).sum(),
            Self::TextRange { low, high } => of_text(low) + high.as_ref().map_or(0, of_text),
            Self::Suffix(text) | Self::Substring(text) => of_text(text),
        }
    }

    fn excepted_keys(&self) -> &[u64] {
        if let Self::RangeExcept { except, .. } = self { except } else { &[] }
    }

    fn text_span(&self) -> Option<(Text, Option<Text>)> {
        match self {
            Self::Texts(texts) => Some((texts.first()?.clone(), Some(successor(texts.last()?)))),
            Self::TextRange { low, high } => Some((low.clone(), high.clone())),
            _ => None,
        }
    }
}

/// The higher of two upper bounds, where none is highest.
fn higher<'a>(a: &'a Option<Text>, b: &'a Option<Text>) -> &'a Option<Text> {
    if a.is_none() || (b.is_some() && a >= b) { a } else { b }
}

fn within(keys: &[u64], (low, high): (u64, u64)) -> &[u64] {
    let keys = &keys[keys.partition_point(|&key| key < low)..];
    &keys[..keys.partition_point(|&key| key <= high)]
}

/// The stable sort finds the two ascending runs, and merges them in one pass.
fn union<T: Ord + Clone>(a: &[T], b: &[T]) -> Vec<T> {
    let mut all = [a, b].concat();
    all.sort();
    all.dedup();
    all
}
