//! The memory of nodes: copied on write, and freed once no snapshot can reach them.
//!
//! Counting references would touch all 256 children of every node that an update copies. Instead,
//! each [`Block`] has one owner, in the writer's tree, and a snapshot is a bitwise alias of that
//! tree's root.
//!
//! # Contract
//!
//! 1. Time is counted in generations, and [`Heap::freeze`] ends one. A block born in the current
//!    generation is in no snapshot. Only such a block is written or freed at once.
//! 2. Any other block is left as it is when its owner edits or retires it. It is freed when every
//!    snapshot taken before that moment has been dropped.
//! 3. What is copied has no destructor, and so owns nothing but blocks. Those pass to the copy.
//! 4. A block goes back only to the heap that made it. This is the one rule that the types do not
//!    enforce; it holds because a writer has one heap and lets no block out.
//!
//! A block that is dropped and not retired is leaked.

#![allow(unsafe_code)]

mod memory;

use std::collections::VecDeque;
use std::marker::PhantomData;
use std::mem::{self, ManuallyDrop};
use std::ops::Deref;
use std::ptr::{self, NonNull};
use std::slice;
#[cfg(not(loom))]
use std::sync::{Arc, Mutex};

#[cfg(loom)]
use loom::sync::{Arc, Mutex};

use memory::{Memory, Spares};

/// A handle keeps its block's length above the address, so that a walk can find and prefetch an
/// item without waiting for the block's first line.
const ADDRESS_BITS: u32 = 48;

#[repr(C)]
struct Front<H, T> {
    born: u64,
    head: H,
    items: [T; 0],
}

/// A head and up to 65,535 items in one allocation, behind a handle of eight bytes. That is
/// packed, so that a node can keep other things close beside it.
#[repr(C, packed)]
pub struct Block<H, T> {
    tagged: NonNull<u8>,
    owns: PhantomData<(H, T)>,
}

// SAFETY: a block owns its contents as a `Box` does, and snapshots read them from other threads.
unsafe impl<H: Send + Sync, T: Send + Sync> Send for Block<H, T> {}
// SAFETY: a shared block only lends shared references to its contents.
unsafe impl<H: Sync, T: Sync> Sync for Block<H, T> {}

impl<H, T> Block<H, T> {
    #[inline]
    pub fn head(&self) -> &H {
        // SAFETY: the block is initialized, and by rules 1 and 2 it is neither written nor freed
        // while its owner or a snapshot lends this handle.
        unsafe { &(*self.front()).head }
    }

    #[inline]
    pub fn items(&self) -> &[T] {
        // SAFETY: as in `head`; the allocation holds `len` items from `first` on.
        unsafe { slice::from_raw_parts(self.first(), self.len()) }
    }

    /// Where the block starts, for prefetching.
    #[inline]
    pub fn address(&self) -> *const u8 {
        self.front().cast()
    }

    #[inline]
    fn len(&self) -> usize {
        self.tagged.addr().get() >> ADDRESS_BITS
    }

    #[inline]
    fn front(&self) -> *mut Front<H, T> {
        self.tagged.as_ptr().map_addr(|tagged| tagged & ((1 << ADDRESS_BITS) - 1)).cast()
    }

    #[inline]
    fn first(&self) -> *mut T {
        self.front().wrapping_byte_add(mem::offset_of!(Front<H, T>, items)).cast()
    }

    #[inline]
    fn born(&self) -> u64 {
        // SAFETY: as in `head`.
        unsafe { (*self.front()).born }
    }

    fn bytes(len: usize) -> usize {
        const { assert!(matches!(align_of::<Front<H, T>>(), 8 | 32), "`Memory` is aligned by its size") };
        (size_of::<Front<H, T>>() + len * size_of::<T>()).next_multiple_of(8)
    }

    /// Drops a block's contents, and gives its memory.
    ///
    /// # Safety
    /// `tagged` is the handle of a block of this type, which nothing can reach any more.
    unsafe fn empty(tagged: NonNull<u8>) -> Memory {
        let block = Self { tagged, owns: PhantomData };
        // SAFETY: the caller has the last handle. If the contents moved to a copy, by rule 3 dropping
        // them does nothing. The memory came from `Spares::take`, with this size.
        unsafe {
            ptr::drop_in_place(&raw mut (*block.front()).head);
            ptr::drop_in_place(ptr::slice_from_raw_parts_mut(block.first(), block.len()));
            Memory::from_raw(block.front().cast(), Self::bytes(block.len()))
        }
    }
}

/// A block of any type that has left the writer's tree.
struct Retired {
    tagged: NonNull<u8>,
    empty: unsafe fn(NonNull<u8>) -> Memory,
}

// SAFETY: `Heap::retire` takes only blocks whose contents may be dropped on any thread.
unsafe impl Send for Retired {}

/// The retired blocks of a heap that has been dropped, which are freed with its last snapshot.
#[derive(Default)]
struct DeferredFrees(Mutex<Vec<Retired>>);

impl Drop for DeferredFrees {
    fn drop(&mut self) {
        for Retired { tagged, empty } in self.0.lock().iter_mut().flat_map(|left| left.drain(..)) {
            // SAFETY: the heap and every snapshot held this list, so all of them are gone.
            drop(unsafe { empty(tagged) });
        }
    }
}

/// Held by a snapshot for as long as it may be read.
struct Lease {
    _deferred: Arc<DeferredFrees>,
}

/// One snapshot's lease, and the blocks that it was the last to see.
struct Generation {
    lease: Arc<Lease>,
    retired: Vec<Retired>,
}

