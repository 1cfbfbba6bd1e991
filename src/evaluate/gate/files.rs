//! Checks that a workload's files are present and whole, without loading them.

use crate::domain::evidence::{Evidence, Objection};
use crate::domain::workload::Workload;
use crate::error::Cause;
use crate::freshness;
use crate::llama::gguf;

/// Returns how many bytes of the files a GPU is to hold, or zero if that is not known.
pub fn inspect(workload: &Workload) -> Result<u64, Objection> {
    let settings = workload.line.settings();
    let baseline = freshness::baseline(workload);
    let mut bytes = 0;
    for path in settings.named_files() {
        let Some(file) = path.metadata().ok().filter(|file| file.is_file()) else {
            return Err(Objection::new(Cause::MISSING_MODEL, [Evidence::FileAway { path }]));
        };
        let is_model =
            Some(&path) == settings.model_file().as_ref() || path.extension().is_some_and(|end| end == "gguf");
        if is_model && baseline.is_none() && std::fs::File::open(&path).is_ok_and(|file| gguf::defect(file).is_some()) {
            return Err(Objection::new(Cause::CORRUPT_MODEL, [Evidence::FileCut { path }]));
        }
        bytes += file.len();
    }
    if let Some(path) = settings.cached_files().into_iter().find(|link| !link.exists()) {
        return Err(Objection::new(
            Cause::MISSING_MODEL,
            [Evidence::FileAway { path: path.read_link().unwrap_or(path) }],
        ));
    }
    // A router starts well enough on an empty mount point, and would then vouch for nothing.
    let had_models = workload.standing().is_some_and(|standing| !standing.routes.is_empty());
    if had_models
        && let Some(folder) = settings.path_of("--models-dir")
        && crate::folder::names(&folder).is_empty()
    {
        return Err(Objection::new(Cause::MISSING_MODEL, [Evidence::FileAway { path: folder }]));
    }
    Ok(match baseline {
        Some(baseline) => (baseline.footprint.gpu_weights_mib * f64::from(1 << 20)) as u64,
        None if settings.offloads_in_part() => 0,
        None => bytes,
    })
}
