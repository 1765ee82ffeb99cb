//! An array by dense id that is copied on write one short page at a time.

use crate::heap::{Block, Heap};

const PAGE: usize = 64;
const BOOK: usize = 128;

/// Slots that grow in number as they are used, and take no block while all are empty.
struct Slots<T>(Option<Block<(), Option<T>>>);

impl<T: Send> Slots<T> {
    #[inline]
    fn all(&self) -> &[Option<T>] {
        self.0.as_ref().map_or(&[], Block::items)
    }

    #[inline]
    fn get(&self, nth: usize) -> Option<&T> {
        self.all().get(nth)?.as_ref()
    }

    #[inline]
    fn iter(&self) -> impl Iterator<Item = (usize, &T)> {
        self.all().iter().enumerate().filter_map(|(nth, slot)| Some((nth, slot.as_ref()?)))
    }

    fn open(&mut self, heap: &mut Heap, nth: usize) -> &mut Option<T> {
        let wanted = (nth + 1).next_power_of_two();
        let block = self.0.get_or_insert_with(|| heap.alloc((), wanted, || None));
        if nth >= block.items().len() {
            heap.grow(block, wanted - block.items().len(), || None);
        }
        &mut heap.edit(block).1[nth]
    }

    /// Frees the block if every slot is empty, and says whether it is gone.
    fn release(&mut self, heap: &mut Heap) -> bool {
        if let Some(block) = self.0.take_if(|block| block.items().iter().all(Option::is_none)) {
            heap.retire(block);
        }
        self.0.is_none()
    }

    fn retire(self, heap: &mut Heap, mut each: impl FnMut(&mut Heap, T)) {
        let Some(mut block) = self.0 else { return };
        heap.edit(&mut block).1.iter_mut().filter_map(Option::take).for_each(|value| each(heap, value));
        heap.retire(block);
    }
}

/// Books of pages of values.
pub struct Slab<T>(Slots<Slots<Slots<T>>>);

impl<T> Default for Slab<T> {
    fn default() -> Self {
        Self(Slots(None))
    }
}

impl<T: Send + Sync> Slab<T> {
    /// Where a value is or would be, found without reading its page.
    #[inline]
    pub fn slot(&self, id: u32) -> Option<&Option<T>> {
        let [book, page, nth] = place(id);
        self.0.get(book)?.get(page)?.all().get(nth)
    }

    #[inline]
    pub fn get(&self, id: u32) -> Option<&T> {
        self.slot(id)?.as_ref()
    }

    /// Visits every value with its id. It takes no time for pages that are empty.
    #[inline]
    pub fn for_each(&self, mut visit: impl FnMut(u32, &T)) {
        for (book, pages) in self.0.iter() {
            for (page, values) in pages.iter() {
                values
                    .iter()
                    .for_each(|(nth, value)| visit(((book * BOOK + page) * PAGE + nth) as u32, value));
            }
        }
    }

    /// Opens a slot for writing.
    pub fn open(&mut self, heap: &mut Heap, id: u32) -> &mut Option<T> {
        let [book, page, nth] = place(id);
        let book = self.0.open(heap, book).get_or_insert(Slots(None));
        book.open(heap, page).get_or_insert(Slots(None)).open(heap, nth)
    }

    /// Takes a value out, and frees the pages that this empties.
    pub fn take(&mut self, heap: &mut Heap, id: u32) -> Option<T> {
        self.get(id)?;
        let [book, page, nth] = place(id);
        let book = self.0.open(heap, book);
        let page = book.as_mut()?.open(heap, page);
        let value = page.as_mut()?.open(heap, nth).take();
        if page.take_if(|page| page.release(heap)).is_some()
            && book.take_if(|book| book.release(heap)).is_some()
        {
            self.0.release(heap);
        }
        value
    }

    /// Frees every page, and hands each value to `each`.
    pub fn retire(self, heap: &mut Heap, mut each: impl FnMut(&mut Heap, T)) {
        self.0.retire(heap, |heap, book| book.retire(heap, |heap, page| page.retire(heap, &mut each)));
    }
}

#[inline]
fn place(id: u32) -> [usize; 3] {
    let id = id as usize;
    [id / (PAGE * BOOK), id / PAGE % BOOK, id % PAGE]
}
