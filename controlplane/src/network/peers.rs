//! The peers that this router dials, and when.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use rand::RngExt;
use rand::rngs::StdRng;
use tamis_wire::message::{Code, Refusal};

use crate::access::Shown;
use crate::sessions::{Closed, Transport};
use crate::tuning::{Tuning, ms};

const FIRST_RETRY: Duration = Duration::from_millis(50);
/// A name that leads to this router itself may later lead elsewhere, but seldom does.
const SELF_RETRY: Duration = Duration::from_secs(60);

const DEFAULT_COST: u32 = 1;
const MAX_COST: u32 = 65_535;
/// The most routers that are remembered for having called and gone.
const MAX_LOST_CALLERS: usize = 1_024;

/// The address in a peer as operators write it: `HOST:PORT`, perhaps followed by `,cost=N` and `,transport=udp`.
pub fn peer_address(peer: &str) -> &str {
    peer.split_once(',').map_or(peer, |(address, _)| address)
}

/// What may follow that address.
#[derive(Clone, Copy)]
struct Options {
    cost: u32,
    transport: Transport,
}

impl Options {
    fn parse(peer: &str) -> Option<Self> {
        let mut options = Self { cost: DEFAULT_COST, transport: Transport::Tcp };
        for option in peer.split(',').skip(1) {
            match option.split_once('=')? {
                ("cost", cost) => {
                    options.cost = cost.parse().ok().filter(|it| (1..=MAX_COST).contains(it))?
                }
                ("transport", "tcp") => options.transport = Transport::Tcp,
                ("transport", "udp") => options.transport = Transport::Udp,
                _ => return None,
            }
        }
        Some(options)
    }
}

#[derive(Default)]
pub(crate) struct Peers {
    /// By address.
    dialled: BTreeMap<String, Peer>,
    /// The routers that had called this one and have no link now, by name: each with its last address and the cause.
    lost_callers: BTreeMap<String, (String, String)>,
}

pub(crate) struct Peer {
    /// When to dial next. None while it is being dialled, or is linked.
    due: Option<Instant>,
    backoff: Duration,
    options: Options,
    /// The name of the router that was last linked there.
    name: Option<String>,
    /// Whether the first attempt has ended, either way.
    is_tried: bool,
    leads_here: bool,
    /// Whether nobody answered the last attempt.
    is_unreachable: bool,
    problem: Option<String>,
    /// What the router at this address has shown in a call of its own.
    token: Option<Shown>,
}

impl Peer {
    /// Whether the last attempt reached this router itself. That is no fault, as every router of a
    /// group may be given the same list.
    pub fn leads_here(&self) -> bool {
        self.leads_here
    }

    pub fn cost(&self) -> u32 {
        self.options.cost
    }

    /// What is to carry the link's events.
    pub fn transport(&self) -> Transport {
        self.options.transport
    }

    /// The name of the router that was last linked there.
    pub fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }

    /// Why there is no link.
    pub fn problem(&self) -> Option<&str> {
        self.problem.as_deref()
    }

    /// Waits between a half and the whole of the back-off, so that routers that lost the same peer
    /// do not dial in step.
    fn fail(&mut self, address: &str, problem: String, now: Instant, tuning: &Tuning, random: &mut StdRng) {
        if !self.leads_here && self.problem.as_ref() != Some(&problem) {
            tracing::warn!(peer = address, problem, "no link to a peer; dialling again");
        }
        let longest = ms(tuning.retry_ms);
        let wait = if self.leads_here { SELF_RETRY } else { self.backoff.min(longest) };
        self.due = Some(now + wait.mul_f64(0.5 + random.random::<f64>() / 2.0));
        self.backoff = (self.backoff * 2).min(longest);
        (self.is_tried, self.problem) = (true, Some(problem));
    }
}

impl Peers {
    /// Starts dialling a peer, or gives it other options. Returns whether it is new.
    pub fn add(&mut self, peer: &str, now: Instant) -> Result<bool, Refusal> {
        let address = peer_address(peer);
        let Some(options) = Options::parse(peer) else {
            let message = format!(
                "{peer:.300?} is no peer: use HOST:PORT, perhaps followed by `,cost=N` with N from 1 to {MAX_COST}, \
                 and by `,transport=udp`"
            );
            return Err(Refusal::new(Code::Protocol, message));
        };
        let is_host = |host: &str| {
            (1..=255).contains(&host.len()) && host.chars().all(|c| c.is_ascii_graphic() && c != '/')
        };
        if !address.rsplit_once(':').is_some_and(|(host, port)| is_host(host) && port.parse::<u16>().is_ok())
        {
            let message = format!("{address:.300?} is no peer's address: use HOST:PORT");
            return Err(Refusal::new(Code::Protocol, message));
        }
        if let Some(known) = self.dialled.get_mut(address) {
            known.options = options;
            return Ok(false);
        }
        let peer = Peer {
            due: Some(now),
            backoff: FIRST_RETRY,
            options,
            name: None,
            is_tried: false,
            leads_here: false,
            is_unreachable: false,
            problem: None,
            token: None,
        };
        self.dialled.insert(address.to_owned(), peer);
        Ok(true)
    }

