//! The commands that the control plane has decided on, until they are committed.

use tamis_dataplane::{Command, Commit, InterfaceId, Routes, Settings};
use tamis_wire::message::Reply;
use tamis_wire::message::link::LinkMessage;

/// Every part writes to the one outbox, so commands for an interface keep the order of their causes.
#[derive(Default)]
pub(crate) struct Outbox {
    settings: Option<Settings>,
    before: Commands,
    after: Commands,
}

impl Outbox {
    pub fn tune(&mut self, settings: Settings) {
        self.settings = Some(settings);
    }

    /// The commands that are obeyed before any event meets the new routes.
    pub fn before(&mut self) -> &mut Commands {
        &mut self.before
    }

    /// The commands that follow every event that met the old routes.
    pub fn after(&mut self) -> &mut Commands {
        &mut self.after
    }

    /// Empties the outbox into a commit.
    pub fn poll_commit(&mut self, routes: Option<Routes>) -> Commit {
        let Self { settings, before, after } = std::mem::take(self);
        Commit { settings, before: before.0, routes, after: after.0 }
    }
}

#[derive(Default)]
pub(crate) struct Commands(Vec<(InterfaceId, Command)>);

impl Commands {
    pub fn push(&mut self, interface: InterfaceId, command: Command) {
        self.0.push((interface, command));
    }

    pub fn reply(&mut self, to: InterfaceId, reply: &Reply) {
        self.frame(to, |frames| reply.put_frame(frames));
    }

    /// Returns the frame's size.
    pub fn tell(&mut self, link: InterfaceId, message: &LinkMessage) -> usize {
        self.frame(link, |frames| message.put_frame(frames))
    }

    /// Frames in a row for one interface travel as one command.
    fn frame(&mut self, to: InterfaceId, put: impl FnOnce(&mut Vec<u8>)) -> usize {
        if let Some((last, Command::Send(frames))) = self.0.last_mut()
            && *last == to
        {
            let start = frames.len();
            put(frames);
            return frames.len() - start;
        }
        let mut frame = vec![];
        put(&mut frame);
        let bytes = frame.len();
        self.push(to, Command::Send(frame));
        bytes
    }
}
