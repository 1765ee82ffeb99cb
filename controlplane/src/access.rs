//! Tokens, and the rights that they carry.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use ring::digest::{SHA256, digest};
use tamis_wire::message::{Code, Refusal};

/// A token's text. It prints as nothing, so that it cannot reach a log.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(pub String);

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}

/// What is kept of a token. Looking one up reveals nothing of a token by its timing.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Fingerprint([u8; 32]);

impl Fingerprint {
    /// The fingerprint of a token's text.
    pub fn of(token: &str) -> Self {
        let mut bytes = [0; 32];
        bytes.copy_from_slice(digest(&SHA256, token.as_bytes()).as_ref());
        Self(bytes)
    }
}

/// A token as somebody has shown it. Its name is what lasts when its secret is rotated.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Shown {
    pub name: String,
    pub secret: Fingerprint,
}

/// The most that all holders of a token may use together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Quotas {
    pub max_connections: Option<u64>,
    pub max_subscriptions: Option<u64>,
    pub max_memory_bytes: Option<u64>,
    pub max_events_per_second: Option<u64>,
}

/// What the holder of a token may do. A type pattern is a name, or a prefix and then `*`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Grant {
    /// The token's name, for logs and listings.
    pub name: String,
    /// The types that it may publish.
    pub publish: Vec<String>,
    /// The types that it may subscribe to.
    pub subscribe: Vec<String>,
    /// A filter that is ANDed to each of its subscriptions.
    pub filter: Option<String>,
    /// Whether it may add and grow types.
    pub declare: bool,
    /// Whether it may hold publishers back.
    pub block: bool,
    /// Whether it may read events from before it first subscribed.
    pub history: bool,
    /// Whether it may link as a router.
    pub peer: bool,
    /// Whether it may read the API.
    pub read: bool,
    /// Whether it may change the router through the API.
    pub administer: bool,
    /// How much its holders may use.
    pub quotas: Quotas,
    /// Whether connections that were made with an earlier secret end.
    pub revoke_old_secrets: bool,
}

impl Grant {
    /// Every right: what a router without tokens gives everyone, and any router a peer that it dials.
    pub fn everything() -> Self {
        let all = vec!["*".to_owned()];
        Self {
            publish: all.clone(),
            subscribe: all,
            declare: true,
            block: true,
            history: true,
            peer: true,
            read: true,
            administer: true,
            ..Self::default()
        }
    }

    /// Whether it allows all that `other` does. Quotas do not count, as they can change under a connection.
    /// Of two filters that differ, neither is taken to allow what the other does.
    pub fn includes(&self, other: &Self) -> bool {
        let rights = |grant: &Self| {
            let Self { declare, block, history, peer, read, administer, .. } = *grant;
            [declare, block, history, peer, read || administer, administer]
        };
        covers_all(&self.publish, &other.publish)
            && covers_all(&self.subscribe, &other.subscribe)
            && (self.filter.is_none() || self.filter == other.filter)
            && rights(self).into_iter().zip(rights(other)).all(|(own, others)| own || !others)
    }

    /// Whether a link with it may do all that any link may.
    pub fn is_unrestricted_peer(&self) -> bool {
        let is_all = |patterns: &[String]| patterns.iter().any(|pattern| pattern == "*");
        is_all(&self.publish)
            && is_all(&self.subscribe)
            && self.filter.is_none()
            && self.declare
            && self.block
    }

    /// Whether it may publish this type.
    pub fn may_publish(&self, type_name: &str) -> bool {
        covers(&self.publish, type_name)
    }

    /// Whether it may subscribe to this type.
    pub fn may_subscribe(&self, type_name: &str) -> bool {
        covers(&self.subscribe, type_name)
    }

    /// Whether it may subscribe to any type whose name starts so.
    pub fn may_subscribe_under(&self, prefix: &str) -> bool {
        self.may_subscribe_all_under(prefix)
            || self.subscribe.iter().any(|pattern| pattern.starts_with(prefix))
    }

