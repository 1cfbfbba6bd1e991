//! Workloads, in words.

use super::{Page, evidence};
use crate::domain::speed::Metric;
use crate::domain::workload::{State, Workload};
use crate::evaluate::gate::files;
use crate::freshness;
use crate::llama::Line;
use crate::ops::bench::Timing;
use crate::text;

/// The line as it would be typed into a shell.
pub fn command(line: &Line) -> String {
    let variables = line.environment.iter().map(|(name, value)| format!("{name}={} ", text::shell_word(value)));
    format!("{}llama-server {}", text::join(variables, ""), text::shell_line(&line.arguments)).trim_end().into()
}

pub fn origin(workload: &Workload) -> &'static str {
    if workload.learnt.is_some() { "learnt" } else { "typed" }
}

pub fn state(workload: &Workload) -> &'static str {
    match freshness::state(workload) {
        State::Proven => "each update is tried on it",
        State::Untried => "the next update tries it for the first time",
        State::Failing => "it fails on the active build",
    }
}

pub fn list(page: &mut Page, workloads: &[Workload]) {
    for workload in workloads {
        page.heading(format!("{}: {}", workload.name, state(workload)));
        page.literal(format!("  {}", command(&workload.line)));
        let measured = workload.measured();
        let speed = |(metric, speed): (&Metric, &f64)| format!("{} {speed:.1}", evidence::metric(*metric));
        let rows = [
            ("in", Some(workload.line.folder.display().to_string())),
            ("last used", workload.last_used.map(super::ago)),
            ("started by", workload.router().map(|router| format!("the router {router}")).or(workload.unit.clone())),
            ("allowance", Some(format!("an update that makes it over {}% slower is held back", workload.max_slowdown))),
            ("check", workload.check.as_ref().map(|check| check.display().to_string())),
            (
                "left out",
                Some(text::list(&workload.line.withheld))
                    .map(|names| format!("{names} (kept by name alone)"))
                    .filter(|_| !workload.line.withheld.is_empty()),
            ),
            ("asked", measured.map(|run| text::list(run.questions.iter().map(|asked| evidence::question(*asked))))),
            (
                "tokens/s",
                measured.map(|run| text::list(run.speeds.iter().map(speed))).filter(|speeds| !speeds.is_empty()),
            ),
            ("fails", workload.failure().map(|why| evidence::about(None, &why.evidence, super::Wording::Plain))),
            (
                "cannot run",
                files::inspect(workload).err().map(|why| evidence::about(None, &why.evidence, super::Wording::Plain)),
            ),
        ];
        page.table(rows.into_iter().filter_map(|(label, words)| Some(vec![label.into(), words?])));
    }
    if workloads.is_empty() {
        page.line(
            "there is no workload; starting `llama-server` makes one, and so does `gfxup workload add NAME -- ARGS`",
        );
    }
}

/// In Markdown, to paste into an issue. The timings of each workload are those of `builds` builds.
pub fn bench_table(timings: &[Timing], builds: usize) -> String {
    let heads = [
        "Workload",
        "Build",
        "Prompt t/s",
        "Generated t/s",
        "Deep prompt t/s",
        "Deep generated t/s",
        "Spread",
        "Ratio to first",
    ];
    let speeds = |timing: &Timing| {
        let others = [Metric::Generation, Metric::DeepPrompt, Metric::DeepGeneration]
            .map(|metric| timing.speeds.get(&metric).copied());
        [timing.reading_speed()].into_iter().chain(others)
    };
    let mut rows = Vec::new();
    for (timing, first) in timings.chunks(builds).flat_map(|group| group.iter().map(|timing| (timing, &group[0]))) {
        let ratios = speeds(timing).zip(speeds(first)).filter_map(|(own, first)| Some(format!("{:.2}", own? / first?)));
        let cells = speeds(timing).map(|speed| speed.map_or("-".into(), |speed| format!("{speed:.1}")));
        let ends = [format!("{:.0}%", timing.spread * 100.0), text::join(ratios, " / ")];
        rows.push(
            [timing.workload.to_string(), timing.record.build.id.clone()]
                .into_iter()
                .chain(cells)
                .chain(ends)
                .collect(),
        );
    }
    super::page::markdown_table(&heads, rows)
}
