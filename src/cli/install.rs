//! `install`, and what `update` shares with it.

use super::args::Install;
use super::{Answer, App, settings};
use crate::container;
use crate::diagnose::tuning;
use crate::domain::build::Record;
use crate::domain::choices::{Choices, Provider, SourceChoice};
use crate::domain::run::Command;
use crate::engine::report::RunReport;
use crate::engine::service::ServiceManager;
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
use crate::ui::json::runs::{DryRun, Installed, Run};
use crate::ui::{self, Page, builds, outcome};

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
    let manager = app.manager(&args.serving)?;
    let context = Context { accepted: args.accept.causes.clone(), ..context(app, &store, &catalog, &manager, retry) };
    if args.dry_run {
        return dry_run(app, &context, &host, &choices);
    }
    if choices.misses_gpus(&host) {
        app.ui.warn("`--gfx` names none of this machine's GPUs, so this build may not run here");
    }
    let before = store.choices().ok().flatten();
    let is_first = store.active_id().is_none();
    let hidden = tuning::hidden_large_gpu(&host, &choices.gpus);
    let spill = tuning::gtt_spill(&host, &choices.gpus, &Inherited::from_process(), Backend::Vulkan);
    let best = if args.fastest { Best::Fastest } else { Best::ByLadder };
    let report = ops::install(&context, host.clone(), choices.clone(), best);
    app.note_unknown_publishers(&catalog, &choices);
    super::status::tell(app, &store, &manager, Command::Install, &report);
    let spill = spill.filter(|_| report.active.as_ref().is_some_and(|active| active.plan.backend == Backend::Vulkan));
    let after = store.choices().ok().flatten();
    let dropped = before.as_ref().zip(after.as_ref()).map(|(before, after)| ui::choices::dropped(before, after));
    let document = Installed { run: Run::of(&store, &report), dropped: dropped.unwrap_or_default() };
    let mut answer = Answer::new(text(app, &store, &host, &report, None), document);
    ui::choices::loss(before.as_ref(), after.as_ref()).iter().for_each(|loss| app.ui.warn(loss));
    (answer.error, answer.hints) = (report.error, report.hints);
    if answer.error.is_none() {
        let path_problem = ops::doctor::path_problem(&store);
        let findings: Vec<_> = hidden.into_iter().chain(spill).collect();
        answer.notes.extend(findings.iter().chain(&path_problem).map(|finding| finding.detail.clone()));
        answer.hints.extend(findings.into_iter().map(|finding| finding.fix));
        if choices.own_files().is_some() {
            answer.asides.push(Hint::MoveToReleases);
        }
        if choices.image().is_some() {
            let tag = container::profile_tag(&store.label());
            answer
                .notes
                .push(format!("your own containers get this image, and each later one that passes, as `{tag}`"));
        }
        if is_first && store.is_learning() {
            answer
                .notes
                .push("gfxup will learn the `llama-server` lines that you run, and try each update on them".into());
        }
        if is_first || store.workloads().is_ok_and(|workloads| workloads.is_empty()) {
            answer.asides.push(Hint::Serve((!store.is_default()).then(|| store.profile().into())));
        }
        answer.asides.extend(path_problem.map(|finding| finding.fix));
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
    manager: &'a ServiceManager,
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
        manager,
        proofs: None,
    }
}

fn choices(args: &Install, host: &Host, config: &Config) -> Result<Choices> {
    let locked = args.locked.as_deref().map(settings::lock_file).transpose()?;
    let mut choices = Choices {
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
    if let Some(image) = &args.image {
        choices.from = Some(Provider::Image(image.clone()));
        choices.mirror = None;
    }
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

pub fn text(app: &App, store: &Store, host: &Host, report: &RunReport, before: Option<outcome::Before>) -> String {
    let mut page = Page::new();
    outcome::render(&mut page, report, before, host, app.ui.wording());
    match (&report.active, &report.error) {
        (Some(active), None) => {
            if select::is_lesser(host, &active.choices, active.plan.backend) {
                app.ui.warn(&format!(
                    "this build uses {}, since none with ROCm could be used",
                    active.plan.backend.device_prefix()
                ));
            }
            app.ui.detail(&format!("the launchers are in `{}`", store.launchers().display()));
            warn_beyond_proof(app, store, active, host);
        }
        (Some(active), Some(_)) => app.ui.note(&format!("{} is still the active build", builds::title(active))),
        (None, _) => {}
    }
    page.finish()
}

fn dry_run(app: &App, context: &Context, host: &Host, choices: &Choices) -> Result<Answer> {
    let (prospects, mut troubles) = preview::dry_run(context, host, choices)?;
    app.note_unknown_publishers(context.catalog, choices);
    if let Some(own) = choices.own_source().or(choices.adopted_name()) {
        let text = Page::new().line(format!("`{own}` is the only candidate")).finish();
        return Ok(Answer::new(text, DryRun { run: Run::default(), candidates: Vec::new() }));
    }
    let none = || {
        Error::unsupplied(Cause::NO_CANDIDATE, "no publisher has a build that fits")
            .hint("`gfxup install --source URL#REF` compiles one")
    };
    let error = prospects.is_empty().then(|| if troubles.is_empty() { none() } else { troubles.remove(0) });
    troubles.iter().for_each(|trouble| app.ui.warn(&trouble.to_string()));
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
