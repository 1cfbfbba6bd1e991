//! A `docker run` or `podman run` line, as people paste it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::sandbox::{Mount, Sandbox};
use crate::text;

/// The long options of `run` that take no value.
const SWITCHES: [&str; 17] = [
    "--rm",
    "--rmi",
    "--privileged",
    "--init",
    "--detach",
    "--interactive",
    "--tty",
    "--read-only",
    "--read-only-tmpfs",
    "--replace",
    "--publish-all",
    "--no-healthcheck",
    "--no-hosts",
    "--quiet",
    "--sig-proxy",
    "--env-host",
    "--oom-kill-disable",
];
const SHORT_SWITCHES: &str = "ditPq";

#[derive(Debug, Default, PartialEq)]
pub struct PastedRun {
    pub sandbox: Sandbox,
    pub name: Option<String>,
    /// The variables that it sets. One without a value is to be taken from the shell.
    pub variables: BTreeMap<String, Option<String>>,
    variable_files: Vec<PathBuf>,
    pub folder: Option<PathBuf>,
    /// The port that it publishes on this machine.
    pub port: Option<String>,
    pub image: String,
    /// The words after the image.
    pub command: Vec<String>,
}

impl PastedRun {
    /// `words` follow the engine's name. Relative paths on this machine start from `here`.
    pub fn parse(words: &[String], here: &Path) -> Self {
        let mut run = Self::default();
        let mut words = words.iter().skip_while(|word| !["run", "create"].contains(&word.as_str())).skip(1);
        while let Some(word) = words.next() {
            if !word.starts_with('-') {
                run.image.clone_from(word);
                break;
            }
            if SWITCHES.contains(&word.as_str()) || word[1..].chars().all(|c| SHORT_SWITCHES.contains(c)) {
                run.take(word, "true", here);
            } else if !word.starts_with("--") && word.len() > 2 && word.is_char_boundary(2) {
                run.take(&word[..2], word[2..].trim_start_matches('='), here);
            } else if let Some((option, value)) = word.split_once('=') {
                run.take(option, value, here);
            } else {
                run.take(word, words.next().map_or("", String::as_str), here);
            }
        }
        run.command = words.cloned().collect();
        run
    }

    fn take(&mut self, option: &str, value: &str, here: &Path) {
        let parts: Vec<_> = value.split(':').collect();
        match (option, &parts[..]) {
            ("-v" | "--volume", [source, target, ..]) => self.add_mount(source, target, here),
            ("--mount", _) => {
                let fields: BTreeMap<_, _> = value.split(',').filter_map(|field| field.split_once('=')).collect();
                let source = ["source", "src"].iter().find_map(|name| fields.get(name));
                let target = ["target", "destination", "dst"].iter().find_map(|name| fields.get(name));
                if let (Some(source), Some(target)) = (source, target) {
                    self.add_mount(source, target, here);
                }
            }
            ("-p" | "--publish", [.., outside, _]) => self.port = Some((*outside).into()),
            ("-e" | "--env", _) => self.set_variable(value),
            ("--env-file", _) => self.variable_files.push(here.join(value)),
            ("-w" | "--workdir", _) => self.folder = Some(value.into()),
            ("--name", _) => self.name = Some(value.into()),
            ("-u", _) => self.sandbox.add("--user", value),
            ("-m", _) => self.sandbox.add("--memory", value),
            _ => self.sandbox.add(option, value),
        }
    }

    /// Adds the variables of each `--env-file`, which those on the line outrank.
    pub fn read_variable_files(&mut self) {
        let on_the_line = std::mem::take(&mut self.variables);
        for file in self.variable_files.clone() {
            let content = text::decode(&std::fs::read(file).unwrap_or_default());
            for setting in content.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#')) {
                self.set_variable(setting);
            }
        }
        self.variables.extend(on_the_line);
    }

    /// Takes `NAME=VALUE`, or a name alone.
    fn set_variable(&mut self, setting: &str) {
        match setting.split_once('=') {
            Some((name, value)) => self.variables.insert(name.into(), Some(value.into())),
            None => self.variables.insert(setting.into(), None),
        };
    }

    /// A source that is no path is the name of a volume.
    fn add_mount(&mut self, source: &str, target: &str, here: &Path) {
        let mount = if source.starts_with(['/', '.']) {
            Mount { source: here.join(source).components().collect(), target: target.into(), volume: None }
        } else {
            Mount { source: PathBuf::new(), target: target.into(), volume: Some(source.into()) }
        };
        self.sandbox.mounts.push(mount);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_line_gives_its_mounts_and_limits_but_not_its_privileges() {
        let line = "--log-level info run --rm -it --privileged --replace --device=/dev/kfd --group-add video -m8g \
                    -v ./m:/models:ro,Z --mount type=volume,src=cache,dst=/root/.cache -p 127.0.0.1:81:80 -e A=1 -eB \
                    --cap-add ALL a/b:c -m /models/a -e";
        let run = PastedRun::parse(&Vec::from_iter(line.split(' ').map(String::from)), "/home".as_ref());
        assert_eq!(Vec::from_iter(run.sandbox.flags()), ["--device=/dev/kfd", "--group-add=video", "--memory=8g"]);
        assert_eq!(run.sandbox.host_path("/models/a".as_ref()), Some("/home/m/a".into()));
        assert_eq!(run.sandbox.mounts[1].volume.as_deref(), Some("cache"));
        assert_eq!(run.variables, [("A".into(), Some("1".into())), ("B".into(), None)].into());
        assert_eq!(run.port.as_deref(), Some("81"));
        assert_eq!(run.image, "a/b:c");
        assert_eq!(run.command, ["-m", "/models/a", "-e"]);
    }
}
