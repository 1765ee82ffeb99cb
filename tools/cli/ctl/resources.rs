//! Types, connections, subscriptions, links and tuning.

use std::path::PathBuf;

use anyhow::bail;
use clap::Subcommand;
use serde_json::{Map, Value, json};
use tamis_wire::Schema;
use ureq::http::Method;

use super::http::{Api, escaped};
use super::show::{Show, text};
use super::{Params, assignment};

#[derive(Subcommand)]
pub enum Types {
    /// Every type (the default)
    List,
    /// One type's fields
    Show { name: String },
    /// Declare or grow the types in a schema file
    Add { file: PathBuf },
    /// Make the types as a schema file has them, on every router: widen, rename, drop and add fields
    ///
    /// A field keeps its values if it keeps its name, if a new one stands in its place, or if --rename says so. Running
    /// publishers, history and current values go on. A subscription whose filter no longer fits is ended, and told why.
    Replace {
        file: PathBuf,
        /// The field OLD becomes NEW, wherever that stands
        #[arg(long, value_name = "OLD=NEW", value_parser = renaming)]
        rename: Vec<(String, String)>,
        /// Start afresh, without the history and the values so far, and end the types' publishers and subscriptions
        #[arg(long, conflicts_with = "rename")]
        discard: bool,
    },
    /// Remove a type that nothing uses
    Remove { name: String },
}

fn renaming(text: &str) -> Result<(String, String), &'static str> {
    let (old, new) = text.split_once('=').ok_or("it has no `=` between the old name and the new one")?;
    Ok((old.to_owned(), new.to_owned()))
}

impl Types {
    pub fn run(self, api: &Api, show: Show) -> anyhow::Result<()> {
        let list = |pages: &mut dyn Iterator<Item = anyhow::Result<Vec<Value>>>| {
            let names = |fields: &Value| items(fields).iter().map(|field| field["name"].clone()).collect();
            show.list(
                "name publishers interests fields",
                pages.map(|page| Ok(abridged(page?, "fields", show, names))),
            )
        };
        match self {
            Self::List => list(&mut api.pages("/v1/types?")),
            Self::Show { name } => match api.get(&format!("/v1/types/{}", escaped(&name)))? {
                found if show.json => show.object(&found),
                found if found["key"].is_null() => {
                    show.list("name type optional", [Ok(items(&found["fields"]))])
                }
                found => {
                    show.list("name type optional", [Ok(items(&found["fields"]))])?;
                    show.object(
                        &json!({ "key": found["key"], "expire": found["expire"], "keys": found["keys"] }),
                    )
                }
            },
            Self::Add { file } => {
                let schemas = tamis_files::read_schemas(&file)?;
                let added = schemas.iter().map(|schema| api.send(Method::POST, "/v1/types", schema));
                list(&mut [added.collect()].into_iter())
            }
            Self::Replace { file, rename, discard } => {
                let renames: String = rename
                    .iter()
                    .map(|(old, new)| format!("&rename.{}={}", escaped(old), escaped(new)))
                    .collect();
                let replace = |schema: &Schema| {
                    let path = format!(
                        "/v1/types/{}?replace=true&discard={discard}{renames}",
                        escaped(schema.name())
                    );
                    let replaced = api.send(Method::PUT, &path, schema)?;
                    items(&replaced["changes"])
                        .iter()
                        .for_each(|change| say!("`{}`: {}", schema.name(), text(change)));
                    Ok(replaced)
                };
                list(&mut [tamis_files::read_schemas(&file)?.iter().map(replace).collect()].into_iter())
            }
            Self::Remove { name } => remove(api, show, &format!("/v1/types/{}", escaped(&name))),
        }
    }
}

#[derive(Subcommand)]
pub enum Connections {
    /// Every connection (the default)
    List {
        /// Only those that have bytes queued or have lost events, the worst first
        #[arg(long)]
        lagging: bool,
        /// Only those whose filters have cost work beyond the index, the most first
        #[arg(long, conflicts_with = "lagging")]
        costly: bool,
    },
    /// One connection, with all its counters
    Show { id: u64 },
    /// Change what happens when a client falls behind
    Set {
        id: u64,
        /// drop, disconnect, block or conflate:FIELD
        #[arg(long, value_name = "POLICY")]
        on_slow: String,
    },
    /// End a connection
    Remove { id: u64 },
}

impl Connections {
    pub fn run(self, api: &Api, show: Show) -> anyhow::Result<()> {
        let route = |id| format!("/v1/connections/{id}");
        match self {
            Self::List { costly: true, .. } => show.list(
                "id name address token subscriptions residual_work events_deferred untested_bytes memory_bytes",
                api.pages("/v1/connections?costly=true&"),
            ),
            Self::List { lagging, .. } => show.list(
                "id name address transport token on_slow subscriptions events_in events_out events_dropped queued_bytes",
                api.pages(&format!("/v1/connections?lagging={lagging}&")),
            ),
            Self::Show { id } => show.object(&api.get(&route(id))?),
            Self::Set { id, on_slow } => show.object(&api.send(Method::PATCH, &route(id), &json!({ "on_slow": on_slow }))?),
            Self::Remove { id } => remove(api, show, &route(id)),
        }
    }
}

