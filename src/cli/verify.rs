//! `verify`.

use std::io::Write;

use super::args::Verify;
use super::{Answer, App, install, line, settings};
use crate::checks::Name;
use crate::domain::workload::Workload;
use crate::engine::{Room, gpu_users};
use crate::environment::Environment;
use crate::error::{Error, Result};
use crate::evaluate::gate::Machine;
use crate::host::{GpuLoad, Host, Pressure};
use crate::label::Label;
use crate::ops;
use crate::ops::verify::{self, Request, UNPACKED};
use crate::progress::Progress;
use crate::store::Store;
use crate::ui::json::builds::Build;
use crate::ui::json::runs::{Run, VerifiedInPlace};
use crate::ui::{Page, Volume, builds, checks};
use crate::{select, text};

pub fn verify(app: &App, args: &Verify) -> Result<Answer> {
    // A build is checked where there can be no store, too.
    let host = Store::locate().map_or_else(|_| Host::detect(), |store| store.host())?;
    if app.global.offline && !args.rpc.is_empty() {
        return Err(Error::usage("`--rpc` needs the network, but `--offline` was given"));
    }
    if args.is_static && args.demands.require.iter().any(|wanted| wanted == crate::domain::proof::AGREEMENT) {
        return Err(Error::usage("`--require agreement` runs the build, which `--static` forbids"));
    }
    let request = Request {
        backend: args.hardware.backend.named(),
        gfx: args.hardware.targets(),
        gpus: host.topology.pin(&args.demands.gpu)?,
        require: args.demands.require.clone(),
        is_static: args.is_static,
        is_deep: args.deep,
        ordering: args.ordering,
        sha256: args.sha256,
        glibc: args.glibc.clone(),
        model: model(app, args)?,
        rpc: args.rpc.clone(),
    };
    let is_full = || GpuLoad::read(&host, &host.topology.select(&request.gpus)).pressure(1.0, 0) == Pressure::Full;
    let needs_room = !args.is_static && (request.model.is_some() || is_full());
    match app.store().ok().filter(|store| needs_room && store.exists()) {
        Some(store) => Room::around(&store, &app.keeper(&args.serving)?, &app.ui, |room| {
            room.make_room().and_then(|()| answer(app, args, &host, &request))
        }),
        None => answer(app, args, &host, &request),
    }
}

fn answer(app: &App, args: &Verify, host: &Host, request: &Request) -> Result<Answer> {
    let (verification, mut run) = match &args.path {
        Some(path) => {
            let verification = verify::foreign(&settings::existing(path, "the build")?, host, request, &app.ui)?;
            let run = Run { build: Some(Build::foreign(&verification)), ..Run::default() };
            (verification, run)
        }
        None => {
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
    if let Some(proven) = report.proven.as_ref().filter(|_| verification.is_ok) {
        page.heading(format!("passed: {}", builds::proof(proven.proof(), proven.plan().backend)));
    }
    let flaws = verification
        .record
        .as_ref()
        .map_or(report.proven.as_ref().and_then(|proven| proven.flaws()), |record| record.flaws.as_deref());
    builds::flaws(&mut page, flaws.unwrap_or_default());
    if let Some(found) = verification.environment.as_ref().filter(|found| !found.changes.is_empty()) {
        launch_lines(&mut page, found);
    }
    let verdict = match report.obstacles().last().map(|check| check.name) {
        Some(Name::Agreement) => "the build passes the probe, but has a flaw",
        Some(Name::Model) => "the build passes, but not with this model and these flags",
        Some(Name::Rpc) => "the build passes, but not with these workers",
        _ => "the build does not pass",
    };
    if let Some(summary) = std::env::var_os("GITHUB_STEP_SUMMARY").filter(|path| !path.is_empty()) {
        let table = checks::markdown(if verification.is_ok { "the build passes" } else { verdict }, &report.checks);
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
        .map(|error| Error { message: format!("the build could not be proven: {}", error.message), ..error });
    let undecided = undecided.map(|error| gpu_users::name(error, host));
    let error = undecided.or_else(|| {
        (!verification.is_ok).then(|| Error::failed(report.cause(), format!("{verdict} ({})", report.cause())))
    });
    let answer = match args.path {
        Some(_) => Answer::new(
            page.finish(),
            VerifiedInPlace { run, environment: verification.environment.map(|found| found.changes) },
        ),
        None => Answer::new(page.finish(), run),
    };
    Ok(Answer { error, hints: verification.hints, ..answer })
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
