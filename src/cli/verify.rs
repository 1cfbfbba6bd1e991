//! `verify`.

use std::io::Write;
use std::path::PathBuf;

use super::args::Verify;
use super::{Answer, App, install, line, settings};
use crate::checks::{Check, Name};
use crate::container::{Engine, Reference};
use crate::domain::proof::Proof;
use crate::domain::workload::Workload;
use crate::engine::{GpuAccess, gpu_users};
use crate::environment::Environment;
use crate::error::{Cause, Error, Problem, Result};
use crate::evaluate::gate::Machine;
use crate::gfx::Backend;
use crate::host::{GpuLoad, Host, Pressure};
use crate::label::Label;
use crate::ops;
use crate::ops::verify::{self, Request, UNPACKED, Verification};
use crate::progress::Progress;
use crate::store::Store;
use crate::ui::json::builds::Build;
use crate::ui::json::runs::{Run, VerifiedInPlace, VerifiedPath, VerifiedSeveral};
use crate::ui::json::{self, Outcome};
use crate::ui::{Page, Volume, builds, checks};
use crate::{select, text};

/// The build that is to be checked.
#[derive(Clone, Copy)]
enum Target<'a> {
    Active,
    Path(&'a PathBuf),
    Image(&'a Reference),
}

pub fn verify(app: &App, args: &Verify) -> Result<Answer> {
    // A build is checked where there can be no store, too.
    let host = Store::locate().map_or_else(|_| Host::detect(), |store| store.host())?;
    if app.global.offline && !args.rpc.is_empty() {
        return Err(Error::usage("`--rpc` needs the network, but `--offline` was given"));
    }
    let request = Request {
        backend: args.hardware.backend.named(),
        gfx: args.hardware.targets(),
        gpus: host.topology.pin(&args.demands.gpu)?,
        require: args.demands.require.clone(),
        proof: if args.is_static { Some(Proof::Static) } else { args.proof },
        denies_flaws: args.deny_flaws,
        has_siblings: args.paths.len() > 1,
        is_deep: args.deep,
        ordering: args.ordering,
        sha256: args.sha256,
        glibc: args.glibc.clone(),
        model: model(app, args)?,
        rpc: args.rpc.clone(),
    };
    require_sense(&request)?;
    let is_full = || GpuLoad::read(&host, &host.topology.select(&request.gpus)).pressure(0) == Pressure::Full;
    let needs_room =
        request.proof.is_none_or(|proof| proof == Proof::Inference) && (request.model.is_some() || is_full());
    match app.store().ok().filter(|store| needs_room && store.exists()) {
        Some(store) => GpuAccess::around(&store, &app.manager(&args.serving)?, &app.ui, |access| {
            access.stop_all_services().and_then(|()| answer(app, args, &host, &request))
        }),
        None => answer(app, args, &host, &request),
    }
}

fn require_sense(request: &Request) -> Result<()> {
    let needs_gpu =
        request.requires_agreement() || request.is_deep || request.model.is_some() || !request.rpc.is_empty();
    match request.proof {
        Some(Proof::Static | Proof::Start) if needs_gpu => Err(Error::usage(
            "`--require agreement`, `--deep`, `--model` and `--rpc` generate, which `--static` and `--proof start` forbid",
        )),
        _ if request.has_siblings && request.sha256.is_some() => {
            Err(Error::usage("`--sha256` checks one archive, and several were named"))
        }
        _ => Ok(()),
    }
}

fn answer(app: &App, args: &Verify, host: &Host, request: &Request) -> Result<Answer> {
    let paths = args.paths.iter().map(|path| settings::existing(path, "the build")).collect::<Result<Vec<_>>>()?;
    if request.has_siblings {
        return Ok(several(app, &paths, host, request));
    }
    let target = match (&args.image, paths.first()) {
        (Some(reference), _) => Target::Image(reference),
        (None, Some(path)) => Target::Path(path),
        (None, None) => Target::Active,
    };
    one(app, target, host, request).map(|(answer, _)| answer)
}

/// One that fails does not stop the others. The first to fail decides the exit code.
fn several(app: &App, paths: &[PathBuf], host: &Host, request: &Request) -> Answer {
    let mut results = Vec::new();
    let mut rows = Vec::new();
    let mut hints = Vec::new();
    let mut errors = Vec::new();
    for path in paths {
        let (own, checks) =
            one(app, Target::Path(path), host, request).unwrap_or_else(|error| (error.into(), Vec::new()));
        let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let steps = own.steps();
        hints.extend(steps.iter().filter(|step| !hints.contains(*step)).cloned().collect::<Vec<_>>());
        results.push(VerifiedPath {
            path: json::path(path),
            outcome: Outcome::new(own.fields, own.error.as_ref(), &steps),
        });
        rows.push(checks::Verdict { name, checks, error: own.error.clone() });
        errors.extend(own.error);
    }
    let mut page = Page::new();
    checks::of_several(&mut page, &rows);
    let message = format!("{} of {} builds did not pass", errors.len(), paths.len());
    let error = errors.into_iter().next().map(|first| first.map_problem(|_| message));
    Answer { error, hints, ..Answer::new(page.finish(), VerifiedSeveral { run: Run::default(), results }) }
}

/// Also gives the checks that decided.
fn one(app: &App, target: Target, host: &Host, request: &Request) -> Result<(Answer, Vec<Check>)> {
    let (verification, mut run) = match target {
        Target::Path(path) => with_foreign_build(verify::foreign(path, host, request, &app.ui)?),
        Target::Image(reference) => {
            let engine = Engine::choose(Store::locate().ok().and_then(|store| store.engine()).as_ref())?;
            with_foreign_build(verify::image(&engine, reference, app.network(), host, request, &app.ui)?)
        }
        Target::Active => {
            let store = app.store()?;
            let verification = verify::active(&store, host, request, &app.ui)?;
            verification.record.iter().for_each(|active| install::warn_beyond_proof(app, &store, active, host));
            let choices = store.choices()?.unwrap_or_default();
            let degraded =
                verification.record.as_ref().is_some_and(|record| select::is_degraded(host, &choices, record));
            let build = verification.record.as_ref().map(|record| Build::kept(&store, record));
            (verification, Run { build, degraded, ..Run::default() })
        }
    };
    let report = &verification.report;
    run.checks = report.checks.iter().map(Into::into).collect();

    let mut page = Page::new();
    checks::matrix(&mut page, &report.checks);
    if app.ui.volume == Volume::Verbose {
        page.heading("dependency tree").literal(report.tree.join("\n"));
    }
    let flaws = verification
        .record
        .as_ref()
        .map_or(report.proven.as_ref().and_then(|proven| proven.flaws()), |record| record.flaws.as_deref());
    match (report.proven.as_ref().filter(|_| verification.is_ok), flaws.unwrap_or_default()) {
        (Some(proven), []) => {
            _ = page.heading(format!("passed: {}", builds::proof(proven.proof(), proven.plan().backend)))
        }
        (None, []) => {}
        (passed, flaws) => {
            builds::flaws(page.heading(passed.map_or("flaws", |_| "passed, but not for every model")), flaws)
        }
    }
    let is_on_cpu = report.proven.as_ref().is_some_and(|proven| proven.plan().backend == Backend::Cpu);
    if is_on_cpu
        && verification.is_ok
        && let Some(gpu) = host.topology.gpus.first()
    {
        page.line(format!("this is a build for the CPU, so this machine's {} is not used", gpu.name));
    }
    if let Some(found) = verification.environment.as_ref().filter(|found| !found.changes.is_empty()) {
        launch_lines(&mut page, found);
    }
    let verdict = match report.obstacles().last().map(|check| check.name) {
        _ if report.cause() == Cause::UNPROVEN => "the build could not be tested as far as was required",
        Some(Name::Agreement) => "the build passes the probe, but has a flaw",
        Some(Name::Model) => "the build passes, but not with this model and these flags",
        Some(Name::Rpc) => "the build passes, but not with these workers",
        _ => "the build does not pass",
    };
    if let Some(summary) = std::env::var_os("GITHUB_STEP_SUMMARY").filter(|path| !path.is_empty()) {
        let name = match target {
            Target::Active => String::new(),
            Target::Path(path) => format!("{}: ", path.file_name().unwrap_or_default().display()),
            Target::Image(reference) => format!("{reference}: "),
        };
        let table =
            checks::markdown(&(name + if verification.is_ok { "the build passes" } else { verdict }), &report.checks);
        let written = fs_err::OpenOptions::new()
            .append(true)
            .create(true)
            .open(summary)
            .and_then(|mut file| file.write_all(table.as_bytes()));
        written.unwrap_or_else(|error| app.ui.warn(&error.to_string()));
    }
    let undecided = verification
        .undecided
        .clone()
        .map(|error| error.map_problem(|problem| Problem::NotProven { build: "the build".into(), problem }));
    let undecided = undecided.map(|error| gpu_users::name(error, host));
    let error = undecided.or_else(|| {
        (!verification.is_ok).then(|| Error::failed(report.cause(), format!("{verdict} ({})", report.cause())))
    });
    let nearest = report.obstacles().max_by_key(|check| check.name).and_then(|check| check.variant.clone());
    let deciding = report.proven.as_ref().map(|proven| proven.plan().label()).or(nearest);
    let mut checks = report.checks.clone();
    checks.retain(|check| check.variant.is_none() || check.variant == deciding);
    let answer = match target {
        Target::Path(_) | Target::Image(_) => Answer::new(
            page.finish(),
            VerifiedInPlace { run, environment: verification.environment.map(|found| found.changes) },
        ),
        Target::Active => Answer::new(page.finish(), run),
    };
    Ok((Answer { error, hints: verification.hints, ..answer }, checks))
}

fn with_foreign_build(verification: Verification) -> (Verification, Run) {
    let run = Run { build: Some(Build::foreign(&verification)), ..Run::default() };
    (verification, run)
}

fn model(app: &App, args: &Verify) -> Result<Option<Workload>> {
    if let Some(name) = &args.workload {
        return ops::workload::named(&app.store()?, name).map(Some);
    }
    let Some(model) = args.model.as_deref().map(|model| settings::existing(model, "the model")).transpose()? else {
        return Ok(None);
    };
    let name = Label::made_from(&model.file_name().unwrap_or_default().to_string_lossy());
    Ok(Some(Workload::new(name, line::read(&[vec!["-m".into(), model.into()], args.flags.clone()].concat())?.line)))
}

fn launch_lines(page: &mut Page, found: &Environment) {
    let is_unpacked = found.changes.values().flatten().any(|value| value.contains(UNPACKED));
    let place =
        if is_unpacked { format!(", where {UNPACKED} is the folder that you unpack it into") } else { String::new() };
    page.line(format!("launch it in this environment{place}:"));
    for (name, value) in &found.changes {
        // All is quoted but the variable, which must expand.
        let quote = |part: &str| if part.is_empty() { String::new() } else { text::shell_word(part) };
        page.literal(match value {
            Some(value) => {
                format!("  export {name}={}", text::join(value.split(UNPACKED).map(quote), &format!("\"{UNPACKED}\"")))
            }
            None => format!("  unset {name}"),
        });
    }
}
