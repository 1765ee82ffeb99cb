//! The boxes around circles, polygons and networks.

use super::keys::spanned;
use super::{Bounds, Fit};
use crate::filter::boxes::{Condition, FilterBox, Values};
use crate::filter::derived::{DerivedKey, MAX_WEIGHT, Reading};
use crate::filter::functions::Function;
use crate::filter::functions::address::Network;
use crate::filter::functions::place::Extent;
use crate::filter::normal::meet;
use crate::filter::number::Number;
use crate::filter::predicate::{FieldRef, Operand, Relation};
use crate::filter::region::{Ellipse, distance_from};
use crate::filter::sum::Sum;
use crate::key;

impl Bounds<'_> {
    /// For a subject that is the distance from some centre, and is less than a limit or no greater.
    pub(super) fn near(&mut self, subject: &Operand, relation: Relation, limit: Number) -> Option<Fit> {
        if let Some((position, centre)) = distance_from(subject) {
            return self
                .extents(position, [Extent::around(centre, limit.to_float().clamp(0.0, 1e8))].into_iter());
        }
        if let Operand::Call(Function::Abs, arguments) = subject
            && let [offset] = &arguments[..]
            && offset.weight() <= MAX_WEIGHT
            && Sum::of(offset).is_some_and(|sum| !sum.constants.is_empty())
            && limit.to_float().abs() < 1e18
        {
            let below = self.compare_sums(offset, relation, &Operand::Number(limit))?;
            let above = self.compare_sums(offset, relation.mirrored(), &Operand::Number(limit.negated()));
            return Some(below.and(above.unwrap_or(Fit::Loose)));
        }
        let ellipse = Ellipse::of(subject, limit.to_float()).filter(|ellipse| !ellipse.is_centred())?;
        Some(
            ellipse
                .axes
                .iter()
                .fold(Fit::Loose, |fit, axis| fit.and(self.span_of(axis.field, ellipse.span(axis)))),
        )
    }

    /// A latitude and a longitude lie in one of some extents.
    pub(super) fn extents(
        &mut self,
        position: [&Operand; 2],
        extents: impl Iterator<Item = Extent>,
    ) -> Option<Fit> {
        let (lat, lon) = (self.subject(position[0])?, self.subject(position[1])?);
        let on = |field: FieldRef, span| Condition {
            field: field.id,
            absent: false,
            values: spanned(field.kind, span),
        };
        let boxes = extents.flat_map(|extent| {
            let conditions = move |longitudes| vec![on(lat, extent.lat), on(lon, longitudes)];
            extent
                .longitudes()
                .into_iter()
                .filter_map(move |longitudes| meet(conditions(longitudes), &mut true))
        });
        let mut boxes: Vec<FilterBox> = boxes.collect();
        match &mut boxes[..] {
            [] => return Some(Fit::Never),
            [only] => self.conditions.append(&mut only.conditions),
            _ => self.choices.push(boxes),
        }
        Some(Fit::Loose)
    }

    pub(super) fn in_network(&mut self, address: &Operand, network: Network) -> Option<Fit> {
        let [first, last] = network.ends();
        let mut require = |part: Function, low: u64, high: u64| {
            let key =
                self.adopt(DerivedKey::new(Reading::Value, &Operand::Call(part, vec![address.clone()]))?)?;
            Some(self.require(key, Values::range(low, high), Fit::Exact))
        };
        if network.is_ipv4() {
            return require(Function::Ipv4, key::of_signed(first as i64), key::of_signed(last as i64));
        }
        let fit = require(Function::Ipv6High, (first >> 64) as u64, (last >> 64) as u64)?;
        match (first as u64, last as u64) {
            (0, u64::MAX) => Some(fit),
            (low, high) => require(Function::Ipv6Low, low, high),
        }
    }
}
