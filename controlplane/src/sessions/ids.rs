//! The ids of interfaces, which also say on which core each one is.

use tamis_dataplane::{InterfaceId, Placement};

pub(super) struct InterfaceIds {
    placement: Placement,
    cores: Vec<Slots>,
    /// Ids that the published routes may still name.
    released: Vec<InterfaceId>,
}

#[derive(Default)]
struct Slots {
    made: usize,
    free: Vec<InterfaceId>,
}

impl InterfaceIds {
    pub fn new(placement: Placement) -> Self {
        let cores = (0..placement.cores()).map(|_| Slots::default()).collect();
        Self { placement, cores, released: vec![] }
    }

    /// An id on the core that has the fewest interfaces.
    pub fn allocate(&mut self) -> InterfaceId {
        let cores = self.cores.iter_mut().enumerate();
        let (core, slots) =
            cores.min_by_key(|(_, slots)| slots.made - slots.free.len()).expect("a router has a core");
        if let Some(id) = slots.free.pop() {
            return id;
        }
        slots.made += 1;
        self.placement.interface(core, slots.made - 1)
    }

    /// The id is used again only after the next commit.
    pub fn release(&mut self, id: InterfaceId) {
        self.released.push(id);
    }

    /// Routes without the released ids are on their way to the cores.
    pub fn handle_commit(&mut self) {
        for id in self.released.drain(..) {
            let slots = &mut self.cores[self.placement.core(id)];
            slots.free.push(id);
            debug_assert!(slots.free.len() <= slots.made);
        }
    }

    pub fn core(&self, id: InterfaceId) -> usize {
        self.placement.core(id)
    }
}
