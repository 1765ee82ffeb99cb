//! Comparisons of sums. In `bid > ask - :x` the constant goes to one side, and what is left is a derived key.

use super::keys::compared;
use super::{Bounds, Fit};
use crate::FieldType;
use crate::filter::boxes::Values;
use crate::filter::derived::{DerivedKey, Reading, SUM_ERROR};
use crate::filter::number::{Number, Operator};
use crate::filter::predicate::{FieldRef, Operand, Relation};
use crate::filter::sum::{Addend, Sum};

impl Bounds<'_> {
    /// None if it has nothing to say.
    pub(super) fn compare_sums(
        &mut self,
        left: &Operand,
        mut relation: Relation,
        right: &Operand,
    ) -> Option<Fit> {
        let mut sum = Sum::difference(left, right)?;
        if sum.addends.first()?.is_negative {
            sum.negate();
            relation = relation.mirrored();
        }
        let subject = sum.variable_part();
        if sum.addends.iter().all(Addend::is_exact_field)
            && let Some(root) = sum.exact_root()
            && let Some(fit) =
                self.compare_value(Reading::ExactSum, &subject, relation, &Operand::Number(root))
        {
            return Some(fit.and(self.rule_out_overflow(left)).and(self.rule_out_overflow(right)));
        }
        let (root, magnitude) = sum.float_root()?;
        let slack = 4.0 * SUM_ERROR * magnitude;
        let [low, high] = relation.passing(root - slack, root + slack)?;
        if sum.addends.len() == 1 {
            return self.span(&subject, [low, high]);
        }
        let sides =
            [(Reading::AboveSum, [low, f64::INFINITY]), (Reading::BelowSum, [f64::NEG_INFINITY, high])];
        for (reading, span) in sides.into_iter().filter(|(_, span)| span.iter().any(|end| end.is_finite())) {
            let key = self.adopt(DerivedKey::new(reading, &subject)?)?;
            self.span_of(key, span);
        }
        Some(Fit::Loose)
    }

    /// A sum of exact fields is unknown where its integers overflow, though its key is not.
    fn rule_out_overflow(&mut self, side: &Operand) -> Fit {
        let Operand::Arithmetic(first, steps) = side else { return Fit::Exact };
        if integer_span(side).is_ok() {
            return Fit::Exact;
        }
        let (field, constant, sign, is_first) = match (&**first, &steps[..]) {
            (Operand::Field(field), [(sign, Operand::Number(constant))]) => (*field, *constant, *sign, true),
            (Operand::Number(constant), [(sign, Operand::Field(field))]) => (*field, *constant, *sign, false),
            _ => return Fit::Loose,
        };
        let is_wide =
            matches!(field.kind, FieldType::U32 | FieldType::U64) || matches!(constant, Number::Wide(_));
        let (least, most) =
            (i128::from(i64::MIN), if is_wide { u64::MAX.into() } else { i128::from(i64::MAX) });
        let Some(constant) = constant.integer() else { return Fit::Loose };
        let [low, high] = match (sign, is_first) {
            (Operator::Add, _) => [least - constant, most - constant],
            (_, true) => [least + constant, most + constant],
            (_, false) => [constant - most, constant - least],
        };
        let bound = |relation, end| compared(field.kind, relation, &Operand::Number(Number::Wide(end)));
        let (values, _) = Values::intersect(&bound(Relation::AtLeast, low), &bound(Relation::AtMost, high));
        self.require(field, values, Fit::Exact)
    }
}

struct MayOverflow;

/// The least and the greatest that a sum of fields and constants can be, while it is an integer.
fn integer_span(sum: &Operand) -> Result<Option<[i128; 2]>, MayOverflow> {
    Ok(match sum {
        Operand::Number(number) => number.integer().map(|value| [value; 2]),
        Operand::Field(FieldRef { kind, .. }) => match kind {
            FieldType::I32 => Some([i32::MIN.into(), i32::MAX.into()]),
            FieldType::U32 => Some([0, u32::MAX.into()]),
            FieldType::I64 => Some([i64::MIN.into(), i64::MAX.into()]),
            FieldType::U64 => Some([0, u64::MAX.into()]),
            _ => None,
        },
        Operand::Arithmetic(first, steps) => {
            let mut span = integer_span(first)?;
            for (sign, right) in steps {
                span = span.zip(integer_span(right)?).map(|([a, b], [c, d])| match sign {
                    Operator::Add => [a + c, b + d],
                    _ => [a - d, b - c],
                });
                if span.iter().flatten().any(|&end| i64::try_from(end).is_err()) {
                    return Err(MayOverflow);
                }
            }
            span
        }
        _ => return Err(MayOverflow),
    })
}
