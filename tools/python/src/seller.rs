//! Seals a paid stream. Every method may wait for the network, so Python calls each in a thread.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};

use pyo3::prelude::*;
use tamis_client::{Event, Publication};
use tamis_paid::Offer;

use crate::buyer::read_wallet;
use crate::error::{ClosedError, paid_exception};
use crate::link::{Link, Stop};
use crate::rows::Publisher;
use crate::settings::{Settings, Span};

/// The arguments of `Client.sell`.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Sale {
    key_file: PathBuf,
    audit_log: PathBuf,
    sealed: Option<String>,
    events_per_key: Option<u64>,
    seconds_per_key: Option<Span>,
    slots: u16,
    network_slots: Option<u16>,
    linger: Span,
}

#[pyclass(frozen, module = "tamis._native")]
pub struct Seller {
    seller: Mutex<Option<tamis_paid::Seller>>,
    linger: std::time::Duration,
    /// Buyers refuse events that are out of their order, so all leave through one queue.
    sealed: Mutex<VecDeque<(Publication, Vec<u8>)>>,
}

#[pymethods]
impl Seller {
    #[new]
    fn new(py: Python<'_>, address: &str, settings: Settings, of: &Publisher, sale: Sale) -> PyResult<Self> {
        let mut offer = Offer::default();
        offer.field = sale.sealed;
        offer.slots = sale.slots;
        offer.network_slots = sale.network_slots.unwrap_or((u32::from(sale.slots) * 3 / 4) as u16);
        offer.epoch_time = sale.seconds_per_key.map(|span| span.duration("seconds_per_key")).transpose()?;
        offer.epoch_events = sale.events_per_key.unwrap_or(offer.epoch_time.map_or(1, |_| u64::MAX));
        let linger = sale.linger.duration("linger")?;
        let (options, wallet) = (settings.common()?, read_wallet(&sale.key_file)?);
        let schema = of.publication.schema().clone();
        let connect =
            || tamis_paid::Seller::connect(address, &options, wallet, schema, &sale.audit_log, offer);
        let seller = py.detach(connect).map_err(|error| paid_exception(&error))?;
        Ok(Self { seller: Mutex::new(Some(seller)), linger, sealed: Mutex::default() })
    }

    /// Seals encoded events, and queues them for `Connection.publish_sealed`.
    fn seal(&self, py: Python<'_>, of: &Publisher, events: Vec<Vec<u8>>) -> PyResult<()> {
        py.detach(|| {
            let mut guard = lock(&self.seller);
            let seller = guard.as_mut().ok_or_else(|| ClosedError::new_err("it has been closed"))?;
            for bytes in &events {
                let sealed = seller.seal(Event::trusted(of.publication.schema(), bytes));
                let bytes = sealed.map_err(|error| paid_exception(&error))?.as_bytes().to_vec();
                lock(&self.sealed).push_back((of.publication.clone(), bytes));
            }
            Ok(())
        })
    }

    /// Stops answering requests, once none has come for a while.
    fn finish(&self, py: Python<'_>) -> PyResult<()> {
        let finished = py.detach(|| {
            let seller = lock(&self.seller).take();
            seller.map(|seller| seller.finish(self.linger)).transpose()
        });
        finished.map(drop).map_err(|error| paid_exception(&error))
    }
}

impl Seller {
    pub fn publish(&self, link: &mut Link) -> Result<(), Stop> {
        while !lock(&self.sealed).is_empty() {
            link.make_room()?;
            let Some((publication, bytes)) = lock(&self.sealed).pop_front() else { break };
            let event = Event::trusted(publication.schema(), &bytes);
            link.connection.session_mut().publish(&publication, event)?;
        }
        Ok(())
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
