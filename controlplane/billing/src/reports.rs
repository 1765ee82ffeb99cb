//! What operators read. Each report is of one moment, and holds no sale up.

use std::collections::HashMap;
use std::fmt::Write;

use redb::ReadTransaction;
use serde::Serialize;
use tamis_seal::encode;

use crate::Error;
use crate::ledger::account;
use crate::store::{ACCOUNTS, Account, CREDITS, LINES, LISTINGS, Line, Of, PRICES, SALES};

/// An account.
#[derive(Debug, Serialize)]
#[allow(missing_docs)]
pub struct AccountView {
    pub name: String,
    pub balance: u64,
    pub key: String,
}

impl AccountView {
    fn new((name, account): (String, Account)) -> Self {
        Self { name, balance: account.balance, key: account.key.to_string() }
    }
}

/// What one seller's keys for one type cost.
#[derive(Debug, Serialize, PartialEq, Eq, PartialOrd, Ord)]
#[allow(missing_docs)]
pub struct PriceView {
    pub account: String,
    #[serde(rename = "type")]
    pub type_name: String,
    pub price: u64,
}

/// The sums of a ledger that balances.
#[derive(Debug, Default, Serialize, PartialEq, Eq)]
pub struct Totals {
    /// How many accounts there are.
    pub accounts: usize,
    /// Money paid in, less money paid out. The balances add up to it.
    pub credited: i128,
    /// How many keys were sold.
    pub keys: u64,
    /// What they cost.
    pub turnover: u128,
}

/// One account.
pub fn account_view(view: &ReadTransaction, name: &str) -> Result<AccountView, Error> {
    Ok(AccountView::new((name.to_owned(), account(view, name)?)))
}

/// Every account, by name.
pub fn accounts(view: &ReadTransaction) -> Result<Vec<AccountView>, Error> {
    let mut rows = ACCOUNTS.rows(view, &[])?;
    rows.sort_by(|a, b| a.0.cmp(&b.0));
    Ok(rows.into_iter().map(AccountView::new).collect())
}

/// Every price, by seller and type.
pub fn prices(view: &ReadTransaction) -> Result<Vec<PriceView>, Error> {
    let rows = PRICES.rows(view, &[])?.into_iter();
    let mut prices: Vec<_> =
        rows.map(|(Of(account, type_name), price)| PriceView { account, type_name, price }).collect();
    prices.sort();
    Ok(prices)
}

/// All that an account has sold and bought, as CSV. It names no other account.
pub fn statement(view: &ReadTransaction, name: &str) -> Result<String, Error> {
    account(view, name)?;
    let mut csv = "account,side,type,series,price,keys,amount\n".to_owned();
    for (Of(name, Line { type_name, series, price }), keys) in LINES.rows(view, &encode(&name.to_owned()))? {
        let (side, series) = series.map_or(("bought", String::new()), |series| ("sold", series.to_string()));
        let amount = u128::from(price) * u128::from(keys);
        // No name can hold a comma, a quote or a line break.
        writeln!(csv, "{name},{side},{type_name},{series},{price},{keys},{amount}").ok();
    }
    Ok(csv)
}

/// Works every balance and statement out afresh from the credits and the sales, and compares.
pub fn check(view: &ReadTransaction) -> Result<Totals, Error> {
    let mut totals = Totals::default();
    let (mut balances, mut lines) = (HashMap::<String, i128>::new(), HashMap::<_, u64>::new());
    CREDITS.scan(view, &[], |Of(name, _), credit| {
        totals.credited += i128::from(credit.amount);
        *balances.entry(name).or_default() += i128::from(credit.amount);
        Ok(())
    })?;
    SALES.scan(view, &[], |Of(buyer, key), _| {
        let unlisted = || Error::Damaged(format!("key {key} was sold, but never listed"));
        let listing = LISTINGS.get(view, &key)?.ok_or_else(unlisted)?;
        totals.keys += 1;
        totals.turnover += u128::from(listing.price);
        listing.lines(&buyer).into_iter().for_each(|line| *lines.entry(line).or_default() += 1);
        *balances.entry(buyer).or_default() -= i128::from(listing.price);
        *balances.entry(listing.seller).or_default() += i128::from(listing.price);
        Ok(())
    })?;
    for (name, Account { balance, .. }) in ACCOUNTS.rows(view, &[])? {
        let due = balances.remove(&name).unwrap_or(0);
        if due != i128::from(balance) {
            return Err(Error::Damaged(format!("`{name}` has {balance}, and its entries come to {due}")));
        }
        totals.accounts += 1;
    }
    if !balances.is_empty() || lines != LINES.rows(view, &[])?.into_iter().collect() {
        return Err(Error::Damaged("the statements differ from the sales".to_owned()));
    }
    Ok(totals)
}
