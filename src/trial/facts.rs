//! Reads a build's facts from `--version` and `--help`, and runs the `features` check on them.

use std::collections::BTreeSet;
use std::io::Read;
use std::path::PathBuf;

use super::runner::Runner;
use crate::checks::layout::{Layout, file_name};
use crate::checks::{Check, Name, Status};
use crate::domain::facts::{Facts, TLS};
use crate::error::Cause;
use crate::folder::names;
use crate::llama::{Help, NO_TLS};
use crate::text;

impl Facts {
    /// Reads `version: 10069 (72051453a)` or `version: 1.0.0-dev (build 12675, commit add07b393)`, and returns that line.
    pub fn read_version(&mut self, output: &str) -> Option<String> {
        let line = output.lines().find_map(|line| line.strip_prefix("version: "))?;
        let (head, inside) = line.split_once('(').unwrap_or((line, ""));
        let number = inside.strip_prefix("build ").map_or(head, |rest| rest.split(',').next().unwrap_or(rest));
        self.number = number.trim().parse().ok().filter(|number| *number > 1);
        let commit = inside.trim_end().trim_end_matches(')').rsplit(' ').next();
        self.commit = commit
            .filter(|hash| hash.len() >= 7 && hash.bytes().all(|byte| byte.is_ascii_hexdigit()))
            .map(str::to_owned);
        Some(text::excerpt(&format!("version {line}")))
    }

    pub fn read_help(&mut self, help: &Help) {
        self.flags = help.long_flags().cloned().collect::<BTreeSet<_>>().into_iter().collect();
        let drafting = help.placeholder("--spec-type").unwrap_or_default();
        let has_mtp =
            drafting.split([',', '|', '[', ']', '{', '}', '<', '>']).any(|kind| kind == "draft-mtp" || kind == "mtp");
        let found = [("mtp", has_mtp), ("rpc", self.has_flag("--rpc"))];
        self.features = found.into_iter().filter(|(_, is_there)| *is_there).map(|(name, _)| name.into()).collect();
    }

    /// Drops the `rpc` feature if the build lacks that backend, since newer builds list the flag either way. The
    /// address that is given has no port, so nothing is contacted.
    pub fn confirm_rpc(&mut self, runner: &Runner) -> std::io::Result<()> {
        if self.has_flag("--rpc") {
            let said = runner.run_with(&["--rpc", "none", "--version"], &[("GGML_NO_BACKTRACE", "1")])?.log();
            let lacks_it = ["RPC not supported", "failed to find RPC"].iter().any(|refusal| said.contains(refusal));
            self.features.retain(|feature| feature != "rpc" || !lacks_it);
        }
        Ok(())
    }

    /// Finds the features without running anything, by words that only their code holds.
    pub fn read_files(&mut self, layout: &Layout) -> std::io::Result<()> {
        if !crate::elf::head(&layout.server).starts_with(b"\x7fELF") {
            return Err(std::io::Error::other("`llama-server` is a script, which only running can tell"));
        }
        // A compiler may keep a short word's first eight bytes inside an instruction.
        let found = words_in_code(layout, &["draft-mt", "ggml-rpc.cpp"])?;
        let has_rpc_library = own_code(layout).iter().any(|path| file_name(path).starts_with("libggml-rpc"));
        let features =
            [("mtp", found.contains("draft-mt")), ("rpc", has_rpc_library || found.contains("ggml-rpc.cpp"))];
        self.features = features.into_iter().filter(|(_, is_there)| *is_there).map(|(name, _)| name.into()).collect();
        self.read_tls(layout)
    }

    /// Finds out from the build's code whether it can download over HTTPS. `--help` lists the flags for that either
    /// way.
    pub fn read_tls(&mut self, layout: &Layout) -> std::io::Result<()> {
        if words_in_code(layout, &NO_TLS)?.is_empty() && (self.flags.is_empty() || self.has_flag("--hf-repo")) {
            self.features.push(TLS.into());
        }
        Ok(())
    }

    /// `help_failure` says why `--help` could not be read, in which case features are unknown rather than absent.
    pub fn check(&self, require: &[String], help_failure: Option<&str>) -> Check {
        let lacking = text::list(require.iter().filter(|wanted| !self.provides(wanted)));
        match (help_failure, lacking.is_empty()) {
            (Some(why), true) => Check::new(Name::Features, Status::Unknown, why),
            (Some(why), false) => {
                Check::untestable(Name::Features, Cause::UNKNOWN, format!("whether it has {lacking} is unknown: {why}"))
            }
            (None, false) => Check::failed(Name::Features, Cause::MISSING_FEATURE, format!("it lacks {lacking}")),
            (None, true) => {
                let tools = if self.tools.len() == 1 { "1 tool".into() } else { format!("{} tools", self.tools.len()) };
                Check::ok(Name::Features, text::list(self.features.iter().chain([&tools])))
            }
        }
    }
}

/// Returns the server, and the libraries that hold llama.cpp's own code.
fn own_code(layout: &Layout) -> BTreeSet<PathBuf> {
    let mut files = layout.plugins.clone();
    for folder in &layout.libraries {
        files.extend(names(folder).into_iter().map(|name| folder.join(name)));
    }
    let own_names = ["libllama", "libggml-rpc", "libggml.so"];
    files.retain(|path| own_names.iter().any(|start| file_name(path).starts_with(start)) && path.is_file());
    files.push(layout.server.clone());
    // Links are resolved, because a library is there under several names.
    files.iter().filter_map(|path| path.canonicalize().ok()).collect()
}

/// Returns those of `words` that the code holds. None may be longer than 32 bytes.
fn words_in_code(layout: &Layout, words: &[&'static str]) -> std::io::Result<BTreeSet<&'static str>> {
    let mut found = BTreeSet::new();
    for path in own_code(layout) {
        let mut file = fs_err::File::open(&path)?;
        let mut chunk = Vec::new();
        while file.by_ref().take(1 << 20).read_to_end(&mut chunk)? > 0 {
            found.extend(words.iter().filter(|word| memchr::memmem::find(&chunk, word.as_bytes()).is_some()));
            chunk.drain(..chunk.len().saturating_sub(32));
        }
    }
    Ok(found)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn version(output: &str) -> (Option<u64>, Option<String>) {
        let mut facts = Facts::default();
        facts.read_version(output).unwrap();
        (facts.number, facts.commit)
    }

    #[test]
    fn both_version_forms_are_read() {
        assert_eq!(version("load_backend: x\nversion: 10069 (72051453a)\n"), (Some(10069), Some("72051453a".into())));
        assert_eq!(
            version("version: 1.0.0-dev (build 12675, commit add07b393)"),
            (Some(12675), Some("add07b393".into()))
        );
        assert_eq!(version("version: 1.0.0-dev (build 0, commit unknown)"), (None, None));
        assert_eq!(version("version: 1 (35a74c8)").0, None);
    }

    #[test]
    fn a_mention_of_a_feature_is_not_the_feature() {
        let mut facts = Facts::default();
        facts.read_help(&Help::parse(
            "-c,    --ctx-size N   see --rpc\n--spec-type [none|ngram-mod]   not draft-mtp\n                 --rpc too",
        ));
        assert_eq!(facts.flags, ["--ctx-size", "--spec-type"]);
        assert!(facts.features.is_empty());
    }
}
