//! The file that `tamis record` writes.
//!
//! It is pcapng with Wireshark's link type for bare protocol data, whose packets name their
//! dissector. After that name, each has:
//!
//! ```text
//! u8 version | u8 1 if it begins inside a frame | frames of version 1 of the protocol
//! ```

use std::io::{self, Write};
use std::sync::Arc;
use std::time::Duration;

use pcap_file::DataLink;
use pcap_file::pcapng::PcapNgWriter;
use pcap_file::pcapng::blocks::enhanced_packet::EnhancedPacketBlock;
use pcap_file::pcapng::blocks::interface_description::{
    InterfaceDescriptionBlock, InterfaceDescriptionOption, InterfaceTsResolution,
};
use tamis_wire::frame::{self, TypeId};
use tamis_wire::message::{Loss, Reply};
use tamis_wire::{Event, Schema};

pub(crate) const LINK: DataLink = DataLink::WIRESHARK_UPPER_PDU;
/// Tag 12, the dissector's name in 16 bytes; then the tag that ends the tags.
const TAGS: &[u8] = b"\0\x0c\0\x10tamis_recording\0\0\0\0\0";
const VERSION: u8 = 1;
/// Wireshark refuses a file with a packet of twice this.
const PACKET_BYTES: usize = 128 << 10;

/// The frames in a packet, if it is of a recording.
pub(super) fn frames_of(packet: &[u8]) -> Result<Option<&[u8]>, String> {
    match packet.strip_prefix(TAGS) {
        Some([VERSION, _, frames @ ..]) => Ok(Some(frames)),
        Some([version, _, ..]) => {
            Err(format!("the recording is of version {version}, and this release reads version {VERSION}"))
        }
        _ => Ok(None),
    }
}

/// Writes one type's events, and the gaps between them, as a capture.
pub struct Recorder<W: Write> {
    file: PcapNgWriter<W>,
    described: Option<Arc<Schema>>,
    /// Frames that [`write`](Self::write) has yet to stamp.
    frames: Vec<u8>,
    /// Where in `frames` a packet should end, so that the next begins with a frame.
    breaks: Vec<usize>,
}

impl<W: Write> Recorder<W> {
    const TYPE: TypeId = TypeId(0);

    /// Begins the file.
    pub fn new(out: W) -> io::Result<Self> {
        let mut file = PcapNgWriter::new(out).map_err(plain)?;
        let options = vec![InterfaceDescriptionOption::IfTsResol(InterfaceTsResolution::NANO)];
        file.write_pcapng_block(InterfaceDescriptionBlock { linktype: LINK, snaplen: 0, options })
            .map_err(plain)?;
        let mut recorder = Self { file, described: None, frames: vec![], breaks: vec![] };
        recorder.file.get_mut().flush().map(|()| recorder)
    }

    /// Notes the type's definition, unless it is the one noted last.
    pub fn describe(&mut self, schema: &Arc<Schema>) {
        if !self.described.as_ref().is_some_and(|described| Arc::ptr_eq(described, schema)) {
            self.described = Some(schema.clone());
            self.add(|out| Reply::Type { id: Self::TYPE, schema: schema.clone() }.put_frame(out));
        }
    }

    /// Notes an event of the type that was last described.
    pub fn event(&mut self, event: Event<'_>) {
        self.add(|out| frame::put_event(Self::TYPE, event.as_bytes(), out));
    }

    /// Notes that events were lost here.
    pub fn gap(&mut self, loss: Loss) {
        self.add(|out| loss.put_frame(Self::TYPE, out));
    }

    /// Writes out what has been noted, as received at this time since 1970.
    pub fn write(&mut self, timestamp: Duration) -> io::Result<()> {
        let mut start = 0;
        for end in self.breaks.drain(..).chain([self.frames.len()]) {
            for (nth, part) in self.frames[start..end].chunks(PACKET_BYTES).enumerate() {
                let data = [TAGS, &[VERSION, u8::from(nth > 0)], part].concat();
                let original_len = data.len() as u32;
                let packet =
                    EnhancedPacketBlock { timestamp, original_len, data: data.into(), ..Default::default() };
                self.file.write_pcapng_block(packet).map_err(plain)?;
            }
            start = end;
        }
        self.frames.clear();
        self.file.get_mut().flush()
    }

    fn add(&mut self, put: impl FnOnce(&mut Vec<u8>)) {
        let start = self.frames.len();
        put(&mut self.frames);
        if self.frames.len() - self.breaks.last().unwrap_or(&0) > PACKET_BYTES {
            self.breaks.push(start);
        }
    }
}

fn plain(error: pcap_file::pcapng::PcapNgWriteError) -> io::Error {
    match error {
        pcap_file::pcapng::PcapNgWriteError::Io(error) => error,
        other => io::Error::other(other),
    }
}
