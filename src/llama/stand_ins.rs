//! The copies of `config.ini` that a trial sees, which hold only the keys that gfxup lets through.

use std::path::{Path, PathBuf};
use std::process::Command;

use super::config_ini::{IN_FOLDER, read_file, system_files};
use super::help::Help;
use super::setting::{Setting, Source};
use super::settings::Settings;
use crate::error::{Cause, Error, Hint, Problem, Result};
use crate::manifests::flags::FLAGS;
use crate::process::Overlay;
use crate::text;

/// What stands in for the two files during one start.
pub struct StandIns {
    user_folder: PathBuf,
    overlay: Option<Overlay>,
}

impl StandIns {
    /// Writes the keys of `settings` into files below `folder`.
    pub fn write(settings: &Settings, folder: &Path) -> Result<Self> {
        let user_folder = folder.join("user");
        let system = folder.join("system.ini");
        for (path, source) in [(&user_folder.join(IN_FOLDER), Source::UserFile), (&system, Source::SystemFile)] {
            let keys = settings.of_source(source).map(|key| format!("{} = {}\n", key.name, key.values.concat()));
            let keys = text::join(keys, "");
            if !keys.is_empty() || source == Source::SystemFile {
                fs_err::create_dir_all(path.parent().unwrap_or(folder))?;
                fs_err::write(path, format!("[*]\n{keys}"))?;
            }
        }
        let covered = system_files();
        let overlay = (!covered.is_empty()).then(|| Overlay::new(&system, &covered)).flatten();
        if overlay.is_none() {
            covered.iter().try_for_each(|path| require_harmless(path))?;
        }
        Ok(Self { user_folder, overlay })
    }

    pub fn apply(&self, command: &mut Command) {
        command.env("XDG_CONFIG_HOME", &self.user_folder);
        self.overlay.iter().for_each(|overlay| overlay.apply(command));
    }
}

/// No flag turns the system's file off, so where it cannot be covered it must be safe as it is.
fn require_harmless(path: &Path) -> Result<()> {
    let is_harmless = |key: &Setting| {
        let has_side_effect = key.is("--docker-repo") || key.is("--lookup-cache-dynamic");
        key.is_any(&FLAGS.outranked)
            || (key.role().is_some() && key.reaches_trial(&Help::default()) && !has_side_effect)
    };
    let harmful = read_file(path, Source::SystemFile, None).into_iter().filter(|key| !is_harmless(key));
    let harmful = text::excerpt(&text::list(harmful.map(|key| key.name)));
    if harmful.is_empty() {
        return Ok(());
    }
    let problem = Problem::HarmfulSystemSettings { path: path.into(), keys: harmful };
    Err(Error::needs_user(Cause::FILESYSTEM, problem).hint(Hint::MoveSystemSettings))
}
