//! The publisher's thread that answers claims, whatever the publisher itself is waiting for.

use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use tamis_seal::call::Request;

use crate::line::{Heard, Line, TICK};
use crate::{Error, Log};

/// The most claims that share one write to disk.
const BATCH: usize = 256;

/// Dropping it ends the thread, and waits for that.
pub struct Counter {
    running: Option<(Sender<Duration>, Thread)>,
}

type Thread = JoinHandle<Result<u64, Error>>;

impl Counter {
    pub fn start(line: Line<()>, log: Log) -> Result<Self, Error> {
        let (finish, finishing) = mpsc::channel();
        let thread =
            thread::Builder::new().name("claims".to_owned()).spawn(move || run(line, log, &finishing));
        let thread = thread.map_err(|error| Error::Invalid(format!("cannot start a thread: {error}")))?;
        Ok(Self { running: Some((finish, thread)) })
    }

    /// Fails if it can no longer answer.
    pub fn check(&mut self) -> Result<(), Error> {
        match &self.running {
            Some((_, thread)) if !thread.is_finished() => Ok(()),
            _ => self.finish(Duration::ZERO).map(drop),
        }
    }

    /// Answers until no claim has come for `linger`, and gives the log's count.
    pub fn finish(&mut self, linger: Duration) -> Result<u64, Error> {
        let stopped = || Error::Invalid("the seller has stopped answering requests".to_owned());
        let (finish, thread) = self.running.take().ok_or_else(stopped)?;
        finish.send(linger).ok();
        thread.join().map_err(|_| stopped())?
    }
}

impl Drop for Counter {
    fn drop(&mut self) {
        self.finish(Duration::ZERO).ok();
    }
}

fn run(mut line: Line<()>, mut log: Log, finishing: &Receiver<Duration>) -> Result<u64, Error> {
    let (mut linger, mut busy) = (Duration::MAX, Instant::now());
    while busy.elapsed() < linger {
        let mut claims = vec![];
        while claims.len() < BATCH
            && let Some(Heard::Claim(claim)) =
                line.hear(if claims.is_empty() { TICK } else { Duration::ZERO })?
        {
            claims.push(claim);
        }
        for (receipt, reply_key) in log.answer(&line.wallet, &claims)? {
            line.tell(Request::Opened { receipt, reply_key })?;
            busy = Instant::now();
        }
        line.client.flush()?;
        if let Ok(asked) = finishing.try_recv() {
            (linger, busy) = (asked, Instant::now());
        }
    }
    Ok(log.requests())
}
