//! The checks, run under each ordering until one passes them all. A broken build is a finding, not an error.

mod agreement;
mod check;
mod devices;
mod elf;
mod facts;
mod fault;
pub mod flaw;
mod inference;
mod kernels;
mod layout;
pub mod model;
mod orderings;
pub mod packed;
mod parts;
mod placement;
pub mod provenance;
mod rpc;
mod runner;
mod tensile;
mod trial;

use std::ffi::OsString;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::cause::Cause;
use crate::elf::loader::Loader;
use crate::environment::{Inherited, Ordering, Plan};
use crate::error::Result;
use crate::gfx::{Backend, Gfx};
use crate::host::{GpuChoice, Host};
use crate::manifests::targets;
use crate::process::{self, Limit};
use crate::progress::Progress;
use trial::Trial;

pub use check::{Check, Fault, Name, Status};
pub use devices::lists_devices;
pub use facts::Facts;
pub use flaw::Flaw;
pub use layout::{Layout, SERVER, is_llama_tool};
pub use orderings::rocm_sonames;
pub use parts::Parts;
pub use runner::noexec;

/// How far a build got.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Proof {
    Static,
    Start,
    #[default]
    Inference,
}

impl std::fmt::Display for Proof {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(match self {
            Self::Static => "static",
            Self::Start => "start",
            Self::Inference => "inference",
        })
    }
}

/// The word of `--require` that asks for no flaw.
pub const AGREEMENT: &str = "agreement";

/// How much is run beside the probe.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Depth {
    Probe,
    Families,
    /// Every type of weights and of cache, on every GPU.
    Everything,
}

/// When to stop trying orderings.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Until {
    /// One passes, or fails in a way that may not be its own fault.
    Doubt,
    OnePasses,
    AllAreTried,
}

/// What a build has to show.
#[derive(Clone)]
pub struct Goal<'a> {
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
    /// A floor to check in place of this host's glibc.
    pub glibc: Option<String>,
    /// What to call the user's own model, and the arguments that run it.
    pub model: Option<(String, Vec<OsString>)>,
    pub rpc: Vec<String>,
}

impl<'a> Goal<'a> {
    /// `named` are the targets of `--gfx`. When the host has none of them, the proof stops at `start`.
    pub fn new(host: &'a Host, backend: Backend, gpus: &[GpuChoice], named: &[Gfx]) -> Self {
        let topology = &host.topology;
        let by_default = topology.targets(&topology.select(gpus));
        let present: Vec<_> =
            named.iter().filter(|gfx| topology.gpus.iter().any(|gpu| gpu.gfx == Some(**gfx))).collect();
        let narrows = gpus.is_empty() && !named.is_empty() && !by_default.iter().all(|gfx| named.contains(gfx));
        let is_absent = !named.is_empty() && present.is_empty() && backend != Backend::Cpu;
        Self {
            host,
            backend,
            gpus: if narrows { present.into_iter().copied().map(GpuChoice::Target).collect() } else { gpus.to_vec() },
            targets: if named.is_empty() { by_default } else { named.to_vec() },
            require: Vec::new(),
            proof: if is_absent { Proof::Start } else { Proof::Inference },
            may_override: true,
            depth: if Inherited::from_process().is_on("GFXUP_NO_AGREEMENT") { Depth::Probe } else { Depth::Families },
            known_flaws: None,
            until: Until::OnePasses,
            preferred: None,
            only: None,
            glibc: None,
            model: None,
            rpc: Vec::new(),
        }
    }

    pub fn requires_agreement(&self) -> bool {
        self.require.iter().any(|wanted| wanted == AGREEMENT)
    }
}

/// A build that passed every check its goal asked for. Only this module can make one, and only one can be activated.
#[derive(Clone)]
pub struct Proven {
    plan: Plan,
    proof: Proof,
    facts: Facts,
    host_files: Vec<PathBuf>,
    flaws: Option<Vec<Flaw>>,
}

impl Proven {
    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    pub fn proof(&self) -> Proof {
        self.proof
    }

    pub fn facts(&self) -> &Facts {
        &self.facts
    }

    /// `None` if `agreement` did not run.
    pub fn flaws(&self) -> Option<&[Flaw]> {
        self.flaws.as_deref()
    }

    /// The files outside the build that the proof relied on.
    pub fn host_files(&self) -> &[PathBuf] {
        &self.host_files
    }
}

#[derive(Clone, Default)]
pub struct Report {
    pub checks: Vec<Check>,
    pub proven: Option<Proven>,
    /// Where each library came from, for `--verbose`.
    pub tree: Vec<String>,
    /// The target whose code it would have to run, where it has none for the GPUs' own.
    pub substitute: Option<Gfx>,
}

impl Report {
    /// For each ordering that did not pass, the check that stopped it.
    pub fn obstacles(&self) -> impl Iterator<Item = &Check> {
        self.checks.iter().filter(|check| check.blocks())
    }

