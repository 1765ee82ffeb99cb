//! The kernel, and the limits that it sets.

use std::path::Path;

use rustix::process::{Resource, getrlimit};
use tamis_dataplane::{IoMode, probe_uring};

use super::{Finding, setting};
use crate::{Config, host};

const MIB: u64 = 1 << 20;
/// A queue of connections this short overflows when many clients come back at once.
const SHORT_BACKLOG: u64 = 4096;

pub fn examine(config: &Config) -> Vec<Finding> {
    let findings =
        [Some(io(config)), Some(descriptors(config)), Some(memory(config)), backlog(), udp_buffers(config)];
    findings
        .into_iter()
        .flatten()
        .chain(config.history.as_deref().map(|folder| disk(folder, config)))
        .collect()
}

fn io(config: &Config) -> Finding {
    let linux = format!("Linux {}", rustix::system::uname().release().to_string_lossy());
    let has_datagrams = config.udp.is_some() || config.xdp.is_some();
    match (config.io, probe_uring(config.cores.len().max(1), has_datagrams)) {
        (IoMode::Epoll, _) => Finding::ok("kernel", format!("{linux}, and epoll as asked")),
        (_, Ok(())) => Finding::ok("kernel", format!("{linux}, with io_uring")),
        (IoMode::Uring, Err(error)) => Finding::problem("kernel", format!("{linux}: {error}")),
        (_, Err(error)) => {
            Finding::warning("kernel", format!("{linux}, so the cores will run on epoll: {error}"))
        }
    }
}

fn descriptors(config: &Config) -> Finding {
    let (most, wanted) = (getrlimit(Resource::Nofile).maximum.unwrap_or(u64::MAX), config.tuning.connections);
    if most > wanted {
        return Finding::ok("open files", format!("up to {most}, for {wanted} connections"));
    }
    let remedy = "raise `ulimit -Hn` or LimitNOFILE=, or lower `limit.connections`";
    Finding::warning(
        "open files",
        format!("up to {most}, which is too few for {wanted} connections: {remedy}"),
    )
}

fn memory(config: &Config) -> Finding {
    let (usable, limit) = (host::memory_bytes(), config.tuning.memory_bytes);
    if limit < usable {
        return Finding::ok("memory", format!("the process may use {} MiB", usable / MIB));
    }
    let risk = "so it would be killed before it refused anything: lower that";
    Finding::warning(
        "memory",
        format!(
            "the process may use {} MiB, which is no more than `limit.memory_bytes`, {risk}",
            usable / MIB
        ),
    )
}

fn sysctl_below(subject: &'static str, name: &str, least: u64, harm: &str) -> Option<Finding> {
    let value: u64 = setting(&format!("/proc/sys/{}", name.replace('.', "/")))?.parse().ok()?;
    Some(match value < least {
        true => {
            Finding::warning(subject, format!("{name} is {value}, so {harm}: run `sysctl {name}={least}`"))
        }
        false => Finding::ok(subject, format!("{name} is {value}")),
    })
}

fn backlog() -> Option<Finding> {
    sysctl_below("backlog", "net.core.somaxconn", SHORT_BACKLOG, "a crowd of clients must wait to connect")
}

fn udp_buffers(config: &Config) -> Option<Finding> {
    let window_bytes = config.tuning.udp_window * config.tuning.datagram_bytes;
    config.udp.and_then(|_| {
        sysctl_below("UDP", "net.core.rmem_max", window_bytes, "a burst of datagrams may be dropped")
    })
}

fn disk(folder: &Path, config: &Config) -> Finding {
    let space =
        folder.ancestors().chain([Path::new(".")]).find_map(|existing| rustix::fs::statvfs(existing).ok());
    let (size, wanted) =
        (space.map_or(0, |it| it.f_blocks.saturating_mul(it.f_frsize)), config.tuning.history_bytes);
    let sizes = format!("its disk holds {} MiB, and `history.bytes` is {} MiB", size / MIB, wanted / MIB);
    if wanted < size {
        Finding::ok("history", sizes)
    } else {
        Finding::warning("history", format!("{sizes}: lower that"))
    }
}
