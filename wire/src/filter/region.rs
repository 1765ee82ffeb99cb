//! Circles, polygons and half-planes, recognized in a filter. They give the boxes around them, and a quick test
//! for the events in those boxes that reads little memory.

use super::derived::SUM_ERROR;
use super::functions::Function;
use super::functions::place::{RADIUS_METRES, Ring, Side, is_position};
use super::grade::Grade;
use super::number::Operator;
use super::predicate::{FieldRef, Operand, Predicate, Relation, float};
use super::sum::{Addend, Sum};
use crate::{Event, FieldId, FieldType};

/// A written-out circle is looked for only in so many words.
const MAX_WEIGHT: usize = 64;

/// `(x - :a) * (x - :a) + (y - :b) * (y - :b) < :r * :r`, in any number of fields and with any weights.
pub(super) struct Ellipse {
    pub axes: Vec<Axis>,
    /// The root of the sum is certainly too small to fail below the first, and too large to pass above the second.
    radii: [f64; 2],
    may_overflow: bool,
}

pub(super) struct Axis {
    pub field: FieldRef,
    centre: f64,
    weight: f64,
}

impl Ellipse {
    /// The one that `subject` is less than `limit`, or no greater, in.
    pub fn of(subject: &Operand, limit: f64) -> Option<Self> {
        let (squares, radius) = match subject {
            Operand::Call(Function::Sqrt, squares) => (squares.first()?, limit),
            _ => (subject, limit.sqrt()),
        };
        if !(0.0..1e100).contains(&radius) || squares.weight() > MAX_WEIGHT {
            return None;
        }
        let squares = Sum::of(squares).filter(|sum| sum.constants.is_empty())?.addends;
        let axes = squares.iter().map(|square| Axis::of(&square.operand).filter(|_| !square.is_negative));
        let axes: Vec<_> = axes.collect::<Option<_>>()?;
        let error = axes.iter().map(|axis| SUM_ERROR * axis.centre.abs() * axis.weight.sqrt()).sum::<f64>();
        // Squares of less than the last term are lost to underflow.
        let slack = error + 1e-12 * radius + 1e-140;
        let may_overflow = squares.iter().zip(&axes).any(|(square, axis)| match square.operand.grade() {
            _ if Grade::of(axis.field.kind) == Grade::Float => false,
            _ if axis.weight != 1.0 || axis.centre.abs() > 1e15 || square.operand.weight() > 4 => true,
            grade => grade
                .scale()
                .is_none_or(|scale| radius.max(1.0).powi(2) * 10_f64.powi(scale.max(19).into()) > 1e37),
        });
        Some(Self { axes, radii: [(radius - slack).max(0.0), radius + slack], may_overflow })
    }

    /// Whether it is round the origin. Then it is one of a family with a derived key.
    pub fn is_centred(&self) -> bool {
        self.axes.iter().all(|axis| axis.centre == 0.0)
    }

    /// Covers the values that it has on one of its axes.
    pub fn span(&self, axis: &Axis) -> [f64; 2] {
        let reach = self.radii[1] / axis.weight.sqrt();
        [axis.centre - reach, axis.centre + reach]
    }
}

impl Axis {
    /// A product of some constants and two of the same `field ± constant`.
    fn of(square: &Operand) -> Option<Self> {
        let mut parts = vec![];
        factors(square.clone(), &mut parts);
        let constant =
            |part: &Operand| if let Operand::Number(it) = part { Some(it.to_float()) } else { None };
        let weights: Vec<_> = parts.iter().filter_map(constant).collect();
        parts.retain(|part| constant(part).is_none());
        let [first, second] = &parts[..] else { return None };
        let offset = Sum::of(first).filter(|sum| first == second && sum.constants.len() <= 1)?;
        let [addend] = &offset.addends[..] else { return None };
        let (root, _) = offset.float_root().filter(|&(_, magnitude)| magnitude < 1e100)?;
        let is_modest = weights.len() <= 2 && weights.iter().all(|weight| (1e-9..1e9).contains(weight));
        let centre = if addend.is_negative { -root } else { root };
        is_modest.then_some(Self { field: addend.field()?, centre, weight: weights.iter().product() })
    }
}

fn factors(operand: Operand, out: &mut Vec<Operand>) {
    match operand {
        Operand::Arithmetic(first, mut steps) => {
            match steps.pop_if(|(operator, _)| *operator == Operator::Multiply) {
                Some((_, last)) => {
                    factors(if steps.is_empty() { *first } else { Operand::Arithmetic(first, steps) }, out);
                    factors(last, out);
                }
                None => out.push(Operand::Arithmetic(first, steps)),
            }
        }
        _ => out.push(operand),
    }
}

/// The operands of a `distance` that vary, and the constant position from which it is measured.
pub(super) fn distance_from(subject: &Operand) -> Option<([&Operand; 2], [f64; 2])> {
    let Operand::Call(Function::Distance, arguments) = subject else { return None };
    match &arguments[..] {
        [lat, lon, Operand::Number(north), Operand::Number(east)]
        | [Operand::Number(north), Operand::Number(east), lat, lon] => {
            Some(([lat, lon], [north.to_float(), east.to_float()]))
        }
        _ => None,
    }
}

/// A test of two fields that settles nearly every event.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Region {
    fields: [FieldId; 2],
    shape: Shape,
}

