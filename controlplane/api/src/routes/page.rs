//! Long lists, a page at a time. A page starts from a key, so the last costs no more than the first.

use serde::Serialize;
use utoipa::ToSchema;

use crate::Problem;

const DEFAULT_ITEMS: usize = 100;
const MAX_ITEMS: usize = 1000;
/// A page of large items ends early, so that copying it holds the control thread only briefly.
pub const MAX_BYTES: usize = 1 << 20;

/// A part of a list.
#[derive(Serialize, ToSchema)]
pub struct Page<T> {
    items: Vec<T>,
    /// The `from` of the next page; null on the last.
    next: Option<String>,
}

/// Checks a caller's `limit`.
pub fn limit(asked: Option<usize>) -> Result<usize, Problem> {
    let limit = Some(asked.unwrap_or(DEFAULT_ITEMS)).filter(|limit| (1..=MAX_ITEMS).contains(limit));
    limit.ok_or_else(|| Problem::invalid(format!("`limit` takes a whole number from 1 to {MAX_ITEMS}")))
}

/// Something that is listed.
pub trait Listed {
    /// What `from` takes to start a page with it.
    fn key(&self) -> String;
    /// Roughly the size of its parts that can be large.
    fn bytes(&self) -> usize;
}

impl<T> Page<T> {
    pub fn new(items: Vec<T>, next: Option<String>) -> Self {
        Self { items, next }
    }
}

impl<T: Listed> Page<T> {
    pub fn first(limit: usize, list: impl Iterator<Item = T>) -> Self {
        let (mut items, mut bytes) = (vec![], 0);
        for item in list {
            if items.len() == limit || bytes >= MAX_BYTES {
                return Self { items, next: Some(item.key()) };
            }
            bytes += item.bytes();
            items.push(item);
        }
        Self { items, next: None }
    }

    pub fn map<U>(self, convert: impl FnMut(T) -> U) -> Page<U> {
        Page { items: self.items.into_iter().map(convert).collect(), next: self.next }
    }
}
