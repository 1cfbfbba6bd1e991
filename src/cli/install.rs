//! `install`, and what `update` shares with it.

use super::args::Install;
use super::{Answer, App, settings};
use crate::diagnose::doctor::Finding;
use crate::diagnose::tuning;
use crate::domain::build::Record;
use crate::domain::choices::{Choices, Provider, SourceChoice};
use crate::domain::event::Event;
use crate::domain::run::Command;
use crate::engine::report::RunReport;
use crate::engine::service::Keeper;
use crate::engine::situation::Retry;
use crate::engine::{Consent, Context, Downloads, Rehash};
use crate::environment::{self, Inherited};
use crate::error::{Cause, Error, Hint, Result};
use crate::gfx::Backend;
use crate::host::Host;
use crate::ops::{self, Best, preview, releases};
use crate::progress::Progress;
use crate::publisher::Catalog;
use crate::select;
use crate::store::Store;
use crate::store::config::Config;
use crate::ui::json::runs::{DryRun, Run};
use crate::ui::{Page, builds, checks};

pub fn install(app: &App, args: &Install) -> Result<Answer> {
    let store = app.store()?;
    let host = store.host()?;
    let mut choices = choices(args, &host, &app.config()?)?;
    if args.fastest && store.workloads()?.is_empty() {
        return Err(Error::usage("`--fastest` measures your workloads, and there are none").hint(Hint::AddWorkload));
    }
    let catalog = app.catalog(args.release.source.location(None)?)?;
    choices.tag = releases::resolve_tag(&store, &catalog, &choices, &app.ui);
    let retry = if args.retry_rejected { Retry::Always } else { Retry::Never };
    let keeper = app.keeper(&args.serving)?;
    let context = Context { accepted: args.accept.causes.clone(), ..context(app, &store, &catalog, &keeper, retry) };
    if args.dry_run {
        return dry_run(app, &context, &host, &choices);
    }
    if choices.misses_gpus(&host) {
        app.ui.warn("`--gfx` names none of this machine's GPUs, so this build may not run here");
    }
    let is_first = store.active_id().is_none();
    let hidden = tuning::hidden_large_gpu(&host, &choices.gpus);
    let spill = tuning::gtt_spill(&host, &choices.gpus, &Inherited::from_process(), Backend::Vulkan);
    let report = ops::install(&context, host, choices, if args.fastest { Best::Fastest } else { Best::ByLadder });
    super::status::tell(app, &store, &keeper, Command::Install, &report);
    let spill = spill.filter(|_| report.active.as_ref().is_some_and(|active| active.plan.backend == Backend::Vulkan));
    let mut answer = Answer::new(text(app, &store, &report)?, Run::of(&store, &report));
    (answer.error, answer.hints) = (report.error, report.hints);
    if answer.error.is_none() && !store.is_default() {
        app.ui.note(&format!("`llama-server +{}` starts it", store.profile()));
    }
    if answer.error.is_none() {
        if is_first && store.is_learning() {
            app.ui.note("gfxup will learn the `llama-server` lines that you run, and try each update on them");
        }
        let tell = |finding: Finding| {
            app.ui.note(&finding.detail);
            finding.fix
        };
        answer.hints.extend(hidden.into_iter().chain(spill).map(tell));
        answer.aside = ops::doctor::path_problem(&store).map(tell);
    }
    Ok(answer)
}

pub fn unstarted(error: Error) -> Result<Answer> {
    Ok(Answer { error: Some(error), ..Answer::new(String::new(), Run::default()) })
}

/// What no proof shows: masks and overrides, which only reach the launchers, and faults that others have reported.
pub fn warn_beyond_proof(app: &App, store: &Store, active: &Record, host: &Host) {
    let environment = environment::environment(
        &active.plan,
        &store.files(&active.build.id),
        &host.topology,
        &Inherited::from_process(),
    );
    environment.warnings.iter().for_each(|warning| app.ui.warn(&format!("in this shell, {warning}")));
    ops::doctor::reported(active, host).into_iter().for_each(|finding| app.ui.warn(&finding.detail));
}

pub fn context<'a>(
    app: &'a App,
    store: &'a Store,
    catalog: &'a Catalog,
    keeper: &'a Keeper,
    retry: Retry,
) -> Context<'a> {
    let consent = if app.global.yes { Consent::Given } else { Consent::Ask };
    Context {
        store,
        catalog,
        progress: &app.ui,
        consent,
        retry,
        rehash: Rehash::Always,
        accepted: Vec::new(),
        downloads: Downloads::Cleared,
        keeper,
    }
}

