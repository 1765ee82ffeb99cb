//! The socket at which clients on this host hand in their shared memory.

use std::io;
use std::net::Shutdown;
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use crossbeam::channel::Sender;

use crate::driver::Input;

/// Dropping it ends its thread and removes the socket's file.
pub struct ShmListener {
    path: PathBuf,
    socket: Arc<UnixDatagram>,
    /// The thread goes on for as long as this exists.
    open: Option<Arc<()>>,
}

impl ShmListener {
    pub fn start(path: &Path, inputs: Sender<Input>) -> io::Result<Self> {
        let path = std::path::absolute(path)?;
        let is_socket = path.symlink_metadata().is_ok_and(|file| file.file_type().is_socket());
        // Only a socket that nobody holds, as a killed router leaves, is replaced.
        if is_socket
            && UnixDatagram::unbound()?
                .connect(&path)
                .is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused)
        {
            std::fs::remove_file(&path)?;
        }
        let (socket, open) = (Arc::new(UnixDatagram::bind(&path)?), Arc::new(()));
        let (served, still_open) = (socket.clone(), Arc::downgrade(&open));
        std::thread::Builder::new()
            .name("shm".to_owned())
            .spawn(move || serve(&served, &still_open, &inputs))?;
        Ok(Self { path, socket, open: Some(open) })
    }

    /// The socket's absolute path.
    pub fn path(&self) -> &Path {
        &self.path
    }
}

fn serve(socket: &UnixDatagram, open: &Weak<()>, inputs: &Sender<Input>) {
    loop {
        match tamis_lane::shm::receive(socket) {
            _ if open.strong_count() == 0 => return,
            Ok((key, rings)) => drop(inputs.send(Input::Rings(key, rings))),
            Err(error) => tracing::warn!(%error, "refused a client's shared memory"),
        }
    }
}

impl Drop for ShmListener {
    fn drop(&mut self) {
        self.open.take();
        self.socket.shutdown(Shutdown::Read).ok();
        std::fs::remove_file(&self.path).ok();
    }
}
