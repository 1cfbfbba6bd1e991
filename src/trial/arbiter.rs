//! A build's own CPU, asked what is right. It maps the model from disk, and only if that leaves memory to spare.

use std::path::PathBuf;

use super::placement::Flags;
use super::subject::{Request, ServerRun};
use crate::domain::answers::Question;
use crate::domain::evidence::NoCpu;
use crate::domain::facts::Facts;
use crate::host::{self, Sysroot};
use crate::llama::{Settings, gguf};

/// Why the CPU is not to be asked about this model.
pub fn obstacle(model: Option<PathBuf>, root: &Sysroot) -> Option<NoCpu> {
    let size = model.and_then(|first| gguf::parts(&first).iter().map(|part| Some(part.metadata().ok()?.len())).sum());
    lack_of_room(size, host::memory_available(root))
}

/// The settings of `run`, with nothing on a GPU and no more context than the questions need.
pub fn settings(settings: &Settings, run: &ServerRun, request: &Request, facts: &Facts) -> Settings {
    let asks = |question| request.questions.iter().flatten().any(|asked| *asked == question);
    let needed = match () {
        () if asks(Question::DeepText) => run.sizes.deep,
        () if asks(Question::Image) => 8192,
        () => run.sizes.text.max(1024),
    };
    let mut flags = Flags::after(Vec::new(), facts);
    flags.add("--ctx-size", &["-c", &(needed + 64).min(run.footprint.context).to_string(), "-ngl", "0"]);
    let projector = if asks(Question::Image) { "--no-mmproj-offload" } else { "--no-mmproj" };
    let rest = [
        "--parallel 1",
        "--device none",
        "--fit off",
        "--no-repack",
        "--no-op-offload",
        "--cache-ram 0",
        "--no-warmup",
    ];
    rest.into_iter().chain([projector]).for_each(|setting| flags.add_if_listed(setting));
    let mut on_cpu = settings.without_placement().only(|setting| asks(Question::Image) || !setting.is("--mmproj"));
    on_cpu.add(&flags.words.iter().map(|word| word.to_string_lossy()).collect::<Vec<_>>());
    on_cpu
}

fn lack_of_room(size: Option<u64>, available: Option<u64>) -> Option<NoCpu> {
    let Some(size) = size else { return Some(NoCpu::SizeUnknown) };
    let (needed, available) = (size.saturating_add(size / 4 + (256 << 20)), available.unwrap_or(2 << 30));
    (needed > available).then_some(NoCpu::TooBig { needed, available })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_model_must_leave_memory_to_spare() {
        assert_eq!([16, 30].map(|size: u64| lack_of_room(Some(size << 30), Some(32 << 30)).is_some()), [false, true]);
    }
}
