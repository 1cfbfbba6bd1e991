//! What a build says about itself in `--version` and `--help`, and the `features` check.

use std::collections::BTreeSet;
use std::io::Read;
use std::path::PathBuf;

use super::layout::{Layout, file_name};
use super::runner::Runner;
use super::{AGREEMENT, Check, Name, Status};
use crate::cause::Cause;
use crate::folder::names;
use crate::text;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Facts {
    /// `None` also for the 0 and 1 that builds without their git history report.
    pub number: Option<u64>,
    pub commit: Option<String>,
    pub features: Vec<String>,
    pub tools: Vec<String>,
    /// The long flags in `--help`; empty if it could not be read.
    pub flags: Vec<String>,
}

impl Facts {
    /// Reads `version: 10069 (72051453a)` or `version: 1.0.0-dev (build 12675, commit add07b393)`, and returns that line.
    pub(super) fn read_version(&mut self, output: &str) -> Option<String> {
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

    pub(super) fn read_help(&mut self, help: &str) {
        // Options start their lines; a description that mentions one is indented.
        let options = || {
            help.lines().filter(|line| line.find('-').is_some_and(|dash| dash < 10 && line[..dash].trim().is_empty()))
        };
        let words = options().flat_map(|line| {
            line.split([' ', ',']).filter(|word| !word.is_empty()).take_while(|word| word.starts_with('-'))
        });
        self.flags = words
            .filter(|word| word.starts_with("--"))
            .map(text::excerpt)
            .collect::<BTreeSet<_>>()
            .into_iter()
            .collect();
        let drafting =
            options().find_map(|line| line.split_once("--spec-type ")?.1.split_whitespace().next()).unwrap_or_default();
        let has_mtp =
            drafting.split([',', '|', '[', ']', '{', '}', '<', '>']).any(|kind| kind == "draft-mtp" || kind == "mtp");
        let found = [("mtp", has_mtp), ("rpc", self.has_flag("--rpc"))];
        self.features = found.into_iter().filter(|(_, is_there)| *is_there).map(|(name, _)| name.into()).collect();
    }

    /// Newer builds list `--rpc` whether or not they have the backend. An address without a port contacts nobody.
    pub(super) fn confirm_rpc(&mut self, runner: &Runner) -> std::io::Result<()> {
        if self.has_flag("--rpc") {
            let said = runner.run_with(&["--rpc", "none", "--version"], &[("GGML_NO_BACKTRACE", "1")])?.log();
            let lacks_it = ["RPC not supported", "failed to find RPC"].iter().any(|refusal| said.contains(refusal));
            self.features.retain(|feature| feature != "rpc" || !lacks_it);
        }
        Ok(())
    }

    /// Finds the features without running anything, by words that only their code holds.
    pub(super) fn read_files(&mut self, layout: &Layout) -> std::io::Result<()> {
        if !crate::elf::head(&layout.server).starts_with(b"\x7fELF") {
            return Err(std::io::Error::other("`llama-server` is a script, which only running can tell"));
        }
        let libraries =
            layout.libraries.iter().flat_map(|folder| names(folder).into_iter().map(move |name| folder.join(name)));
        let is_own = |path: &PathBuf| {
            ["libllama", "libggml-rpc", "libggml.so"].iter().any(|start| file_name(path).starts_with(start))
                && path.is_file()
        };
        // A compiler may keep a short word's first eight bytes inside an instruction.
        let marks = [("mtp", &b"draft-mt"[..]), ("rpc", b"ggml-rpc.cpp")];
        let mut found = BTreeSet::new();
        for path in libraries.chain(layout.plugins.clone()).filter(is_own).chain([layout.server.clone()]) {
            let (mut file, mut chunk) = (fs_err::File::open(&path)?, Vec::new());
            while file.by_ref().take(1 << 20).read_to_end(&mut chunk)? > 0 {
                found.extend(
                    marks
                        .iter()
                        .filter(|(_, mark)| memchr::memmem::find(&chunk, mark).is_some())
                        .map(|(feature, _)| *feature),
                );
                chunk.drain(..chunk.len().saturating_sub(16));
            }
            found.extend(file_name(&path).starts_with("libggml-rpc").then_some("rpc"));
        }
        self.features = found.into_iter().map(Into::into).collect();
        Ok(())
    }

    pub fn has_flag(&self, flag: &str) -> bool {
        self.flags.iter().any(|known| known == flag)
    }

    /// `agreement` is left to its own check.
    pub fn provides(&self, wanted: &String) -> bool {
        wanted == AGREEMENT || self.features.contains(wanted) || self.tools.contains(wanted)
    }

    /// The features and main tools that `before` has and this build lacks.
    pub fn losses(&self, before: &Self) -> Vec<String> {
        const MAIN_TOOLS: [&str; 4] = ["llama-server", "llama-cli", "llama-bench", "llama-quantize"];
        let is_rpc_server = |tool: &String| tool.ends_with("rpc-server");
        let is_kept =
            |name: &String| self.provides(name) || (is_rpc_server(name) && self.tools.iter().any(is_rpc_server));
        let tools = before.tools.iter().filter(|tool| MAIN_TOOLS.contains(&tool.as_str()) || is_rpc_server(tool));
        before.features.iter().chain(tools).filter(|name| !is_kept(name)).cloned().collect()
    }

    /// `help_failure` says why `--help` could not be read, in which case features are unknown rather than absent.
    pub(super) fn check(&self, require: &[String], help_failure: Option<&str>) -> Check {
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
        facts.read_help(
            "-c,    --ctx-size N   see --rpc\n--spec-type [none|ngram-mod]   not draft-mtp\n                 --rpc too",
        );
        assert_eq!(facts.flags, ["--ctx-size", "--spec-type"]);
        assert!(facts.features.is_empty());
    }
}
