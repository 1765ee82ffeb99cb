//! TLS records over a connection whose handshake is done.

use std::io::{self, BufRead, Write};

use crate::Parcel;

/// How much is encrypted ahead of the socket.
const SEAL_BYTES: usize = 256 << 10;

pub struct Tls {
    connection: rustls::Connection,
    /// The parcel whose records are being sent, and how much of it they hold.
    plain: Option<(Parcel, usize)>,
    spare: (Parcel, Vec<u8>),
}

/// How far the sending of a parcel's records has come.
pub enum Progress {
    Records(Parcel),
    Plain(Parcel, Option<usize>),
}

impl Tls {
    pub fn new(mut connection: rustls::Connection) -> Self {
        connection.set_buffer_limit(None);
        Self { connection, plain: None, spare: Default::default() }
    }

    /// Decrypts `bytes`, after any records that came in with the handshake.
    pub fn open(&mut self, mut bytes: &[u8], mut each: impl FnMut(&[u8])) -> io::Result<()> {
        loop {
            let state = self.connection.process_new_packets().map_err(io::Error::other)?;
            let mut reader = self.connection.reader();
            while let Ok(plain @ [_, ..]) = reader.fill_buf() {
                let read = plain.len();
                each(plain);
                reader.consume(read);
            }
            if bytes.is_empty() || state.peer_has_closed() {
                return Ok(());
            }
            self.connection.read_tls(&mut bytes)?;
        }
    }

    /// The records for the start of `plain`.
    pub fn seal(&mut self, plain: Parcel) -> Progress {
        let (mut records, mut buffer) = std::mem::take(&mut self.spare);
        buffer.clear();
        match self.encrypt(&plain, &mut buffer) {
            Ok(bytes) => {
                self.plain = Some((plain, bytes));
                records.push(buffer);
                Progress::Records(records)
            }
            Err(_) => Progress::Plain(plain, None),
        }
    }

    pub fn sent(&mut self, mut records: Parcel, bytes: Option<usize>) -> Progress {
        records.advance(bytes.unwrap_or(0), |buffer| self.spare.1 = buffer);
        if bytes.is_some() && !records.is_empty() {
            return Progress::Records(records);
        }
        self.spare.0 = records;
        let (plain, plain_bytes) = self.plain.take().unwrap_or_default();
        Progress::Plain(plain, bytes.and(Some(plain_bytes)))
    }

    fn encrypt(&mut self, plain: &Parcel, records: &mut Vec<u8>) -> io::Result<usize> {
        let mut bytes = 0;
        for slice in plain.slices() {
            self.connection.writer().write_all(slice)?;
            while self.connection.wants_write() {
                self.connection.write_tls(records)?;
            }
            bytes += slice.len();
            if bytes >= SEAL_BYTES {
                break;
            }
        }
        Ok(bytes)
    }
}
