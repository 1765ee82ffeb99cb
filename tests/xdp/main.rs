//! A router with `--xdp` on a veth pair, and ordinary UDP clients at the far end.

use std::io::{Read, Write};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use rustix::process::Signal;
use tamis_client::{
    Client, EventBuilder, Field, FieldType, GapReason, Message, Options, Params, Schema, Transport, Value,
};
use tamis_kit::feed::{Feed, TYPES, expect, subscribed};
use tamis_kit::hosts::{DEVICE, Host, ROUTER_V4, ROUTER_V6};
use tamis_kit::network::await_links;
use tamis_kit::process::{PATIENCE, Router, eventually};

const EVENTS: u64 = 5000;

fn start(host: &Host, ip: &str, more: &[&str]) -> Router {
    let address = format!("{ip}:7420");
    let args = [&["--insecure", "--listen", &address, "--udp", &address, "--xdp", DEVICE], more].concat();
    host.enter(|| Router::start(&args))
}

fn connect(host: &Host, router: &Router, transport: Transport) -> Client {
    let mut options = Options::default();
    (options.transport, options.timeout) = (transport, PATIENCE);
    host.enter(|| Client::connect_with(&router.address, &options)).unwrap()
}

/// Publishes numbered events, and gives how many were lost. The rest must arrive in order, with a notice
/// at each gap. `transports` are the publisher's and the subscriber's.
fn lost_on_the_way(far: &Host, router: &Router, transports: [Transport; 2]) -> u64 {
    let fields = vec![Field::required("n", FieldType::U64), Field::required("text", FieldType::String)];
    let mut builder = EventBuilder::new(Schema::new("tick", fields).unwrap());
    let [mut publisher, mut subscriber] = transports.map(|transport| connect(far, router, transport));
    let ticks = publisher.advertise(builder.schema().clone()).unwrap();
    subscriber.subscribe("tick", "", Params::new()).unwrap();
    for n in 0..EVENTS {
        let text = "x".repeat(n as usize % 200);
        publisher
            .publish(&ticks, builder.put("n", n).unwrap().put("text", &*text).unwrap().finish().unwrap())
            .unwrap();
    }
    // Nobody knows who wanted what a publisher lost, so those notices have no count, and no sum marks the end.
    let publisher_lost_some = publisher.sync().is_err();
    let patience =
        if publisher_lost_some { subscriber.sync().map(|()| Duration::ZERO).unwrap() } else { PATIENCE };
    let (mut due, mut delivered, mut counted, mut was_told) = (0, 0, 0, false);
    while delivered + counted < EVENTS {
        match subscriber.recv_timeout(patience).unwrap() {
            Some(Message::Event(delivery)) => {
                let Some(Value::UInt(n)) = delivery.event().field("n") else { panic!("{delivery:?}") };
                assert!(n == due || (n > due && was_told), "{n} came in place of {due}");
                assert_eq!(delivery.event().field("text"), Some(Value::Str(&"x".repeat(n as usize % 200))));
                (due, delivered, was_told) = (n + 1, delivered + 1, false);
            }
            Some(Message::Gap(gap)) => {
                assert_eq!(gap.reason, GapReason::Datagram);
                (counted, was_told) = (counted + gap.count.unwrap_or(0), true);
            }
            Some(_) => {}
            None => break,
        }
    }
    assert!(due == EVENTS || was_told, "the last events vanished without a notice");
    assert!(publisher_lost_some || delivered + counted == EVENTS, "{delivered} delivered, {counted} lost");
    EVENTS - delivered
}

