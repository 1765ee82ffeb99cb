//! Values in a history's folder.

use std::fs;
use std::path::{Path, PathBuf};

use rustix::process::Signal;
use tamis_kit::network::await_links;
use tamis_kit::process::{Router, eventually, tamis};
use tempfile::TempDir;

use crate::Got::Value;
use crate::{Map, Thing, publish, thing};

fn start(folder: &Path) -> Router {
    Router::start(&["--history", folder.to_str().unwrap(), "--set", "history.bytes=65536"])
}

fn stop(mut router: Router, signal: Signal) {
    router.signal(signal);
    router.wait();
}

fn journals(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder.join("values")).unwrap().map(|entry| entry.unwrap().path()).collect()
}

#[test]
fn values_outlive_a_kill_a_restart_and_their_events() {
    let folder = TempDir::new().unwrap();
    let router = start(folder.path());
    let mut publisher = router.client_with(|options| options.durable = true);
    publish(&mut publisher, [thing(1, 1), thing(2, 2), thing(3, 3)]);
    publisher.send_delete(&thing(2, 0)).unwrap();
    publish(&mut publisher, (0..=30_000).map(|x| Thing { id: 3, x, note: "n".repeat(500) }));
    let bytes = || {
        journals(folder.path())
            .iter()
            .filter_map(|path| fs::metadata(path).ok())
            .map(|it| it.len())
            .sum::<u64>()
    };
    eventually("the journal is written anew", || (bytes() < 5 << 20).then_some(()));
    stop(router, Signal::KILL);
    for (x, signal) in [(4, Signal::TERM), (5, Signal::KILL)] {
        let router = start(folder.path());
        // The values are offered to other routers, though nobody has published since the start.
        let other = Router::start(&["--peer", &router.address]);
        await_links(&other, 1, 0);
        let earlier = (x == 5).then_some(Value(4, 4));
        assert_eq!(
            Map::open(&other, "").until_current(),
            Vec::from_iter([Value(1, 1), Value(3, 30_000)].into_iter().chain(earlier))
        );
        publish(&mut router.client(), [thing(x, x)]);
        stop(router, signal);
    }
}

#[test]
fn a_journal_that_is_cut_short_costs_only_its_last_changes() {
    let folder = TempDir::new().unwrap();
    let router = start(folder.path());
    let mut publisher = router.client_with(|options| options.durable = true);
    (1..=3).for_each(|id| publish(&mut publisher, [thing(id, id)]));
    stop(router, Signal::KILL);
    let journal = journals(folder.path()).pop().unwrap();
    let bytes = fs::read(&journal).unwrap();
    fs::write(&journal, &bytes[..bytes.len() - 3]).unwrap();
    assert_eq!(Map::open(&start(folder.path()), "").until_current(), [Value(1, 1), Value(2, 2)]);
}

#[test]
fn a_router_does_not_start_over_values_that_it_cannot_take_back() {
    let folder = TempDir::new().unwrap();
    let (history, schema) = (folder.path().join("history"), folder.path().join("thing.toml"));
    let router = start(&history);
    publish(&mut router.client(), [thing(1, 1)]);
    stop(router, Signal::TERM);
    fs::write(&schema, "[[type]]\nname = 'thing'\nfields = [{ name = 'id', type = 'string' }]").unwrap();
    let mut command = tamis();
    command.args(["run", "--listen", "127.0.0.1:0", "--api", "127.0.0.1:0", "--schema"]).arg(schema);
    let output = command.arg("--history").arg(&history).output().unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("cannot take back the values"), "{output:?}");
    assert_eq!(Map::open(&start(&history), "").until_current(), [Value(1, 1)]);
}
