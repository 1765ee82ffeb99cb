//! An operand taken apart at its `+` and `-`, so that its constants can go to the other side of a comparison.

use super::grade::Grade;
use super::number::{Number, Operator, Ratio};
use super::predicate::{FieldRef, Operand};

/// This bounds both the rounding of floats and the size of exact fractions.
const MAX_PARTS: usize = 8;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Addend {
    /// Not a constant, and not a sum.
    pub operand: Operand,
    pub is_negative: bool,
}

impl Addend {
    pub fn field(&self) -> Option<FieldRef> {
        if let Operand::Field(field) = self.operand { Some(field) } else { None }
    }

    pub fn is_exact_field(&self) -> bool {
        self.field().is_some_and(|field| Grade::of(field.kind).scale().is_some())
    }
}

#[derive(Default)]
pub(super) struct Sum {
    pub addends: Vec<Addend>,
    /// Each with whether it is negative.
    pub constants: Vec<(Number, bool)>,
}

impl Sum {
    /// None if the operand is no number, or has too many parts.
    pub fn of(operand: &Operand) -> Option<Self> {
        let mut sum = Self::default();
        sum.add(operand, false).map(|()| sum)
    }

    /// `left − right`, with its addends in an order that does not depend on how they were written.
    pub fn difference(left: &Operand, right: &Operand) -> Option<Self> {
        let mut sum = Self::of(left)?;
        sum.add(right, true)?;
        sum.addends.sort_by_key(|addend| std::cmp::Reverse(addend.field().map(|field| field.id)));
        Some(sum)
    }

    pub fn negate(&mut self) {
        self.addends.iter_mut().for_each(|addend| addend.is_negative ^= true);
        self.constants.iter_mut().for_each(|(_, is_negative)| *is_negative ^= true);
    }

    /// The addends as one operand, as the type check would build it. The first must not be negative.
    pub fn variable_part(&self) -> Operand {
        let sign = |addend: &Addend| if addend.is_negative { Operator::Subtract } else { Operator::Add };
        let rest = self.addends[1..].iter().map(|addend| (sign(addend), addend.operand.clone()));
        match self.addends[0].operand.clone() {
            only if self.addends.len() == 1 => only,
            Operand::Arithmetic(first, steps) => {
                Operand::Arithmetic(first, steps.into_iter().chain(rest).collect())
            }
            first => Operand::Arithmetic(Box::new(first), rest.collect()),
        }
    }

    /// What the addends come to where the sum is zero, if the constants are exact and of a size that no
    /// fraction in the sum overflows.
    pub fn exact_root(&self) -> Option<Number> {
        self.constants.iter().try_fold(
            Number::Ratio(Ratio { numerator: 0, denominator: 1 }),
            |root, &(constant, is_negative)| {
                let is_modest = constant.grade().scale()? <= 18 && constant.to_float().abs() < 1.8e19;
                root.apply(if is_negative { Operator::Add } else { Operator::Subtract }, constant)
                    .filter(|_| is_modest)
            },
        )
    }

    /// The same in floats, and the size of the constants, on which its error depends. Both are finite.
    pub fn float_root(&self) -> Option<(f64, f64)> {
        let values = self
            .constants
            .iter()
            .map(|&(it, is_negative)| if is_negative { it.to_float() } else { -it.to_float() });
        let magnitude: f64 = values.clone().map(f64::abs).sum();
        (magnitude < 1e300).then(|| (values.sum(), magnitude))
    }

    fn add(&mut self, operand: &Operand, is_negative: bool) -> Option<()> {
        let Operand::Arithmetic(first, steps) = operand else {
            return self.push(operand.clone(), is_negative);
        };
        let (head, tail) =
            steps.split_at(steps.iter().rposition(|step| !step.0.is_additive()).map_or(0, |at| at + 1));
        match head {
            [] => self.add(first, is_negative)?,
            _ => self.push(Operand::Arithmetic(first.clone(), head.to_vec()), is_negative)?,
        }
        tail.iter()
            .try_for_each(|(sign, operand)| self.add(operand, is_negative != (*sign == Operator::Subtract)))
    }

    fn push(&mut self, operand: Operand, is_negative: bool) -> Option<()> {
        match operand {
            Operand::Number(number) => self.constants.push((number, is_negative)),
            _ if operand.is_fixed()
                || operand.grade() == Grade::Text
                || operand.disguised_type().is_some() =>
            {
                return None;
            }
            _ => self.addends.push(Addend { operand, is_negative }),
        }
        (self.addends.len() + self.constants.len() <= MAX_PARTS).then_some(())
    }
}
