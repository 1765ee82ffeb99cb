//! A router with a directory of its own, and HTTP requests to it.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Lines};
use std::ops::Deref;
use std::path::PathBuf;
use std::process::{Command, Output};

use rustix::process::Signal;
use serde_json::{Value, json};
use tamis_client::{Client, Error, EventBuilder, Message, Options, Params, Schema};
use tamis_kit::process::{PATIENCE, Router, eventually, tamis};
use tempfile::TempDir;
use ureq::http::{HeaderMap, Request, Response};
use ureq::{Agent, Body, BodyReader};

pub const QUOTE_FILE: &str = r#"
[[type]]
name = "quote"
fields = [
  { name = "symbol", type = "string" },
  { name = "price", type = "decimal(2)" },
  { name = "size", type = "u32", optional = true },
]
"#;

/// A type with the fields of `quote`.
pub fn definition(name: &str) -> Value {
    json!({ "name": name, "fields": [
        { "name": "symbol", "type": "string", "optional": false },
        { "name": "price", "type": "decimal(2)", "optional": false },
        { "name": "size", "type": "u32", "optional": true },
    ] })
}

pub fn schema(name: &str) -> Schema {
    serde_json::from_value(definition(name)).unwrap()
}

/// Where a test's commands run. It starts with `quote.toml`.
pub struct Home(TempDir);

impl Home {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap()).with("quote.toml", QUOTE_FILE)
    }

    pub fn with(self, name: &str, text: &str) -> Self {
        self.write(name, text);
        self
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, text: &str) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), text).unwrap();
    }

    pub fn command(&self) -> Command {
        let mut command = tamis();
        command.current_dir(&self.0).env_remove("NOTIFY_SOCKET");
        command
    }

    /// What a `tamis run` that must not start says.
    pub fn refusal(&self, args: &[&str]) -> String {
        let mut command = self.command();
        command
            .args(["run", "--exit-with-parent"])
            .args(args)
            .stderr(File::create(self.path("refusal")).unwrap());
        for flag in ["--listen", "--api"].into_iter().filter(|flag| !args.contains(flag)) {
            command.args([flag, "127.0.0.1:0"]);
        }
        let mut process = command.spawn().unwrap();
        let status = eventually("the start is refused", || process.try_wait().unwrap());
        assert_eq!(status.code(), Some(1), "{args:?}");
        fs::read_to_string(self.path("refusal")).unwrap()
    }

    pub fn start(self, args: &[&str]) -> Rig {
        let command = self.command();
        self.start_as(command, args)
    }

    pub fn start_as(self, mut command: Command, args: &[&str]) -> Rig {
        command.stderr(File::create(self.path("log")).unwrap());
        let router = Router::start_as(command, args);
        let config = Agent::config_builder()
            .max_idle_connections(0)
            .proxy(None)
            .http_status_as_error(false)
            .timeout_global(Some(PATIENCE));
        let http =
            Http { agent: config.build().into(), base: format!("http://{}", router.api), headers: vec![] };
        Rig { router, http, home: self }
    }
}

pub struct Rig {
    pub router: Router,
    pub home: Home,
    http: Http,
}

impl Deref for Rig {
    type Target = Http;

    fn deref(&self) -> &Http {
        &self.http
    }
}

impl Rig {
    /// An open router that knows `quote`.
    pub fn start(args: &[&str]) -> Self {
        Home::new().start(&[&["--schema", "quote.toml"], args].concat())
    }

    /// Ends it by SIGKILL.
    pub fn kill(self) -> Home {
        self.home
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.home.path("log")).unwrap()
    }

    pub fn await_log(&self, words: &str) -> String {
        eventually(&format!("the log says `{words}`"), || Some(self.log()).filter(|log| log.contains(words)))
    }

    /// Sends SIGHUP, and returns what is logged until that reload has ended.
    pub fn reload(&self) -> String {
        let before = self.log().len();
        self.router.signal(Signal::HUP);
        let has_ended =
            |log: &String| log.contains("reloaded the settings") || log.contains("the old settings stay");
        eventually("the reload has ended", || Some(self.log().split_off(before)).filter(has_ended))
    }

    pub fn connect(&self, adjust: impl FnOnce(&mut Options)) -> Result<Client, Error> {
        let mut options = Options::default();
        options.timeout = PATIENCE;
        adjust(&mut options);
        Client::connect_with(&self.router.address, &options)
    }

    /// A client of this name with one subscription to `quote`, and its connection's id.
    pub fn subscriber(&self, name: &str, filter: &str, params: Params) -> (Client, u64) {
        let mut client = self.connect(|options| options.name = name.to_owned()).unwrap();
        client.subscribe("quote", filter, params).unwrap();
        let all = self.get("/v1/connections").ok();
        let own = all["items"].as_array().unwrap().iter().find(|connection| connection["name"] == name);
        (client, own.unwrap()["id"].as_u64().unwrap())
    }

    pub fn ctl(&self, args: &[&str]) -> Output {
        self.home.command().arg("ctl").args(args).env("TAMIS_API", &self.router.api).output().unwrap()
    }
}

