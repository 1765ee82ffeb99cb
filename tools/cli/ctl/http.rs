//! Requests to a router's API.

use std::fmt::Display;
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;
use ureq::http::{Method, Request, header};
use ureq::unversioned::resolver::DefaultResolver;
use ureq::unversioned::transport::{Connector, TcpConnector};
use ureq::{Agent, Body};

use super::https::Https;
use super::show::printable;
use crate::connect::Credentials;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Api {
    agent: Agent,
    base: String,
    token: Option<String>,
}

/// Text as one segment of a path, or one value in a query.
pub fn escaped(text: &str) -> impl Display {
    utf8_percent_encode(text, NON_ALPHANUMERIC)
}

impl Api {
    pub fn new(address: &str, credentials: &Credentials) -> anyhow::Result<Self> {
        let scheme = if credentials.tls_ca.is_some() { "https" } else { "http" };
        let (asked, host) = address.split_once("://").unwrap_or((scheme, address));
        ensure!(asked == scheme, "{address}: use https:// with --tls-ca, and http:// without");
        let config = Agent::config_builder()
            // The token goes to the router and nowhere else.
            .proxy(None)
            .max_redirects(0)
            .http_status_as_error(false)
            .timeout_connect(Some(CONNECT_TIMEOUT))
            .timeout_recv_response(Some(ANSWER_TIMEOUT));
        let base = format!("{scheme}://{}", host.trim_end_matches('/'));
        let agent = match &credentials.tls_ca {
            Some(trusted) => {
                let connector = ().chain(TcpConnector::default()).chain(Https::trusting(trusted)?);
                Agent::with_parts(config.build(), connector, DefaultResolver::default())
            }
            None => config.build().into(),
        };
        Ok(Self { agent, base, token: credentials.token()? })
    }

    pub fn get(&self, route: &str) -> anyhow::Result<Value> {
        self.json(self.open(Method::GET, route, &[])?)
    }

    pub fn text(&self, route: &str) -> anyhow::Result<String> {
        Ok(self.open(Method::GET, route, &[])?.read_to_string()?)
    }

    pub fn send(&self, method: Method, route: &str, body: &impl serde::Serialize) -> anyhow::Result<Value> {
        self.json(self.open(method, route, &serde_json::to_vec(body)?)?)
    }

    pub fn delete(&self, route: &str) -> anyhow::Result<()> {
        self.open(Method::DELETE, route, &[]).map(drop)
    }

    /// The items of each page of a list. The route's query is empty, or ends in `&`.
    pub fn pages(&self, route: &str) -> impl Iterator<Item = anyhow::Result<Vec<Value>>> {
        let mut from = Some(String::new());
        std::iter::from_fn(move || {
            let page = self.get(&format!("{route}limit=1000{}", from.take()?));
            Some(page.and_then(|mut page| {
                from = page["next"].as_str().map(|next| format!("&from={}", escaped(next)));
                Ok(serde_json::from_value(page["items"].take())?)
            }))
        })
    }

    /// The body of a successful response. A problem becomes an error.
    pub fn open(&self, method: Method, route: &str, json: &[u8]) -> anyhow::Result<Body> {
        let mut request = Request::builder().method(method).uri(format!("{}{route}", self.base));
        if let Some(token) = &self.token {
            request = request.header(header::AUTHORIZATION, format!("Bearer {token}"));
        }
        let request = request.header(header::CONTENT_TYPE, "application/json").body(json);
        let response =
            self.agent.run(request.context("the address or the token is malformed")?).map_err(|error| {
                anyhow!("no API answers at {}: {error}. Check --api, and --tls-ca if it uses TLS", self.base)
            })?;
        let status = response.status();
        if status.is_success() {
            return Ok(response.into_body());
        }
        let problem = self.json(response.into_body()).with_context(|| status.to_string())?;
        let lines: Vec<_> =
            problem["detail"].as_str().unwrap_or(status.as_str()).lines().map(printable).collect();
        let hint = if status == 401 { ": give one in TAMIS_TOKEN or --token-file" } else { "" };
        bail!("{}{hint}", lines.join("\n"))
    }

    pub fn json(&self, body: Body) -> anyhow::Result<Value> {
        let answer = serde_json::from_reader(std::io::BufReader::new(body.into_reader()));
        answer.with_context(|| format!("{} did not answer as a router does", self.base))
    }
}
