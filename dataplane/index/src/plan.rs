//! The planner: from a sample of a subtree's pieces, what kind of node its root should be.
//!
//! It never sees events. It takes them to lie where the filters do, and lets each piece of the
//! sample stand in for one. A split's *cost* is the share of the subtree's pieces that such an event
//! would still have to look at.

use crate::bitmap::Bitmap;
use crate::leaf::Leaf;
use crate::piece::{Piece, probes};
use crate::probe::{Probe, Span};
use crate::split::{BANDS, Guide, MAIN, REST, Split, cells};

/// The most pieces that a plan is made from.
pub const SAMPLE: usize = 200;

/// Going to one more child costs about as much as comparing this many slots.
const VISIT: f32 = 10.0;
/// The pieces that each cell of a new cut or hash should get.
const PER_CELL: usize = 12;
/// The most cells of a root, and of the nodes below it, which updates copy from cold memory.
const MOST_BITS: u32 = 8;
const INNER_BITS: u32 = 6;
/// A split that costs more than this is not worth a node.
const USEFUL: f32 = 0.8;
/// A split that costs more than this leaves room for a better kind of node.
const SHARP: f32 = 0.3;
/// The cap on replication: the copies that all cuts on a path may make of a typical piece.
const MOST_COPIES: f32 = 4.0;
/// The cuts on one path. This bounds the copies of any piece, however untypical.
const MOST_CUTS: u8 = 5;
/// Below this depth pieces are only spread, which ends the recursion whatever they are.
const MOST_DEPTH: u8 = 32;

/// What the path from the root has done to the pieces that come down it.
#[derive(Clone, Copy)]
pub struct Place {
    copies: f32,
    /// The fields that bands have bounded, modulo 32.
    banded: u32,
    depth: u8,
    cuts: u8,
    anchored: bool,
    owned: bool,
    /// Whether nothing above has chosen among many children.
    is_top: bool,
}

impl Place {
    pub const ROOT: Self =
        Self { copies: 1.0, banded: 0, depth: 0, cuts: 0, anchored: false, owned: false, is_top: true };

    pub fn is_anchored(self) -> bool {
        self.anchored
    }

    #[inline]
    pub fn below(mut self, split: Split, copies: f32, child: usize) -> Self {
        match split {
            // The new half of a move takes its place.
            Split::Moving => return self,
            Split::Cut { .. } if child != REST => {
                (self.copies, self.cuts) = (self.copies * copies, self.cuts + 1)
            }
            Split::Bands { probe } => self.banded |= 1 << (probe.field().0 % 32),
            Split::Anchor(_) => self.anchored |= child == MAIN,
            Split::Owner => self.owned |= child == MAIN,
            _ => {}
        }
        Self { depth: self.depth.wrapping_add(1), is_top: self.is_top && split.children() == 2, ..self }
    }
}

pub enum Plan {
    Leaf,
    Bitmap(Vec<Probe>),
    Fork(Fork),
}

/// A split, and what it is expected to do.
#[derive(Clone, Copy)]
pub struct Fork {
    pub split: Split,
    pub guide: Guide,
    pub copies: f32,
    pub cost: f32,
    /// For bands, the share of the pieces in the fullest.
    pub heaviest: f32,
}

impl Fork {
    /// A split that is not chosen for ruling pieces out.
    pub fn unjudged(split: Split) -> Self {
        Self { split, guide: Guide::NONE, copies: 1.0, cost: 1.0, heaviest: 1.0 }
    }

    /// Lower is better. A copy costs memory and slows every update, so it must buy a lot. A sharp hash
    /// is favoured: below it, cuts can suit the widths of one key's ranges.
    pub fn score(&self) -> f32 {
        let is_sharp_hash = matches!(self.split, Split::Hash { .. }) && self.cost < SHARP / 3.0;
        self.cost * self.copies * self.copies.sqrt() * if is_sharp_hash { 0.2 } else { 1.0 }
    }
}

/// The sample as one probe sees it.
struct Axis {
    probe: Probe,
    /// For each piece; none where it is unbounded.
    spans: Vec<Option<Span>>,
}

impl Axis {
    fn of(sample: &[Piece<'_>], probe: Probe) -> Self {
        Self { probe, spans: sample.iter().map(|piece| piece.span(probe)).collect() }
    }

    fn bounded(&self) -> impl Iterator<Item = Span> {
        self.spans.iter().flatten().copied()
    }
}

/// The key of the event that a span stands in for: its middle, or its only bound.
fn typical(span: Span) -> u64 {
    match span {
        Span::ALL => span.middle(),
        Span { low: 0, high } => high,
        Span { low, high: u64::MAX } => low,
        _ => span.middle(),
    }
}

pub struct Planner<'a> {
    sample: &'a [Piece<'a>],
    /// The pieces in the whole subtree.
    len: usize,
    place: Place,
    /// The probes worth judging, and how many are in use in all.
    axes: Vec<Axis>,
    probes_in_use: usize,
}

