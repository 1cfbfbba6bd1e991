//! The checks on any build, changing nothing.

use std::path::{Path, PathBuf};

use crate::checks::{Check, Depth, Detail, Goal, Layout, Name, Status, Until, packed};
use crate::container::{Engine, Image, Reference};
use crate::diagnose::Dialect;
use crate::digest::Sha256;
use crate::domain::build::Record;
use crate::domain::choices::Scope;
use crate::domain::proof::{AGREEMENT, Proof};
use crate::domain::workload::Workload;
use crate::engine::runtimes;
use crate::environment::{self, Environment, Inherited};
use crate::error::{Cause, Error, Hint, Problem, Result};
use crate::evaluate::image::Opened;
use crate::evaluate::{self, BuildFiles, Report, Role, Verdict, is_archive};
use crate::fetch::Network;
use crate::gfx::{Backend, Gfx};
use crate::host::{GpuChoice, Host, packages};
use crate::manifests::failures::{self, Advice};
use crate::manifests::publishers;
use crate::process::Scratch;
use crate::progress::Progress;
use crate::publisher::Tag;
use crate::store::Store;
use crate::{archive, text};

#[derive(Clone, Default)]
pub struct Request {
    pub backend: Option<Backend>,
    pub gfx: Vec<Gfx>,
    pub gpus: Vec<GpuChoice>,
    pub require: Vec<String>,
    /// `None` goes as far as the machine allows.
    pub proof: Option<Proof>,
    pub denies_flaws: bool,
    /// Whether other builds are checked in the same call.
    pub has_siblings: bool,
    pub is_deep: bool,
    pub ordering: Option<environment::Ordering>,
    pub sha256: Option<Sha256>,
    pub glibc: Option<String>,
    pub model: Option<Workload>,
    pub rpc: Vec<String>,
}

#[derive(Default)]
pub struct Verification {
    pub report: Report,
    pub is_ok: bool,
    /// Why there is no verdict, if there is none.
    pub undecided: Option<Error>,
    /// For the active build.
    pub record: Option<Record>,
    pub backend: Option<Backend>,
    /// For `--image`, the image and its version label.
    pub image: Option<Image>,
    pub tag: Option<Tag>,
    /// The folder of `llama-server`; for an archive, the archive.
    pub path: PathBuf,
    /// What makes the build work. For an archive, `$BUILD` stands for where it is unpacked.
    pub environment: Option<Environment>,
    pub hints: Vec<Hint>,
}

pub const UNPACKED: &str = "$BUILD";

impl Verification {
    fn judge(
        &mut self,
        files: &BuildFiles,
        goal: &Goal,
        role: Role,
        request: &Request,
        progress: &dyn Progress,
    ) -> Result<()> {
        let trial = evaluate::judge(files, goal, role, progress)?;
        self.report = trial.report;
        if let Verdict::Undecided(obstacle) = trial.verdict {
            self.undecided = Some(obstacle.error);
        }
        self.fail_what_did_not_run(request);
        Ok(())
    }

    /// A check that was demanded and did not run is a failure.
    fn fail_what_did_not_run(&mut self, request: &Request) {
        let Some(passed) = self.report.proven.as_ref().map(|proven| proven.plan().label()) else { return };
        let is_unmet = |check: &Check| match check.name {
            Name::Inference => request.proof == Some(Proof::Inference) && check.status == Status::Skipped,
            Name::Agreement => {
                request.requires_agreement() && (check.flaws.is_none() || !check.cases.unfinished.is_empty())
            }
            _ => false,
        };
        let own = self.report.checks.iter_mut().filter(|check| check.variant.as_ref() == Some(&passed));
        for check in own.filter(|check| is_unmet(check)) {
            let detail = format!("it was required, and did not run in full: {}", check.detail);
            *check = Check {
                ordering: check.ordering,
                variant: check.variant.take(),
                ..Check::failed(check.name, Cause::UNPROVEN, detail)
            };
            self.report.proven = None;
        }
    }
}

impl Request {
    pub fn is_static(&self) -> bool {
        self.proof == Some(Proof::Static)
    }

    pub fn requires_agreement(&self) -> bool {
        self.require.iter().any(|wanted| wanted == AGREEMENT)
    }

