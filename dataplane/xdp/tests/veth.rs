//! The program and its queues on a veth pair, with the kernel's own UDP at the far end.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::time::Duration;

use etherparse::{PacketBuilder, SlicedPacket, TransportSlice, VlanId};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::thread::CapabilitySet;
use tamis_kit::hosts::{DEVICE, Host, ROUTER_V4, ROUTER_V6};
use tamis_xdp::{MAX_PAYLOAD, Path, Program, Queue, XdpMode};

const PATIENCE: Duration = Duration::from_secs(20);
const PORT: u16 = 7000;

struct Link {
    queue: Queue,
    program: Program,
    /// On the same port, for what the program passes.
    kernel: UdpSocket,
    near: Host,
    far: Host,
}

fn any() -> SocketAddr {
    (std::net::Ipv6Addr::UNSPECIFIED, PORT).into()
}

fn socket(host: &Host, address: SocketAddr) -> UdpSocket {
    let socket = host.enter(|| UdpSocket::bind(address)).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket
}

fn next(socket: &UdpSocket) -> Vec<u8> {
    let mut buffer = vec![0; 9000];
    let length = socket.recv(&mut buffer).unwrap();
    buffer[..length].to_vec()
}

impl Link {
    /// `near` and `far` are commands with which to prepare the hosts.
    fn new(near_commands: &[&str], far_commands: &[&str]) -> Self {
        let [near, far] = Host::pair(1);
        near_commands.iter().for_each(|line| _ = near.run(line));
        far_commands.iter().for_each(|line| _ = far.run(line));
        let program = near.enter(|| Program::attach(DEVICE, any(), XdpMode::Auto)).unwrap();
        let queue = near.enter(|| program.bind(0)).unwrap();
        Self { queue, program, kernel: socket(&near, any()), near, far }
    }

    fn client(&self, router: &str) -> UdpSocket {
        let client = socket(&self.far, "[::]:0".parse().unwrap());
        client.connect(format!("{router}:{PORT}")).unwrap();
        client
    }

    fn receive(&mut self) -> Vec<(Path, Vec<u8>)> {
        let patience = Timespec::try_from(PATIENCE).unwrap();
        assert_eq!(
            rustix::event::poll(&mut [PollFd::new(&self.queue, PollFlags::IN)], Some(&patience)),
            Ok(1)
        );
        let mut datagrams = vec![];
        self.queue.receive(|path, payload| datagrams.push((*path, payload.to_vec())));
        datagrams
    }

    fn echo(&mut self) {
        for (path, payload) in self.receive() {
            assert!(self.queue.send(&path, &payload));
        }
        assert!(!self.queue.flush());
    }

    fn check_echoes(&mut self) {
        for router in [ROUTER_V4, ROUTER_V6] {
            let client = self.client(router);
            for length in [0, 1, 777, MAX_PAYLOAD] {
                client.send(&vec![0xa5; length]).unwrap();
                self.echo();
                assert_eq!(next(&client), vec![0xa5; length]);
            }
        }
        assert_eq!((self.queue.rejected(), self.queue.dropped()), (0, 0));
    }
}

const FINISH_CHECKSUMS: &str = "ethtool -K wire tx off";
const JUMBO: &str = "ip link set wire mtu 9000";

#[test]
#[ignore = "needs root, AF_XDP, iproute2 and ethtool"]
fn datagrams_are_answered_whether_or_not_the_peer_finishes_checksums() {
    for far in [&[][..], &[FINISH_CHECKSUMS]] {
        let mut link = Link::new(&[], far);
        assert_eq!(
            (link.program.mode(), link.program.queues(), link.queue.is_zero_copy()),
            ("native", 1, false)
        );
        link.check_echoes();
    }
}

#[test]
#[ignore = "needs root, AF_XDP, iproute2 and ethtool"]
fn frames_are_reused_and_a_full_ring_says_so() {
    let mut link = Link::new(&[], &[]);
    let client = link.client(ROUTER_V4);
    for round in (0..5000_u32).map(u32::to_le_bytes) {
        client.send(&round).unwrap();
        link.echo();
        assert_eq!(next(&client), round);
    }
    client.send(b"").unwrap();
    let path = link.receive()[0].0;
    assert_eq!(path.remote().port(), client.local_addr().unwrap().port());
    assert_eq!((0..3000).filter(|_| link.queue.send(&path, b"flood")).count(), 2048);
    assert!(!link.queue.flush() && link.queue.send(&path, b"more"));
}

#[test]
#[ignore = "needs root, AF_XDP, iproute2 and ethtool"]
fn all_other_traffic_reaches_the_kernel() {
    let mut link =
        Link::new(&["ip address add 198.51.100.1/32 dev lo"], &["ip route add default via 192.0.2.1"]);
    let other_port = socket(&link.near, "[::]:7001".parse().unwrap());
    let listener = link.near.enter(|| TcpListener::bind(any())).unwrap();
    for router in [ROUTER_V4, ROUTER_V6] {
        let client = link.client(router);
        client.send(&[1; 4000]).unwrap();
        assert_eq!(next(&link.kernel), [1; 4000], "fragments");
        client.send_to(b"other", format!("{router}:7001")).unwrap();
        assert_eq!(next(&other_port), b"other");
        link.far.enter(|| TcpStream::connect(format!("{router}:{PORT}"))).unwrap();
        listener.accept().unwrap();
    }
    link.client("198.51.100.1").send(b"for another device").unwrap();
    assert_eq!(next(&link.kernel), b"for another device");
    assert_eq!(link.queue.receive(|_, _| {}), 0);
}

