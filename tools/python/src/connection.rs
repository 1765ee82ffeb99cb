//! The class through which Python drives a connection. No method blocks but the constructor: each
//! returns its result, or a [`Wait`](crate::wait::Wait) after which it is to be called again.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::sync::MutexExt;
use pyo3::types::PyDict;
use tamis_client::{Code, Error, OnSlow, Options, Transport, polled};

use crate::columns::{Batch, Columns};
use crate::error::{ClosedError, exception, snake_case};
use crate::link::{Link, Stop};
use crate::request::{Ask, Request, fields_of};
use crate::rows::{Decoder, Publisher};
use crate::values::bad_event;

/// A batch of large events ends here, however few rows it has.
const BATCH_BYTES: usize = 32 << 20;

type Object<'py> = PyResult<Bound<'py, PyAny>>;

/// A notice that events were lost.
#[pyclass(frozen, module = "tamis")]
pub struct Gap(tamis_client::Gap);

#[pymethods]
impl Gap {
    /// Why, such as "queue_full" or "reconnect".
    #[getter]
    fn reason(&self) -> String {
        snake_case(self.0.reason)
    }

    /// How many, where that is known.
    #[getter]
    fn count(&self) -> Option<u64> {
        self.0.count
    }

    fn __str__(&self) -> String {
        self.0.to_string()
    }

    fn __repr__(&self) -> String {
        format!("<Gap: {}>", self.0)
    }
}

#[pyclass(frozen, module = "tamis._native")]
pub struct Connection {
    /// No Python code runs under this lock, since it could call the connection again.
    link: Mutex<Option<Link>>,
    decoder: Mutex<Option<Arc<Decoder>>>,
}

/// The keys of the dict that the constructor takes.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Settings {
    name: String,
    token: Option<String>,
    tls_ca: Option<PathBuf>,
    transport: String,
    timeout: f64,
    reconnect: f64,
}

#[pymethods]
impl Connection {
    #[new]
    fn new(py: Python<'_>, address: &str, settings: Settings, on_slow: &str) -> PyResult<Self> {
        let mut options = Options::default();
        (options.name, options.token, options.tls_ca) = (settings.name, settings.token, settings.tls_ca);
        options.timeout = duration("timeout", settings.timeout)?;
        options.reconnect = duration("reconnect", settings.reconnect)?;
        options.transport = transport(&settings.transport)?;
        options.on_slow = policy(on_slow)?;
        let opened = py.detach(|| polled::Connection::open(address, &options));
        let link = Link::new(opened.map_err(|error| exception(&error))?);
        Ok(Self { link: Mutex::new(Some(link)), decoder: Mutex::default() })
    }

