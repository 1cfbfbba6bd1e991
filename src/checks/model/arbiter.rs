//! The same build's CPU, asked what is right. It maps the model from disk, and only if that leaves memory to spare.

use std::ffi::OsString;
use std::path::Path;

use super::distributions::Distributions;
use super::sitting::{Reading, Sitting, Subject};
use crate::checks::placement::Flags;
use crate::checks::runner::Owner;
use crate::error::Result;
use crate::folder::names;
use crate::host::{self, Sysroot};
use crate::manifests::flags::FLAGS;
use crate::{llama, text};

impl Subject {
    /// The CPU's distributions on the text of `sitting`, or why there are none to be had.
    pub fn arbitrate(
        &self,
        arguments: &[OsString],
        sitting: &Sitting,
        root: &Sysroot,
    ) -> Result<Result<Distributions, String>> {
        let size =
            sitting.model.clone().or_else(|| llama::model_file(arguments)).and_then(|first| size_of_all_parts(&first));
        if let Some(why) = objection(size, host::memory_available(root)) {
            return Ok(Err(why));
        }
        let tokens = &sitting.distributions.tokens;
        let mut flags = Flags::after(llama::without_group(arguments, &FLAGS.not_on_cpu), &self.facts);
        flags.add("--ctx-size", &["-c", &(tokens.len() + 64).to_string(), "-ngl", "0"]);
        for setting in [
            "--parallel 1",
            "--device none",
            "--fit off",
            "--no-repack",
            "--no-op-offload",
            "--no-mmproj",
            "--cache-ram 0",
            "--no-warmup",
        ] {
            flags.add_if_listed(setting);
        }
        Ok(match self.sit_as(Owner::Arbiter, &flags.words, Reading::Of(tokens), None)? {
            Ok(on_cpu) => Ok(on_cpu.distributions),
            Err(check) => Err(format!("on the CPU, {}", check.detail)),
        })
    }
}

fn objection(size: Option<u64>, available: Option<u64>) -> Option<String> {
    let Some(size) = size else { return Some("the model's size is not known".into()) };
    let (needed, available) = (size.saturating_add(size / 4 + (256 << 20)), available.unwrap_or(2 << 30));
    (needed > available).then(|| {
        format!(
            "the model is too big for the CPU: it would need {} of memory, and {} is available",
            text::size(needed),
            text::size(available)
        )
    })
}

/// A split model's parts are called `NAME-00001-of-00003.gguf` and so on.
fn size_of_all_parts(first: &Path) -> Option<u64> {
    let (name, own) = (first.file_name()?.to_str()?, first.metadata().ok()?.len());
    let Some((stem, end)) = name.split_once("-00001-of-") else { return Some(own) };
    let folder = std::path::absolute(first).ok()?.parent()?.to_owned();
    let parts = names(&folder)
        .into_iter()
        .filter(|other| other.starts_with(stem) && other.ends_with(&format!("-of-{end}")) && other.len() == name.len());
    parts.map(|part| Some(folder.join(part).metadata().ok()?.len())).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_split_model_counts_whole_and_must_leave_memory_to_spare() {
        let folder = tempfile::tempdir().unwrap();
        for name in ["m-00001-of-00002.gguf", "m-00002-of-00002.gguf", "m-q8-00001-of-00002.gguf"] {
            fs_err::write(folder.path().join(name), "abc").unwrap();
        }
        assert_eq!(size_of_all_parts(&folder.path().join("m-00001-of-00002.gguf")), Some(6));
        assert_eq!([16, 30].map(|size: u64| objection(Some(size << 30), Some(32 << 30)).is_some()), [false, true]);
    }
}