    /// Whether a build from elsewhere is checked for other people's machines.
    fn is_a_gate(&self, host: &Host) -> bool {
        let has_gpu = !host.topology.gpus.is_empty() || !host.topology.other_gpus.is_empty();
        !has_gpu
            || self.is_static()
            || self.has_siblings
            || self.denies_flaws
            || !self.gfx.is_empty()
            || self.glibc.is_some()
            || self.ordering.is_some()
    }

    /// Unless it is for the GPU that is here, a bundle is held to the family in its name.
    fn for_name(&self, path: &Path, host: &Host) -> Self {
        let is_by_name = self.gfx.is_empty() && (self.has_siblings || host.topology.gpus.is_empty());
        let promised = || publishers::promised_by(&path.file_name().unwrap_or_default().to_string_lossy());
        Self { gfx: if is_by_name { promised() } else { self.gfx.clone() }, ..self.clone() }
    }

    fn refine<'a>(&self, goal: Goal<'a>) -> Goal<'a> {
        let proof = goal.proof.min(self.proof.unwrap_or(Proof::Inference));
        let flawless = Vec::from_iter((self.denies_flaws && !self.is_static()).then(|| AGREEMENT.into()));
        Goal {
            require: [&goal.require[..], &self.require, &flawless].concat(),
            // An override is only ever the proof's to decide.
            may_override: proof == Proof::Inference || self.gfx.is_empty(),
            depth: if self.is_deep { Depth::Everything } else { goal.depth },
            glibc: self.glibc.clone(),
            only: self.ordering,
            model: self.model.clone(),
            rpc: self.rpc.clone(),
            proof,
            ..goal
        }
    }
}

pub fn active(store: &Store, host: &Host, request: &Request, progress: &dyn Progress) -> Result<Verification> {
    let id = store
        .active_id()
        .ok_or_else(|| store.not_installed().hint(Hint::NameBuild).hints(crate::engine::other_installs::hints(host)))?;
    let _in_use = store.hold(&id);
    let mut verification = Verification { hints: vec![Hint::Repair], ..Verification::default() };
    progress.working(&format!("checking the active build {id}"));
    let mut checks = vec![store.check_files(&id)?];
    let record = match store.record(&id) {
        Err(error) if error.cause == Cause::DAMAGED_RECEIPT => {
            return Ok(Verification { report: Report { checks, ..Report::default() }, ..verification });
        }
        record => record?,
    };
    if let Some(expected) = request.sha256.filter(|expected| *expected != record.build.identity) {
        checks[0] = Check::failed(
            Name::Checksum,
            Cause::CHECKSUM_MISMATCH,
            Detail::InstalledFromOther { actual: record.build.identity, expected },
        );
    }
    for runtime in store.runtimes()?.iter().filter(|runtime| runtime.serves(&record)) {
        let own = runtimes::rehash(runtime)?;
        checks[0] = if own.blocks() {
            own
        } else {
            Check { detail: Detail::Several(vec![checks[0].detail.clone(), own.detail]), ..checks[0].clone() }
        };
    }
    checks.push(match &store.broken_launchers(&record.facts.tools)?[..] {
        [] => Check::ok(Name::Launchers, Detail::LaunchersWhole),
        broken => Check::failed(
            Name::Launchers,
            Cause::MISSING_LAUNCHER,
            Detail::LaunchersBroken { tools: text::first_few(broken, ", ") },
        ),
    });
    // Files that are not the ones installed are not run.
    if !checks[0].blocks() {
        let mut choices = store.choices()?.unwrap_or_default().on(host);
        if !request.gfx.is_empty() || !request.gpus.is_empty() {
            (choices.gfx, choices.gpus) = (request.gfx.clone(), request.gpus.clone());
        }
        let goal = Goal { preferred: Some(record.plan.clone()), ..Goal::chosen(&choices, host, record.plan.backend) };
        let is_as_installed = request.gfx.is_empty()
            && request.gpus.is_empty()
            && request.proof.is_none_or(|proof| proof == Proof::Inference);
        verification.undecided = evaluate::absence(&record, host).filter(|_| is_as_installed);
        if verification.undecided.is_none() {
            // Nothing is written, so no bad day is counted or acted on.
            let unmarked = Record { bad_days: Vec::new(), ..record.clone() };
            verification.judge(
                &store.build_files(&record)?,
                &request.refine(goal),
                Role::Active(&unmarked),
                request,
                progress,
            )?;
        }
    }
    verification.report.checks.splice(..0, checks);
    // It counts as working only in the way that its launchers start it.
    let is_as_launched = |check: &Check| check.variant.as_ref().is_none_or(|variant| *variant == record.plan.label());
    verification.is_ok = verification.report.proven.is_some() && !verification.report.obstacles().any(is_as_launched);
    if verification.is_ok
        || verification.undecided.is_some()
        || verification.report.obstacles().all(|check| check.name > Name::Features)
    {
        verification.hints.clear();
    }
    verification.hints.splice(..0, advice(&verification, Reader::Owner, host));
    let measured =
        verification.report.checks.iter().filter(|check| is_as_launched(check)).find_map(|check| check.flaws.clone());
    let record = Record { flaws: measured.or(record.flaws.clone()), ..record };
    Ok(Verification {
        backend: Some(record.plan.backend),
        path: store.tools(&record.build),
        record: Some(record),
        ..verification
    })
}

