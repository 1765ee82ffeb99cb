//! `decode`, `replay`, `report`, `record` and `feed`, run as a user runs them.

mod decode;
mod feed;
mod handlers;
mod numbers;
mod real_data;
mod record;
mod replay;
mod replay_setup;
mod wireshark;

use std::fs;
use std::io::{BufRead, BufReader, Read};
use std::path::PathBuf;
use std::process::{Child, ChildStderr, Command, Stdio};

use rustix::process::Signal;
use serde_json::Value;
use tamis_client::{Client, Message, Params};
use tamis_kit::process::{PATIENCE, Router};
use tempfile::TempDir;

const TAMIS: &str = env!("CARGO_BIN_EXE_tamis");

/// A directory in which commands run.
struct Desk(TempDir);

impl Desk {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn with(name: &str, bytes: &[u8]) -> Self {
        let desk = Self::new();
        desk.write(name, bytes);
        desk
    }

    fn write(&self, name: &str, bytes: &[u8]) {
        fs::write(self.0.path().join(name), bytes).unwrap();
    }

    fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.0.path().join(name)).unwrap()
    }

    fn text(&self, name: &str) -> String {
        String::from_utf8(self.read(name)).unwrap()
    }

    /// Starts a program with the words of `line`, and then `more` as they are.
    fn start_program(&self, program: &str, line: &str, more: &[&str]) -> Running {
        let (file, out) = tempfile::NamedTempFile::new_in(&self.0).unwrap().keep().unwrap();
        let mut command = if program == TAMIS { tamis_kit::process::tamis() } else { Command::new(program) };
        command.args(line.split_whitespace()).args(more).current_dir(&self.0);
        let spawned = command.stdin(Stdio::piped()).stdout(file).stderr(Stdio::piped()).spawn();
        let mut child = spawned.unwrap_or_else(|error| panic!("`{program}` must be installed: {error}"));
        Running { stderr: BufReader::new(child.stderr.take().unwrap()), child, out }
    }

    fn start(&self, line: &str) -> Running {
        self.start_program(TAMIS, line, &[])
    }

    fn run(&self, line: &str, more: &[&str]) -> Finished {
        self.start_program(TAMIS, line, more).finish()
    }
}

/// A process, which ends when this is dropped.
struct Running {
    child: Child,
    stderr: BufReader<ChildStderr>,
    out: PathBuf,
}

impl Running {
    /// Waits for a line of standard error that has these words.
    fn says(&mut self, words: &str) -> String {
        let mut said = vec![];
        for line in self.stderr.by_ref().lines().map(Result::unwrap) {
            if line.contains(words) {
                return line;
            }
            said.push(line);
        }
        panic!("it ended without saying `{words}`: {said:?}");
    }

    /// Its standard output so far.
    fn printed(&self) -> String {
        fs::read_to_string(&self.out).unwrap()
    }

    fn signal(&self, signal: Signal) {
        tamis_kit::process::send_signal(&self.child, signal);
    }

    fn finish(mut self) -> Finished {
        drop(self.child.stdin.take());
        let stderr = std::io::read_to_string(&mut self.stderr).unwrap();
        let status = self.child.wait().unwrap().code();
        Finished { status, stdout: self.printed(), stderr }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}

#[derive(Debug)]
struct Finished {
    status: Option<i32>,
    stdout: String,
    stderr: String,
}

impl Finished {
    #[track_caller]
    fn exits(self, status: i32) -> Self {
        assert_eq!(self.status, Some(status), "{}", self.stderr);
        self
    }

    #[track_caller]
    fn says(self, words: &str) -> Self {
        assert!(self.stderr.contains(words), "no `{words}` in: {}", self.stderr);
        self
    }

    fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap()
    }

    fn objects(&self) -> Vec<Value> {
        self.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

fn watch_orders(router: &Router) -> Client {
    let mut client = router.client();
    client.subscribe("itch.add_order", "", Params::new()).unwrap();
    client
}

/// The next orders' numbers, with a gap of `n` as `-n`.
fn next_orders(client: &mut Client, count: usize) -> Vec<i64> {
    let mut next = || match client.recv_timeout(PATIENCE).unwrap().expect("no order came") {
        Message::Event(delivery) => match delivery.event().field("order_ref") {
            Some(tamis_client::Value::UInt(order)) => Some(order.cast_signed()),
            other => panic!("{other:?}"),
        },
        Message::Gap(gap) => Some(-gap.count.unwrap().cast_signed()),
        _ => None,
    };
    std::iter::repeat_with(&mut next).flatten().take(count).collect()
}
