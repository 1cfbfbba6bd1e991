//! A step that can change an outcome. `ui/hints.rs` has the words.

use std::path::PathBuf;

use crate::cause::Cause;
use crate::gfx::Gfx;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Hint {
    /// From a manifest, or from the command line's own code.
    Worded(String),

    // The store and its builds
    CorrectConfig,
    ListProfiles,
    InstallInto(String),
    LeaveRocmFirst,
    Install,
    Repair,
    FreeDiskSpace,
    UpdateGfxup,
    GrantAccess,
    CheckPath,
    SetHome,
    MoveAway,
    Remount,
    WaitForOtherRun,
    StopThenUninstall,
    PutOnPath(PathBuf),

    // Downloads
    ListRocm,
    InstallRocm(semver::Version),
    AllowUnpinned(semver::Version),
    MirrorRocm(semver::Version),
    InstallConda,
    CorrectSetting,
    GoOnline,
    WaitOrUseToken,
    TrustProxy,
    CheckAddress,
    CheckNetwork,
    CheckConda,
    NameMirror,
    RefreshMirror,
    MakeMirror,
    CorrectLine,

    // Verdicts
    CheckOrAdopt(PathBuf),
    UnpackNested,
    NestBundle(PathBuf),
    Accept(Cause),
    InstallTag(String),
    NamePack,
    CheckRelease,
    LeaveTargetOut,
    NameBuild,
    AddBackendCpu,
    VerifyInPlace,
    Doctor,
    DoctorOrCompile,
    DoctorOrVulkan,
    InstallFreely,
    TellSupplier,
    UpdateOrCompile,
    ChooseFamily,
    UpdateOnceOnline,
    ShowOffers,
    ListReleases,
    NameOwnSource,
    AddTargetToLock,
    RewriteLock,
    AcceptLostGpu,
    AcceptFewerGpus,
    TryLater,
    FreeGpu,
    RaiseTimeout,
    AcceptUnproven,
    DropRequire,
    RaiseLimit,

    // Compiling
    CheckGitRef,
    NameTopFolder,
    ReadLog(PathBuf),
    FewerJobs,
    UpgradeRocm(semver::Version),
    RocmFor(Gfx),
    RepairRocm,
    UpgradeCmake,

    // Packages
    Paste(String),
    InstallProviderOf(Vec<String>),
    AddAmdRepository {
        system: String,
    },

    // The host
    CheckHost,
    ListGpus,
    UnsetSysroot,
    DoWithoutGpu,
    NameOtherGpu,
    OrVulkan,
    UseGlibc,
    PassDevices,
    AddContainerGroups(Vec<u32>),
    JoinGroups(Vec<String>),
    RocmForWsl,
    ReadKfdLog,
    KernelWithKfd,
    BindAmdgpu,
    Unset(Vec<&'static str>),
    MaskForOtherBuilds(String),
    ReinstallRocm,
    TrimLibraryPath,
    RemoveUnusedRocm,
}