/// `limits` are those of a measure that grows with the distance. Between the two it is too close to call.
#[derive(Clone, Debug, PartialEq)]
enum Shape {
    Ellipse {
        centre: [f64; 2],
        weights: [f64; 2],
        limits: [f64; 2],
    },
    /// The measure is the haversine.
    Cap {
        centre: [f64; 2],
        cosine: f64,
        limits: [f64; 2],
    },
    Polygon(Ring),
    /// The sum of the two floats, each with its sign, is less than `root`. The constants that made that had
    /// this `magnitude`.
    HalfPlane {
        signs: [f64; 2],
        root: f64,
        magnitude: f64,
    },
}

impl Region {
    /// The one in which `test` comes out as `wanted`.
    pub fn of(test: &Predicate, wanted: bool) -> Option<Self> {
        let fields = |pair: [&Operand; 2]| match pair {
            [Operand::Field(first), Operand::Field(second)] => Some([first.id, second.id]),
            _ => None,
        };
        let signed = |relation: Relation| if wanted { relation } else { relation.negated() };
        let (subject, relation, limit) = match test {
            Predicate::Within(position, area) if wanted => {
                let shape = Shape::Polygon(area.only_ring()?.clone());
                return Some(Self { fields: fields(position.each_ref())?, shape });
            }
            Predicate::Compare(left, relation, right)
                if let Some(region) = Self::half_plane(left, signed(*relation), right) =>
            {
                return Some(region);
            }
            Predicate::Compare(subject, relation, Operand::Number(limit)) => (subject, *relation, limit),
            Predicate::Compare(Operand::Number(limit), relation, subject) => {
                (subject, relation.mirrored(), limit)
            }
            _ => return None,
        };
        let (relation, limit) = (signed(relation), limit.to_float());
        if !matches!(relation, Relation::Less | Relation::AtMost) {
            return None;
        }
        if let Some((position, centre)) = distance_from(subject) {
            // A millimetre is far more than the error of either formula, up to a quarter of the way round.
            let haversine = |metres: f64| (metres.max(0.0) / RADIUS_METRES / 2.0).sin().powi(2);
            let limits = [limit - 1e-3, limit + 1e-3].map(haversine);
            let shape = Shape::Cap { centre, cosine: centre[0].to_radians().cos(), limits };
            return (0.0..1e7).contains(&limit).then_some(Self { fields: fields(position)?, shape });
        }
        let Ellipse { axes, radii, may_overflow: false } = Ellipse::of(subject, limit)? else { return None };
        let [x, y] = &axes[..] else { return None };
        let limits = radii.map(|radius| radius * radius);
        let shape = Shape::Ellipse { centre: [x.centre, y.centre], weights: [x.weight, y.weight], limits };
        Some(Self { fields: [x.field.id, y.field.id], shape })
    }

    /// `bid > ask - :x`, of floats.
    fn half_plane(left: &Operand, relation: Relation, right: &Operand) -> Option<Self> {
        let mut sum =
            (left.weight() + right.weight() <= MAX_WEIGHT).then(|| Sum::difference(left, right))??;
        match relation {
            Relation::Less | Relation::AtMost => {}
            Relation::Greater | Relation::AtLeast => sum.negate(),
            Relation::Equal | Relation::NotEqual => return None,
        }
        let ([a, b], (root, magnitude)) = (sum.addends.as_array()?, sum.float_root()?);
        let field = |addend: &Addend| {
            addend.field().filter(|field| field.kind == FieldType::F64).map(|field| field.id)
        };
        let signs = [a, b].map(|addend| if addend.is_negative { -1.0 } else { 1.0 });
        Some(Self { fields: [field(a)?, field(b)?], shape: Shape::HalfPlane { signs, root, magnitude } })
    }

    /// A polygon's corners.
    #[inline]
    pub fn corners(&self) -> Option<&[[f64; 2]]> {
        if let Shape::Polygon(ring) = &self.shape { Some(&ring.corners) } else { None }
    }

    /// Whether the event is in it; none where only the filter's own words can tell.
    #[inline]
    pub fn holds(&self, event: &Event<'_>) -> Option<bool> {
        let (first, second) = (float(event, self.fields[0])?, float(event, self.fields[1])?);
        let (measure, [inner, outer]) = match &self.shape {
            Shape::Ellipse { centre, weights, limits } => (
                weights[0] * (first - centre[0]).powi(2) + weights[1] * (second - centre[1]).powi(2),
                *limits,
            ),
            Shape::HalfPlane { signs, root, magnitude } => {
                // Beyond this the filter's own sums might overflow.
                let magnitude = Some(magnitude + first.abs() + second.abs()).filter(|&sum| sum < 1e300)?;
                (signs[0] * first + signs[1] * second - root, [-SUM_ERROR * magnitude, SUM_ERROR * magnitude])
            }
            _ if !is_position(first, second) => return None,
            Shape::Cap { centre, cosine, limits } => {
                let haversine = |degrees: f64| (degrees.to_radians() / 2.0).sin().powi(2);
                let across = cosine * first.to_radians().cos() * haversine(second - centre[1]);
                (haversine(first - centre[0]) + across, *limits)
            }
            Shape::Polygon(ring) => return Some(ring.side(first, second) != Side::Outside),
        };
        (measure < inner || measure > outer).then_some(measure < inner)
    }
}
