//! The commands that the control plane has decided on, until they are committed.

use tamis_dataplane::{Command, Commit, InterfaceId, LinkCommand, Routes, Settings};
use tamis_wire::message::Reply;
use tamis_wire::message::link::LinkMessage;

/// Every part writes to the one outbox, so commands for an interface keep the order of their causes.
#[derive(Default)]
pub(crate) struct Outbox {
    settings: Option<Settings>,
    before: Commands,
    introduces_type: bool,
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

    /// One of those tells a client of a type that is new to it.
    pub fn note_introduction(&mut self) {
        self.introduces_type = true;
    }

    /// The commands that follow every event that met the old routes.
    pub fn after(&mut self) -> &mut Commands {
        &mut self.after
    }

    /// The size of the frames that it holds.
    pub fn bytes(&self) -> usize {
        self.before.bytes + self.after.bytes
    }

    /// Empties the outbox into a commit.
    pub fn poll_commit(&mut self, routes: Option<Routes>) -> Commit {
        let Self { settings, before, introduces_type, after } = std::mem::take(self);
        Commit { settings, before: before.commands, introduces_type, routes, after: after.commands }
    }
}

#[derive(Default)]
pub(crate) struct Commands {
    commands: Vec<(InterfaceId, Command)>,
    bytes: usize,
}

/// Where a frame stands to the events that wait for its interface.
#[derive(Clone, Copy)]
enum Order {
    BehindAll,
    AheadOfUntested,
}

impl Commands {
    pub fn push(&mut self, interface: InterfaceId, command: Command) {
        self.commands.push((interface, command));
    }

    pub fn link(&mut self, link: InterfaceId, command: LinkCommand) {
        self.push(link, Command::Link(Box::new(command)));
    }

    /// Sends a reply behind every event so far.
    pub fn reply(&mut self, to: InterfaceId, reply: &Reply) {
        self.frame(to, Order::BehindAll, |frames| reply.put_frame(frames));
    }

    /// Sends a reply that says nothing of those events, and so [need not wait](Command::Answer) for them.
    pub fn answer(&mut self, to: InterfaceId, reply: &Reply) {
        self.frame(to, Order::AheadOfUntested, |frames| reply.put_frame(frames));
    }

    /// Returns the frame's size.
    pub fn tell(&mut self, link: InterfaceId, message: &LinkMessage) -> usize {
        self.frame(link, Order::BehindAll, |frames| message.put_frame(frames))
    }

    /// Frames in a row for one interface travel as one command.
    fn frame(&mut self, to: InterfaceId, order: Order, put: impl FnOnce(&mut Vec<u8>)) -> usize {
        let last = self.commands.last_mut().filter(|(last, _)| *last == to);
        let bytes = match (last, order) {
            (Some((_, Command::Send(frames))), Order::BehindAll)
            | (Some((_, Command::Answer(frames))), Order::AheadOfUntested) => {
                let start = frames.len();
                put(frames);
                frames.len() - start
            }
            _ => {
                let mut frame = vec![];
                put(&mut frame);
                let bytes = frame.len();
                let command = if let Order::BehindAll = order { Command::Send } else { Command::Answer };
                self.push(to, command(frame));
                bytes
            }
        };
        self.bytes += bytes;
        bytes
    }
}
