//! Checks a host against a router's configuration, and says what to change. It starts nothing and changes nothing.

mod card;
mod cores;
mod kernel;

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::Serialize;

use crate::Config;

/// A certificate should be renewed at least so long before it expires.
const RENEWAL: Duration = Duration::from_secs(14 * DAY_SECONDS);
const DAY_SECONDS: u64 = 86_400;

/// How much a finding matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Grade {
    /// Nothing to change.
    Ok,
    /// The router will run, but worse than it could or at some risk.
    Warning,
    /// It will not start.
    Problem,
}

/// The result of one check.
#[derive(Debug, Serialize)]
pub struct Finding {
    /// How much it matters.
    pub grade: Grade,
    /// What was checked.
    pub subject: &'static str,
    /// What was found, and what to change.
    pub detail: String,
}

impl Finding {
    fn ok(subject: &'static str, detail: impl ToString) -> Self {
        Self { grade: Grade::Ok, subject, detail: detail.to_string() }
    }

    fn warning(subject: &'static str, detail: impl ToString) -> Self {
        Self { grade: Grade::Warning, ..Self::ok(subject, detail) }
    }

    /// Something that stops the start.
    pub fn problem(subject: &'static str, detail: impl ToString) -> Self {
        Self { grade: Grade::Problem, ..Self::ok(subject, detail) }
    }
}

/// The findings for this process's own user and limits.
pub fn examine(config: &Config) -> Vec<Finding> {
    let settings = match config.clone().check() {
        Ok(_) => Finding::ok("settings", "they are valid"),
        Err(error) => Finding::problem("settings", error),
    };
    let mut findings = vec![settings];
    findings.extend(kernel::examine(config));
    findings.extend(cores::examine(&config.cores));
    findings.extend(card::examine(config));
    findings.extend(config.tls.expiry.map(certificate));
    findings
}

/// `expiry` is in seconds since 1970.
fn certificate(expiry: i64) -> Finding {
    let expiry = UNIX_EPOCH + Duration::from_secs(expiry.try_into().unwrap_or(0));
    let left = expiry.duration_since(SystemTime::now()).unwrap_or_default();
    let days = left.as_secs() / DAY_SECONDS;
    if left < RENEWAL {
        Finding::warning(
            "certificate",
            format!("it expires in under {} days: renew it, and reload", days + 1),
        )
    } else {
        Finding::ok("certificate", format!("it is valid for {days} more days"))
    }
}

/// The text of a file of `/proc` or `/sys`, if this kernel has it.
fn setting(path: &str) -> Option<String> {
    std::fs::read_to_string(path).ok().map(|text| text.trim().to_owned())
}
