//! Comparing eight slots at once: with AVX2 where the processor has it, and by a portable twin.

#![allow(unsafe_code)]

use bytemuck::{Pod, Zeroable};

pub const LANES: usize = 8;

/// One 32-bit number for each of eight slots.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C, align(32))]
pub struct Row(pub [u32; LANES]);

/// The comparisons that leaves are made of. Each gives one bit per slot.
pub trait Kernel: Copy {
    /// `row == value`.
    fn equal(self, row: &Row, value: u32) -> u8;
    /// `row <= value`.
    fn at_most(self, row: &Row, value: u32) -> u8;
    /// Each 16-bit half of `row` is at most that of `value`.
    fn both_halves_at_most(self, row: &Row, value: u32) -> u8;
    /// Some 16-bit half of `row` equals that of `value`.
    fn either_half_equal(self, row: &Row, value: u32) -> u8;
    /// `low <= value <= high`.
    fn within(self, low: &Row, high: &Row, value: u32) -> u8;
    /// The two rows are the low and the high half of `value`.
    fn same(self, low: &Row, high: &Row, value: u64) -> u8;
    /// The two halves have no bit that `value` lacks.
    fn subset(self, low: &Row, high: &Row, value: u64) -> u8;
}

#[derive(Clone, Copy)]
pub struct Portable;

#[inline(always)]
fn each(test: impl Fn(usize) -> bool) -> u8 {
    (0..LANES).fold(0, |bits, lane| bits | u8::from(test(lane)) << lane)
}

#[inline(always)]
fn joined(low: &Row, high: &Row, lane: usize) -> u64 {
    u64::from(low.0[lane]) | u64::from(high.0[lane]) << 32
}

impl Kernel for Portable {
    #[inline(always)]
    fn equal(self, row: &Row, value: u32) -> u8 {
        each(|lane| row.0[lane] == value)
    }

    #[inline(always)]
    fn at_most(self, row: &Row, value: u32) -> u8 {
        each(|lane| row.0[lane] <= value)
    }

    #[inline(always)]
    fn both_halves_at_most(self, row: &Row, value: u32) -> u8 {
        each(|lane| (row.0[lane] as u16 <= value as u16) & (row.0[lane] >> 16 <= value >> 16))
    }

    #[inline(always)]
    fn either_half_equal(self, row: &Row, value: u32) -> u8 {
        each(|lane| (row.0[lane] as u16 == value as u16) | (row.0[lane] >> 16 == value >> 16))
    }

    #[inline(always)]
    fn within(self, low: &Row, high: &Row, value: u32) -> u8 {
        each(|lane| (low.0[lane] <= value) & (value <= high.0[lane]))
    }

    #[inline(always)]
    fn same(self, low: &Row, high: &Row, value: u64) -> u8 {
        each(|lane| joined(low, high, lane) == value)
    }

    #[inline(always)]
    fn subset(self, low: &Row, high: &Row, value: u64) -> u8 {
        each(|lane| joined(low, high, lane) & !value == 0)
    }
}

/// Work that is compiled once for each kernel. `run` must be `#[inline(always)]`, and so must all
/// that leads from it to the kernel, to be compiled with the kernel's instructions.
pub trait Job {
    fn run(self, kernel: impl Kernel);
}

/// Runs a job with the best kernel that this processor has.
#[inline]
pub fn dispatch(job: impl Job) {
    #[cfg(target_arch = "x86_64")]
    if let Some(avx2) = x86::Avx2::detect() {
        return avx2.run(job);
    }
    job.run(Portable);
}

/// Starts to load the cache line at an address, which need not be valid.
#[inline(always)]
pub fn prefetch<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 has the instruction, and it never faults.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}

