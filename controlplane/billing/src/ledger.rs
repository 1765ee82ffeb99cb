//! The ledger, and every way in which it changes. A change is on disk when its call returns.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::SystemTime;

use redb::{Database, ReadableDatabase, WriteTransaction};
use tamis_seal::call::Network;
use tamis_seal::{Claim, NetworkKey, PublicKey, Receipt, Secret};
use tamis_wire::Schema;

use crate::reports::{self, AccountView, PriceView, Totals};
use crate::store::{self, ACCOUNTS, CREDITS, FORMAT, LINES, NAMES, PRICES, SALES, SECRET, VERSION};
use crate::store::{Account, Credit, Listing, Of, Sale, View};

const FILE: &str = "ledger.redb";
const CACHE_BYTES: usize = 64 << 20;
const MAX_NAME_BYTES: usize = 64;
const MAX_REFERENCE_BYTES: usize = 256;

/// Why the ledger did not do as it was asked.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs)]
pub enum Error {
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    Conflict(String),
    #[error("the ledger has format version {0}, and this release reads version {FORMAT}")]
    Version(u32),
    #[error("the ledger is damaged: {0}")]
    Damaged(String),
    #[error("the ledger's storage failed: {0}")]
    Storage(Box<redb::Error>),
}

macro_rules! storage_errors {
    ($($source:ty),*) => {$(
        impl From<$source> for Error {
            fn from(error: $source) -> Self {
                Self::Storage(Box::new(error.into()))
            }
        }
    )*};
}

storage_errors!(
    io::Error,
    redb::DatabaseError,
    redb::TransactionError,
    redb::TableError,
    redb::StorageError,
    redb::CommitError
);

/// Accounts, prices, keys on sale and sales. Amounts are whole numbers of a unit that the operator chooses.
pub struct Ledger {
    database: Database,
    network: Network,
}

impl Ledger {
    /// Opens the ledger in a state directory, or starts one with a new key for the network.
    pub fn open(directory: &Path) -> Result<Self, Error> {
        fs::create_dir_all(directory)?;
        let path = directory.join(FILE);
        // It holds the network's secret, so it is private from its first byte.
        File::options().append(true).create(true).mode(0o600).open(&path)?;
        File::open(directory)?.sync_all()?;
        let database = Database::builder().set_cache_size(CACHE_BYTES).create(path)?;
        let change = database.begin_write()?;
        match VERSION.get(&change, &0)? {
            Some(FORMAT) => {}
            Some(other) => return Err(Error::Version(other)),
            None => {
                VERSION.put(&change, &0, &FORMAT)?;
                SECRET.put(&change, &0, &Secret::random(&mut rand::rng()))?;
                store::create_tables(&change)?;
            }
        }
        let secret = SECRET.get(&change, &0)?.ok_or_else(|| Error::Damaged("it has no key".to_owned()))?;
        change.commit()?;
        Ok(Self { database, network: Network::new(secret) })
    }

    /// What accounts pin.
    pub fn network_key(&self) -> NetworkKey {
        self.network.key()
    }

    /// Opens an empty account for the holder of `key`. False if it was open already.
    pub fn open_account(&self, name: &str, key: PublicKey) -> Result<bool, Error> {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "_-.".contains(c);
        if name.len() > MAX_NAME_BYTES
            || !name.starts_with(char::is_alphanumeric)
            || !name.chars().all(is_plain)
        {
            return Err(Error::Invalid(format!(
                "an account's name is a letter or a digit, then those or `_-.`, and at most {MAX_NAME_BYTES} in all"
            )));
        }
        let name = name.to_owned();
        self.change(|change| match (NAMES.get(change, &key)?, ACCOUNTS.get(change, &name)?) {
            (Some(holder), _) if holder == name => Ok(false),
            (Some(holder), _) => Err(Error::Conflict(format!("account `{holder}` has that key"))),
            (None, Some(_)) => Err(Error::Conflict(format!("account `{name}` has another key"))),
            (None, None) => {
                NAMES.put(change, &key, &name)?;
                ACCOUNTS.put(change, &name, &Account { key, balance: 0 }).map(|()| true)
            }
        })
    }

    /// Records money paid in, or paid out if `amount` is negative. One reference counts once.
    pub fn credit(&self, name: &str, amount: i64, reference: Option<String>) -> Result<(), Error> {
        let reference = reference.unwrap_or_else(|| Receipt::random(&mut rand::rng()).to_string());
        if reference.len() > MAX_REFERENCE_BYTES {
            return Err(Error::Invalid(format!("a reference is at most {MAX_REFERENCE_BYTES} bytes")));
        }
        let key = Of(name.to_owned(), reference);
        self.change(|change| match CREDITS.get(change, &key)? {
            Some(earlier) if earlier.amount == amount => Ok(()),
            Some(earlier) => {
                Err(Error::Conflict(format!("that reference was a credit of {}", earlier.amount)))
            }
            None => {
                adjust(change, name, amount.into())?;
                CREDITS.put(change, &key, &Credit { amount, unix_seconds: unix_seconds() })
            }
        })
    }

