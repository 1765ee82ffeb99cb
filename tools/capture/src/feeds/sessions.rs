//! Hands each datagram of a feed to its session.

use super::session::{Outlet, Session};
use super::symbols::Directory;
use super::{Feed, Merge, Receiver, Request, Run, Segment, Transcoder};
use crate::net::Arrival;
use crate::{Batch, Nanos, Skip};

const MAX_SESSIONS: usize = 64;

pub(super) struct Sessions<F> {
    transcoder: Transcoder<F>,
    merge: Merge,
    directory: Option<Directory>,
    sessions: Vec<Session>,
}

impl<F: Feed> Sessions<F> {
    pub fn new(merge: Merge) -> Self {
        Self { transcoder: Transcoder::default(), merge, directory: None, sessions: vec![] }
    }

    fn find(&self, id: u128) -> Option<usize> {
        self.sessions.iter().position(|session| session.run().session == id)
    }

    /// Starts a session, in place of the one that has been quiet longest if there are too many.
    fn open(&mut self, id: u128, arrival: Arrival, batch: &mut Batch) -> usize {
        let succeeds_another = self.sessions.iter().any(|session| session.is_on(arrival.line()));
        batch.tally.restarts += u64::from(succeeds_another && id != 0);
        if self.sessions.len() == MAX_SESSIONS {
            self.sessions.sort_by_key(Session::latest);
            let mut outlet = Outlet { transcoder: &self.transcoder, merge: self.merge, batch };
            self.sessions.remove(0).finish(&mut outlet);
        }
        self.sessions.push(Session::new(id, self.merge.is_live, self.directory.clone()));
        self.sessions.len() - 1
    }

    fn split<'a>(&'a mut self, batch: &'a mut Batch) -> (&'a mut [Session], Outlet<'a, F>) {
        (&mut self.sessions, Outlet { transcoder: &self.transcoder, merge: self.merge, batch })
    }
}

/// Whether it has as many messages as it says.
fn is_whole<F: Feed>(segment: Segment<'_>) -> bool {
    segment.messages::<F>().count() == usize::from(segment.count)
}

/// Whether its numbers are ones that a source can have.
fn has_numbers(segment: Segment<'_>) -> bool {
    segment.first.checked_add(segment.count.into()).is_some_and(|end| i64::try_from(end).is_ok())
}

impl<F: Feed> Receiver for Sessions<F> {
    fn introduce(&mut self, batch: &mut Batch) {
        self.transcoder.introduce(batch);
    }

    fn set_directory(&mut self, directory: Directory) {
        self.directory = Some(directory);
    }

    fn receive(&mut self, datagram: &[u8], arrival: Arrival, batch: &mut Batch) -> bool {
        let Some(segment) = F::segment(datagram) else { return false };
        let (known, is_whole) = (self.find(segment.session), is_whole::<F>(segment));
        let is_familiar = known.is_some() && segment.session != 0;
        if !(is_familiar || segment.convincing && is_whole) {
            return false;
        }
        if !is_whole || !has_numbers(segment) {
            batch.tally.settle(arrival.packets, Err(Skip::Malformed));
            return true;
        }
        self.introduce(batch);
        let at = known.unwrap_or_else(|| self.open(segment.session, arrival, batch));
        let (sessions, mut outlet) = self.split(batch);
        sessions[at].receive(segment, arrival, &mut outlet);
        true
    }

    fn receive_answer(&mut self, datagram: &[u8], arrival: Arrival, batch: &mut Batch) -> bool {
        let segment = F::segment(datagram).filter(|&it| is_whole::<F>(it) && has_numbers(it) && it.first > 0);
        let Some((segment, at)) = segment.and_then(|it| Some((it, self.find(it.session)?))) else {
            return false;
        };
        let (sessions, mut outlet) = self.split(batch);
        sessions[at].receive_answer(segment, arrival, &mut outlet);
        true
    }

    fn poll_joined(&mut self) -> Option<(Run, u64)> {
        self.sessions.iter_mut().find_map(|session| Some((session.run(), session.poll_joined()?)))
    }

    fn resume(&mut self, run: Run, next: u64, now: Nanos) {
        if let Some(session) = self.sessions.iter_mut().find(|session| session.run() == run) {
            session.resume(next, now);
        }
    }

    fn poll_request(&mut self, now: Nanos) -> Option<Request> {
        self.sessions.iter_mut().find_map(|session| session.poll_request::<F>(now, self.merge))
    }

    fn deadline(&self) -> Option<Nanos> {
        self.sessions.iter().filter_map(|session| session.deadline(self.merge)).min()
    }

    fn expire(&mut self, now: Nanos, batch: &mut Batch) {
        let (sessions, mut outlet) = self.split(batch);
        sessions.iter_mut().for_each(|session| session.expire(now, &mut outlet));
    }

    fn finish(&mut self, batch: &mut Batch) {
        let (sessions, mut outlet) = self.split(batch);
        sessions.iter_mut().for_each(|session| session.finish(&mut outlet));
    }
}
