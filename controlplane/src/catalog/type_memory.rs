//! The memory of types. They outlast the connection that declared them, so their token pays.

use std::collections::BTreeMap;
use std::sync::Arc;

use tamis_dataplane::Quota;
use tamis_dataplane::memory::{Account, Charge, Memory, Term};
use tamis_wire::Schema;
use tamis_wire::frame::TypeId;
use tamis_wire::message::Refusal;

use super::footprint;

pub(super) struct TypeMemory {
    memory: Arc<Memory>,
    /// By token. All who have none share one, so their types together leave as much as they take.
    charges: BTreeMap<Arc<str>, Charge>,
    /// Who has paid how much for each definition of a type.
    receipts: BTreeMap<TypeId, Vec<Receipt>>,
}

pub(super) struct Receipt {
    token: Arc<str>,
    bytes: usize,
}

impl TypeMemory {
    pub fn new(memory: Arc<Memory>) -> Self {
        Self { memory, charges: BTreeMap::new(), receipts: BTreeMap::new() }
    }

    /// Charges a token for a definition, or refuses.
    pub fn pay(
        &mut self,
        token: &str,
        quota: Option<&Arc<Quota>>,
        schema: &Schema,
    ) -> Result<Receipt, Refusal> {
        let (token, bytes) = (Arc::<str>::from(token), footprint::schema(schema));
        let open = || Charge::new(Account::new(self.memory.clone(), quota.cloned()));
        let charge = self.charges.entry(token.clone()).or_insert_with(open);
        charge.try_resize(charge.bytes() + bytes, Term::Lasting, &format!("type `{}`", schema.name()))?;
        Ok(Receipt { token, bytes })
    }

    pub fn keep(&mut self, type_id: TypeId, receipt: Receipt) {
        self.receipts.entry(type_id).or_default().push(receipt);
    }

    /// A type's definitions are gone.
    pub fn refund(&mut self, type_id: TypeId) {
        for Receipt { token, bytes } in self.receipts.remove(&type_id).unwrap_or_default() {
            let Some(charge) = self.charges.get_mut(&token) else { continue };
            charge.resize(charge.bytes() - bytes);
            if charge.bytes() == 0 {
                self.charges.remove(&token);
            }
        }
    }
}
