//! Takes one candidate to a verdict: it gets the files, and then judges them. Nothing here can change the active build.

mod adopt;
mod build_files;
mod compile;
mod download;
pub mod gate;
pub mod image;
mod judge;
mod model;
mod obtain;
mod plan_check;
mod proven_record;
mod report;
mod runtime;
pub mod subjects;
mod validate;
mod verdict;
pub mod workspace;

pub use adopt::is_archive;
pub use build_files::BuildFiles;
pub use compile::identify_release;
pub use download::{Downloader, RemoteFile};
pub use judge::{Judgement, ReferenceBuild, Role, absence, gpu_load, judge, rehash};
pub use obtain::{Obtained, StagedBuild, Supplier};
pub use proven_record::ProvenRecord;
pub use report::{Proven, Report};
pub use runtime::assemble;
pub use validate::check_unaided;
pub use verdict::{Circumstances, RejectReason, Ruling, Verdict, rule};

use crate::domain::candidate::{Candidate, Supply};
use crate::domain::choices::Provider;
use crate::error::Result;
use crate::publisher::Kind;

/// Gets the files of a candidate that the store does not have yet.
pub fn obtain(supplier: &Supplier, candidate: &Candidate) -> Result<Obtained> {
    match &candidate.supply {
        Supply::Published(asset) if asset.kind != Kind::Source => supplier.prebuilt(candidate, asset),
        Supply::Adopted(Provider::Path(path)) => adopt::adopt(supplier, candidate, path),
        Supply::Adopted(Provider::Address(url, sha256)) => adopt::fetch(supplier, candidate, url, *sha256),
        Supply::Adopted(Provider::Image(reference)) => image::obtain(supplier, candidate, reference),
        _ => compile::compile(supplier, candidate),
    }
}
