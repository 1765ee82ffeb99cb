//! Internal. The normal form: a disjunction of boxes, each with a residual test where it needs one.
//!
//! Multiplying `AND` out over `OR` can take exponential room, so it is paid for from an allowance
//! in proportion to the filter's length. What cannot be paid for stays behind as a residual.

use std::sync::Arc;

use super::bounds::{Bounds, Fit};
use super::boxes::{Condition, FilterBox};
use super::derived::DerivedKey;
use super::predicate::Predicate;
use super::region::Region;
use super::{Filter, FilterError, Params, shortcut};
use crate::{Event, Schema};

const ALLOWANCE_PER_WORD: usize = 16;
/// Past this many words, each further one earns less: all boxes are indexed while other clients wait.
const GENEROUS_WORDS: usize = 8 << 10;
const ALLOWANCE_PER_FURTHER_WORD: usize = 3;
const BASE_ALLOWANCE: usize = 1024;

/// A disjunction. Without terms it matches nothing.
#[derive(Clone, Debug, Default)]
pub struct NormalForm {
    /// Terms may overlap.
    pub terms: Vec<Term>,
    /// What their boxes mean by each [`FieldId::derived`](crate::FieldId::derived).
    pub keys: Arc<[DerivedKey]>,
}

/// Matches an event that passes both its box and its residual.
#[derive(Clone, Debug)]
pub struct Term {
    /// What single fields and derived keys must hold.
    pub bounds: FilterBox,
    /// What the box could not say.
    pub residual: Option<Arc<Filter>>,
}

impl NormalForm {
    /// What [`Filter::compile_within`] and [`Filter::normalize`] give together, and mostly sooner.
    pub fn compile(
        schema: &Schema,
        text: &str,
        params: &Params,
        max_nesting: usize,
    ) -> Result<Self, FilterError> {
        match shortcut::one_box(schema, text, params) {
            Some(bounds) => Ok(Self::of_box(bounds)),
            None => Ok(Filter::compile_within(schema, text, params, max_nesting)?.normalize()),
        }
    }

    /// One box, on the type's own fields.
    pub fn of_box(bounds: FilterBox) -> Self {
        Self { terms: vec![Term { bounds, residual: None }], keys: Arc::default() }
    }

    /// Whether any term matches.
    pub fn matches(&self, event: &Event<'_>) -> bool {
        self.terms.iter().any(|term| term.matches(&self.keys, event))
    }
}

impl Term {
    /// Whether the box and the residual both pass.
    pub fn matches(&self, keys: &[DerivedKey], event: &Event<'_>) -> bool {
        self.bounds.matches_with(keys, event)
            && self.residual.as_ref().is_none_or(|residual| residual.matches(event))
    }
}

/// That a predicate comes out true, or that it comes out false. Unknown is neither, and so De
/// Morgan's laws carry `NOT` down to the tests.
#[derive(Clone, Copy)]
struct Claim<'a> {
    predicate: &'a Predicate,
    wanted: bool,
}

/// The boxes of one conjunction, and the claims that they only cover.
#[derive(Default)]
struct Alternative<'a> {
    boxes: Vec<FilterBox>,
    residue: Vec<Claim<'a>>,
}

struct Allowance(usize);

pub(super) fn normalize(predicate: &Predicate) -> NormalForm {
    let words = predicate.weight();
    let further = words.saturating_sub(GENEROUS_WORDS);
    let mut allowance = Allowance(
        BASE_ALLOWANCE + ALLOWANCE_PER_WORD * (words - further) + ALLOWANCE_PER_FURTHER_WORD * further,
    );
    let (mut terms, mut keys) = (vec![], vec![]);
    for Alternative { boxes, residue } in
        disjunction(Claim { predicate, wanted: true }, &mut allowance, &mut keys)
    {
        let residual = (!residue.is_empty()).then(|| {
            Arc::new(Filter::new(Predicate::all(residue.into_iter().map(Claim::to_predicate).collect())))
        });
        terms.reserve(boxes.len());
        terms.extend(boxes.into_iter().map(|bounds| Term { bounds, residual: residual.clone() }));
    }
    NormalForm { terms, keys: if keys.is_empty() { Arc::default() } else { keys.into() } }
}

fn disjunction<'a>(
    claim: Claim<'a>,
    allowance: &mut Allowance,
    keys: &mut Vec<DerivedKey>,
) -> Vec<Alternative<'a>> {
    let mut alternatives = vec![];
    claim.split(false, &mut |part| alternatives.push(conjunction(part, allowance, keys)));
    if alternatives.len() > 1 {
        gather_sets(&mut alternatives);
    }
    alternatives
}

/// Makes one set of `a = 1 OR a = 2 OR a IS NULL`.
fn gather_sets(alternatives: &mut Vec<Alternative<'_>>) {
    let is_set = |alternative: &mut Alternative<'_>| match &alternative.boxes[..] {
        [FilterBox { conditions }] if alternative.residue.is_empty() => {
            matches!(&conditions[..], [condition] if condition.values.is_listed())
        }
        _ => false,
    };
    let mut sets: Vec<_> = alternatives
        .extract_if(.., is_set)
        .flat_map(|set| set.boxes)
        .flat_map(|set| set.conditions)
        .collect();
    combine_by_field(&mut sets, &mut Condition::lub);
    let boxes = sets.into_iter().map(|set| FilterBox { conditions: vec![set] }).collect();
    alternatives.push(Alternative { boxes, residue: vec![] });
}

