//! Hosts that are network namespaces, joined by veth pairs. They have no names, and end with the test.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use rustix::net::{self, AddressFamily, SocketFlags, SocketType, eth, sockopt};
use rustix::thread::{CapabilitySet, LinkNameSpaceType, move_into_link_name_space};

/// The device of each host. The last byte of its MAC, IPv4 and IPv6 address is the host's number.
pub const DEVICE: &str = "wire";
pub const ROUTER_V4: &str = "192.0.2.1";
pub const ROUTER_V6: &str = "[2001:db8::1]";

/// Fails unless this process can make namespaces and use AF_XDP in them.
fn require_af_xdp() {
    let needed = CapabilitySet::SYS_ADMIN
        | CapabilitySet::NET_ADMIN
        | CapabilitySet::NET_RAW
        | CapabilitySet::IPC_LOCK;
    let missing = needed - rustix::thread::capabilities(None).unwrap().effective;
    assert!(missing.is_empty(), "AF_XDP on a veth pair needs root: this process lacks {missing:?}");
    if let Err(error) = net::socket(AddressFamily::XDP, SocketType::RAW, None) {
        panic!("this kernel gives no AF_XDP socket ({error}): it needs CONFIG_XDP_SOCKETS");
    }
}

/// A namespace, which a process keeps alive until its input closes.
pub struct Host(Child);

impl Host {
    #[expect(clippy::new_without_default, reason = "it starts a process")]
    pub fn new() -> Self {
        require_af_xdp();
        let mut command = Command::new("unshare");
        let mut keeper =
            command.args(["--net", "cat"]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        // An echo shows that the namespace exists.
        keeper.stdin.as_mut().unwrap().write_all(b".").unwrap();
        keeper.stdout.as_mut().unwrap().read_exact(&mut [0]).expect("`unshare --net` must be allowed here");
        let host = Self(keeper);
        host.run("ip link set lo up");
        host
    }

    /// The router's host, number 1, and the client's, number 2, on one cable with this many queues.
    pub fn pair(queues: u32) -> [Self; 2] {
        let hosts = [Self::new(), Self::new()];
        hosts[0].connect(&hosts[1], DEVICE, queues);
        hosts[0].configure(1);
        hosts[1].configure(2);
        hosts
    }

    /// Joins this host's [`DEVICE`] to a new device of the other's.
    pub fn connect(&self, other: &Self, its_device: &str, queues: u32) {
        let (queues, there) = (format!("numrxqueues {queues} numtxqueues {queues}"), other.0.id());
        self.run(&format!(
            "ip link add {DEVICE} {queues} type veth peer name {its_device} {queues} netns {there}"
        ));
        other.run(&format!("ip link set {its_device} up"));
    }

    pub fn configure(&self, number: u8) {
        self.run(&format!("ip link set {DEVICE} address 02:00:00:00:00:0{number} up"));
        self.run(&format!("ip address add 192.0.2.{number}/24 dev {DEVICE}"));
        self.run(&format!("ip address add 2001:db8::{number}/64 dev {DEVICE} nodad"));
    }

    /// Does some work on this host. Its sockets and processes stay there.
    pub fn enter<T>(&self, work: impl FnOnce() -> T) -> T {
        let switch =
            |to: &File| move_into_link_name_space(to.as_fd(), Some(LinkNameSpaceType::Network)).unwrap();
        let home = File::open("/proc/thread-self/ns/net").unwrap();
        switch(&File::open(format!("/proc/{}/ns/net", self.0.id())).unwrap());
        let result = work();
        switch(&home);
        result
    }

    /// Runs a command that must succeed, and gives its output.
    pub fn run(&self, line: &str) -> String {
        let words: Vec<_> = line.split(' ').collect();
        let output = self.enter(|| Command::new(words[0]).args(&words[1..]).output());
        let output = output.unwrap_or_else(|error| panic!("`{}` must be installed: {error}", words[0]));
        assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    pub fn has_program(&self) -> bool {
        self.run(&format!("ip link show {DEVICE}")).contains("xdp")
    }

    /// A socket for a device's whole frames, whose reads time out.
    #[allow(unsafe_code)]
    pub fn tap(&self, device: &str, timeout: Duration) -> File {
        let open =
            || net::socket_with(AddressFamily::PACKET, SocketType::RAW, SocketFlags::CLOEXEC, Some(eth::ALL));
        let socket: OwnedFd = self.enter(open).unwrap();
        let address = libc::sockaddr_ll {
            sll_family: libc::AF_PACKET as u16,
            sll_ifindex: net::netdevice::name_to_index(&socket, device).unwrap().cast_signed(),
            sll_protocol: 0,
            sll_hatype: 0,
            sll_pkttype: 0,
            sll_halen: 0,
            sll_addr: [0; _],
        };
        // SAFETY: the pointer and the length are those of `address`, which outlives the call.
        let bound = unsafe {
            libc::bind(socket.as_raw_fd(), (&raw const address).cast(), size_of_val(&address) as u32)
        };
        assert_eq!(bound, 0);
        // Room for a test's every frame, so that none is lost while its reader waits for a CPU.
        sockopt::set_socket_recv_buffer_size_force(&socket, 16 << 20).unwrap();
        sockopt::set_socket_timeout(&socket, sockopt::Timeout::Recv, Some(timeout)).unwrap();
        socket.into()
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        self.0.wait().ok();
    }
}
