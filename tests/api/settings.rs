//! The config file, the flags and `--check`.

use serde_json::json;

use crate::rig::{Home, QUOTE_FILE, assert_has};

const CONFIG: &str = r#"
version = 1
name = "from-file"
schemas = ["types.toml"]
io = "epoll"

[tuning]
summary.budget = 11
"queue.bytes" = 1048576
link.retry_ms = 100
"#;

#[test]
fn flags_lie_over_the_file_whose_paths_start_beside_it() {
    let home = Home::new()
        .with("etc/tamis.toml", CONFIG)
        .with("etc/types.toml", &QUOTE_FILE.replace("quote", "trade"));
    let rig = home.start(&[
        "--config",
        "etc/tamis.toml",
        "--name",
        "from-flag",
        "--schema",
        "quote.toml",
        "--set",
        "link.retry_ms=200",
    ]);
    let (stats, tuning) = (rig.get("/v1/stats").ok(), rig.get("/v1/tuning").ok());
    assert_eq!(
        [&stats["name"], &stats["io"], &stats["types"]],
        [&json!("from-flag"), &json!("epoll"), &json!(2)]
    );
    assert_eq!(
        [&tuning["summary.budget"], &tuning["queue.bytes"], &tuning["link.retry_ms"]],
        [11, 1 << 20, 200]
    );
}

#[test]
fn check_finds_each_mistake_and_starts_nothing() {
    let home = Home::new().with("tamis.toml", "state = 'state'\nschemas = ['quote.toml']");
    assert!(
        home.command().args(["run", "--check", "--config", "tamis.toml"]).output().unwrap().status.success()
    );
    assert!(!home.path("state").exists());
    for (text, words) in [
        ("version = 3", "format version 3"),
        ("\nlisten = 'nowhere'", "tamis.toml, line 2"),
        ("peer = []", "`peers`"),
        ("peers = ['no port']", "HOST:PORT"),
        ("io = 'fast'", "epoll"),
        ("state = 'tamis.toml'", "--state needs a folder"),
        ("version = 2\nhistory = 'tamis.toml'", "--history needs a folder"),
        ("schemas = ['missing.toml']", "missing.toml"),
        ("[tuning]\nsummary.budgt = 1", "did you mean `summary.budget`"),
        ("[tuning]\nsummary.budget = -1", "from 1 to"),
    ] {
        home.write("tamis.toml", text);
        assert_has(home.refusal(&["--check", "--config", "tamis.toml"]), words);
    }
    assert_has(home.refusal(&["--set", "pol.spin_us=1"]), "did you mean `poll.spin_us`");
}

#[test]
fn a_bad_tokens_file_is_refused_without_quoting_a_secret() {
    let (home, good) = (Home::new(), "[[token]]\nname = 'a'\nsecret = '7777777777777777'\n");
    for (text, words) in [
        ("7777777777777777", "line 1"),
        ("[[token]]\nname = 'a'\nsecret = '7777777777777777", "line 3"),
        ("[[token]]\nname = 'a'\nsecret = 7777777777777777", "in quotes"),
        ("[[token]]\nname = 'a'\nsecret = '7777777'", "at least 16"),
        ("[[token]]\nname = 'a'\nsecret_env = '7777777777777777'", "no variable"),
        ("[[token]]\nname = 'a'", "exactly one of"),
        (&format!("{good}peer = true"), "would carry nothing"),
        (&format!("{good}admin = true"), "`administer`"),
        (&format!("{good}publish = ['*.trade']"), "cannot name a type"),
        (&format!("{good}filter = 'price >'"), "its filter"),
        (&format!("{good}{}", good.replace("'a'", "'b'")), "the same secret"),
    ] {
        home.write("tokens.toml", text);
        let refusal = home.refusal(&["--tokens", "tokens.toml"]);
        assert_has(&refusal, words);
        assert!(!refusal.contains("7777777"), "{refusal}");
    }
}

#[test]
fn an_address_beyond_loopback_needs_tokens_or_insecure() {
    let home = Home::new().with("tokens.toml", "");
    for (flag, address) in [("--listen", "0.0.0.0:0"), ("--api", "0.0.0.0:0"), ("--api", "[::]:0")] {
        assert_has(home.refusal(&[flag, address]), "--insecure");
        for leave in [&["--insecure"][..], &["--tokens", "tokens.toml"]] {
            let checked =
                home.command().args(["run", "--check", flag, address]).args(leave).output().unwrap();
            assert!(checked.status.success());
            assert_has(String::from_utf8(checked.stderr).unwrap(), "WARN");
        }
    }
    home.start(&["--tokens", "tokens.toml"]).get("/v1/stats").refuses(401, "needs a token");
}

#[test]
fn an_address_in_use_names_the_flag_that_changes_it() {
    let rig = Home::new().start(&[]);
    assert_has(rig.home.refusal(&["--api", &rig.router.api]), "`--api`");
    assert_has(rig.home.refusal(&["--listen", &rig.router.address]), "`--listen`");
}
