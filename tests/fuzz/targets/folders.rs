//! A history's folder, with any records and blocks behind sound checksums. A router starts from it, and serves its
//! past and its current values.

#![no_main]

use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tamis_controlplane::tuning::Tuning;
use tamis_controlplane::{Control, Restore};
use tamis_fuzz::script::{self, connect, hello_with, requests, subscribe};
use tamis_fuzz::{joined, pieces};
use tamis_kit::machine::Machine;
use tamis_store::{Archive, Epoch};
use tamis_wire::frame::{Frame, Kind, PREAMBLE};
use tamis_wire::message::history::{Mark, Since, Until};
use tamis_wire::message::{FEATURES, Request, RequestId};

tamis_fuzz::target!(check, seeds);

/// A piece's first byte chooses its file. It is a record there, or some bytes of a segment.
const FILES: [&str; 12] = [
    "00000001/1-0.events",
    "00000001/2-1.events",
    "00000001/4-3.events",
    "00000002/2-4.events",
    "00000001/1-0.index",
    "00000001/2-1.index",
    "00000001/4-3.index",
    "00000002/2-4.index",
    "00000001/epoch",
    "00000002/epoch",
    "values/00000002.journal",
    "values/00000003.journal",
];
const SEGMENTS: usize = 4;
const MARKER: &[u8] = b"\xf0TAM";
const BLOCK_TAG: u8 = 4;
/// Where a block's record has its offset, its length and its checksum.
const PLACE: usize = 74;
const PATIENCE: Duration = Duration::from_secs(30);

fn check(input: &[u8]) {
    let (folder, mut archive) = (tempfile::tempdir().unwrap(), None);
    write_files(folder.path(), input);
    let mut router = Machine::prepared(script::SEED, Tuning::default(), |control| {
        archive = Some(open(control, folder.path()));
    });
    let viewer = connect(&mut router, 0);
    router.write(
        viewer,
        &requests(script::viewer(Duration::ZERO).into_iter().chain([subscribe(1, "ship", "knots > 1")])),
    );
    router.wait(Duration::from_secs(1));
    for filter in
        ["", "celsius > 15", "site = 'roof' OR site LIKE '%ar%'", "stock = 'AAPL'", "lower(stock) > 'a'"]
    {
        read_past(&mut router, filter);
    }
}

fn write_files(folder: &Path, input: &[u8]) {
    let mut files: [Vec<u8>; FILES.len()] = Default::default();
    for (first, piece) in pieces(input) {
        let (nth, mut body) = (usize::from(first) % FILES.len(), piece.to_vec());
        if (SEGMENTS..2 * SEGMENTS).contains(&nth) {
            mend_checksum(&mut body, &files[nth - SEGMENTS]);
        }
        if nth >= SEGMENTS {
            let head = [body.len() as u32, crc32fast::hash(&body)].map(u32::to_le_bytes);
            files[nth].extend([MARKER, head.as_flattened()].concat());
        }
        files[nth].extend(body);
    }
    for (name, bytes) in FILES.into_iter().zip(files).filter(|(_, bytes)| !bytes.is_empty()) {
        let path = folder.join(name);
        fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(path, bytes)).unwrap();
    }
}

fn mend_checksum(record: &mut [u8], segment: &[u8]) -> Option<()> {
    record.first().filter(|&&tag| tag == BLOCK_TAG)?;
    let (offset, rest) = record.get_mut(PLACE..)?.split_first_chunk_mut()?;
    let (length, rest) = rest.split_first_chunk_mut()?;
    let block =
        segment.get(u64::from_le_bytes(*offset) as usize..)?.get(..u32::from_le_bytes(*length) as usize)?;
    *rest.first_chunk_mut()? = crc32fast::hash(block).to_le_bytes();
    Some(())
}

fn open(control: &mut Control, folder: &Path) -> Archive {
    let (epoch, limits) = ((Epoch::new(1, 1, 1), Instant::now()), control.history_limits());
    let declare = |schema: &Arc<_>| control.operate(|it| it.declare_stored(schema)).ok();
    let archive = Archive::open(folder, epoch, [0; 32], limits, declare).unwrap();
    control.set_history(archive.history().clone());
    let mut restore = Restore::new(control);
    archive.read_journal(|entry| restore.handle_entry(entry)).unwrap();
    // A server would not start after a conflict.
    restore.finish().ok();
    archive
}

/// The read must come to its end, and send only whole frames.
fn read_past(router: &mut Machine, filter: &str) {
    let (port, request, deadline) = (connect(router, 0), RequestId(1), Instant::now() + PATIENCE);
    let names = ["reading", "meter", "itch.add_order", "itch.order_delete"];
    let opening = [hello_with(FEATURES), Request::Follow { request, since: Since::Start, until: Until::Now }];
    let subscriptions = names.into_iter().zip(1..).map(|(name, id)| subscribe(id, name, filter));
    router
        .write(port, &requests(opening.into_iter().chain(subscriptions).chain([Request::Read { request }])));
    let mut stream = vec![];
    loop {
        stream.extend(router.read(port));
        let mut rest = &stream[PREAMBLE.len()..];
        let mut marks =
            std::iter::from_fn(|| Frame::split_off(&mut rest)).filter(|it| it.header.kind() == Kind::MARK);
        if marks.any(|mark| mark.decode() == Ok(Mark::End)) {
            return script::check_stream(&stream);
        }
        assert!(Instant::now() < deadline, "the read of `{filter}` does not end");
        router.wait(Duration::from_millis(100));
    }
}

/// The frozen folder, without the heads of its records.
fn seeds() -> Vec<Vec<u8>> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../frozen/v2/history");
    let mut all = vec![];
    for (name, nth) in FILES[..FILES.len() - 1].iter().zip(0..) {
        let bytes = fs::read(folder.join(name)).unwrap();
        if usize::from(nth) < SEGMENTS {
            all.push((nth, bytes));
            continue;
        }
        let mut rest = &bytes[..];
        while let Some((head, after)) = rest.strip_prefix(MARKER).and_then(<[u8]>::split_first_chunk::<8>) {
            let body;
            (body, rest) = after.split_at(u32::from_le_bytes(*head.first_chunk().unwrap()) as usize);
            all.push((nth, body.to_vec()));
        }
    }
    vec![joined(all)]
}
