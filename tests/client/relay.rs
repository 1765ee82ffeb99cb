//! A TCP relay on loopback, which stands for a network that fails.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, Weak};
use std::thread;

use tamis_server::Router;

#[derive(Default)]
struct State {
    /// Without one, each connection is closed at once.
    router: Option<SocketAddr>,
    swallows: bool,
    sockets: Vec<TcpStream>,
}

pub struct Relay {
    pub address: String,
    state: Arc<Mutex<State>>,
}

impl Relay {
    pub fn to(router: &Router) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let state = Arc::new(Mutex::new(State { router: Some(router.address()), ..State::default() }));
        let shared = Arc::downgrade(&state);
        thread::spawn(move || listener.incoming().flatten().try_for_each(|client| join(client, &shared)));
        Self { address, state }
    }

    /// From now until the next cut, what clients send is lost.
    pub fn swallow(&self) {
        self.state.lock().unwrap().swallows = true;
    }

    /// Breaks every connection, and sends new ones to `router`.
    pub fn cut(&self, router: Option<&Router>) {
        let mut state = self.state.lock().unwrap();
        state.sockets.drain(..).for_each(|socket| drop(socket.shutdown(Shutdown::Both)));
        (state.router, state.swallows) = (router.map(Router::address), false);
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.cut(None);
        self.state = Arc::default();
        // The accepting thread then wakes to find its state gone.
        TcpStream::connect(&self.address).ok();
    }
}

fn join(client: TcpStream, shared: &Weak<Mutex<State>>) -> Option<()> {
    let strong = shared.upgrade()?;
    let mut state = strong.lock().unwrap();
    let Some(Ok(router)) = state.router.map(TcpStream::connect) else { return Some(()) };
    let copy = |socket: &TcpStream| socket.try_clone().unwrap();
    state.sockets.extend([copy(&client), copy(&router)]);
    let (shared, from, to) = (shared.clone(), copy(&client), copy(&router));
    // The write fails if the cut came first, so nothing that was swallowed can get through late.
    thread::spawn(move || {
        pump(from, to, || shared.upgrade().is_some_and(|state| !state.lock().unwrap().swallows))
    });
    thread::spawn(move || pump(router, client, || true));
    Some(())
}

fn pump(mut from: TcpStream, mut to: TcpStream, passes: impl Fn() -> bool) {
    let mut buffer = [0; 16 << 10];
    to.set_nodelay(true).ok();
    while let Ok(count @ 1..) = from.read(&mut buffer) {
        if passes() && to.write_all(&buffer[..count]).is_err() {
            break;
        }
    }
    to.shutdown(Shutdown::Both).ok();
}