pub fn foreign(path: &Path, host: &Host, request: &Request, progress: &dyn Progress) -> Result<Verification> {
    let request = &request.for_name(path, host);
    let mut verification = Verification { path: path.into(), ..Verification::default() };
    let scratch = is_archive(path)
        .then(|| Scratch::for_programs(path.metadata().map_or(0, |file| file.len() * 6)))
        .transpose()?;
    let (checksum, layout) = match open(path, scratch.as_ref(), request.sha256, progress) {
        Ok(opened) => opened,
        Err(error) if error.is_candidates_fault() => {
            verification.report.checks.push(Check::failed(Name::Checksum, error.cause.clone(), error.to_string()));
            return Ok(verification);
        }
        Err(error) => return Err(error),
    };
    let goal = Goal { until: Until::AllAreTried, ..request.refine(goal_for(&layout.backends, host, request)) };
    verification.judge(&BuildFiles::Folder(layout.clone()), &goal, Role::Candidate(None), request, progress)?;
    verification.report.checks.insert(0, checksum);
    let unaided =
        verification.report.proven.as_ref().and_then(|proven| evaluate::check_unaided(&layout, &goal, proven.plan()));
    verification.report.checks.extend(unaided);
    // A floor is about other machines, where this one's ROCm is no way round it.
    let is_above_floor = |check: &Check| request.glibc.is_some() && check.cause == Some(Cause::GLIBC_TOO_OLD);
    if verification.report.obstacles().any(is_above_floor) {
        verification.report.proven = None;
    }
    verification.is_ok = verification.report.proven.is_some();
    verification.hints =
        advice(&verification, if request.is_a_gate(host) { Reader::Publisher } else { Reader::Owner }, host);
    let lacks_code = |check: &Check| check.name == Name::Kernels && check.status >= Status::Warning;
    if packed::is_flat(&layout) && !verification.is_ok && verification.report.checks.iter().any(lacks_code) {
        verification.hints = vec![Hint::NestBundle(layout.bin().into())];
    }
    // The printed environment is for the folder as gfxup laid it out.
    if scratch.is_some() && layout.bin().with_file_name(".kpack").is_symlink() {
        verification.hints.push(Hint::UnpackNested);
    }
    let shown_root = if scratch.is_some() { Path::new(UNPACKED) } else { &layout.root };
    let environment = verification
        .report
        .proven
        .as_ref()
        .map(|proven| environment::environment(proven.plan(), shown_root, &host.topology, &Inherited::default()));
    Ok(Verification {
        environment,
        backend: Some(goal.backend),
        path: if scratch.is_some() { path } else { layout.bin() }.into(),
        ..verification
    })
}

/// Pulls the image if it has a registry. One that is new here and does not pass is removed again.
pub fn image(
    engine: &Engine,
    reference: &Reference,
    network: Network,
    host: &Host,
    request: &Request,
    progress: &dyn Progress,
) -> Result<Verification> {
    engine.client.remove_abandoned_containers()?;
    let fetched = engine.fetch(reference, network, progress)?;
    let verification =
        evaluate::image::open(&fetched, progress).and_then(|opened| check_image(opened, host, request, progress));
    let is_worth_keeping = verification.as_ref().is_ok_and(|found| found.is_ok || found.undecided.is_some());
    if fetched.is_new && !is_worth_keeping {
        let _ = fetched.take_back();
    }
    verification
}

