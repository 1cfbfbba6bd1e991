//! A quick question to the server beside a tool, in the environment that the tool gets.

use std::path::Path;
use std::time::Duration;

use crate::environment::{Environment, masks};
use crate::gfx::Backend;
use crate::llama::{SERVER, Settings, StandIns};
use crate::process::{self, Deadline, Output, Scratch, Supervised};
use crate::trial::devices::lists_devices;

/// Whether it is certain that the build in the folder `tools` would run on the CPU.
pub fn sees_no_device(tools: &Path, environment: &Environment, backend: Backend) -> bool {
    let listing = ask(tools, environment, "--list-devices", None);
    listing.is_some_and(|listing| listing.ending.is_success() && !lists_devices(&listing.stdout, backend))
}

/// `mask` stands for all of the user's own.
pub fn ask(tools: &Path, environment: &Environment, flag: &str, mask: Option<&str>) -> Option<Output> {
    let mut command = process::without_secrets(tools.join(SERVER));
    environment.apply(command.arg(flag).env("GGML_NO_BACKTRACE", "1"));
    // The user's settings could make this start empty the log of their server.
    let scratch = Scratch::new().ok()?;
    StandIns::write(&Settings::default(), scratch.path()).ok()?.apply(&mut command);
    std::env::vars_os()
        .filter(|(name, _)| name.to_string_lossy().starts_with("LLAMA_"))
        .for_each(|(name, _)| _ = command.env_remove(name));
    if let Some(mask) = mask {
        masks::VARIABLES.iter().for_each(|name| _ = command.env_remove(name));
        command.env(masks::ROCR, mask);
    }
    Some(Supervised::spawn(&mut command).ok()?.wait(Deadline::total(Duration::from_secs(20))))
}
