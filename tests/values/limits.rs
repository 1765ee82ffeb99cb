//! Memory, slow readers and rights.

use tamis_client::{Client, Code, Error, Message};
use tamis_kit::network::await_links;
use tamis_kit::process::{PATIENCE, Router, eventually, tamis};
use tempfile::TempDir;

use crate::Got::{Left, Value};
use crate::{Map, Thing, publish, thing};

const TOKENS: &str = r#"
version = 2

[[token]]
name = "feed"
secret = "feed-0123456789abcdef"
publish = ["thing"]
subscribe = ["thing"]
declare = true
max_memory_bytes = 1000000

[[token]]
name = "desk"
secret = "desk-0123456789abcdef"
subscribe = ["thing"]
filter = "x < 10"
declare = true
peer = true
"#;

fn guarded() -> (Router, TempDir) {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("tokens.toml");
    std::fs::write(&path, TOKENS).unwrap();
    (Router::start(&["--tokens", path.to_str().unwrap()]), folder)
}

fn secret(name: &str) -> Option<String> {
    Some(format!("{name}-0123456789abcdef"))
}

fn large(id: u64, x: u64) -> Thing {
    Thing { id, x, note: "n".repeat(1_000) }
}

/// Publishes new keys until one is refused. Returns how many were kept, and the refusal's text.
fn fill(mut publisher: Client) -> (u64, String) {
    for first in (0..100_000).step_by(50) {
        (first..first + 50).for_each(|id| publisher.send(&large(id, 0)).unwrap());
        match publisher.sync() {
            Ok(()) => {}
            Err(Error::Rejected { nth, refusal }) if refusal.code == Code::Limit => {
                return (nth - 1, refusal.message);
            }
            Err(error) => panic!("{error}"),
        }
    }
    panic!("no key was refused");
}

#[test]
fn past_a_limit_new_keys_are_refused_by_name_and_the_others_still_change() {
    let (guarded, _folder) = guarded();
    let small = Router::start(&["--set", "limit.memory_bytes=8000000"]);
    for (router, limit) in [(guarded, "`max_memory_bytes`"), (small, "`limit.memory_bytes`")] {
        let connect = || router.client_with(|options| options.token = secret("feed"));
        let (kept, refusal) = fill(connect());
        assert!(
            kept > 500 && refusal.contains(limit) && refusal.contains("a new key of `thing`"),
            "{kept}: {refusal}"
        );
        let mut publisher = connect();
        publish(
            &mut publisher,
            (0..kept).map(|id| large(id, 1)).chain([Thing { id: 0, x: 2, note: "n".repeat(5_000) }]),
        );
        (1..100).for_each(|id| publisher.send_delete(&thing(id, 0)).unwrap());
        publish(&mut publisher, [large(1_000_000, 2)]);
        let mut map = Map::open_with(&router, "x <> 1", |options| options.token = secret("feed"));
        assert_eq!(map.until_current(), [Value(0, 2), Value(1_000_000, 2)]);
    }
}

#[test]
fn a_stalled_reader_costs_little_and_then_gets_the_newest_values() {
    let router = Router::start(&[]);
    let (mut publisher, mut map) = (router.client(), Map::open(&router, "x % 2 = 0"));
    publish(&mut publisher, (0..500).map(|id| large(id, 0)));
    let before = router.stat("memory_bytes");
    publish(&mut publisher, (0..60_000).map(|nth| large(nth % 500, 2 * nth)));
    publish(&mut publisher, (0..500).map(|id| large(id, id)));
    assert!(router.stat("memory_bytes") < before + (3 << 20));
    map.comes_to((0..500).step_by(2).map(|id| (id, id)));
    assert!(router.stat("values_out") < 20_000);
}

#[test]
fn a_view_that_is_too_large_for_its_router_ends_and_a_small_one_goes_on() {
    let origin = Router::start(&[]);
    let edge = Router::start(&["--peer", &origin.address, "--set", "limit.memory_bytes=8000000"]);
    let mut publisher = origin.client();
    publish(&mut publisher, (0..20_000).map(|id| large(id, id)));
    await_links(&edge, 1, 0);
    let (mut small, mut greedy) = (Map::open(&edge, "x < 2"), Map::open(&edge, ""));
    let refusal = loop {
        if let Message::Ended(_, refusal) = greedy.client.recv_timeout(PATIENCE).unwrap().unwrap() {
            break refusal;
        }
    };
    assert!(refusal.message.contains("`limit.memory_bytes`"), "{refusal}");
    publish(&mut publisher, [thing(0, 7), thing(5, 1)]);
    small.comes_to([(1, 1), (5, 1)]);
    eventually("the copies go", || (edge.stat("keys_copied") == 2).then_some(()));
}

#[test]
fn a_token_sees_only_its_values_and_hears_of_no_other_key() {
    let (router, _folder) = guarded();
    let mut command = tamis();
    command.env("TAMIS_PEER_TOKEN", secret("desk").unwrap());
    let peer = Router::start_as(command, &["--peer", &router.address]);
    await_links(&peer, 1, 0);
    let mut publisher = router.client_with(|options| options.token = secret("feed"));
    publish(&mut publisher, [thing(1, 1), thing(2, 20), thing(3, 30)]);
    let mut maps =
        [Map::open_with(&router, "", |options| options.token = secret("desk")), Map::open(&peer, "")];
    maps.iter_mut().for_each(|map| assert_eq!(map.until_current(), [Value(1, 1)]));
    publisher.send_delete(&thing(2, 0)).unwrap();
    publish(&mut publisher, [thing(3, 31), thing(1, 10), thing(4, 4)]);
    maps.iter_mut().for_each(|map| assert_eq!([(); 2].map(|()| map.next()), [Left(1), Value(4, 4)]));
    assert_eq!(peer.stat("keys_copied"), 1);
}
