//! The user's own `llama-server` command line, kept with a profile.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use crate::digest::{Key, Sha256};
use crate::error::{Error, Result};
use crate::fetch::Location;
use crate::hint::Hint;
use crate::host::stamp;
use crate::label::Label;
use crate::llama::{self, flag_value};
use crate::manifests::flags::FLAGS;
use crate::text;

pub const USUAL_MAX_SLOWDOWN: u8 = 15;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Workload {
    pub name: Label,
    pub arguments: Vec<String>,
    /// In percent.
    pub max_slowdown: u8,
}

impl Workload {
    /// Drops the secrets, and makes paths absolute from `folder`.
    pub fn new(name: Label, typed: &[OsString], folder: &Path, max_slowdown: u8) -> Result<Self> {
        let is_command = |word: &&OsString| {
            Path::new(word).ends_with(crate::checks::SERVER) || word.as_encoded_bytes().starts_with(b"+")
        };
        let words =
            llama::without_flags(&typed.iter().skip_while(is_command).cloned().collect::<Vec<_>>(), &FLAGS.secrets);
        let mut arguments: Vec<String> = Vec::new();
        for word in &words {
            let word = word
                .to_str()
                .ok_or_else(|| Error::usage(format!("`{}` is not UTF-8, and cannot be stored", word.display())))?;
            let last = arguments.last().map(|flag| flag.replace('_', "-")).unwrap_or_default();
            arguments.push(match word.split_once('=').filter(|_| word.starts_with("--")) {
                Some((flag, value)) => format!("{flag}={}", settled(flag, value, folder)),
                None => settled(&last, word, folder),
            });
        }
        let workload = Self { name, arguments, max_slowdown };
        match llama::model_file(&workload.words()) {
            _ if flag_value(&words, &FLAGS.not_generating).is_some() => {
                Err(Error::usage("a workload must generate text, which an embedding or reranking server does not"))
            }
            Some(model) if !model.is_file() => {
                Err(Error::usage(format!("the model `{}` is not there", model.display())).hint(Hint::CheckPath))
            }
            None if flag_value(&words, &FLAGS.models).is_none() => {
                Err(Error::usage("these arguments name no model").hint(Hint::NameModel))
            }
            _ => Ok(workload),
        }
    }

    pub fn words(&self) -> Vec<OsString> {
        self.arguments.iter().map(Into::into).collect()
    }

    pub fn lost_model(&self) -> Option<PathBuf> {
        llama::model_file(&self.words()).filter(|model| !model.is_file())
    }
}

/// Changes with any of them, and with their model files.
pub fn digest(workloads: &[Workload]) -> Sha256 {
    let add = |key: Key, workload: &Workload| {
        key.with_all(&workload.arguments)
            .with(workload.max_slowdown)
            .with_all(llama::model_file(&workload.words()).map(|model| stamp(&model)))
    };
    workloads.iter().fold(Key::default(), add).finish()
}

/// The value of `flag` as it means the same from any folder, and gives nobody away.
fn settled(flag: &str, value: &str, folder: &Path) -> String {
    let absolute = |path: &str| folder.join(path).components().as_path().to_string_lossy().replace("/./", "/");
    let is_file = |name: &str| name.contains(['.', '/']) && folder.join(name).is_file();
    match () {
        () if value.starts_with("http") && value.contains("://") => {
            Location::parse(value, flag).map_or(value.into(), |address| address.to_string())
        }
        () if value.starts_with('-')
            || FLAGS.models.iter().any(|known| known == flag)
            || ["-a", "--alias", "-hff", "--hf-file"].contains(&flag) =>
        {
            value.into()
        }
        () if is_file(value) => absolute(value),
        () if FLAGS.paths.iter().any(|known| known == flag) => text::join(value.split(',').map(absolute), ","),
        () => value.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stored(line: &str) -> Result<String> {
        let typed: Vec<_> = line.split(' ').map(OsString::from).collect();
        let folder = env!("CARGO_MANIFEST_DIR");
        Ok(Workload::new("w".parse().unwrap(), &typed, folder.as_ref(), 15)?
            .arguments
            .join(" ")
            .replace(folder, "/here"))
    }

    #[test]
    fn paths_become_absolute_and_secrets_go() {
        for (typed, expected) in [
            ("llama-server +vk -m ./README.md --api_key s -c 8", "-m /here/README.md -c 8"),
            (
                "--model=LICENSE --lora a,/b --new-file Cargo.toml -a Cargo.toml",
                "--model=/here/LICENSE --lora /here/a,/b --new-file /here/Cargo.toml -a Cargo.toml",
            ),
            ("-hf org/model:Q4 --hf-token=s -mmu https://me:s@host/f?token=s", "-hf org/model:Q4 -mmu https://host/f"),
        ] {
            assert_eq!(stored(typed).unwrap(), expected);
        }
        for unusable in ["-c 8", "-m absent.gguf", "-m LICENSE --embedding"] {
            assert!(stored(unusable).is_err(), "{unusable}");
        }
    }
}
