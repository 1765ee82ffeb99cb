//! The ledger and the key service of `tamis run --billing`. `routes` has their HTTP routes.

mod routes;

use std::path::Path;
use std::sync::Arc;

use tamis_api::Backend;
use tamis_billing::{Ledger, Service};
use tamis_controlplane::access::{Access, Fingerprint, Grant};
use tamis_seal::Digest;
use tamis_seal::call::{CALLS, REPLIES};

pub use self::routes::routes;
use crate::{Handle, StartError};

/// Dropping it stops the key service.
pub struct Billing {
    ledger: Arc<Ledger>,
    /// The key service's token, which never leaves this process.
    token: String,
    service: Option<Service>,
}

impl Billing {
    pub fn open(directory: &Path) -> Result<Self, StartError> {
        let ledger = Ledger::open(directory)
            .map_err(|cause| StartError::Ledger { directory: directory.to_owned(), cause })?;
        Ok(Self {
            ledger: Arc::new(ledger),
            token: Digest::random(&mut rand::rng()).to_string(),
            service: None,
        })
    }

    pub fn ledger(&self) -> &Arc<Ledger> {
        &self.ledger
    }

    /// Lets the key service in, with only the rights that it needs.
    pub fn admit(&self, access: &mut Access) {
        if let Access::Tokens(tokens) = access {
            let (publish, subscribe) = (vec![REPLIES.to_owned()], vec![CALLS.to_owned()]);
            // No connection of an operator's token with the same name may pass for this one's.
            let grant = Grant {
                name: "billing".to_owned(),
                publish,
                subscribe,
                declare: true,
                revoke_old_secrets: true,
                ..Grant::default()
            };
            tokens.insert(Fingerprint::of(&self.token), Arc::new(grant));
        }
    }

    /// Starts the key service, as a client of `router`.
    pub fn serve(&mut self, router: Handle) -> Result<(), StartError> {
        let connect = move || router.connect("billing".to_owned());
        let service = Service::start(self.ledger.clone(), Some(self.token.clone()), connect);
        self.service = Some(service.map_err(StartError::Billing)?);
        Ok(())
    }
}
