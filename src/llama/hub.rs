//! A repository on Hugging Face: what the hub says of it, and where llama.cpp's cache keeps it.

use std::path::{Path, PathBuf};

use regex::Regex;
use serde::Deserialize;
use walkdir::WalkDir;

use crate::error::{Cause, Error, Hint, Problem, Result};
use crate::fetch::{self, Client, FetchError, Location, Network, Url};
use crate::text;

/// A file with one of these in its name goes with a model, and is none itself.
const COMPANIONS: [&str; 6] = ["mmproj", "imatrix", "mtp-", "dflash-", "eagle3-", "dspark-"];
/// llama.cpp takes the first of these that there is, if no quantisation is named.
const USUAL_QUANTISATIONS: [&str; 2] = ["Q4_K_M", "Q8_0"];

/// What `-hf ORG/MODEL[:QUANT]` names.
pub struct Repository {
    pub name: String,
    pub quantisation: Option<String>,
}

#[derive(Clone, Deserialize)]
pub struct HubFile {
    pub path: String,
    #[serde(default)]
    pub size: u64,
    lfs: Option<Large>,
}

#[derive(Clone, Deserialize)]
struct Large {
    oid: String,
}

#[derive(Deserialize)]
struct Refs {
    branches: Vec<Branch>,
}

#[derive(Deserialize)]
struct Branch {
    name: String,
    #[serde(rename = "targetCommit")]
    commit: String,
}

pub struct Hub {
    endpoint: Url,
    client: Client,
}

impl Hub {
    /// It goes by the same variables as llama.cpp.
    pub fn new(network: Network, token: Option<String>) -> Result<Self> {
        let is_set = |name: &&str| std::env::var_os(name).is_some_and(|value| !value.is_empty());
        let variable = ["MODEL_ENDPOINT", "HF_ENDPOINT"].into_iter().find(is_set).unwrap_or("MODEL_ENDPOINT");
        let address = std::env::var(variable).ok().filter(|address| !address.is_empty());
        let Location::Web(endpoint) =
            Location::parse(address.as_deref().unwrap_or("https://huggingface.co"), variable)?
        else {
            return Err(
                Error::usage(Problem::NeedsWebAddress { variable: variable.to_string() }).hint(Hint::CorrectSetting)
            );
        };
        Ok(Self { client: Client::new(network, token.map(|token| (endpoint.clone(), token))), endpoint })
    }

    /// Returns the newest commit and its files.
    pub fn list(&self, repository: &Repository) -> Result<(String, Vec<HubFile>)> {
        let name = &repository.name;
        let refs: Refs = self.get(name, fetch::join(&self.endpoint, &format!("api/models/{name}/refs")))?;
        let main = refs.branches.iter().find(|branch| branch.name == "main").or(refs.branches.first());
        let commit = main.map(|branch| branch.commit.clone()).unwrap_or_default();
        let mut tree = fetch::join(&self.endpoint, &format!("api/models/{name}/tree/{commit}"));
        tree.set_query(Some("recursive=true"));
        Ok((commit, self.get(name, tree)?))
    }

    /// A gated repository lists its files to anyone, and refuses only their download.
    pub fn require_access(&self, repository: &Repository, commit: &str, file: &HubFile) -> Result<()> {
        let name = &repository.name;
        match self.client.redirect(&fetch::join(&self.endpoint, &format!("{name}/resolve/{commit}/{}", file.path))) {
            Err(FetchError::Denied { .. }) => {
                let problem = Problem::GatedRepository { repository: name.clone() };
                Err(Error::needs_user(Cause::MISSING_MODEL, problem).hint(Hint::UseHubToken))
            }
            result => Ok(result.map(drop)?),
        }
    }

    fn get<T: serde::de::DeserializeOwned>(&self, name: &str, url: Url) -> Result<T> {
        match self.client.document(&Location::Web(url)) {
            // The hub does not tell a stranger whether a private repository exists.
            Err(FetchError::NotFound(_) | FetchError::Denied { .. }) => {
                let problem = Problem::NoRepository { repository: name.into() };
                Err(Error::usage(problem).hint(Hint::CheckRepository).hint(Hint::UseHubToken))
            }
            body => serde_json::from_slice(&body?).map_err(|_| {
                Error::network(Problem::HubAnswerUnreadable { repository: name.into() }).hint(Hint::CheckAddress)
            }),
        }
    }
}