    /// The obstacle that leaves most in doubt, if it is not plainly the build's own fault.
    pub fn doubt(&self) -> Option<&Check> {
        self.obstacles()
            .filter(|check| check.fault > Some(Fault::Build))
            .min_by_key(|check| std::cmp::Reverse(check.fault))
    }

    /// The cause of the failure that came nearest to passing, the earliest ordering's among equals.
    pub fn cause(&self) -> Cause {
        let nearest = self.obstacles().min_by_key(|check| std::cmp::Reverse(check.name));
        nearest.and_then(|check| check.cause.clone()).unwrap_or(Cause::UNKNOWN)
    }

    pub fn detail(&self) -> String {
        let obstacles: Vec<_> = self.obstacles().collect();
        match &obstacles[..] {
            [first, rest @ ..] if rest.iter().all(|other| other.detail == first.detail) => first.detail.clone(),
            _ => crate::text::join(
                obstacles
                    .iter()
                    .map(|check| format!("{}: {}", check.variant.as_deref().unwrap_or("files"), check.detail)),
                "; ",
            ),
        }
    }
}

/// Warns if the build, which passes under `plan`, would not load when it is started as it is from this shell.
pub fn check_unaided(layout: &Layout, goal: &Goal, plan: &Plan) -> Option<Check> {
    let (loader, bare) = (Loader::default(), Plan { library_path: Vec::new(), preload: Vec::new(), ..plan.clone() });
    let process = orderings::Process::load(layout, &bare, goal, &Inherited::for_proof(), &loader);
    let found = Some(elf::check(layout, goal, &process, &loader)).filter(|check| check.blocks())?;
    let detail = format!("started from this shell without the environment that gfxup sets, {}", found.detail);
    Some(Check { cause: found.cause, ..Check::new(Name::Elf, Status::Warning, detail) })
}

pub fn validate(layout: &Layout, goal: &Goal, progress: &dyn Progress) -> Result<Report> {
    process::require_room()?;
    let loader = Loader::default();
    let (mut report, references) = (Report::default(), agreement::References::default());
    let mut plans = orderings::plans(layout, goal, &loader);
    plans.retain(|plan| goal.only.is_none_or(|only| only == plan.ordering));
    if let Some(only) = goal.only.filter(|_| plans.is_empty()) {
        let why = if only == Ordering::Bundled {
            "this build ships no ROCm".into()
        } else {
            format!("there is no {only} ROCm for this build to use")
        };
        report.checks.push(Check { ordering: Some(only), ..Check::failed(Name::Elf, Cause::MISSING_LIBRARY, why) });
    }
    for plan in plans {
        let substitutes = if goal.may_override && goal.backend == Backend::Rocm {
            targets::substitutes(&goal.targets)
        } else {
            vec![]
        };
        let overrides = std::iter::once(None).chain(substitutes.into_iter().map(Some));
        let mut trials: Vec<_> = overrides
            .map(|gfx_override| Trial::examine(layout, goal, &loader, Plan { gfx_override, ..plan.clone() }))
            .collect();
        report.tree.extend(trials[0].tree());
        // Where the files settle which target has kernels, there is no need to run the others.
        let first_possible = trials.iter().position(Trial::may_have_kernels);
        trials.drain(..first_possible.unwrap_or(0));
        report.substitute = report.substitute.or(trials[0].substitute());
        for (index, trial) in trials.into_iter().enumerate() {
            if index > 0 && !trial.may_have_kernels() {
                continue;
            }
            if let Some(last) = report.obstacles().last().filter(|_| goal.until != Until::AllAreTried) {
                progress.step(&format!(
                    "{} did not pass: {}",
                    last.variant.as_deref().unwrap_or_default(),
                    last.detail
                ));
            }
            let mut outcome = trial.run(&references, progress)?;
            if let Some(limit) = Limit::tight() {
                outcome.checks.iter_mut().for_each(|check| fault::excuse(check, limit));
            }
            report.checks.extend(outcome.checks);
            let weight = |proven: &Proven| flaw::weight(proven.flaws().unwrap_or_default());
            report.proven = report.proven.into_iter().chain(outcome.proven).min_by_key(weight);
            if !outcome.invites_override {
                break;
            }
        }
        let is_the_same_everywhere =
            |check: &Check| [Some(Cause::PROBE_REFUSED), Some(Cause::MISSING_FEATURE)].contains(&check.cause);
        // Another ordering may be free of a flaw, unless that was looked into before.
        let is_settled = report
            .proven
            .as_ref()
            .is_some_and(|proven| proven.flaws().is_none_or(<[_]>::is_empty) || proven.flaws == goal.known_flaws);
        let is_over = match goal.until {
            Until::Doubt => is_settled || report.doubt().is_some(),
            Until::OnePasses => is_settled,
            Until::AllAreTried => false,
        };
        if is_over || report.obstacles().any(is_the_same_everywhere) {
            break;
        }
    }
    Ok(report)
}
