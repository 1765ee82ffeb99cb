//! The WebSocket, and the pages that may use it and the event routes.

use std::io::Write;
use std::net::TcpStream;

use serde_json::json;
use tamis_client::Params;
use tamis_kit::process::{PATIENCE, eventually};
use tamis_wire::frame::{Frame, Kind, PREAMBLE};
use tamis_wire::message::{Code, Reply, Request, RequestId, SubscriptionId};
use tungstenite::protocol::frame::coding::CloseCode;
use tungstenite::{ClientRequestBuilder, Error, HandshakeError, Message, WebSocket};

use crate::rig::{Home, Rig, assert_has, next_symbol};

const PAGE: &str = "https://maps.invalid";

struct Socket {
    socket: WebSocket<TcpStream>,
    /// What has come after the router's preamble, and has not been taken.
    unread: Vec<u8>,
    preamble_left: usize,
}

impl Socket {
    /// Fails with the status of the refusal.
    fn open(rig: &Rig, authority: &str, rest: &str, origin: Option<&str>) -> Result<Self, u16> {
        let stream = TcpStream::connect(&rig.router.api).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        let request = ClientRequestBuilder::new(format!("ws://{authority}/v1/socket{rest}").parse().unwrap());
        let request =
            origin.into_iter().fold(request, |request, origin| request.with_header("Origin", origin));
        match tungstenite::client(request, stream) {
            Ok((socket, _)) => Ok(Self { socket, unread: vec![], preamble_left: PREAMBLE.len() }),
            Err(HandshakeError::Failure(Error::Http(response))) => Err(response.status().as_u16()),
            Err(error) => panic!("{error}"),
        }
    }

    fn greeted(rig: &Rig, token: Option<&str>) -> Self {
        let mut socket = Self::open(rig, &rig.router.api, "", None).unwrap();
        socket.send(&PREAMBLE);
        socket.ask(&Request::Hello { features: 0, name: "page".into(), token: token.map(str::to_owned) });
        socket
    }

    fn subscribed(rig: &Rig) -> Self {
        let mut socket = Self::greeted(rig, None);
        let (request, id, params) = (RequestId(1), SubscriptionId(1), Params::new());
        socket.ask(&Request::Subscribe {
            request,
            id,
            type_name: "quote".into(),
            filter: String::new(),
            params,
        });
        while socket.reply() != (Reply::Done { request }) {}
        socket
    }

    fn send(&mut self, bytes: &[u8]) {
        self.socket.send(Message::binary(bytes.to_vec())).unwrap();
    }

    fn ask(&mut self, request: &Request) {
        let mut frame = vec![];
        request.put_frame(&mut frame);
        self.send(&frame);
    }

    fn frame(&mut self) -> Vec<u8> {
        loop {
            if let Some(frame) = Frame::split_off(&mut &self.unread[..]) {
                let bytes = frame.header.frame_bytes();
                return self.unread.drain(..bytes).collect();
            }
            let Message::Binary(bytes) = self.socket.read().unwrap() else { panic!("it sent no bytes") };
            let skipped = self.preamble_left.min(bytes.len());
            self.preamble_left -= skipped;
            self.unread.extend(&bytes[skipped..]);
        }
    }

    fn reply(&mut self) -> Reply {
        Frame::split_off(&mut &self.frame()[..]).unwrap().decode().unwrap()
    }

    fn close_code(&mut self) -> CloseCode {
        loop {
            if let Message::Close(frame) = self.socket.read().unwrap() {
                return frame.unwrap().code;
            }
        }
    }
}

/// The bytes of each block under the manual's heading. A line's comment follows two spaces.
fn manual_blocks() -> Vec<Vec<u8>> {
    let (_, section) =
        include_str!("../../docs/protocol.md").split_once("## The bytes of a request").unwrap();
    let blocks = section.split("```text\n").skip(1).map(|block| block.split("```").next().unwrap());
    let bytes = |block: &str| {
        let words = block.lines().flat_map(|line| line.split("  ").next().unwrap().split(' '));
        words.map(|word| u8::from_str_radix(word, 16).unwrap()).collect()
    };
    blocks.take(2).map(bytes).collect()
}

#[test]
fn the_manuals_request_gets_its_answer_however_it_is_cut() {
    let (rig, blocks) = (Rig::start(&[]), manual_blocks());
    for size in [1, 3, 1000] {
        let mut socket = Socket::open(&rig, &rig.router.api, "", None).unwrap();
        blocks[0].chunks(size).for_each(|piece| socket.send(piece));
        assert!(matches!([socket.reply(), socket.reply()], [Reply::Welcome { .. }, Reply::Type { .. }]));
        assert_eq!(socket.frame(), blocks[1]);
        let listed = rig.get("/v1/subscriptions").ok()["items"].as_array().unwrap().last().unwrap().clone();
        assert_eq!((&listed["filter"], &listed["params"]), (&json!("price > :p"), &json!({ "p": 100 })));
    }
}

