//! The commands, as `docs/paid.md` shows them.

use std::fs;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use tamis_kit::process::{Router, eventually, isolated, program, tamis};

const TOKEN: &str = "a-token-for-these-tests";
const SCHEMA: &str = r#"[[type]]
name = "report"
fields = [{ name = "number", type = "u32" }, { name = "body", type = "bytes" }]"#;

fn command(directory: &Path, line: &str) -> Command {
    let mut command = tamis();
    command.current_dir(directory).env("TAMIS_TOKEN", TOKEN).args(line.split(' '));
    command
}

/// Its standard output, or if it fails with status 1 its standard error.
fn run(directory: &Path, line: &str) -> Result<String, String> {
    let output = command(directory, line).output().unwrap();
    let [out, error] = [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
    match output.status.code() {
        Some(0) => Ok(out.trim_end().to_owned()),
        Some(1) => Err(error),
        other => panic!("`{line}` ended with {other:?}: {error}"),
    }
}

fn router(args: &[&str]) -> Router {
    let mut command = tamis();
    command.env("TAMIS_ADMIN_TOKEN", TOKEN).env("TAMIS_PEER_TOKEN", TOKEN);
    Router::start_as(command, args)
}

/// A `tamis sub` that is subscribed.
struct Subscriber(Child, BufReader<std::process::ChildStderr>);

impl Subscriber {
    fn start(mut command: Command) -> Self {
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let (mut errors, mut line) = (BufReader::new(child.stderr.take().unwrap()), String::new());
        errors.read_line(&mut line).unwrap();
        assert!(line.starts_with("subscribed"), "{line}");
        Self(child, errors)
    }

    fn end(mut self) -> (Option<i32>, String, String) {
        let (output, mut errors) = (self.0.wait_with_output().unwrap(), String::new());
        self.1.read_to_string(&mut errors).unwrap();
        (output.status.code(), String::from_utf8(output.stdout).unwrap(), errors)
    }
}

#[test]
fn a_paid_stream_crosses_three_routers_that_ask_for_tokens() {
    let directory = tempfile::tempdir().unwrap();
    let here = directory.path();
    let [state, schema] = ["state", "report.toml"].map(|name| here.join(name).display().to_string());
    fs::write(&schema, SCHEMA).unwrap();
    let rows: String = (0..60).map(|number| format!("{number},c2VjcmV0\n")).collect();
    fs::write(here.join("reports.csv"), format!("number,body\n{rows}")).unwrap();
    let middle = router(&["--billing", "--state", &state]);
    let [west, east] = [(); 2].map(|()| router(&["--peer", &middle.address, "--schema", &schema]));
    let ctl = |line: &str| run(here, &format!("ctl --api {} {line}", middle.api));
    for edge in [&west, &east] {
        let map = || run(here, &format!("ctl --api {} network", edge.api)).unwrap();
        eventually("the routers link", || (map().lines().count() == 4).then_some(()));
    }

    let [publisher, ..] = [("newsroom", 0), ("rich", 1000), ("poor", 12)].map(|(name, credit)| {
        let key = ctl(&format!("keygen {name}.key")).unwrap();
        ctl(&format!("accounts open {name} {key}")).unwrap();
        (0..2)
            .for_each(|_| drop(ctl(&format!("accounts credit {name} {credit} --reference first")).unwrap()));
        key
    });
    assert!(ctl("keygen rich.key").unwrap_err().contains("exists"));
    assert!(ctl("accounts credit poor -13").unwrap_err().contains("would leave"));
    assert!(run(here, &format!("ctl --api {} accounts", west.api)).unwrap_err().contains("--billing"));
    let sell =
        format!("pub report reports.csv --router {} --sell newsroom.key --audit-log audit.log", west.address);
    assert!(run(here, &sell).unwrap_err().contains("no price"));
    ctl("prices set newsroom report 5").unwrap();

    let [rich, poor] =
        [("rich", "number>=10 --count 30"), ("poor", "number>=0 --count 60")].map(|(name, rest)| {
            let line = format!(
                "sub report {rest} --router {} --buy {name}.key --publisher {publisher}",
                east.address
            );
            Subscriber::start(command(here, &line))
        });
    run(here, &format!("{sell} --events-per-key 2 --linger 3")).unwrap();
    let lines = |numbers: std::ops::Range<u32>| -> String {
        numbers.map(|number| format!("{{\"number\":{number},\"body\":\"c2VjcmV0\"}}\n")).collect()
    };
    assert_eq!(rich.end(), (Some(0), lines(10..40), String::new()));
    let (status, printed, errors) = poor.end();
    assert_eq!((status, printed), (Some(1), lines(0..4)));
    assert!(errors.contains("the key costs 5, and the account has 2 to spend"), "{errors}");

    assert!(ctl("statement rich").unwrap().ends_with("\nrich,bought,report,,5,15,75"));
    fs::write(here.join("statement.csv"), ctl("statement newsroom").unwrap()).unwrap();
    assert!(ctl("ledger --json").unwrap().contains(r#""keys":17"#));
    let audit = tamis_paid::Audit::of_files(&here.join("audit.log"), &here.join("statement.csv"));
    assert_eq!(audit.unwrap().reported, 17);
}

#[test]
fn the_demo_passes_its_audit_and_a_halved_statement_fails() {
    let directory = tempfile::tempdir().unwrap();
    let here = directory.path();
    let audit = |statement: &str| run(here, &format!("audit audit.log {statement}"));
    // One honest audit in a thousand fails, and the demo's keys are not seeded.
    let honest =
        (0..2).find_map(|_| run(here, "demo paid --out .").map(|_| audit("statement.csv").ok()).unwrap());
    assert!(honest.unwrap().contains("statement       2400 keys"));

    let statement = fs::read_to_string(here.join("statement.csv")).unwrap();
    for (changed, complaint) in [
        (statement.replace(",2400,", ",1200,"), "under-reports"),
        (statement.replace(",2400,", ",-1,"), "line 2"),
        (statement.replace("keys", "count"), "no `keys` column"),
    ] {
        fs::write(here.join("changed.csv"), changed).unwrap();
        assert!(audit("changed.csv").unwrap_err().contains(complaint));
    }
    assert!(run(here, "audit statement.csv audit.log").unwrap_err().contains("not an audit log"));
}

#[test]
fn the_example_in_the_docs_sells_enough_keys_for_an_audit_to_tell() {
    let directory = tempfile::tempdir().unwrap();
    let here = directory.path();
    let billing = Router::start(&["--billing", "--state", here.join("state").to_str().unwrap()]);
    let [west, east] = [(); 2].map(|()| Router::start(&["--peer", &billing.address]));
    let page = include_str!("../../docs/paid.md");
    let example = page.split("\n## ").find(|part| part.starts_with("A stream across three routers")).unwrap();
    // Its first block starts the routers, on ports that a test cannot count on.
    let script: String =
        example.split("```sh").skip(2).map(|block| block.split("```").next().unwrap()).collect();
    let script = script.replace("127.0.0.1:7430", &west.address).replace("127.0.0.1:7440", &east.address);
    let mut shell = isolated("sh");
    shell.current_dir(here).env("TAMIS_API", &billing.api).env("PROGRAM", program());
    let output =
        shell.arg("-c").arg(format!("tamis() {{ \"$PROGRAM\" \"$@\"; }}\n{script}")).output().unwrap();

    let [printed, errors] = [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
    assert!(printed.contains("statement       500 keys"), "{printed}{errors}");
    assert_eq!(fs::read_to_string(here.join("bought.jsonl")).unwrap().lines().count(), 500);
    let statement = fs::read_to_string(here.join("statement.csv")).unwrap();
    fs::write(here.join("halved.csv"), statement.replace(",500,", ",250,")).unwrap();
    assert!(run(here, "audit audit.log halved.csv").unwrap_err().contains("under-reports"));
}