    /// Sets what the keys that a seller lists from now on will cost. With none, it can list no more.
    pub fn set_price(&self, seller: &str, type_name: &str, price: Option<u64>) -> Result<(), Error> {
        Schema::check_name(type_name).map_err(|error| Error::Invalid(error.to_string()))?;
        let key = Of(seller.to_owned(), type_name.to_owned());
        self.change(|change| {
            account(change, seller)?;
            match price {
                Some(price) => PRICES.put(change, &key, &price),
                None if PRICES.remove(change, &key)? => Ok(()),
                None => Err(Error::NotFound(format!("account `{seller}` has no price for `{type_name}`"))),
            }
        })
    }

    /// One account.
    pub fn account(&self, name: &str) -> Result<AccountView, Error> {
        reports::account_view(&self.database.begin_read()?, name)
    }

    /// Every account, by name.
    pub fn accounts(&self) -> Result<Vec<AccountView>, Error> {
        reports::accounts(&self.database.begin_read()?)
    }

    /// Every price, by seller and type.
    pub fn prices(&self) -> Result<Vec<PriceView>, Error> {
        reports::prices(&self.database.begin_read()?)
    }

    /// All that an account has sold and bought, as CSV.
    pub fn statement(&self, name: &str) -> Result<String, Error> {
        reports::statement(&self.database.begin_read()?, name)
    }

    /// Checks every balance and statement against the credits and the sales.
    pub fn check(&self) -> Result<Totals, Error> {
        reports::check(&self.database.begin_read()?)
    }

    /// The network's keys.
    pub(crate) fn network(&self) -> &Network {
        &self.network
    }

    /// Starts a change. Other changes wait until it is committed or dropped.
    pub(crate) fn begin_write(&self) -> Result<WriteTransaction, Error> {
        Ok(self.database.begin_write()?)
    }

    fn change<T>(&self, make: impl FnOnce(&WriteTransaction) -> Result<T, Error>) -> Result<T, Error> {
        let change = self.begin_write()?;
        let outcome = make(&change)?;
        change.commit()?;
        Ok(outcome)
    }
}

pub(crate) fn account(view: &impl View, name: &str) -> Result<Account, Error> {
    ACCOUNTS
        .get(view, &name.to_owned())?
        .ok_or_else(|| Error::NotFound(format!("there is no account {name:?}")))
}

/// Moves the price from buyer to seller, and records why. The buyer can afford it.
pub(crate) fn sell(
    change: &WriteTransaction,
    buyer: &str,
    listing: &Listing,
    claim: &Claim,
    reply_key: Secret,
) -> Result<(), Error> {
    adjust(change, buyer, -i128::from(listing.price))?;
    let mut seller = account(change, &listing.seller)?;
    let overflow = || Error::Damaged(format!("the balance of `{}` has overflowed", listing.seller));
    seller.balance = seller.balance.checked_add(listing.price).ok_or_else(overflow)?;
    ACCOUNTS.put(change, &listing.seller, &seller)?;
    for line in listing.lines(buyer) {
        LINES.put(change, &line, &(LINES.get(change, &line)?.unwrap_or(0) + 1))?;
    }
    let sale = Sale { tag: claim.tag, reply_key, unix_seconds: unix_seconds() };
    SALES.put(change, &Of(buyer.to_owned(), claim.key), &sale)
}

/// Credits stop far below what a balance can hold, which leaves the rest for earnings.
const MAX_CREDITED: i128 = 1 << 53;

fn adjust(change: &WriteTransaction, name: &str, amount: i128) -> Result<(), Error> {
    let mut account = account(change, name)?;
    let wanted = i128::from(account.balance) + amount;
    let fitting = u64::try_from(wanted).ok().filter(|_| amount <= 0 || wanted <= MAX_CREDITED);
    account.balance = fitting.ok_or_else(|| {
        Error::Conflict(format!("that would leave `{name}` with {wanted}, outside 0 to {MAX_CREDITED}"))
    })?;
    ACCOUNTS.put(change, &name.to_owned(), &account)
}

fn unix_seconds() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_secs())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_balance_without_entries_and_a_later_format_are_found_out() {
        let directory = tempfile::tempdir().unwrap();
        let (ledger, key) = (Ledger::open(directory.path()).unwrap(), PublicKey([1; 32]));
        ledger.open_account("reader", key).unwrap();
        ledger.credit("reader", 5, None).unwrap();
        assert_eq!(ledger.check().unwrap().credited, 5);

        let change = ledger.database.begin_write().unwrap();
        ACCOUNTS.put(&change, &"reader".to_owned(), &Account { key, balance: 6 }).unwrap();
        VERSION.put(&change, &0, &2).unwrap();
        change.commit().unwrap();
        assert!(matches!(ledger.check(), Err(Error::Damaged(_))));
        drop(ledger);
        assert!(matches!(Ledger::open(directory.path()), Err(Error::Version(2))));
    }
}
