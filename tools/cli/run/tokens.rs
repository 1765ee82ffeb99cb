//! The tokens file, and tokens from the environment. No error here quotes a secret.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail, ensure};
use serde::Deserialize;
use serde_json::Value;
use tamis_controlplane::access::{Access, Grant, Quotas, Secret};
use tamis_files::Version;
use tamis_wire::Schema;
use tamis_wire::filter::{DEFAULT_NESTING, check_syntax};

use super::settings::beside;

/// The newest format of the tokens file. Version 1 has no quotas, `history` or `revoke_old_secrets`.
const VERSION: u64 = 2;
const ADMIN_VARIABLE: &str = "TAMIS_ADMIN_TOKEN";
const PEER_VARIABLE: &str = "TAMIS_PEER_TOKEN";
const MIN_SECRET_CHARS: usize = 16;

#[derive(Deserialize, Default)]
#[serde(default, deny_unknown_fields)]
struct TokensFile {
    #[serde(rename = "version")]
    _version: Version<VERSION>,
    token: Vec<Entry>,
}

#[derive(Deserialize, Default)]
#[serde(default, deny_unknown_fields)]
struct Entry {
    name: String,
    /// Any value, since the parser's complaint about one of another kind would quote it.
    secret: Option<Value>,
    secret_file: Option<PathBuf>,
    secret_env: Option<String>,
    revoke_old_secrets: bool,
    publish: Vec<String>,
    subscribe: Vec<String>,
    filter: Option<String>,
    declare: bool,
    block: bool,
    history: bool,
    peer: bool,
    read: bool,
    administer: bool,
    max_connections: Option<u64>,
    max_subscriptions: Option<u64>,
    max_memory_bytes: Option<u64>,
    max_events_per_second: Option<u64>,
}

/// The tokens to accept, and the one to show to peers.
pub fn load(
    tokens_file: Option<&Path>,
    peer_token_file: Option<&Path>,
) -> anyhow::Result<(Access, Option<Secret>)> {
    let mut tokens = tokens_file.map(read).transpose()?;
    if let Some(secret) = from_variable(ADMIN_VARIABLE)? {
        tokens
            .get_or_insert_default()
            .push((secret, Grant { name: "admin".to_owned(), ..Grant::everything() }));
    }
    let (mut names, mut secrets) = (HashSet::new(), HashSet::new());
    for (Secret(secret), Grant { name, .. }) in tokens.iter().flatten() {
        ensure!(names.insert(name), "two tokens are named {name:?}");
        ensure!(secrets.insert(secret), "token {name:?} has the same secret as another");
    }
    let peer_token = match peer_token_file {
        Some(path) => Some(from_file(path)?),
        None => from_variable(PEER_VARIABLE)?,
    };
    Ok((tokens.map(Access::tokens).unwrap_or_default(), peer_token))
}

/// The files in which a tokens file keeps its secrets, or none if it cannot be read.
pub fn secret_files(path: &Path) -> Vec<PathBuf> {
    let entries = tamis_files::read_toml::<TokensFile, VERSION>(path).unwrap_or_default().token;
    entries.into_iter().filter_map(|entry| Some(beside(path, &entry.secret_file?))).collect()
}

fn read(path: &Path) -> anyhow::Result<Vec<(Secret, Grant)>> {
    // The error's further lines show the text at fault.
    let first_line =
        |error: tamis_files::FileError| anyhow!("{}", error.to_string().lines().next().unwrap_or_default());
    let file = tamis_files::read_toml::<TokensFile, VERSION>(path).map_err(first_line)?;
    let token = |(nth, entry): (usize, Entry)| {
        let place = format!("{}: token {nth}, {:?}", path.display(), entry.name);
        entry.secret(path).and_then(|secret| Ok((secret, entry.grant()?))).context(place)
    };
    (1..).zip(file.token).map(token).collect()
}

impl Entry {
    fn secret(&self, tokens_file: &Path) -> anyhow::Result<Secret> {
        match (&self.secret, &self.secret_file, &self.secret_env) {
            (Some(value), None, None) => checked(value.as_str().context("put its `secret` in quotes")?),
            (None, Some(path), None) => from_file(&beside(tokens_file, path)),
            (None, None, Some(name)) => {
                from_variable(name)?.context("its `secret_env` names no variable that is set")
            }
            _ => bail!("give it exactly one of `secret`, `secret_file` and `secret_env`"),
        }
    }

    fn grant(self) -> anyhow::Result<Grant> {
        let Self { max_connections, max_subscriptions, max_memory_bytes, max_events_per_second, .. } = self;
        let quotas = Quotas { max_connections, max_subscriptions, max_memory_bytes, max_events_per_second };
        let Self {
            name,
            publish,
            subscribe,
            filter,
            declare,
            block,
            history,
            peer,
            read,
            administer,
            revoke_old_secrets,
            ..
        } = self;
        ensure!(!name.is_empty(), "give it a `name`");
        ensure!(
            !(peer && publish.is_empty() && subscribe.is_empty()),
            "its link would carry nothing: beside `peer`, give it types to `publish` or `subscribe` to"
        );
        for pattern in publish.iter().chain(&subscribe).filter(|&pattern| pattern != "*") {
            Schema::check_name(pattern.strip_suffix('*').unwrap_or(pattern))?;
        }
        if let Some(filter) = &filter {
            check_syntax(filter, DEFAULT_NESTING).context("its filter")?;
        }
        Ok(Grant {
            name,
            publish,
            subscribe,
            filter,
            declare,
            block,
            history,
            peer,
            read,
            administer,
            quotas,
            revoke_old_secrets,
        })
    }
}

fn from_file(path: &Path) -> anyhow::Result<Secret> {
    let secret = std::fs::read_to_string(path).map_err(Into::into).and_then(|text| checked(&text));
    secret.with_context(|| path.display().to_string())
}

fn from_variable(name: &str) -> anyhow::Result<Option<Secret>> {
    std::env::var_os(name).map(|text| checked(&text.to_string_lossy()).context(name.to_owned())).transpose()
}

fn checked(text: &str) -> anyhow::Result<Secret> {
    let text = text.trim();
    ensure!(
        text.len() >= MIN_SECRET_CHARS && text.bytes().all(|byte| byte.is_ascii_graphic()),
        "a secret is at least {MIN_SECRET_CHARS} ASCII characters, without spaces; `tamis ctl token` makes one"
    );
    Ok(Secret(text.to_owned()))
}
