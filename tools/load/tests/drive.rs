//! The load notices when a server gets deliveries wrong.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;
use std::time::Duration;

use tamis_load::drive::{Load, Outcome, Pace, Plan, Tamis};
use tamis_load::{Kind, Workload};
use tamis_wire::frame::{self, Frame, PREAMBLE, TypeId};
use tamis_wire::message::{GapReason, Loss, Reply, Request};

/// What a mock router sends in place of the second event's frame.
type Fault = fn(&[u8]) -> Vec<u8>;

/// Answers `Sync`s on `socket`, and passes its events to `subscriber`.
fn serve(
    mut socket: TcpStream,
    mut subscriber: impl FnMut() -> TcpStream,
    fault: Fault,
) -> std::io::Result<()> {
    socket.read_exact(&mut [0; PREAMBLE.len()])?;
    socket.write_all(&PREAMBLE)?;
    let (mut input, mut events) = (vec![], 0);
    loop {
        let mut byte = [0];
        socket.read_exact(&mut byte)?;
        input.extend(byte);
        let Some(frame) = Frame::split_off(&mut &input[..]) else { continue };
        if frame.header.kind() == frame::Kind::EVENT {
            events += 1;
            subscriber().write_all(&if events == 2 { fault(&input) } else { input.clone() })?;
        } else if let Ok(Request::Sync { request }) = frame.decode() {
            let mut answer = vec![];
            Reply::Done { request }.put_frame(&mut answer);
            socket.write_all(&answer)?;
        }
        input.clear();
    }
}

/// Publishes about a hundred events through a router with this fault.
fn run(fault: Fault) -> anyhow::Result<Outcome> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let address = listener.local_addr()?.to_string();
    thread::spawn(move || {
        let (sender, receiver) = std::sync::mpsc::channel::<TcpStream>();
        let publisher = listener.accept()?.0;
        thread::spawn(move || {
            let subscriber = std::cell::LazyCell::new(|| receiver.recv().unwrap());
            serve(publisher, || subscriber.try_clone().unwrap(), fault)
        });
        let subscriber = listener.accept()?.0;
        sender.send(subscriber.try_clone()?).unwrap();
        serve(subscriber, || unreachable!("subscribers do not publish"), fault)
    });
    let plan = Plan::new(Workload::new(Kind::Plain, 1));
    let dialect = Tamis::new(plan.workload().schema().clone(), None);
    let mut load = Load::connect(&plan, Box::new(dialect), [&address; 2])?;
    // Short runs, so that a slow machine publishes no fewer events than a fast one.
    let mut total = load.run(Duration::from_millis(5), Pace::PerSecond(10_000.0), Pace::Off)?;
    while total.published < 100 {
        let more = load.run(Duration::from_millis(5), Pace::PerSecond(10_000.0), Pace::Off)?;
        total.published += more.published;
        total.expected += more.expected;
        total.delivered += more.delivered;
        total.lost += more.lost;
    }
    Ok(total)
}

#[track_caller]
fn assert_caught(fault: Fault, event: u32) {
    let error = run(fault).expect_err("the fault went unnoticed").to_string();
    assert_eq!(error, format!("a subscriber's event {event} is not the one that was due"));
}

#[test]
fn a_faithful_router_delivers_all_that_is_expected() {
    let Outcome { published, expected, delivered, lost, .. } = run(<[u8]>::to_vec).unwrap();
    assert_eq!([expected, delivered, lost], [published, published, 0]);
}

#[test]
fn a_doubled_event_is_an_error() {
    assert_caught(|frame| frame.repeat(2), 3);
}

#[test]
fn a_changed_byte_is_an_error() {
    assert_caught(|frame| [&frame[..frame.len() - 1], b"?"].concat(), 2);
}

#[test]
fn an_announced_loss_is_counted() {
    let gap = |_: &[u8]| {
        let mut frame = vec![];
        Loss { reason: GapReason::QueueFull, count: Some(1) }.put_frame(TypeId(0), &mut frame);
        frame
    };
    let Outcome { expected, delivered, lost, .. } = run(gap).unwrap();
    assert_eq!([delivered, lost], [expected - 1, 1]);
}
