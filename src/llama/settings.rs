//! All the settings that apply to one start of a server, and what they ask for.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use super::help::Help;
use super::setting::{self, Setting, Source};
use super::{config_ini, gguf};
use crate::container::Sandbox;
use crate::digest::{Key, Sha256};
use crate::manifests::flags::{FLAGS, Role};
use crate::process::Account;

#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// In the order in which llama.cpp applies them.
    pub all: Vec<Setting>,
    pub folder: PathBuf,
    pub home: Option<PathBuf>,
    /// Whom root becomes to run them.
    pub account: Option<Account>,
    /// llama.cpp's own cache folder.
    pub cache: Option<PathBuf>,
    /// The folder of the models from Hugging Face.
    pub hub: Option<PathBuf>,
    /// The user's `config.ini`.
    pub user_file: Option<PathBuf>,
    /// The owner's own container, if the server runs in one.
    pub container: Option<Sandbox>,
}

impl Settings {
    /// Where this machine has a path that the settings name. Returns `None` for one that only a container can see.
    pub fn find(&self, path: impl AsRef<Path>) -> Option<PathBuf> {
        let path = self.folder.join(path);
        match &self.container {
            Some(container) => container.host_path(&path),
            None => Some(path),
        }
    }

    /// The file or folder that a flag names.
    pub fn path_of(&self, flag: &str) -> Option<PathBuf> {
        self.find(self.value(flag)?)
    }

    /// The setting that decides the flag with this spelling.
    pub fn last(&self, flag: &str) -> Option<&Setting> {
        self.all.iter().rfind(|setting| setting.is(flag))
    }

    pub fn value(&self, flag: &str) -> Option<&str> {
        self.last(flag)?.value()
    }

    pub fn is_on(&self, flag: &str) -> bool {
        self.last(flag).is_some_and(Setting::is_on)
    }

    pub fn has_any(&self, flags: &[String]) -> bool {
        self.all.iter().any(|setting| setting.is_any(flags))
    }

    pub fn names_model(&self) -> bool {
        self.last("--model").is_some() || self.has_any(&FLAGS.remote_models)
    }

