//! The words of every hint.

use crate::environment::masks;
use crate::hint::Hint;
use crate::{packages, text};

impl<T: Into<String>> From<T> for Hint {
    fn from(words: T) -> Self {
        Self::Worded(words.into())
    }
}

pub fn words(hint: &Hint) -> String {
    match hint {
        Hint::Worded(words) => words.clone(),
        Hint::Install => "run `gfxup install`".into(),
        Hint::Repair => "run `gfxup update --verify`".into(),
        Hint::FreeDiskSpace => "free some space (`gfxup prune --keep 1` removes old builds) or point `GFXUP_HOME` at a larger disk".into(),
        Hint::UpdateGfxup => "get a newer gfxup with `gfxup self update`".into(),
        Hint::GrantAccess => "give this user access to that path, or choose another (the store moves with `GFXUP_HOME`)".into(),
        Hint::CheckPath => "check that path, then run the command again".into(),
        Hint::SetHome => "set `GFXUP_HOME` to another folder".into(),
        Hint::MoveAway => "move it away, or point `GFXUP_HOME` at a folder of its own".into(),
        Hint::Remount => "remount it with `exec`, or use a folder on another one (the store moves with `GFXUP_HOME`)".into(),
        Hint::WaitForOtherRun => "let it finish or stop it, then try again".into(),
        Hint::StopThenUninstall => "stop it, then run `gfxup self uninstall` again".into(),
        Hint::PutOnPath(folder) => format!("add `export PATH={}:\"$PATH\"` to your shell profile", text::shell_word(folder)),
        Hint::CorrectSetting => "correct that setting".into(),
        Hint::GoOnline => "drop `--offline`, or give a folder with `--mirror`".into(),
        Hint::WaitOrUseToken => "wait that long, or set `GITHUB_TOKEN`".into(),
        Hint::TrustProxy => "if a proxy inspects TLS here, point `SSL_CERT_FILE` at its root certificate".into(),
        Hint::CheckAddress => "check the address, or try again later".into(),
        Hint::CheckNetwork => "check the network and `HTTPS_PROXY` and try again, or use `--mirror`".into(),
        Hint::CheckConda => "check that this conda client can reach its channel".into(),
        Hint::NameMirror => "name its mirror with `--mirror`".into(),
        Hint::RefreshMirror => "run `gfxup mirror` on the mirror's folder, which fetches missing and damaged files again".into(),
        Hint::MakeMirror => "check the address, or make the mirror with `gfxup mirror DIR`".into(),
        Hint::CorrectLine => "correct that line, or delete the file and have gfxup write it again".into(),
        Hint::CheckGitRef => "check the address and the ref; the form is `--source URL#REF`".into(),
        Hint::NameTopFolder => "give `--source` the top folder of the source".into(),
        Hint::ReadLog(log) => format!("the whole log is in `{}`", log.display()),
        Hint::FewerJobs => "the compiler was killed, probably for memory: free some or lower `--jobs`, and the build goes on where it stopped".into(),
        Hint::UpgradeRocm(floor) => format!("upgrade ROCm to {floor} or later (see rocm.docs.amd.com)"),
        Hint::RocmFor(gfx) => format!("install a ROCm release that supports {gfx} (see rocm.docs.amd.com)"),
        Hint::RepairRocm => "repair or upgrade ROCm (see rocm.docs.amd.com)".into(),
        Hint::UpgradeCmake => "install a newer CMake, for one with `pipx install cmake`".into(),
        Hint::Paste(command) => command.clone(),
        Hint::InstallProviderOf(missing) => format!("install what provides {} with this system's package manager", text::list(missing)),
        Hint::AddAmdRepository { system } => format!("add AMD's ROCm repository (see rocm.docs.amd.com), since {system} has no recent ROCm of its own"),
        Hint::ListGpus => "`gfxup detect` lists them".into(),
        Hint::UnsetSysroot => "unset it to read this machine's own facts".into(),
        Hint::DoWithoutGpu => "to do without it, pass `--backend cpu`".into(),
        Hint::NameOtherGpu => "to install for another machine's GPU, name it with `--gfx`".into(),
        Hint::OrVulkan => "or pass `--backend vulkan`".into(),
        Hint::UseGlibc => "use a glibc container, or `gfxup install --source`".into(),
        Hint::PassDevices => "start the container with `--device /dev/kfd --device /dev/dri`".into(),
        Hint::AddContainerGroups(groups) => format!("start the container with `{}` (rootless Podman: `--group-add keep-groups`)", text::join(groups.iter().map(|group| format!("--group-add {group}")), " ")),
        Hint::JoinGroups(groups) => format!("run `{} \"$USER\"`, then log in again", packages::as_root(&format!("usermod -aG {}", text::join(groups.iter().map(text::shell_word), ",")))),
        Hint::RocmForWsl => "for an AMD GPU, install ROCm for WSL (see rocm.docs.amd.com) so that `rocminfo` lists it".into(),
        Hint::ReadKfdLog => "see why with `sudo dmesg | grep kfd`; a newer kernel may know the card, and Vulkan does not need it".into(),
        Hint::KernelWithKfd => "for ROCm, boot a kernel built with CONFIG_HSA_AMD; Vulkan does not need it".into(),
        Hint::BindAmdgpu => "bind it to amdgpu; `sudo dmesg | grep amdgpu` shows a missing firmware or `nomodeset`".into(),
        Hint::Unset(names) => format!("run `unset {}`, and remove that from your shell profile and service files", names.join(" ")),
        Hint::MaskForOtherBuilds(mask) => format!("for other builds, run `export {}={mask}`", masks::ROCR),
        Hint::ReinstallRocm => "reinstall all ROCm packages from one release".into(),
        Hint::TrimLibraryPath => "remove that folder from `LD_LIBRARY_PATH`".into(),
        Hint::RemoveUnusedRocm => "remove those you do not use; gfxup tries each on its own".into(),
        Hint::RaiseLimit => "raise the limit that `ulimit -a` shows, or free some memory, then try again".into(),
    }
}
