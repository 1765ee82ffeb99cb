//! Long lists, a page at a time. A page starts from a key, so the last costs no more than the first.

use serde::Serialize;
use utoipa::ToSchema;

use crate::Problem;

const DEFAULT_ITEMS: usize = 100;
pub const MAX_ITEMS: usize = 1000;
/// A page of large items ends early, so that copying it holds the control thread only briefly.
pub const MAX_BYTES: usize = 1 << 20;

/// A search looks through about so many items for one page, so that its request ends soon.
const SEARCHED_ITEMS: usize = 100_000;
const MAX_SEARCH_BYTES: usize = 1 << 10;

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

/// The text of a caller's `search`.
pub struct Search(String);

impl Search {
    /// None if there is nothing to search for.
    pub fn new(text: Option<String>) -> Result<Option<Self>, Problem> {
        match text.filter(|text| !text.is_empty()) {
            Some(text) if text.len() > MAX_SEARCH_BYTES => {
                Err(Problem::invalid(format!("`search` takes at most {MAX_SEARCH_BYTES} bytes")))
            }
            text => Ok(text.map(|text| Self(text.to_lowercase()))),
        }
    }

    /// Whether it is in this text, in any letter case.
    pub fn is_in(&self, text: &str) -> bool {
        text.to_lowercase().contains(&self.0)
    }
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

    /// The items that are `wanted`, among those that `fetch` gives a page at a time: it takes a `from` and a `limit`. So
    /// the control thread only ever copies one page. The result may be short, or empty, and not be the last.
    pub async fn search<F: Future<Output = Result<Self, Problem>>>(
        (mut from, limit): (Option<String>, usize),
        fetch: impl Fn(Option<String>, usize) -> F,
        is_wanted: impl Fn(&T) -> bool,
    ) -> Result<Self, Problem> {
        let (mut items, mut bytes) = (vec![], 0);
        for _ in 0..SEARCHED_ITEMS / MAX_ITEMS {
            let stretch = fetch(from, MAX_ITEMS).await?;
            for item in stretch.items.into_iter().filter(&is_wanted) {
                if items.len() == limit || bytes >= MAX_BYTES {
                    return Ok(Self { items, next: Some(item.key()) });
                }
                bytes += item.bytes();
                items.push(item);
            }
            from = stretch.next;
            if from.is_none() {
                break;
            }
        }
        Ok(Self { items, next: from })
    }

    pub fn map<U>(self, convert: impl FnMut(T) -> U) -> Page<U> {
        Page { items: self.items.into_iter().map(convert).collect(), next: self.next }
    }
}
