//! Two ways to make an inbox shorter when its application does not keep up.

use std::collections::{BTreeMap, HashSet};

use tamis_wire::Event;
use tamis_wire::frame::{Frame, Kind, TypeId};
use tamis_wire::message::{GapReason, Loss};

use crate::types::Types;

/// How many events of each type were left out.
pub type Counts = BTreeMap<TypeId, u64>;

/// The frames of `bytes` without each event that a later one replaces, by having its value of `field`.
pub fn conflate(bytes: &[u8], field: &str, types: &Types) -> (Vec<u8>, Counts) {
    let (mut seen, mut replaced) = (HashSet::new(), Counts::new());
    let mut kept: Vec<_> = frames(bytes).collect();
    kept.reverse();
    kept.retain(|(frame, _)| {
        let type_id = frame.header.type_id();
        let schema = types.schema(type_id).ok().filter(|_| frame.header.kind() == Kind::EVENT);
        let Some((schema, field)) = schema.and_then(|schema| Some((schema, schema.find(field)?))) else {
            return true;
        };
        let event = Event::trusted(schema, frame.body);
        let is_newest = seen.insert((type_id, event.key(field), event.text(field)));
        if !is_newest {
            *replaced.entry(type_id).or_default() += 1;
        }
        is_newest
    });
    (kept.iter().rev().flat_map(|(_, whole)| *whole).copied().collect(), replaced)
}

/// `bytes` with gap notices in the place of its whole events.
pub fn shed(bytes: &[u8]) -> Vec<u8> {
    let (mut out, mut dropped, mut read) = (vec![], Counts::new(), 0);
    for (frame, whole) in frames(bytes) {
        read += whole.len();
        if frame.header.kind() == Kind::EVENT {
            *dropped.entry(frame.header.type_id()).or_default() += 1;
        } else {
            announce(&mut dropped, &mut out);
            out.extend_from_slice(whole);
        }
    }
    announce(&mut dropped, &mut out);
    out.extend_from_slice(&bytes[read..]);
    out
}

fn announce(dropped: &mut Counts, out: &mut Vec<u8>) {
    for (type_id, count) in std::mem::take(dropped) {
        Loss { reason: GapReason::QueueFull, count: Some(count) }.put_frame(type_id, out);
    }
}

/// Each whole frame, with its bytes.
fn frames(mut bytes: &[u8]) -> impl Iterator<Item = (Frame<'_>, &[u8])> {
    std::iter::from_fn(move || {
        let whole = bytes;
        Frame::split_off(&mut bytes).map(|frame| (frame, &whole[..frame.header.frame_bytes()]))
    })
}
