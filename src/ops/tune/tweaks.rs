//! Which of the settings in `manifests/tuning.toml` are worth trying on a line, and the line that each makes.

use crate::gfx::Backend;
use crate::llama::{CommandLine, Line, Pasted, Settings, gguf};
use crate::manifests::tuning::{TUNING, Tweak};

/// What decides whether a setting applies, besides the line.
#[derive(Clone, Copy)]
pub struct Conditions {
    pub backend: Backend,
    pub amd_gpus: usize,
    /// Whether the build can draft with MTP, and the model has the layers for it.
    pub can_draft: bool,
}

pub fn all() -> impl Iterator<Item = &'static Tweak> {
    TUNING.tweaks.iter()
}

pub fn has_mtp_layers(settings: &Settings) -> bool {
    let mut files = settings.model_file().into_iter().chain(settings.cached_files());
    files.any(|file| gguf::keys_of(&file).is_some_and(|keys| keys.contains(gguf::MTP_LAYERS)))
}

pub fn applies(tweak: &Tweak, line: &Line, conditions: Conditions) -> bool {
    let settings = line.settings();
    let suits = (tweak.backends.is_empty() || tweak.backends.contains(&conditions.backend))
        && conditions.amd_gpus >= tweak.min_gpus
        && (!tweak.generates || settings.generates())
        && (!tweak.drafts || (conditions.can_draft && !settings.drafts()));
    let Pasted { variables, arguments, .. } = Pasted::parse(&tweak.set);
    match &arguments[..] {
        // A variable may hold a list of the owner's, which is not gfxup's to overwrite.
        [] => suits && variables.keys().all(|name| !line.environment.contains_key(name)),
        [flag, value, ..] => {
            let in_force = settings.value(flag).filter(|value| *value != "auto").or(tweak.default.as_deref());
            // A micro-batch is cut to the batch, which is the owner's.
            let is_cut = flag == "-ub" && with(line, tweak).settings().micro_batch().to_string() != *value;
            suits && in_force != Some(value) && !is_cut
        }
        [_] => suits,
    }
}

pub fn with(line: &Line, tweak: &Tweak) -> Line {
    let mut command = CommandLine { arguments: line.arguments.clone(), variables: line.environment.clone() };
    let Pasted { variables, arguments, .. } = Pasted::parse(&tweak.set);
    command.set(CommandLine { arguments, variables });
    Line { arguments: command.arguments, environment: command.variables, ..line.clone() }
}

/// The words that make the owner's line of the one with `gains`. A later gain replaces an earlier one of the same flag.
pub fn words(gains: &[&Tweak]) -> Vec<String> {
    let changes = gains.iter().fold(Line::default(), |line, tweak| with(&line, tweak));
    changes.environment.iter().map(|(name, value)| format!("{name}={value}")).chain(changes.arguments).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tried(words: &str, backend: Backend, amd_gpus: usize, can_draft: bool) -> String {
        let line = Line::new(&Vec::from_iter(words.split(' ').map(String::from)), &[].into(), "/".as_ref());
        let conditions = Conditions { backend, amd_gpus, can_draft };
        crate::text::list(all().filter(|tweak| applies(tweak, &line, conditions)).map(|tweak| tweak.set.join(" ")))
    }

    #[test]
    fn only_what_suits_the_line_and_changes_it_is_tried() {
        assert_eq!(tried("-m a", Backend::Vulkan, 0, false), "-ub 2048, -ub 1024, -fa off");
        assert_eq!(
            tried("-m a -b 1024 --ubatch-size 128 -fa off", Backend::Cpu, 0, false),
            "-ub 1024, -ub 512, -fa on"
        );
        assert_eq!(tried("-m a --embedding", Backend::Rocm, 2, true), "-sm tensor, -fa off, ROCBLAS_USE_HIPBLASLT=1");
        assert!(tried("-m a", Backend::Cpu, 0, true).starts_with("--spec-type draft-mtp"));
        assert!(tried("-m a -md b", Backend::Cpu, 0, true).starts_with("-ub"));
    }

    #[test]
    fn every_setting_has_evidence_and_reaches_a_trial() {
        for tweak in all() {
            let line = with(&Line::default(), tweak);
            let in_trial = line.settings().for_trial(&crate::llama::Help::default());
            assert!(!tweak.evidence.is_empty() && in_trial.all.len() == 1, "{:?}", tweak.set);
        }
    }
}
