//! A split stream comes together again over any network, and a ring survives any neighbour.

use std::collections::VecDeque;
use std::fs::File;
use std::os::unix::fs::FileExt;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tamis_lane::shm::{MEMORY_BYTES, Rings};
use tamis_lane::{Arrival, Batch, Datagram, Merger, Position, Splitter, Terms};
use tamis_wire::frame::{Frame, Header, Kind, TypeId};
use tamis_wire::message::Loss;
use tamis_wire::message::lane::LaneKey;

const FRAMES: u32 = 400;

fn terms(resends: bool, random: &mut StdRng) -> Terms {
    let key = LaneKey { core: 1, interface: 2, secret: 3 };
    Terms {
        key,
        datagram_bytes: random.random_range(100..600),
        window: Some(random.random_range(1..20)),
        resends,
        peer: None,
    }
}

/// Counts that a [`stream`] carries past 2³², or past 2³¹, where a signed distance would turn.
fn near_the_wrap(random: &mut StdRng) -> Position {
    let wrap: u32 = if random.random_bool(0.7) { 0 } else { 1 << 31 };
    let [datagrams, events, frames] =
        [40, 300, 15].map(|most| wrap.wrapping_sub(random.random_range(1..most)));
    Position { datagrams, events, frames }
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
fn carry(sent: &[u8], chaos: f64, resends: bool, random: &mut StdRng) -> Vec<u8> {
    let terms = terms(resends, random);
    let start = if random.random_bool(0.25) { Position::default() } else { near_the_wrap(random) };
    let mut splitter = Splitter::starting_at(terms, start);
    let [mut merger, mut acks] = [(); 2].map(|()| Merger::starting_at(terms, start));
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
        let mut back = vec![];
        if flying.is_empty() || random.random_bool(chaos) {
            merger.mend(&mut back, &mut each).unwrap();
        }
        merger.acknowledge(&mut back);
        acks.stream(&back, &mut |_| panic!("signals are not handed on")).unwrap();
        splitter.answer(&mut acks, &mut connection);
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
        assert!(carry(&sent, 0.0, seed % 2 == 0, &mut random) == sent, "seed {seed}");
    }
}

#[test]
fn a_lane_that_resends_gives_the_very_same_stream_whatever_is_lost() {
    for seed in 0..200 {
        let mut random = StdRng::seed_from_u64(seed);
        let sent = stream(&mut random);
        assert!(carry(&sent, [0.1, 0.6][seed as usize % 2], true, &mut random) == sent, "seed {seed}");
    }
}

#[test]
fn datagrams_shrink_until_they_pass_a_narrow_hop() {
    for (agreed, hop, found) in
        [(1_472, 1_472, 1_472), (1_472, 1_392, 1_372), (8_972, 1_472, 1_472), (1_472, 1_252, 1_232)]
    {
        let terms = Terms { datagram_bytes: agreed, window: Some(64), resends: true, ..SMALL };
        let (mut splitter, mut merger, mut acks) =
            (Splitter::new(terms), Merger::new(terms), Merger::new(terms));
        let (burst, mut received, mut stride) = (full_frame(Kind::EVENT).repeat(300), vec![], 0);
        let mut each = |bytes: &[u8]| received.extend_from_slice(bytes);
        for _ in 0..20 {
            let (mut connection, mut back) = (vec![], vec![]);
            let mut send = |batch: Batch<'_>| {
                stride = batch.stride;
                for mut datagram in batch.padded().filter(|datagram| datagram.len() <= hop) {
                    merger.datagram(Datagram::split_off(&mut datagram).unwrap(), &mut each).unwrap();
                }
                batch.padded().count()
            };
            assert_eq!(splitter.write(&burst, &mut connection, &mut send), burst.len());
            splitter.flush(&mut connection, &mut send);
            splitter.mark(&mut connection);
            for _ in 0..2 {
                merger.stream(&std::mem::take(&mut connection), &mut each).unwrap();
                merger.mend(&mut back, &mut each).unwrap();
                merger.acknowledge(&mut back);
                acks.stream(&std::mem::take(&mut back), &mut |_| {}).unwrap();
                splitter.answer(&mut acks, &mut connection);
            }
        }
        assert!(received == burst.repeat(20));
        assert_eq!(stride, found, "{agreed} bytes were agreed, and {hop} pass");
    }
}

#[test]
fn a_datagram_that_is_never_sent_again_is_given_up() {
    let mut merger = Merger::new(Terms { resends: true, ..SMALL });
    arrive(&mut merger, &nth_datagram(Position::default(), 1));
    let (mut asked, mut kinds) = (vec![], vec![]);
    while merger.is_stalled() {
        merger.mend(&mut asked, &mut |bytes| kinds.extend(Header::peek(bytes).map(Header::kind))).unwrap();
    }
    let mut expected = vec![];
    tamis_lane::put_signal(tamis_wire::message::lane::Signal::Missing { from: 0, until: 1 }, &mut expected);
    assert_eq!((asked, kinds), (expected, vec![Kind::GAP, Kind::EVENT]));
}