    /// Returns whether it was a peer, or a caller that had gone.
    pub fn remove(&mut self, address: &str) -> bool {
        let callers = self.lost_callers.extract_if(.., |_, (last, _)| last == address).count();
        self.dialled.remove(address).is_some() || callers > 0
    }

    pub fn get(&self, address: &str) -> Option<&Peer> {
        self.dialled.get(address)
    }

    /// The routers that had called and have gone: each name, with its last address and the cause.
    pub fn lost_callers(&self) -> impl Iterator<Item = (&str, &str, &str)> {
        self.lost_callers.iter().map(|(name, (address, cause))| (&name[..], &address[..], &cause[..]))
    }

    /// Whether each is linked, or leads to this router itself.
    pub fn are_all_linked(&self) -> bool {
        self.dialled.values().all(|peer| peer.is_tried && (peer.leads_here || peer.problem.is_none()))
    }

    /// A router with this name has a link now.
    pub fn handle_present(&mut self, name: &str) {
        self.lost_callers.remove(name);
    }

    /// One that had called has none any more.
    pub fn handle_caller_lost(&mut self, name: &str, closed: &Closed) {
        if self.lost_callers.len() < MAX_LOST_CALLERS {
            self.lost_callers
                .insert(name.to_owned(), (closed.origin.address().to_owned(), closed.cause.clone()));
        }
    }

    pub fn is_empty(&self) -> bool {
        self.dialled.is_empty()
    }

    pub fn contains(&self, address: &str) -> bool {
        self.dialled.contains_key(address)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &Peer)> {
        self.dialled.iter().map(|(address, peer)| (address.as_str(), peer))
    }

    /// Until then, a publisher cannot know who might be listening.
    pub fn are_all_tried(&self) -> bool {
        self.dialled.values().all(|peer| peer.is_tried)
    }

    /// The router at this address may have `shown` a token in a call of its own. Returns the last that it has.
    pub fn handle_token(&mut self, address: &str, shown: Option<Shown>) -> Option<Shown> {
        let Some(peer) = self.dialled.get_mut(address) else { return shown };
        peer.token = shown.or(peer.token.take());
        peer.token.clone()
    }

    /// A router has called, and may be one that could not be reached. It must soon be shown this router's token.
    pub fn handle_called(&mut self, now: Instant) {
        for peer in self.dialled.values_mut().filter(|peer| peer.is_unreachable) {
            peer.due = peer.due.map(|_| now);
        }
    }

    /// The router with this name has answered. Returns the link's cost, and whether it has been mended.
    pub fn handle_linked(&mut self, address: &str, name: &str) -> (u32, bool) {
        let Some(peer) = self.dialled.get_mut(address) else { return (DEFAULT_COST, false) };
        (peer.is_tried, peer.leads_here, peer.problem) = (true, false, None);
        (peer.cost(), peer.name.replace(name.to_owned()).is_some())
    }

    /// No connection came of an attempt.
    pub fn handle_failure(
        &mut self,
        address: &str,
        problem: String,
        now: Instant,
        tuning: &Tuning,
        random: &mut StdRng,
    ) {
        if let Some(peer) = self.dialled.get_mut(address) {
            (peer.leads_here, peer.is_unreachable) = (false, true);
            peer.fail(address, problem, now, tuning, random);
        }
    }

    /// A link that has lasted is dialled again at once; one that fails at once, ever more slowly.
    pub fn handle_closed(&mut self, closed: &Closed, now: Instant, tuning: &Tuning, random: &mut StdRng) {
        let address = closed.origin.address();
        let Some(peer) = self.dialled.get_mut(address).filter(|_| closed.origin.is_dialled()) else { return };
        if closed.link_age.is_some_and(|age| age > ms(tuning.retry_ms)) {
            peer.backoff = FIRST_RETRY;
        }
        (peer.leads_here, peer.is_unreachable) = (closed.reached_itself, false);
        peer.fail(address, closed.cause.clone(), now, tuning, random);
    }

    /// When [`poll_dial`](Self::poll_dial) has something.
    pub fn deadline(&self) -> Option<Instant> {
        self.dialled.values().filter_map(|peer| peer.due).min()
    }

    /// The next address to dial.
    pub fn poll_dial(&mut self, now: Instant) -> Option<String> {
        let (address, peer) =
            self.dialled.iter_mut().find(|(_, peer)| peer.due.is_some_and(|due| due <= now))?;
        peer.due = None;
        Some(address.clone())
    }
}