impl<'a> Planner<'a> {
    pub fn new(sample: &'a [Piece<'a>], len: usize, place: Place) -> Self {
        let used = probes(sample);
        let common = used.iter().take(Bitmap::MOST_FIELDS).map(|&(probe, _)| probe);
        let axes = place.anchored.then_some(Probe::ANCHOR).into_iter().chain(common);
        let axes = axes.map(|probe| Axis::of(sample, probe)).collect();
        Self { sample, len, place, axes, probes_in_use: used.len() }
    }

    pub fn plan(&self) -> Plan {
        let fits_leaf = self.len <= Leaf::CAPACITY;
        let spread = |by_interface| Fork::unjudged(Split::Spread { by_interface, salt: self.place.depth });
        if self.place.depth >= MOST_DEPTH {
            return if fits_leaf { Plan::Leaf } else { Plan::Fork(spread(false)) };
        }
        let keyed = self.best_keyed().filter(|fork| fork.cost < USEFUL);
        if let Some(sharp) =
            keyed.filter(|fork| fork.cost < SHARP && !matches!(fork.split, Split::Bands { .. }))
        {
            return Plan::Fork(sharp);
        }
        if fits_leaf {
            return keyed.map_or(Plan::Leaf, Plan::Fork);
        }
        if let Some(anchor) =
            self.anchor().filter(|anchor| keyed.is_none_or(|keyed| anchor.cost < keyed.cost))
        {
            return Plan::Fork(anchor);
        }
        let by_interface = || self.owner().unwrap_or(spread(true));
        if !self.place.owned && self.is_redundant() {
            return Plan::Fork(by_interface());
        }
        if let Some(probes) = self.wide_probes() {
            return Plan::Bitmap(probes);
        }
        let last_resort = || if self.place.owned { spread(false) } else { by_interface() };
        Plan::Fork(keyed.or_else(|| self.guard()).unwrap_or_else(last_resort))
    }

    /// What a split that is already in place costs now.
    pub fn judge(&self, split: Split, guide: &Guide) -> Fork {
        match split {
            Split::Cut { probe, .. } | Split::Hash { probe, .. } => {
                self.cells(&Axis::of(self.sample, probe), split)
            }
            Split::Bands { probe } => self.bands(&Axis::of(self.sample, probe), *guide),
            Split::Anchor(_) | Split::Owner => {
                let rest = self.sample.iter().filter(|&&piece| split.route(guide, piece).first() == REST);
                let rest = self.share(rest.count());
                Fork {
                    cost: if split == Split::Owner { rest.max(0.5) } else { rest },
                    ..Fork::unjudged(split)
                }
            }
            Split::Spread { .. } | Split::Moving => Fork::unjudged(split),
        }
    }

    fn share(&self, pieces: usize) -> f32 {
        pieces as f32 / self.sample.len() as f32
    }

    /// The cost of always visiting a rest that holds so many of the sample.
    fn rest_cost(&self, pieces: usize) -> f32 {
        if pieces == 0 { 0.0 } else { self.share(pieces) + VISIT / self.len as f32 }
    }

    /// The best cut, hash or bands.
    fn best_keyed(&self) -> Option<Fork> {
        let most_bits = if self.place.is_top { MOST_BITS } else { INNER_BITS };
        let bits = (self.len / PER_CELL).next_power_of_two().ilog2().clamp(2, most_bits) as u8;
        let mut best = None::<Fork>;
        for axis in &self.axes {
            let bounded = axis.bounded().count();
            if best.is_some_and(|best| {
                best.score().max(best.cost) <= self.rest_cost(self.sample.len() - bounded)
            }) {
                continue;
            }
            let mut offer = |fork: Fork| {
                if self.place.copies * fork.copies <= MOST_COPIES.max(self.place.copies)
                    && best.is_none_or(|best| fork.score() < best.score())
                {
                    best = Some(fork);
                }
            };
            let (probe, points) = (axis.probe, axis.bounded().filter(|span| span.is_point()).count());
            if 4 * points > bounded {
                offer(self.cells(axis, Split::Hash { probe, salt: self.place.depth, bits }));
            }
            // Open ranges fit no cell.
            let closed = axis.bounded().filter(|span| span.bounds().count() == 2).count();
            if points < bounded {
                if self.place.cuts < MOST_CUTS && 4 * closed > bounded {
                    shifts(axis, bits)
                        .for_each(|shift| offer(self.cells(axis, Split::Cut { probe, shift, bits })));
                }
                if self.len > Leaf::CAPACITY {
                    offer(self.bands(axis, quartiles(axis)));
                }
            }
        }
        best
    }

    /// Judges a cut or a hash by how often one piece's event lands in a cell with another piece.
    fn cells(&self, axis: &Axis, split: Split) -> Fork {
        let (mut pieces, mut events) = ([0_u8; 1 << MOST_BITS], [0_u8; 1 << MOST_BITS]);
        let (mut placed, mut copies) = (0, 0);
        for span in axis.bounded() {
            let (touched, event, bits) = match split {
                Split::Cut { shift, bits, .. } => (cells(span, shift, bits), typical(span) >> shift, bits),
                Split::Hash { salt, bits, .. } if span.is_point() => {
                    let cell = self.sample[0].hasher.cell(span.low, salt, bits) as u64;
                    (Some(cell..=cell), cell, bits)
                }
                _ => continue,
            };
            let Some(touched) = touched else { continue };
            let wrap = |cell: u64| (cell % (1 << bits)) as usize;
            for cell in touched {
                pieces[wrap(cell)] += 1;
                copies += 1;
            }
            events[wrap(event)] += 1;
            placed += 1;
        }
        let fan = split.children() - 1;
        let met: usize = (0..fan).map(|cell| usize::from(events[cell]) * usize::from(pieces[cell])).sum();
        // A small sample can by luck seem to do better than an even deal, which nothing does.
        let met = (self.share(met - placed) / placed.max(1) as f32).max(self.share(copies) / fan as f32);
        let rest = self.sample.len() - placed;
        let cost = met + self.rest_cost(rest) + VISIT / self.len as f32;
        Fork { copies: self.share(copies + rest), cost, ..Fork::unjudged(split) }
    }

    fn bands(&self, axis: &Axis, guide: Guide) -> Fork {
        let (mut pieces, mut events) = ([0; BANDS], [0; BANDS]);
        for span in axis.bounded() {
            pieces[guide.band(span)] += 1;
            let event = typical(span);
            (0..BANDS).for_each(|band| events[band] += usize::from(guide.hulls[band].contains(event)));
        }
        let (bounded, visit) = (pieces.iter().sum::<usize>(), VISIT / self.len as f32);
        let met: f32 = (0..BANDS).map(|band| events[band] as f32 * (self.share(pieces[band]) + visit)).sum();
        let cost = met / bounded.max(1) as f32 + self.rest_cost(self.sample.len() - bounded) + visit;
        let heaviest = self.share(pieces.into_iter().fold(0, usize::max));
        Fork { split: Split::Bands { probe: axis.probe }, guide, copies: 1.0, cost, heaviest }
    }

    /// An anchor node for the commonest source, where the pieces name many fields or substrings.
    fn anchor(&self) -> Option<Fork> {
        if self.place.anchored {
            return None;
        }
        let mut sources: Vec<_> = self.sample.iter().filter_map(|piece| Some(piece.anchor()?.0)).collect();
        sources.retain(|source| source.is_grams() || self.probes_in_use > Bitmap::MOST_FIELDS);
        sources.sort_unstable();
        let commonest = sources.chunk_by(PartialEq::eq).max_by_key(|run| run.len())?;
        let keys =
            || self.sample.iter().filter_map(|piece| piece.anchor()).filter(|(s, _)| *s == commonest[0]);
        let mut keys: Vec<_> = keys().map(|(_, key)| key).collect();
        keys.sort_unstable();
        let alike: usize = keys.chunk_by(PartialEq::eq).map(|run| run.len().pow(2)).sum();
        // Pieces that all name the same few fields gain nothing from being filed under one of them.
        let is_varied = commonest[0].is_grams() || alike * 2 * Bitmap::MOST_FIELDS < keys.len().pow(2);
        is_varied.then(|| self.judge(Split::Anchor(commonest[0]), &Guide::NONE))
    }

    /// An owner node for the interface that has half of the pieces, if one does.
    fn owner(&self) -> Option<Fork> {
        let mut interfaces: Vec<_> = self.sample.iter().map(|piece| piece.interface().0).collect();
        interfaces.sort_unstable();
        let owned = interfaces.chunk_by(PartialEq::eq).find(|run| 2 * run.len() >= interfaces.len())?;
        Some(Fork { guide: Guide { owner: owned[0], ..Guide::NONE }, ..Fork::unjudged(Split::Owner) })
    }

    /// Whether one piece's event lies in another piece.
    fn meets(&self, event: usize, piece: usize) -> bool {
        let both = |axis: &Axis| axis.spans[event].zip(axis.spans[piece]);
        self.axes.iter().filter_map(both).all(|(event, span)| span.contains(typical(event)))
    }

    /// Whether an event tends to match many pieces of each interface, when one would do.
    fn is_redundant(&self) -> bool {
        const MANY: usize = 16;
        let mut by_interface: Vec<_> = self.sample.iter().map(|piece| piece.interface()).zip(0..).collect();
        by_interface.sort_unstable();
        let (mut pairs, mut tried, mut met) = (0, 0, 0);
        for own in by_interface.chunk_by(|a, b| a.0 == b.0) {
            pairs += own.len() * (own.len() - 1);
            for (nth, &(_, event)) in own.iter().enumerate() {
                for &(_, piece) in own[nth + 1..].iter().take(8) {
                    (tried, met) = (tried + 1, met + usize::from(self.meets(event, piece)));
                }
            }
        }
        met >= 4 && pairs * met / tried * self.len >= MANY * self.sample.len().pow(2)
    }

    /// The probes for a bitmap, if the pieces fit one, most have ranges in several fields, and an
    /// event matches few: each match costs a visit to its rule.
    fn wide_probes(&self) -> Option<Vec<Probe>> {
        let is_common =
            |axis: &&Axis| 4 * axis.bounded().filter(|span| !span.is_point()).count() > 3 * self.sample.len();
        let probes: Vec<_> = self.axes.iter().filter(is_common).map(|axis| axis.probe).collect();
        let met = || (1..self.sample.len()).filter(|&nth| self.meets(nth, nth / 2)).count();
        (self.len <= Bitmap::CAPACITY && probes.len() >= 4 && 20 * met() < self.sample.len())
            .then_some(probes)
    }

    /// Bands that do nothing for the events which the pieces wait for, but turn others away. They
    /// serve better than a spread while the pieces differ at all, and once more to bound each field.
    fn guard(&self) -> Option<Fork> {
        let divides = |axis: &Axis, guide: &Guide| {
            let band = |span: &Option<Span>| span.map(|span| guide.band(span));
            axis.spans.iter().any(|span| band(span) != band(&axis.spans[0]))
        };
        let is_new = |axis: &Axis| self.place.banded & 1 << (axis.probe.field().0 % 32) == 0;
        let bounding = self.axes.iter().filter(|axis| axis.bounded().any(|span| span != Span::ALL));
        let useful = bounding
            .map(|axis| (axis, quartiles(axis)))
            .filter(|(axis, guide)| is_new(axis) || divides(axis, guide));
        let (axis, guide) = useful.min_by_key(|(axis, _)| !is_new(axis))?;
        Some(self.bands(axis, guide))
    }
}

