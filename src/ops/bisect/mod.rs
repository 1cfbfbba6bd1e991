//! `bisect`: finds the release that broke something. It never switches, and keeps no build.

mod command;
mod examiner;
mod span;

pub use examiner::Test;
pub use span::Culprit;

use crate::digest::Key;
use crate::domain::bisection::{Grade, Graded, Range};
use crate::domain::choices::Choices;
use crate::engine::{Context, RealEffects, gpu_users};
use crate::error::{Cause, Error, Hint, Problem, Result};
use crate::host::Host;
use crate::publisher::Tag;
use examiner::Examiner;
use span::Span;

pub struct Search {
    /// The good release and the bad one.
    pub ends: [Tag; 2],
    pub test: Test,
}

pub fn bisect(context: &Context, host: Host, choices: Choices, search: &Search) -> Result<Culprit> {
    let span = Span::find(context, &host, &choices, &search.ends)?;
    let mut effects = RealEffects::begin(context, host, choices)?;
    effects.fixes.is_off = true;
    let found = narrow(&mut effects, &span, search).map_err(|error| gpu_users::name(error, &effects.site.host));
    effects.access.close(&effects.site.lock)?;
    if !found.as_ref().is_err_and(|error| !error.is_candidates_fault()) {
        effects.site.lock.workspace.clear_downloads(&[]);
        context.store.write_bisection(&effects.site.lock, Key::default().finish(), &[])?;
    }
    found
}

fn narrow(effects: &mut RealEffects, span: &Span, search: &Search) -> Result<Culprit> {
    let store = effects.site.context.store;
    let progress = effects.site.context.progress;
    let tags = &span.tags;
    let key = Key::default()
        .with(&span.publisher)
        .with(span.backend)
        .with(&tags[0])
        .with(&tags[tags.len() - 1])
        .with(effects.site.host.fingerprint());
    let key =
        key.with_all(effects.site.host.topology.select(&effects.site.choices.gpus)).with(search.test.digest()).finish();
    let mut steps = store.bisection(key)?;
    let mut examiner = Examiner::new(span, &search.test);
    if !steps.is_empty() {
        progress.step(&format!("going on after the {} steps of an earlier run", steps.len()));
    }
    loop {
        let range = Range::of(tags, &steps);
        let ends = [0, tags.len() - 1];
        let Some(place) = ends.get(steps.len()).copied().or_else(|| range.next()) else {
            return span.culprit(effects.site.context.catalog, &range, &steps);
        };
        let left = range.steps_left() as usize + ends.len().saturating_sub(steps.len());
        progress.step(&format!("trying {}, with about {left} steps left", tags[place]));
        let step = examiner.examine(effects, &tags[place], steps.get(1).and_then(|bad| bad.grade.stage()))?;
        progress.step(&format!(
            "{} {}",
            step.tag,
            match &step.grade {
                Grade::Good => "is good".into(),
                Grade::Bad(_, cause) => format!("is bad ({cause}): {}", step.detail),
                Grade::Skipped => format!("is skipped: {}", step.detail),
            }
        ));
        require_ends_as_said(&step, steps.len())?;
        steps.push(step);
        store.write_bisection(&effects.site.lock, key, &steps)?;
    }
}

fn require_ends_as_said(step: &Graded, index: usize) -> Result<()> {
    let tag = step.tag.to_string();
    let reason = step.detail.clone();
    let error = match (index, &step.grade) {
        (0 | 1, Grade::Skipped) => Error::failed(Cause::NO_CANDIDATE, Problem::EndNotTried { tag, reason }),
        (0, Grade::Bad(_, cause)) => Error::failed(cause.clone(), Problem::GoodEndFails { tag, reason }),
        (1, Grade::Good) => Error::failed(Cause::UNKNOWN, Problem::BadEndPasses { tag }),
        _ => return Ok(()),
    };
    Err(error.hint(Hint::OtherEnds))
}
