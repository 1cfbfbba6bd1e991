//! `tune`.

use std::time::Duration;

use super::args::{Serving, Tune};
use super::{Answer, App, service};
use crate::domain::run::Command;
use crate::domain::workload::Workload;
use crate::engine::situation::Retry;
use crate::error::{Cause, Error, Hint, Result};
use crate::label::Label;
use crate::ops::tune::tweaks;
use crate::ops::tune::{Route, Row, Search};
use crate::ops::{self, Best};
use crate::store::Store;
use crate::systemd::Unit;
use crate::text;
use crate::ui::json::tune::Tuned;
use crate::ui::{self, Page};

pub fn tune(app: &App, args: &Tune) -> Result<Answer> {
    let (store, workload) = find(&app.store()?, args.workload.as_ref())?;
    let is_its_own = |service: &&crate::domain::service::Service| {
        service.own_workload.as_ref() == Some(&workload.name) && service.profile == Some(store.label())
    };
    let unit = store.services()?.remembered.iter().find(is_its_own).map(|service| service.unit.clone());
    if args.apply && unit.is_none() {
        return Err(Error::usage(format!(
            "`--apply` changes only a service that gfxup wrote, and `{}` is none",
            workload.name
        ))
        .hint("leave `--apply` out to get the line to use"));
    }

    let manager = app.manager(&args.serving)?;
    let time = Duration::from_secs(u64::from(args.minutes) * 60);
    let search = Search { job: args.job, time, keeps_download: args.apply };
    let rows = service::with_context(app, &store, &manager, Retry::Never, |context| {
        ops::tune::tune(context, &workload, &search)
    })?;
    let best = rows.iter().find(|row| row.loss.is_none()).unwrap_or(&rows[0]);
    let has_gain = best.route.is_some() || !best.tweaks.is_empty();

    let mut page = Page::new();
    page.literal(ui::tune::table(&rows))
        .literal(format!("\n{}", ui::host::in_brief(&store.host()?, &store.active()?.plan.gpus)));
    let job = format!("{} tokens of prompt and {} generated", args.job.prompt, args.job.generated);
    let mut error = None;
    if !has_gain {
        page.heading(format!(
            "for {job}, nothing that gives the same answers is clearly faster than {} as it is",
            workload.name
        ));
    } else {
        page.heading(format!(
            "for {job}, {} can run {:.2} times as fast with the same answers",
            workload.name,
            best.speedup.unwrap_or(1.0)
        ));
        if args.apply
            && let Some(unit) = &unit
        {
            match apply(app, &store, unit, &workload, best) {
                Ok(text) => _ = page.literal(text.trim_end()),
                Err(failure) => error = Some(failure),
            }
        } else {
            ui::tune::advice(&mut page, best, &workload, unit.is_some(), store.profile());
        }
    }
    let changed = has_gain && args.apply && error.is_none();
    Ok(Answer {
        error,
        ..Answer::new(
            page.finish(),
            Tuned { results: rows.iter().map(Into::into).collect(), best: best.into(), changed },
        )
    })
}

/// The workload and its profile. A service's workload is found in whatever profile the service runs.
fn find(store: &Store, name: Option<&Label>) -> Result<(Store, Workload)> {
    let mut found = Vec::new();
    for profile in store.profiles() {
        let is_own_profile = profile.label() == store.label();
        let in_reach =
            profile.workloads()?.into_iter().filter(|one| is_own_profile || (store.is_default() && one.unit.is_some()));
        found
            .extend(in_reach.filter(|one| name.is_none_or(|name| one.name == *name)).map(|one| (profile.clone(), one)));
    }
    if name.is_none() && found.iter().any(|(_, workload)| workload.is_guarded()) {
        found.retain(|(_, workload)| workload.is_guarded());
    }
    let names = text::list(found.iter().map(|(_, workload)| &workload.name));
    if name.is_none() && found.len() > 1 {
        return Err(Error::usage("there are several workloads").hint(format!("name one of {names}")));
    }
    let Some((profile, workload)) = found.into_iter().next() else {
        return Err(match name {
            Some(name) => Error::usage(format!("there is no workload `{name}`")).hint(Hint::ListWorkloads),
            None => Error::usage("there is no workload to tune").hint(Hint::Serve(None)),
        });
    };
    if !workload.line.settings().names_model() {
        return Err(Error::usage(format!(
            "`{}` is a router, and each of its models has a best way of its own",
            workload.name
        ))
        .hint(Hint::ListWorkloads));
    }
    Ok((profile, workload))
}

/// Gives the service the winner's build and settings. Returns what is to be said of that.
fn apply(app: &App, store: &Store, unit: &Unit, workload: &Workload, best: &Row) -> Result<String> {
    let profile = match &best.route {
        None => store.clone(),
        Some(Route::Profile(name)) => store.with_profile(name),
        Some(Route::Choices(choices)) => {
            let own = store.with_profile(&workload.name);
            if own.has_profile() && own.label() != store.label() {
                let message = format!("the profile `{}` is in use for something else", own.profile());
                return Err(Error::needs_user(Cause::BAD_INPUT, message).hint(Hint::ListProfiles));
            }
            // The service has been waited for already.
            let manager = app.manager(&Serving { service: None, now: true })?;
            let catalog = service::catalog(app, store)?;
            let context = super::install::context(app, &own, &catalog, &manager, Retry::Never);
            let report = ops::install(&context, own.host()?, (**choices).clone(), Best::ByLadder);
            super::status::tell(app, &own, &manager, Command::Install, &report);
            report.error.map_or(Ok(()), Err)?;
            if Some(own.active()?.key()) != best.build.key() {
                let message = "the publisher has another release now than the one that was timed";
                return Err(Error::needs_user(Cause::NO_CANDIDATE, message).hint("run `gfxup tune --apply` again"));
            }
            own
        }
    };
    let answer = service::change_line(app, &profile, unit, &tweaks::words(&best.tweaks))?;
    answer.error.map_or(Ok(answer.text), Err)
}
