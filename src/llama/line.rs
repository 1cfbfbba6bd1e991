//! A server's command line in the form that may be stored: it holds no secret.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::config_ini;
use super::setting::{self, Setting, Source, variable};
use super::settings::Settings;
use crate::container::Sandbox;
use crate::digest::{Key, Sha256};
use crate::manifests::flags::Role;
use crate::process::Account;
use crate::process::running::Running;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Line {
    pub arguments: Vec<String>,
    pub environment: BTreeMap<String, String>,
    /// The flags and variables that are kept by name alone.
    pub withheld: Vec<String>,
    /// The working folder, from which relative paths start.
    pub folder: PathBuf,
    /// The home folder, which has the model cache and `config.ini`. `None` stands for whoever runs gfxup.
    pub home: Option<PathBuf>,
    /// Whose line it is. Only a file of root's own is believed on this.
    pub account: Option<Account>,
    /// The owner's own container, if the line runs in one. Its paths are then those of the container.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub container: Option<Sandbox>,
}

impl Line {
    /// Keeps what the allow-list lets it of `words` and `variables`.
    pub fn new(words: &[String], variables: &BTreeMap<String, String>, folder: &Path) -> Self {
        let home = variables.get("HOME").map(PathBuf::from).filter(|home| home.is_absolute());
        let mut line = Self { folder: folder.into(), home, ..Self::default() };
        let variables = variables.iter().filter(|(name, _)| setting::is_stored_variable(name));
        for given in variables.map(variable).chain(setting::flags(words)) {
            match given.storable(folder) {
                None => line.withheld.push(given.name),
                Some(kept) if kept.source == Source::Flag => line.arguments.extend(kept.words()),
                Some(kept) => _ = line.environment.insert(kept.name, kept.values.concat()),
            }
        }
        line
    }

    /// A line that runs in one of the owner's containers, whose user is root unless it says otherwise.
    pub fn in_container(
        words: &[String],
        variables: &BTreeMap<String, String>,
        folder: &Path,
        sandbox: Sandbox,
    ) -> Self {
        let mut line = Self::new(words, variables, folder);
        if line.home.is_none() && !sandbox.has_flag("--user") {
            line.home = Some("/root".into());
        }
        Self { container: Some(sandbox), ..line }
    }

    /// A line from a file that someone else may have written, put through the allow-list again.
    #[must_use]
    pub fn checked(self, account: Option<Account>) -> Self {
        let mut line = Self::new(&self.arguments, &self.environment, &self.folder);
        line.withheld.extend(self.withheld_settings().into_iter().map(|setting| setting.name));
        Self { home: self.home, account, ..line }
    }

    /// A line that an earlier gfxup stored, put through today's allow-list. Its files are not looked at again.
    #[must_use]
    pub fn filtered_again(mut self) -> Self {
        let mut withheld: Vec<_> = self.withheld_settings().into_iter().map(|setting| setting.name).collect();
        for flag in setting::flags(&std::mem::take(&mut self.arguments)) {
            match flag.storable(&self.folder) {
                Some(kept) => self.arguments.extend(kept.words()),
                None if flag.role().is_none() && !flag.is_mistyped() => self.arguments.extend(flag.words()),
                None => withheld.push(flag.name),
            }
        }
        Self { withheld, ..self }
    }

    /// The line with which this router starts a model. It sets the address and the name by itself.
    #[must_use]
    pub fn for_route(&self, words: &[String]) -> Self {
        let is_routers =
            |flag: &Setting| ["--host", "--port", "--alias", "--log-colors"].iter().any(|name| flag.is(name));
        let words: Vec<_> =
            setting::flags(words).iter().filter(|flag| !is_routers(flag)).flat_map(Setting::words).collect();
        let mut variables = self.environment.clone();
        variables.retain(|name, _| !name.starts_with("LLAMA_ARG_MODELS_"));
        Self {
            home: self.home.clone(),
            account: self.account.clone(),
            container: self.container.clone(),
            ..Self::new(&words, &variables, &self.folder)
        }
    }

