//! Internal. Checking many events at once, where they are all laid out like one that has been checked.

use super::check::is_plainly_good;
use crate::frame::{Frame, HEADER_BYTES};
use crate::layout::{HEAD_BYTES, Span, read};
use crate::{FieldType, Schema};

const WORD_BYTES: usize = size_of::<u64>();
/// In a longer frame, or one with more to check, a template would save little.
const MOST_BYTES: usize = 256;
const MOST_WORDS: usize = 12;

/// The bits on which it depends that a frame holds a good event: its header, where its strings lie, the top bit of
/// each of their bytes, and all but the lowest of each flag.
#[doc(hidden)]
pub struct Template {
    frame_bytes: usize,
    words: [Word; MOST_WORDS],
    len: usize,
}

#[derive(Clone, Copy, Default)]
struct Word {
    at: usize,
    mask: u64,
    value: u64,
}

impl Template {
    /// That of the frame which starts `bytes`, if its event is a short and ordinary one of this type.
    pub fn of(schema: &Schema, bytes: &[u8]) -> Option<Self> {
        let Frame { header, body } =
            Frame::split_off(&mut { bytes }).filter(|it| is_plainly_good(schema, it.body))?;
        let (layout, frame_bytes, mut mask) = (&schema.layout, header.frame_bytes(), [0; MOST_BYTES]);
        let mask = mask.get_mut(..frame_bytes)?;
        mask[..HEADER_BYTES + HEAD_BYTES].fill(0xff);
        let (slots, heap) = mask[HEADER_BYTES..].split_at_mut(layout.fixed_bytes);
        layout.flags.iter().for_each(|&at| slots[usize::from(at)] = 0xfe);
        for slot in &layout.spans {
            let Span { start, len } = read(body, slot.at.into())?;
            slots[slot.at.into()..slot.end()].fill(0xff);
            if slot.kind == FieldType::String {
                heap[u32::from_le_bytes(start) as usize..][..u32::from_le_bytes(len) as usize].fill(0x80);
            }
        }
        let (mut template, mut from) = (Self { frame_bytes, words: Default::default(), len: 0 }, 0);
        while let Some(skipped) = mask[from..].iter().position(|&bits| bits != 0) {
            let at = (from + skipped).min(frame_bytes - WORD_BYTES);
            *template.words.get_mut(template.len)? =
                Word { at, mask: read(mask, at)?, value: read(bytes, at)? };
            (template.len, from) = (template.len + 1, at + WORD_BYTES);
        }
        Some(template)
    }

    /// The length of each frame that fits it.
    #[inline]
    pub fn frame_bytes(&self) -> usize {
        self.frame_bytes
    }

    /// Whether each whole frame of that length in `frames` fits it, and so holds a good event. A no proves nothing.
    #[inline]
    pub fn fits_all(&self, frames: &[u8]) -> bool {
        self.words[..self.len].iter().all(|&Word { at, mask, value }| {
            let words = frames.chunks_exact(self.frame_bytes).map(|frame| read(frame, at).unwrap_or(!value));
            words.fold(0, |differences, word: u64| differences | word ^ value) & mask == 0
        })
    }
}

#[cfg(all(test, feature = "testing"))]
#[test]
fn a_frame_that_fits_a_template_passes_the_full_check() {
    use crate::frame::{TypeId, put_event};

    let (mut fitting, mut others) = (0, 0);
    for seed in 0..3_000 {
        let mut make = crate::testing::Generator::new(seed);
        let (schema, mut sample) = (make.schema(), vec![]);
        put_event(TypeId(1), &make.event(&schema), &mut sample);
        let Some(template) = Template::of(&schema, &sample) else { continue };
        assert!(template.fits_all(&sample.repeat(3)), "seed {seed}");
        for at in 0..sample.len() {
            let mut frame = sample.clone();
            frame[at] ^= 1 << make.rng.u8(..8);
            if template.fits_all(&[&sample[..], &frame].concat()) {
                assert_eq!(frame[..HEADER_BYTES], sample[..HEADER_BYTES], "seed {seed}");
                assert_eq!(
                    super::check::check(&schema, &frame[HEADER_BYTES..]),
                    Ok(()),
                    "seed {seed}, byte {at}"
                );
                fitting += 1;
            } else {
                others += 1;
            }
        }
    }
    assert!(fitting > 5_000 && others > 5_000, "{fitting}, {others}");
}
