//! History in a folder: restarts, kills, damage and a full disk.

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::AtomicU16;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use rustix::process::Signal;
use tamis_client::{Client, Code, Field, FieldType, GapReason, Options, Schema, Since};
use tamis_kit::process::{PATIENCE, Router, eventually, own_loopback, tamis};
use tamis_kit::ticks::Publisher;
use tempfile::TempDir;

use crate::{Received, past, read, resumed, subscribed};

/// A folder, and the address of each router that uses it.
struct Site {
    folder: TempDir,
    address: String,
}

impl Site {
    fn new() -> Self {
        static PORT: AtomicU16 = AtomicU16::new(7_500);
        Self {
            folder: TempDir::new().unwrap(),
            address: format!("{}:{}", own_loopback(), PORT.fetch_add(1, Relaxed)),
        }
    }

    fn start(&self, more: &[&str]) -> Router {
        Router::start(
            &[&["--history", self.folder.path().to_str().unwrap(), "--listen", &self.address], more].concat(),
        )
    }

    /// The first epoch's files with this extension, oldest first.
    fn files(&self, extension: &str) -> Vec<PathBuf> {
        let paths =
            fs::read_dir(self.folder.path().join("00000001")).unwrap().map(|entry| entry.unwrap().path());
        let mut paths =
            Vec::from_iter(paths.filter(|path| path.extension().is_some_and(|it| it == extension)));
        paths.sort_by_key(|path| (path.as_os_str().len(), path.clone()));
        paths
    }
}

fn stop(mut router: Router) {
    router.signal(Signal::TERM);
    assert!(router.wait().success());
}

fn durable(router: &Router) -> Publisher {
    Publisher::new(router.client_with(|it| it.durable = true), 0)
}

#[test]
fn events_types_and_cursors_outlive_restarts_with_other_cores_and_other_types() {
    let site = Site::new();
    let router = site.start(&["--cores", "0,0,0"]);
    let other = Schema::new("other", vec![Field::required("x", FieldType::Bool)]).unwrap();
    router.client().declare(other).unwrap();
    let mut client = subscribed(router.client_with(|it| it.positions = true), "");
    for first in [0, 5_000, 10_000] {
        let mut publisher = Publisher::new(router.client(), 0).padded(100);
        publisher.next = first;
        publisher.publish(5_000);
    }
    Received::take(&mut client, 7_000).assert_is(0..7_000);
    let since = resumed(&client);
    drop(client);
    stop(router);
    stop(site.start(&[]));

    let router = site.start(&[]);
    read(router.client_with(past(Since::Start)), "n BETWEEN 9990 AND 10010").assert_is(9_990..=10_010);
    let mut publisher = Publisher::new(router.client(), 0);
    publisher.next = 15_000;
    publisher.publish(10);
    read(router.client_with(past(since)), "").assert_is(7_000..15_010);
}

#[test]
fn all_that_a_durable_sync_confirmed_is_there_once_after_many_kills() {
    let (site, mut rng) = (Site::new(), StdRng::seed_from_u64(3));
    let mut confirmed = vec![];
    for life in 0..12 {
        let router = site.start(&["--set", "history.bytes=4000000000", "--set", "history.sync_ms=20"]);
        let (mut publisher, kill_after) = (durable(&router), rng.random_range(1..3_000));
        let (publication, mut builder) =
            (publisher.publication.clone(), tamis_client::EventBuilder::new(tamis_kit::ticks::schema()));
        let (first, (reached, has_reached)) = (life << 32, std::sync::mpsc::channel());
        let publishing = std::thread::spawn(move || {
            let mut stored = first;
            for n in first.. {
                builder.put("source", 0).unwrap().put("n", n).unwrap().put("digit", 0).unwrap();
                let event = builder.put("padding", &[0_u8; 200][..]).unwrap().finish().unwrap();
                let is_synced = n % 97 == 0;
                let client = &mut publisher.client;
                if client
                    .publish(&publication, event)
                    .and_then(|()| if is_synced { client.sync() } else { Ok(()) })
                    .is_err()
                {
                    break;
                }
                stored = if is_synced { n + 1 } else { stored };
                if n - first == kill_after {
                    reached.send(()).unwrap();
                }
            }
            first..stored
        });
        has_reached.recv().unwrap();
        drop(router);
        confirmed.push(publishing.join().unwrap());
    }
    let received =
        read(site.start(&["--set", "history.bytes=4000000000"]).client_with(past(Since::Start)), "");
    assert!(received.ticks.is_sorted_by(|a, b| a < b));
    assert!(confirmed.into_iter().flatten().all(|n| received.ticks.binary_search(&n).is_ok()));
    assert!(
        received.gaps.len() >= 11 && received.gaps.iter().all(|(_, gap)| gap.reason == GapReason::Restart)
    );
}