    /// Stands for all that bears on a trial.
    pub fn key(&self) -> Sha256 {
        self.with_container(self.settings().key().with_all(&self.withheld)).finish()
    }

    /// Stands for the line as it is written.
    pub fn digest(&self) -> Sha256 {
        let variables = self.environment.iter().flat_map(|(name, value)| [name, value]);
        let key = Key::default().with_all(&self.arguments).with_all(variables).with_all(&self.withheld);
        let key = key.with(self.folder.display()).with_all(self.home.iter().map(|home| home.display()));
        self.with_container(key).finish()
    }

    /// A line of this machine adds nothing, so that its stored hashes stay what they were.
    fn with_container(&self, key: Key) -> Key {
        let Some(container) = &self.container else { return key };
        let mounts = container.mounts.iter().flat_map(|mount| [mount.source.display(), mount.target.display()]);
        key.with_all(mounts).with_all(container.flags())
    }

    /// Whether trying this line tries all of `other` but its address.
    pub fn covers(&self, other: &Self) -> bool {
        let is_work = |setting: &Setting| setting.role() != Some(Role::Serving) && !setting.is("--model");
        let work = |line: &Self| line.settings().only(is_work).key().with_all(line.settings().served()).finish();
        let names = |line: &Self| {
            let flags = [line.settings().all, line.withheld_settings()].concat().into_iter();
            flags.filter(|flag| !flag.is("--host") && !flag.is("--port")).map(|flag| flag.name).collect::<Vec<_>>()
        };
        self.container.is_some() == other.container.is_some()
            && work(self) == work(other)
            && names(other).iter().all(|name| names(self).contains(name))
    }

    /// The settings of a running server, with its secrets. They are only ever held in memory.
    pub fn unfiltered(server: &Running) -> Settings {
        let words = &server.arguments;
        let variables = &server.variables();
        let line = Self { account: server.account(), ..Self::new(words, variables, &server.folder()) };
        let own = variables.iter().filter(|(name, _)| setting::is_stored_variable(name)).map(variable);
        Settings {
            all: line.file_keys().into_iter().chain(own).chain(setting::flags(words)).collect(),
            ..line.settings()
        }
    }

    /// All that applies to the line now, which includes what llama.cpp's `config.ini` files say.
    pub fn settings(&self) -> Settings {
        let files = self.file_keys().into_iter().filter_map(|key| key.storable(&self.folder));
        let all = files.chain(self.environment.iter().map(variable)).chain(setting::flags(&self.arguments));
        let named_cache = self.environment.get("LLAMA_CACHE").map(|cache| self.folder.join(cache));
        let cache = named_cache.or_else(|| Some(self.xdg("XDG_CACHE_HOME", ".cache")?.join("llama.cpp")));
        Settings {
            all: all.collect(),
            folder: self.folder.clone(),
            home: self.home.clone(),
            account: self.account.clone().filter(Account::is_to_be_taken),
            hub: self.on_host(self.hub()),
            cache: self.on_host(cache),
            user_file: self.user_file(),
            container: self.container.clone(),
        }
    }

    /// The settings that are kept by name alone.
    pub fn withheld_settings(&self) -> Vec<Setting> {
        let is_variable = |name: &str| setting::is_stored_variable(name);
        let setting = |name: &String| {
            Setting::new(if is_variable(name) { Source::Variable } else { Source::Flag }, name, Vec::new())
        };
        self.withheld.iter().map(setting).collect()
    }

    fn file_keys(&self) -> Vec<Setting> {
        config_ini::read(self.user_file().as_deref(), self.account.as_ref())
    }

    fn user_file(&self) -> Option<PathBuf> {
        self.on_host(self.xdg("XDG_CONFIG_HOME", ".config").map(|folder| folder.join(config_ini::IN_FOLDER)))
    }

    fn on_host(&self, path: Option<PathBuf>) -> Option<PathBuf> {
        match &self.container {
            Some(container) => container.host_path(&path?),
            None => path,
        }
    }

