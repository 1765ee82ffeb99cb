//! A split stream comes together again over any network, and a ring survives any neighbour.

use std::collections::VecDeque;
use std::fs::File;
use std::os::unix::fs::FileExt;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tamis_lane::shm::{MEMORY_BYTES, Rings};
use tamis_lane::{Batch, Datagram, Merger, Splitter, Terms};
use tamis_wire::frame::{Frame, Header, Kind, TypeId};
use tamis_wire::message::Loss;
use tamis_wire::message::lane::LaneKey;

const FRAMES: u32 = 400;

fn terms(random: &mut StdRng) -> Terms {
    let key = LaneKey { core: 1, interface: 2, secret: 3 };
    Terms { key, datagram_bytes: random.random_range(100..600), window: Some(random.random_range(1..20)) }
}

/// Numbered frames: mostly small events, with some large ones and some replies.
fn stream(random: &mut StdRng) -> Vec<u8> {
    let frame = |n: u32| {
        let kind = if random.random_bool(0.05) { Kind::REPLY } else { Kind::EVENT };
        let bytes = if random.random_bool(0.03) { 700 } else { random.random_range(4..60) };
        let mut body = n.to_le_bytes().to_vec();
        body.resize(bytes, n as u8);
        [&Header::new(kind, TypeId(0), bytes).to_bytes()[..], &body].concat()
    };
    (0..FRAMES).flat_map(frame).collect()
}

/// Sends `sent` through a lane whose datagrams are lost, doubled and overtaken with this chance.
fn carry(sent: &[u8], chaos: f64, random: &mut StdRng) -> Vec<u8> {
    let terms = terms(random);
    let (mut splitter, mut merger, mut acks) = (Splitter::new(terms), Merger::new(terms), Merger::new(terms));
    let (mut rest, mut connection, mut flying, mut received) = (sent, vec![], VecDeque::new(), vec![]);
    let mut each = |bytes: &[u8]| received.extend_from_slice(bytes);
    for _ in 0..1_000_000 {
        let mut room = random.random_range(0..8);
        let mut send = |batch: Batch<'_>| {
            let taken = batch.bytes.chunks(batch.stride).take(std::mem::take(&mut room));
            taken.map(|datagram| flying.push_back(datagram.to_vec())).count()
        };
        let piece = &rest[..random.random_range(0..300).min(rest.len())];
        rest = &rest[splitter.write(piece, &mut connection, &mut send)..];
        if random.random_bool(0.3) {
            splitter.flush(&mut connection, &mut send);
            splitter.mark(&mut connection);
        }
        let arrived: Vec<u8> =
            connection.drain(..random.random_range(0..200).min(connection.len())).collect();
        merger.stream(&arrived, &mut each).unwrap();
        for _ in 0..random.random_range(0..3).min(flying.len()) {
            let nth = if random.random_bool(chaos) { random.random_range(0..flying.len()) } else { 0 };
            let datagram =
                if random.random_bool(chaos) { flying[nth].clone() } else { flying.remove(nth).unwrap() };
            if !random.random_bool(chaos) {
                merger.datagram(Datagram::split_off(&mut &datagram[..]).unwrap(), &mut each).unwrap();
            }
        }
        if flying.is_empty() || random.random_bool(chaos) {
            merger.give_up(&mut each).unwrap();
        }
        let mut back = vec![];
        merger.acknowledge(&mut back);
        acks.stream(&back, &mut |_| panic!("signals are not handed on")).unwrap();
        splitter.acknowledge(acks.peer_acknowledged);
        let quiet = connection.is_empty() && flying.is_empty() && !merger.is_stalled();
        if rest.is_empty() && splitter.is_flushed() && !splitter.is_unmarked() && quiet {
            return received;
        }
    }
    panic!("the lane is stuck");
}

#[test]
fn a_lane_that_loses_nothing_gives_the_very_same_stream() {
    for seed in 0..100 {
        let mut random = StdRng::seed_from_u64(seed);
        let sent = stream(&mut random);
        assert!(carry(&sent, 0.0, &mut random) == sent, "seed {seed}");
    }
}

#[test]
fn every_lost_event_is_counted_in_its_place_and_nothing_else_is_lost() {
    let mut gaps = 0;
    for seed in 0..200 {
        let mut random = StdRng::seed_from_u64(seed);
        let sent = stream(&mut random);
        let received = carry(&sent, 0.1, &mut random);
        let (mut sent, mut received) = (&sent[..], &received[..]);
        while let Some(frame) = Frame::split_off(&mut received) {
            if frame.header.kind() != Kind::GAP {
                assert_eq!(frame.body, Frame::split_off(&mut sent).unwrap().body, "seed {seed}");
                continue;
            }
            gaps += 1;
            for _ in 0..frame.decode::<Loss>().unwrap().count.unwrap() {
                let lost = Frame::split_off(&mut sent).unwrap();
                assert!(lost.header.kind() == Kind::EVENT && lost.body.len() < 700, "seed {seed}");
            }
        }
        assert!(sent.is_empty() && received.is_empty(), "seed {seed}");
    }
    assert!(gaps > 200);
}

#[test]
fn a_ring_behaves_as_a_queue() {
    let (mut client, memory) = Rings::create().unwrap();
    let mut router = Rings::adopt(&memory).unwrap();
    let (mut random, mut model, mut buffer) = (StdRng::seed_from_u64(1), VecDeque::new(), vec![0; 40_000]);
    let mut refusals = 0;
    for step in 0..20_000_u32 {
        if random.random_bool(if step / 500 % 2 == 0 { 0.7 } else { 0.3 }) {
            let mut record = vec![0; random.random_range(0..40_000)];
            record.iter_mut().step_by(997).for_each(|byte| *byte = random.random());
            if client.producer.push(&record) {
                model.push_back(record);
            } else {
                refusals += 1;
                assert!(model.iter().map(|held| held.len() + 4).sum::<usize>() + record.len() + 4 > 1 << 20);
                assert!(router.consumer.wakes_producer());
            }
        } else {
            assert_eq!(router.consumer.park(), model.is_empty());
            assert!(client.producer.wakes_consumer() && !client.producer.wakes_consumer());
            assert!(router.consumer.pop(&mut buffer).unwrap() == model.pop_front().as_deref());
        }
    }
    assert!(refusals > 0);
}

#[test]
fn a_scribbled_ring_is_called_corrupt() {
    let (mut random, mut buffer, mut corrupt) = (StdRng::seed_from_u64(2), [0; 512], 0);
    for _ in 0..50 {
        let (mut client, memory) = Rings::create().unwrap();
        let (mut router, file) = (Rings::adopt(&memory).unwrap(), File::from(memory));
        for _ in 0..20 {
            client.producer.push(&[7; 100]);
            let place = [0, 128, 4096, 4200][random.random_range(0..4)]
                + random.random_range(0..2) * MEMORY_BYTES / 2;
            file.write_all_at(
                &(random.random::<u64>() >> random.random_range(0..64)).to_le_bytes(),
                place as u64,
            )
            .unwrap();
            router.producer.push(&buffer);
            corrupt += u32::from(router.consumer.pop(&mut buffer).is_err());
        }
    }
    assert!(corrupt > 100, "{corrupt}");
}

#[test]
fn memory_that_could_shrink_is_refused() {
    let memory = rustix::fs::memfd_create("unsealed", rustix::fs::MemfdFlags::ALLOW_SEALING).unwrap();
    rustix::fs::ftruncate(&memory, MEMORY_BYTES as u64).unwrap();
    assert!(Rings::adopt(&memory).err().unwrap().to_string().contains("sealed"));
}