fn conjunction<'a>(
    claim: Claim<'a>,
    allowance: &mut Allowance,
    keys: &mut Vec<DerivedKey>,
) -> Alternative<'a> {
    let (mut bounds, mut choices, mut residue, mut possible) = (Bounds::new(keys), vec![], vec![], true);
    claim.split(true, &mut |part| match part.predicate {
        Predicate::All(_) | Predicate::Any(_) => choices.push(part),
        test => match bounds.constrain(test, part.wanted) {
            Fit::Exact => {}
            Fit::Loose => residue.push(part),
            Fit::Never => possible = false,
        },
    });
    let (mut exact, Bounds { conditions, choices: covers, .. }) = (true, bounds);
    let Some(first) = meet(conditions, &mut exact).filter(|_| possible) else {
        return Alternative::default();
    };
    let mut product = Product { boxes: vec![first], weight: None };
    for options in covers {
        product.multiply(options, allowance, &mut exact);
    }
    for choice in choices {
        let alternatives = disjunction(choice, allowance, keys);
        let is_said = alternatives.iter().all(|alternative| alternative.residue.is_empty());
        let options = alternatives.into_iter().flat_map(|alternative| alternative.boxes).collect();
        let is_multiplied_out = product.multiply(options, allowance, &mut exact);
        if !(is_said && is_multiplied_out) {
            residue.push(choice);
        }
    }
    let mut boxes = product.boxes;
    if !exact {
        residue = vec![claim];
    }
    // An event may pass every box, and have the residual evaluated for each.
    if boxes.len() > 1
        && !allowance.pay(boxes.len() * residue.iter().map(|part| part.predicate.weight()).sum::<usize>())
    {
        (boxes, residue) = (hull(&boxes), vec![claim]);
    }
    Alternative { boxes, residue }
}

/// The boxes of a conjunction, as far as it has been multiplied out.
struct Product {
    boxes: Vec<FilterBox>,
    weight: Option<usize>,
}

impl Product {
    /// Multiplies by a disjunction if that can be paid for, and says so. Otherwise it tries its hull.
    fn multiply(&mut self, mut options: Vec<FilterBox>, allowance: &mut Allowance, exact: &mut bool) -> bool {
        let held = *self.weight.get_or_insert_with(|| weight(&self.boxes));
        let cost = |options: &[FilterBox]| held * options.len() + weight(options) * self.boxes.len();
        let is_paid = allowance.pay(cost(&options));
        if !is_paid {
            options = hull(&options);
            if !allowance.pay(cost(&options)) {
                return false;
            }
        }
        let pair = |a: &FilterBox, b: &FilterBox| [&a.conditions[..], &b.conditions].concat();
        let pairs = self.boxes.iter().flat_map(|a| options.iter().map(move |b| pair(a, b)));
        *self =
            Self { boxes: pairs.filter_map(|conditions| meet(conditions, exact)).collect(), weight: None };
        is_paid
    }
}

/// The box of some conditions, unless they contradict each other. It clears `exact` if it only covers them.
pub(super) fn meet(mut conditions: Vec<Condition>, exact: &mut bool) -> Option<FilterBox> {
    combine_by_field(&mut conditions, &mut |a, b| {
        let (values, is_exact) = a.values.intersect(&b.values);
        *exact &= is_exact;
        Condition { field: a.field, absent: a.absent && b.absent, values }
    });
    conditions.retain(|condition| !condition.passes_all());
    (!conditions.iter().any(Condition::passes_none)).then_some(FilterBox { conditions })
}

/// One box that covers all of `boxes`, or none if they are none.
fn hull(boxes: &[FilterBox]) -> Vec<FilterBox> {
    if boxes.is_empty() { vec![] } else { vec![fold_halves(boxes, &mut FilterBox::lub)] }
}

/// Leaves one condition per field, by ascending field.
fn combine_by_field(
    conditions: &mut Vec<Condition>,
    combine: &mut impl FnMut(&Condition, &Condition) -> Condition,
) {
    conditions.sort_by_key(|condition| condition.field);
    if conditions.windows(2).any(|pair| pair[0].field == pair[1].field) {
        let groups = conditions.chunk_by(|a, b| a.field == b.field);
        *conditions = groups.map(|group| fold_halves(group, combine)).collect();
    }
}

/// Folding from one end would copy a growing set once per item.
fn fold_halves<T: Clone>(items: &[T], combine: &mut impl FnMut(&T, &T) -> T) -> T {
    match items {
        [only] => only.clone(),
        [a, b] => combine(a, b),
        _ => {
            let (left, right) = items.split_at(items.len() / 2);
            let (left, right) = (fold_halves(left, combine), fold_halves(right, combine));
            combine(&left, &right)
        }
    }
}

fn weight(boxes: &[FilterBox]) -> usize {
    boxes.iter().map(FilterBox::weight).sum()
}

impl<'a> Claim<'a> {
    /// Visits the parts that must all hold, or of which one must.
    fn split(self, into_conjuncts: bool, visit: &mut dyn FnMut(Self)) {
        let Self { predicate, wanted } = self;
        let parts = match predicate {
            Predicate::Not(predicate) => {
                return Self { predicate, wanted: !wanted }.split(into_conjuncts, visit);
            }
            Predicate::All(parts) if wanted == into_conjuncts => parts,
            Predicate::Any(parts) if wanted != into_conjuncts => parts,
            _ => return visit(self),
        };
        for predicate in parts {
            Self { predicate, wanted }.split(into_conjuncts, visit);
        }
    }

    /// As one of the parts of a residual, which must all be true.
    fn to_predicate(self) -> Predicate {
        let test = if self.wanted {
            self.predicate.clone()
        } else {
            Predicate::Not(Box::new(self.predicate.clone()))
        };
        match Region::of(self.predicate, self.wanted) {
            Some(region) => Predicate::InRegion(region, Box::new(test)),
            None => test,
        }
    }
}

impl Allowance {
    fn pay(&mut self, cost: usize) -> bool {
        self.0.checked_sub(cost).map(|left| self.0 = left).is_some()
    }
}
