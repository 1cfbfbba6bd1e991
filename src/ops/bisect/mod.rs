//! `bisect`: finds the release that broke something. It never switches, and keeps no build.

mod span;
mod trial;

pub use span::Culprit;
pub use trial::Test;

use super::crowd;
use super::run::{Context, Run};
use crate::bisection::{Mark, Range, Step};
use crate::cause::Cause;
use crate::choices::Choices;
use crate::digest::Key;
use crate::error::{Error, Result};
use crate::hint::Hint;
use crate::host::Host;
use crate::publisher::Tag;
use span::Span;
use trial::Examiner;

pub struct Question {
    /// The good release and the bad one.
    pub ends: [Tag; 2],
    pub test: Test,
}

pub fn bisect(context: &Context, host: Host, choices: Choices, question: &Question) -> Result<Culprit> {
    let span = Span::find(context, &host, &choices, &question.ends)?;
    let mut run = Run::begin(context, host, choices)?;
    let found = search(&mut run, &span, question).map_err(|error| crowd::name(error, context.store, &run.host));
    if !found.as_ref().is_err_and(|error| !error.is_candidates_fault()) {
        run.clear_downloads();
        context.store.write_bisection(&run.lock, Key::default().finish(), &[])?;
    }
    found
}

fn search(run: &mut Run, span: &Span, question: &Question) -> Result<Culprit> {
    let (store, progress, tags) = (run.context.store, run.context.progress, &span.tags);
    let key = Key::default()
        .with(&span.publisher)
        .with(span.backend)
        .with(&tags[0])
        .with(&tags[tags.len() - 1])
        .with(run.host.fingerprint());
    let key = key.with_all(run.host.topology.select(&run.choices.gpus)).with(question.test.digest()).finish();
    let (mut steps, mut examiner) = (store.bisection(key)?, Examiner::new(span, &question.test));
    if !steps.is_empty() {
        progress.step(&format!("going on after the {} steps of an earlier run", steps.len()));
    }
    loop {
        let (range, ends) = (Range::of(tags, &steps), [0, tags.len() - 1]);
        let Some(place) = ends.get(steps.len()).copied().or_else(|| range.next()) else {
            return span.culprit(run.context.catalog, &range, &steps);
        };
        let left = range.steps_left() as usize + ends.len().saturating_sub(steps.len());
        progress.step(&format!("trying {}, with about {left} steps left", tags[place]));
        let step = examiner.examine(run, &tags[place], steps.get(1))?;
        progress.step(&format!(
            "{} {}",
            step.tag,
            match &step.mark {
                Mark::Good => "is good".into(),
                Mark::Bad(cause) => format!("is bad ({cause}): {}", step.detail),
                Mark::Skipped => format!("is skipped: {}", step.detail),
            }
        ));
        require_ends_as_said(&step, steps.len())?;
        steps.push(step);
        store.write_bisection(&run.lock, key, &steps)?;
    }
}

fn require_ends_as_said(step: &Step, index: usize) -> Result<()> {
    let (cause, what) = match (index, &step.mark) {
        (0 | 1, Mark::Skipped) => (Cause::NO_CANDIDATE, format!("cannot be tried: {}", step.detail)),
        (0, Mark::Bad(cause)) => (cause.clone(), format!("is not good here: {}", step.detail)),
        (1, Mark::Good) => (Cause::UNKNOWN, "is not bad here: it passes".into()),
        _ => return Ok(()),
    };
    Err(Error::failed(cause, format!("{} {what}", step.tag)).hint(Hint::OtherEnds))
}
