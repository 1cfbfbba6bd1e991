//! Runs all the checks, in order, for one way of launching a build. A check that fails skips those after it.

use std::path::PathBuf;

use super::{Proven, model};
use crate::checks::kernels::Kernels;
use crate::checks::orderings::Process;
use crate::checks::{Check, Depth, Detail, Fault, Goal, Layout, Name, Status, elf};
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
    /// Whether the failure might be fixed by running another gfx target's code.
    pub invites_override: bool,
}

impl<'a> PlanCheck<'a> {
    /// Runs the two static checks. The second runs even if the first fails.
    pub fn examine(layout: &'a Layout, goal: &'a Goal<'a>, loader: &Loader, plan: Plan) -> Self {
        let process = Process::load(layout, &plan, goal, &Inherited::for_proof(), loader);
        let facts = Facts { tools: layout.tools.clone(), ..Facts::default() };
        let checks = vec![elf::check(layout, goal, &process, loader)];
        let mut examined = Self { layout, goal, plan, process, facts, checks };
        let kernels = examined.check_kernels();
        examined.checks.push(kernels);
        examined
    }

    fn check_kernels(&mut self) -> Check {
        if self.goal.backend != Backend::Rocm {
            return Check::new(Name::Kernels, Status::Skipped, Detail::NotRocm);
        }
        if !self.layout.backends.contains(&Backend::Rocm) && self.status(Name::Elf) != Some(Status::Unknown) {
            return Check::failed(Name::Kernels, Cause::MISSING_GFX_KERNELS, Detail::NoHipBackend);
        }
        let Ok(process) = &self.process else {
            return Check::new(Name::Kernels, Status::Unknown, Detail::LibrariesUnknown);
        };
        let targets = match self.plan.gfx_override {
            Some(substitute) => vec![substitute],
            None => self.goal.targets.clone(),
        };
        let blas_folder =
            self.environment().effective(environment::BLAS_KERNELS, &Inherited::for_proof()).map(PathBuf::from);
        let kernels = Kernels {
            layout: self.layout,
            goal: self.goal,
            process: process.with(Backend::Rocm),
            targets,
            blas_folder,
        };
        let (check, drives) = kernels.check();
        self.plan.drives = drives;
        check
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
            check.ordering = Some(self.plan.ordering);
            check.variant = Some(self.plan.label());
        }
        let invites_override = self.checks.iter().any(|check| self.could_override_fix(check));
        let proven = (!self.is_blocked()).then(|| self.proven());
        Ok(PlanResult { checks: self.checks, proven, invites_override })
    }

    fn could_override_fix(&self, check: &Check) -> bool {
        let lacks_kernels =
            [Some(Cause::MISSING_GFX_KERNELS), Some(Cause::MISSING_BLAS_KERNELS)].contains(&check.cause);
        let is_unsupported = check.name == Name::Devices && check.cause == Some(Cause::NO_ROCM_DEVICE);
        let is_on_gpu = [Name::Devices, Name::Inference].contains(&check.name);
        let has_doubtful_kernels =
            self.status(Name::Kernels) == Some(Status::Unknown) || self.plan.gfx_override.is_some();
        check.fault == Some(Fault::Build) && (lacks_kernels || is_unsupported || (is_on_gpu && has_doubtful_kernels))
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
            Err(error) => {
                self.checks.push(runner::unstartable(&self.layout.server, &error)?);
                return Ok(());
            }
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
        if let Some(workload) = &self.goal.model
            && !self.is_blocked()
        {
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

    /// Returns the result of the `agreement` check if there is no need to run the miniatures.
    fn without_miniatures(&self) -> Option<Check> {
        if self.goal.backend == Backend::Cpu {
            return Some(Check::new(Name::Agreement, Status::Skipped, "no GPU is used"));
        }
        let is_as_measured =
            self.goal.preferred.as_ref().is_some_and(|preferred| preferred.label() == self.plan.label());
        if is_as_measured && let Some(flaws) = &self.goal.known_flaws {
            let found = if flaws.is_empty() { "no flaw".into() } else { flaw::describe(flaws) };
            let detail = format!("measured on this host before: {found}");
            return Some(Check { flaws: Some(flaws.clone()), ..Check::new(Name::Agreement, Status::Skipped, detail) });
        }
        if self.goal.depth == Depth::Probe && !self.goal.requires_agreement() {
            return Some(Check::new(Name::Agreement, Status::Skipped, "it was turned off"));
        }
        None
    }

    fn environment(&self) -> Environment {
        environment::environment(&self.plan, &self.layout.root, &self.goal.host.topology, &Inherited::for_proof())
    }

    /// Lists the files outside the build that its server loads.
    fn host_files(&self) -> Vec<PathBuf> {
        let mut files = Vec::new();
        if let Ok(process) = &self.process {
            files.extend(process.with(self.goal.backend).objects.iter().map(|loaded| loaded.path.clone()));
            files.retain(|path| !self.layout.owns(path));
        }
        if let Some(folder) = self.plan.rocm.as_ref().filter(|folder| !folder.starts_with("/usr")) {
            // These folders stand for the files that ROCm opens later by name.
            files.extend([folder.clone(), folder.join("rocblas/library")]);
        }
        files
    }

    fn status(&self, name: Name) -> Option<Status> {
        self.checks.iter().find(|check| check.name == name).map(|check| check.status)
    }

    fn is_blocked(&self) -> bool {
        self.checks.iter().any(|check| check.blocks())
    }
}
