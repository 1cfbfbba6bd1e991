//! Finds the guards that a command line sets off, and the flaws that it meets.

use std::ffi::OsString;

use crate::domain::facts::Facts;
use crate::domain::flaw::Flaw;
use crate::environment::{Inherited, VULKAN_MASK};
use crate::gfx::Backend;
use crate::llama::{SERVER, Settings, flag_value, flag_values, gguf};
use crate::manifests::agreement::{AGREEMENT, Workaround};
use crate::manifests::guards::{Condition, GUARDS, Guard};
use crate::manifests::name_matches;

pub struct Invocation<'a> {
    pub tool: &'a str,
    pub arguments: &'a [OsString],
    pub user: &'a Inherited,
    pub backend: Backend,
    pub build_number: Option<u64>,
    /// The long flags that the build's `--help` lists.
    pub known_flags: &'a [String],
    pub gpus: usize,
    pub is_on_apu: bool,
}

/// What a launcher of this build would add to a server's settings.
pub fn additions(settings: &Settings, facts: &Facts, build_number: Option<u64>, backend: Backend) -> Vec<String> {
    let run = Invocation {
        tool: SERVER,
        arguments: &settings.words().into_iter().map(OsString::from).collect::<Vec<_>>(),
        user: &Inherited::for_trial(settings),
        backend,
        build_number,
        known_flags: &facts.flags,
        gpus: 1,
        is_on_apu: false,
    };
    run.guards().into_iter().flat_map(|guard| guard.add.clone()).collect()
}

