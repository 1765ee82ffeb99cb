//! The way from a key's hash to its slots: open addressing with linear probing.
//!
//! A look-up nearly always reads one cache line, whose address follows from the hash and can be prefetched. A general
//! hash table reads two, one after the other, and tells neither.

use tamis_index::prefetch;

use super::Slot;

/// Places come in shards, so that no step has to move them all.
const SHARDS: usize = 32;
const MIN_PLACES: usize = 8;

/// A key's hash in one table.
#[derive(Clone, Copy)]
pub struct KeyHash(pub(super) u64);

/// It keeps half of the hash, so that a shard grows without reading any value.
#[derive(Clone, Copy)]
pub(super) struct Place {
    hash: u32,
    slot: Slot,
}

const VACANT: Place = Place { hash: 0, slot: Slot::NONE };

#[derive(Default)]
pub(super) struct Places([Shard; SHARDS]);

/// At most three quarters full. No vacancy lies between a place and the position that its hash names.
#[derive(Default)]
struct Shard {
    /// None, or a power of two.
    places: Box<[Place]>,
    len: usize,
}

impl KeyHash {
    #[inline]
    fn split(self) -> (usize, u32) {
        ((self.0 >> 32) as usize % SHARDS, self.0 as u32)
    }
}

impl Places {
    #[inline]
    pub fn prefetch(&self, hash: KeyHash) {
        let (shard, hash) = hash.split();
        let shard = &self.0[shard];
        prefetch(shard.places.as_ptr().wrapping_add(shard.wrap(hash as usize)));
    }

    /// The slots that were inserted with this hash, and rarely others.
    #[inline]
    pub fn find(&self, hash: KeyHash) -> impl Iterator<Item = Slot> {
        let (shard, hash) = hash.split();
        self.0[shard].probe(hash).filter(move |(_, place)| place.hash == hash).map(|(_, place)| place.slot)
    }

    pub fn insert(&mut self, hash: KeyHash, slot: Slot) {
        let (shard, hash) = hash.split();
        let shard = &mut self.0[shard];
        if 4 * shard.len >= 3 * shard.places.len() {
            shard.grow();
        }
        shard.put(Place { hash, slot });
    }

    /// # Panics
    /// If the slot was not inserted with this hash.
    pub fn remove(&mut self, hash: KeyHash, slot: Slot) {
        let (shard, hash) = hash.split();
        let shard = &mut self.0[shard];
        let (at, _) = shard.probe(hash).find(|(_, place)| place.slot == slot).expect("a value has a place");
        shard.vacate(at);
    }
}

impl Shard {
    #[inline]
    fn wrap(&self, at: usize) -> usize {
        at & self.places.len().wrapping_sub(1)
    }

    /// The places from where a hash points until the first vacancy, with their positions.
    #[inline]
    fn probe(&self, hash: u32) -> impl Iterator<Item = (usize, Place)> {
        let places =
            (hash as usize..).map(|at| self.wrap(at)).map_while(|at| Some((at, *self.places.get(at)?)));
        places.take_while(|(_, place)| place.slot != Slot::NONE)
    }

    fn put(&mut self, place: Place) {
        let at = self.wrap(place.hash as usize + self.probe(place.hash).count());
        self.places[at] = place;
        self.len += 1;
    }

    fn grow(&mut self) {
        let places = vec![VACANT; MIN_PLACES.max(2 * self.places.len())].into();
        let old = std::mem::replace(self, Self { places, len: 0 });
        old.places.iter().filter(|place| place.slot != Slot::NONE).for_each(|&place| self.put(place));
    }

    /// Later places move up into the hole, unless that would put them before where their hash points.
    fn vacate(&mut self, mut hole: usize) {
        let mut at = self.wrap(hole + 1);
        while self.places[at].slot != Slot::NONE {
            let behind = |from: usize| self.wrap(at.wrapping_sub(from));
            if behind(self.places[at].hash as usize) >= behind(hole) {
                (self.places[hole], hole) = (self.places[at], at);
            }
            at = self.wrap(at + 1);
        }
        self.places[hole] = VACANT;
        self.len -= 1;
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn places_find_what_a_list_has_though_hashes_crowd_round_a_shards_end() {
        let mut random = StdRng::seed_from_u64(1);
        for hashes in [4, 40, 400] {
            let (mut places, mut list) = (Places::default(), Vec::<(u64, Slot)>::new());
            let some_hash =
                |random: &mut StdRng| (random.random_range(0..hashes) as u32).wrapping_sub(3).into();
            for slot in (0..2_000).map(Slot) {
                if list.is_empty() || random.random_bool(if slot.0 % 1_000 < 500 { 0.7 } else { 0.3 }) {
                    let hash = some_hash(&mut random);
                    places.insert(KeyHash(hash), slot);
                    list.push((hash, slot));
                } else {
                    let (hash, slot) = list.swap_remove(random.random_range(0..list.len()));
                    places.remove(KeyHash(hash), slot);
                }
                let hash = some_hash(&mut random);
                let due = list.iter().filter(|it| it.0 == hash).map(|it| it.1);
                assert_eq!(BTreeSet::from_iter(places.find(KeyHash(hash))), due.collect());
                assert_eq!(places.0[0].len, list.len());
            }
        }
    }
}