    /// Gives a type's fields or None to `describe`, and a `Publisher` to `advertise`.
    fn ask<'py>(&self, py: Python<'py>, request: &Request) -> Object<'py> {
        let (mut fields, mut publisher) = (None, None);
        let asked = self.turn(py, |link| {
            link.ask(request)?;
            let accepted = request.answer.get().is_some_and(Result::is_ok);
            match &request.ask {
                Ask::Describe(name) if accepted => {
                    fields = link.connection.described(name, Ok(()))?.as_deref().map(fields_of);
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

    /// Adds an event to the output.
    fn publish<'py>(&self, publisher: &Publisher, row: &Bound<'py, PyDict>) -> Object<'py> {
        publisher.encode(row, |event| {
            self.step(row.py(), |link| {
                link.make_room()?;
                Ok(link
                    .connection
                    .session_mut()
                    .publish(&publisher.publication, event)
                    .map(|()| None::<bool>)?)
            })
        })?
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

    /// The next event or gap. Unless it `may_read`, it gives None in place of a system call.
    fn next_event<'py>(&self, py: Python<'py>, may_read: bool) -> Object<'py> {
        let next = self.turn(py, |link| {
            link.next(may_read, |schema, event| {
                let mut known = self.decoder.lock().unwrap_or_else(PoisonError::into_inner);
                known.take_if(|decoder| !Arc::ptr_eq(&decoder.schema, schema));
                let decoder = known.get_or_insert_with(|| Decoder::new(py, schema.clone()).into());
                (decoder.clone(), event.as_bytes().to_vec())
            })
        })?;
        match next {
            Ok(Some((decoder, bytes))) => decoder.decode(py, &bytes).map(Bound::into_any),
            Ok(None) => Ok(py.None().into_bound(py)),
            Err(instead) => Ok(instead),
        }
    }

    /// The events that have arrived, up to the next gap; or that gap.
    fn next_batch<'py>(&self, py: Python<'py>, max_rows: usize) -> Object<'py> {
        let gather = |link: &mut Link| {
            let mut columns = Columns::default();
            while columns.rows < max_rows && columns.bytes < BATCH_BYTES {
                match link.next(true, |schema, event| {
                    (!columns.push(schema, event)).then(|| (schema.clone(), event.as_bytes().to_vec()))
                }) {
                    Ok(Some(Some(event))) => link.put_back = Some(event),
                    Ok(_) => continue,
                    Err(stop) if columns.rows == 0 => return Err(stop),
                    Err(Stop::Wait(..)) => {}
                    Err(stop) => link.held = Some(stop),
                }
                break;
            }
            Ok(columns)
        };
        self.step(py, |link| py.detach(|| gather(link)))
    }

    /// Whether the subscription waited for its type when the socket was last read.
    #[getter]
    fn waiting(&self, py: Python<'_>) -> bool {
        self.lock(py).as_ref().is_some_and(Link::is_waiting)
    }

    /// The likely mistakes in the subscription's filter and parameters.
    fn warnings(&self, py: Python<'_>) -> Vec<String> {
        self.lock(py).as_ref().map(Link::warnings).unwrap_or_default()
    }

    /// Wakes whoever waits, and fails every later call.
    fn close(&self, py: Python<'_>) {
        self.lock(py).take();
    }
}

impl Connection {
    fn lock(&self, py: Python<'_>) -> MutexGuard<'_, Option<Link>> {
        self.link.lock_py_attached(py).unwrap_or_else(PoisonError::into_inner)
    }

    /// The result of `work`, or the `Wait` or `Gap` that stopped it.
    #[inline]
    fn turn<'py, T>(
        &self,
        py: Python<'py>,
        work: impl FnOnce(&mut Link) -> Result<T, Stop>,
    ) -> PyResult<Result<T, Bound<'py, PyAny>>> {
        let mut guard = self.lock(py);
        let link = guard.as_mut().ok_or_else(|| ClosedError::new_err("it has been closed"))?;
        let outcome = work(link);
        link.wake_others();
        match outcome {
            Ok(result) => Ok(Ok(result)),
            Err(Stop::Failed(error)) => Err(exception(&error)),
            Err(Stop::Gap(gap)) => {
                drop(guard);
                Gap(gap).into_bound_py_any(py).map(Err)
            }
            Err(Stop::Wait(ready, deadline)) => {
                let wait = link.wait(ready, deadline)?;
                drop(guard);
                wait.into_bound_py_any(py).map(Err)
            }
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

fn duration(name: &str, seconds: f64) -> PyResult<Duration> {
    if seconds >= 0.0 {
        Ok(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX))
    } else {
        Err(PyValueError::new_err(format!("`{name}` is a number of seconds, and cannot be {seconds}")))
    }
}

fn transport(text: &str) -> PyResult<Transport> {
    match text {
        "tcp" => Ok(Transport::Tcp),
        "udp" => Ok(Transport::Udp),
        "shm" => Ok(Transport::Shm),
        _ => Err(PyValueError::new_err(format!("`transport` is \"tcp\", \"udp\" or \"shm\", not {text:?}"))),
    }
}

fn policy(text: &str) -> PyResult<OnSlow> {
    match (text, text.strip_prefix("conflate:")) {
        ("drop", _) => Ok(OnSlow::Drop),
        ("disconnect", _) => Ok(OnSlow::Disconnect),
        ("block", _) => Ok(OnSlow::Block),
        (_, Some(field)) => Ok(OnSlow::Conflate(field.to_owned())),
        _ => Err(PyValueError::new_err(format!(
            "`on_slow` is \"drop\", \"disconnect\", \"block\" or \"conflate:FIELD\", not {text:?}"
        ))),
    }
}
