//! A gfxup that a package manager owns. The launchers are copies of it, so they look out for its upgrades.

use std::io;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::{PACKAGE, Store, atomic};
use crate::folder::{delete, names};
use crate::host::stamp;
use crate::process;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Manager {
    Uv,
    Pipx,
    Pip,
    Cargo,
    System,
}

/// Who owns the gfxup at `program`, by what lies around it.
pub fn manager(program: &Path) -> Option<Manager> {
    let prefix = program.parent().filter(|bin| bin.ends_with("bin"))?.parent()?;
    let has = |name: &str| prefix.join(name).exists();
    let has_wheel = || {
        let pythons = names(&prefix.join("lib")).into_iter().filter(|name| name.starts_with("python"));
        let folders = pythons.flat_map(|python| {
            ["site-packages", "dist-packages"].map(|packages| prefix.join("lib").join(&python).join(packages))
        });
        folders.flat_map(|folder| names(&folder)).any(|name| name.starts_with("gfxup-") && name.ends_with(".dist-info"))
    };
    let is_crate = std::fs::read_to_string(prefix.join(".crates.toml")).is_ok_and(|crates| crates.contains("\"gfxup "));
    match () {
        () if has("uv-receipt.toml") => Some(Manager::Uv),
        () if has("pipx_metadata.json") => Some(Manager::Pipx),
        () if has_wheel() => Some(Manager::Pip),
        () if is_crate => Some(Manager::Cargo),
        () if has("share/doc/gfxup") || prefix.starts_with("/nix/store") => Some(Manager::System),
        () => None,
    }
}

impl Store {
    /// Notes where the launchers were copied from, if a package manager will replace that.
    pub(super) fn note_package(&self, own: &Path) -> io::Result<()> {
        let note = self.home.join(PACKAGE);
        match own.to_str().filter(|_| manager(own).is_some()) {
            _ if own.starts_with(self.bin()) => {}
            Some(path) => _ = atomic::write(&note, format!("{}\n{path}", stamp(own)).as_bytes(), self.mode(0o644))?,
            None => delete(&note),
        }
        Ok(())
    }

    /// Makes the store's own copy of gfxup become the packaged one. It returns if that is gone.
    pub fn hand_over(&self, own: &Path) {
        if let Some((_, packaged)) =
            self.package().filter(|(_, packaged)| !packaged.starts_with(self.bin()) && packaged != own)
        {
            let home =
                std::env::var_os("GFXUP_HOME").filter(|home| !home.is_empty()).unwrap_or(self.home.clone().into());
            let _ = Command::new(packaged).args(std::env::args_os().skip(1)).env("GFXUP_HOME", home).exec();
        }
    }

    /// Has an upgraded package renew the launchers. Nothing here keeps a tool from starting.
    pub fn follow_package(&self) {
        let is_writable = || rustix::fs::access(self.bin(), rustix::fs::Access::WRITE_OK).is_ok();
        if let Some((_, packaged)) =
            self.package().filter(|(noted, packaged)| *noted != stamp(packaged) && is_writable())
        {
            process::output_of(
                Command::new(packaged)
                    .args(["self", "renew-launchers"])
                    .env("GFXUP_HOME", &self.home)
                    .env_remove("GFXUP_PROFILE"),
            );
        }
    }

    /// Root does not follow a package that another user installed, such as one from `uv tool` in their home folder.
    fn package(&self) -> Option<(String, PathBuf)> {
        let note = String::from_utf8(super::format::bytes_of(&self.home.join(PACKAGE)).ok()?).ok()?;
        note.split_once('\n')
            .map(|(noted, path)| (noted.into(), PathBuf::from(path)))
            .filter(|(_, path)| path.is_file() && process::trust::is_trusted(path))
    }
}
