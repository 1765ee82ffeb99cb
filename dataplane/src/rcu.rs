//! Read-copy-update: one writer swaps a root pointer, and frees the old value by epoch.
//!
//! # Contract
//!
//! A reader announces the epoch that it saw, and only then loads the root. The writer swaps the
//! root, then advances the epoch, and frees a value retired at epoch `e` only once every reader is
//! idle or has announced `e` or later. Each side has a sequentially consistent fence between its
//! store and its load, so either the writer sees the announcement or the reader sees the new root.

#![allow(unsafe_code)]

#[cfg(all(test, loom))]
mod tests;

use std::collections::VecDeque;
use std::marker::PhantomData;
use std::ops::Deref;
use std::sync::PoisonError;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};

use crossbeam::utils::CachePadded;

use crate::sync::{Arc, AtomicPtr, AtomicU64, Mutex, fence};

const IDLE: u64 = u64::MAX;

struct Shared<T> {
    root: AtomicPtr<T>,
    epoch: AtomicU64,
    announced: Box<[CachePadded<AtomicU64>]>,
    /// Only the writer locks this. It is here so that it outlives the readers.
    retired: Mutex<VecDeque<(u64, Retired<T>)>>,
    /// Values are shared between threads and dropped on any, as in an `Arc`.
    owns: PhantomData<std::sync::Arc<T>>,
}

/// A former root, which is dropped only when no reader can have it.
struct Retired<T>(std::sync::atomic::AtomicPtr<T>);

impl<T> Drop for Retired<T> {
    fn drop(&mut self) {
        // SAFETY: The pointer came from `Box::into_raw`, and left the root once, into this value.
        // `reclaim` drops it after the readers have moved on; `Shared` when none is left.
        drop(unsafe { Box::from_raw(*self.0.get_mut()) });
    }
}

impl<T> Drop for Shared<T> {
    fn drop(&mut self) {
        drop(Retired(self.root.load(Relaxed).into()));
    }
}

/// A cell that holds `value`, as its one writer and its readers.
pub fn cell<T>(value: T, readers: usize) -> (Writer<T>, Vec<Reader<T>>) {
    let shared = Arc::new(Shared {
        root: AtomicPtr::new(Box::into_raw(Box::new(value))),
        epoch: AtomicU64::new(0),
        announced: (0..readers).map(|_| AtomicU64::new(IDLE).into()).collect(),
        retired: Mutex::new(VecDeque::new()),
        owns: PhantomData,
    });
    let readers = (0..readers).map(|nth| Reader { shared: shared.clone(), nth }).collect();
    (Writer(shared), readers)
}

pub struct Writer<T>(Arc<Shared<T>>);

impl<T> Writer<T> {
    pub fn publish(&mut self, value: T) {
        let old = self.0.root.swap(Box::into_raw(Box::new(value)), AcqRel);
        let epoch = self.0.epoch.fetch_add(1, Release) + 1;
        self.0.retired.lock().unwrap_or_else(PoisonError::into_inner).push_back((epoch, Retired(old.into())));
    }

    /// Frees the values that no reader can still have. Returns whether any remain.
    pub fn reclaim(&mut self) -> bool {
        fence(SeqCst);
        let oldest = self.0.announced.iter().map(|epoch| epoch.load(Acquire)).min().unwrap_or(IDLE);
        let mut retired = self.0.retired.lock().unwrap_or_else(PoisonError::into_inner);
        while retired.pop_front_if(|(epoch, _)| *epoch <= oldest).is_some() {}
        !retired.is_empty()
    }
}

pub struct Reader<T> {
    shared: Arc<Shared<T>>,
    nth: usize,
}

impl<T> Reader<T> {
    /// The current value, which lives until the guard is dropped.
    #[inline]
    pub fn pin(&mut self) -> Pinned<'_, T> {
        let announced = &*self.shared.announced[self.nth];
        announced.store(self.shared.epoch.load(Acquire), Release);
        fence(SeqCst);
        Pinned { value: self.shared.root.load(Acquire), announced }
    }
}

pub struct Pinned<'a, T> {
    value: *const T,
    announced: &'a AtomicU64,
}

impl<T> Deref for Pinned<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: The pointer was the root after this reader announced its epoch, so by the
        // module's contract it is not freed before the guard withdraws that announcement.
        unsafe { &*self.value }
    }
}

impl<T> Drop for Pinned<'_, T> {
    #[inline]
    fn drop(&mut self) {
        self.announced.store(IDLE, Release);
    }
}
