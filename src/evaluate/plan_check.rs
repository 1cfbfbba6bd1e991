//! All the checks, in order, for one plan.

use std::path::PathBuf;

use super::{Proven, model};
use crate::checks::kernels::Kernels;
use crate::checks::orderings::Process;
use crate::checks::{Check, Depth, Fault, Goal, Layout, Name, Status, elf};
use crate::digest::Sha256;
use crate::domain::facts::Facts;
use crate::domain::flaw;
use crate::domain::proof::Proof;
use crate::elf::loader::Loader;
use crate::elf::object::Defect;
use crate::environment::{self, Environment, Inherited, Plan};
use crate::error::{Cause, Result};
use crate::gfx::Backend;
use crate::llama::Help;
use crate::progress::Progress;
use crate::trial::agreement::{self, References};
use crate::trial::build_under_test::BuildUnderTest;
use crate::trial::devices::{self, Device};
use crate::trial::probe::Probe;
use crate::trial::rpc;
use crate::trial::runner::{self, Runner};

pub struct PlanCheck<'a> {
    layout: &'a Layout,
    goal: &'a Goal<'a>,
    plan: Plan,
    process: Result<Process, Defect>,
    facts: Facts,
    checks: Vec<Check>,
}

pub struct PlanResult {
    pub checks: Vec<Check>,
    pub proven: Option<Proven>,
    /// Whether it failed in a way that running another target's code might mend.
    pub invites_override: bool,
}

impl<'a> PlanCheck<'a> {
    /// Does the static checks, both of them whatever the first finds.
    pub fn examine(layout: &'a Layout, goal: &'a Goal<'a>, loader: &Loader, plan: Plan) -> Self {
        let user = Inherited::for_proof();
        let process = Process::load(layout, &plan, goal, &user, loader);
        let facts = Facts { tools: layout.tools.clone(), ..Facts::default() };
        let mut trial =
            Self { checks: vec![elf::check(layout, goal, &process, loader)], layout, goal, plan, process, facts };
        let kernels = match &trial.process {
            _ if goal.backend != Backend::Rocm => {
                Check::new(Name::Kernels, Status::Skipped, "only ROCm builds hold gfx kernels")
            }
            _ if !layout.backends.contains(&Backend::Rocm) && trial.checks[0].status != Status::Unknown => {
                Check::failed(Name::Kernels, Cause::MISSING_GFX_KERNELS, "this build has no HIP backend")
            }
            Err(_) => Check::new(Name::Kernels, Status::Unknown, "the server's libraries could not be followed"),
            Ok(process) => {
                let (check, drives) = Kernels {
                    layout,
                    goal,
                    process: process.with(Backend::Rocm),
                    targets: trial
                        .plan
                        .gfx_override
                        .map_or_else(|| goal.targets.clone(), |substitute| vec![substitute]),
                    blas_folder: trial.environment().effective(environment::BLAS_KERNELS, &user).map(PathBuf::from),
                }
                .check();
                trial.plan.drives = drives;
                check
            }
        };
        trial.checks.push(kernels);
        trial
    }

    pub fn may_have_kernels(&self) -> bool {
        self.status(Name::Kernels) != Some(Status::Failed)
    }

    pub fn label(&self) -> String {
        self.plan.label()
    }

    pub fn substitute(&self) -> Option<crate::gfx::Gfx> {
        self.plan.gfx_override
    }

    pub fn tree(&self) -> Vec<String> {
        let branches = self.process.as_ref().map(|process| elf::tree(process, self.layout)).unwrap_or_default();
        std::iter::once(format!("libraries under {}:", self.plan.label())).chain(branches).collect()
    }

    pub fn run(mut self, references: &References, progress: &dyn Progress) -> Result<PlanResult> {
        if !self.is_blocked() && self.goal.proof > Proof::Static {
            progress.detail(&format!("proving it with the {} libraries", self.plan.label()));
            self.run_programs(references, progress)?;
        }
        if !self.is_blocked() && self.goal.proof == Proof::Static && !self.goal.require.is_empty() {
            let unread = self.facts.read_files(self.layout).err().map(|error| error.to_string());
            self.checks.push(self.facts.check(&self.goal.require, unread.as_deref()));
        }
        let why_not = match self.goal.proof {
            _ if self.is_blocked() => "an earlier check did not pass",
            Proof::Static => "nothing was run",
            _ => "the proof stops at `start`",
        };
        for name in [Name::Start, Name::Devices, Name::Inference, Name::Features, Name::Agreement] {
            if self.status(name).is_none() {
                self.checks.push(Check::new(name, Status::Skipped, why_not));
            }
        }
        self.checks.sort_by_key(|check| check.name);
        for check in &mut self.checks {
            (check.ordering, check.variant) = (Some(self.plan.ordering), Some(self.plan.label()));
        }
        let was_unread = self.status(Name::Kernels) == Some(Status::Unknown);
        let invites_override = self.checks.iter().filter(|check| check.fault == Some(Fault::Build)).any(|check| {
            [Some(Cause::MISSING_GFX_KERNELS), Some(Cause::MISSING_BLAS_KERNELS)].contains(&check.cause)
                || (check.name == Name::Devices && check.cause == Some(Cause::NO_ROCM_DEVICE))
                || ([Name::Devices, Name::Inference].contains(&check.name)
                    && (was_unread || self.plan.gfx_override.is_some()))
        });
        let proven = (!self.is_blocked()).then(|| self.proven());
        Ok(PlanResult { checks: self.checks, proven, invites_override })
    }

