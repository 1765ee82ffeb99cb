//! A connection's end: the deadlines that bring it about, and the named reason that it has.

use std::time::Duration;

use tamis_dataplane::counters::Counter;
use tamis_dataplane::{Command, Ending, InterfaceId, Role, counters};
use tamis_wire::message::{Code, OnSlow, Refusal};

use super::Control;
use super::interfaces::{Origin, Phase};
use crate::network::ITSELF;
use crate::tuning::ms;

/// How long a stopping router waits for a client that has been sent everything to hang up.
const PARTING: Duration = Duration::from_millis(200);

counters! {
    /// Connections that have ended, by reason.
    Disconnects {
        /// The other side closed it.
        closed,
        /// It failed.
        broken,
        /// It sent a malformed frame.
        protocol,
        /// Its token was missing, wrong or revoked.
        denied,
        /// It passed a limit.
        limit,
        /// It did not keep up.
        slow,
        /// It stayed silent, in its handshake or as a link.
        timeout,
        /// An operator ended it, or the router stopped.
        removed,
    }
}

impl Disconnects {
    pub(super) fn of(&self, ending: &Ending) -> &Counter {
        match ending {
            Ending::Closed => &self.closed,
            Ending::Broken(_) => &self.broken,
            Ending::Refused(refusal) => match refusal.code {
                Code::Denied => &self.denied,
                Code::Limit => &self.limit,
                Code::Slow => &self.slow,
                Code::Timeout => &self.timeout,
                Code::Removed | Code::Shutdown => &self.removed,
                _ => &self.protocol,
            },
        }
    }
}

impl Control {
    /// Ends an interface's part at once. Its queue drains, and its subscriptions go, over time.
    pub(super) fn close(&mut self, id: InterfaceId, ending: Ending) {
        let (now, interface) = (self.state.now, &mut self.interfaces[id]);
        if interface.is_closing() {
            return;
        }
        let phase = std::mem::replace(&mut interface.phase, Phase::Closing { since: now });
        let (connection, origin, lasted) =
            (interface.connection, interface.origin.clone(), now - interface.opened);
        let cause = match &ending {
            Ending::Closed => "the other side closed the connection".to_owned(),
            Ending::Broken(cause) => cause.clone(),
            Ending::Refused(refusal) => refusal.to_string(),
        };
        let (address, name) = (origin.address(), &interface.name);
        match (&ending, phase) {
            (Ending::Refused(refusal), _) if refusal.code == Code::Shutdown || refusal.message == ITSELF => {}
            (Ending::Refused(_), _) => tracing::warn!(connection, address, name, cause, "ended a connection"),
            (_, Phase::Link) => tracing::warn!(connection, address, name, cause, "a link is down"),
            _ => tracing::debug!(connection, address, name, cause, "a connection ended"),
        }
        self.disconnects.of(&ending).add(1);
        for type_id in std::mem::take(&mut interface.advertised) {
            self.state.catalog[type_id].publishers -= 1;
            self.network.retract_later(type_id, &self.state.context());
        }
        self.set_on_slow(id, OnSlow::Drop);
        if phase == Phase::Link {
            // The core must announce the gap while it still knows which types the link carried.
            self.state.outbox.after.push(id, Command::Role(Role::Link { forwarding: false }));
            self.network.link_down(id, &mut self.state.context());
        }
        if let Origin::Dialled(address) = origin {
            if phase == Phase::Link && lasted > ms(self.state.tuning.retry_ms) {
                self.network.peers.proved(&address);
            }
            self.handle_dial_failure(&address, cause);
        }
        self.part(id, if let Ending::Refused(refusal) = ending { Some(refusal) } else { None });
        self.interfaces.watched.insert(connection);
        self.schedule(id);
    }

    /// Enforces the deadlines.
    pub(super) fn tick(&mut self) {
        for (id, silence) in self.network.tick(&mut self.state.context()) {
            let message = format!("the link was silent for {} ms", silence.as_millis());
            self.close(id, Ending::Refused(Refusal::new(Code::Timeout, message)));
        }
        for connection in std::mem::take(&mut self.interfaces.watched) {
            if self.watch(self.interfaces.by_connection[&connection]) {
                self.interfaces.watched.insert(connection);
            }
        }
    }

    /// Returns whether it needs watching still.
    fn watch(&mut self, id: InterfaceId) -> bool {
        let (now, tuning, interface) = (self.state.now, &self.state.tuning, &mut self.interfaces[id]);
        let traffic = &interface.traffic;
        let refusal = match interface.phase {
            Phase::Greeting if now - interface.opened < ms(tuning.handshake_ms) => return true,
            // It has spoken, and waits for its turn. Whatever it said ends this phase.
            Phase::Greeting if !interface.inbox.is_empty() => return true,
            Phase::Greeting => {
                Refusal::new(Code::Timeout, format!("no handshake came within {} ms", tuning.handshake_ms))
            }
            Phase::Client if interface.on_slow == OnSlow::Block => {
                let sent = traffic.flow.bytes_out.get();
                if traffic.holding.get() == 0 || sent != interface.progress.0 {
                    interface.progress = (sent, now);
                }
                if now - interface.progress.1 < ms(tuning.block_stall_ms) {
                    return true;
                }
                let stall = tuning.block_stall_ms;
                Refusal::new(
                    Code::Slow,
                    format!("the subscriber held publishers back for {stall} ms without reading"),
                )
            }
            Phase::Client | Phase::Link => return false,
            Phase::Closing { since } => {
                let parted = self.stopping && now - since >= PARTING && traffic.queued_bytes.get() == 0;
                let over = parted || now - since >= ms(tuning.drain_ms);
                if over {
                    self.state.outbox.after.push(id, Command::Abort);
                }
                return !over;
            }
        };
        self.close(id, Ending::Refused(refusal));
        true
    }

    /// Tells everyone that the router is stopping, and drains their queues.
    pub fn stop(&mut self) {
        self.stopping = true;
        for id in self.interfaces.ids() {
            self.close(id, Ending::Refused(Refusal::new(Code::Shutdown, "the router is stopping")));
        }
    }

    /// Whether it has been asked to [`stop`](Self::stop), and every connection has gone.
    pub fn has_stopped(&self) -> bool {
        self.stopping && self.interfaces.by_connection.values().all(|&id| self.interfaces[id].gone)
    }
}
