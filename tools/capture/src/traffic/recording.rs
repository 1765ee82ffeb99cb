//! The file that `tamis record` writes.
//!
//! It is pcapng with Wireshark's link type for bare protocol data, whose packets name their
//! dissector. After that name, each has:
//!
//! ```text
//! u8 version | u8 1 if it begins inside a frame | frames of version 1 of the protocol
//! ```

use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::sync::Arc;
use std::time::Duration;

use pcap_file::DataLink;
use pcap_file::pcapng::PcapNgWriter;
use pcap_file::pcapng::blocks::enhanced_packet::EnhancedPacketBlock;
use pcap_file::pcapng::blocks::interface_description::{
    InterfaceDescriptionBlock, InterfaceDescriptionOption, InterfaceTsResolution,
};
use tamis_wire::frame::{self, Frame, TypeId};
use tamis_wire::message::{Loss, Reply};
use tamis_wire::{Event, Schema};

use crate::file::{Format, Input, MAX_BLOCK_BYTES, Records, Stop};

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

/// How much of a recording is whole, so that more can follow it. A recorder that was killed may have stopped
/// inside a block or a frame. It fails if the file is anything else.
pub fn whole_bytes(file: impl Read + Send + 'static) -> io::Result<u64> {
    let refuse = |cause: &str| Err(io::Error::new(io::ErrorKind::InvalidData, cause));
    let (mut input, mut records, mut partial, mut whole) = (Input::new(file)?, Records::default(), vec![], 0);
    while input.window().len() < 4 && input.extend()? {}
    if input.compressed || Format::of(input.window()) != Some(Format::PcapNg) {
        return refuse("it is not a recording, or is compressed");
    }
    loop {
        let (bytes, packet) = match records.next(input.window()) {
            Ok(record) => record,
            Err(Stop::Damaged(cause)) => return refuse(&cause),
            Err(Stop::NeedMore) => match input.extend()? {
                true => continue,
                false => return Ok(whole),
            },
        };
        if let Some(packet) = packet {
            match frames_of(&packet.bytes) {
                Ok(Some(frames)) if packet.link == LINK && partial.len() <= MAX_BLOCK_BYTES => {
                    partial.extend(frames)
                }
                Ok(_) => return refuse("it is not a recording"),
                Err(cause) => return refuse(&cause),
            }
            let mut rest = &partial[..];
            while Frame::split_off(&mut rest).is_some() {}
            partial.drain(..partial.len() - rest.len());
        }
        input.consume(bytes);
        if partial.is_empty() {
            whole = input.offset();
        }
    }
}

/// Writes events, and the gaps between them, as a capture.
pub struct Recorder<W: Write> {
    file: PcapNgWriter<W>,
    /// Each type as it was last described, by its id; and the ids by name.
    types: Vec<Arc<Schema>>,
    ids: BTreeMap<String, TypeId>,
    /// The type of the next event.
    current: TypeId,
    /// Frames that [`write`](Self::write) has yet to stamp.
    frames: Vec<u8>,
    /// Where in `frames` a packet should end, so that the next begins with a frame.
    breaks: Vec<usize>,
}

impl<W: Write> Recorder<W> {
    /// Begins a section, which may follow others in its file.
    pub fn new(out: W) -> io::Result<Self> {
        let (types, ids, frames, breaks) = Default::default();
        Ok(Self { file: begin_section(out)?, types, ids, current: TypeId(0), frames, breaks })
    }

    /// Goes on in another file, which describes the types again. What had been noted must have been written.
    pub fn continue_in(&mut self, out: W) -> io::Result<()> {
        debug_assert!(self.frames.is_empty());
        self.file = begin_section(out)?;
        (0..self.types.len()).for_each(|id| self.note_type(TypeId(id as u32)));
        Ok(())
    }

    /// What it writes to.
    pub fn output(&mut self) -> &mut W {
        self.file.get_mut()
    }

    /// Makes this the type of the events that follow, and notes its definition if that is new.
    pub fn describe(&mut self, schema: &Arc<Schema>) {
        if self.types.get(self.current.index()).is_some_and(|current| Arc::ptr_eq(current, schema)) {
            return;
        }
        self.current = self.ids.get(schema.name()).copied().unwrap_or(TypeId(self.types.len() as u32));
        match self.types.get_mut(self.current.index()) {
            Some(known) if Arc::ptr_eq(known, schema) => return,
            Some(known) => *known = schema.clone(),
            None => {
                self.ids.insert(schema.name().to_owned(), self.current);
                self.types.push(schema.clone());
            }
        }
        self.note_type(self.current);
    }

    /// Notes an event of the type that was last described.
    pub fn event(&mut self, event: Event<'_>) {
        let id = self.current;
        self.add(|out| frame::put_event(id, event.as_bytes(), out));
    }

    /// Notes that events of a type were lost here, or of any if it is not known.
    pub fn gap(&mut self, type_name: Option<&str>, loss: Loss) {
        let id = type_name.and_then(|name| self.ids.get(name).copied()).unwrap_or(TypeId::ANY);
        self.add(|out| loss.put_frame(id, out));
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
        Ok(())
    }

    fn note_type(&mut self, id: TypeId) {
        let schema = self.types[id.index()].clone();
        self.add(|out| Reply::Type { id, schema }.put_frame(out));
    }

    fn add(&mut self, put: impl FnOnce(&mut Vec<u8>)) {
        let start = self.frames.len();
        put(&mut self.frames);
        if self.frames.len() - self.breaks.last().unwrap_or(&0) > PACKET_BYTES {
            self.breaks.push(start);
        }
    }
}

fn begin_section<W: Write>(out: W) -> io::Result<PcapNgWriter<W>> {
    let mut file = PcapNgWriter::new(out).map_err(plain)?;
    let options = vec![InterfaceDescriptionOption::IfTsResol(InterfaceTsResolution::NANO)];
    file.write_pcapng_block(InterfaceDescriptionBlock { linktype: LINK, snaplen: 0, options })
        .map_err(plain)?;
    file.get_mut().flush().map(|()| file)
}

fn plain(error: pcap_file::pcapng::PcapNgWriteError) -> io::Error {
    match error {
        pcap_file::pcapng::PcapNgWriteError::Io(error) => error,
        other => io::Error::other(other),
    }
}
