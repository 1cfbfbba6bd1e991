//! What gfxup needs of llama-swap's configuration in order to ask it something: a key, and a model of its own.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::Deserialize;
use serde_norway::Mapping;

use crate::process::running::Running;
use crate::text;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct SwapConfig {
    #[serde(rename = "apiKeys")]
    keys: Vec<String>,
    /// Remote peers are listed elsewhere, so these are the models that it starts itself.
    models: Mapping,
}

impl SwapConfig {
    /// Empty for a process that is not llama-swap, or whose files cannot be read.
    pub fn of(process: &Running) -> Self {
        let variables = process.variables();
        let mut whole = Self::default();
        for content in files(process).iter().filter_map(|file| process.read_file(file)) {
            let part = Self::parse(&text::decode(&content), &variables);
            whole.keys.extend(part.keys);
            whole.models.extend(part.models);
        }
        whole
    }

    fn parse(content: &str, variables: &BTreeMap<String, String>) -> Self {
        let mut content = content.to_owned();
        for (name, value) in variables {
            content = content.replace(&format!("${{env.{name}}}"), value);
        }
        serde_norway::from_str(&content).unwrap_or_default()
    }

    pub fn key(&self) -> Option<String> {
        self.keys.first().cloned()
    }

    /// The ids of its own models, with those first whose command names a GGUF file.
    pub fn models(&self) -> Vec<String> {
        let mut models: Vec<_> = self.models.iter().collect();
        models.sort_by_key(|(_, model)| !model["cmd"].as_str().is_some_and(|command| command.contains(".gguf")));
        models.into_iter().filter_map(|(id, _)| id.as_str().map(String::from)).collect()
    }
}

fn files(process: &Running) -> Vec<PathBuf> {
    // Go's flags take one dash or two, and their value after a space or `=`.
    let words: Vec<_> = process.arguments.iter().flat_map(|word| word.splitn(2, '=')).collect();
    let value = |flag: &str| {
        let pair = words.windows(2).find(|pair| pair[0].starts_with('-') && pair[0].trim_start_matches('-') == flag)?;
        Some(process.folder().join(pair[1]))
    };
    let mut files = Vec::from_iter(value("config"));
    if let Some(folder) = value("config-dir") {
        let mut names = crate::folder::names(&folder);
        names.retain(|name| name.ends_with(".yaml") || name.ends_with(".yml"));
        names.sort();
        files.extend(names.iter().map(|name| folder.join(name)));
    }
    if files.is_empty() && process.program.to_string_lossy().contains("llama-swap") {
        files.push("config.yaml".into());
    }
    files
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_may_come_from_a_variable_and_peers_are_no_models() {
        let content = "apiKeys: ['${env.KEY}']\r\npeers: {far: {models: [a]}}\r\n\
                       models: {whisper: {cmd: other}, chat: {cmd: 'llama-server -m a.gguf --port ${PORT}'}}";
        let config = SwapConfig::parse(content, &[("KEY".into(), "secret".into())].into());
        assert_eq!(config.key().as_deref(), Some("secret"));
        assert_eq!(config.models(), ["chat", "whisper"]);
    }
}
