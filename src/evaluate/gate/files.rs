//! Whether a workload's files are there and whole, which is known without loading them.

use crate::domain::baseline::Inputs;
use crate::domain::evidence::{Evidence, Objection};
use crate::domain::workload::Workload;
use crate::error::Cause;
use crate::llama::gguf;

pub struct Files {
    pub inputs: Inputs,
    /// How much of them a GPU is to hold, where that is known.
    pub gpu_bytes: u64,
}

pub fn inspect(workload: &Workload) -> Result<Files, Objection> {
    let (settings, inputs) = (workload.line.settings(), workload.inputs());
    let is_as_at_baseline = workload.baseline.as_ref().is_some_and(|baseline| baseline.inputs == inputs);
    let mut bytes = 0;
    for path in settings.named_files() {
        let Some(file) = path.metadata().ok().filter(|file| file.is_file()) else {
            return Err(Objection::new(Cause::MISSING_MODEL, [Evidence::FileAway { path }]));
        };
        let is_model =
            Some(&path) == settings.model_file().as_ref() || path.extension().is_some_and(|end| end == "gguf");
        if is_model && !is_as_at_baseline && std::fs::File::open(&path).is_ok_and(|file| gguf::defect(file).is_some()) {
            return Err(Objection::new(Cause::CORRUPT_MODEL, [Evidence::FileCut { path }]));
        }
        bytes += file.len();
    }
    // A router starts well enough on an empty mount point, and would then vouch for nothing.
    let had_models = workload.baseline.as_ref().is_some_and(|baseline| !baseline.routes.is_empty());
    let folder = settings.value("--models-dir").map(|folder| settings.folder.join(folder));
    if let Some(path) = folder.filter(|folder| had_models && crate::folder::names(folder).is_empty()) {
        return Err(Objection::new(Cause::MISSING_MODEL, [Evidence::FileAway { path }]));
    }
    Ok(Files { inputs, gpu_bytes: if settings.offloads_in_part() { 0 } else { bytes } })
}

/// Whether it is the files that are in the way, which says nothing of any build.
pub fn is_about_files(objection: &Objection) -> bool {
    [Cause::MISSING_MODEL, Cause::CORRUPT_MODEL].contains(&objection.cause)
}