fn check_image(opened: Opened, host: &Host, request: &Request, progress: &dyn Progress) -> Result<Verification> {
    let Opened { image, tag, backends, checksum } = opened;
    let mut verification = Verification {
        path: image.server.parent().unwrap_or(&image.server).into(),
        image: Some(image.clone()),
        tag,
        ..Verification::default()
    };
    if !checksum.blocks() {
        let goal = request.refine(goal_for(&backends, host, request));
        verification.judge(&BuildFiles::Image(image), &goal, Role::Candidate(None), request, progress)?;
        verification.backend = Some(goal.backend);
    }
    verification.report.checks.insert(0, checksum);
    verification.is_ok = verification.report.proven.is_some();
    if request.is_a_gate(host) {
        verification.hints = advice(&verification, Reader::Publisher, host);
    } else if !verification.is_ok && verification.undecided.is_none() {
        verification.hints = vec![Hint::NameOtherImage];
    }
    Ok(verification)
}

fn open(
    path: &Path,
    scratch: Option<&Scratch>,
    expected: Option<Sha256>,
    progress: &dyn Progress,
) -> Result<(Check, Layout)> {
    let Some(scratch) = scratch else {
        if expected.is_some() {
            return Err(Error::usage(Problem::HashOfFolder));
        }
        return Ok((Check::new(Name::Checksum, Status::Skipped, Detail::FolderHasNoHash), Layout::find(path)?));
    };
    let name = path.display().to_string();
    progress.working(&format!("unpacking `{name}`"));
    let mut unpacked = archive::unpack_file(path, expected, scratch.path()).map_err(|error| error.about(&name))?;
    let checksum = match expected {
        Some(_) => Check::ok(Name::Checksum, Detail::HasGivenHash),
        None => Check::new(Name::Checksum, Status::Skipped, Detail::NoGivenHash { actual: unpacked.sha256 }),
    };
    Ok((checksum, packed::arrange(Layout::unpacked(scratch.path(), &name)?, &mut unpacked.inventory)?))
}

/// Goes as far as this host allows with a build that has these `backends`.
fn goal_for<'a>(backends: &[Backend], host: &'a Host, request: &Request) -> Goal<'a> {
    let topology = &host.topology;
    let has_any_gpu = !topology.gpus.is_empty()
        || !topology.other_gpus.is_empty()
        || std::env::var_os(environment::VULKAN_MASK).is_some();
    let has = |backend| backends.contains(&backend);
    let prefers_vulkan = has(Backend::Vulkan) && has_any_gpu && !topology.is_rocm_usable() && request.gfx.is_empty();
    let backend = request.backend.unwrap_or(match () {
        () if has(Backend::Rocm) && !prefers_vulkan => Backend::Rocm,
        () if has(Backend::Vulkan) && (has_any_gpu || request.is_static() || !request.gfx.is_empty()) => {
            Backend::Vulkan
        }
        () => Backend::Cpu,
    });
    let goal = Goal::new(host, backend, Scope::new(host, backend, &request.gpus, &request.gfx));
    if backend == Backend::Rocm && topology.gpus.is_empty() { Goal { proof: Proof::Start, ..goal } } else { goal }
}

#[derive(Clone, Copy)]
enum Reader {
    Owner,
    Publisher,
}

/// The packages that would mend a failed build, or else the catalogue's step for its cause.
fn advice(verification: &Verification, reader: Reader, host: &Host) -> Vec<Hint> {
    if verification.is_ok || verification.undecided.is_some() {
        return Vec::new();
    }
    let report = &verification.report;
    if report.cause() == Cause::UNPROVEN {
        return vec![Hint::VerifyOnGpu];
    }
    let packages =
        report.obstacles().find_map(|check| packages::remedy(host, &check.missing)).map(|remedy| remedy.hints);
    let access = crate::diagnose::doctor::access(host).into_iter().map(|finding| finding.fix);
    let access = access.filter(|_| report.obstacles().any(|check| check.name == Name::Devices));

    let steps = |advice: &Advice| match reader {
        Reader::Owner => Some(text::join(advice.remedy.iter().chain(&advice.by_installing), "; ")),
        Reader::Publisher => advice.for_publisher.clone().or(failures::advice(&Cause::UNKNOWN)?.for_publisher.clone()),
    };
    let known = failures::advice(&report.cause()).and_then(steps).filter(|steps| !steps.is_empty());
    let known = known.map(|steps| Hint::Worded(Dialect::default().spell(&steps)));
    packages.unwrap_or_else(|| access.chain(known).collect())
}
