//! Hands each packet to whatever recognizes it.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use crate::feeds::{FEEDS, Merge, Receiver};
use crate::file::{Interleave, Packet, Records, Stop};
use crate::net::{Network, Payload};
use crate::traffic::{self, Traffic, recording};
use crate::units::{counted, grouped};
use crate::{Batch, Directory, Nanos, PATIENCE, Skip, feed_names};

pub(crate) struct Decoder {
    pub only: Option<&'static str>,
    interleave: Interleave,
    network: Network,
    feeds: Vec<Box<dyn Receiver>>,
    traffic: Option<Traffic>,
    /// Packets by destination while no feed has been found, to say what there is instead.
    destinations: BTreeMap<(&'static str, SocketAddr), u64>,
}

impl Decoder {
    const MAX_DESTINATIONS: usize = 1024;

    pub fn new(only: Option<&str>) -> Self {
        let is_wanted = |name| only.is_none_or(|only| only == name);
        let merge = Merge { patience: PATIENCE.as_nanos() as Nanos, asking: None, is_live: false };
        Self {
            only: feed_names().find(|&name| only == Some(name)),
            interleave: Interleave::default(),
            network: Network::default(),
            feeds: FEEDS.iter().filter(|it| is_wanted(it.name)).map(|it| (it.receiver)(merge)).collect(),
            traffic: is_wanted(traffic::NAME).then(Traffic::default),
            destinations: BTreeMap::new(),
        }
    }

    pub fn set_directory(&mut self, directory: &Directory) {
        self.feeds.iter_mut().for_each(|feed| feed.set_directory(directory.clone()));
    }

    /// Consumes records from the start of `window` until the batch has `limit` items.
    pub fn read(
        &mut self,
        records: &mut Records,
        window: &mut &[u8],
        limit: usize,
        batch: &mut Batch,
    ) -> Result<(), Stop> {
        while batch.len() < limit {
            if let Some(packet) = self.interleave.pop(records.interfaces()) {
                self.packet(&packet, batch);
                continue;
            }
            let (bytes, packet) = records.next(window)?;
            match (packet, &mut self.traffic) {
                (None, _) => {}
                (Some(packet), Some(traffic)) if packet.link == recording::LINK => {
                    traffic.recorded(&packet.bytes, packet.time, batch).map_err(Stop::Damaged)?;
                    batch.tally.packets += 1;
                }
                (Some(packet), _) if records.interfaces() > 1 => self.interleave.push(packet),
                (Some(packet), _) => self.packet(&packet, batch),
            }
            *window = &window[bytes..];
        }
        Ok(())
    }

    fn packet(&mut self, packet: &Packet<'_>, batch: &mut Batch) {
        batch.tally.packets += 1;
        self.feeds.iter_mut().for_each(|feed| feed.expire(packet.time, batch));
        let Some((arrival, payload)) = self.network.peel(packet, &mut batch.tally) else { return };
        if batch.types().is_empty() {
            let key = (if matches!(payload, Payload::Udp(_)) { "UDP" } else { "TCP" }, arrival.to);
            if self.destinations.len() < Self::MAX_DESTINATIONS || self.destinations.contains_key(&key) {
                *self.destinations.entry(key).or_default() += arrival.packets;
            }
        }
        match (payload, &mut self.traffic) {
            (Payload::Udp(datagram), _) => {
                if !self.feeds.iter_mut().any(|feed| feed.receive(datagram, arrival, batch)) {
                    batch.tally.settle(arrival.packets, Err(Skip::OtherUdp));
                }
            }
            (Payload::Tcp { from, segment }, Some(traffic)) => {
                traffic.segment(from, &segment, arrival, batch)
            }
            (Payload::Tcp { .. }, None) => batch.tally.settle(arrival.packets, Err(Skip::OtherTcp)),
        }
    }

    pub fn finish(&mut self, batch: &mut Batch) {
        while let Some(packet) = self.interleave.pop(0) {
            self.packet(&packet, batch);
        }
        self.network.finish(&mut batch.tally);
        self.feeds.iter_mut().for_each(|feed| feed.finish(batch));
        self.traffic.iter_mut().for_each(|traffic| traffic.finish(batch));
    }

    pub fn found_traffic(&self) -> bool {
        self.traffic.as_ref().is_some_and(Traffic::is_recognized)
    }

    pub fn contents(&self, batch: &Batch) -> String {
        let tally = batch.tally();
        let mut text = format!("it has {}", counted(tally.packets, "packet"));
        if !tally.skipped.is_empty() {
            text += &format!(" ({})", tally.reasons());
        }
        let mut busiest: Vec<_> = self.destinations.iter().collect();
        busiest.sort_by_key(|&(_, &packets)| std::cmp::Reverse(packets));
        for (&(protocol, to), &packets) in busiest.into_iter().take(5) {
            text += &format!("\n{:>9}  {protocol} to {to}", grouped(packets));
        }
        if tally.skipped.contains_key(&Skip::Truncated) {
            text += "\nPackets were cut off: capture them whole, with `tcpdump -s 0`";
        }
        if tally.skipped.contains_key(&Skip::OtherTcp) {
            text += "\nA Tamis connection is recognized only if it began after the capture did";
        }
        text
    }
}