fn choices(args: &Install, host: &Host, config: &Config) -> Result<Choices> {
    let locked = args.locked.as_deref().map(settings::lock_file).transpose()?;
    let choices = Choices {
        gpus: host.topology.pin(&args.demands.gpu)?,
        require: args.demands.require.clone(),
        proof: args.proof,
        source: match &args.compile {
            Some(source) => settings::source(source.as_deref())?,
            None if args.no_source => SourceChoice::Never,
            None => SourceChoice::Fallback,
        },
        cmake_args: args.cmake_arg.clone(),
        jobs: args.jobs.map(usize::from),
        locked_wheels: locked.as_ref().map(|locked| locked.wheels.clone()).unwrap_or_default(),
        lock_file: args.locked.as_deref().map(std::path::absolute).transpose()?,
        locked: locked.map(|locked| locked.assets),
        ..args.release.choices(&args.hardware, args.sha256, config)?
    };
    let has_own_source = matches!(choices.source, SourceChoice::Path(_) | SourceChoice::Git { .. });
    match &choices.from {
        Some(Provider::Path(_) | Provider::Address(..)) if args.compile.is_some() || choices.tag.is_some() => {
            Err(Error::usage("`--from` with a path adopts that build, so `--source` and `--tag` do not apply")
                .hint("to compile a tree, use `--source PATH` alone"))
        }
        from if has_own_source && (from.is_some() || choices.tag.is_some()) => {
            Err(Error::usage("`--from` and `--tag` name a release, which your own source is not")
                .hint("name a git ref as `--source URL#REF`"))
        }
        _ => Ok(choices),
    }
}

pub fn text(app: &App, store: &Store, outcome: &RunReport) -> Result<String> {
    let mut page = Page::new();
    match (&outcome.active, &outcome.error) {
        (Some(active), None) => {
            let state =
                match (outcome.has_changed(), !outcome.events.iter().any(|event| matches!(event, Event::Repair(_)))) {
                    (false, _) => "stays active",
                    (true, true) => "is now active",
                    (true, false) => "is active after the repair",
                };
            page.heading(format!("{} {state}", builds::title(active)));
            // The checks of a build that then failed in service say nothing of this one.
            if !outcome.events.iter().any(|event| matches!(event, Event::SwitchUndone { .. })) {
                checks::list(&mut page, &outcome.checks, &active.plan.label());
            }
            // Beside a server that fills the GPU, this run may have proven nothing.
            if !outcome.events.contains(&Event::NoRoomToProve) || outcome.has_changed() {
                page.line(builds::proof(active.proof, active.plan.backend));
            }
            if active.proof < active.wanted {
                page.line("its first launch on a machine with that GPU finishes the proof");
            }
            page.literal(format!("launchers: {}", store.launchers().display()));
            builds::flaws(&mut page, active.flaws.as_deref().unwrap_or_default());
            let host = store.host()?;
            if select::is_lesser(&host, &active.choices, active.plan.backend) {
                app.ui.warn(&format!(
                    "this install is degraded: it uses {}, not ROCm",
                    active.plan.backend.device_prefix()
                ));
            } else if outcome.is_degraded {
                app.ui.warn("this install is degraded: no build without a flaw was found");
            }
            warn_beyond_proof(app, store, active, &host);
        }
        (Some(active), Some(_)) => app.ui.note(&format!("build {} is still the active one", active.build.id)),
        (None, _) => {}
    }
    Ok(page.finish())
}

fn dry_run(app: &App, context: &Context, host: &Host, choices: &Choices) -> Result<Answer> {
    let (prospects, mut troubles) = preview::dry_run(context, host, choices)?;
    if let Some(own) = choices.own_source().or(choices.own_files()) {
        let text = Page::new().line(format!("`{own}` is the only candidate")).finish();
        return Ok(Answer::new(text, DryRun { run: Run::default(), candidates: Vec::new() }));
    }
    let none = || {
        Error::unsupplied(Cause::NO_CANDIDATE, "no publisher has a build that fits")
            .hint("`gfxup install --source URL#REF` compiles one")
    };
    let error = prospects.is_empty().then(|| if troubles.is_empty() { none() } else { troubles.remove(0) });
    troubles.iter().for_each(|trouble| app.ui.warn(&trouble.message));
    let mut page = Page::new();
    builds::prospects(&mut page, &prospects);
    Ok(Answer {
        error,
        ..Answer::new(
            page.finish(),
            DryRun { run: Run::default(), candidates: prospects.iter().map(Into::into).collect() },
        )
    })
}
