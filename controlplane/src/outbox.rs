//! The commands that the control plane has decided on, until they are committed.

use tamis_dataplane::{Command, InterfaceId, Routes, Settings};
use tamis_wire::message::Reply;
use tamis_wire::message::link::LinkMessage;

/// One batch of changes. Whoever runs the cores applies its parts in this order, and finishes one
/// commit before the next.
#[derive(Default)]
pub struct Commit {
    /// New settings for every core.
    pub settings: Option<Settings>,
    /// What must hold before an event meets the new routes, such as a subscriber knowing its type.
    pub before: Vec<(InterfaceId, Command)>,
    /// The new routes, if they changed.
    pub routes: Option<Routes>,
    /// What says that they are in force, and so must follow every event that met the old ones.
    pub after: Vec<(InterfaceId, Command)>,
    /// The peers to dial. [`Control::open`](crate::Control::open) or
    /// [`Control::handle_dial_failure`](crate::Control::handle_dial_failure) answers each.
    pub dials: Vec<String>,
}

#[derive(Default)]
pub(crate) struct Commands(pub Vec<(InterfaceId, Command)>);

impl Commands {
    pub fn push(&mut self, interface: InterfaceId, command: Command) {
        self.0.push((interface, command));
    }

    pub fn reply(&mut self, to: InterfaceId, reply: &Reply) {
        self.frames(to, |frames| reply.put_frame(frames));
    }

    /// Returns the frame's size.
    pub fn tell(&mut self, link: InterfaceId, message: &LinkMessage) -> usize {
        self.frames(link, |frames| message.put_frame(frames))
    }

    /// Frames in a row for one interface travel as one command.
    fn frames(&mut self, to: InterfaceId, put: impl FnOnce(&mut Vec<u8>)) -> usize {
        let mut frames =
            match self.0.pop_if(|(last, command)| *last == to && matches!(command, Command::Send(_))) {
                Some((_, Command::Send(frames))) => frames,
                _ => vec![],
            };
        let start = frames.len();
        put(&mut frames);
        let bytes = frames.len() - start;
        self.push(to, Command::Send(frames));
        bytes
    }
}

#[derive(Default)]
pub(crate) struct Outbox {
    pub before: Commands,
    pub after: Commands,
}
