//! The symbols that ITCH's locate codes stand for.
//!
//! A symbol is kept as it is sent: eight bytes, padded with spaces. 0 is none.

use std::sync::Arc;

use crate::Tally;

/// Symbols that are known beforehand, for a session that is joined after it has named them.
#[derive(Clone, Debug, Default)]
pub struct Directory(Arc<Table>);

/// Why an entry does not belong in a [`Directory`].
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs)]
pub enum EntryError {
    #[error("a locate code is from 1 to 65535, not {0}")]
    Locate(u64),
    #[error("a stock is 1 to 8 ASCII characters, not {0:?}")]
    Stock(String),
}

impl Directory {
    /// Adds an entry, in place of an earlier one with that code.
    pub fn add(&mut self, locate: u64, stock: &str) -> Result<(), EntryError> {
        let code = u16::try_from(locate).ok().filter(|&code| code > 0).ok_or(EntryError::Locate(locate))?;
        let padded = <[u8; 8]>::try_from(format!("{:<8}", stock.trim()).as_bytes()).ok();
        let symbol = padded.filter(|bytes| bytes.is_ascii() && bytes[0] != b' ');
        let symbol = symbol.ok_or_else(|| EntryError::Stock(stock.to_owned()))?;
        Arc::make_mut(&mut self.0).set(code, u64::from_le_bytes(symbol));
        Ok(())
    }

    /// How many entries it has.
    pub fn count(&self) -> usize {
        self.0.0.iter().filter(|&&symbol| symbol != 0).count()
    }
}

#[derive(Clone, Debug, Default)]
struct Table(Vec<u64>);

impl Table {
    #[inline]
    fn get(&self, locate: u16) -> Option<u64> {
        self.0.get(usize::from(locate)).copied().filter(|&symbol| symbol != 0)
    }

    fn set(&mut self, locate: u16, symbol: u64) {
        let locate = usize::from(locate);
        if self.0.len() <= locate {
            self.0.resize((locate + 1).next_power_of_two(), 0);
        }
        self.0[locate] = symbol;
    }
}

/// What one session knows.
#[derive(Default)]
pub(crate) struct Symbols {
    named: Table,
    directory: Option<Directory>,
    /// What [`report`](Self::report) has yet to tell.
    unnamed: u64,
    wrong_directories: u64,
}

impl Symbols {
    pub fn new(directory: Option<Directory>) -> Self {
        Self { directory, ..Self::default() }
    }

    /// A message has named a locate code's symbol.
    #[inline]
    pub fn learn(&mut self, locate: u16, symbol: u64) {
        if self.named.get(locate) != Some(symbol) {
            self.learn_new(locate, symbol);
        }
    }

    #[inline]
    pub fn look_up(&mut self, locate: u16) -> Option<u64> {
        let symbol = self.named.get(locate).or_else(|| self.directory.as_ref()?.0.get(locate));
        self.unnamed += u64::from(symbol.is_none() && locate != 0);
        symbol
    }

    #[inline]
    pub fn report(&mut self, tally: &mut Tally) {
        tally.unnamed += std::mem::take(&mut self.unnamed);
        tally.wrong_directories += std::mem::take(&mut self.wrong_directories);
    }

    /// Codes change daily. So a directory that is wrong once is another day's, and no symbol is better than its.
    #[cold]
    fn learn_new(&mut self, locate: u16, symbol: u64) {
        self.named.set(locate, symbol);
        let wrong = self.directory.take_if(|it| it.0.get(locate).is_some_and(|listed| listed != symbol));
        self.wrong_directories += u64::from(wrong.is_some());
    }
}