    fn may_subscribe_all_under(&self, prefix: &str) -> bool {
        self.subscribe
            .iter()
            .filter_map(|pattern| pattern.strip_suffix('*'))
            .any(|own| prefix.starts_with(own))
    }

    /// Refuses what is not `allowed`, naming the token and the right that it lacks.
    pub fn require(&self, allowed: bool, right: impl fmt::Display) -> Result<(), Refusal> {
        if allowed {
            return Ok(());
        }
        Err(Refusal::new(Code::Denied, format!("token `{}` lacks the right to {right}", self.name)))
    }
}

fn covers(patterns: &[String], name: &str) -> bool {
    patterns
        .iter()
        .any(|pattern| pattern.strip_suffix('*').map_or(pattern == name, |prefix| name.starts_with(prefix)))
}

/// No name has a `*`, so only a prefix that is at least as short covers a pattern that ends in one.
fn covers_all(patterns: &[String], others: &[String]) -> bool {
    others.iter().all(|other| covers(patterns, other))
}

/// The tokens that a router accepts.
#[derive(Clone)]
pub enum Access {
    /// It asks for none, and gives everyone this.
    Open(Arc<Grant>),
    /// It accepts only these, even if there are none.
    Tokens(HashMap<Fingerprint, Arc<Grant>>),
}

impl Default for Access {
    fn default() -> Self {
        Self::Open(Arc::new(Grant::everything()))
    }
}

impl Access {
    /// Accepts only these tokens.
    pub fn tokens(tokens: impl IntoIterator<Item = (Secret, Grant)>) -> Self {
        Self::Tokens(
            tokens.into_iter().map(|(secret, grant)| (Fingerprint::of(&secret.0), Arc::new(grant))).collect(),
        )
    }

    /// The rights now of one who has `shown` a token before, or none if it has been revoked.
    pub(crate) fn renew(&self, shown: Option<&Shown>) -> Option<&Arc<Grant>> {
        let tokens = match self {
            Self::Open(grant) => return Some(grant),
            Self::Tokens(tokens) => tokens,
        };
        let Shown { name, secret } = shown?;
        let rotated = || tokens.values().find(|grant| grant.name == *name && !grant.revoke_old_secrets);
        tokens.get(secret).filter(|grant| grant.name == *name).or_else(rotated)
    }

    /// The rights of whoever shows this token, or none.
    pub fn grant(&self, token: Option<Fingerprint>) -> Result<Arc<Grant>, Refusal> {
        let denied = |message| Refusal::new(Code::Denied, message);
        match self {
            Self::Open(grant) => Ok(grant.clone()),
            Self::Tokens(tokens) => {
                let token = token.ok_or_else(|| denied("this router needs a token"))?;
                tokens.get(&token).cloned().ok_or_else(|| denied("this router does not know that token"))
            }
        }
    }
}

#[test]
fn a_grant_includes_another_only_if_nothing_is_taken_away() {
    let types = |patterns: &[&str]| Grant {
        subscribe: patterns.iter().map(|&pattern| pattern.to_owned()).collect(),
        ..Grant::default()
    };
    let filtered = |filter: &str| Grant { filter: Some(filter.to_owned()), ..Grant::default() };
    for (wide, narrow) in [
        (types(&["*"]), types(&["a*"])),
        (types(&["a*"]), types(&["ab*", "a"])),
        (types(&["a*"]), types(&["a"])),
        (types(&["b", "a"]), types(&["a"])),
        (Grant { publish: vec!["a".to_owned()], ..Grant::default() }, Grant::default()),
        (Grant { history: true, ..Grant::default() }, Grant::default()),
        (Grant { administer: true, ..Grant::default() }, Grant { read: true, ..Grant::default() }),
        (Grant::default(), filtered("x = 1")),
    ] {
        assert!(wide.includes(&narrow) && !narrow.includes(&wide), "{wide:?} {narrow:?}");
    }
    assert!(!filtered("x = 1").includes(&filtered("x = 2")));
}
