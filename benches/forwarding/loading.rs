//! A router's memory while `tamis sub --filters` loads subscriptions, all on one connection and as fast as it can.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use anyhow::{Context, ensure};
use tamis_client::Client;
use tamis_load::Workload;
use tamis_load::process::Server;

use crate::Args;

/// The most that the router's process has had, once all of a workload's subscriptions are in force.
pub fn peak_bytes(workload: &Workload, args: &Args) -> anyhow::Result<u64> {
    let (schema, file) = (workload.schema(), tempfile::NamedTempFile::new()?);
    fs::write(&file, String::from_iter(workload.subscriptions().map(|it| it.filter(schema) + "\n")))?;
    let router = Server::tamis(&args.tamis, &args.router_arguments(&["--set", "history.bytes=0"]))?;
    Client::connect(&router.address)?.advertise(schema.clone())?;
    let mut command = Command::new(&args.tamis);
    command.args(["sub", schema.name(), "--router", &router.address, "--filters"]).arg(file.path());
    let mut subscriber = command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn()?;
    let said = BufReader::new(subscriber.stderr.take().context("it has no standard error")?).lines().next();
    let bytes = router.peak_memory_bytes();
    subscriber.kill()?;
    subscriber.wait()?;
    let said = said.transpose()?.unwrap_or_default();
    ensure!(said.starts_with("subscribed"), "`tamis sub` said: {said}");
    bytes
}
