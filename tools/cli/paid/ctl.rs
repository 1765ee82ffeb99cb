//! `tamis ctl` for accounts, prices and statements. All but `keygen --network` ask the router with `--billing`.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::Context;
use clap::Subcommand;
use serde_json::json;
use tamis_paid::{NetworkKey, PublicKey, Wallet};
use ureq::http::Method;

use crate::ctl::http::{Api, escaped};
use crate::ctl::show::Show;

#[derive(Subcommand)]
pub enum Action {
    /// Write a new key file for an account, and print its public key
    Keygen {
        /// The file, which must not exist
        file: PathBuf,
        /// The network's public key [default: ask the router]
        #[arg(long, value_name = "KEY")]
        network: Option<NetworkKey>,
    },
    /// List, open and credit the accounts of paid streams
    Accounts {
        #[command(subcommand)]
        action: Option<Accounts>,
    },
    /// List and set the prices of keys
    Prices {
        #[command(subcommand)]
        action: Option<Prices>,
    },
    /// All that an account has sold and bought, as CSV
    Statement {
        /// The account
        account: String,
    },
    /// Check that the ledger balances, and print its totals and the network's key
    Ledger,
}

#[derive(Subcommand)]
pub enum Accounts {
    /// Every account
    List,
    /// One account
    Show {
        /// Its name
        name: String,
    },
    /// Open an empty account
    Open {
        /// Its name
        name: String,
        /// The public key that `keygen` printed
        key: PublicKey,
    },
    /// Record money paid in, or with a negative amount paid out
    Credit {
        /// The account
        name: String,
        /// A whole number, in the unit that prices are in
        #[arg(allow_negative_numbers = true)]
        amount: i64,
        /// Names the payment, so that repeating the command changes nothing
        #[arg(long)]
        reference: Option<String>,
    },
}

#[derive(Subcommand)]
pub enum Prices {
    /// Every price
    List,
    /// Set the price of the keys that are listed from now on
    Set {
        #[command(flatten)]
        stream: Stream,
        /// For one key
        price: u64,
    },
    /// Let no more keys be listed
    Remove(Stream),
}

#[derive(clap::Args)]
pub struct Stream {
    /// The publisher's account
    account: String,
    /// The events' type
    #[arg(value_name = "TYPE")]
    type_name: String,
}

impl Stream {
    fn route(&self) -> String {
        format!("/v1/prices/{}/{}", escaped(&self.account), escaped(&self.type_name))
    }
}

impl Action {
    pub fn run(self, api: &Api, show: Show) -> anyhow::Result<()> {
        let list = |columns, route| show.list(columns, [Ok(serde_json::from_value(api.get(route)?)?)]);
        let account = |name: &str, rest: &str| format!("/v1/accounts/{}{rest}", escaped(name));
        match self {
            Self::Keygen { file, network } => {
                let wallet = Wallet::generate(network.map_or_else(|| network_key(api), Ok)?);
                write_key_file(&file, &wallet).with_context(|| format!("cannot write {}", file.display()))?;
                show.value("key", &wallet.public_key().to_string().into())
            }
            Self::Accounts { action } => match action.unwrap_or(Accounts::List) {
                Accounts::List => list("name balance key", "/v1/accounts"),
                Accounts::Show { name } => show.object(&api.get(&account(&name, ""))?),
                Accounts::Open { name, key } => {
                    let body = json!({ "name": name, "key": key.to_string() });
                    show.object(&api.send(Method::POST, "/v1/accounts", &body)?)
                }
                Accounts::Credit { name, amount, reference } => {
                    let body = json!({ "amount": amount, "reference": reference });
                    show.object(&api.send(Method::POST, &account(&name, "/credits"), &body)?)
                }
            },
            Self::Prices { action } => match action.unwrap_or(Prices::List) {
                Prices::List => list("account type price", "/v1/prices"),
                Prices::Set { stream, price } => {
                    show.object(&api.send(Method::PUT, &stream.route(), &json!({ "price": price }))?)
                }
                Prices::Remove(stream) => {
                    api.delete(&stream.route())?;
                    show.value("removed", &format!("the price of {}", stream.type_name).into())
                }
            },
            Self::Statement { account: name } => {
                show.value("statement", &api.text(&account(&name, "/statement"))?.into())
            }
            Self::Ledger => {
                let mut totals: serde_json::Map<_, _> = serde_json::from_value(api.get("/v1/ledger")?)?;
                totals.insert("network_key".to_owned(), network_key(api)?.to_string().into());
                show.object(&totals.into())
            }
        }
    }
}

fn network_key(api: &Api) -> anyhow::Result<NetworkKey> {
    api.get("/v1/billing")?["network_key"].as_str().unwrap_or_default().parse().context("the network's key")
}

fn write_key_file(path: &Path, wallet: &Wallet) -> std::io::Result<()> {
    let mut file = File::options().write(true).create_new(true).mode(0o600).open(path)?;
    file.write_all(wallet.to_key_file().as_bytes())?;
    file.sync_all()
}
