//! The listener. One thread serves every request, and a few more take the work that blocks.

use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use axum::Extension;
use axum::middleware::AddExtension;
use futures_util::future::{Either, select};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use rustls::ServerConfig;
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, watch};
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tower_layer::Layer;

use crate::context::WORKERS;
use crate::places::{Place, Places};
use crate::{Backend, Context, Editable, PageOrigin, ReloadError, Routes, State};

/// The most that a connection buffers each way, and so the longest head of a request.
const BUFFER_BYTES: usize = 80 << 10;
/// What the kernel may hold unsent. A slow reader of events should meet its policy, not fill a buffer.
const UNSENT_BYTES: u32 = 32 << 10;
/// For a TLS handshake, and for each request's head; so also how long an idle connection is kept.
const PATIENCE: Duration = Duration::from_secs(10);
/// How long responses under way have to finish when the API stops.
const PARTING: Duration = Duration::from_secs(1);
/// A quiet socket or stream ends when its host has answered nothing for 30 s.
const KEEPALIVE: TcpKeepalive = TcpKeepalive::new()
    .with_time(Duration::from_secs(15))
    .with_interval(Duration::from_secs(5))
    .with_retries(3);
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

type Certificate = Option<Arc<ServerConfig>>;
/// The routes, with what they know of one connection.
type App = AddExtension<AddExtension<axum::Router, Place>, SocketAddr>;

/// How the API starts.
#[derive(Default)]
pub struct Options {
    /// With this, it speaks only HTTPS.
    pub tls: Certificate,
    /// The DNS names by which a router without tokens may be called.
    pub hosts: Vec<String>,
    /// The pages elsewhere that may use the socket and the event routes.
    pub origins: Vec<PageOrigin>,
    /// Routes beside its own.
    pub routes: Routes,
}

/// A running API. Dropping it stops it.
pub struct Api {
    /// Dropping this is what tells the thread to stop.
    tls: Option<watch::Sender<Certificate>>,
    context: Context,
    thread: Option<JoinHandle<()>>,
}

impl Api {
    /// Serves `router`'s API on `listener`.
    pub fn start(
        listener: std::net::TcpListener,
        router: Arc<dyn Backend>,
        state: State,
        options: Options,
    ) -> io::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .max_blocking_threads(WORKERS + 1)
            .thread_name("api")
            .enable_all()
            .build()?;
        listener.set_nonblocking(true)?;
        let listener = runtime.block_on(async { TcpListener::from_std(listener) })?;
        let context = Context::new(router, options.hosts, options.origins, state);
        let app = options.routes.into_app(context.clone());
        let (tls, certificate) = watch::channel(options.tls);
        let serve = move || runtime.block_on(serve(listener, app, certificate));
        Ok(Self {
            tls: Some(tls),
            context,
            thread: Some(thread::Builder::new().name("api".to_owned()).spawn(serve)?),
        })
    }

    /// Replaces the configuration that the API's changes lie over. It blocks.
    pub fn reconfigure(&self, configured: Editable) -> Result<(), ReloadError> {
        self.context.reconfigure(configured)
    }

    /// Replaces the certificate for connections yet to be made.
    pub fn set_tls(&self, certificate: Certificate) {
        if let Some(tls) = &self.tls {
            tls.send_replace(certificate);
        }
    }
}

impl Drop for Api {
    fn drop(&mut self) {
        self.tls = None;
        self.thread.take().map(JoinHandle::join);
    }
}

async fn serve(listener: TcpListener, app: axum::Router, certificate: watch::Receiver<Certificate>) {
    // Nothing is sent on it. It closes when the last connection has dropped its place.
    let (open, mut all_closed) = mpsc::channel::<()>(1);
    let accepting = tokio::spawn(accept(listener, app, certificate.clone(), open));
    stopped(certificate).await;
    accepting.abort();
    timeout(PARTING, all_closed.recv()).await.ok();
}

async fn stopped(mut certificate: watch::Receiver<Certificate>) {
    while certificate.changed().await.is_ok() {}
}

async fn accept(
    listener: TcpListener,
    app: axum::Router,
    certificate: watch::Receiver<Certificate>,
    open: mpsc::Sender<()>,
) {
    let places = Places::new(open);
    loop {
        match listener.accept().await {
            Ok((stream, address)) => places.admit(|place| {
                let app = Extension(address).layer(Extension(place.clone()).layer(app.clone()));
                let connection = greet(stream, address, app, certificate.clone());
                let task = tokio::spawn(async move {
                    connection.await;
                    place.leave();
                });
                task.abort_handle()
            }),
            Err(error) => {
                tracing::warn!(%error, "the API cannot accept a connection");
                sleep(ACCEPT_PAUSE).await;
            }
        }
    }
}

async fn greet(stream: TcpStream, address: SocketAddr, app: App, certificate: watch::Receiver<Certificate>) {
    stream.set_nodelay(true).ok();
    SockRef::from(&stream).set_tcp_notsent_lowat(UNSENT_BYTES).ok();
    SockRef::from(&stream).set_tcp_keepalive(&KEEPALIVE).ok();
    let config = certificate.borrow().clone();
    let Some(config) = config else { return converse(stream, app, certificate).await };
    let handshake = timeout(PATIENCE, TlsAcceptor::from(config).accept(stream)).await;
    match handshake.unwrap_or_else(|elapsed| Err(elapsed.into())) {
        Ok(stream) => converse(stream, app, certificate).await,
        Err(error) => tracing::warn!(%address, %error, "a TLS handshake with the API failed"),
    }
}

async fn converse(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    app: App,
    certificate: watch::Receiver<Certificate>,
) {
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(PATIENCE).max_buf_size(BUFFER_BYTES);
    let mut connection =
        pin!(http.serve_connection(TokioIo::new(stream), TowerToHyperService::new(app)).with_upgrades());
    if let Either::Right(_) = select(connection.as_mut(), pin!(stopped(certificate))).await {
        connection.as_mut().graceful_shutdown();
        connection.await.ok();
    }
}