impl Invocation<'_> {
    pub fn guards(&self) -> Vec<&'static Guard> {
        if self.user.is_on("GFXUP_NO_GUARDS") {
            return Vec::new();
        }
        GUARDS.guards.iter().filter(|guard| self.sets_off(guard)).collect()
    }

    /// The first of the build's flaws that this model and these flags are likely to meet.
    pub fn flaw<'a>(&self, flaws: &'a [Flaw]) -> Option<&'a Flaw> {
        if flaws.is_empty() || !self.wants_gpu() || self.user.is_on("GFXUP_NO_GUARDS") {
            return None;
        }
        let model = flag_value(self.arguments, &["-m", "--model"]).or_else(|| self.user.get("LLAMA_ARG_MODEL"));
        let keys = model.and_then(|path| gguf::keys_of(path.as_ref()));
        let families = keys.map(|keys| AGREEMENT.families_of(&keys)).unwrap_or_default();
        flaws.iter().find(|flaw| {
            let words = flaw.workaround.as_deref().unwrap_or_default();
            let is_part =
                |known: &&Workaround| words.windows(known.arguments.len()).any(|part| part == known.arguments);
            let parts: Vec<_> = AGREEMENT.workarounds.values().filter(is_part).collect();
            let is_of_family =
                AGREEMENT.cases.iter().any(|case| case.name == flaw.case && families.contains(&&case.family));
            match &parts[..] {
                [] => is_of_family,
                _ => {
                    (is_of_family || parts.iter().all(|part| part.any_model))
                        && parts.iter().any(|part| self.needs(part))
                }
            }
        })
    }

    fn needs(&self, workaround: &Workaround) -> bool {
        (workaround.tools.is_empty() || workaround.tools.iter().any(|tool| tool == self.tool))
            && (workaround.when.is_empty() || workaround.when.iter().any(|condition| self.meets(condition)))
            && !workaround.unless.iter().any(|condition| self.meets(condition))
    }

    /// Whether it runs a model, and the user has not asked for no GPU.
    pub fn wants_gpu(&self) -> bool {
        let layers = self.value(&["-ngl", "--gpu-layers", "--n-gpu-layers"], Some("LLAMA_ARG_N_GPU_LAYERS"));
        let chores = ["quantize", "gguf", "tokenize", "download", "get", "version", "licenses", "help", "update"];
        self.tool != "llama"
            && !chores.iter().any(|job| self.tool.split('-').any(|word| word == *job))
            && self
                .value(&["-h", "--help", "--usage", "--version", "--list-devices", "--completion-bash"], None)
                .is_none()
            && layers.is_none_or(|layers| layers != "0")
            && self.devices().is_none_or(|devices| devices != "none")
    }

    fn devices(&self) -> Option<String> {
        self.value(&["-dev", "--device"], Some("LLAMA_ARG_DEVICE"))
    }

    fn sets_off(&self, guard: &Guard) -> bool {
        let builds = guard.first_build.unwrap_or(0)..=guard.last_build.unwrap_or(u64::MAX);
        let gpus =
            self.devices().or_else(|| self.user.get(VULKAN_MASK)).map_or(self.gpus, |list| list.split(',').count());
        guard.backends.contains(&self.backend)
            && (guard.tools.is_empty() || guard.tools.iter().any(|tool| tool == self.tool))
            && builds.contains(&self.build_number.unwrap_or(u64::MAX))
            && guard.has_flag.as_ref().is_none_or(|flag| self.known_flags.contains(flag))
            && guard.until.as_ref().is_none_or(|name| !GUARDS.changes[name].is_in(self.build_number, self.known_flags))
            && gpus >= guard.min_gpus
            && (self.is_on_apu || !guard.on_apu)
            && guard.when.iter().all(|condition| self.meets(condition))
            && !guard.unless.iter().any(|condition| self.meets(condition))
    }

    fn meets(&self, condition: &Condition) -> bool {
        let Condition { flags, env, is, at_least, model_has, adds_up, all, any } = condition;
        if !all.is_empty() || !any.is_empty() {
            return all.iter().all(|part| self.meets(part))
                && (any.is_empty() || any.iter().any(|part| self.meets(part)));
        }
        let fits = |item: &str| {
            (is.is_empty() || is.iter().any(|pattern| name_matches(pattern, &item.to_lowercase())))
                && at_least.is_none_or(|least| item.parse().is_ok_and(|number: u64| number >= least))
        };
        let holds = |value: String| match model_has {
            Some(key) => gguf::keys_of(value.as_ref()).is_some_and(|keys| keys.contains(key)),
            None => value.split(',').any(fits),
        };
        let given = flag_values(self.arguments, flags).rev().chain(env.iter().filter_map(|name| self.user.get(name)));
        given.take(if *adds_up { usize::MAX } else { 1 }).any(holds)
    }

    fn value(&self, flags: &[impl AsRef<str>], variable: Option<&str>) -> Option<String> {
        flag_value(self.arguments, flags).or_else(|| self.user.get(variable?)).map(|value| value.to_lowercase())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The words that the guards add and say, for a ROCm build.
    fn outcome(build_number: Option<u64>, known_flags: &[&str], line: &str) -> String {
        let run = Invocation {
            tool: SERVER,
            arguments: &line.split(' ').map(OsString::from).collect::<Vec<_>>(),
            user: &Inherited::default(),
            backend: Backend::Rocm,
            build_number,
            known_flags: &known_flags.iter().map(|flag| (*flag).into()).collect::<Vec<_>>(),
            gpus: 1,
            is_on_apu: false,
        };
        crate::text::list(run.guards().iter().map(|guard| &guard.message))
    }

    #[test]
    fn the_mtp_guard_ends_with_the_build_that_mended_top_k() {
        const FLAG: &str = "--no-spec-draft-backend-sampling";
        let adds = |number, flags: &[&str], line| outcome(number, flags, line).contains(FLAG);
        let twice = "--spec-type draft-mtp --spec-type ngram-mod";
        assert!(adds(Some(10069), &[FLAG], twice) && adds(None, &[FLAG], twice));
        assert!(!adds(Some(11669), &[FLAG], twice) && !adds(None, &[FLAG, "--models-memory-margin"], twice));
        assert!(!adds(Some(10069), &[FLAG], "--spec-type ngram-mod -md absent.gguf"));
    }

    #[test]
    fn only_two_pairs_of_quantised_caches_are_fast_on_rocm() {
        let is_slow = |line| outcome(None, &[], line).contains("slow");
        assert!(["-ctk q8_0", "-ctk q8_0 -ctv q4_0", "-ctk q5_1 -ctv q5_1", "-ctv Q4_0"].into_iter().all(is_slow));
        assert!(
            !["-ctk q8_0 -ctv q8_0", "-ctv q4_0 -ctk q4_0", "-ctk bf16", "-ctk q5_1 -fa off"].into_iter().any(is_slow)
        );
    }

    #[test]
    fn guards_name_only_changes_that_exist() {
        assert!(GUARDS.guards.iter().flat_map(|guard| &guard.until).all(|name| GUARDS.changes.contains_key(name)));
    }
}
