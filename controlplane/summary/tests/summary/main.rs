//! Tests of summaries, each through the encoding and into a mirror.

mod behaviour;
mod keys;
mod mirror;
mod random;
mod ships;

use std::collections::BTreeMap;
use std::sync::Arc;

use tamis_summary::{Member, Mirror, PieceId, Summary};
use tamis_wire::codec::{Codec, Reader};
use tamis_wire::filter::FilterBox;
use tamis_wire::summary::Change;
use tamis_wire::testing::compile;
use tamis_wire::{Event, Field, Schema};

/// A type of optional fields, from `name kind, name kind, …`.
fn schema(fields: &str) -> Arc<Schema> {
    let field = |text: &str| {
        let (name, kind) = text.split_once(' ').unwrap();
        Field::optional(name, kind.parse().unwrap())
    };
    Arc::new(Schema::new("sample", fields.split(", ").map(field).collect()).unwrap())
}

/// Both ends of a link.
struct Link {
    schema: Arc<Schema>,
    summary: Summary,
    mirror: Mirror,
    pieces: BTreeMap<PieceId, Arc<FilterBox>>,
    /// What the last call to `send` came to.
    sent_bytes: usize,
    rebuilt_words: usize,
}

impl Link {
    fn new(schema: &Arc<Schema>, budget: usize) -> Self {
        let summary = Summary::new(schema.clone(), budget);
        let (mirror, pieces) = Default::default();
        Self { schema: schema.clone(), summary, mirror, pieces, sent_bytes: 0, rebuilt_words: 0 }
    }

    fn only_box(&self, filter: &str) -> Arc<FilterBox> {
        let [term] = &compile(&self.schema, filter).normalize().terms[..] else {
            panic!("{filter} is not one box")
        };
        Arc::new(term.bounds.clone())
    }

    fn insert(&mut self, filter: &str) -> Member {
        self.summary.insert(self.only_box(filter))
    }

    fn replace(&mut self, member: Member, filter: &str) -> Member {
        self.summary.replace(member, self.only_box(filter))
    }

    fn send(&mut self, narrow: bool, max_bytes: usize) -> Vec<Change> {
        let (changes, mut bytes) = (self.summary.take_changes(narrow, max_bytes), vec![]);
        changes.put(&mut bytes);
        (self.sent_bytes, self.rebuilt_words) = (bytes.len(), 0);
        for change in Reader::new(&bytes).get::<Vec<Change>>().unwrap() {
            assert!(!matches!(&change, Change::Edit { edits, .. } if edits.is_empty()));
            for (id, piece) in self.mirror.apply(&self.schema, change).unwrap() {
                self.rebuilt_words += piece.as_ref().map_or(0, |piece| piece.weight());
                match piece {
                    Some(piece) => self.pieces.insert(id, piece),
                    None => self.pieces.remove(&id),
                };
            }
        }
        changes
    }

    /// Finishes all that is pending.
    fn settle(&mut self) -> Vec<Change> {
        assert!((0..100_000).any(|_| !self.summary.maintain()), "maintenance does not end");
        let changes = self.send(true, usize::MAX);
        assert!(!self.summary.has_widened() && !self.summary.has_narrowed());
        assert_eq!(self.mirror.len(), self.summary.box_count());
        assert_eq!(self.mirror.iter().collect::<BTreeMap<_, _>>(), self.pieces);
        changes
    }

    fn passes(&self, event: &Event<'_>) -> bool {
        self.pieces.values().any(|piece| piece.matches_with(self.mirror.keys(), event))
    }

    /// The mirror's pieces as filters, sorted.
    fn described(&self) -> Vec<String> {
        let mut texts: Vec<_> = self
            .pieces
            .values()
            .map(|piece| piece.describe_with(&self.schema, self.mirror.keys()).join(" AND "))
            .collect();
        texts.sort();
        texts
    }
}
