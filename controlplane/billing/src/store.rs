//! The tables and their rows. Keys and values are in the wire's encoding.

use std::marker::PhantomData;

use redb::{ReadTransaction, ReadableTable, TableDefinition, WriteTransaction};
use tamis_seal::call::Address;
use tamis_seal::{KeyId, PublicKey, Secret, Series, SignedHeader, Tag, decode, encode};
use tamis_wire::codec::Codec;
use tamis_wire::codec_struct;

use crate::Error;

/// The format of every table but `VERSION`, which never changes.
pub const FORMAT: u32 = 1;

pub const VERSION: Table<u8, u32> = Table::new("version");
pub const SECRET: Table<u8, Secret> = Table::new("secret");
pub const ACCOUNTS: Table<String, Account> = Table::new("accounts");
pub const NAMES: Table<PublicKey, String> = Table::new("names");
/// By seller and type.
pub const PRICES: Table<Of<String>, u64> = Table::new("prices");
pub const LISTINGS: Table<KeyId, Listing> = Table::new("listings");
/// By account and reference. With `SALES`, this is the record from which every balance follows.
pub const CREDITS: Table<Of<String>, Credit> = Table::new("credits");
/// By buyer and key, so that no key can be charged twice.
pub const SALES: Table<Of<KeyId>, Sale> = Table::new("sales");
/// How many keys each line of a statement has.
pub const LINES: Table<Of<Line>, u64> = Table::new("lines");

/// Something of an account's. The rows of one account lie together.
#[derive(PartialEq, Eq, Hash)]
pub struct Of<T>(pub String, pub T);

impl<T: Codec> Codec for Of<T> {
    fn put(&self, out: &mut Vec<u8>) {
        self.0.put(out);
        self.1.put(out);
    }

    fn get(from: &mut tamis_wire::codec::Reader<'_>) -> Result<Self, tamis_wire::codec::DecodeError> {
        Ok(Self(from.get()?, from.get()?))
    }
}

pub struct Account {
    pub key: PublicKey,
    pub balance: u64,
}

pub struct Listing {
    pub seller: String,
    pub type_name: String,
    pub series: Series,
    pub price: u64,
    pub header: SignedHeader,
    pub content: Secret,
    /// The seller's slots, and where claims on them go.
    pub forwarded: Vec<Tag>,
    pub claims: Address,
}

impl Listing {
    /// The lines of the seller's and the buyer's statements that a sale counts on.
    pub fn lines(&self, buyer: &str) -> [Of<Line>; 2] {
        let line = |series| Line { type_name: self.type_name.clone(), series, price: self.price };
        [Of(self.seller.clone(), line(Some(self.series))), Of(buyer.to_owned(), line(None))]
    }
}

pub struct Credit {
    pub amount: i64,
    pub unix_seconds: u64,
}

pub struct Sale {
    pub tag: Tag,
    pub reply_key: Secret,
    pub unix_seconds: u64,
}

#[derive(PartialEq, Eq, Hash)]
pub struct Line {
    pub type_name: String,
    /// Only for keys that were sold.
    pub series: Option<Series>,
    pub price: u64,
}

codec_struct!(Account { key, balance });
codec_struct!(Listing { seller, type_name, series, price, header, content, forwarded, claims });
codec_struct!(Credit { amount, unix_seconds });
codec_struct!(Sale { tag, reply_key, unix_seconds });
codec_struct!(Line { type_name, series, price });

type Bytes = &'static [u8];
type Definition = TableDefinition<'static, Bytes, Bytes>;

/// A transaction of either kind.
pub trait View {
    fn table(&self, definition: Definition) -> Result<impl ReadableTable<Bytes, Bytes>, Error>;
}

impl View for ReadTransaction {
    fn table(&self, definition: Definition) -> Result<impl ReadableTable<Bytes, Bytes>, Error> {
        Ok(self.open_table(definition)?)
    }
}

impl View for WriteTransaction {
    fn table(&self, definition: Definition) -> Result<impl ReadableTable<Bytes, Bytes>, Error> {
        Ok(self.open_table(definition)?)
    }
}

pub struct Table<K, V>(Definition, PhantomData<(K, V)>);

/// Makes every table, since a reader cannot.
pub fn create_tables(change: &WriteTransaction) -> Result<(), Error> {
    let tables = [ACCOUNTS.0, NAMES.0, PRICES.0, LISTINGS.0, CREDITS.0, SALES.0, LINES.0];
    tables.into_iter().try_for_each(|table| change.table(table).map(drop))
}

impl<K: Codec, V: Codec> Table<K, V> {
    const fn new(name: &'static str) -> Self {
        Self(TableDefinition::new(name), PhantomData)
    }

    pub fn get(&self, view: &impl View, key: &K) -> Result<Option<V>, Error> {
        let table = view.table(self.0)?;
        let row = table.get(&encode(key)[..])?;
        row.map(|row| read(row.value())).transpose()
    }

    pub fn put(&self, change: &WriteTransaction, key: &K, value: &V) -> Result<(), Error> {
        change.open_table(self.0)?.insert(&encode(key)[..], &encode(value)[..])?;
        Ok(())
    }

    /// Whether there was such a row.
    pub fn remove(&self, change: &WriteTransaction, key: &K) -> Result<bool, Error> {
        Ok(change.open_table(self.0)?.remove(&encode(key)[..])?.is_some())
    }

    /// Visits the rows whose encoded keys begin with `prefix`.
    pub fn scan(
        &self,
        view: &ReadTransaction,
        prefix: &[u8],
        mut visit: impl FnMut(K, V) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let table = view.open_table(self.0)?;
        for row in table.range(prefix..)? {
            let (key, value) = row?;
            if !key.value().starts_with(prefix) {
                break;
            }
            visit(read(key.value())?, read(value.value())?)?;
        }
        Ok(())
    }

    /// Those rows, all at once.
    pub fn rows(&self, view: &ReadTransaction, prefix: &[u8]) -> Result<Vec<(K, V)>, Error> {
        let mut rows = vec![];
        self.scan(view, prefix, |key, value| {
            rows.push((key, value));
            Ok(())
        })?;
        Ok(rows)
    }
}

fn read<T: Codec>(bytes: &[u8]) -> Result<T, Error> {
    decode(bytes).map_err(|_| Error::Damaged("a row cannot be read".to_owned()))
}
