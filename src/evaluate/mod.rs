//! From one candidate to a verdict: get its files, then judge them. Nothing here can reach the active build's switch.

mod acquire;
mod adopt;
mod compile;
mod judge;
mod obtain;
mod runtime;
mod verdict;

pub use acquire::{Acquirer, Parcel};
pub use adopt::is_archive;
pub use compile::identify_release;
pub use judge::{Role, Trial, Witness, absence, judge, rehash};
pub use obtain::{Files, Obtained, Supplier};
pub use runtime::assemble;
pub use verdict::{Grounds, Verdict};

use crate::candidate::{Candidate, Supply};
use crate::choices::Provider;
use crate::error::Result;
use crate::publisher::Kind;

/// For any candidate but a kept one, whose files are there already.
pub fn obtain(supplier: &Supplier, candidate: &Candidate) -> Result<Obtained> {
    match &candidate.supply {
        Supply::Published(asset) if asset.kind != Kind::Source => supplier.prebuilt(candidate, asset),
        Supply::Adopted(Provider::Path(path)) => adopt::adopt(supplier, candidate, path),
        Supply::Adopted(Provider::Address(url, sha256)) => adopt::fetch(supplier, candidate, url, *sha256),
        _ => compile::compile(supplier, candidate),
    }
}