#[derive(Subcommand)]
pub enum Subscriptions {
    /// Every subscription (the default)
    List {
        /// Only this connection's
        #[arg(long, value_name = "ID")]
        connection: Option<u64>,
        /// Only those with this text in their type, filter or parameters
        #[arg(long, value_name = "TEXT")]
        search: Option<String>,
    },
    /// One subscription
    Show { connection: u64, id: u64 },
    /// Change a subscription's filter or parameters
    Set {
        connection: u64,
        id: u64,
        filter: Option<String>,
        #[command(flatten)]
        params: Params,
    },
    /// End a subscription
    Remove { connection: u64, id: u64 },
}

impl Subscriptions {
    pub fn run(self, api: &Api, show: Show) -> anyhow::Result<()> {
        let route = |connection, id| format!("/v1/subscriptions/{connection}/{id}");
        match self {
            Self::List { connection, search } => {
                let only = connection.map(|id| format!("connection={id}&")).unwrap_or_default();
                let search = search.map(|text| format!("search={}&", escaped(&text))).unwrap_or_default();
                show.list(
                    "connection id type waiting filter params",
                    api.pages(&format!("/v1/subscriptions?{only}{search}")),
                )
            }
            Self::Show { connection, id } => show.object(&api.get(&route(connection, id))?),
            Self::Set { connection, id, filter, params } => {
                let change = json!({ "filter": filter, "params": params.into_json() });
                let mut changed = api.send(Method::PATCH, &route(connection, id), &change)?;
                warn(&changed);
                if let Some(members) = changed.as_object_mut().filter(|_| !show.json) {
                    members.remove("warnings");
                }
                show.object(&changed)
            }
            Self::Remove { connection, id } => remove(api, show, &route(connection, id)),
        }
    }
}

/// Prints an answer's warnings on standard error.
pub fn warn(answer: &Value) {
    for warning in items(&answer["warnings"]) {
        let lines = warning.as_str().unwrap_or_default().lines().map(|line| text(&line.into()));
        say!("warning: {}", Vec::from_iter(lines).join("\n"));
    }
}

#[derive(Subcommand)]
pub enum Links {
    /// Every link (the default)
    List,
    /// Start dialling another router's --listen address
    Add { peer: String },
    /// End a link, and stop dialling its peer
    Remove { peer: String },
}

impl Links {
    pub fn run(self, api: &Api, show: Show) -> anyhow::Result<()> {
        let columns = "peer name state events_in events_unwanted events_out events_dropped problem conflicts";
        match self {
            Self::List => show.list(columns, [Ok(items(&api.get("/v1/links")?))]),
            Self::Add { peer } => match api.send(Method::POST, "/v1/links", &json!({ "peer": peer }))? {
                link if show.json => show.object(&link),
                _ => show.value("", &format!("dialling {peer}").into()),
            },
            Self::Remove { peer } => remove(api, show, &format!("/v1/links/{}", escaped(&peer))),
        }
    }
}

pub fn network(api: &Api, show: Show) -> anyhow::Result<()> {
    let routers = items(&api.get("/v1/network")?);
    let named = |link: &Value| {
        let far =
            routers.iter().find(|router| router["id"] == link[0]).map_or(&link[0], |router| &router["name"]);
        format!("{} ({})", far.as_str().unwrap_or_default(), link[1].as_str().unwrap_or_default())
    };
    let rows = abridged(routers.clone(), "links", show, |links| items(links).iter().map(named).collect());
    show.list("name here links", [Ok(rows)])
}

#[derive(Subcommand)]
pub enum Tuning {
    /// Every key, with its meaning (the default)
    List,
    /// One key's value
    Get { key: String },
    /// Change keys, all or none
    Set {
        #[arg(required = true, value_name = "KEY=VALUE", value_parser = assignment)]
        changes: Vec<(String, Value)>,
    },
    /// Return keys to their configured values
    Reset {
        #[arg(required = true, value_name = "KEY")]
        keys: Vec<String>,
    },
}

impl Tuning {
    pub fn run(self, api: &Api, show: Show) -> anyhow::Result<()> {
        let patch = |mut changes: Map<String, Value>| {
            let all = api.send(Method::PATCH, "/v1/tuning", &changes)?;
            changes.iter_mut().for_each(|(key, value)| *value = all[key].clone());
            show.object(&changes.into())
        };
        match self {
            Self::List if show.json => show.object(&api.get("/v1/tuning")?),
            Self::List => show.list("key value default help", [Ok(items(&api.get("/v1/tuning/keys")?))]),
            Self::Get { key } => match api.get("/v1/tuning")?.get(&key) {
                Some(value) => show.value(&key, value),
                None => bail!("{key:?} is no tuning key: `tamis ctl tuning` lists them"),
            },
            Self::Set { changes } => patch(changes.into_iter().collect()),
            Self::Reset { keys } => patch(keys.into_iter().map(|key| (key, Value::Null)).collect()),
        }
    }
}

fn remove(api: &Api, show: Show, route: &str) -> anyhow::Result<()> {
    api.delete(route)?;
    show.value("status", &"removed".into())
}

pub fn items(list: &Value) -> Vec<Value> {
    list.as_array().cloned().unwrap_or_default()
}

/// For a table, replaces one member of each row with a short form.
fn abridged(mut rows: Vec<Value>, member: &str, show: Show, shorten: impl Fn(&Value) -> Value) -> Vec<Value> {
    for value in rows.iter_mut().filter(|_| !show.json).filter_map(|row| row.get_mut(member)) {
        *value = shorten(value);
    }
    rows
}