#[test]
fn a_source_and_a_subscriber_that_reconnect_get_through_kills_with_every_event_once() {
    const EVENTS: u64 = 30_000;
    let site = Site::new();
    let mut router = site.start(&["--cores", "0,0"]);
    let reconnecting = |options: &mut Options| (options.reconnect, options.resume) = (PATIENCE, true);
    let mut client = subscribed(router.client_with(reconnecting), "");
    let source =
        router.client_with(|it| (it.reconnect, it.source, it.durable) = (PATIENCE, Some("s".into()), true));
    let (mut publisher, mut live) = (Publisher::new(source, 0).padded(50), vec![]);
    for _ in 0..5 {
        publisher.send(EVENTS / 5);
        publisher.client.flush().unwrap();
        // A write can succeed before the publisher has noticed the last kill.
        eventually("some have come", || {
            publisher.client.recv_timeout(Duration::ZERO).unwrap();
            while let Some(message) = client.recv_timeout(Duration::from_millis(1)).unwrap() {
                if let tamis_client::Message::Event(delivery) = message {
                    live.push(tamis_kit::ticks::number(delivery.event(), "n"));
                }
            }
            (live.len() as u64 + 100 > publisher.next).then_some(())
        });
        drop(router);
        router = site.start(&["--cores", "0,0"]);
    }
    publisher.publish(1);
    live.extend(Received::take(&mut client, EVENTS as usize + 1 - live.len()).ticks);
    assert!(live.into_iter().eq(0..=EVENTS));
    read(router.client_with(past(Since::Start)), "").assert_ticks(0..=EVENTS);
}

#[test]
fn damage_costs_only_its_block_and_is_announced_in_its_place() {
    type Harm = fn(&mut Vec<u8>);
    let flip: Harm = |bytes| {
        let middle = bytes.len() / 2;
        bytes[middle] ^= 1;
    };
    let cut: Harm = |bytes| bytes.truncate(bytes.len() - 5);
    for (extension, harm, is_last) in
        [("events", flip, false), ("events", cut, true), ("index", flip, false), ("index", cut, true)]
    {
        let site = Site::new();
        let router = site.start(&["--set", "history.sync_ms=3600000"]);
        let mut publisher = durable(&router);
        (0..10).for_each(|_| publisher.publish(10));
        drop(publisher);
        stop(router);
        let path = &site.files(extension)[0];
        let mut bytes = fs::read(path).unwrap();
        harm(&mut bytes);
        fs::write(path, bytes).unwrap();

        let received = read(site.start(&[]).client_with(past(Since::Start)), "");
        let [(at, gap)] = &received.gaps[..] else { panic!("{extension}: {received:?}") };
        assert!(gap.reason == GapReason::History && (*at == 90) == is_last, "{extension}: {received:?}");
        received.assert_ticks((0..*at as u64).chain(*at as u64 + 10..100));
    }
}

