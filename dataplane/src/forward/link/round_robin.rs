//! Deficit round robin.

use std::collections::VecDeque;

/// What each may send in a turn.
pub const QUANTUM_BYTES: usize = 4 << 10;

/// Those that wait, in the order of their turns, each with what it may still send. That is negative after a large
/// frame, and it then sits out some turns.
pub struct RoundRobin<T>(VecDeque<(T, isize)>);

impl<T> Default for RoundRobin<T> {
    fn default() -> Self {
        Self(VecDeque::new())
    }
}

impl<T: Copy + PartialEq> RoundRobin<T> {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn has_one(&self) -> bool {
        self.0.len() == 1
    }

    pub fn add(&mut self, member: T) {
        self.0.push_back((member, QUANTUM_BYTES as isize));
    }

    pub fn remove(&mut self, member: T) {
        if let Some(at) = self.0.iter().position(|(other, _)| *other == member) {
            self.0.remove(at);
        }
    }

    /// Whose turn it is.
    pub fn next(&mut self) -> Option<T> {
        loop {
            let is_alone = self.has_one();
            let (member, deficit) = self.0.front_mut()?;
            if *deficit > 0 {
                return Some(*member);
            }
            *deficit = QUANTUM_BYTES as isize + if is_alone { 0 } else { *deficit };
            self.0.rotate_left(1);
        }
    }

    /// That one has sent so much. Alone, it has taken nothing from anybody.
    pub fn charge(&mut self, bytes: usize) {
        let bytes = if self.has_one() { bytes.min(QUANTUM_BYTES) } else { bytes };
        if let Some((_, deficit)) = self.0.front_mut() {
            *deficit -= bytes as isize;
        }
    }
}

#[test]
fn members_get_equal_bytes_whatever_the_size_of_their_frames() {
    let (mut turns, sizes, mut sent) = (RoundRobin::default(), [100, 3_000, 50_000], [0; 3]);
    (0..3).for_each(|member| turns.add(member));
    while sent[0] < 5_000_000 {
        let member = turns.next().unwrap();
        turns.charge(sizes[member]);
        sent[member] += sizes[member];
    }
    assert!(sent.iter().all(|bytes| bytes.abs_diff(5_000_000) <= 55_000), "{sent:?}");
}
