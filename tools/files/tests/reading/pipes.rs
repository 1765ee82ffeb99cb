//! Input that is still being written.

use std::cell::RefCell;
use std::fs::File;
use std::io::{self, PipeWriter, Write};
use std::os::fd::OwnedFd;

use tamis_files::{Events, FileError, Source, Target, Watcher};

use crate::{options, schema, to_json};

/// Writes the next piece only when the reader says that it is about to wait.
struct Trickle {
    pipe: RefCell<Option<PipeWriter>>,
    pieces: RefCell<Vec<&'static str>>,
}

impl Watcher for Trickle {
    fn warn(&self, _: FileError) {}

    fn waiting(&self) -> io::Result<()> {
        match self.pieces.borrow_mut().pop() {
            Some(piece) => self.pipe.borrow_mut().as_mut().unwrap().write_all(piece.as_bytes())?,
            None => drop(self.pipe.take()),
        }
        Ok(())
    }
}

/// Each event, with how many pieces had not been written when it was read.
fn trickle(target: Target, pieces: &[&'static str]) -> Vec<(usize, String)> {
    let (reader, writer) = io::pipe().unwrap();
    let pieces = RefCell::new(pieces.iter().rev().copied().collect());
    let trickle = Trickle { pipe: Some(writer).into(), pieces };
    trickle.waiting().unwrap();
    let source = Source::new("pipe", File::from(OwnedFd::from(reader))).unwrap();
    let mut events = Events::open(source, &options(""), target, &trickle).unwrap();
    let next = || {
        events
            .read()
            .unwrap()
            .map(|tamis_files::Change { event, .. }| (trickle.pieces.borrow().len(), to_json(event)))
    };
    std::iter::from_fn(next).collect()
}

#[test]
fn a_row_is_read_as_soon_as_it_is_whole() {
    let expected =
        [(3, r#"{"a":1}"#.to_owned()), (2, r#"{"a":22}"#.to_owned()), (0, r#"{"a":3}"#.to_owned())];
    let table = ["a\r\n1\r\n2", "2\r", "\n3", "\r\n"];
    let json = ["[{\"a\":1},{\"a\":2", "2}", ",{", "\"a\":3}]"];
    for pieces in [table, json] {
        assert_eq!(trickle(Target::Fixed(schema("a i64")), &pieces), expected);
    }
}

#[test]
fn an_inferred_type_grows_when_a_new_key_comes() {
    let events = trickle(Target::Inferred("t".to_owned()), &["{\"a\":1}\n", "{\"a\":2,\"b\":0.5}\n"]);
    assert_eq!(events, [(1, r#"{"a":1}"#.to_owned()), (0, r#"{"a":2,"b":0.5}"#.to_owned())]);
}
