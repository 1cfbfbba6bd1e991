//! The words of every error.

use std::fmt;

use crate::error::{Problem, ReleaseFile, ReleaseSource};
use crate::text;

const NO_SUPPORTED_GPU: &str = "this machine has no AMD GPU that ROCm supports";

impl<T: Into<String>> From<T> for Problem {
    fn from(words: T) -> Self {
        Self::Text(words.into())
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&words(self))
    }
}

fn words(problem: &Problem) -> String {
    match problem {
        Problem::Text(words) => words.clone(),

        // The store and the settings
        Problem::FileTooLarge { path, largest } => {
            format!("`{}` is larger than {}", path.display(), text::size(*largest))
        }
        Problem::NewerFormat { place, version } => {
            format!("`{place}` has format version {version}, which this gfxup cannot read")
        }
        Problem::DamagedFile { path } => format!("`{}` is damaged", path.display()),
        Problem::DamagedReceipt { id } => format!("the receipt of build {id} is damaged"),
        Problem::CannotWrite { path, reason } => format!("could not write `{}`: {reason}", path.display()),
        Problem::WrongLine { place, line, reason } => format!("`{place}`, line {line}: {reason}"),
        Problem::InWayOfLauncher { path } => {
            format!("`{}` is not gfxup's, and is in the way of a launcher", path.display())
        }
        Problem::InWayOfStore { path } => format!("`{}` is not gfxup's, and the store needs that name", path.display()),
        Problem::InWayOfProfile { path } => {
            format!("`{}` is not gfxup's, and the profile needs that name", path.display())
        }
        Problem::UntrustedStore { store, path } => format!(
            "root does not use the store in `{}`, because another user can change `{}`",
            store.display(),
            path.display()
        ),
        Problem::HomeHasLoaderWord(home) => format!(
            "the loader cannot search `{}`, as it has `$ORIGIN`, `$LIB` or `$PLATFORM`, which it would replace",
            home.display()
        ),
        Problem::HomeHasSeparator(home) => {
            format!("the loader cannot search `{}`, as it has a `:`, a `;` or bytes that are not text", home.display())
        }
        Problem::HomeNotExpanded { given } => {
            format!("`GFXUP_HOME` is `{}`, which no shell has expanded", given.display())
        }
        Problem::NoHomeForBuilds => "there is no home folder to keep builds in".into(),
        Problem::LockHeldTooLong { path } => format!("another gfxup has held `{}` for too long", path.display()),
        Problem::NothingInstalled { store } => format!("no build is installed in `{}`", store.display()),
        Problem::EmptyProfile { name } => format!("the profile `{name}` has no build"),
        Problem::NoProfile { name } => format!("there is no profile `{name}`"),
        Problem::BuildStillRunning { builds } => format!("a program from build {builds} is still running"),
        Problem::DiskNearlyFull { store, free } => {
            format!("the disk of `{}` has only {} free", store.display(), text::size(*free))
        }
        Problem::NoRoomForRocm { store, free } => {
            format!("`{}` has {} free, and a ROCm build needs about 4 GiB", store.display(), text::size(*free))
        }
        Problem::NoWorkload { profile, name } => format!("the profile `{profile}` has no workload `{name}`"),
        Problem::NoReleasesToPin { source } => format!("this build came from `{source}`, which has no releases to pin"),
        Problem::PinnedByDigest => "this image is named by its digest, which cannot move".into(),
        Problem::PinnedByLockFile => "a lock file pins this build already".into(),
        Problem::WrongPackName { path } => format!("a pack is a tar.zst, which `{}` does not say", path.display()),

        // The host
        Problem::NoSuchGpu { known } => format!("`--gpu` names no GPU of this machine, which has {known}"),
        Problem::SysrootNotFolder { given } => {
            format!("`GFXUP_SYSROOT` is `{}`, which is not a folder", given.display())
        }
        Problem::LimitTooTight { limit } => format!("{limit}, which is too little to check a build"),
        Problem::WrongProbeTimeout => "`GFXUP_PROBE_TIMEOUT` must be a whole number of seconds".into(),
        Problem::MountedNoexec { path } => {
            format!("`{}` is on a file system mounted noexec, so nothing can run from it", path.display())
        }
        Problem::HarmfulSystemSettings { path, keys } => format!(
            "`{}` sets {keys} for every start of llama.cpp, and this user may not hide it from a trial",
            path.display()
        ),
        Problem::GpuOutOfReach { reason } => {
            format!("the GPU is out of reach: {}", reason.as_deref().unwrap_or(NO_SUPPORTED_GPU))
        }
        Problem::RocmOutOfReach { reason } => {
            format!("ROCm is out of reach: {}", reason.as_deref().unwrap_or(NO_SUPPORTED_GPU))
        }
        Problem::GpuGone { id, reason } => {
            format!("a GPU that build {id} was proven on is gone or not permitted{}", after_colon(reason))
        }
        Problem::GpuMayBeFull { problem, users } => {
            let who = if users.is_empty() { "another program".into() } else { text::first_few(users, ", ") };
            format!("{problem}; the GPU may be full because of {who}")
        }

        // Downloads and publishers
        Problem::NotFolderOrAddress { setting } => {
            format!("`{setting}` is neither a folder nor an http, https or file address")
        }
        Problem::UnescapedLogin { setting } => {
            format!("it is not clear where the login ends in the address of `{setting}`")
        }
        Problem::NeedsHttps { variable } => {
            format!("`{variable}` must be an https address; plain http is allowed only on loopback")
        }
        Problem::NoRoomForDownload { needed, folder, free } => format!(
            "the download needs about {} of disk space, and `{}` has {} free",
            text::size(*needed),
            folder.display(),
            text::size(*free)
        ),
        Problem::ListedButAbsent { location } => format!("`{location}` is listed but not there"),
        Problem::PublishedWithoutHash { asset } => format!("`{asset}` is published without a SHA-256"),
        Problem::UntrustedRelease { publisher, tag, reason } => {
            format!("{publisher} {tag} cannot be trusted: {reason}")
        }
        Problem::NoCondaClient { channel } => {
            format!("{channel} is reached through a conda client, and none is on `PATH`")
        }
        Problem::NotOnGitHub { asset, publisher } => format!("GitHub has no `{asset}` from {publisher}"),
        Problem::NotInMirror { mirror, asset, publisher } => {
            format!("the mirror `{mirror}` has no `{asset}` from {publisher}")
        }
        Problem::WheelNotInMirror { mirror, wheel } => format!("the mirror `{mirror}` has no `{wheel}`"),
        Problem::NotAMirror { place, index } => format!("`{place}` is not a mirror: it has no `{index}`"),
        Problem::ChangedWhileInstalling { asset } => format!("`{asset}` changed while it was being installed"),
        Problem::CondaFailed { program, channel, said } => {
            format!("`{}` could not get llama.cpp from {channel}: {said}", program.display())
        }
        Problem::NeedsNewerGlibc { publisher, kind, floor, here } => {
            format!("{publisher}'s {kind} build needs glibc {floor}, this host has {here}")
        }
        Problem::NoBuildOnOffer { wanted, tag, targets, place } => {
            no_build_on_offer(*wanted, tag.as_deref(), targets, *place)
        }
        Problem::NoSuchRelease { tag } => format!("no publisher has a release `{tag}`"),
        Problem::NothingToLock { target } => format!("there is no ROCm build for {target} to lock"),
        Problem::NoBuildFits => "no publisher has a build that fits".into(),
        Problem::NoGfxupForMachine { release, machine } => format!("`{release}` has no gfxup for {machine}"),
        Problem::NewGfxupFails { version, current } => {
            format!("gfxup {version} does not start on this machine, so {current} stays")
        }
        Problem::UnpinnedWheel { wheel } => format!("AMD publishes no hashes, and gfxup has no pin for `{wheel}`"),
        Problem::RocmNotInstalled { version } => format!("ROCm {version} is not installed in this store"),
        Problem::RocmNeededByBuild { version, id } => format!("build {id} needs ROCm {version}"),
        Problem::RocmNeededByProgram { version } => format!("a running program needs ROCm {version}"),
        Problem::WheelsWithoutHip { version } => format!("the wheels of ROCm {version} hold no HIP runtime"),

        // Builds and their verdicts
        Problem::NoServerIn { place } => format!("`{place}` holds no `llama-server`"),
        Problem::PartOfSystem { name, root } => {
            format!("`{name}` is part of the system's own `{}`, which cannot be copied as a build", root.display())
        }
        Problem::NoUsableBackend { name } => format!("`{name}` has no backend that can use this machine's GPU"),
        Problem::HashOfFolder => "`--sha256` checks an archive, and this is not one".into(),
        Problem::NotASourceTree { folder } => {
            format!("`{}` is not a llama.cpp source tree: it has no `CMakeLists.txt`", folder.display())
        }
        Problem::GitFailed { said } => format!("git could not fetch the source: {said}"),
        Problem::CompileFailed { step, reason } => format!("{step} failed: {reason}"),
        Problem::NeedsPackages => "no build can work here until something is installed".into(),
        Problem::NonePassedWorkloads => "no build passed your workloads".into(),
        Problem::NonePassedChecks => "no build passed the checks on this machine".into(),
        Problem::NoKeptImageFits => "no image that is kept will do".into(),
        Problem::FailedInService { id, reason } => format!("the build {id} failed in service: {reason}"),
        Problem::NotTaken { id, reason } => format!("build {id} is not taken: {reason}"),
        Problem::DamagedBuild { id, differences } => format!("build {id} is damaged: {differences}"),
        Problem::FailsOnHost { id, reason } => format!("build {id} does not pass on this host: {reason}"),
        Problem::NotProven { build, problem } => format!("{build} could not be proven: {problem}"),
        Problem::NotTried { build, problem } => format!("{build} could not be tried: {problem}"),
        Problem::NotJudged { build, problem } => format!("{build} could not be judged: {problem}"),
        Problem::NoModelToTime => "no workload has its model".into(),
        Problem::NothingToBeat => "the active build does not work here, so there is nothing to beat".into(),

        // Launchers
        Problem::CannotStart { program, reason } => format!("could not start `{}`: {reason}", program.display()),
        Problem::StrictRefusal { cause, problem } => format!("strict serving refuses to start ({cause}): {problem}"),
        Problem::GpuMissing => "this build's GPU is missing".into(),
        Problem::AllGpusMasked => "a device mask hides every GPU".into(),
        Problem::SeesNoDevice { backend } => format!("the build sees no {backend} device"),

        // Bisection
        Problem::BisectingImage => "`bisect` searches releases, and an image has none".into(),
        Problem::SameEnds => "`--good` and `--bad` name the same release".into(),
        Problem::EndsNotPublished { good, bad } => format!("no publisher has both {good} and {bad}"),
        Problem::NoneFoundBad => "no release was found bad".into(),
        Problem::EndNotTried { tag, reason } => format!("{tag} cannot be tried: {reason}"),
        Problem::GoodEndFails { tag, reason } => format!("{tag} is not good here: {reason}"),
        Problem::BadEndPasses { tag } => format!("{tag} is not bad here: it passes"),
        Problem::NoLongerGood { tag, reason } => format!("{tag} is no longer good: {reason}"),
        Problem::DoubtfulFailure { detail } => format!("{detail}, which need not be the release's fault"),

        // Services
        Problem::NoSystemUnit { unit } => format!("the system's systemd has no unit {unit}; it may be a user's"),
        Problem::NoUserUnit { unit } => format!("this user's systemd has no unit {unit}"),
        Problem::UnitNeedsRoot { unit } => format!("{unit} is a system unit, which only root can look after"),
        Problem::SystemctlFailed { command, said } => format!("`systemctl {command}` failed: {said}"),
        Problem::PathUnfitForUnit { path } => format!("a unit file cannot name `{path}`"),
        Problem::NoHomeForUnits => "there is no home folder to keep units in".into(),
        Problem::UnitExists { unit } => format!("there is a {unit} already, which gfxup did not write"),
        Problem::UnitFilesUnreadable { unit, folder } => {
            format!("the files of {unit} in `{}` can no longer be read", folder.display())
        }
        Problem::UntrustedProgram { program } => {
            format!("root's units would run `{}`, which another user can change", program.display())
        }
        Problem::InWayOfUnit { path } => format!("`{}` is not this store's, and gfxup needs that name", path.display()),
        Problem::ReservedUnitName => "names that start with `gfxup-` are kept for gfxup's own units".into(),
        Problem::StillBusy { units, waited } => format!("{units} is still at work after {waited}"),
        Problem::CouldNotRestart { unit, path } => {
            format!("{unit} is not stopped, as it could not start again: `{}` is gone", path.display())
        }
        Problem::TransientUnit { unit } => {
            format!("{unit} is transient, and could not be started again once it was stopped")
        }
        Problem::NotRestartable { unit } => format!("{unit} is not a service that can be stopped and started again"),
        Problem::PortInUse { port } => format!("nothing was changed, as another program listens on port {port}"),
        Problem::LineNotTried { reason } => format!("nothing was changed, as the line could not be tried: {reason}"),
        Problem::LineFails { reason } => format!("nothing was changed, as the line fails: {reason}"),
        Problem::NewerReleaseHeld { problem, workload } => {
            format!("{problem}; `{workload}` holds back the newer release")
        }
        Problem::ServiceRemovedAgain(problem) => format!("{problem}, so it was removed again"),
        Problem::EarlierLineKept(problem) => format!("{problem}, so it keeps its earlier line"),
        Problem::WithLog { problem, lines } => {
            format!("{problem}{}", text::join(lines.iter().map(|line| format!("\n  {line}")), ""))
        }

        // Models
        Problem::NeedsWebAddress { variable } => format!("`{variable}` must be an http or https address"),
        Problem::NotARepository { given } => format!("`{given}` is not the name of a repository"),
        Problem::NoRepository { repository } => {
            format!("the hub has no repository `{repository}`, or it is private or gated")
        }
        Problem::GatedRepository { repository } => {
            format!("`{repository}` is gated: the hub gives it only to an account that has accepted its terms")
        }
        Problem::HubAnswerUnreadable { repository } => format!("the hub's answer about `{repository}` cannot be read"),
        Problem::NoSuchModel { repository, wanted, offered } => no_such_model(repository, wanted.as_deref(), offered),
        Problem::NoRoomForModel { repository, needed, cache, free } => format!(
            "`{repository}` needs {}, and `{}` has {} free",
            text::size(*needed),
            cache.display(),
            text::size(*free)
        ),
        Problem::DownloadNeedsTls { repository } => {
            format!("the active build cannot download `{repository}`, as it was built without TLS")
        }
        Problem::DownloadFailed { repository, reason } => {
            format!("llama.cpp could not download `{repository}`{}", after_colon(reason))
        }

        // Containers
        Problem::NamedEngineMissing { name } => format!("`GFXUP_ENGINE` names `{name}`, which is not installed"),
        Problem::NoEngine => "an image needs podman or docker, and neither is installed".into(),
        Problem::NotAnEngine { program } => format!("`{}` is neither podman nor docker", program.display()),
        Problem::EngineUnstartable { engine, reason } => format!("{engine} could not be started: {reason}"),
        Problem::EngineOutOfSpace { engine, reason } => format!("{engine} has run out of disk space: {reason}"),
        Problem::EngineUnreachable { engine, reason } => format!("{engine} cannot be reached: {reason}"),
        Problem::DeviceMissing { reason } => format!("a device that the container needs is missing: {reason}"),
        Problem::EngineFailed { engine, reason } => format!("{engine} failed: {reason}"),
        Problem::ImageUnstartable { engine } => format!("{engine} could not start the image of the active build"),
        Problem::NoComposeService { engine, service, file } => {
            format!("{engine} runs no service `{service}` of `{}`", file.display())
        }
        Problem::ComposeFails { service, reason } => {
            format!("compose could not start `{service}` again as it is: {reason}")
        }
        Problem::ComposeLacksValue { service, variable } => format!(
            "compose could not start `{service}` again as it is: its files do not give `{variable}` the value that it runs with"
        ),
        Problem::PullWhileOffline { image } => format!("`{image}` has to be pulled, but `--offline` was given"),
        Problem::NoLocalImage { engine, image } => {
            format!("{engine} has no image `{image}`, and that name has no registry")
        }
        Problem::NoRoomToPull { image, place, free, reserve } => format!(
            "there is no room to pull `{image}`: `{}` has {} free, and {} of it must stay free",
            place.display(),
            text::size(*free),
            text::size(*reserve)
        ),
        Problem::RegistryRefuses { image, reason } => format!("the registry refuses to give out `{image}`: {reason}"),
        Problem::NoImageToPull { image, reason } => format!("there is no image `{image}` to pull: {reason}"),
        Problem::PullFailed { image, reason } => format!("`{image}` could not be pulled: {reason}"),
        Problem::Unreadable { path } => format!("`{}` cannot be read", path.display()),
        Problem::RpcInImage => "`--rpc` needs the network, and the checks of an image run without one".into(),
        Problem::MuslImage { image } => {
            format!("`{image}` is built on musl, and gfxup can only check images that use glibc")
        }
    }
}

fn after_colon(reason: &Option<String>) -> String {
    reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default()
}

fn no_build_on_offer(wanted: ReleaseFile, tag: Option<&str>, targets: &[String], place: ReleaseSource) -> String {
    let what = match wanted {
        ReleaseFile::Build => "build",
        ReleaseFile::SourceArchive => "source archive",
    };
    let tagged = tag.map(|tag| format!(" tagged {tag}")).unwrap_or_default();
    let machine = if targets.is_empty() { "this machine".into() } else { text::list(targets) };
    let place = match place {
        ReleaseSource::Publishers => "any publisher",
        ReleaseSource::Mirror => "the mirror",
        ReleaseSource::LockFile => "the lock file",
    };
    format!("there is no {what}{tagged} for {machine} in reach from {place}")
}

fn no_such_model(repository: &str, wanted: Option<&str>, offered: &[String]) -> String {
    let wanted = wanted.map_or("GGUF model".into(), |name| format!("`{}`", text::excerpt(name)));
    if offered.is_empty() {
        format!("`{repository}` has no {wanted}")
    } else {
        format!("`{repository}` has no {wanted}; it has {}", text::first_few(offered, ", "))
    }
}