    fn proven(&self) -> Proven {
        let agreement = self.checks.iter().find(|check| check.flaws.is_some());
        Proven {
            plan: self.plan.clone(),
            proof: self.goal.proof,
            facts: self.facts.clone(),
            host_files: self.host_files(),
            flaws: agreement.and_then(|check| check.flaws.clone()),
            cases: agreement.map(|check| check.cases.clone()).unwrap_or_default(),
        }
    }

    fn run_programs(&mut self, references: &References, progress: &dyn Progress) -> Result<()> {
        let mut runner = Runner::new(self.layout, self.environment(), self.goal.backend)?;
        let version = match runner.run(&["--version"]) {
            Ok(output) => output,
            Err(error) => return runner::unstartable(&self.layout.server, &error).map(|check| self.checks.push(check)),
        };
        if !version.ending.is_success() {
            let seen = format!("`llama-server --version` {}", version.ending);
            self.checks.push(runner.failure(Name::Start, &seen, &version, Cause::STARTUP_CRASH));
            return Ok(());
        }
        self.checks.push(Check::ok(Name::Start, self.facts.read_version(&version.log()).unwrap_or("it starts".into())));

        let help = runner.run(&["--help"])?;
        if help.ending.is_success() {
            self.facts.read_help(&Help::parse(&help.log()));
        }
        let help_failure =
            self.facts.flags.is_empty().then(|| format!("`--help` {} without listing flags", help.ending));
        self.facts.confirm_rpc(&runner)?;
        self.facts.read_tls(self.layout)?;
        let devices = if self.goal.proof == Proof::Inference { self.prove_inference(&mut runner)? } else { Vec::new() };
        if !self.is_blocked() {
            self.checks.push(self.facts.check(&self.goal.require, help_failure.as_deref()));
        }
        if self.goal.proof == Proof::Inference && !self.is_blocked() {
            let check = match self.without_miniatures() {
                Some(check) => check,
                None => agreement::check(&runner, &self.facts, self.goal, &devices, references, progress)?,
            };
            self.checks.push(if self.goal.requires_agreement() { check.demanded() } else { check });
        }
        if let Some(workload) = self.goal.model.as_ref().filter(|_| !self.is_blocked()) {
            let build = self.proven().checked_build(Sha256::of(""), None, self.goal.host);
            let subject = BuildUnderTest::new(self.layout.clone(), build, self.goal.host.clone());
            self.checks.push(model::check(&subject, workload)?);
        }
        if !self.goal.rpc.is_empty() && !self.is_blocked() {
            self.checks.extend(rpc::check(&runner, &self.facts, &self.goal.rpc)?.into_iter().map(Check::into_answer));
        }
        Ok(())
    }

    fn prove_inference(&mut self, runner: &mut Runner) -> Result<Vec<Device>> {
        let can_list = self.facts.has_flag("--list-devices") || self.facts.flags.is_empty();
        if self.goal.backend == Backend::Vulkan && can_list {
            self.plan.vulkan_mask = devices::vulkan_mask(runner, self.goal)?;
            runner.environment = self.environment();
        }
        let (check, devices) = match self.goal.backend {
            Backend::Cpu => (Check::new(Name::Devices, Status::Skipped, "no GPU is used"), Vec::new()),
            _ => devices::check(runner, self.goal, can_list)?,
        };
        self.checks.push(check);
        if !self.is_blocked() {
            self.checks.push(Probe::new(runner, &self.facts)?.check(&devices)?);
        }
        Ok(devices)
    }

    /// The `agreement` row, if there is no need to run the miniatures.
    fn without_miniatures(&self) -> Option<Check> {
        let skipped = |why: &str| Check::new(Name::Agreement, Status::Skipped, why);
        let is_as_measured =
            self.goal.preferred.as_ref().is_some_and(|preferred| preferred.label() == self.plan.label());
        match self.goal.known_flaws.as_ref().filter(|_| is_as_measured) {
            _ if self.goal.backend == Backend::Cpu => Some(skipped("no GPU is used")),
            Some(flaws) => {
                let found = if flaws.is_empty() { "no flaw".into() } else { flaw::describe(flaws) };
                Some(Check { flaws: Some(flaws.clone()), ..skipped(&format!("measured on this host before: {found}")) })
            }
            None if self.goal.depth == Depth::Probe && !self.goal.requires_agreement() => {
                Some(skipped("it was turned off"))
            }
            None => None,
        }
    }

    fn environment(&self) -> Environment {
        environment::environment(&self.plan, &self.layout.root, &self.goal.host.topology, &Inherited::for_proof())
    }

    fn host_files(&self) -> Vec<PathBuf> {
        let loaded = self
            .process
            .iter()
            .flat_map(|process| &process.with(self.goal.backend).objects)
            .map(|loaded| loaded.path.clone());
        // The folder stands for what ROCm opens later by name.
        let rocm = self
            .plan
            .rocm
            .iter()
            .filter(|lib| !lib.starts_with("/usr"))
            .flat_map(|lib| [lib.clone(), lib.join("rocblas/library")]);
        loaded.filter(|path| !self.layout.owns(path)).chain(rocm).collect()
    }

    fn status(&self, name: Name) -> Option<Status> {
        self.checks.iter().find(|check| check.name == name).map(|check| check.status)
    }

    fn is_blocked(&self) -> bool {
        self.checks.iter().any(|check| check.blocks())
    }
}
