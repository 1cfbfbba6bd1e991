//! `workload` and `bench`.

use serde_json::{Value, json};

use super::{Answer, App, args};
use crate::error::{Error, Result};
use crate::hint::Hint;
use crate::ops::bench::Timing;
use crate::ops::{self, workout};
use crate::store::Store;
use crate::text;
use crate::ui::{Page, builds};
use crate::workload::{USUAL_MAX_SLOWDOWN, Workload};

pub fn workload(app: &App, command: args::Workload) -> Result<Answer> {
    let store = app.store()?;
    let (name, new) = match command {
        args::Workload::List => return list(&store),
        args::Workload::Add { name, max_slowdown, arguments } => {
            (name.clone(), Some(Workload::new(name, &arguments, &std::env::current_dir()?, max_slowdown)?))
        }
        args::Workload::Remove { name } => (workout::named(&store, &name)?.name, None),
    };
    let (lock, before) = (store.lock(&app.ui)?, store.workloads()?);
    let mut after: Vec<_> = before.iter().filter(|known| known.name != name).cloned().chain(new.clone()).collect();
    after.sort_by(|a, b| a.name.cmp(&b.name));
    let changed = after != before;
    store.write_workloads(&lock, after)?;
    let text = match (&new, store.active_id()) {
        (None, _) => format!("removed the workload {name}"),
        (_, None) => format!("every build must now pass the workload {name}"),
        _ => format!(
            "every new build must now pass the workload {name}; `gfxup verify --workload {name}` tries the active one"
        ),
    };
    Ok(Answer::new(Page::new().line(text).finish(), json!({"changed": changed, "workload": new.as_ref().map(row)})))
}

fn list(store: &Store) -> Result<Answer> {
    let (workloads, mut page) = (store.workloads()?, Page::new());
    for workload in &workloads {
        let lost = workload.lost_model().map_or("", |_| "; its model is gone");
        page.heading(format!("{} (may be {}% slower{lost})", workload.name, workload.max_slowdown))
            .literal(format!("  {}", text::shell_line(&workload.arguments)));
    }
    if workloads.is_empty() {
        page.line("there is no workload; `gfxup workload add NAME -- ARGS` adds one");
    }
    Ok(Answer::new(page.finish(), json!({"workloads": workloads.iter().map(row).collect::<Vec<_>>()})))
}

fn row(workload: &Workload) -> Value {
    json!({"name": workload.name, "args": workload.arguments, "max_slowdown": workload.max_slowdown})
}

pub fn bench(app: &App, args: &args::Bench) -> Result<Answer> {
    let store = app.store()?;
    let workloads = match (&args.workload, &args.arguments[..]) {
        (Some(name), _) => vec![workout::named(&store, name)?],
        (None, []) => store.workloads()?,
        (None, typed) => vec![Workload::new(
            "arguments".parse().map_err(Error::usage)?,
            typed,
            &std::env::current_dir()?,
            USUAL_MAX_SLOWDOWN,
        )?],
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
    let timings = ops::bench::bench(&store, &host, &records, &workloads, &app.ui)?;
    let result = |timing: &Timing| {
        json!({
        "build": builds::json(&store, &timing.record), "workload": timing.workload, "prompt_per_second": timing.speed.prompt, "generated_per_second": timing.speed.generated, "spread": timing.spread,
        })
    };
    let text = Page::new()
        .literal(table(&timings, records.len()))
        .literal(format!("\n{}", crate::ui::host::in_brief(&host, &records[0].plan.gpus)))
        .finish();
    Ok(Answer::new(text, json!({"results": timings.iter().map(result).collect::<Vec<_>>()})))
}

/// In Markdown, to paste into an issue.
fn table(timings: &[Timing], builds: usize) -> String {
    let mut rows =
        vec![["Workload", "Build", "Prompt t/s", "Generated t/s", "Spread", "Ratio to first"].map(String::from)];
    for group in timings.chunks(builds) {
        rows.extend(group.iter().map(|Timing { record, workload, speed, spread }| {
            [
                workload.to_string(),
                record.build.id.clone(),
                format!("{:.1}", speed.prompt),
                format!("{:.1}", speed.generated),
                format!("{:.0}%", spread * 100.0),
                format!(
                    "{:.2} / {:.2}",
                    speed.prompt / group[0].speed.prompt,
                    speed.generated / group[0].speed.generated
                ),
            ]
        }));
    }
    let widths: [usize; 6] = std::array::from_fn(|column| rows.iter().map(|row| row[column].len()).max().unwrap_or(0));
    rows.insert(1, widths.map(|width| "-".repeat(width)));
    text::join(
        rows.iter().map(|row| {
            format!("| {} |", text::join(row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}")), " | "))
        }),
        "\n",
    )
}
