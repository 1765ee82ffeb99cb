//! Whose requests are served next. Work is counted in requests of the usual size.

use tamis_dataplane::{Command, InterfaceId, Notice};
use tamis_wire::frame::Frame;

use super::Control;
use super::interfaces::Inbound;

/// How many of one interface's requests are served before the next interface has its turn.
pub(super) const QUANTUM: usize = 64;
/// A request cannot be divided, so a turn may pass its quantum. One of this much work makes its interface heavy.
const HEAVY_WORK: usize = 8 * QUANTUM;

impl Control {
    pub(super) fn schedule(&mut self, id: InterfaceId) {
        let interface = &mut self.interfaces[id];
        if !std::mem::replace(&mut interface.scheduled, true) {
            if interface.is_heavy { &mut self.heavy } else { &mut self.ready }.push_back(id);
        }
    }

    /// Round robin, so that a client with a million requests delays another's by one quantum, and all
    /// clients with huge filters together delay it by one of those.
    pub(super) fn serve_interfaces(&mut self, budget: usize) -> usize {
        let is_due = !std::mem::take(&mut self.served_heavy) || self.ready.is_empty();
        let mut served = self.heavy.pop_front_if(|_| is_due).map_or(0, |id| self.take_turn(id, QUANTUM));
        while let Some(id) = self.ready.pop_front_if(|_| served < budget) {
            served += self.take_turn(id, QUANTUM.min(budget - served));
        }
        served
    }

    fn take_turn(&mut self, id: InterfaceId, quantum: usize) -> usize {
        self.interfaces[id].scheduled = false;
        let work = self.serve(id, quantum);
        self.served_heavy |= work >= HEAVY_WORK;
        let interface = &mut self.interfaces[id];
        // A turn with nothing to do says nothing of the next request.
        interface.is_heavy = if work == 0 { interface.is_heavy } else { work >= HEAVY_WORK };
        if work >= quantum {
            self.schedule(id);
        } else {
            self.interfaces.release_if_gone(id);
        }
        work
    }

    fn serve(&mut self, id: InterfaceId, quantum: usize) -> usize {
        let mut work = 0;
        while let Some(Inbound { notice, arrived, done_bytes }) =
            self.interfaces[id].inbox.pop_front_if(|_| work < quantum)
        {
            match notice {
                Notice::Frames(frames) => {
                    let mut rest = &frames[done_bytes..];
                    while work < quantum
                        && let Some(frame) = Frame::split_off(&mut rest)
                    {
                        work += self.handle_frame(id, frame, arrived);
                    }
                    let done_bytes = frames.len() - rest.len();
                    if done_bytes == frames.len() {
                        self.state.outbox.before.push(id, Command::Consumed(done_bytes));
                    } else {
                        self.interfaces[id].inbox.push_front(Inbound {
                            notice: Notice::Frames(frames),
                            arrived,
                            done_bytes,
                        });
                    }
                }
                Notice::Ended(ending) => self.close(id, ending),
                Notice::Gone => self.interfaces[id].gone = true,
            }
        }
        if self.interfaces[id].is_closing() {
            work += self.state.catalog.remove_some(id, quantum.saturating_sub(work));
        }
        work
    }
}
