//! A `Detail` holds a check's finding as data. `ui/details.rs` puts it into words.

use serde::{Deserialize, Serialize};

use crate::archive::Change;
use crate::digest::Sha256;
use crate::elf::object::Defect;
use crate::environment::Ordering;
use crate::gfx::Gfx;

/// `Text` is for the checks that run a program, whose account is built around what that program printed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Detail {
    Text(String),
    Several(Vec<Detail>),

    // The `checksum` and `launchers` checks
    HasPublishedHash { asset: String },
    HasGivenHash,
    NoPublishedHash { actual: Sha256 },
    NoGivenHash { actual: Sha256 },
    FolderHasNoHash,
    SourceHasNoHash,
    InstalledFromOther { actual: Sha256, expected: Sha256 },
    NotRehashed,
    NoReceipt,
    FilesUnchanged { count: usize },
    FileDiffers { file: String, change: Change },
    OfRuntime { version: String, detail: Box<Detail> },
    HasImage { engine: String, id: String },
    ImageGone { engine: String, id: String },
    ImageWithoutServer { image: String },
    LaunchersWhole,
    LaunchersBroken { tools: String },

    // The `elf` check
    Resolves { count: usize },
    Script { file: String },
    Defective { file: String, defect: Defect },
    WrongMachine { file: String, built_for: String, host: String },
    LibraryForOtherMachine { file: String },
    NeedsCpuFeatures { lacking: String },
    UsesMusl { file: String },
    NoLoader { file: String, loader: String, is_musl: bool },
    NoLibrary { file: String, library: String },
    ExecutableStack { file: String },
    NoSectionHeaders { file: String },
    NeedsNewerGlibc { file: String, needed: String, present: String },
    AboveGlibcFloor { file: String, needed: String, floor: String },
    NoVersion { file: String, version: String, provider: String },
    NoSymbol { file: String, symbol: String },
    NoVersionedSymbol { file: String, symbol: String, version: String, provider: String },
    SearchesWorkingFolder { file: String, run_path: String },
    AffectsOnly { detail: Box<Detail>, part: String },
    WithoutLauncher { detail: Box<Detail> },
    NoBundledRocm,
    NoRocmFor { ordering: Ordering },

    // The `kernels` check
    HasKernels { targets: Vec<Gfx>, has_blas: bool, held: Vec<String> },
    NoTargetNamed { held: Vec<String> },
    NotRocm,
    NoHipBackend,
    LibrariesUnknown,
    NoDeviceCode,
    DeviceCodeUnread { file: String, reason: Option<String> },
    NoCodeForTarget { file: String, target: Gfx, lacking_bundles: usize, all_bundles: usize, held: Vec<String> },
    NoBlasCode { file: String, target: Gfx },
    KpackUnread { file: String },
    NoKpackFile { file: String, target: Gfx, path: String },
    KpackVariableWrong { file: String, target: Gfx },
    NoBlasFolder { file: String },
    NoBlasFiles { target: Gfx, folder: String },
    BlasFilesMissing { target: Gfx, folder: String, files: String },
    NoLtFiles { target: Gfx, folder: String },
    LtFilesMissing { target: Gfx, folder: String, files: Vec<String> },
}
