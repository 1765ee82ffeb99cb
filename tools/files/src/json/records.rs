//! The way to the list of events inside a JSON document, and out of that document again. It reads a member at a time, so
//! the document may be of any size.

use serde::de::{Deserialize, IgnoredAny};

use super::scanner::Scanner;
use crate::FileError;
use crate::error::listed;

pub struct Records {
    path: String,
    /// For each object that is open, how much of the path leads to it.
    open: Vec<usize>,
}

impl Records {
    pub fn new(path: &str) -> Self {
        Self { path: path.to_owned(), open: vec![] }
    }

    /// Reads from the `{` of a document up to the `[` of its list.
    pub fn enter(&mut self, scanner: &mut Scanner<'_>) -> Result<(), FileError> {
        let (start, mut lists) = (scanner.place(), vec![]);
        scanner.advance();
        self.open = vec![0];
        while let Some(&done) = self.open.last() {
            let Some(name) = self.next_member(scanner)? else { continue };
            let rest = self.path[done..].strip_prefix(&name);
            match (rest, scanner.peek()?) {
                (Some(""), Some(b'[')) => return Ok(()),
                (Some(rest), Some(b'{')) if rest.starts_with('.') => {
                    scanner.advance();
                    self.open.push(done + name.len() + 1);
                }
                (_, next) => {
                    lists.extend(
                        (next == Some(b'[') && lists.len() < 8).then(|| self.path[..done].to_owned() + &name),
                    );
                    skip_value(scanner)?;
                }
            }
        }
        let others = if lists.is_empty() {
            String::new()
        } else {
            format!("; it has {}", listed(lists.iter().map(String::as_str)))
        };
        Err(start
            .fault(format!("--records: the document has no list {}{others}", listed([&self.path[..]])))
            .fatal())
    }

    /// Reads from behind the list's `]` to the end of its document.
    pub fn leave(&mut self, scanner: &mut Scanner<'_>) -> Result<(), FileError> {
        while !self.open.is_empty() {
            if self.next_member(scanner)?.is_some() {
                skip_value(scanner)?;
            }
        }
        Ok(())
    }

    /// Reads up to a member's value, and gives its name; or else past the end of the innermost object.
    fn next_member(&mut self, scanner: &mut Scanner<'_>) -> Result<Option<String>, FileError> {
        scanner.skip_while(|byte| byte.is_ascii_whitespace() || byte == b',')?;
        if scanner.peek()? == Some(b'}') {
            scanner.advance();
            self.open.pop();
            return Ok(None);
        }
        let name = read(scanner)?;
        scanner.skip_while(|byte| byte.is_ascii_whitespace() || byte == b':')?;
        Ok(Some(name))
    }
}

/// A number ends only with the byte behind it, which must stay.
fn skip_value(scanner: &mut Scanner<'_>) -> Result<(), FileError> {
    match scanner.peek()? {
        Some(b'-' | b'0'..=b'9') => {
            Ok(scanner.skip_while(|byte| byte.is_ascii_digit() || b"+-.eE".contains(&byte))?)
        }
        _ => read::<IgnoredAny>(scanner).map(drop),
    }
}

fn read<T: for<'a> Deserialize<'a>>(scanner: &mut Scanner<'_>) -> Result<T, FileError> {
    scanner.start_taking();
    T::deserialize(&mut serde_json::Deserializer::from_reader(&mut *scanner)).map_err(|error| {
        match error.is_io() {
            true => std::io::Error::from(error).into(),
            false => scanner
                .place()
                .fault(format!("this is not JSON ({})", super::without_position(&error)))
                .fatal(),
        }
    })
}