#[test]
fn every_lost_event_is_counted_in_its_place_and_nothing_else_is_lost() {
    let mut gaps = 0;
    for seed in 0..200 {
        let mut random = StdRng::seed_from_u64(seed);
        let sent = stream(&mut random);
        let received = carry(&sent, 0.1, false, &mut random);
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

const SMALL: Terms = Terms {
    key: LaneKey { core: 1, interface: 2, secret: 3 },
    datagram_bytes: 100,
    window: Some(8),
    resends: false,
    peer: None,
};

/// Positions from which a few datagrams cross nothing, 2³¹ and 2³².
fn starts() -> [Position; 3] {
    [0, (1 << 31) - 2, u32::MAX - 1].map(|count| Position { datagrams: count, events: count, frames: count })
}

/// A frame that fills a datagram of a [`SMALL`] lane.
fn full_frame(kind: Kind) -> Vec<u8> {
    [&Header::new(kind, TypeId(0), 60).to_bytes()[..], &[7; 60]].concat()
}

/// The datagram that is `nth` from `start`, made by a splitter that has got so far.
fn nth_datagram(start: Position, nth: u32) -> Vec<u8> {
    let [datagrams, events] = [start.datagrams, start.events].map(|count| count.wrapping_add(nth));
    let mut splitter = Splitter::starting_at(SMALL, Position { datagrams, events, ..start });
    let mut datagram = vec![];
    let mut send = |batch: Batch<'_>| batch.unpadded().map(|bytes| datagram.extend(bytes)).count();
    splitter.write(&full_frame(Kind::EVENT), &mut vec![], &mut send);
    splitter.flush(&mut vec![], &mut send);
    datagram
}

fn arrive(merger: &mut Merger, mut datagram: &[u8]) -> Arrival {
    merger.datagram(Datagram::split_off(&mut datagram).unwrap(), &mut |_| {}).unwrap()
}

#[test]
fn each_number_has_one_class_wherever_the_counts_start() {
    use Arrival::{Due, Early, Late, Overrun, Repeated};
    for start in starts() {
        let mut merger = Merger::starting_at(SMALL, start);
        let before = [(0, Due), (0, Late), (u32::MAX, Late), (2, Early), (2, Repeated), (7, Early)];
        let far = [(8, Overrun), (0x7fff_ffff, Overrun), (0x8000_0000, Overrun), (0x8000_0001, Late)];
        for (nth, arrival) in before.into_iter().chain(far).chain([(1, Due), (2, Late)]) {
            assert_eq!(arrive(&mut merger, &nth_datagram(start, nth)), arrival, "{nth:#x} from {start:?}");
        }
        merger.acknowledge(&mut vec![]);
        for (nth, arrival) in [(10, Early), (11, Overrun)] {
            assert_eq!(arrive(&mut merger, &nth_datagram(start, nth)), arrival, "{nth} from {start:?}");
        }
    }
}

#[test]
fn a_ring_gives_only_the_next_datagram() {
    for start in starts() {
        let mut merger = Merger::starting_at(Terms { window: None, ..SMALL }, start);
        let arrivals = [1, 0, 0x8000_0000, 0, 1].map(|nth| arrive(&mut merger, &nth_datagram(start, nth)));
        assert_eq!(arrivals, [Arrival::Overrun, Arrival::Due, Arrival::Overrun, Arrival::Late, Arrival::Due]);
    }
}

#[test]
fn a_malformed_datagram_does_not_take_the_place_of_the_genuine_one() {
    let start = Position::default();
    let mut merger = Merger::new(SMALL);
    for (nth, arrival) in [(1, Arrival::Early), (0, Arrival::Due)] {
        let genuine = nth_datagram(start, nth);
        let header = &genuine[..tamis_lane::HEADER_BYTES];
        let cut_short = [header, &Header::new(Kind::EVENT, TypeId(0), 61).to_bytes(), &[7; 60]].concat();
        assert_eq!(arrive(&mut merger, &cut_short), Arrival::Malformed);
        assert_eq!(arrive(&mut merger, &[header, &full_frame(Kind::REQUEST)].concat()), Arrival::Malformed);
        assert_eq!(arrive(&mut merger, &genuine), arrival);
    }
    assert_eq!(arrive(&mut merger, &Datagram::proof(SMALL.key)), Arrival::Proof);
    assert_eq!(merger.progress(), 2);
}

#[test]
fn only_an_acknowledgement_of_what_was_sent_opens_the_window() {
    let events = full_frame(Kind::EVENT).repeat(20);
    for start in starts() {
        let mut splitter = Splitter::starting_at(SMALL, start);
        for (acknowledged, room) in [(0, 8), (9, 0), (0x8000_0000, 0), (u32::MAX, 0), (3, 3), (2, 0), (11, 8)]
        {
            splitter.acknowledge(start.datagrams.wrapping_add(acknowledged));
            let taken = splitter.write(&events, &mut vec![], &mut |batch| batch.padded().count());
            assert_eq!(taken, room * events.len() / 20, "{acknowledged:#x} from {start:?}");
        }
    }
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
