//! The class through which Python drives a connection. No method blocks but the constructor: each
//! returns its result, or a [`Wait`](crate::wait::Wait) after which it is to be called again.

use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::sync::MutexExt;
use pyo3::types::PyDict;
use tamis_client::{Code, Error, Event, Schema, polled};

use crate::buyer::{Buy, Purchase};
use crate::columns::Batch;
use crate::error::{ClosedError, EndOfStream, exception, paid_exception};
use crate::link::{Link, Stop};
use crate::message::Current;
use crate::reader::Reader;
use crate::request::{Ask, Request, definition_of};
use crate::rows::{self, Decoder, Publisher};
use crate::seller::Seller;
use crate::settings::{Reading, Settings};
use crate::values::bad_event;

/// Decoders are kept for so many types.
const MAX_DECODERS: usize = 64;

type Object<'py> = PyResult<Bound<'py, PyAny>>;

#[pyclass(frozen, module = "tamis._native")]
pub struct Connection {
    /// No Python code runs under this lock, since it could call the connection again.
    link: Mutex<Option<Link>>,
    decoders: Mutex<Vec<Arc<Decoder>>>,
    /// The cursor and the count of repeats when it was closed.
    last: OnceLock<(Option<String>, u64)>,
}

#[pymethods]
impl Connection {
    /// With `reading` it is a subscription's, and without it publishes.
    #[new]
    fn new(
        py: Python<'_>,
        address: &str,
        settings: Settings,
        reading: Option<Reading>,
        buy: Option<Buy>,
    ) -> PyResult<Self> {
        let common = settings.common()?;
        let (mut options, reader) = match &reading {
            Some(reading) => (reading.options(common.clone())?, Reader::new(reading, buy.is_some())),
            None => (settings.publishing()?, Reader::default()),
        };
        options.resume &= buy.is_none();
        let link = py.detach(|| {
            let purchase = buy.map(|buy| Purchase::start(address, &common, buy)).transpose()?;
            let connection =
                polled::Connection::open(address, &options).map_err(|error| exception(&error))?;
            PyResult::Ok(Link::new(connection, reader, purchase))
        })?;
        Ok(Self { link: Mutex::new(Some(link)), decoders: Mutex::default(), last: OnceLock::new() })
    }

    /// Gives a type's definition or None to `describe`, and a `Publisher` to `advertise`.
    fn ask<'py>(&self, py: Python<'py>, request: &Request) -> Object<'py> {
        let (mut fields, mut publisher) = (None, None);
        let asked = self.turn(py, |link| {
            link.ask(request)?;
            let accepted = request.answer.get().is_some_and(Result::is_ok);
            match &request.ask {
                Ask::Describe(name) if accepted => {
                    fields = link.connection.described(name, Ok(()))?.as_deref().map(definition_of);
                }
                Ask::Advertise(schema) if accepted => {
                    publisher = Some(Publisher::new(link.connection.session().publication(schema.clone())?));
                }
                Ask::Sync => {
                    link.take_rejection()?;
                    link.connection.session_mut().poll_unconfirmed()?;
                }
                _ => {}
            }
            Ok(())
        })?;
        let is_undeclared =
            |error: &Error| matches!(request.ask, Ask::Describe(_)) && error.code() == Some(Code::NotFound);
        match (asked, request.answer.get()) {
            (Err(wait), _) => Ok(wait),
            (_, Some(Err(error))) if !is_undeclared(error) => Err(exception(error)),
            _ if publisher.is_some() => publisher.into_bound_py_any(py),
            _ => fields.into_bound_py_any(py),
        }
    }

    /// Adds an event, or the delete of a key, to the output.
    fn publish<'py>(&self, publisher: &Publisher, row: &Bound<'py, PyDict>) -> Object<'py> {
        publisher.encode(row, |event, deletes| {
            self.step(row.py(), |link| {
                link.make_room()?;
                let session = link.connection.session_mut();
                if deletes {
                    session.delete(&publisher.publication, event)?;
                } else {
                    session.publish(&publisher.publication, event)?;
                }
                Ok(None::<bool>)
            })
        })?
    }

    /// Adds what a seller has sealed to the output.
    fn publish_sealed<'py>(&self, py: Python<'py>, seller: &Seller) -> Object<'py> {
        self.step(py, |link| seller.publish(link).map(|()| None::<bool>))
    }

    /// Gives a source's next event this number.
    fn set_number<'py>(&self, py: Python<'py>, number: u64) -> Object<'py> {
        self.step(py, |link| {
            link.make_room()?;
            link.connection.session_mut().set_number(number, false)?;
            Ok(None::<bool>)
        })
    }

    /// Adds what is left of a batch to the output.
    fn publish_batch<'py>(&self, py: Python<'py>, batch: &mut Batch) -> Object<'py> {
        let mut built = Ok(());
        let mut add_rows = |link: &mut Link| {
            while batch.published < batch.rows {
                link.make_room()?;
                match batch.load().and_then(|()| batch.builder.finish()) {
                    Ok(event) => link.connection.session_mut().publish(&batch.publication, event)?,
                    Err(error) => {
                        built = Err(error);
                        break;
                    }
                }
                batch.published += 1;
            }
            Ok(None::<bool>)
        };
        let outcome = self.step(py, |link| py.detach(|| add_rows(link)));
        built.map_err(bad_event).and(outcome)
    }

    /// Writes the output to the socket.
    fn send<'py>(&self, py: Python<'py>) -> Object<'py> {
        self.step(py, |link| link.run(polled::Connection::flush).map(|()| None::<bool>))
    }

    /// The next event or notice. Unless it `may_read`, it gives None in place of a system call.
    fn next_event<'py>(&self, py: Python<'py>, may_read: bool) -> Object<'py> {
        let next = self.turn(py, |link| {
            let extras = link.reader.extras;
            link.next(may_read, |schema: &Arc<Schema>, event: Event<'_>, place| {
                (self.decoder(py, schema), event.as_bytes().to_vec(), extras, place)
            })
        })?;
        match next {
            Ok(Some((decoder, bytes, extras, place))) => {
                let row = decoder.decode(py, &bytes)?;
                if !extras.is_empty() {
                    rows::add_extras(&row, extras, &decoder.schema, place.as_deref())?;
                }
                Ok(row.into_any())
            }
            Ok(None) => Ok(py.None().into_bound(py)),
            Err(instead) => Ok(instead),
        }
    }

    /// The events that have arrived, up to the next notice; or that notice.
    fn next_batch<'py>(&self, py: Python<'py>, max_rows: usize) -> Object<'py> {
        self.step(py, |link| py.detach(|| link.next_batch(max_rows)))
    }

    /// Applies what has arrived to a view, and gives its batches if it is then current, or else None or a notice.
    fn view<'py>(&self, py: Python<'py>) -> Object<'py> {
        self.step(py, |link| {
            py.detach(|| Ok(link.refresh_view()?.then(|| link.reader.table(link.connection.session()))))
        })
    }

    /// A batch without rows for each type.
    fn columns<'py>(&self, py: Python<'py>) -> Object<'py> {
        self.step(py, |link| Ok(link.reader.table(link.connection.session())))
    }

    /// Adds `_type` to every event from now on.
    fn name_types<'py>(&self, py: Python<'py>) -> Object<'py> {
        self.step(py, |link| {
            link.reader.extras.type_name = true;
            Ok(None::<bool>)
        })
    }

    /// Whether a subscription waited for its type when the socket was last read.
    #[getter]
    fn waiting(&self, py: Python<'_>) -> bool {
        self.lock(py).as_ref().is_some_and(|link| link.reader.is_waiting(link.connection.session()))
    }

    #[getter]
    fn cursor(&self, py: Python<'_>) -> Option<String> {
        self.progress(py).0
    }

    #[getter]
    fn repeats(&self, py: Python<'_>) -> u64 {
        self.progress(py).1
    }

    /// The likely mistakes in the subscriptions.
    fn warnings(&self, py: Python<'_>) -> Vec<String> {
        self.lock(py).as_ref().map(|link| link.reader.warnings(link.connection.session())).unwrap_or_default()
    }

    /// Wakes whoever waits, and fails every later call.
    fn close(&self, py: Python<'_>) {
        let mut guard = self.lock(py);
        if let Some(link) = guard.take() {
            self.last.get_or_init(|| link.outcome());
        }
    }
}

