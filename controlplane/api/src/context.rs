//! What every route has to work with.

use std::sync::Arc;

use axum::http::StatusCode;
use tamis_controlplane::Control;
use tamis_controlplane::tuning::Tuning;
use tokio::sync::{Mutex, oneshot};

use crate::{Backend, Problem, State, Stopped};

/// The way from a route to its router.
#[derive(Clone)]
pub struct Context {
    router: Arc<dyn Backend>,
    hosts: Arc<[String]>,
    state: Arc<Mutex<State>>,
}

impl Context {
    pub(crate) fn new(router: Arc<dyn Backend>, hosts: Vec<String>, state: State) -> Self {
        Self { router, hosts: hosts.into(), state: Arc::new(Mutex::new(state)) }
    }

    pub(crate) fn router(&self) -> &dyn Backend {
        &*self.router
    }

    /// The DNS names by which a router without tokens may be called.
    pub(crate) fn hosts(&self) -> &[String] {
        &self.hosts
    }

    /// The tuning before any change through the API.
    pub(crate) async fn configured_tuning(&self) -> Tuning {
        self.state.lock().await.configured_tuning()
    }

    /// Runs `action` on the control thread, where it must be brief, and waits without holding up other requests.
    pub async fn ask<T: Send + 'static>(
        &self,
        action: impl FnOnce(&mut Control) -> T + Send + 'static,
    ) -> Result<T, Stopped> {
        let (reply, result) = oneshot::channel();
        self.router.submit(Box::new(move |control| drop(reply.send(action(control)))))?;
        result.await.map_err(|_| Stopped)
    }

    /// Runs work that blocks or may be long beside the API's thread. It finishes even if its caller hangs up.
    pub async fn aside<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T, Problem> + Send + 'static,
    ) -> Result<T, Problem> {
        let failed = |error| Problem::new(StatusCode::INTERNAL_SERVER_ERROR, error);
        tokio::task::spawn_blocking(work).await.map_err(failed)?
    }

    /// Makes a change that is kept, one at a time. It is on disk when this returns.
    pub(crate) async fn change<T: Send + 'static>(
        &self,
        change: impl FnOnce(&(dyn Backend + 'static), &mut State) -> Result<T, Problem> + Send + 'static,
    ) -> Result<T, Problem> {
        let (router, mut state) = (self.router.clone(), self.state.clone().lock_owned().await);
        self.aside(move || {
            let outcome = change(&*router, &mut state)?;
            state.save().map_err(|error| {
                tracing::error!(%error, "cannot save the state");
                let detail =
                    format!("the change is in force, but a restart would lose it: cannot save it: {error}");
                Problem::new(StatusCode::INSUFFICIENT_STORAGE, detail)
            })?;
            Ok(outcome)
        })
        .await
    }
}
