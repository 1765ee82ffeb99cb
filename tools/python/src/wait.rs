//! What a step gives back when it cannot go on yet.

use std::io::{self, PipeReader, PipeWriter, Write};
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::sync::Arc;
use std::time::Instant;

use pyo3::prelude::*;
use rustix::event::PollFlags;

/// Sleep until one of the descriptors is ready or the timeout passes, and then take the step again.
///
/// The descriptors are copies, so a reconnection or a `close` in another thread cannot recycle their
/// numbers, and two tasks can each give theirs to one event loop.
#[pyclass(frozen, module = "tamis._native")]
pub struct Wait {
    socket: OwnedFd,
    ready: PollFlags,
    deadline: Option<Instant>,
    bell: PipeReader,
    /// Is readable when a buyer's thread has news.
    buyer: Option<OwnedFd>,
    _sleeper: Arc<PipeReader>,
}

#[pymethods]
impl Wait {
    #[getter]
    fn readers(&self) -> Vec<RawFd> {
        let bells = [self.bell.as_raw_fd()].into_iter().chain(self.buyer.as_ref().map(AsRawFd::as_raw_fd));
        self.socket_if(PollFlags::IN).into_iter().chain(bells).collect()
    }

    #[getter]
    fn writers(&self) -> Vec<RawFd> {
        Vec::from_iter(self.socket_if(PollFlags::OUT))
    }

    #[getter]
    fn timeout(&self) -> f64 {
        self.deadline.map_or(f64::INFINITY, |at| at.saturating_duration_since(Instant::now()).as_secs_f64())
    }
}

impl Wait {
    fn socket_if(&self, ready: PollFlags) -> Option<RawFd> {
        self.ready.contains(ready).then(|| self.socket.as_raw_fd())
    }
}

/// Wakes those who sleep on a socket that somebody else has read from.
#[derive(Default)]
pub struct Bell(Option<(Arc<PipeReader>, PipeWriter)>);

impl Bell {
    pub fn wait(
        &mut self,
        socket: BorrowedFd<'_>,
        buyer: Option<BorrowedFd<'_>>,
        ready: PollFlags,
        deadline: Option<Instant>,
    ) -> io::Result<Wait> {
        let (reader, _) = match &self.0 {
            Some(pipe) => pipe,
            None => self.0.insert(io::pipe().map(|(reader, writer)| (Arc::new(reader), writer))?),
        };
        let (socket, bell) = (socket.try_clone_to_owned()?, reader.try_clone()?);
        let buyer = buyer.map(|bell| bell.try_clone_to_owned()).transpose()?;
        Ok(Wait { socket, ready, deadline, bell, buyer, _sleeper: reader.clone() })
    }

    /// A pipe rings once and stays readable, so every sleeper hears it. Later ones get a new pipe.
    pub fn ring(&mut self) {
        if let Some((_reader, mut writer)) = self.0.take_if(|(reader, _)| Arc::strong_count(reader) > 1) {
            writer.write_all(&[0]).ok();
        }
    }
}

impl Drop for Bell {
    fn drop(&mut self) {
        self.ring();
    }
}