impl Repository {
    pub fn parse(value: &str) -> Result<Self> {
        let (name, quantisation) = value.split_once(':').map_or((value, None), |(name, tag)| (name, Some(tag)));
        let is_part = |part: &str| {
            part.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
                && part.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c))
        };
        if !name.split_once('/').is_some_and(|(owner, model)| is_part(owner) && is_part(model)) {
            return Err(Error::usage(Problem::NotARepository { given: text::excerpt(&text::without_logins(value)) })
                .hint(Hint::CheckRepository));
        }
        let quantisation = quantisation.filter(|tag| !["", "latest"].contains(tag)).map(String::from);
        Ok(Self { name: name.into(), quantisation })
    }

    /// The model's file with all its parts, the first in front. `named` is the value of `--hf-file`.
    pub fn choose(&self, files: &[HubFile], named: Option<&str>) -> Result<Vec<HubFile>> {
        let is_first_part = |file: &&HubFile| !file.path.contains("-of-") || file.path.contains("-00001-of-");
        let models: Vec<_> = files.iter().filter(|file| file.is_model()).filter(is_first_part).collect();
        let quantised_as = |tag: &str| {
            let pattern = Regex::new(&format!("(?i)(^|[-./]){}[.-]", regex::escape(tag))).ok()?;
            models.iter().copied().find(|file| pattern.is_match(&file.path))
        };
        let first = match (named, &self.quantisation) {
            (Some(path), _) => files.iter().find(|file| file.path == path),
            (None, Some(tag)) => quantised_as(tag),
            (None, None) => USUAL_QUANTISATIONS.into_iter().find_map(quantised_as).or(models.first().copied()),
        };
        let Some(first) = first else {
            let problem = Problem::NoSuchModel {
                repository: self.name.clone(),
                wanted: named.map(str::to_owned).or(self.quantisation.clone()),
                offered: models.iter().map(|file| file.path.clone()).collect(),
            };
            return Err(Error::usage(problem).hint(Hint::CheckRepository));
        };
        let parts = super::gguf::parts(Path::new(&first.path));
        Ok(parts.iter().filter_map(|part| files.iter().find(|file| Path::new(&file.path) == part).cloned()).collect())
    }

    /// Its folder in a cache.
    pub fn folder(&self) -> PathBuf {
        format!("models--{}", self.name.replace('/', "--")).into()
    }

    /// The commit that llama.cpp last saw, and those of its files that `cache` holds whole.
    pub fn cached(&self, cache: &Path) -> Option<(String, Vec<HubFile>)> {
        let own = cache.join(self.folder());
        let commit = std::fs::read_to_string(own.join("refs/main")).ok()?.trim().to_owned();
        if commit.is_empty() || !commit.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            return None;
        }
        let snapshot = own.join("snapshots").join(&commit);
        let mut files = Vec::new();
        for entry in WalkDir::new(&snapshot).sort_by_file_name().into_iter().flatten() {
            if let Some(file) = entry.path().metadata().ok().filter(|file| file.is_file()) {
                let path = entry.path().strip_prefix(&snapshot).ok()?.to_str()?.into();
                files.push(HubFile { path, size: file.len(), lfs: None });
            }
        }
        Some((commit, files))
    }

    /// How many bytes of `file` are in `cache`, whether its download has ended or not.
    pub fn bytes_cached(&self, cache: &Path, file: &HubFile) -> u64 {
        let Some(Large { oid }) = &file.lfs else { return 0 };
        let size = |name: &str| Some(cache.join(self.folder()).join("blobs").join(name).metadata().ok()?.len());
        size(oid).or_else(|| size(&format!("{oid}.downloadInProgress"))).unwrap_or(0).min(file.size)
    }
}

impl HubFile {
    fn is_model(&self) -> bool {
        self.path.ends_with(".gguf") && !self.is_companion()
    }

    /// Whether it is a projector or a drafter, which llama.cpp fetches and finds by itself.
    pub fn is_companion(&self) -> bool {
        let name = self.path.rsplit('/').next().unwrap_or_default();
        name.ends_with(".gguf") && COMPANIONS.iter().any(|word| name.contains(word))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(value: &str) -> String {
        let paths = [
            "README.md",
            "mmproj-F16.gguf",
            "m-BF16.gguf",
            "m-F16.gguf",
            "Q8/m-Q8_0-00002-of-00002.gguf",
            "Q8/m-Q8_0-00001-of-00002.gguf",
        ];
        let files = paths.map(|path| HubFile { path: path.into(), size: 1, lfs: None });
        let parts = Repository::parse(value).and_then(|repository| repository.choose(&files, None));
        parts.map_or_else(|error| error.to_string(), |parts| text::list(parts.iter().map(|part| &part.path)))
    }

    #[test]
    fn a_quantisation_names_one_model_with_all_its_parts() {
        assert_eq!(chosen("a/b:f16"), "m-F16.gguf");
        assert_eq!(chosen("a/b"), "Q8/m-Q8_0-00001-of-00002.gguf, Q8/m-Q8_0-00002-of-00002.gguf");
        assert!(chosen("a/b:Q2_K").starts_with("`a/b` has no `Q2_K`; it has m-BF16.gguf"));
        assert!(["a", "a/../b", "https://host/a/b"].iter().all(|name| chosen(name).contains("is not the name")));
    }
}