#[test]
#[ignore = "needs root, AF_XDP, iproute2 and ethtool"]
fn a_jumbo_device_runs_generic_and_leaves_large_datagrams_and_batches_to_the_kernel() {
    let mut link = Link::new(&[JUMBO], &[JUMBO, FINISH_CHECKSUMS]);
    assert_eq!(link.program.mode(), "generic");
    link.check_echoes();
    let client = link.client(ROUTER_V4);
    client.send(&[1; 3798]).unwrap();
    assert_eq!(link.receive()[0].1.len(), 3798);
    client.send(&[1; 3799]).unwrap();
    assert_eq!(next(&link.kernel).len(), 3799);
    link.far.run("ethtool -K wire tx on");
    for router in [ROUTER_V4, ROUTER_V6] {
        link.client(router).send(b"could be a batch").unwrap();
        assert_eq!(next(&link.kernel), b"could be a batch");
    }
}

#[test]
#[ignore = "needs root, AF_XDP, iproute2 and ethtool"]
fn a_tagged_frame_is_answered_through_its_next_hop_unless_its_checksum_is_bad() {
    let mut link = Link::new(&[], &[]);
    let (gateway, mut frame) = ([2, 0, 0, 0, 0, 99], vec![]);
    let tagged =
        PacketBuilder::ethernet2(gateway, [2, 0, 0, 0, 0, 1]).single_vlan(VlanId::try_new(7).unwrap());
    tagged.ipv4([203, 0, 113, 5], [192, 0, 2, 1], 9).udp(4000, PORT).write(&mut frame, b"routed").unwrap();
    let mut tap = link.far.tap(DEVICE, PATIENCE);
    tap.write_all(&[&frame[..frame.len() - 1], b"?"].concat()).unwrap();
    assert_eq!((link.receive(), link.queue.rejected()), (vec![], 1));
    tap.write_all(&frame).unwrap();
    // The far kernel takes the tag off before a socket sees it; the unit tests hold that it is there.
    link.echo();
    let mut answer = [0; 2048];
    let length =
        std::iter::repeat_with(|| (tap.read(&mut answer).unwrap(), answer[..6] == gateway)).find(|it| it.1);
    let answer = SlicedPacket::from_ethernet(&answer[..length.unwrap().0]).unwrap();
    assert!(matches!(answer.transport, Some(TransportSlice::Udp(udp)) if udp.payload() == b"routed"));
}

#[test]
#[ignore = "needs root, AF_XDP, iproute2 and ethtool"]
fn the_program_goes_with_its_owner_and_can_come_back_at_once() {
    let Link { queue, program, kernel, near, far } = Link::new(&[], &[]);
    let second = near.enter(|| Program::attach(DEVICE, any(), XdpMode::Auto)).unwrap_err().to_string();
    assert!(near.has_program() && second.contains("Another XDP program"), "{second}");
    drop((queue, program));
    let program = near.enter(|| Program::attach(DEVICE, any(), XdpMode::Auto)).unwrap();
    let queue = near.enter(|| program.bind(0)).unwrap();
    Link { queue, program, kernel, near, far }.check_echoes();
}

#[test]
#[ignore = "needs root, AF_XDP, iproute2 and ethtool"]
fn a_program_waits_for_one_that_is_leaving_and_stays_in_the_driver() {
    let [near, _far] = Host::pair(1);
    let attach = || near.enter(|| Program::attach(DEVICE, any(), XdpMode::Auto)).unwrap();
    let leaving = attach();
    std::thread::spawn(move || {
        std::thread::sleep(std::time::Duration::from_millis(200));
        drop(leaving);
    });
    assert_eq!(attach().mode(), "native");
}

#[test]
#[ignore = "needs root, AF_XDP, iproute2 and ethtool"]
fn every_queue_can_be_bound_with_four_privileges_and_a_missing_one_is_named() {
    let [near, _far] = Host::pair(3);
    let refusal = |device, local: &str| {
        near.enter(|| Program::attach(device, local.parse().unwrap(), XdpMode::Auto)).unwrap_err()
    };
    assert!(refusal("nowhere", "0.0.0.0:1").to_string().contains("no network device"));
    assert!(refusal("lo", "0.0.0.0:1").to_string().contains("Ethernet"));
    assert!(refusal(DEVICE, "127.0.0.1:1").to_string().contains("not loopback"));

    let bind_all_with = |effective| {
        let all = rustix::thread::capabilities(None).unwrap();
        rustix::thread::set_capabilities(None, rustix::thread::CapabilitySets { effective, ..all }).unwrap();
        let bound = Program::attach(DEVICE, any(), XdpMode::Auto).and_then(|program| {
            (0..program.queues()).map(|nth| program.bind(nth)).collect::<Result<Vec<_>, _>>()
        });
        rustix::thread::set_capabilities(None, all).unwrap();
        bound.map(|queues| queues.len()).map_err(|error| error.to_string())
    };
    let four =
        CapabilitySet::NET_RAW | CapabilitySet::NET_ADMIN | CapabilitySet::BPF | CapabilitySet::IPC_LOCK;
    for (without, name) in
        [(CapabilitySet::NET_ADMIN, "CAP_NET_ADMIN"), (CapabilitySet::NET_RAW, "CAP_NET_RAW")]
    {
        let error = near.enter(|| bind_all_with(four - without)).unwrap_err();
        assert!(error.contains(&format!("lacks {name}:")), "{error}");
    }
    assert_eq!(near.enter(|| bind_all_with(four)), Ok(3));
}