#[test]
fn the_folder_keeps_to_its_limit_and_what_was_deleted_is_a_gap_after_a_restart_too() {
    let (site, limit) = (Site::new(), ["--set", "history.bytes=2000000"]);
    let router = site.start(&limit);
    let since = resumed(&subscribed(router.client_with(|it| it.positions = true), ""));
    durable(&router).padded(1_000).publish(10_000);
    let files = [site.files("events"), site.files("index")].concat();
    assert!(files.iter().map(|path| path.metadata().unwrap().len()).sum::<u64>() <= 2_000_000);
    stop(router);

    let router = site.start(&limit);
    let (from_cursor, from_start) =
        (read(router.client_with(past(since.clone())), ""), read(router.client_with(past(Since::Start)), ""));
    assert!((8_000..9_000).contains(&from_start.ticks[0]) && matches!(from_cursor.gaps[..], [(0, _)]));
    from_start.assert_is(from_start.ticks[0]..10_000);
    assert!(router.ctl(&["tuning", "set", "history.bytes=1"]).status.success());
    eventually("all is deleted", || site.files("events").is_empty().then_some(()));
    stop(router);
    assert_eq!(read(site.start(&[]).client_with(past(since)), "").gaps.len(), 1);
}

#[test]
fn a_folder_that_is_taken_or_of_a_later_version_is_refused_for_that() {
    let site = Site::new();
    let refusal = || {
        let mut command = tamis();
        command
            .args(["run", "--listen", "127.0.0.1:0", "--api", "127.0.0.1:0", "--history"])
            .arg(site.folder.path());
        String::from_utf8(command.output().unwrap().stderr).unwrap()
    };
    let router = site.start(&[]);
    assert!(refusal().contains("another router keeps its history"));
    drop(router);
    fs::write(site.folder.path().join("version"), "tamis history 2\n").unwrap();
    assert!(refusal().contains("has format version 2, and this release reads version 1"));
}

#[test]
fn a_durable_publisher_is_refused_at_once_by_a_router_without_a_folder() {
    let (router, mut options) = (Router::start(&[]), Options::default());
    options.durable = true;
    assert!(
        Client::connect_with(&router.address, &options).err().unwrap().to_string().contains("--history DIR")
    );
}

#[test]
#[ignore = "needs root and a mount namespace"]
#[expect(unsafe_code, reason = "a test of a full disk needs a small one")]
fn a_full_disk_shortens_history_refuses_durable_syncs_and_stops_no_forwarding() {
    let site = Site::new();
    let run = || {
        // SAFETY: The call takes no pointer, and concerns only this thread's view of the file system.
        assert_eq!(unsafe { libc::unshare(libc::CLONE_NEWNS) }, 0, "a mount namespace needs root");
        let disk = site.folder.path().to_str().unwrap();
        for args in [&["--make-rprivate", "/"][..], &["-t", "tmpfs", "-o", "size=8m", "tmpfs", disk]] {
            assert!(Command::new("mount").args(args).status().unwrap().success());
        }
        let (router, filler) = (site.start(&[]), site.folder.path().join("filler"));
        let (mut live, mut publisher) = (subscribed(router.client(), ""), durable(&router).padded(1_000));
        (0..20).for_each(|_| publisher.publish(1_000));
        Received::take(&mut live, 20_000).assert_is(0..20_000);
        let shortened = read(router.client_with(past(Since::Start)), "");
        assert!(shortened.ticks[0] > 10_000);
        shortened.assert_is(shortened.ticks[0]..20_000);

        assert!(router.ctl(&["tuning", "set", "history.bytes=1"]).status.success());
        eventually("all is deleted", || site.files("events").is_empty().then_some(()));
        assert!(router.ctl(&["tuning", "set", "history.bytes=64000000"]).status.success());
        fs::write(&filler, vec![0; 9 << 20]).unwrap_err();
        publisher.send(1_000);
        assert_eq!(publisher.client.sync().unwrap_err().code(), Some(Code::Storage));
        Received::take(&mut live, 1_000).assert_is(20_000..21_000);
        fs::remove_file(filler).unwrap();
        eventually("the disk takes events again", || publisher.client.sync().ok());
        publisher.publish(10);
    };
    std::thread::scope(|scope| scope.spawn(run).join().unwrap());
}
