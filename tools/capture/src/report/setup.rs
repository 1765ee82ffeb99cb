//! What a replay ran with, and how that differs between runs.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::Run;

const UNKNOWN: &str = "not recorded";

/// All that bears on a replay's figures, besides its capture and its pace.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Setup {
    /// The replayer's version.
    pub version: String,
    /// How events travelled, in words.
    pub transport: String,
    /// The part of the capture that was played, in words.
    pub span: String,
    /// How many times.
    pub loops: u32,
    /// Where events were published.
    pub router: RouterSetup,
    /// Where they were received, if that was elsewhere.
    pub subscriber_router: Option<RouterSetup>,
}

/// One router.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RouterSetup {
    /// Where it was.
    pub address: String,
    /// What it said of itself as the replay began, if it could be asked.
    pub details: Option<RouterDetails>,
}

/// What a router says of itself.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RouterDetails {
    /// Its version.
    pub version: String,
    /// The I/O mode really in use.
    pub io: String,
    /// How many cores forward events.
    pub cores: usize,
    /// Every tuning key with its value.
    pub tuning: Map<String, Value>,
}

/// A setting, with what each run recorded for it.
pub(super) struct Setting {
    pub name: String,
    pub is_tuning: bool,
    values: Vec<Option<String>>,
}

impl Setting {
    /// What a run did not record is no difference.
    pub fn differs(&self) -> bool {
        let mut known = self.values.iter().flatten();
        known.next().is_some_and(|first| known.any(|value| value != first))
    }

    pub fn cells(&self) -> impl Iterator<Item = &str> {
        self.values.iter().map(|value| value.as_deref().unwrap_or(UNKNOWN))
    }
}

/// Every setting that any of the runs recorded.
pub(super) fn settings(runs: &[(String, Run)]) -> Vec<Setting> {
    let mut settings = Vec::<Setting>::new();
    let mut places = std::collections::HashMap::new();
    for (nth, (_, run)) in runs.iter().enumerate() {
        for (name, value, is_tuning) in run.setup.iter().flat_map(Setup::entries) {
            let place = *places.entry(name.clone()).or_insert(settings.len());
            if place == settings.len() {
                settings.push(Setting { name, is_tuning, values: vec![None; runs.len()] });
            }
            settings[place].values[nth] = Some(value);
        }
    }
    settings
}

/// A name, its value, and whether it is a tuning key.
type Entry = (String, String, bool);

impl Setup {
    /// Whether every router's version and tuning are known.
    pub(super) fn is_complete(&self) -> bool {
        self.router.details.is_some() && self.subscriber_router.iter().all(|it| it.details.is_some())
    }

    fn entries(&self) -> Vec<Entry> {
        let subscriber_router = self.subscriber_router.as_ref();
        let own = [
            ("transport", self.transport.as_str()),
            ("played", &self.span),
            ("loops", &self.loops.to_string()),
            ("replayer version", &self.version),
            ("router", &self.router.address),
            ("subscriber's router", subscriber_router.map_or("the same", |it| &it.address)),
        ];
        let mut entries = Vec::from(own.map(|(name, value)| (name.to_owned(), value.to_owned(), false)));
        entries.extend(self.router.details.iter().flat_map(|it| it.entries("router", "")));
        let details = subscriber_router.and_then(|it| it.details.as_ref());
        entries.extend(details.iter().flat_map(|it| it.entries("subscriber's router", "subscriber's ")));
        entries
    }
}

impl RouterDetails {
    fn entries(&self, router: &str, key_prefix: &str) -> Vec<Entry> {
        let own =
            [("version", self.version.clone()), ("I/O", self.io.clone()), ("cores", self.cores.to_string())];
        let tuning = self.tuning.iter().map(|(key, value)| {
            let value = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
            (format!("{key_prefix}{key}"), value, true)
        });
        own.into_iter()
            .map(|(name, value)| (format!("{router} {name}"), value, false))
            .chain(tuning)
            .collect()
    }
}
