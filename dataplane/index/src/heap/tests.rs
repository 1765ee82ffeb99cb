use super::*;

#[cfg(not(loom))]
#[test]
fn a_block_is_kept_until_every_older_snapshot_is_dropped() {
    let mut heap = Heap::default();
    let mut block = heap.alloc((), 4, || 1_u64);
    let one_block = heap.bytes();
    let first = heap.freeze(&block);
    let second = heap.freeze(&block);
    heap.edit(&mut block).1[0] = 2;
    heap.edit(&mut block).1[1] = 3;
    assert_eq!(heap.bytes(), 2 * one_block, "one copy serves a whole generation");

    drop(second);
    heap.reclaim(usize::MAX);
    assert_eq!((first.items(), block.items()), (&[1, 1, 1, 1][..], &[2, 3, 1, 1][..]));
    assert_eq!(heap.bytes(), 2 * one_block);

    drop(first);
    heap.reclaim(usize::MAX);
    heap.retire(block);
    assert_eq!(heap.bytes(), 0);
}

#[cfg(not(loom))]
#[test]
fn a_snapshot_outlives_its_heap() {
    let (mut heap, contents) = (Heap::default(), Arc::new(()));
    let block = heap.alloc(contents.clone(), 0, || ());
    let snapshot = heap.freeze(&block);
    heap.retire(block);
    drop(heap);
    assert_eq!(Arc::strong_count(snapshot.head()), 2);
    drop(snapshot);
    assert_eq!(Arc::strong_count(&contents), 1);
}

/// Loom fails the test if a reader's access is not ordered before the write that freeing makes.
#[cfg(loom)]
#[test]
fn no_block_is_freed_while_a_reader_may_hold_it() {
    use loom::cell::UnsafeCell;
    use loom::sync::atomic::{AtomicUsize, Ordering::Relaxed};

    struct Canary(UnsafeCell<()>, std::sync::Arc<AtomicUsize>);

    // SAFETY: the cell holds nothing. It is there for loom to track accesses.
    unsafe impl Sync for Canary {}

    impl Drop for Canary {
        fn drop(&mut self) {
            self.0.with_mut(|_| self.1.fetch_add(1, Relaxed));
        }
    }

    loom::model(|| {
        let (mut heap, freed) = (Heap::default(), std::sync::Arc::new(AtomicUsize::new(0)));
        let canary = |heap: &mut Heap| heap.alloc(Canary(UnsafeCell::new(()), freed.clone()), 0, || ());
        let read = |snapshot: Frozen<[Block<Canary, ()>; 2]>| {
            loom::thread::spawn(move || snapshot.iter().for_each(|block| block.head().0.with(|_| ())))
        };
        let mut root = [canary(&mut heap), canary(&mut heap)];
        let mut readers = vec![];
        for nth in 0..2 {
            readers.push(read(heap.freeze(&root)));
            let old = mem::replace(&mut root[nth], canary(&mut heap));
            heap.retire(old);
            heap.reclaim(usize::MAX);
        }
        root.into_iter().for_each(|block| heap.retire(block));
        drop(heap);
        readers.into_iter().for_each(|reader| reader.join().unwrap());
        assert_eq!(freed.load(Relaxed), 4);
    });
}
