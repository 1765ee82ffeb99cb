//! Publication and reclamation, under every interleaving that loom can find.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use loom::cell::UnsafeCell;

/// Loom fails the test if the write in `drop` is not ordered after every read.
struct Version {
    number: u32,
    cell: UnsafeCell<()>,
    freed: Arc<AtomicUsize>,
}

impl Drop for Version {
    fn drop(&mut self) {
        self.cell.with_mut(|_| ());
        self.freed.fetch_add(1, Ordering::Relaxed);
    }
}

fn model(readers: usize, pins: usize, versions: u32) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(3);
    model.check(move || {
        let freed = Arc::new(AtomicUsize::new(0));
        let version = |number| Version { number, cell: UnsafeCell::new(()), freed: freed.clone() };
        let (mut writer, readers) = super::cell(version(0), readers);
        let read = move |mut reader: super::Reader<Version>| {
            let mut newest = 0;
            for _ in 0..pins {
                let version = reader.pin();
                version.cell.with(|_| ());
                assert!(version.number >= newest);
                newest = version.number;
            }
        };
        let threads: Vec<_> =
            readers.into_iter().map(|reader| loom::thread::spawn(move || read(reader))).collect();
        for number in 1..=versions {
            writer.publish(version(number));
            writer.reclaim();
        }
        threads.into_iter().for_each(|thread| thread.join().unwrap());
        assert!(!writer.reclaim(), "idle readers hold nothing back");
        assert_eq!(freed.load(Ordering::Relaxed), versions as usize);
        drop(writer);
        assert_eq!(freed.load(Ordering::Relaxed), versions as usize + 1);
    });
}

#[test]
fn a_reader_never_sees_a_freed_or_an_older_value() {
    model(1, 2, 2);
}

#[test]
fn a_value_outlives_every_reader_that_has_it() {
    model(2, 1, 1);
}