/// A root as it was when it was frozen, and all that can be reached from it.
pub struct Frozen<R> {
    root: ManuallyDrop<R>,
    _lease: Arc<Lease>,
}

impl<R> Deref for Frozen<R> {
    type Target = R;

    #[inline]
    fn deref(&self) -> &R {
        &self.root
    }
}

/// Makes, copies and frees one writer's blocks.
#[derive(Default)]
pub struct Heap {
    now: u64,
    spares: Spares,
    /// Oldest first.
    past: VecDeque<Generation>,
    deferred: Arc<DeferredFrees>,
}

impl Heap {
    /// The size of all blocks that are not yet freed, and of the spare ones.
    pub fn bytes(&self) -> usize {
        self.spares.bytes()
    }

    /// A block of `head` and `len` items, made by `item`.
    pub fn alloc<H, T>(&mut self, head: H, len: usize, mut item: impl FnMut() -> T) -> Block<H, T> {
        let block = self.reserve::<H, T>(len);
        // SAFETY: the allocation is fresh, and has room for the head and `len` items.
        unsafe {
            (&raw mut (*block.front()).head).write(head);
            (0..len).for_each(|nth| block.first().add(nth).write(item()));
        }
        block
    }

    /// Opens a block for writing, after copying it if a snapshot may hold it.
    #[inline]
    pub fn edit<'a, H: Send, T: Send>(&mut self, block: &'a mut Block<H, T>) -> (&'a mut H, &'a mut [T]) {
        if block.born() != self.now {
            self.grow(block, 0, || unreachable!("no item is added"));
        }
        // SAFETY: by rule 1 no snapshot holds the block, and its only handle is borrowed mutably.
        unsafe { (&mut (*block.front()).head, slice::from_raw_parts_mut(block.first(), block.len())) }
    }

    /// Moves a block's contents to a new one, with `more` items at its end.
    pub fn grow<H: Send, T: Send>(&mut self, block: &mut Block<H, T>, more: usize, item: impl Fn() -> T) {
        const { assert!(!mem::needs_drop::<(H, T)>(), "what is copied has no destructor") };
        let len = block.len();
        let copy = self.reserve::<H, T>(len + more);
        // SAFETY: the copy is fresh and long enough. The original's handle is retired below, so
        // each inner block still has one owner.
        unsafe {
            ptr::copy_nonoverlapping(block.head(), &raw mut (*copy.front()).head, 1);
            ptr::copy_nonoverlapping(block.first(), copy.first(), len);
            (len..len + more).for_each(|nth| copy.first().add(nth).write(item()));
        }
        self.retire(mem::replace(block, copy));
    }

    /// Gives a block up. Its contents are dropped when it is freed; blocks among them are not.
    pub fn retire<H: Send, T: Send>(&mut self, block: Block<H, T>) {
        match self.past.back_mut() {
            Some(last) if block.born() != self.now => {
                last.retired.push(Retired { tagged: block.tagged, empty: Block::<H, T>::empty });
            }
            // SAFETY: there is no snapshot, or none that holds the block; this was its only handle.
            _ => self.spares.give(unsafe { Block::<H, T>::empty(block.tagged) }),
        }
    }

    /// Ends the generation, and gives an alias of `root` that later edits do not change.
    pub fn freeze<R>(&mut self, root: &R) -> Frozen<R> {
        const { assert!(!mem::needs_drop::<R>(), "what is copied has no destructor") };
        let lease = Arc::new(Lease { _deferred: self.deferred.clone() });
        self.past.push_back(Generation { lease: lease.clone(), retired: Vec::new() });
        self.now += 1;
        // SAFETY: the alias is only lent out shared. Every block that it reaches is now of a past
        // generation, and is kept by the lease.
        Frozen { root: ManuallyDrop::new(unsafe { ptr::read(root) }), _lease: lease }
    }

    /// Frees up to `most` blocks that no snapshot holds any longer. True if there may be more.
    pub fn reclaim(&mut self, mut most: usize) -> bool {
        while let Some(oldest) = self.past.front_mut() {
            if Arc::get_mut(&mut oldest.lease).is_none() {
                return false;
            }
            while let Some(Retired { tagged, empty }) = oldest.retired.pop() {
                // SAFETY: only this snapshot and older ones could reach the block. All are dropped,
                // and `get_mut` has ordered their last reads before this.
                self.spares.give(unsafe { empty(tagged) });
                most = most.saturating_sub(1);
                if most == 0 {
                    return true;
                }
            }
            self.past.pop_front();
        }
        false
    }

    /// How many blocks were retired since the last freeze.
    pub fn newly_retired(&self) -> usize {
        self.past.back().map_or(0, |last| last.retired.len())
    }

    /// A block in which only the generation is written.
    fn reserve<H, T>(&mut self, len: usize) -> Block<H, T> {
        let start = self.spares.take(Block::<H, T>::bytes(len)).into_raw();
        assert!(start.addr().get() >> ADDRESS_BITS == 0 && len <= u16::MAX.into(), "a handle holds both");
        // SAFETY: `Front` is `repr(C)`, so it starts with the generation.
        unsafe { start.cast::<u64>().write(self.now) };
        Block { tagged: start.map_addr(|address| address | len << ADDRESS_BITS), owns: PhantomData }
    }
}

impl Drop for Heap {
    fn drop(&mut self) {
        if let Ok(mut deferred) = self.deferred.0.lock() {
            deferred.extend(self.past.drain(..).flat_map(|generation| generation.retired));
        }
    }
}

#[cfg(test)]
mod tests;
