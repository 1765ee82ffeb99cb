//! Covering: a piece whose events all reach its interface through another piece stays out of the tree
//! until that one goes.
//!
//! Hidden pieces hang in a forest under those in the tree. Each piece hides only a few directly, and
//! those keep their own, so a removal has few to bring back and a snapshot never waits for them.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use crate::node::Node;
use crate::piece::{Part, Piece, PieceId};
use crate::plan::Place;
use crate::probe::{GOLDEN, pair};
use crate::tree::{Editor, landing};

/// The most pieces that one hides directly.
const MOST_HIDDEN: usize = 32;
/// The most members of its family that a piece is compared with.
const MOST_KIN: usize = 24;

/// The maps are B-trees because those never stop to rehash.
#[derive(Default)]
pub struct Covers {
    cover_of: BTreeMap<PieceId, PieceId>,
    /// The same pairs, with the cover first.
    hidden_by: BTreeSet<(PieceId, PieceId)>,
    /// The tree's pieces that have a [`family`].
    families: BTreeSet<(u64, PieceId)>,
    /// A bit for each rule that may hide or be hidden. Most do neither, and need no look-up.
    involved: Vec<u64>,
}

impl Covers {
    pub fn hidden(&self) -> usize {
        self.cover_of.len()
    }

    /// An estimate, as B-trees are about two thirds full.
    pub fn bytes(&self) -> usize {
        (2 * self.cover_of.len() + self.families.len()) * size_of::<(PieceId, PieceId)>() * 3 / 2
    }

    /// Hides a piece, or else puts it into the tree and hides what it covers there.
    pub fn place<'a>(&mut self, editor: &mut Editor<'a>, root: &mut Node, piece: Piece<'a>) {
        let (family, mut near) = (family(piece), vec![]);
        if let Some(family) = family {
            near.extend(self.families.range(all_of(family)).rev().take(MOST_KIN).map(|&(_, id)| id));
        }
        if let Some(leaf) = landing(root, piece) {
            leaf.relatives(piece, &mut near);
        }
        let pieces = editor.pieces;
        let near =
            || near.iter().map(|&id| pieces.get(id)).filter(|other| other.interface() == piece.interface());
        if let Some(cover) = near().find(|other| other.covers(piece) && self.has_room(other.id)) {
            return self.hide(piece.id, cover.id);
        }
        editor.insert(root, piece, Place::ROOT);
        self.families.extend(family.map(|family| (family, piece.id)));
        for other in near().filter(|&other| piece.covers(other) && !other.rule.is_gradual()) {
            if self.has_room(piece.id) && self.take_out(editor, root, other) {
                self.hide(other.id, piece.id);
            }
        }
    }

    /// Forgets a piece, wherever it is, and finds a new place for those that it hid.
    pub fn withdraw<'a>(&mut self, editor: &mut Editor<'a>, root: &mut Node, piece: Piece<'a>) {
        if !self.is_involved(piece.id) {
            self.take_out(editor, root, piece);
            return;
        }
        match self.cover_of.remove(&piece.id) {
            Some(cover) => _ = self.hidden_by.remove(&(cover, piece.id)),
            None => _ = self.take_out(editor, root, piece),
        }
        // Newest first: then the oldest, which tend to go next, have the least to hand on.
        while let Some(&(_, orphan)) = self.hidden_by.range(all_of(piece.id)).next_back() {
            self.hidden_by.remove(&(piece.id, orphan));
            self.cover_of.remove(&orphan);
            self.place(editor, root, editor.pieces.get(orphan));
        }
    }

    /// Says whether the piece was in the tree.
    fn take_out<'a>(&mut self, editor: &mut Editor<'a>, root: &mut Node, piece: Piece<'a>) -> bool {
        if let Some(family) = family(piece) {
            self.families.remove(&(family, piece.id));
        }
        editor.remove(root, piece)
    }

    fn has_room(&self, cover: PieceId) -> bool {
        self.hidden_by.range(all_of(cover)).nth(MOST_HIDDEN - 1).is_none()
    }

    fn hide(&mut self, piece: PieceId, cover: PieceId) {
        self.cover_of.insert(piece, cover);
        self.hidden_by.insert((cover, piece));
        for rule in [piece.rule as usize, cover.rule as usize] {
            self.involved.resize(self.involved.len().max(rule / 64 + 1), 0);
            self.involved[rule / 64] |= 1 << (rule % 64);
        }
    }

    fn is_involved(&self, PieceId { rule, .. }: PieceId) -> bool {
        self.involved.get(rule as usize / 64).is_some_and(|bits| bits & 1 << (rule % 64) != 0)
    }

    /// Notes that all of a rule's pieces are withdrawn.
    pub fn forget(&mut self, rule: u32) {
        if let Some(bits) = self.involved.get_mut(rule as usize / 64) {
            *bits &= !(1 << (rule % 64));
        }
    }
}

fn all_of<K: Copy>(key: K) -> RangeInclusive<(K, PieceId)> {
    (key, PieceId::MIN)..=(key, PieceId::MAX)
}

/// Thresholds cover one another readily, yet lie in different leaves. So those that share an
/// interface and their equalities are listed together, under this hash. Other pieces have no family,
/// and are compared only within their leaf.
fn family(piece: Piece<'_>) -> Option<u64> {
    let (mut hash, mut has_threshold) = (u64::from(piece.interface().0), false);
    for (field, part) in piece.parts() {
        match (part.point(piece.hasher), part) {
            (Some(key), _) => hash = hash.wrapping_mul(GOLDEN).rotate_left(32) ^ pair(field, key),
            (_, Part::Keys(span)) if span.bounds().count() < 2 => has_threshold = true,
            (_, Part::Keys(_) | Part::Pattern(_)) => return None,
            _ => {}
        }
    }
    has_threshold.then_some(hash)
}
