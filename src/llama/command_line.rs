//! The whole command line of a service, with its secrets. Only a unit's own files hold it.

use std::collections::BTreeMap;
use std::path::Path;

use super::setting::{self, Setting, Source};
use crate::manifests::flags::FLAGS;

const KEY_FLAGS: [&str; 2] = ["--api-key", "--api-key-file"];

#[derive(Clone, Default, PartialEq)]
pub struct CommandLine {
    pub arguments: Vec<String>,
    pub variables: BTreeMap<String, String>,
}

impl CommandLine {
    /// Takes over the API key of `earlier`, unless this line has a key of its own.
    /// `earlier_folder` is where the path of a key file started.
    pub fn keep_key_of(&mut self, earlier: &Self, earlier_folder: &Path) {
        if !self.keys().is_empty() {
            return;
        }
        for key in earlier.keys() {
            let value = key.values.concat();
            if key.is("--api-key-file") {
                self.arguments.extend(["--api-key-file".into(), earlier_folder.join(value).to_string_lossy().into()]);
            } else {
                self.arguments.extend(["--api-key".into(), value]);
            }
        }
    }

    /// Removes a flag in any of its spellings, and its variable. Either flag for the API key removes both.
    pub fn unset(&mut self, name: &str) {
        let source = if name.starts_with('-') { Source::Flag } else { Source::Variable };
        let named = Setting::new(source, name, Vec::new());
        self.remove(|setting| setting.sets_same_as(&named) || (is_key(&named) && is_key(setting)));
    }

    /// Takes the flags and variables of `given` in place of its own, in whatever spelling.
    /// Any way of naming a model or a key replaces any other.
    pub fn set(&mut self, given: Self) {
        let settings = given.settings();
        let has_model = settings.iter().any(names_model);
        let has_key = settings.iter().any(is_key);
        self.remove(|own| {
            settings.iter().any(|setting| setting.sets_same_as(own))
                || (has_model && (names_model(own) || own.is("--hf-file")))
                || (has_key && is_key(own))
        });
        self.arguments.extend(given.arguments);
        self.variables.extend(given.variables);
    }

    /// The value that a flag or its variable has.
    pub fn value(&self, flag: &str) -> Option<String> {
        self.settings().iter().rfind(|setting| setting.is(flag))?.value().map(String::from)
    }

    /// Whether it names a model, or another file from the hub.
    pub fn names_files_to_fetch(&self) -> bool {
        self.settings()
            .iter()
            .any(|setting| names_model(setting) || setting.is("--hf-file") || setting.is_any(&FLAGS.downloads))
    }

    /// Makes the paths among the arguments absolute, for a line that is to be run in another folder.
    pub fn start_paths_from(&mut self, folder: &Path) {
        for mut flag in setting::flags(&std::mem::take(&mut self.arguments)) {
            let is_path =
                flag.is_any(&FLAGS.files) || ["-file", "-dir", "-path"].iter().any(|end| flag.name.ends_with(end));
            if let Some(value) = flag.values.first().filter(|_| is_path && !flag.is("--hf-file")) {
                flag.values[0] =
                    crate::text::join(value.split(',').map(|path| folder.join(path).display().to_string()), ",");
            }
            self.arguments.extend(flag.words());
        }
    }

    /// Moves secrets from the arguments, which any user can see, into variables. Returns whether any is left behind.
    pub fn hide_secrets(&mut self, folder: &Path) -> bool {
        let mut has_secret = false;
        let mut keys = Vec::from_iter(self.variables.get("LLAMA_API_KEY").cloned());
        for flag in setting::flags(&std::mem::take(&mut self.arguments)) {
            let storable = flag.storable(folder);
            // A path is no secret, and older builds silently ignore the variable for `--api-key-file`.
            let is_path = flag.name.ends_with("file");
            match (flag.variable(), flag.value()) {
                (_, Some(key)) if flag.is("--api-key") => keys.push(key.into()),
                (Some(variable), Some(value)) if storable.is_none() && !is_path => {
                    self.variables.insert(variable.into(), value.into());
                }
                _ => {
                    has_secret |= !is_path && storable.as_ref() != Some(&flag);
                    self.arguments.extend(flag.words());
                }
            }
        }
        if !keys.is_empty() {
            self.variables.insert("LLAMA_API_KEY".into(), keys.join(","));
        }
        has_secret
    }

    fn keys(&self) -> Vec<Setting> {
        self.settings().into_iter().filter(is_key).collect()
    }

    fn settings(&self) -> Vec<Setting> {
        self.variables.iter().map(setting::variable).chain(setting::flags(&self.arguments)).collect()
    }

    fn remove(&mut self, is_unwanted: impl Fn(&Setting) -> bool) {
        let kept = setting::flags(&self.arguments).into_iter().filter(|flag| !is_unwanted(flag));
        self.arguments = kept.flat_map(|flag| flag.words()).collect();
        self.variables.retain(|name, value| !is_unwanted(&setting::variable((name, value))));
    }
}

fn names_model(setting: &Setting) -> bool {
    setting.is("--model") || setting.is_any(&FLAGS.remote_models)
}

/// An empty key is none, as when a script's variable was not set.
fn is_key(setting: &Setting) -> bool {
    KEY_FLAGS.iter().any(|flag| setting.is(flag)) && setting.value() != Some("")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn line(words: &str) -> CommandLine {
        CommandLine { arguments: words.split(' ').map(String::from).collect(), variables: BTreeMap::new() }
    }

    #[test]
    fn a_flag_replaces_its_other_spellings_and_a_model_any_other() {
        let mut own = line("-hf a/b -hff c --ctx-size 8 --jinja -t 1");
        own.variables.insert("LLAMA_ARG_CTX_SIZE".into(), "4".into());
        let mut given = line("-c 16 -m mine.gguf --no-jinja");
        given.start_paths_from("/srv".as_ref());
        own.set(given);
        assert!(own == line("-t 1 -c 16 -m /srv/mine.gguf --no-jinja"), "{:?}", own.arguments);
    }

    #[test]
    fn a_key_stays_until_it_is_replaced_or_unset() {
        let mut earlier = line("-m a --api-key one --api-key two --api-key-file keys");
        assert!(!earlier.hide_secrets("/".as_ref()));
        assert_eq!(earlier.arguments.join(" "), "-m a --api-key-file keys");

        let mut again = line("-m b");
        again.keep_key_of(&earlier, "/srv".as_ref());
        assert_eq!(again.arguments.join(" "), "-m b --api-key one,two --api-key-file /srv/keys");

        let mut replaced = line("-m b --api-key three");
        replaced.keep_key_of(&earlier, "/srv".as_ref());
        assert_eq!(replaced.arguments.join(" "), "-m b --api-key three");

        earlier.unset("--api-key");
        assert!(earlier == line("-m a"));
    }
}
