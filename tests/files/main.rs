//! `tamis pub`, `sub` and `schema infer` as processes, against a router that is one too.

mod publishing;
mod real_data;
mod subscribing;

use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};

use serde_json::Value;
use tamis_kit::process::{PATIENCE, Router, tamis};
use tempfile::TempDir;

/// A `tamis` process, which is ended when this is dropped.
struct Running {
    child: Child,
    stdout: Receiver<String>,
    stderr: Receiver<String>,
}

#[derive(Debug)]
struct Finished {
    status: Option<i32>,
    stdout: Vec<String>,
    stderr: String,
}

fn lines_of(stream: impl Read + Send + 'static) -> Receiver<String> {
    let (sender, lines) = channel();
    std::thread::spawn(move || {
        BufReader::new(stream).lines().map_while(Result::ok).try_for_each(|line| sender.send(line))
    });
    lines
}

#[track_caller]
fn next(lines: &Receiver<String>) -> Option<String> {
    let line = lines.recv_timeout(PATIENCE);
    assert_ne!(line, Err(RecvTimeoutError::Timeout));
    line.ok()
}

impl Running {
    fn start(command: &mut Command) -> Self {
        let mut child = command.spawn().unwrap();
        let (stdout, stderr) =
            (lines_of(child.stdout.take().unwrap()), lines_of(child.stderr.take().unwrap()));
        Self { child, stdout, stderr }
    }

    fn write(&mut self, text: &str) {
        self.child.stdin.as_mut().unwrap().write_all(text.as_bytes()).unwrap();
    }

    #[track_caller]
    fn line(&self) -> String {
        next(&self.stdout).unwrap_or_else(|| panic!("it ended with {:?}", Vec::from_iter(&self.stderr)))
    }

    #[track_caller]
    fn says(self, start: &str) -> Self {
        let line = next(&self.stderr).unwrap_or_default();
        assert!(line.starts_with(start), "{line:?} does not start with {start:?}");
        self
    }

    #[track_caller]
    fn finish(mut self) -> Finished {
        drop(self.child.stdin.take());
        let stdout = std::iter::from_fn(|| next(&self.stdout)).collect();
        let stderr = Vec::from_iter(&self.stderr).join("\n");
        Finished { status: self.child.wait().unwrap().code(), stdout, stderr }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).ok();
    }
}

impl Finished {
    #[track_caller]
    fn is(self, status: i32, parts: &[&str]) -> Self {
        assert!(
            self.status == Some(status) && parts.iter().all(|part| self.stderr.contains(part)),
            "{self:?}"
        );
        self
    }

    #[track_caller]
    fn events(self) -> Vec<Value> {
        self.is(0, &[]).stdout.iter().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

/// A router, and a folder in which its clients run.
struct Site {
    router: Option<Router>,
    address: String,
    folder: TempDir,
}

impl Site {
    fn new() -> Self {
        Self::with(&[])
    }

    fn with(flags: &[&str]) -> Self {
        let router = Router::start(flags);
        Self { address: router.address.clone(), router: Some(router), folder: TempDir::new().unwrap() }
    }

    fn save(&self, name: &str, text: &str) {
        std::fs::write(self.folder.path().join(name), text).unwrap();
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = tamis();
        command.args(arguments).env("TAMIS_ROUTER", &self.address).current_dir(&self.folder);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    fn start(&self, arguments: &[&str]) -> Running {
        Running::start(&mut self.command(arguments))
    }

    #[track_caller]
    fn run(&self, arguments: &[&str]) -> Finished {
        self.start(arguments).finish()
    }

    /// Publishes `text` as a file of type `t`.
    #[track_caller]
    fn publish(&self, text: &str, flags: &[&str]) -> Finished {
        self.save("rows", text);
        self.run(&[&["pub", "t", "rows"], flags].concat())
    }
}
