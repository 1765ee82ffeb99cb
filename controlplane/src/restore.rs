//! Takes back the values that a history's journal holds, before any connection opens.

use std::collections::BTreeMap;

use tamis_store::Entry;
use tamis_wire::message::Refusal;

use crate::Control;

/// One start of a router from a folder.
pub struct Restore<'a> {
    control: &'a mut Control,
    /// The journal's types that the router has defined otherwise, by name.
    conflicts: BTreeMap<String, Refusal>,
}

impl<'a> Restore<'a> {
    /// Nothing has been taken back yet.
    pub fn new(control: &'a mut Control) -> Self {
        Self { control, conflicts: BTreeMap::new() }
    }

    /// Takes the journal's next entry. The router has the folder's history by now.
    pub fn handle_entry(&mut self, entry: Entry) {
        match entry {
            Entry::Type { schema } => {
                if let Err(cause) = self.control.operate(|it| it.declare_stored(&schema)) {
                    self.conflicts.insert(schema.name().to_owned(), cause);
                }
            }
            Entry::Values { type_name, .. } if self.conflicts.contains_key(&type_name) => {}
            Entry::Values { type_name, token, items } => {
                self.control.restore_values(&type_name, &token, &items.0)
            }
            Entry::Removed { type_name } => _ = self.conflicts.remove(&type_name),
        }
    }

    /// That was the last entry. The journal is about to be written anew, so it is an error if any values were left out.
    pub fn finish(mut self) -> Result<(), Refusal> {
        if let Some((_, cause)) = self.conflicts.pop_first() {
            return Err(cause);
        }
        self.control.handle_values_restored();
        Ok(())
    }
}
