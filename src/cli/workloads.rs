//! `workload` and `bench`.

use super::{Answer, App, args, line};
use crate::domain::evidence::Objection;
use crate::domain::workload::{State, Workload};
use crate::engine::{self, GpuAccess};
use crate::error::{Cause, Error, Hint, Result};
use crate::freshness;
use crate::label::Label;
use crate::ops;
use crate::ops::workload::Added;
use crate::store::Store;
use crate::ui::json::workloads::{Bench, BenchResult, ChangedWorkload, Workloads};
use crate::ui::{self, Page, evidence};

pub fn workload(app: &App, command: args::Workload) -> Result<Answer> {
    let store = app.store()?;
    let mut page = Page::new();
    match command {
        args::Workload::Add(args) => add(app, store, args),
        args::Workload::List => {
            let mut workloads = store.workloads()?;
            workloads.sort_by(|a, b| a.name.cmp(&b.name));
            ui::workloads::list(&mut page, &workloads);
            Ok(Answer::new(page.finish(), Workloads { workloads: workloads.iter().map(Into::into).collect() }))
        }
        args::Workload::Remove { name } => {
            ops::workload::remove(&store, &name, &app.ui)?;
            Ok(Answer::new(
                page.line(format!("removed the workload {name}")).finish(),
                ChangedWorkload { changed: true, workload: None },
            ))
        }
    }
}

fn add(app: &App, store: Store, args: args::WorkloadAdd) -> Result<Answer> {
    let (store, line) = line::read_workload(store, &args.arguments)?;
    let check = args.check.as_deref().map(line::check_program).transpose()?;
    let new = Workload { max_slowdown: args.max_slowdown, check, ..Workload::new(args.name, line) };
    let Added { workload, has_changed, obstacle, keeps_earlier } =
        ops::workload::add(&store, &app.manager(&args.serving)?, new, &app.ui)?;
    let name = &workload.name;
    let whose = if store.is_default() { String::new() } else { format!(" of the profile {}", store.profile()) };
    let reason = |why: &Objection| evidence::about(None, &why.evidence, app.ui.wording());
    let mut error = None;
    let mut text = String::new();
    match (workload.failure(), &obstacle) {
        (Some(why), _) if keeps_earlier => {
            let message = format!("the new line fails on the active build, so {name} stays as it was: {}", reason(why));
            error = Some(Error::failed(why.cause.clone(), message).hint(Hint::CorrectFlags));
        }
        (Some(why), _) => {
            let message = format!("{name} fails on the active build, so it guards nothing: {}", reason(why));
            let hint = format!("correct the line and add it again, or drop it with `gfxup workload remove {name}`");
            error = Some(Error::failed(why.cause.clone(), message).hint(hint));
        }
        (None, Some(why)) if keeps_earlier => {
            let message = format!("the new line could not be tried, so {name} stays as it was: {}", reason(why));
            error = Some(engine::undecided(why, message));
        }
        (None, None) if keeps_earlier => {
            let message = format!("no build{whose} works here to try the new line on, so {name} stays as it was");
            error = Some(Error::needs_user(Cause::UNPROVEN, message).hint(Hint::Repair));
        }
        (None, Some(why)) => {
            text = format!("added {name}, but could not try it yet: {}; the next `gfxup update` does", reason(why))
        }
        (None, None) if freshness::state(&workload) == State::Proven => {
            text = format!("the active build{whose} passes {name}, and every new build must now pass it too");
        }
        (None, None) => text = format!("added {name}; it is tried once there is a build{whose} that works here"),
    }
    let text = if text.is_empty() { text } else { Page::new().line(text).finish() };
    Ok(Answer {
        error,
        ..Answer::new(text, ChangedWorkload { changed: has_changed, workload: Some((&workload).into()) })
    })
}

pub fn bench(app: &App, args: &args::Bench) -> Result<Answer> {
    let store = app.store()?;
    let workloads = match (&args.workload, &args.arguments[..]) {
        (Some(name), _) => vec![ops::workload::named(&store, name)?],
        (None, []) => store.workloads()?.into_iter().filter(|workload| workload.failure().is_none()).collect(),
        (None, typed) => {
            vec![Workload::new(Label::made_from("arguments"), line::read_workload(store.clone(), typed)?.1)]
        }
    };
    if workloads.is_empty() {
        return Err(Error::usage("there is nothing to time")
            .hint("give arguments, as in `gfxup bench -- -m MODEL.gguf`")
            .hint(Hint::AddWorkload));
    }
    let find = |name: &String| match name.strip_prefix('+') {
        Some(profile) => Some(store.with_profile(&profile.parse().map_err(Error::usage)?))
            .filter(Store::has_profile)
            .ok_or_else(|| Error::usage(format!("there is no profile `{profile}`")).hint(Hint::ListProfiles))?
            .active(),
        None => super::builds::find(&store, name),
    };
    let records = if args.builds.is_empty() {
        vec![store.active()?]
    } else {
        args.builds.iter().map(find).collect::<Result<_>>()?
    };
    let host = store.host()?;
    let timings = GpuAccess::around(&store, &app.manager(&args.serving)?, &app.ui, |access| {
        ops::bench::bench(&store, &host, &records, &workloads, access)
    })?;
    let text = Page::new()
        .literal(ui::workloads::bench_table(&timings, records.len()))
        .literal(format!("\n{}", ui::host::in_brief(&host, &records[0].plan.gpus)))
        .finish();
    Ok(Answer::new(text, Bench { results: timings.iter().map(|timing| BenchResult::new(&store, timing)).collect() }))
}
