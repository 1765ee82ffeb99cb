//! Text a byte at a time. It counts lines and columns, and keeps the bytes that are read through it.

use std::collections::VecDeque;
use std::io::{self, BufRead, Read};

use crate::Place;
use crate::rows::MAX_ROW_BYTES;
use crate::text::Text;

pub struct Scanner<'a> {
    text: Text<'a>,
    /// What has been given back, and comes before the text.
    again: VecDeque<u8>,
    line: u64,
    column: usize,
    taken: Vec<u8>,
    last: u8,
}

impl<'a> Scanner<'a> {
    pub fn new(text: Text<'a>) -> Self {
        Self { text, again: VecDeque::new(), line: 1, column: 1, taken: vec![], last: 0 }
    }

    pub fn line(&self) -> u64 {
        self.line
    }

    pub fn column(&self) -> usize {
        self.column
    }

    pub fn place(&self) -> Place {
        Place::at(self.line, self.column)
    }

    /// Some of what comes next, without waiting for it.
    pub fn ahead(&self) -> &[u8] {
        if self.again.is_empty() { self.text.buffer() } else { self.again.as_slices().0 }
    }

    #[inline]
    pub fn peek(&mut self) -> io::Result<Option<u8>> {
        Ok(if self.again.is_empty() { self.text.fill_buf()?.first() } else { self.again.front() }.copied())
    }

    /// Passes the byte that was peeked at.
    #[inline]
    pub fn advance(&mut self) {
        let byte = self.again.pop_front().unwrap_or_else(|| {
            let byte = self.text.buffer()[0];
            self.text.consume(1);
            byte
        });
        match (std::mem::replace(&mut self.last, byte), byte) {
            (b'\r', b'\n') | (_, 0x80..0xc0) => {}
            (_, b'\r' | b'\n') => (self.line, self.column) = (self.line + 1, 1),
            _ => self.column += 1,
        }
    }

    pub fn skip_while(&mut self, is_skipped: impl Fn(u8) -> bool) -> io::Result<()> {
        while self.peek()?.is_some_and(&is_skipped) {
            self.advance();
        }
        Ok(())
    }

    pub fn skip_rest_of_line(&mut self) -> io::Result<()> {
        self.skip_while(|byte| !matches!(byte, b'\r' | b'\n'))
    }

    pub fn start_taking(&mut self) {
        self.taken.clear();
    }

    pub fn taken(&self) -> &[u8] {
        &self.taken
    }

    /// Goes back to where it started taking, which was at this line and column.
    pub fn give_back(&mut self, line: u64, column: usize) {
        self.taken.drain(..).rev().for_each(|byte| self.again.push_front(byte));
        (self.line, self.column, self.last) = (line, column, 0);
    }
}

impl Read for Scanner<'_> {
    #[inline]
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.taken.len() >= MAX_ROW_BYTES {
            let cause = format!(
                "this object is longer than {} MiB; if it holds a list of events, --records names that",
                MAX_ROW_BYTES >> 20
            );
            return Err(io::Error::new(io::ErrorKind::FileTooLarge, cause));
        }
        let (Some(slot), Some(byte)) = (buffer.first_mut(), self.peek()?) else { return Ok(0) };
        self.advance();
        self.taken.push(byte);
        *slot = byte;
        Ok(1)
    }
}
