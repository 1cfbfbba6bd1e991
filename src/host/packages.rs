//! From a missing library or tool to this distribution's command for it. Runs nothing.

use super::Host;
use crate::error::Hint;
use crate::manifests::packages::{Manager, Need, PACKAGES};
use crate::process::is_root;
use crate::text;

pub const VULKAN_DRIVER: &str = "vulkan-driver";
pub const VULKAN_SDK: &str = "vulkan-sdk";
pub const HIP_SDK: &str = "hip-sdk";
pub const COMPILER: &str = "c++";
pub const CMAKE: &str = "cmake";
pub const GIT: &str = "git";

/// Where AMD's current packages put each release.
const CURRENT_LAYOUT: &str = "/opt/rocm/core-*";

pub struct Remedy {
    /// What to paste or do, in order.
    pub hints: Vec<Hint>,
    /// Commands that do it unattended as root, of which only the last must succeed. Empty if the user has to act.
    pub commands: Vec<Vec<String>>,
}

/// `None` if a package cannot supply all of `missing`, which are sonames and the tool sets above.
pub fn remedy(host: &Host, missing: &[String]) -> Option<Remedy> {
    let needs: Vec<_> =
        missing.iter().map(|name| lookup(name)).collect::<Option<_>>().filter(|_| !missing.is_empty())?;
    let advice = |hint| Some(Remedy { hints: vec![hint], commands: Vec::new() });
    let os = &host.os;
    let manager = std::iter::once(&os.id)
        .chain(&os.id_like)
        .find_map(|id| PACKAGES.managers.iter().find(|manager| manager.distros.contains(id)));
    let source = manager.map_or(RocmSource::Distro, |manager| RocmSource::of(host, manager));
    let mut packages: Vec<String> = Vec::new();
    for (need, number) in &needs {
        let own = manager.and_then(|manager| need.packages.get(&manager.name));
        let amds = match source {
            RocmSource::Distro => None,
            RocmSource::OldAmd => need.old_amd.as_ref(),
            RocmSource::Amd | RocmSource::AmdOnceAdded => need.amd.as_ref(),
        };
        let patterns =
            amds.or(own).into_iter().flat_map(|names| names.split(' ')).map(|name| name.replace("{N}", number));
        for name in patterns.flat_map(|pattern| spell(&pattern, host, manager)) {
            if !packages.contains(&name) {
                packages.push(name);
            }
        }
    }

    let is_host = |id: &String| *id == os.id || *id == os.variant || (id == "ostree" && os.immutable);
    if let Some(immutable) = PACKAGES.immutable.iter().find(|immutable| immutable.ids.iter().any(is_host)) {
        return advice(Hint::Worded(
            immutable.advice.replace("{needs}", &missing.join(", ")).replace("{packages}", &packages.join(" ")),
        ));
    }
    let Some(manager) = manager else {
        return advice(Hint::InstallProviderOf(missing.into()));
    };
    let command = |flags: &[String]| [&manager.install, flags, &packages].concat();
    let to_paste = Hint::Paste(as_root(&text::shell_line(command(&[]))));
    if source == RocmSource::AmdOnceAdded && needs.iter().any(|(need, _)| need.amd.is_some()) {
        let first = Hint::AddAmdRepository { system: os.name.clone() };
        return Some(Remedy { hints: vec![first, to_paste], commands: Vec::new() });
    }
    let commands = manager.refresh.iter().cloned().chain([command(std::slice::from_ref(&manager.yes))]).collect();
    Some(Remedy { hints: vec![to_paste], commands })
}

/// The program that gives this user root; `None` for root itself, or if there is none.
pub fn escalator() -> Option<&'static str> {
    ["sudo", "doas"].into_iter().find(|program| !is_root() && which::which(program).is_ok())
}

/// `command` as this user would paste it.
pub fn as_root(command: &str) -> String {
    if is_root() && std::env::var_os("SUDO_USER").is_none() && which::which("sudo").is_err() {
        command.into()
    } else {
        format!("{} {command}", escalator().unwrap_or("sudo"))
    }
}

/// The entry for a soname or tool set, and the soname's number. That came out of a binary, so it must be just a number.
fn lookup(name: &str) -> Option<(&'static Need, &str)> {
    PACKAGES.needs.iter().find_map(|need| {
        let number = name.strip_prefix(&need.provides)?.trim_start_matches('.');
        number.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.').then_some((need, number))
    })
}

/// AMD's names hold the release and the exact target. Without the release, they follow the newest.
fn spell(pattern: &str, host: &Host, manager: Option<&Manager>) -> Vec<String> {
    let installed = host.root.glob(CURRENT_LAYOUT).pop().map(|prefix| text::numbers(&prefix.to_string_lossy()));
    let release = text::join(installed.unwrap_or_default().iter().take(2), ".");
    let name = pattern.replace("{V}", &release).replace("{dev}", manager.map_or("dev", |manager| &manager.dev));
    match &host.topology.targets(&host.topology.select(&[]))[..] {
        [] => vec![name.replace("{-gfx}", "")],
        targets => targets.iter().map(|gfx| name.replace("{-gfx}", &format!("-{gfx}"))).collect(),
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum RocmSource {
    Distro,
    /// Up to ROCm 7.2.
    OldAmd,
    Amd,
    AmdOnceAdded,
}

impl RocmSource {
    fn of(host: &Host, manager: &Manager) -> Self {
        let release = format!("{} {}", host.os.id, host.os.version.as_deref().unwrap_or_default());
        let Some(folder) = &manager.repositories else { return Self::Distro };
        let has_repository = |name: &str, address: &str| {
            let says = |file: &String| host.root.read(format!("{folder}/{file}")).unwrap_or_default();
            let names_it = |text: String| text.lines().any(|line| !line.starts_with('#') && line.contains(address));
            host.root.list(folder).iter().any(|file| file.starts_with(name) || names_it(says(file)))
        };
        if has_repository("amdrocm", "repo.amd.com/rocm") || !host.root.glob(CURRENT_LAYOUT).is_empty() {
            Self::Amd
        } else if has_repository("rocm", "repo.radeon.com/rocm") || !host.root.glob("/opt/rocm-*").is_empty() {
            Self::OldAmd
        } else if manager.old_rocm.iter().any(|old| release.starts_with(old)) {
            Self::AmdOnceAdded
        } else {
            Self::Distro
        }
    }
}