/// Runs a test on two hosts, between which every seventh datagram is dropped and every eleventh damaged.
fn with_a_bad_cable(test: impl FnOnce(&Host, &Host)) {
    let [near, cable, far] = [(); 3].map(|()| Host::new());
    for (host, end, number) in [(&near, "near", 1), (&far, "far", 2)] {
        host.connect(&cable, end, 1);
        host.configure(number);
        // So that frames are as they would be on a wire: whole checksums, and no batches.
        host.run("ethtool -K wire tx off");
    }
    let ends = ["near", "far"].map(|end| cable.tap(end, Duration::from_millis(50)));
    let unplugged = AtomicBool::new(false);
    let carry = |mut from: &std::fs::File, mut to: &std::fs::File| {
        let (mut frame, mut datagrams, began) = ([0; 2048], 0, std::time::Instant::now());
        while !unplugged.load(Relaxed) && began.elapsed() < PATIENCE {
            let Ok(length) = from.read(&mut frame) else { continue };
            let has_events = frame[12..14] == [0x08, 0x00] && frame[23] == 17 && length > 200;
            if has_events {
                // Padding that is stated and missing would spoil datagrams that a receiver has joined.
                let stated = [44, 46].map(|at| usize::from(u16::from_le_bytes([frame[at], frame[at + 1]])));
                assert_eq!(length, 42 + tamis_lane::HEADER_BYTES + stated[0] + stated[1]);
            }
            datagrams += u32::from(has_events);
            frame[100] ^= u8::from(has_events && datagrams % 11 == 0);
            if !has_events || datagrams % 7 != 0 {
                to.write_all(&frame[..length]).ok();
            }
        }
    };
    std::thread::scope(|scope| {
        scope.spawn(|| carry(&ends[0], &ends[1]));
        scope.spawn(|| carry(&ends[1], &ends[0]));
        test(&near, &far);
        unplugged.store(true, Relaxed);
    });
}

/// The UDP datagrams that a host's kernel has taken and sent, of both versions of IP.
fn kernel_datagrams(host: &Host) -> u64 {
    let counters = host.run("nstat -asz UdpInDatagrams UdpOutDatagrams Udp6InDatagrams Udp6OutDatagrams");
    counters.lines().skip(1).map(|line| line.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap()).sum()
}

#[test]
#[ignore = "needs root, AF_XDP, iproute2 and ethtool"]
fn events_cross_in_order_and_the_routers_kernel_sees_no_datagram() {
    let cases = [(ROUTER_V4, "uring"), (ROUTER_V6, "uring"), (ROUTER_V4, "epoll")];
    for (ip, io) in cases {
        let [near, far] = Host::pair(1);
        let router = start(&near, ip, &["--io", io]);
        assert_eq!(lost_on_the_way(&far, &router, [Transport::Udp; 2]), 0, "{ip} {io}");
        assert!(kernel_datagrams(&near) == 0 && kernel_datagrams(&far) > 0, "{ip} {io}");
    }
}

#[test]
#[ignore = "needs root, AF_XDP, iproute2 and ethtool"]
fn a_datagram_finds_its_core_whichever_queue_it_comes_on() {
    for queues in [1, 4] {
        let [near, far] = Host::pair(queues);
        let router = start(&near, ROUTER_V4, &["--cores", "0,0"]);
        for _ in 0..4 {
            assert_eq!(lost_on_the_way(&far, &router, [Transport::Udp; 2]), 0, "{queues} queues");
        }
    }
}

#[test]
#[ignore = "needs root, AF_XDP, iproute2 and ethtool"]
fn a_cable_that_drops_and_damages_datagrams_loses_no_event() {
    with_a_bad_cable(|near, far| {
        let router = start(near, ROUTER_V4, &[]);
        let directions = [[Transport::Udp, Transport::Tcp], [Transport::Tcp, Transport::Udp]];
        assert_eq!(directions.map(|transports| lost_on_the_way(far, &router, transports)), [0, 0]);
        assert!(near.enter(|| router.get("/v1/stats"))["datagrams"]["early"].as_u64().unwrap() > 0);
    });
}

/// Links a router on each host by datagrams, and sends a feed each way. Returns the one that was dialled.
fn feed_over_a_link(hosts: [&Host; 2]) -> Router {
    let called = start(hosts[0], ROUTER_V4, &[]);
    let caller = start(hosts[1], "192.0.2.2", &["--peer", &format!("{},transport=udp", called.address)]);
    hosts[1].enter(|| await_links(&caller, 1, 0));
    let client = |nth: usize| connect(hosts[nth], [&called, &caller][nth], Transport::Tcp);
    for (source, sink) in [(0, 1), (1, 0)] {
        let (mut feed, mut subscriber) =
            (Feed::new(client(source)), subscribed(client(sink), 0..TYPES, "n % 5 > 0"));
        feed.publish(0..EVENTS);
        expect(&mut subscriber, (0..EVENTS).filter(|n| n % 5 > 0));
    }
    called
}

#[test]
#[ignore = "needs root, AF_XDP, iproute2 and ethtool"]
fn a_link_carries_its_events_past_the_kernels_of_both_routers() {
    let [near, far] = Host::pair(1);
    let called = feed_over_a_link([&near, &far]);
    assert!(near.enter(|| called.get("/v1/stats"))["datagrams"]["due"].as_u64().unwrap() > 100);
    // The dialler's first datagrams leave through its kernel, which knows the way.
    assert!(kernel_datagrams(&near) == 0 && kernel_datagrams(&far) < 50);
}

