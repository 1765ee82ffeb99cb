//! Why a router did not start.

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;

use tamis_api::StateError;
use tamis_wire::message::Refusal;

use crate::Exposed;
use crate::config::{MAX_CORES, MAX_NAME_BYTES};

/// Why a router did not start.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs)]
pub enum StartError {
    #[error("a name is at most {MAX_NAME_BYTES} bytes of plain text")]
    Name,
    #[error("--billing needs --state DIR, to keep its ledger in")]
    BillingWithoutState,
    #[error("{flag} needs a folder, and {} is a file", path.display())]
    NotFolder { flag: &'static str, path: PathBuf },
    #[error(transparent)]
    Exposed(#[from] Exposed),
    #[error(
        "{flag} {address} can be reached from other machines, and would go without the router's TLS. \
         Use a loopback address, or --insecure on a network that you trust"
    )]
    Plain { flag: &'static str, address: SocketAddr },
    #[error("cannot listen on {address}, which `--listen-plain` changes: {cause}")]
    PlainListen { address: SocketAddr, cause: io::Error },
    #[error("cannot handle signals: {0}")]
    Signals(io::Error),
    #[error(transparent)]
    State(#[from] StateError),
    #[error(transparent)]
    History(#[from] tamis_store::FolderError),
    #[error("cannot take back the values in {}: {cause}. Declare the type as it was, or remove that folder", folder.display())]
    Values { folder: PathBuf, cause: Refusal },
    #[error("cannot open the ledger in {}: {cause}", directory.display())]
    Ledger { directory: PathBuf, cause: tamis_billing::Error },
    #[error("cannot listen on {address}: {cause}{}", match cause.kind() {
        io::ErrorKind::AddrInUse => ". Is a router running there already? `--listen` chooses another address",
        _ => "",
    })]
    Listen { address: SocketAddr, cause: io::Error },
    #[error("a router has at most {MAX_CORES} cores")]
    Cores,
    #[error(
        "datagrams are not encrypted, so a router with TLS cannot use `--udp` or `--xdp`, \
         but for `--udp` on loopback beside `--listen-plain`"
    )]
    UdpUnderTls,
    #[error("cannot take shared memory at {}: {cause}", path.display())]
    Shm { path: PathBuf, cause: io::Error },
    #[error(transparent)]
    Dataplane(#[from] tamis_dataplane::StartError),
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("cannot start the control plane: {0}")]
    Thread(io::Error),
    #[error("cannot start billing: {0}")]
    Billing(io::Error),
    #[error("cannot listen on {address}, which `--api` changes: {cause}")]
    ApiListen { address: SocketAddr, cause: io::Error },
    #[error("cannot start the API: {0}")]
    Api(io::Error),
}
