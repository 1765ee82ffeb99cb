//! TLS records over a connection whose handshake is done.

use std::io::{self, BufRead, Write};

pub struct Tls(rustls::Connection);

impl Tls {
    pub fn new(mut connection: rustls::Connection) -> Self {
        connection.set_buffer_limit(None);
        Self(connection)
    }

    /// Decrypts `records`, after any that came in with the handshake.
    pub fn open(&mut self, mut records: &[u8], mut each: impl FnMut(&[u8])) -> io::Result<()> {
        loop {
            let state = self.0.process_new_packets().map_err(io::Error::other)?;
            let mut reader = self.0.reader();
            while let Ok(plain @ [_, ..]) = reader.fill_buf() {
                let read = plain.len();
                each(plain);
                reader.consume(read);
            }
            if records.is_empty() || state.peer_has_closed() {
                return Ok(());
            }
            self.0.read_tls(&mut records)?;
        }
    }

    /// Appends the records for `plain`.
    pub fn seal(&mut self, plain: &[u8], records: &mut Vec<u8>) -> io::Result<()> {
        self.0.writer().write_all(plain)?;
        while self.0.wants_write() {
            self.0.write_tls(records)?;
        }
        Ok(())
    }
}
