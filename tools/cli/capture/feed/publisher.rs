//! Publishes a live feed's items, each run of a session as a named source.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::ensure;
use tamis_capture::{Item, Live, Place, Run};
use tamis_client::{Client, Error, Options, Publication};
use tamis_wire::Schema;

/// A connection names one source. Past this many, the one that was used least lately is closed.
const MAX_RUNS: usize = 16;
/// So is one that has been idle for so long while another was not: its session has ended.
const IDLE: Duration = Duration::from_secs(600);
/// How often idle connections are read, since only that shows that their router has gone.
const CHECK_INTERVAL: Duration = Duration::from_millis(40);

pub struct Publisher {
    address: String,
    options: Options,
    types: Vec<Arc<Schema>>,
    /// None if the router is of release 1.
    source_name: Option<String>,
    /// For items without a number. It advertises only when it has one, since a publisher that is no source makes
    /// its router's death a gap.
    plain: Outlet,
    /// The one that was used last is last.
    runs: Vec<RunOutlet>,
    /// How many more events `--count` allows.
    left: u64,
    /// Those of the connections that have been closed.
    repeats: u64,
    checked: Instant,
}

struct Outlet {
    client: Client,
    publications: Vec<Publication>,
}

struct RunOutlet {
    run: Run,
    outlet: Outlet,
    /// The number after the last item.
    next: Option<u64>,
    used: Instant,
}

impl Publisher {
    /// Declares the types, and will publish at most `count` events.
    pub fn connect(
        address: &str,
        options: Options,
        types: &[Arc<Schema>],
        count: u64,
    ) -> Result<Self, Error> {
        let mut client = Client::connect_with(address, &options)?;
        types.iter().try_for_each(|schema| client.declare(schema.clone()))?;
        Ok(Self {
            address: address.to_owned(),
            options,
            types: types.to_vec(),
            source_name: None,
            plain: Outlet { client, publications: vec![] },
            runs: vec![],
            left: count,
            repeats: 0,
            checked: Instant::now(),
        })
    }

    /// A name that was `given` needs a router that has sources.
    pub fn name_sources(&mut self, given: Option<&str>, default: &str) -> anyhow::Result<()> {
        if self.plain.client.has_sources() {
            self.source_name = Some(given.unwrap_or(default).to_owned());
            return Ok(());
        }
        ensure!(given.is_none(), "the router is of release 1, which has no sources");
        Ok(self.plain.advertise(&self.types)?)
    }

    /// Takes up a run whose `first` number here is known. Returns the number that the router awaits, if it has had any.
    pub fn join(&mut self, run: Run, first: u64, live: &Live) -> Result<Option<u64>, Error> {
        let Some(outlet) = self.outlet_of(run, live)? else { return Ok(None) };
        let wanted = outlet.outlet.client.wanted_number();
        if let Some(next) = wanted.filter(|&next| next < first) {
            // Subscribers then know that this copy is back, and let it fill another's holes.
            outlet.pass_over_undecoded(next)?;
            outlet.next = Some(next);
        }
        Ok(wanted)
    }

    /// Sends the latest batch.
    pub fn publish(&mut self, live: &Live) -> Result<(), Error> {
        for (item, &place) in live.batch().items().zip(live.batch().places()) {
            if self.left == 0 {
                break;
            }
            self.left -= u64::from(matches!(item, Item::Event { .. }));
            self.publish_item(item, place, live)?;
        }
        let now = Instant::now();
        if let Some(latest) = self.runs.last_mut().filter(|_| !live.batch().places().is_empty()) {
            latest.used = now;
        }
        self.clients().try_for_each(Client::flush)?;
        if now - self.checked >= CHECK_INTERVAL {
            self.checked = now;
            self.clients().try_for_each(|client| client.recv_timeout(Duration::ZERO).map(drop))?;
            if self.runs.len() > 1 && now - self.runs[0].used > IDLE {
                self.close_oldest()?;
            }
        }
        Ok(())
    }

    /// Waits until the router has taken everything. Returns how many events it had had already.
    pub fn finish(mut self) -> Result<u64, Error> {
        while !self.runs.is_empty() {
            self.close_oldest()?;
        }
        self.plain.client.sync().map(|()| self.repeats)
    }

    fn publish_item(&mut self, item: Item<'_>, place: Place, live: &Live) -> Result<(), Error> {
        if place.number > 0
            && let Some(outlet) = self.outlet_of(place.run, live)?
        {
            return outlet.publish(item, place.number);
        }
        self.plain.advertise(&self.types)?;
        let Outlet { client, publications } = &mut self.plain;
        match item {
            Item::Event { kind, event, .. } => client.publish(&publications[kind.0], event),
            Item::Gap { kinds, count } => {
                publications[kinds].iter().try_for_each(|it| client.announce_gap(it, count))
            }
        }
    }

    /// Connects, if the run is new.
    fn outlet_of(&mut self, run: Run, live: &Live) -> Result<Option<&mut RunOutlet>, Error> {
        let Some(name) = &self.source_name else { return Ok(None) };
        if self.runs.last().is_none_or(|latest| latest.run != run) {
            let outlet = match self.runs.iter().position(|outlet| outlet.run == run) {
                Some(at) => self.runs.remove(at),
                None => self.open(run, format!("{name}@{}", live.name_of(run)))?,
            };
            self.runs.push(RunOutlet { used: Instant::now(), ..outlet });
        }
        Ok(self.runs.last_mut())
    }

    fn open(&mut self, run: Run, source: String) -> Result<RunOutlet, Error> {
        if self.runs.len() == MAX_RUNS {
            self.close_oldest()?;
        }
        // With `--reconnect`, this waits for a router that is down.
        self.plain.client.sync()?;
        let mut options = self.options.clone();
        options.source = Some(source);
        let mut outlet =
            Outlet { client: Client::connect_with(&self.address, &options)?, publications: vec![] };
        outlet.advertise(&self.types)?;
        Ok(RunOutlet { run, outlet, next: None, used: Instant::now() })
    }

    fn close_oldest(&mut self) -> Result<(), Error> {
        let mut client = self.runs.remove(0).outlet.client;
        client.sync()?;
        self.repeats += client.repeats();
        Ok(())
    }

    fn clients(&mut self) -> impl Iterator<Item = &mut Client> {
        self.runs.iter_mut().map(|run| &mut run.outlet.client).chain([&mut self.plain.client])
    }
}

impl Outlet {
    fn advertise(&mut self, types: &[Arc<Schema>]) -> Result<(), Error> {
        for schema in &types[self.publications.len()..] {
            self.publications.push(self.client.advertise(schema.clone())?);
        }
        Ok(())
    }
}

impl RunOutlet {
    /// A gap is only numbers left out. The router announces it, unless another handler has them.
    fn publish(&mut self, item: Item<'_>, number: u64) -> Result<(), Error> {
        match item {
            Item::Event { kind, event, .. } => {
                self.pass_over_undecoded(number)?;
                self.next = Some(number + 1);
                self.outlet.client.publish(&self.outlet.publications[kind.0], event)
            }
            Item::Gap { count, .. } => {
                self.pass_over_undecoded(number - count.unwrap_or(0))?;
                self.next = Some(number);
                self.outlet.client.leap_to_number(number)
            }
        }
    }

    /// Between two items lie only messages that made no event.
    #[inline]
    fn pass_over_undecoded(&mut self, number: u64) -> Result<(), Error> {
        match self.next {
            Some(next) if next == number => Ok(()),
            Some(_) => self.outlet.client.skip_to_number(number),
            None => self.outlet.client.leap_to_number(number),
        }
    }
}
