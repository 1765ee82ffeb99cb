//! Two routers with a cable between them, linked by TCP, by UDP sockets and by AF_XDP.

use std::time::Instant;

use anyhow::ensure;
use tamis_client::{Client, Event};
use tamis_kit::hosts::{DEVICE, Host, ROUTER_V4};
use tamis_load::process::Server;
use tamis_load::score::{Scorecard, TURNS, Target, amount, median};

use crate::ends::Ordinary;
use crate::{cabled_hosts, exchange, start_router};

pub const HEADS: [&str; 4] = ["Events a second over a link", "TCP", "UDP socket", "AF_XDP"];

/// Both routers share the servers' CPU. The publisher is on the first's host, and the subscriber on the second's.
struct Pair<'a> {
    ends: Ordinary<'a>,
    _routers: [Server; 2],
    _hosts: [Host; 2],
    /// Few enough for a veth device's ring of 256 packets.
    window: u64,
}

impl<'a> Pair<'a> {
    fn start(transport: &str, flags: &[&str], datagram_bytes: u32, event: Event<'a>) -> anyhow::Result<Self> {
        let (hosts, addresses) = (cabled_hosts(), [format!("{ROUTER_V4}:7420"), "192.0.2.2:7420".to_owned()]);
        let peer = ["--peer", &format!("{},transport={transport}", addresses[0])];
        let first = start_router(&hosts[0], &addresses[0], datagram_bytes, flags)?;
        let second = start_router(&hosts[1], &addresses[1], datagram_bytes, &[flags, &peer].concat())?;
        let connect = |nth: usize| hosts[nth].enter(|| Client::connect(&addresses[nth]));
        let ends = Ordinary::of(connect(0)?, connect(1)?, event)?;
        let window = 160 * (u64::from(datagram_bytes) / (event.as_bytes().len() as u64 + 8));
        Ok(Self { ends, _routers: [first, second], _hosts: hosts, window })
    }

    fn turn(&mut self) -> anyhow::Result<f64> {
        let began = Instant::now();
        let [published, lost] = exchange(&mut self.ends, self.window / 4, self.window)?;
        ensure!(lost == 0, "a link lost {lost} events");
        Ok(published as f64 / began.elapsed().as_secs_f64())
    }
}

/// Gives a row under [`HEADS`] for each size of datagram.
pub fn measure(event: Event<'_>, card: &mut Scorecard) -> anyhow::Result<Vec<String>> {
    let mut row = |bytes| {
        let start = |transport, flags: &[&str]| Pair::start(transport, flags, bytes, event);
        let mut pairs = [start("tcp", &[])?, start("udp", &[])?, start("udp", &["--xdp", DEVICE])?];
        let round = |_| pairs.iter_mut().map(Pair::turn).collect();
        let rounds = (0..=TURNS).map(round).collect::<anyhow::Result<Vec<Vec<_>>>>()?;
        let [tcp, udp, xdp] = [0, 1, 2].map(|nth| median(rounds[1..].iter().map(|round| round[nth])));
        card.judge(format!("Router to router, {bytes} B datagrams"), xdp / udp, Target::AtLeast(1.3), "×");
        Ok(format!("| {bytes} B datagrams | {} | {} | {} |", amount(tcp), amount(udp), amount(xdp)))
    };
    [256, 1_408].into_iter().map(&mut row).collect()
}
