//! A router, and a folder in which to run commands against it.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStderr, Command, Stdio};

use serde_json::Value;
use tempfile::TempDir;

use crate::process::{Router, tamis};

pub struct Site {
    pub router: Router,
    pub folder: TempDir,
}

/// What a command came to.
#[derive(Debug)]
pub struct Ran {
    pub status: Option<i32>,
    pub rows: Vec<Value>,
    pub said: String,
}

impl Site {
    pub fn start() -> Self {
        Self::at(Router::start(&["--name", "here"]))
    }

    pub fn at(router: Router) -> Self {
        Self { router, folder: TempDir::new().unwrap() }
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = tamis();
        command.args(args).args(["--router", &self.router.address]).current_dir(self.folder.path());
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub fn run(&self, args: &[&str], input: &str) -> Ran {
        let mut child = self.command(args).spawn().unwrap();
        child.stdin.take().unwrap().write_all(input.as_bytes()).ok();
        let output = child.wait_with_output().unwrap();
        Ran {
            status: output.status.code(),
            rows: rows(&output.stdout),
            said: String::from_utf8(output.stderr).unwrap(),
        }
    }

    pub fn publish(&self, type_name: &str, input: &str) {
        assert_eq!(self.run(&["pub", type_name], input).status, Some(0));
    }

    /// Starts `tamis sub` with its output in a file, and waits for its first line on standard error.
    pub fn subscribe(&self, args: &[&str], output: &str) -> (Child, BufReader<ChildStderr>) {
        let output = File::create(self.folder.path().join(output)).unwrap();
        let mut child = self.command(&[&["sub"], args].concat()).stdout(output).spawn().unwrap();
        let (mut said, mut line) = (BufReader::new(child.stderr.take().unwrap()), String::new());
        said.read_line(&mut line).unwrap();
        assert!(line.starts_with("subscribed") || line.starts_with("waiting"), "{line}");
        (child, said)
    }

    pub fn output(&self, name: &str) -> Vec<Value> {
        rows(&fs::read(self.folder.path().join(name)).unwrap())
    }
}

/// A last line that a kill has cut short is left out.
pub fn rows(bytes: &[u8]) -> Vec<Value> {
    let lines = bytes.split_inclusive(|&byte| byte == b'\n').filter(|line| line.ends_with(b"\n"));
    lines.map(|line| serde_json::from_slice(line).unwrap()).collect()
}