impl Connection {
    fn lock(&self, py: Python<'_>) -> MutexGuard<'_, Option<Link>> {
        self.link.lock_py_attached(py).unwrap_or_else(PoisonError::into_inner)
    }

    fn progress(&self, py: Python<'_>) -> (Option<String>, u64) {
        self.lock(py).as_ref().map(Link::outcome).or_else(|| self.last.get().cloned()).unwrap_or_default()
    }

    #[inline]
    fn decoder(&self, py: Python<'_>, schema: &Arc<Schema>) -> Arc<Decoder> {
        let mut known = self.decoders.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(decoder) = known.iter().find(|decoder| Arc::ptr_eq(&decoder.schema, schema)) {
            return decoder.clone();
        }
        let decoder = Arc::new(Decoder::new(py, schema.clone()));
        known.truncate(MAX_DECODERS - 1);
        known.insert(0, decoder.clone());
        decoder
    }

    /// The result of `work`, or the `Wait` or the notice that stopped it.
    #[inline]
    fn turn<'py, T>(
        &self,
        py: Python<'py>,
        work: impl FnOnce(&mut Link) -> Result<T, Stop>,
    ) -> PyResult<Result<T, Bound<'py, PyAny>>> {
        let mut guard = self.lock(py);
        let link = guard.as_mut().ok_or_else(closed)?;
        let outcome = work(link);
        link.wake_others();
        match outcome {
            Ok(result) => Ok(Ok(result)),
            Err(stop) => explain(py, guard, stop).map(Err),
        }
    }

    #[inline]
    fn step<'py, T: IntoPyObject<'py>>(
        &self,
        py: Python<'py>,
        work: impl FnOnce(&mut Link) -> Result<T, Stop>,
    ) -> Object<'py> {
        self.turn(py, work)?.map_or_else(Ok, |result| result.into_bound_py_any(py))
    }
}

/// The object or the exception for a stop. Objects are made once the lock is free.
fn explain<'py>(py: Python<'py>, mut guard: MutexGuard<'_, Option<Link>>, stop: Stop) -> Object<'py> {
    let link = guard.as_mut().ok_or_else(closed)?;
    if let Stop::Wait(ready, deadline) = stop {
        let wait = link.wait(ready, deadline)?;
        drop(guard);
        return wait.into_bound_py_any(py);
    }
    let extras = link.reader.extras;
    drop(guard);
    match stop {
        Stop::Gap(gap) => (*gap).into_bound_py_any(py),
        Stop::Left(left) => rows::left_row(py, &left, extras).map(Bound::into_any),
        Stop::Current => Current.into_bound_py_any(py),
        Stop::Warning(text) => text.into_bound_py_any(py),
        Stop::End => Err(EndOfStream::new_err("the subscription has come to its end")),
        Stop::Unpaid(error) => Err(paid_exception(&error)),
        Stop::Failed(error) => Err(exception(&error)),
        Stop::Wait(..) => unreachable!("it has been returned above"),
    }
}

fn closed() -> PyErr {
    ClosedError::new_err("it has been closed")
}
