//! The words for what the static checks found.

use std::fmt;

use crate::archive::Change;
use crate::checks::Detail;
use crate::environment::KPACK_FILES;
use crate::llama::SERVER;
use crate::text;

impl<T: Into<String>> From<T> for Detail {
    fn from(words: T) -> Self {
        Self::Text(words.into())
    }
}

impl fmt::Display for Detail {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&words(self))
    }
}

fn words(detail: &Detail) -> String {
    match detail {
        Detail::Text(words) => words.clone(),
        Detail::Several(details) => text::first_few(&Vec::from_iter(details.iter().map(words)), "; "),

        // The `checksum` and `launchers` checks
        Detail::HasPublishedHash { asset } => format!("`{asset}` has the published SHA-256"),
        Detail::HasGivenHash => "it has the given SHA-256".into(),
        Detail::NoPublishedHash { actual } => format!("no published hash to compare with; it is {actual}"),
        Detail::NoGivenHash { actual } => format!("no `--sha256` was given; it is {actual}"),
        Detail::FolderHasNoHash => "a folder has no published hash".into(),
        Detail::SourceHasNoHash => "your own source has no published hash".into(),
        Detail::InstalledFromOther { actual, expected } => format!("it was installed from {actual}, not {expected}"),
        Detail::NotRehashed => "`update --verify` rehashes the files".into(),
        Detail::NoReceipt => "the receipt is missing or damaged".into(),
        Detail::FilesUnchanged { count } => format!("all {count} files are as they were installed"),
        Detail::FileDiffers { file, change: Change::Missing } => format!("`{file}` is missing"),
        Detail::FileDiffers { file, change: Change::Changed } => format!("`{file}` has changed"),
        Detail::FileDiffers { file, change: Change::Added } => format!("`{file}` was added"),
        Detail::OfRuntime { version, detail } => format!("ROCm {version}: {detail}"),
        Detail::HasImage { engine, id } => format!("{engine} has the image {id}"),
        Detail::ImageGone { engine, id } => format!("{engine} no longer has the image {id}"),
        Detail::ImageWithoutServer { image } => {
            format!("`{image}` has no `{SERVER}` at its entry point, on its `PATH` or in its working folder")
        }
        Detail::LaunchersWhole => "each tool has its launcher".into(),
        Detail::LaunchersBroken { tools } => format!("the launcher of {tools} is missing or damaged"),

        // The `elf` check
        Detail::Resolves { count } => format!("{count} libraries and their symbols resolve"),
        Detail::Script { file } => format!("`{file}` is a script"),
        Detail::Defective { file, defect } => format!("`{file}` {defect}"),
        Detail::WrongMachine { file, built_for, host } => {
            format!("`{file}` is built for {built_for}, and this host is {host}")
        }
        Detail::LibraryForOtherMachine { file } => format!("`{file}` is built for another machine"),
        Detail::NeedsCpuFeatures { lacking } => {
            format!("it was compiled for a CPU with {lacking}, which this one lacks")
        }
        Detail::UsesMusl { file } => format!("`{file}` uses musl, whose loader rules gfxup does not model"),
        Detail::NoLoader { file, loader, is_musl } => {
            let why = if *is_musl { "it was built for musl" } else { "musl systems lack it, and NixOS needs nix-ld" };
            format!("`{file}` needs the loader {loader}, which this host lacks: {why}")
        }
        Detail::NoLibrary { file, library } => format!("`{file}` needs `{library}`, which was not found"),
        Detail::ExecutableStack { file } => {
            format!("`{file}` wants an executable stack, which glibc 2.41 and later refuse to a plugin")
        }
        Detail::NoSectionHeaders { file } => {
            format!("`{file}` has no section headers, so its symbols were not checked")
        }
        Detail::NeedsNewerGlibc { file, needed, present } => {
            format!("`{file}` needs glibc {needed}, this host has {present}")
        }
        Detail::AboveGlibcFloor { file, needed, floor } => {
            format!("`{file}` needs glibc {needed}, and the floor is {floor}")
        }
        Detail::NoVersion { file, version, provider } => {
            format!("`{file}` needs version {version}, which `{provider}` lacks")
        }
        Detail::NoSymbol { file, symbol } => {
            format!("`{file}` needs the symbol {symbol}, which no loaded library defines")
        }
        Detail::NoVersionedSymbol { file, symbol, version, provider } => {
            format!("`{file}` needs the symbol {symbol} (version {version}), which `{provider}` lacks")
        }
        Detail::SearchesWorkingFolder { file, run_path } => {
            format!("`{file}` also looks for libraries in the working directory (run path `{run_path}`)")
        }
        Detail::AffectsOnly { detail, part } => format!("{detail} (this affects only {part})"),
        Detail::WithoutLauncher { detail } => {
            format!("started from this shell without the environment that gfxup sets, {detail}")
        }
        Detail::NoBundledRocm => "this build ships no ROCm".into(),
        Detail::NoRocmFor { ordering } => format!("there is no {ordering} ROCm for this build to use"),

        // The `kernels` check
        Detail::HasKernels { targets, has_blas, held } => {
            let what = if *has_blas { "device code and rocBLAS kernels" } else { "device code" };
            let holds = if held.is_empty() { String::new() } else { format!(" (holds {})", text::list(held)) };
            format!("{what} for {}{holds}", text::list(targets))
        }
        Detail::NoTargetNamed { held } => {
            format!("no target was named with `--gfx`; it holds code for {}", text::list(held))
        }
        Detail::NotRocm => "only ROCm builds hold gfx kernels".into(),
        Detail::NoHipBackend => "this build has no HIP backend".into(),
        Detail::LibrariesUnknown => "the server's libraries could not be followed".into(),
        Detail::NoDeviceCode => "no HIP device code was found to read".into(),
        Detail::DeviceCodeUnread { file, reason } => format!(
            "the device code of `{file}` could not all be read: {}",
            reason.as_deref().unwrap_or("it holds no bundle")
        ),
        Detail::NoCodeForTarget { file, target, lacking_bundles, all_bundles, held } => {
            let part = if lacking_bundles < all_bundles {
                format!(" in {lacking_bundles} of its {all_bundles} bundles")
            } else {
                String::new()
            };
            format!("`{file}` has no code for {target}{part}, only for {}", text::list(held))
        }
        Detail::NoBlasCode { file, target } => format!("`{file}` has no code for {target}"),
        Detail::KpackUnread { file } => format!("the kpack reference of `{file}` could not be read"),
        Detail::NoKpackFile { file, target, path } => {
            format!("`{file}` looks for its {target} code in `{path}`, which is not there")
        }
        Detail::KpackVariableWrong { file, target } => {
            format!("`{KPACK_FILES}` names no file with the {target} code of `{file}`; unset it")
        }
        Detail::NoBlasFolder { file } => format!("`{file}` has no kernel folder beside it"),
        Detail::NoBlasFiles { target, folder } => format!("rocBLAS has no kernel files for {target} in `{folder}`"),
        Detail::BlasFilesMissing { target, folder, files } => {
            format!("kernel files for {target} in `{folder}` are missing or empty: {files}")
        }
        Detail::NoLtFiles { target, folder } => format!("hipBLASLt has no kernel files for {target} in `{folder}`"),
        Detail::LtFilesMissing { target, folder, files } => {
            format!("hipBLASLt lacks {} for {target} in `{folder}`", text::first_few(files, ", "))
        }
    }
}
