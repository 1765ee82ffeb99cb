//! What can go wrong. Each is what the named act would do to real processes and TCP.

use super::World;
use super::fabric::Owner;

impl World {
    /// `kill -9`: the kernel closes the router's sockets.
    pub fn kill(&mut self, router: usize) {
        self.end(router, true);
    }

    /// A power cut: other routers hear nothing more.
    pub fn cut_power(&mut self, router: usize) {
        self.end(router, false);
    }

    /// `kill -STOP`, or `kill -CONT`.
    pub fn set_frozen(&mut self, router: usize, frozen: bool) {
        if let Some(running) = self.routers.get_mut(router).and_then(Option::as_mut) {
            running.frozen = frozen;
            running.wake(&mut self.fabric);
            self.resume(router);
        }
    }

    /// Lets nothing through from one router to another, or lets it through again, with all that waited.
    pub fn set_silent(&mut self, from: usize, to: usize, silent: bool) {
        if silent {
            self.fabric.silent.insert((from, to));
        } else if self.fabric.silent.remove(&(from, to)) {
            self.resume(to);
        }
    }

    /// Resets every connection between two routers.
    pub fn reset(&mut self, near: usize, far: usize) {
        for socket in self.fabric.sockets_at(near) {
            if near != far && self.fabric[socket.peer()].host == far {
                self.fabric.reset(socket);
            }
        }
    }

    fn end(&mut self, router: usize, is_heard: bool) {
        self.routers[router] = None;
        for socket in self.fabric.sockets_at(router) {
            let (owner, peer) = (self.fabric[socket].owner, &self.fabric[socket.peer()]);
            if matches!(owner, Owner::Client(_)) {
                continue;
            }
            if is_heard || peer.host == router {
                self.fabric.close(socket);
            } else {
                self.fabric.abandon(socket);
            }
            self.note_room(socket.peer());
        }
    }

    fn resume(&mut self, router: usize) {
        self.fabric.sockets_at(router).into_iter().for_each(|socket| self.fabric.resume(socket));
    }
}
