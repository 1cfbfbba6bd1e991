//! A `Problem` holds the reason for an error as data. `ui/problems.rs` puts it into words.

use std::path::PathBuf;

use super::Cause;

/// `Text` holds words that were made elsewhere: by the system, by another program, by `cli/`, or by `ui/` for an
/// objection. Any other field of text is a name, or a quotation.
#[derive(Clone, Debug, PartialEq)]
pub enum Problem {
    Text(String),

    // The store and the settings
    FileTooLarge { path: PathBuf, largest: u64 },
    NewerFormat { place: String, version: String },
    DamagedFile { path: PathBuf },
    DamagedReceipt { id: String },
    CannotWrite { path: PathBuf, reason: String },
    WrongLine { place: String, line: usize, reason: String },
    InWayOfLauncher { path: PathBuf },
    InWayOfStore { path: PathBuf },
    InWayOfProfile { path: PathBuf },
    UntrustedStore { store: PathBuf, path: PathBuf },
    HomeHasLoaderWord(PathBuf),
    HomeHasSeparator(PathBuf),
    HomeNotExpanded { given: PathBuf },
    NoHomeForBuilds,
    LockHeldTooLong { path: PathBuf },
    NothingInstalled { store: PathBuf },
    EmptyProfile { name: String },
    NoProfile { name: String },
    BuildStillRunning { builds: String },
    DiskNearlyFull { store: PathBuf, free: u64 },
    NoRoomForRocm { store: PathBuf, free: u64 },
    NoWorkload { profile: String, name: String },
    NoReleasesToPin { source: String },
    PinnedByDigest,
    PinnedByLockFile,
    WrongPackName { path: PathBuf },

    // The host
    NoSuchGpu { known: String },
    SysrootNotFolder { given: PathBuf },
    LimitTooTight { limit: String },
    WrongProbeTimeout,
    MountedNoexec { path: PathBuf },
    HarmfulSystemSettings { path: PathBuf, keys: String },
    GpuOutOfReach { reason: Option<String> },
    RocmOutOfReach { reason: Option<String> },
    GpuGone { id: String, reason: Option<String> },
    GpuMayBeFull { problem: Box<Problem>, users: Vec<String> },

    // Downloads and publishers
    NotFolderOrAddress { setting: String },
    UnescapedLogin { setting: String },
    NeedsHttps { variable: String },
    NoRoomForDownload { needed: u64, folder: PathBuf, free: u64 },
    ListedButAbsent { location: String },
    PublishedWithoutHash { asset: String },
    UntrustedRelease { publisher: String, tag: String, reason: String },
    NoCondaClient { channel: String },
    NotOnGitHub { asset: String, publisher: String },
    NotInMirror { mirror: String, asset: String, publisher: String },
    WheelNotInMirror { mirror: String, wheel: String },
    NotAMirror { place: String, index: String },
    ChangedWhileInstalling { asset: String },
    CondaFailed { program: PathBuf, channel: String, said: String },
    NeedsNewerGlibc { publisher: String, kind: String, floor: String, here: String },
    NoBuildOnOffer { wanted: ReleaseFile, tag: Option<String>, targets: Vec<String>, place: ReleaseSource },
    NoSuchRelease { tag: String },
    NothingToLock { target: String },
    NoBuildFits,
    NoGfxupForMachine { release: String, machine: String },
    NewGfxupFails { version: String, current: String },
    UnpinnedWheel { wheel: String },
    RocmNotInstalled { version: String },
    RocmNeededByBuild { version: String, id: String },
    RocmNeededByProgram { version: String },
    WheelsWithoutHip { version: String },

    // Builds and their verdicts
    NoServerIn { place: String },
    PartOfSystem { name: String, root: PathBuf },
    NoUsableBackend { name: String },
    HashOfFolder,
    NotASourceTree { folder: PathBuf },
    GitFailed { said: String },
    CompileFailed { step: String, reason: String },
    NeedsPackages,
    NonePassedWorkloads,
    NonePassedChecks,
    NoKeptImageFits,
    FailedInService { id: String, reason: String },
    NotTaken { id: String, reason: String },
    DamagedBuild { id: String, differences: String },
    FailsOnHost { id: String, reason: String },
    NotProven { build: String, problem: Box<Problem> },
    NotTried { build: String, problem: Box<Problem> },
    NotJudged { build: String, problem: Box<Problem> },
    NoModelToTime,
    NothingToBeat,

    // Launchers
    CannotStart { program: PathBuf, reason: String },
    StrictRefusal { cause: Cause, problem: Box<Problem> },
    GpuMissing,
    AllGpusMasked,
    SeesNoDevice { backend: String },

    // Bisection
    BisectingImage,
    SameEnds,
    EndsNotPublished { good: String, bad: String },
    NoneFoundBad,
    EndNotTried { tag: String, reason: String },
    GoodEndFails { tag: String, reason: String },
    BadEndPasses { tag: String },
    NoLongerGood { tag: String, reason: String },
    DoubtfulFailure { detail: String },

    // Services
    NoSystemUnit { unit: String },
    NoUserUnit { unit: String },
    UnitNeedsRoot { unit: String },
    SystemctlFailed { command: String, said: String },
    PathUnfitForUnit { path: String },
    NoHomeForUnits,
    UnitExists { unit: String },
    UnitFilesUnreadable { unit: String, folder: PathBuf },
    UntrustedProgram { program: PathBuf },
    InWayOfUnit { path: PathBuf },
    ReservedUnitName,
    StillBusy { units: String, waited: String },
    CouldNotRestart { unit: String, path: PathBuf },
    TransientUnit { unit: String },
    NotRestartable { unit: String },
    PortInUse { port: u16 },
    LineNotTried { reason: String },
    LineFails { reason: String },
    NewerReleaseHeld { problem: Box<Problem>, workload: String },
    ServiceRemovedAgain(Box<Problem>),
    EarlierLineKept(Box<Problem>),
    WithLog { problem: Box<Problem>, lines: Vec<String> },

    // Models
    NeedsWebAddress { variable: String },
    NotARepository { given: String },
    NoRepository { repository: String },
    GatedRepository { repository: String },
    HubAnswerUnreadable { repository: String },
    NoSuchModel { repository: String, wanted: Option<String>, offered: Vec<String> },
    NoRoomForModel { repository: String, needed: u64, cache: PathBuf, free: u64 },
    DownloadNeedsTls { repository: String },
    DownloadFailed { repository: String, reason: Option<String> },

    // Containers
    NamedEngineMissing { name: String },
    NoEngine,
    NotAnEngine { program: PathBuf },
    EngineUnstartable { engine: String, reason: String },
    EngineOutOfSpace { engine: String, reason: String },
    EngineUnreachable { engine: String, reason: String },
    DeviceMissing { reason: String },
    EngineFailed { engine: String, reason: String },
    ImageUnstartable { engine: String },
    NoComposeService { engine: String, service: String, file: PathBuf },
    ComposeFails { service: String, reason: String },
    ComposeLacksValue { service: String, variable: String },
    PullWhileOffline { image: String },
    NoLocalImage { engine: String, image: String },
    NoRoomToPull { image: String, place: PathBuf, free: u64, reserve: u64 },
    RegistryRefuses { image: String, reason: String },
    NoImageToPull { image: String, reason: String },
    PullFailed { image: String, reason: String },
    Unreadable { path: PathBuf },
    RpcInImage,
    MuslImage { image: String },
}

/// The kind of file that was looked for among the releases.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ReleaseFile {
    Build,
    SourceArchive,
}

/// The place where releases were looked for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ReleaseSource {
    Publishers,
    Mirror,
    LockFile,
}
