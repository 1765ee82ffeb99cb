//! What one test, such as a comparison or a `LIKE`, says about single fields and derived keys.

mod keys;
mod shapes;
mod sums;

pub(super) use self::keys::{compared, listed};
use self::keys::{like, matching, spanned, unlike};
use super::boxes::{Condition, FilterBox, Values};
use super::derived::{DerivedKey, MAX_WEIGHT, Reading};
use super::grade::Grade;
use super::predicate::{FieldRef, List, Operand, Predicate, Relation};
use super::sum::Sum;
use crate::{FieldId, FieldType};

/// The most derived keys of one filter.
const MAX_KEYS: usize = 16;

/// How well some conditions stand for a test.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Fit {
    Exact,
    /// They let more through.
    Loose,
    /// No event passes the test, so there are none.
    Never,
}

impl Fit {
    /// For two tests that must both pass.
    fn and(self, other: Self) -> Self {
        self.max(other)
    }
}

/// What holds whenever all tests of a conjunction pass.
pub(super) struct Bounds<'a> {
    pub conditions: Vec<Condition>,
    /// An event also lies in some box of each of these.
    pub choices: Vec<Vec<FilterBox>>,
    /// The derived keys of the whole filter.
    keys: &'a mut Vec<DerivedKey>,
}

impl<'a> Bounds<'a> {
    pub fn new(keys: &'a mut Vec<DerivedKey>) -> Self {
        Self { conditions: vec![], choices: vec![], keys }
    }

    /// Adds what holds whenever `test` comes out as `wanted`. Kept apart, so that its large frame is not part
    /// of the recursion over a filter.
    #[inline(never)]
    pub fn constrain(&mut self, test: &Predicate, wanted: bool) -> Fit {
        let signed = |relation: Relation| if wanted { relation } else { relation.negated() };
        let (subject, fit) = match test {
            Predicate::Constant(truth) => {
                return if *truth == Some(wanted) { Fit::Exact } else { Fit::Never };
            }
            Predicate::Compare(Operand::Null, ..) | Predicate::Compare(.., Operand::Null) => {
                return Fit::Never;
            }
            Predicate::Compare(left, relation, right) if left.is_fixed() => {
                (right, self.compare(right, signed(relation.mirrored()), left))
            }
            Predicate::Compare(left, relation, right) => match self.compare(left, signed(*relation), right) {
                Some(fit) => return fit,
                None => {
                    self.require_fields(right);
                    (left, None)
                }
            },
            Predicate::In(_, list) if list.sorted.is_empty() && list.others.is_empty() => {
                return if wanted { Fit::Never } else { Fit::Exact };
            }
            Predicate::In(subject, list) => (subject, self.among(subject, list, wanted)),
            Predicate::Like(subject, pattern) => {
                (subject, self.text(subject, if wanted { like(pattern) } else { unlike(pattern) }))
            }
            Predicate::Regexp(subject, regexp) if wanted => {
                (subject, self.text(subject, (matching(regexp), Fit::Loose)))
            }
            Predicate::InNetwork(address, network) if wanted => (address, self.in_network(address, *network)),
            Predicate::Regexp(subject, _) | Predicate::InNetwork(subject, _) => (subject, None),
            Predicate::Within(position, area) if wanted => {
                (&position[0], self.extents(position.each_ref(), area.extents()))
            }
            Predicate::IsNull(Operand::Field(field)) if !wanted => {
                return self.require(*field, Values::Any, Fit::Exact);
            }
            Predicate::IsNull(Operand::Field(FieldRef { nullable: false, .. })) => return Fit::Never,
            Predicate::IsNull(Operand::Field(field)) => {
                self.conditions.push(Condition { field: field.id, absent: true, values: Values::Nothing });
                return Fit::Exact;
            }
            Predicate::IsNull(subject) if !wanted => (subject, None),
            _ => return Fit::Loose,
        };
        fit.unwrap_or_else(|| {
            self.require_fields(subject);
            Fit::Loose
        })
    }

    /// `left` is no constant. Here and below, none says that only the residual can tell.
    fn compare(&mut self, left: &Operand, relation: Relation, right: &Operand) -> Option<Fit> {
        if matches!(left, Operand::Field(_)) && right.is_fixed() {
            return self.compare_value(Reading::Value, left, relation, right);
        }
        if let (Relation::Less | Relation::AtMost, Operand::Number(limit)) = (relation, right)
            && let Some(fit) = self.near(left, relation, *limit)
        {
            return Some(fit);
        }
        if left.weight() > MAX_WEIGHT || (!right.is_fixed() && right.weight() > MAX_WEIGHT) {
            return None;
        }
        // A constant that stayed in the key would make it this filter's alone.
        if !right.is_fixed() || Sum::of(left).is_some_and(|sum| !sum.constants.is_empty()) {
            return self.compare_sums(left, relation, right);
        }
        self.compare_value(Reading::Value, left, relation, right)
    }

