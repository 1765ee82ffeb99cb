//! A value for each open interface. Ids are small and dense, so they index a vector.

use std::ops::{Index, IndexMut};

use tamis_dataplane::InterfaceId;

const OPEN: &str = "only open interfaces are named";

pub(crate) struct InterfaceTable<T>(Vec<Option<T>>);

impl<T> Default for InterfaceTable<T> {
    fn default() -> Self {
        Self(vec![])
    }
}

impl<T> InterfaceTable<T> {
    pub fn insert(&mut self, id: InterfaceId, value: T) {
        debug_assert!(self.get(id).is_none(), "{id:?} is in use");
        let at = id.0 as usize;
        if at >= self.0.len() {
            self.0.resize_with(at + 1, || None);
        }
        self.0[at] = Some(value);
    }

    pub fn remove(&mut self, id: InterfaceId) -> Option<T> {
        self.0.get_mut(id.0 as usize)?.take()
    }

    pub fn get(&self, id: InterfaceId) -> Option<&T> {
        self.0.get(id.0 as usize)?.as_ref()
    }

    pub fn get_mut(&mut self, id: InterfaceId) -> Option<&mut T> {
        self.0.get_mut(id.0 as usize)?.as_mut()
    }
}

impl<T> Index<InterfaceId> for InterfaceTable<T> {
    type Output = T;

    fn index(&self, id: InterfaceId) -> &T {
        self.get(id).expect(OPEN)
    }
}

impl<T> IndexMut<InterfaceId> for InterfaceTable<T> {
    fn index_mut(&mut self, id: InterfaceId) -> &mut T {
        self.get_mut(id).expect(OPEN)
    }
}
