//! What every route has to work with.

use std::sync::Arc;

use axum::http::StatusCode;
use tamis_controlplane::Control;
use tamis_controlplane::tuning::Tuning;
use tokio::sync::{Mutex, Semaphore, oneshot};

use crate::{Backend, Editable, PageOrigin, Problem, ReloadError, State, Stopped, reload};

/// How many threads take callers' long work. One more is kept for operators' changes.
pub(crate) const WORKERS: usize = 2;
/// How much of that work may be under way or wait.
const MAX_JOBS: usize = 64;

/// The way from a route to its router.
#[derive(Clone)]
pub struct Context {
    router: Arc<dyn Backend>,
    hosts: Arc<[String]>,
    origins: Arc<[PageOrigin]>,
    state: Arc<Mutex<State>>,
    jobs: Arc<Semaphore>,
    workers: Arc<Semaphore>,
}

impl Context {
    pub(crate) fn new(
        router: Arc<dyn Backend>,
        hosts: Vec<String>,
        origins: Vec<PageOrigin>,
        state: State,
    ) -> Self {
        let [jobs, workers] = [MAX_JOBS, WORKERS].map(|permits| Arc::new(Semaphore::new(permits)));
        Self {
            router,
            hosts: hosts.into(),
            origins: origins.into(),
            state: Arc::new(Mutex::new(state)),
            jobs,
            workers,
        }
    }

    pub(crate) fn router(&self) -> &dyn Backend {
        &*self.router
    }

    /// The DNS names by which a router without tokens may be called.
    pub(crate) fn hosts(&self) -> &[String] {
        &self.hosts
    }

    pub(crate) fn origins(&self) -> &[PageOrigin] {
        &self.origins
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

    /// Waits until what has been [asked](Self::ask) is in force on every core.
    pub(crate) async fn in_force(&self) -> Result<(), Stopped> {
        let (confirm, confirmed) = oneshot::channel();
        self.router.confirm(Box::new(move || _ = confirm.send(())))?;
        confirmed.await.map_err(|_| Stopped)
    }

    /// Runs work that blocks or may be long beside the API's thread. If its caller hangs up before its turn
    /// it is dropped, and after that it is finished.
    pub async fn aside<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T, Problem> + Send + 'static,
    ) -> Result<T, Problem> {
        let full = |_| Problem::busy(format!("{MAX_JOBS} long requests are waiting already: try again"));
        let job = self.jobs.clone().try_acquire_owned().map_err(full)?;
        let worker = self.workers.clone().acquire_owned().await.map_err(|_| Stopped)?;
        block(move || {
            let _permits = (job, worker);
            work()
        })
        .await
    }

    /// Takes its turn among the [changes](Self::change). It blocks, so it is not for the API's own thread.
    pub(crate) fn reconfigure(&self, configured: Editable) -> Result<(), ReloadError> {
        reload::apply(&*self.router, &mut self.state.blocking_lock(), configured)
    }

    /// Makes a change that is kept, one at a time. It is in force and on disk when this returns.
    pub(crate) async fn change<T: Send + 'static>(
        &self,
        change: impl FnOnce(&(dyn Backend + 'static), &mut State) -> Result<T, Problem> + Send + 'static,
    ) -> Result<T, Problem> {
        let (router, mut state) = (self.router.clone(), self.state.clone().lock_owned().await);
        let changing = block(move || {
            let outcome = change(&*router, &mut state)?;
            state.save().map_err(|error| {
                tracing::error!(%error, "cannot save the state");
                let detail =
                    format!("the change is in force, but a restart would lose it: cannot save it: {error}");
                Problem::new(StatusCode::INSUFFICIENT_STORAGE, detail)
            })?;
            Ok(outcome)
        });
        let outcome = changing.await;
        self.in_force().await?;
        outcome
    }
}

async fn block<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Problem> + Send + 'static,
) -> Result<T, Problem> {
    let failed = |error| Problem::new(StatusCode::INTERNAL_SERVER_ERROR, error);
    tokio::task::spawn_blocking(work).await.map_err(failed)?
}