#[test]
#[ignore = "needs root, AF_XDP, iproute2 and ethtool"]
fn a_link_over_a_cable_that_drops_and_damages_datagrams_loses_no_event() {
    with_a_bad_cable(|near, far| {
        let called = feed_over_a_link([near, far]);
        assert!(near.enter(|| called.get("/v1/stats"))["datagrams"]["early"].as_u64().unwrap() > 0);
    });
}

#[test]
#[ignore = "needs root, AF_XDP, iproute2 and ethtool"]
fn a_hop_that_silently_drops_large_datagrams_loses_no_event() {
    let [near, far] = Host::pair(1);
    for host in [&near, &far] {
        // Only the connection knows of the hop, as when a firewall clamps its segments and drops ICMP.
        host.run("ethtool -K wire tx off");
        host.run("ip route replace 192.0.2.0/24 dev wire advmss 1300");
        host.run("tc qdisc add dev wire root tbf rate 10gbit burst 1434 limit 10000000");
    }
    let address = format!("{ROUTER_V4}:7420");
    let router = near.enter(|| Router::start(&["--listen", &address, "--udp", &address, "--insecure"]));
    assert_eq!(lost_on_the_way(&far, &router, [Transport::Udp; 2]), 0);
    assert!(!far.run("tc -s qdisc show dev wire").contains("dropped 0,"));
}

#[test]
#[ignore = "needs root, AF_XDP, iproute2 and ethtool"]
fn tcp_on_the_same_port_still_works_and_a_killed_router_leaves_no_program() {
    let [near, far] = Host::pair(1);
    let mut router = start(&near, ROUTER_V4, &[]);
    assert!(near.has_program());
    assert_eq!(lost_on_the_way(&far, &router, [Transport::Tcp; 2]), 0);
    router.signal(Signal::KILL);
    router.wait();
    eventually("the program is detached", || (!near.has_program()).then_some(()));
    assert_eq!(lost_on_the_way(&far, &start(&near, ROUTER_V4, &[]), [Transport::Udp; 2]), 0);
}

#[test]
#[ignore = "needs root, and iproute2"]
fn routers_on_one_host_pin_to_cpus_of_their_own_and_the_doctor_sees_them() {
    let (host, allowed) = (Host::new(), core_affinity::get_core_ids().unwrap());
    host.run("ip link set lo up");
    let routers = [(); 2].map(|()| host.enter(|| Router::start(&[])));
    let cpus = routers.each_ref().map(|router| {
        let threads = std::fs::read_dir(format!("/proc/{}/task", router.process.id())).unwrap();
        let mut statuses =
            threads.filter_map(|it| std::fs::read_to_string(it.unwrap().path().join("status")).ok());
        let core = statuses.find(|status| status.starts_with("Name:\tcore-0")).unwrap();
        core.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:\t")).unwrap().to_owned()
    });
    // Under a cgroup's quota, or with one CPU, none is pinned.
    let has_own_cpus =
        allowed.len() > 1 && std::thread::available_parallelism().unwrap().get() == allowed.len();
    assert_eq!(cpus[0] != cpus[1], has_own_cpus, "{cpus:?}");
    let last = allowed.last().unwrap().id.to_string();
    let _named = host.enter(|| Router::start(&["--cores", &last]));
    let doctor =
        host.enter(|| tamis_kit::process::tamis().args(["doctor", "--cores", &last]).output().unwrap());
    assert!(String::from_utf8(doctor.stdout).unwrap().contains("have a running router's cores"));
}

#[test]
#[ignore = "needs root, AF_XDP, iproute2 and ethtool"]
fn a_mode_that_is_named_never_falls_back() {
    let [near, far] = Host::pair(1);
    let address = format!("{ROUTER_V4}:7420");
    let args = ["run", "--insecure", "--listen", &address, "--xdp", DEVICE, "--xdp-mode", "zero-copy"];
    let refusal = near.enter(|| tamis_kit::process::tamis().args(args).output().unwrap()).stderr;
    assert!(String::from_utf8(refusal).unwrap().contains("no zero-copy mode"));
    let router = start(&near, ROUTER_V4, &["--xdp-mode", "copy"]);
    assert_eq!(router.ready["xdp"], "native, copy");
    assert_eq!(lost_on_the_way(&far, &router, [Transport::Udp; 2]), 0);
}