/// The shifts worth trying for a cut: those near the typical width, and those at which the cells
/// just hold most keys without wrapping.
fn shifts(axis: &Axis, bits: u8) -> impl Iterator<Item = u8> + use<> {
    let quantile =
        |values: &mut [u64], tenths: usize| *values.select_nth_unstable(values.len() * tenths / 10).1;
    let length = |value: u64| u64::BITS - value.leading_zeros();
    let mut values: Vec<_> = axis.bounded().map(|span| span.high - span.low).collect();
    let fine = length(quantile(&mut values, 5)).saturating_sub(1);
    values.clear();
    values.extend(axis.bounded().map(typical));
    let coarse = length(quantile(&mut values, 9) - quantile(&mut values, 1)).saturating_sub(bits.into());
    let far = (coarse.saturating_sub(2)..=coarse).filter(move |&shift| shift > fine + 4);
    (fine..=fine + 4).chain(far).filter(|&shift| shift < u64::BITS).map(|shift| shift as u8)
}

/// Bands of about equal size. A middle that many pieces share gets a band to itself.
fn quartiles(axis: &Axis) -> Guide {
    let mut middles: Vec<_> = axis.bounded().map(Span::middle).collect();
    middles.sort_unstable();
    let mut guide = Guide::NONE;
    let mut least = 0;
    for (nth, pivot) in (1..).zip(&mut guide.pivots) {
        *pivot = middles[nth * middles.len() / BANDS].max(least);
        least = pivot.saturating_add(1);
    }
    axis.bounded().for_each(|span| guide.widen(span));
    guide
}