#[derive(Clone)]
pub struct Http {
    agent: Agent,
    base: String,
    headers: Vec<(&'static str, String)>,
}

impl Http {
    pub fn with_header(&self, name: &'static str, value: &str) -> Self {
        let mut http = self.clone();
        http.headers.push((name, value.to_owned()));
        http
    }

    pub fn with_token(&self, token: &str) -> Self {
        self.with_header("authorization", &format!("Bearer {token}"))
    }

    pub fn open(&self, method: &str, route: &str, body: &str) -> Response<Body> {
        let mut request = Request::builder().method(method).uri(format!("{}{route}", self.base));
        for (name, value) in &self.headers {
            request = request.header(*name, value);
        }
        if !self.headers.iter().any(|(name, _)| *name == "content-type") {
            request = request.header("content-type", "application/json");
        }
        self.agent.run(request.body(body).unwrap()).unwrap()
    }

    pub fn send(&self, method: &str, route: &str, body: impl ToString) -> Answer {
        let (head, mut body) = self.open(method, route, &body.to_string()).into_parts();
        Answer { status: head.status.as_u16(), headers: head.headers, text: body.read_to_string().unwrap() }
    }

    pub fn get(&self, route: &str) -> Answer {
        self.send("GET", route, "")
    }

    pub fn delete(&self, route: &str) -> Answer {
        self.send("DELETE", route, "")
    }

    /// Publishes a `quote` at each price.
    pub fn publish(&self, symbol: &str, prices: &[i64]) {
        let events: Value = prices.iter().map(|price| json!({ "symbol": symbol, "price": price })).collect();
        assert_eq!(self.send("POST", "/v1/events/quote", events).ok()["published"], prices.len());
    }

    pub fn stream(&self, route: &str) -> Stream {
        let response = self.open("GET", route, "");
        assert_eq!(response.headers()["content-type"], "text/event-stream");
        Stream(BufReader::new(response.into_body().into_reader()).lines())
    }

    pub fn await_link(&self, state: &str) -> Value {
        let link = || Some(self.get("/v1/links").ok()[0].clone()).filter(|link| link["state"] == state);
        eventually(&format!("the link is {state}"), link)
    }

    /// Why the first link is down, once it has been tried.
    pub fn await_link_problem(&self) -> String {
        eventually("the link fails", || Some(self.get("/v1/links").ok()[0]["problem"].as_str()?.to_owned()))
    }
}

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
}

impl Answer {
    #[track_caller]
    pub fn is(&self, status: u16) -> Value {
        assert_eq!(self.status, status, "{}", self.text);
        serde_json::from_str(&self.text).unwrap_or_default()
    }

    #[track_caller]
    pub fn ok(&self) -> Value {
        self.is(200)
    }

    /// Asserts that it is a problem of this status, whose detail has these words.
    #[track_caller]
    pub fn refuses(&self, status: u16, words: &str) {
        let problem = self.is(status);
        assert_eq!(self.headers["content-type"], "application/problem+json");
        assert_eq!(problem["status"], status);
        assert_has(problem["detail"].as_str().unwrap(), words);
    }
}

/// Server-sent messages, without the keep-alives.
pub struct Stream(Lines<BufReader<BodyReader<'static>>>);

impl Iterator for Stream {
    type Item = String;

    fn next(&mut self) -> Option<String> {
        let lines: Vec<_> = self.0.by_ref().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
        if lines == [":"] { self.next() } else { (!lines.is_empty()).then(|| lines.join("\n")) }
    }
}

#[track_caller]
pub fn assert_has(text: impl AsRef<str>, words: &str) {
    assert!(text.as_ref().contains(words), "no `{words}` in: {}", text.as_ref());
}

/// Publishes an event for each symbol, of a type with the fields of `quote`.
pub fn publish(client: &mut Client, type_name: &str, symbols: &[&str]) -> Result<(), Error> {
    let publication = client.advertise(schema(type_name))?;
    let mut builder = EventBuilder::new(publication.schema().clone());
    for &symbol in symbols {
        builder.clear();
        client.publish(
            &publication,
            builder.put("symbol", symbol).unwrap().put("price", 1).unwrap().finish().unwrap(),
        )?;
    }
    client.sync()
}

/// The symbol of the next event.
#[track_caller]
pub fn next_symbol(client: &mut Client) -> String {
    loop {
        match client.recv_timeout(PATIENCE).unwrap().expect("an event") {
            Message::Event(delivery) => {
                let Some(tamis_wire::Value::Str(symbol)) = delivery.event().field("symbol") else { panic!() };
                return symbol.to_owned();
            }
            Message::Active(_) => {}
            _ => panic!("something other than an event came"),
        }
    }
}

/// Why the router ended the connection.
#[track_caller]
pub fn ending(client: &mut Client) -> Error {
    client.recv_timeout(PATIENCE).map(drop).expect_err("the connection's end")
}