    fn compare_value(
        &mut self,
        reading: Reading,
        subject: &Operand,
        relation: Relation,
        constant: &Operand,
    ) -> Option<Fit> {
        if let Operand::Field(field) = *subject {
            return Some(self.require(field, compared(field.kind, relation, constant), Fit::Exact));
        }
        let key = DerivedKey::new(reading, subject)?;
        if tells_apart(&key, constant) {
            let key = self.adopt(key)?;
            return Some(self.require(key, compared(key.kind, relation, constant), Fit::Exact));
        }
        let Operand::Number(number) = constant else { return None };
        let span = relation.passing(number.to_float(), number.to_float())?;
        let key = self.adopt(key)?;
        Some(self.span_of(key, span))
    }

    fn among(&mut self, subject: &Operand, list: &List, wanted: bool) -> Option<Fit> {
        if !list.others.iter().all(|item| matches!(item, Operand::Null)) {
            return None;
        }
        if let Operand::Field(field) = *subject {
            return Some(self.require(field, listed(field.kind, list, wanted), Fit::Exact));
        }
        let key = DerivedKey::new(Reading::Value, subject)?;
        if !list.sorted.iter().all(|item| tells_apart(&key, item)) {
            return None;
        }
        let key = self.adopt(key)?;
        Some(self.require(key, listed(key.kind, list, wanted), Fit::Exact))
    }

    fn text(&mut self, subject: &Operand, (values, fit): (Values, Fit)) -> Option<Fit> {
        if fit == Fit::Loose && values == Values::Any {
            return None;
        }
        let subject = self.subject(subject)?;
        Some(self.require(subject, values, fit))
    }

    /// A number lies between two floats.
    fn span(&mut self, subject: &Operand, span: [f64; 2]) -> Option<Fit> {
        let subject = self.subject(subject)?;
        Some(self.span_of(subject, span))
    }

    fn span_of(&mut self, field: FieldRef, span: [f64; 2]) -> Fit {
        self.require(field, spanned(field.kind, span), Fit::Loose)
    }

    /// An operand as a field, or else as a derived key.
    fn subject(&mut self, operand: &Operand) -> Option<FieldRef> {
        match *operand {
            Operand::Field(field) => Some(field),
            _ => self.adopt(DerivedKey::new(Reading::Value, operand)?),
        }
    }

    /// Gives a key its place among the filter's, if there is room.
    fn adopt(&mut self, key: DerivedKey) -> Option<FieldRef> {
        let (kind, nth) =
            (key.kind(), self.keys.iter().position(|known| *known == key).unwrap_or(self.keys.len()));
        if nth == self.keys.len() && nth < MAX_KEYS {
            self.keys.push(key);
        }
        (nth < MAX_KEYS).then_some(FieldRef { id: FieldId::derived(nth), kind, nullable: true })
    }

    fn require(&mut self, field: FieldRef, values: Values, fit: Fit) -> Fit {
        match values {
            Values::Nothing => return Fit::Never,
            Values::Any if !field.nullable => {}
            values => self.conditions.push(Condition { field: field.id, absent: false, values }),
        }
        fit
    }

    /// Arithmetic is known only if all its fields are present.
    fn require_fields(&mut self, operand: &Operand) {
        match operand {
            Operand::Field(field) => _ = self.require(*field, Values::Any, Fit::Loose),
            Operand::Arithmetic(first, steps) => {
                self.require_fields(first);
                for (_, operand) in steps {
                    self.require_fields(operand);
                }
            }
            _ => {}
        }
    }
}

/// Whether values on either side of a constant, and the constant itself, never share a key.
fn tells_apart(key: &DerivedKey, constant: &Operand) -> bool {
    let Operand::Number(number) = constant else { return true };
    match key.kind() {
        FieldType::F64 => !key.is_rounded() && number.grade() == Grade::Float,
        FieldType::Bool | FieldType::U64 => true,
        kind => number.to_float().abs() * 10_f64.powi(Grade::of(kind).scale().unwrap_or(0).into()) < 9.2e18,
    }
}