    /// Stands for the model and the projector, or for a router's presets and folder. `None` if nothing is named.
    pub fn served(&self) -> Option<Sha256> {
        // Two spellings of one folder are one, and a link that is pointed at a newer model stays the same model.
        let place = |path: &str| {
            let path = self.find(path).unwrap_or_else(|| self.folder.join(path));
            let real = || Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?));
            real().unwrap_or_else(|| path.components().collect()).display().to_string()
        };
        let remote =
            FLAGS.remote_models.iter().filter_map(|flag| Some(format!("{flag} {:?}", self.last(flag)?.values)));
        let flags = if self.names_model() { ["--model", "--mmproj"] } else { ["--models-preset", "--models-dir"] };
        let named: Vec<_> = remote.chain(flags.iter().filter_map(|flag| self.value(flag).map(place))).collect();
        (!named.is_empty()).then(|| Key::default().with_all(named).finish())
    }

    /// What a person would call the model.
    pub fn title(&self) -> String {
        let remote = FLAGS.remote_models.iter().find_map(|flag| Some(self.last(flag)?.value().unwrap_or(flag)));
        let name = remote.or(self.value("--model")).unwrap_or("router").rsplit('/').next().unwrap_or_default();
        name.split("-00001-of-").next().unwrap_or(name).trim_end_matches(".gguf").into()
    }

    /// Whether the program only prints something and ends.
    pub fn exits_at_once(&self) -> bool {
        self.all.iter().any(|setting| setting.role() == Some(Role::Exits))
    }

    /// Whether llama.cpp would download something that is not in its cache.
    pub fn would_download(&self) -> bool {
        self.has_any(&FLAGS.remote_models) || self.has_any(&FLAGS.downloads)
    }

    /// The main model's file, or its first, where that is known without asking llama.cpp.
    pub fn model_file(&self) -> Option<PathBuf> {
        match self.value("--docker-repo") {
            Some(image) => Some(self.cache.as_ref()?.join(docker_file(image))),
            // Beside a download, `-m` only says where that is to go.
            None if self.has_any(&FLAGS.remote_models) => None,
            None => self.path_of("--model"),
        }
    }

    /// The files that the settings name, with every part of a split model.
    pub fn named_files(&self) -> Vec<PathBuf> {
        let listed = self.all.iter().filter(|setting| setting.is_any(&FLAGS.files) && !setting.is("--model"));
        let paths = listed.flat_map(|setting| {
            let items = setting.value().unwrap_or_default().split(',').filter(|item| !item.is_empty());
            items.map(|item| {
                item.rsplit_once(':').filter(|_| setting.name.ends_with("scaled")).map_or(item, |(path, _)| path)
            })
        });
        self.model_file()
            .into_iter()
            .chain(paths.filter_map(|path| self.find(path)))
            .flat_map(|path| gguf::parts(&path))
            .collect()
    }

    /// All the files that the answers may depend on: those that are named, and those that llama.cpp finds by itself.
    pub fn files(&self) -> Vec<PathBuf> {
        let repositories: Vec<_> =
            ["--hf-repo", "--spec-draft-hf"].iter().filter_map(|flag| self.value(flag)?.split(':').next()).collect();
        // The hub and the older cache each spell a repository in their own way.
        let is_wanted = |path: &PathBuf| {
            let path = path.to_string_lossy();
            let is_of =
                |repository: &&str| ["--", "_"].iter().any(|joint| path.contains(&repository.replace('/', joint)));
            path.ends_with(".gguf") && (repositories.is_empty() || repositories.iter().any(is_of))
        };
        let caches = self.hub.iter().chain(&self.cache).filter(|_| self.would_download()).cloned();
        let folders = caches.chain(self.path_of("--models-dir"));
        let found =
            folders.flat_map(|folder| WalkDir::new(folder).max_depth(5).sort_by_file_name().into_iter().flatten());
        self.named_files().into_iter().chain(found.map(walkdir::DirEntry::into_path).filter(is_wanted)).collect()
    }

    /// The files from the hub that a line counts on because it may not download them again.
    pub fn cached_files(&self) -> Vec<PathBuf> {
        if self.would_download() && self.is_on("--offline") { self.files() } else { Vec::new() }
    }

    /// Stands for all that the settings say. A trial never sees the values of those that only serve.
    pub fn key(&self) -> Key {
        let add = |key: Key, setting: &Setting| {
            key.with(&setting.name).with_all(setting.values.iter().filter(|_| setting.role() != Some(Role::Serving)))
        };
        self.all.iter().fold(Key::default().with_all(self.named_files().iter().map(|path| path.display())), add)
    }

    /// The sections of a router's presets, by name.
    pub fn presets(&self) -> Vec<(String, Vec<Setting>)> {
        self.path_of("--models-preset")
            .map(|path| config_ini::sections(&path, Source::UserFile, self.account.as_ref()))
            .unwrap_or_default()
    }

    /// The keys of a router's presets that stand for flags.
    pub fn preset_keys(&self) -> Vec<Setting> {
        let keys = self.presets().into_iter().flat_map(|(_, keys)| keys);
        keys.filter(|key| !FLAGS.preset_keys.contains(&key.name)).collect()
    }

    /// For each of a router's presets, its name and its keys as flags.
    pub fn preset_lines(&self) -> Vec<(String, Vec<String>)> {
        let words = |keys: &[Setting]| keys.iter().flat_map(Setting::as_flag).collect::<Vec<_>>();
        let (shared, named): (Vec<_>, Vec<_>) = self.presets().into_iter().partition(|(name, _)| name == "*");
        let shared: Vec<_> = shared.iter().flat_map(|(_, keys)| words(keys)).collect();
        let named = named.into_iter().map(|(name, keys)| (name, words(&keys))).filter(|(_, own)| !own.is_empty());
        named.map(|(name, own)| (name, [shared.clone(), own, self.words()].concat())).collect()
    }

    /// Whether the owner has said that only part of the model is to be on a GPU.
    pub fn offloads_in_part(&self) -> bool {
        let has_few_layers =
            self.value("--n-gpu-layers").is_some_and(|layers| layers.parse().is_ok_and(|layers: u32| layers < 99));
        has_few_layers
            || ["--cpu-moe", "--n-cpu-moe", "--n-cpu-ffn", "--override-tensor", "--rpc"]
                .iter()
                .any(|flag| self.last(flag).is_some())
    }

    pub fn reranks(&self) -> bool {
        self.is_on("--reranking") || self.value("--pooling") == Some("rank")
    }

    pub fn embeds(&self) -> bool {
        self.is_on("--embeddings") || self.is_on("--embd-gemma-default")
    }

    pub fn generates(&self) -> bool {
        !self.reranks() && !self.embeds()
    }

    /// Whether tokens are drafted, and then verified several at a time.
    pub fn drafts(&self) -> bool {
        self.drafts_with_model() || self.draft_kinds().any(|kind| kind != "none") || self.is_on("--spec-default")
    }

    /// Whether the drafts come from a model, as opposed to repeated words. A model drafts for any text.
    pub fn drafts_with_model(&self) -> bool {
        let has_drafter = self.last("--spec-draft-model").or(self.last("--spec-draft-hf")).is_some();
        has_drafter || self.draft_kinds().any(|kind| kind.starts_with("draft") || kind == "mtp")
    }

    /// llama.cpp adds up every `--spec-type` that it is given.
    fn draft_kinds(&self) -> impl Iterator<Item = &str> {
        self.all
            .iter()
            .filter(|setting| setting.is("--spec-type"))
            .flat_map(Setting::value)
            .flat_map(|kinds| kinds.split(','))
    }

    /// Whether the line can make the server choose a token that the model finds unlikely.
    pub fn steers_generation(&self) -> bool {
        self.has_any(&FLAGS.grammars)
            || ["--logit-bias", "--ignore-eos", "--mirostat"].iter().any(|flag| self.last(flag).is_some())
    }

    pub fn asks_for_no_gpu(&self) -> bool {
        self.value("--n-gpu-layers") == Some("0")
            || self.value("--device").is_some_and(|list| list.eq_ignore_ascii_case("none"))
    }

    /// The most tokens that are computed at once.
    pub fn micro_batch(&self) -> usize {
        let size = |flag, usual| self.value(flag).and_then(|size| size.parse().ok()).unwrap_or(usual);
        size("--ubatch-size", 512).min(size("--batch-size", 2048)).clamp(1, 1 << 15)
    }

    /// What a trial of the build with this `help` is given.
    #[must_use]
    pub fn for_trial(&self, help: &Help) -> Self {
        let mut trial = self.only(|setting| setting.reaches_trial(help));
        // llama.cpp fetches a Docker model even when it is told to stay offline.
        if let Some(file) = self.model_file().filter(|_| self.last("--docker-repo").is_some()) {
            trial = trial.only(|setting| !setting.is("--docker-repo") && !setting.is("--model"));
            trial.add(&["-m", &file.to_string_lossy()]);
        }
        trial
    }

    /// Less all that puts work on a GPU.
    #[must_use]
    pub fn without_placement(&self) -> Self {
        self.only(|setting| setting.role() != Some(Role::Placement))
    }

    #[must_use]
    pub fn only(&self, is_kept: impl Fn(&Setting) -> bool) -> Self {
        Self { all: self.all.iter().filter(|setting| is_kept(setting)).cloned().collect(), ..self.clone() }
    }

    /// Appends flags, which outrank all the rest.
    pub fn add(&mut self, words: &[impl AsRef<str>]) {
        self.all.extend(setting::flags(&words.iter().map(|word| word.as_ref().to_owned()).collect::<Vec<_>>()));
    }

    pub fn words(&self) -> Vec<String> {
        self.of_source(Source::Flag).flat_map(Setting::words).collect()
    }

    pub fn variables(&self) -> BTreeMap<String, String> {
        self.of_source(Source::Variable).map(|setting| (setting.name.clone(), setting.values.concat())).collect()
    }

    pub fn of_source(&self, source: Source) -> impl Iterator<Item = &Setting> {
        self.all.iter().filter(move |setting| setting.source == source)
    }
}

/// The name under which llama.cpp caches `[OWNER/]MODEL[:TAG]`.
fn docker_file(image: &str) -> String {
    let (repository, tag) = image.split_once(':').unwrap_or((image, "latest"));
    let owner = if repository.contains('/') { "" } else { "ai/" };
    format!("{owner}{repository}_{tag}.gguf").replace('/', "_")
}
