//! What every route has to work with.

use std::sync::Arc;

use tamis_controlplane::{Control, Handle, Stopped};
use tokio::sync::oneshot;

/// The way from a route to its router.
#[derive(Clone)]
pub struct Context {
    /// The router.
    pub router: Handle,
    pub(crate) hosts: Arc<[String]>,
}

impl Context {
    /// Runs `action` on the control thread, where it must be brief, and waits without holding up other requests.
    pub async fn ask<T: Send + 'static>(
        &self,
        action: impl FnOnce(&mut Control) -> T + Send + 'static,
    ) -> Result<T, Stopped> {
        let (reply, result) = oneshot::channel();
        self.router.send(move |control| drop(reply.send(action(control))))?;
        result.await.map_err(|_| Stopped)
    }
}
