//! The two second opinions on a build's answers: its own CPU, and the same GPU with flash attention flipped.

use std::path::PathBuf;

use super::placement::Flags;
use super::subject::{CpuRoom, Request};
use crate::domain::evidence::NoCpu;
use crate::domain::facts::Facts;
use crate::host::{self, Host};
use crate::llama::{Settings, gguf};

/// Checks whether the CPU can be asked. It maps the model from disk, which must leave memory to spare.
pub fn room_for_cpu(model: Option<PathBuf>, host: &Host) -> Result<CpuRoom, NoCpu> {
    let size = model.and_then(|first| gguf::parts(&first).iter().map(|part| Some(part.metadata().ok()?.len())).sum());
    room(size.ok_or(NoCpu::SizeUnknown)?, host::reclaimable_memory(host).unwrap_or(2 << 30))
}

/// Returns the same settings with nothing on a GPU.
pub fn on_cpu(settings: &Settings, request: &Request, facts: &Facts) -> Settings {
    let mut flags = for_short_text(request, facts);
    flags.add("--n-gpu-layers", &["-ngl", "0"]);
    for setting in ["--device none", "--fit off", "--no-repack", "--no-op-offload", "--no-warmup", "--no-mmproj"] {
        flags.add_if_listed(setting);
    }
    flags.after_settings(settings.without_placement().only(|setting| !setting.is("--mmproj")))
}

/// Returns the same settings with flash attention off if it was on or automatic, and on if it was off.
pub fn with_other_attention(settings: &Settings, request: &Request, facts: &Facts) -> Settings {
    let is_off =
        settings.last("--flash-attn").is_some_and(|setting| !setting.is_on() && setting.value() != Some("auto"));
    let mut flags = for_short_text(request, facts);
    flags.add_if_listed(if is_off { "--flash-attn on" } else { "--flash-attn off" });
    flags.after_settings(settings.only(|setting| !setting.is("--flash-attn")))
}

/// Returns the flags for a small context. A large one would cost memory for nothing, and much of it without flash
/// attention.
fn for_short_text<'a>(request: &Request, facts: &'a Facts) -> Flags<'a> {
    let needed = request.script.text.as_ref().map_or(0, |text| text.prompt().len() + text.reply.len());
    let context = (needed + 64).max(1024).min(request.max_context.unwrap_or(usize::MAX));
    let mut flags = Flags::after(Vec::new(), facts);
    flags.add("--ctx-size", &["-c", &context.to_string()]);
    flags.add_if_listed("--parallel 1");
    flags
}

fn room(model_bytes: u64, available: u64) -> Result<CpuRoom, NoCpu> {
    let needed = model_bytes.saturating_add(model_bytes / 4 + (256 << 20));
    if needed > available {
        return Err(NoCpu::TooBig { needed, available });
    }
    // A service on an APU, or one that keeps its experts on the CPU, may take as much again.
    Ok(if needed > available / 2 { CpuRoom::Alone } else { CpuRoom::BesideServices })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_model_must_leave_memory_to_spare() {
        let rooms = [8, 16, 30].map(|size: u64| room(size << 30, 32 << 30).ok());
        assert_eq!(rooms, [Some(CpuRoom::BesideServices), Some(CpuRoom::Alone), None]);
    }
}
