//! The stable id of a kind of failure, as it appears in JSON.

use std::borrow::Cow;
use std::fmt;

use serde::{Deserialize, Serialize};

/// Open-ended because `manifests/failures.toml` may add kinds. The constants are those the code itself raises or tests.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Cause(Cow<'static, str>);

macro_rules! causes {
    ($($name:ident = $id:literal,)*) => {
        impl Cause {
            $(pub const $name: Self = Self(Cow::Borrowed($id));)*
        }
    };
}

causes! {
    AMDVLK_SELECTED = "amdvlk-selected",
    BAD_ARCHIVE = "bad-archive",
    BAD_INPUT = "bad-input",
    BEHIND = "behind",
    BUILD_FAILED = "build-failed",
    CHAT_TEMPLATE = "chat-template",
    CHECK_FAILED = "check-failed",
    CHECKSUM_MISMATCH = "checksum-mismatch",
    COMMAND_FAILED = "command-failed",
    CONTAINER_ENGINE = "container-engine",
    CORRUPT_BINARY = "corrupt-binary",
    CORRUPT_MODEL = "corrupt-model",
    DAMAGED_RECEIPT = "damaged-receipt",
    DEFAULT_CHANGED = "default-changed",
    DEVICE_PERMISSION = "device-permission",
    DISK_FULL = "disk-full",
    FILESYSTEM = "filesystem",
    GARBAGE_OUTPUT = "garbage-output",
    GLIBC_TOO_OLD = "glibc-too-old",
    GPU_HANG = "gpu-hang",
    GTT_LIMIT = "gtt-limit",
    GTT_SPILL = "gtt-spill",
    HIDDEN_LARGE_GPU = "hidden-large-gpu",
    IGPU_VISIBLE = "igpu-visible",
    ILLEGAL_INSTRUCTION = "illegal-instruction",
    INFERENCE_CRASH = "inference-crash",
    INTERRUPTED = "interrupted",
    LOW_POWER_PROFILE = "low-power-profile",
    MISSING_BLAS_KERNELS = "missing-blas-kernels",
    MISSING_DEVICE = "missing-device",
    MISSING_FEATURE = "missing-feature",
    MISSING_GFX_KERNELS = "missing-gfx-kernels",
    MISSING_INTERPRETER = "missing-interpreter",
    MISSING_LAUNCHER = "missing-launcher",
    MISSING_LIBRARY = "missing-library",
    MISSING_MODEL = "missing-model",
    MISSING_TOOLCHAIN = "missing-toolchain",
    MODEL_BUILD_MISMATCH = "model-build-mismatch",
    MODIFIED_FILES = "modified-files",
    MUSL_IMAGE = "musl-image",
    NEEDS_MORE_MEMORY = "needs-more-memory",
    NETWORK = "network",
    NEW_FLAW = "new-flaw",
    NIXOS_LOADER = "nixos-loader",
    NOEXEC = "noexec",
    NOT_INSTALLED = "not-installed",
    NO_CANDIDATE = "no-candidate",
    NO_CHECKSUM = "no-checksum",
    NO_ROCM_DEVICE = "no-rocm-device",
    NO_RUN = "no-run",
    NO_WORKLOAD = "no-workload",
    OOM_KILLED = "oom-killed",
    OUTPUT_CHANGED = "output-changed",
    OUT_OF_MEMORY = "out-of-memory",
    OUT_OF_VRAM = "out-of-vram",
    PACKAGED = "packaged",
    PORT_IN_USE = "port-in-use",
    PROBE_REFUSED = "probe-refused",
    PROBE_TIMEOUT = "probe-timeout",
    REGISTRY_LOGIN = "registry-login",
    REPORTED_BUILD = "reported-build",
    RESOURCE_LIMIT = "resource-limit",
    RPC_PEER_CRASHED = "rpc-peer-crashed",
    RPC_UNREACHABLE = "rpc-unreachable",
    RPC_VERSION_MISMATCH = "rpc-version-mismatch",
    SERVER_BUSY = "server-busy",
    SERVICE = "service",
    SERVICE_FAILED = "service-failed",
    SHADOWED_LAUNCHER = "shadowed-launcher",
    SILENT_CPU_FALLBACK = "silent-cpu-fallback",
    SLOWER = "slower",
    SMALL_BAR = "small-bar",
    STARTUP_CRASH = "startup-crash",
    STORE_BUSY = "store-busy",
    SYMBOL_MISMATCH = "symbol-mismatch",
    UNIFIED_MEMORY_VARIABLE = "unified-memory-variable",
    UNKNOWN = "unknown",
    UNKNOWN_FLAG = "unknown-flag",
    UNKNOWN_MODEL_ARCHITECTURE = "unknown-model-architecture",
    UNPROVEN = "unproven",
    UNSAFE_ARCHIVE = "unsafe-archive",
    UNSUPPORTED_FORMAT = "unsupported-format",
    UNTRIED = "untried",
    UNTRUSTED_STORE = "untrusted-store",
    VULKAN_DEVICE_LOST = "vulkan-device-lost",
    WRONG_GFX_OVERRIDE = "wrong-gfx-override",
    WRONG_MACHINE = "wrong-machine",
}

impl Cause {
    /// The holds that `--accept` can override.
    pub const HOLDS: [Self; 8] = [
        Self::MISSING_FEATURE,
        Self::NEW_FLAW,
        Self::SLOWER,
        Self::OUTPUT_CHANGED,
        Self::NEEDS_MORE_MEMORY,
        Self::UNKNOWN_FLAG,
        Self::DEFAULT_CHANGED,
        Self::CHECK_FAILED,
    ];

    /// These can take a desktop with them.
    pub fn is_hang(&self) -> bool {
        [Self::GPU_HANG, Self::VULKAN_DEVICE_LOST].contains(self)
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}
