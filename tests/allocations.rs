//! Forwarding allocates nothing per event: counted on the cores of a real router, over real sockets.

#![allow(unsafe_code, reason = "an allocator is an unsafe trait")]

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicU64, Ordering};

use tamis_client::{Client, EventBuilder, Field, FieldType, Message, Params, Schema};
use tamis_server::{Config, IoMode, Router};

static ON_CORES: AtomicU64 = AtomicU64::new(0);

struct Counting;

// SAFETY: Every call goes to the system allocator unchanged, and counting does not allocate.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let mut name = [0_u8; 16];
        // SAFETY: A thread's name is at most 16 bytes, and `name` has room for them.
        unsafe { libc::prctl(libc::PR_GET_NAME, name.as_mut_ptr()) };
        ON_CORES.fetch_add(name.starts_with(b"core-").into(), Ordering::Relaxed);
        // SAFETY: The caller keeps the contract of `alloc`.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: The pointer came from `System.alloc`, with this layout.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

const BATCH: u32 = 200;
const BATCHES: u64 = 150;

/// What the cores allocate for `BATCHES` batches, once they are warm.
fn allocations(io: IoMode, cores: usize, history_bytes: u64) -> u64 {
    let cpus = core_affinity::get_core_ids().unwrap().into_iter().map(|core| core.id).cycle();
    let mut config = Config { io, cores: cpus.take(cores).collect(), ..Config::ephemeral() };
    config.tuning.history_bytes = history_bytes;
    let router = Router::start(config).unwrap();
    let connect = || Client::connect(&router.address().to_string()).unwrap();
    let fields = vec![Field::required("n", FieldType::U32), Field::required("text", FieldType::String)];
    let mut publisher = connect();
    let publication = publisher.advertise(Schema::new("tick", fields).unwrap()).unwrap();
    let mut builder = EventBuilder::new(publication.schema().clone());
    let mut subscribers = [
        "n >= 0",
        "n + 1 > n AND text LIKE '%i_k%'",
        "text IN ('tick', 'tock')",
        "upper(text) || n LIKE 'TICK%' AND text REGEXP '^t.+k$' AND text REGEXP '[a-z]{4}' AND n * n >= 0",
        "text NOT IN ('tock')",
    ]
    .map(|filter| {
        let mut client = connect();
        for n in 0..100 {
            client.begin_subscribe("tick", &format!("n = {n} AND text = 'other'"), Params::new()).unwrap();
        }
        client.subscribe("tick", filter, Params::new()).unwrap();
        client
    });
    let mut forward = |batches| {
        for _ in 0..batches {
            for n in 0..BATCH {
                let event = builder.put("n", n).unwrap().put("text", "tick").unwrap().finish().unwrap();
                publisher.publish(&publication, event).unwrap();
            }
            publisher.flush().unwrap();
            for subscriber in &mut subscribers {
                (0..BATCH).for_each(|_| assert!(matches!(subscriber.recv().unwrap(), Message::Event(_))));
            }
        }
        ON_CORES.load(Ordering::Relaxed)
    };
    let warm = forward(50);
    assert!(warm > 0, "the count sees the cores");
    forward(BATCHES) - warm
}

#[test]
fn forwarding_allocates_nothing_per_event() {
    for (io, cores) in [(IoMode::Auto, 1), (IoMode::Epoll, 1), (IoMode::Auto, 2)] {
        // A buffer may still grow when batches fall differently. That is rarer than once in ten
        // batches, or 2,000 events.
        let count = allocations(io, cores, 0);
        assert!(count < BATCHES / 10, "{count} allocations on {cores} cores with {io}");
    }

    // History allocates for each block that it opens and outlines. These 30,000 events fill four.
    let count = allocations(IoMode::Auto, 1, 64 << 20);
    assert!(count < BATCHES / 10 + 4 * 32, "{count} allocations with history");
}