/// Starts to load `bytes` from an address.
#[inline(always)]
pub fn prefetch_all(start: *const u8, bytes: usize) {
    let (mut line, end) = (start.map_addr(|address| address & !63), start.wrapping_add(bytes));
    while line < end {
        prefetch(line);
        line = line.wrapping_add(64);
    }
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    use bytemuck::cast;

    use super::{Job, Kernel, Row};

    /// Proof that the processor has AVX2, and the bit instructions that came with it.
    #[derive(Clone, Copy)]
    pub struct Avx2(());

    impl Avx2 {
        #[inline]
        pub fn detect() -> Option<Self> {
            let has_bits = is_x86_feature_detected!("bmi1") & is_x86_feature_detected!("bmi2");
            (is_x86_feature_detected!("avx2") & is_x86_feature_detected!("popcnt") & has_bits)
                .then_some(Self(()))
        }

        #[inline]
        pub fn run(self, job: impl Job) {
            #[target_feature(enable = "avx2,bmi1,bmi2,popcnt")]
            fn enabled(kernel: Avx2, job: impl Job) {
                job.run(kernel);
            }
            // SAFETY: `self` proves that these features were detected.
            unsafe { enabled(self, job) }
        }

        #[inline(always)]
        fn bits_where_equal(self, a: __m256i, b: __m256i) -> u8 {
            // SAFETY: `self` proves AVX2.
            unsafe { _mm256_movemask_ps(_mm256_castsi256_ps(_mm256_cmpeq_epi32(a, b))) as u8 }
        }
    }

    #[inline(always)]
    fn splat(value: u32) -> __m256i {
        cast([value; 8])
    }

    impl Kernel for Avx2 {
        #[inline(always)]
        fn equal(self, row: &Row, value: u32) -> u8 {
            self.bits_where_equal(cast(*row), splat(value))
        }

        #[inline(always)]
        fn at_most(self, row: &Row, value: u32) -> u8 {
            // SAFETY: `self` proves AVX2.
            self.bits_where_equal(unsafe { _mm256_max_epu32(cast(*row), splat(value)) }, splat(value))
        }

        #[inline(always)]
        fn both_halves_at_most(self, row: &Row, value: u32) -> u8 {
            // SAFETY: `self` proves AVX2.
            self.bits_where_equal(unsafe { _mm256_max_epu16(cast(*row), splat(value)) }, splat(value))
        }

        #[inline(always)]
        fn either_half_equal(self, row: &Row, value: u32) -> u8 {
            // SAFETY: `self` proves AVX2.
            !self.bits_where_equal(unsafe { _mm256_cmpeq_epi16(cast(*row), splat(value)) }, splat(0))
        }

        #[inline(always)]
        fn within(self, &low: &Row, &high: &Row, value: u32) -> u8 {
            // The first is at least `value` and the second at most, so they meet only there.
            // SAFETY: `self` proves AVX2.
            let (raised, lowered) = unsafe {
                (_mm256_max_epu32(cast(low), splat(value)), _mm256_min_epu32(cast(high), splat(value)))
            };
            self.bits_where_equal(raised, lowered)
        }

        #[inline(always)]
        fn same(self, &low: &Row, &high: &Row, value: u64) -> u8 {
            // SAFETY: `self` proves AVX2.
            let differing = unsafe {
                let low = _mm256_xor_si256(splat(value as u32), cast(low));
                _mm256_or_si256(low, _mm256_xor_si256(splat((value >> 32) as u32), cast(high)))
            };
            self.bits_where_equal(differing, splat(0))
        }

        #[inline(always)]
        fn subset(self, &low: &Row, &high: &Row, value: u64) -> u8 {
            // SAFETY: `self` proves AVX2.
            let lacking = unsafe {
                let low = _mm256_andnot_si256(splat(value as u32), cast(low));
                _mm256_or_si256(low, _mm256_andnot_si256(splat((value >> 32) as u32), cast(high)))
            };
            self.bits_where_equal(lacking, splat(0))
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::Xoshiro256PlusPlus;
    use rand::{RngExt, SeedableRng};

    use super::*;

    struct Twins;

    impl Job for Twins {
        fn run(self, fast: impl Kernel) {
            let mut rng = Xoshiro256PlusPlus::seed_from_u64(1);
            let edges = [0, 1, 2, 0xffff, 0x1_0001, i32::MAX as u32, 1 << 31, u32::MAX - 1, u32::MAX];
            let mut lane = || edges.get(rng.random_range(0..12)).copied().unwrap_or_else(|| rng.random());
            for _ in 0..20_000 {
                let [low, high] = &[(); 2].map(|()| Row([(); LANES].map(|()| lane())));
                let (narrow, wide) = (lane(), u64::from(lane()) << 32 | u64::from(lane()));
                assert_eq!(fast.equal(low, narrow), Portable.equal(low, narrow));
                assert_eq!(fast.at_most(low, narrow), Portable.at_most(low, narrow));
                assert_eq!(fast.both_halves_at_most(low, narrow), Portable.both_halves_at_most(low, narrow));
                assert_eq!(fast.either_half_equal(low, narrow), Portable.either_half_equal(low, narrow));
                assert_eq!(fast.within(low, high, narrow), Portable.within(low, high, narrow));
                assert_eq!(fast.same(low, high, wide), Portable.same(low, high, wide));
                assert_eq!(fast.subset(low, high, wide), Portable.subset(low, high, wide));
            }
        }
    }

    #[test]
    fn the_chosen_kernel_equals_its_portable_twin() {
        dispatch(Twins);
    }
}