    /// The first of llama.cpp's places for models from Hugging Face that is set.
    fn hub(&self) -> Option<PathBuf> {
        let set = |name: &str| {
            self.environment.get(name).filter(|folder| !folder.is_empty()).map(|folder| self.folder.join(folder))
        };
        let named = ["LLAMA_CACHE", "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"].into_iter().find_map(set);
        named.or_else(|| {
            Some(
                set("HF_HOME").or_else(|| Some(self.xdg("XDG_CACHE_HOME", ".cache")?.join("huggingface")))?.join("hub"),
            )
        })
    }

    fn xdg(&self, variable: &str, in_home: &str) -> Option<PathBuf> {
        let named = self.environment.get(variable).filter(|folder| !folder.is_empty());
        named
            .map(|folder| self.folder.join(folder))
            .or_else(|| Some(self.home.clone().or_else(std::env::home_dir)?.join(in_home)))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::llama::Help;
    use crate::seeded;

    fn line(variables: &[(&str, &str)], words: &str) -> Line {
        let words: Vec<_> = words.split_whitespace().map(String::from).collect();
        let variables = variables.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
        Line::new(&words, &variables, env!("CARGO_MANIFEST_DIR").as_ref())
    }

    #[test]
    fn only_what_is_listed_or_harmless_keeps_its_value() {
        let kept = line(
            &[("LLAMA_API_KEY", "s"), ("GGML_NEW", "1"), ("GGML_NEWER", "s"), ("RADV_PERFTEST", "a,b"), ("PS1", "s")],
            "-m a --api_key s --ui-config {} --new-pin 1234 --new 0.5 --newer s --file LICENSE -mu HTTPS://me:s@host/f?s",
        );
        assert_eq!(kept.arguments.join(" "), "-m a --new 0.5 --file LICENSE -mu https://host/f");
        assert_eq!(kept.environment.keys().collect::<Vec<_>>(), ["GGML_NEW", "RADV_PERFTEST"]);
        assert_eq!(kept.withheld, ["GGML_NEWER", "LLAMA_API_KEY", "--api_key", "--ui-config", "--new-pin", "--newer"]);
    }

    #[test]
    fn a_slip_of_the_finger_stores_no_secret() {
        for words in [
            "--alias --api-key=hunter2",
            "--alias --api_key=hunter2",
            "--chat-template --next-years-token=hunter2",
            "--alias LLAMA_API_KEY=hunter2",
            "--api-keyhunter2",
            "--api-key-hunter2",
            "-hfthunter2",
            "--api-key one -Xhunter2",
            "-mu https://me:a/hunter2@host/f",
            "-mu https://me:1/hunter2@host/f",
        ] {
            assert!(!format!("{:?}", line(&[], words)).contains("hunter2"), "{words}");
        }
    }

    #[test]
    fn public_lines_lose_nothing_but_how_they_are_served() {
        #[derive(Deserialize)]
        struct Public {
            arguments: Vec<String>,
            environment: BTreeMap<String, String>,
        }
        let serving = ["--host", "--port", "--api-key", "--sleep-idle-seconds", "-v"];
        for row in String::from_utf8(seeded::fixture("lines/lines.jsonl")).unwrap().lines() {
            let Public { arguments, environment } = serde_json::from_str(row).unwrap();
            let given = Line::new(&arguments, &environment, "/".as_ref()).settings().for_trial(&Help::default());
            let mut expected = setting::flags(&arguments);
            expected.retain(|flag| !serving.contains(&flag.name.as_str()));
            assert_eq!(given.words(), expected.iter().flat_map(Setting::words).collect::<Vec<_>>());
            assert_eq!(given.variables(), environment);
        }
    }

    proptest! {
        #![proptest_config(seeded::cases(300))]

        #[test]
        fn no_flag_of_the_future_stores_a_secret(name in "--z[a-z]{2,6}(-key|-token|-auth)?", joint in "[ =]", after in "( -c 8| --jinja)?") {
            let stored = format!("{:?}", line(&[], &format!("-m a {name}{joint}hunter2{after}")));
            prop_assert!(!stored.contains("hunter2") && stored.contains(&name));
        }
    }
}
