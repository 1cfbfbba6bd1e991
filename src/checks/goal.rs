//! What a build has to show.

use std::path::PathBuf;
use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

use crate::domain::build::Record;
use crate::domain::choices::{Choices, Scope};
use crate::domain::flaw::Flaw;
use crate::domain::proof::{AGREEMENT, Proof};
use crate::domain::workload::Workload;
use crate::environment::{Inherited, Ordering, Plan};
use crate::gfx::{Backend, Gfx};
use crate::host::{GpuChoice, Host};

/// How much is run beside the probe.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Depth {
    Probe,
    Families,
    /// Every type of weights and of cache, on every GPU.
    Everything,
}

/// When to stop trying orderings.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Until {
    /// One passes, or fails in a way that may not be its own fault.
    Doubt,
    OnePasses,
    AllAreTried,
}

/// What a build has to show.
#[derive(Clone, Serialize, Deserialize)]
pub struct Goal<'a> {
    /// The gfxup in a container reads the host for itself.
    #[serde(skip, default = "unread_host")]
    pub host: &'a Host,
    pub backend: Backend,
    pub gpus: Vec<GpuChoice>,
    /// Those that need device code, which may include some that this host lacks.
    pub targets: Vec<Gfx>,
    pub require: Vec<String>,
    pub proof: Proof,
    pub may_override: bool,
    pub depth: Depth,
    /// What `agreement` found under the preferred plan on this same host.
    pub known_flaws: Option<Vec<Flaw>>,
    pub until: Until,
    /// Tried before the others.
    pub preferred: Option<Plan>,
    /// No other ordering may pass.
    pub only: Option<Ordering>,
    /// The only folders to add to the search path, for a build that is not free to use other libraries.
    pub library_path: Option<Vec<PathBuf>>,
    /// A floor to check in place of this host's glibc.
    pub glibc: Option<String>,
    /// The orderings, by label, under which a workload has gone wrong.
    pub excluded_orderings: Vec<String>,
    /// The user's own model, to be compared with the CPU.
    #[serde(skip)]
    pub model: Option<Workload>,
    pub rpc: Vec<String>,
}

impl<'a> Goal<'a> {
    pub fn chosen(choices: &Choices, host: &'a Host, backend: Backend) -> Self {
        Self { require: choices.require.clone(), ..Self::new(host, backend, choices.scope(host, backend)) }
    }

    /// What a build has shown before, to be shown again starting with the same ordering.
    pub fn again(record: &Record, host: &'a Host) -> Self {
        let topology = &host.topology;
        let plan = &record.plan;
        let has_gpu = plan.backend == Backend::Cpu || !topology.gpus.is_empty() || !topology.other_gpus.is_empty();
        // A build for another machine waits for that machine to finish its proof.
        let proof = if record.proof < record.wanted && !has_gpu { Proof::Start } else { record.wanted };
        let scope = Scope { proof, ..Scope::new(host, plan.backend, &plan.gpus, &[]) };
        Self { preferred: Some(plan.clone()), ..Self::new(host, plan.backend, scope) }
    }

    pub fn new(host: &'a Host, backend: Backend, Scope { gpus, targets, proof }: Scope) -> Self {
        Self {
            host,
            backend,
            gpus,
            targets,
            require: Vec::new(),
            proof,
            may_override: true,
            depth: if Inherited::from_process().is_on("GFXUP_NO_AGREEMENT") { Depth::Probe } else { Depth::Families },
            known_flaws: None,
            until: Until::OnePasses,
            preferred: None,
            only: None,
            library_path: None,
            glibc: None,
            excluded_orderings: Vec::new(),
            model: None,
            rpc: Vec::new(),
        }
    }

    pub fn requires_agreement(&self) -> bool {
        self.require.iter().any(|wanted| wanted == AGREEMENT)
    }
}

fn unread_host() -> &'static Host {
    static UNREAD: LazyLock<Host> = LazyLock::new(Host::default);
    &UNREAD
}
