//! One descriptor that is readable whenever the client has work.
//!
//! A connection's own descriptor changes as it reconnects, and says nothing of timers or of what is already buffered.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use rustix::event::PollFlags;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::time::{Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec};
use tamis_client::polled::Connection;

pub struct Waker {
    /// An epoll set of `timer` and the watched descriptor.
    set: OwnedFd,
    timer: OwnedFd,
    alarm: Alarm,
    watched: Option<Watched>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Alarm {
    Off,
    Now,
    At(Instant),
}

struct Watched {
    /// A duplicate, so that it can still be taken out of the set when the connection has closed its own.
    descriptor: OwnedFd,
    generation: u64,
    ready: PollFlags,
}

impl Waker {
    /// It starts readable, since messages may have come already.
    pub fn new() -> io::Result<Self> {
        let set = epoll::create(CreateFlags::CLOEXEC)?;
        let timer = rustix::time::timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?;
        epoll::add(&set, &timer, EventData::new_u64(0), EventFlags::IN)?;
        let mut waker = Self { set, timer, alarm: Alarm::Off, watched: None };
        waker.ring()?;
        Ok(waker)
    }

    /// Makes it readable until the next [`watch`](Self::watch).
    #[inline]
    pub fn ring(&mut self) -> io::Result<()> {
        if self.alarm == Alarm::Now { Ok(()) } else { self.set_alarm(Alarm::Now) }
    }

    /// Makes it readable once the connection is `ready`, and by the time that is `due`.
    pub fn watch(
        &mut self,
        connection: &Connection,
        ready: PollFlags,
        due: Option<Instant>,
    ) -> io::Result<()> {
        let (generation, ready) = (connection.generation(), connection.readiness(ready));
        if let Some(old) = self.watched.take_if(|it| (it.generation, it.ready) != (generation, ready)) {
            epoll::delete(&self.set, &old.descriptor)?;
        }
        if self.watched.is_none() {
            let descriptor = connection.as_fd().try_clone_to_owned()?;
            let mut flags = EventFlags::empty();
            flags.set(EventFlags::IN, ready.contains(PollFlags::IN));
            flags.set(EventFlags::OUT, ready.contains(PollFlags::OUT));
            epoll::add(&self.set, &descriptor, EventData::new_u64(0), flags)?;
            self.watched = Some(Watched { descriptor, generation, ready });
        }
        match (self.alarm, due) {
            // Each message puts the deadline off. Waking early once is cheaper than setting the timer each time.
            (Alarm::At(set), Some(due)) if set <= due && Instant::now() < set => Ok(()),
            (Alarm::Off, None) => Ok(()),
            _ => self.set_alarm(due.map_or(Alarm::Off, Alarm::At)),
        }
    }

    fn set_alarm(&mut self, alarm: Alarm) -> io::Result<()> {
        // Zero turns a timer off.
        let soonest = Duration::from_nanos(1);
        let left = match alarm {
            Alarm::Off => Duration::ZERO,
            Alarm::Now => soonest,
            Alarm::At(due) => due.saturating_duration_since(Instant::now()).max(soonest),
        };
        let it_value = Timespec::try_from(left).map_err(io::Error::other)?;
        let once = Itimerspec { it_interval: Timespec::default(), it_value };
        rustix::time::timerfd_settime(&self.timer, TimerfdTimerFlags::empty(), &once)?;
        self.alarm = alarm;
        Ok(())
    }
}

impl AsFd for Waker {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.set.as_fd()
    }
}
