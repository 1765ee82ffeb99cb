//! The `tamis` command. Results go to standard output, and everything else to standard error.

#![forbid(unsafe_code)]

/// A line on standard error. It is one write, so that two commands' lines do not mix on a terminal, and
/// unlike `eprintln!` it does not panic at a closed pipe or a full disk.
macro_rules! say {
    ($($line:tt)*) => {
        drop(std::io::Write::write_all(&mut std::io::stderr(), (format!($($line)*) + "\n").as_bytes()))
    };
}

mod bench;
mod capture;
mod connect;
mod ctl;
mod events;
mod manual;
mod paid;
mod run;

use std::io;
use std::process::ExitCode;

use clap::Parser;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A content-based router: typed events in, SQL filters out
#[derive(Parser)]
#[command(name = "tamis", version)]
enum Command {
    /// Run a router
    Run(Box<run::Args>),
    Doctor(Box<run::Doctor>),
    #[command(flatten)]
    Events(events::Command),
    #[command(flatten)]
    Capture(capture::Command),
    #[command(flatten)]
    Bench(bench::Command),
    #[command(flatten)]
    Ctl(ctl::Command),
    Audit(paid::AuditArgs),
    #[command(flatten)]
    Manual(manual::Command),
}

/// How a command that ran to its end went.
pub enum Outcome {
    /// Exit status 0.
    Success,
    /// Exit status 3.
    EventsLost,
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Run(args) => run::run(*args),
        Command::Doctor(doctor) => doctor.run(),
        Command::Events(command) => command.run(),
        Command::Capture(command) => command.run(),
        Command::Bench(command) => command.run(),
        Command::Ctl(command) => command.run(),
        Command::Audit(args) => args.run(),
        Command::Manual(command) => command.run(),
    };
    match outcome {
        Ok(Outcome::Success) => ExitCode::SUCCESS,
        Ok(Outcome::EventsLost) => ExitCode::from(3),
        Err(error) if is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            say!("tamis: {error:#}");
            ExitCode::FAILURE
        }
    }
}

/// Only a bare I/O error counts: the client wraps those of its socket, which are real failures.
fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}