#[test]
fn a_large_event_crosses_both_ways_and_a_close_loses_nothing() {
    let rig = Rig::start(&[]);
    let (mut socket, symbol) =
        (Socket::subscribed(&rig), String::from_iter((0..150_000).map(|n| n.to_string())));
    rig.publish(&symbol, &[1]);
    let event = socket.frame();
    let (mut subscriber, _) = rig.subscriber("other", "", Params::new());
    socket.ask(&Request::Advertise { request: RequestId(2), schema: crate::rig::schema("quote").into() });
    assert_eq!(socket.reply(), Reply::Done { request: RequestId(2) });
    socket.socket.send(Message::Ping(b"still there?"[..].into())).unwrap();
    assert_eq!(socket.socket.read().unwrap(), Message::Pong(b"still there?"[..].into()));
    socket.send(&event);
    socket.socket.close(None).unwrap();
    assert_eq!(socket.close_code(), CloseCode::Normal);
    assert!(next_symbol(&mut subscriber) == symbol);
    assert_eq!(rig.get("/v1/stats").ok()["disconnects"]["broken"], 0);
}

#[test]
fn the_token_and_its_quota_come_from_the_hello() {
    const SECRET: &str = "a-secret-for-one-page";
    let tokens = format!("version = 2\n[[token]]\nname = 'page'\nsecret = '{SECRET}'\nmax_connections = 1");
    let rig = Home::new().with("tokens.toml", &tokens).start(&["--tokens", "tokens.toml"]);
    let mut first = Socket::greeted(&rig, Some(SECRET));
    assert!(matches!(first.reply(), Reply::Welcome { .. }));
    for (token, code) in [(None, Code::Denied), (Some(SECRET), Code::Limit)] {
        let mut refused = Socket::greeted(&rig, token);
        assert!(matches!(refused.reply(), Reply::Bye { refusal } if refusal.code == code));
        assert_eq!(refused.close_code(), CloseCode::Normal);
    }
    assert_eq!(Socket::open(&rig, &rig.router.api, &format!("?token={SECRET}"), None).err(), Some(400));
    rig.get("/v1/socket").refuses(426, "WebSocket");
}

#[test]
fn a_socket_that_does_not_read_or_sends_nonsense_hurts_only_itself() {
    let rig = Rig::start(&["--set", "queue.bytes=1000000"]);
    let (mut stalled, (mut bystander, _)) =
        (Socket::subscribed(&rig), rig.subscriber("other", "", Params::new()));
    let mut endless = Socket::greeted(&rig, None);
    endless
        .socket
        .get_mut()
        .write_all(&[0x82, 0xff, 0x3f, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 1, 2, 3, 4])
        .unwrap();
    for (bytes, code) in
        [(&[0x81, 0x80, 0, 0, 0, 0][..], CloseCode::Unsupported), (&[0x82, 0], CloseCode::Protocol)]
    {
        let mut socket = Socket::greeted(&rig, None);
        socket.socket.get_mut().write_all(bytes).unwrap();
        assert_eq!(socket.close_code(), code);
    }
    let symbol = "x".repeat(100_000);
    while rig.router.stat("events_dropped") == 0 {
        rig.publish(&symbol, &[1]);
        assert!(next_symbol(&mut bystander) == symbol);
    }
    let lagging = rig.get("/v1/connections?lagging=true").ok();
    assert_eq!(lagging["items"][0]["address"], stalled.socket.get_ref().local_addr().unwrap().to_string());
    while Kind(stalled.frame()[4]) != Kind::GAP {}
    let held = rig.router.stat("memory_bytes");
    drop((stalled, endless));
    eventually("their memory is given back", || {
        (rig.router.stat("memory_bytes") + 300_000 < held).then_some(())
    });
}

#[test]
fn only_an_allowed_origin_may_use_the_socket_and_the_event_routes() {
    let rig = Rig::start(&["--allow-origin", "HTTPS://Maps.invalid:443/"]);
    let api = &rig.router.api;
    assert!(Socket::open(&rig, api, "", Some(PAGE)).is_ok());
    for origin in [
        "http://maps.invalid",
        "https://maps.invalid:8443",
        "https://maps.invalid.other",
        "http://127.0.0.1:1",
        "null",
    ] {
        assert_eq!(Socket::open(&rig, api, "", Some(origin)).err(), Some(403), "{origin}");
        rig.with_header("origin", origin).get("/v1/events/quote").refuses(403, "--allow-origin");
    }
    assert_eq!(Socket::open(&rig, "rebound.invalid", "", Some("http://rebound.invalid")).err(), Some(403));

    let page = rig.with_header("origin", PAGE).with_header("sec-fetch-site", "cross-site");
    let preflight = page.send("OPTIONS", "/v1/events/quote", "");
    assert_has(preflight.headers["access-control-allow-headers"].to_str().unwrap(), "authorization");
    let published = page.send("POST", "/v1/events/quote", r#"{"symbol":"A","price":1}"#);
    for (answer, status) in [(preflight, 204), (published, 200), (page.get("/v1/current/absent"), 404)] {
        assert_eq!(
            (answer.status, answer.headers["access-control-allow-origin"].to_str().unwrap()),
            (status, PAGE)
        );
    }
    for (method, route) in [("GET", "/v1/stats"), ("OPTIONS", "/v1/tuning"), ("POST", "/v1/explain")] {
        page.send(method, route, "").refuses(403, "another origin");
    }
    for origin in ["*", "null", "maps.invalid", "https://*.invalid", "https://maps.invalid/map"] {
        let home = Home::new().with("tamis.toml", &format!("version = 2\nallow_origins = ['{origin}']"));
        assert_has(home.refusal(&["--config", "tamis.toml"]), "write one origin");
    }
}
