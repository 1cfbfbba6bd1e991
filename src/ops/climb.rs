//! Takes the steps that `select` names, until it names a build to take or has none.

use super::attempt::{self, Attempt, Passed};
use super::run::Run;
use super::workout;
use crate::build::{Build, Origin, Sound};
use crate::candidate::{Lasting, Rejection};
use crate::cause::Cause;
use crate::checks::provenance::Provenance;
use crate::digest::Sha256;
use crate::error::Result;
use crate::hint::Hint;
use crate::publisher::Tag;
use crate::select::{self, Aim, Merits, Outcome, Step, Workout};
use crate::text;

pub fn climb(run: &mut Run, aim: Aim) -> Result<Option<Passed>> {
    let mut passed: Vec<(crate::candidate::Candidate, Passed)> = Vec::new();
    loop {
        let situation = run.situation(aim)?;
        match select::next(&situation, run.context.catalog, &run.history) {
            Step::Try(candidate) => {
                run.resume_service()?;
                let outcome = match attempt::attempt(run, &situation, &candidate)? {
                    Attempt::Failed(outcome) => outcome,
                    Attempt::Passed(build) => {
                        let merits = Merits {
                            facts: build.proven.facts().clone(),
                            flaws: build.proven.flaws().unwrap_or_default().into(),
                            workout: if attempt::is_active(&situation, &build.candidate) {
                                Workout::Passed
                            } else {
                                Workout::Due
                            },
                        };
                        passed.push((candidate.clone(), *build));
                        Outcome::Passed(merits)
                    }
                };
                run.history.record(candidate, outcome);
            }
            Step::Recall(candidate, rejection) => {
                run.history.record(candidate, Outcome::Recalled(rejection.cause.clone()));
                run.reject(Rejection {
                    detail: format!("{} (found earlier; `--retry-rejected` tries again)", rejection.detail),
                    ..rejection
                });
            }
            Step::Measure(candidate) => {
                let Some((_, build)) = passed.iter_mut().find(|(known, _)| known.is(&candidate)) else {
                    unreachable!("only a build that passed is measured")
                };
                let workout = workout::measure(run, &situation, build)?;
                run.history.note(&candidate, workout);
            }
            Step::Hold(candidate, hold) => {
                for (_, build) in passed.extract_if(.., |(known, _)| known.is(&candidate)) {
                    run.remember(aim, &build.candidate, &hold, Lasting::Hold)?;
                    if run.story.active.is_none() {
                        run.story.checks = build.checks;
                    }
                }
                run.story.hints.push(if Cause::HOLDS.contains(&hold.cause) {
                    Hint::Accept(hold.cause.clone())
                } else {
                    Hint::ChangeWorkload
                });
                run.pass_over("held back", hold);
                run.history.record(candidate, Outcome::Held);
            }
            Step::Report(gap) => {
                run.history.gaps.push(gap.clone());
                run.report(gap)?;
            }
            Step::Take(candidate, passed_over) => {
                run.history.forget_passes();
                passed_over.iter().for_each(|(_, objection)| run.pass_over("passed over", objection.clone()));
                let taken = passed.into_iter().find(|(known, _)| known.is(&candidate));
                return Ok(taken.map(|(_, build)| Passed {
                    outdid: if aim == Aim::Install { passed_over } else { Vec::new() },
                    ..build
                }));
            }
            Step::End => return Ok(None),
        }
    }
}

/// Moves a build that passed into the store, if it is not there yet, and switches to it.
pub fn take(run: &mut Run, passed: Passed) -> Result<()> {
    let (store, Passed { candidate, proven, checks, files, outdid }) = (run.context.store, passed);
    let mut lost =
        store.active_if_any()?.map(|before| [before.facts.features, before.facts.tools].concat()).unwrap_or_default();
    lost.retain(|name| !proven.facts().provides(name));
    if !lost.is_empty() {
        run.context
            .progress
            .warn(&format!("this build has no {}, which the one before had", text::first_few(&lost, ", ")));
    }
    if candidate.record().is_none_or(|record| !store.is_active(&record.build.id)) {
        run.pause_service()?;
    }
    let sound = match (candidate.record(), files) {
        (Some(record), _) => Sound::again(record, &proven, &run.host, &run.choices),
        (None, None) => unreachable!("a build is kept or staged"),
        (None, Some(files)) => {
            let (noted, facts) = (Provenance::read(&files.layout), proven.facts());
            let tag =
                candidate.tag.clone().or_else(|| noted.as_ref()?.tag.clone()).unwrap_or(Tag::of_build(facts.number));
            let identity = candidate.identity.unwrap_or_else(|| Sha256::of(&candidate.name));
            let build = Build {
                id: store.fresh_id(&run.lock, &tag, candidate.backend, identity),
                commit: candidate.commit.clone().or_else(|| noted?.commit).or(facts.commit.clone()),
                publisher: candidate.publisher.clone(),
                origin: candidate.origin(),
                asset: candidate.asset().cloned(),
                bin: files.layout.relative(files.layout.bin()),
                choices: run.choices.without_secrets(),
                tag,
                identity,
            };
            let sound = Sound::first(build, &proven, &run.host);
            // Gone before the flush, an archive need never reach the disk.
            run.clear_downloads();
            store.commit(&run.lock, files.staging, files.inventory, &sound)?;
            // A fresh copy of a deleted build gets the id that is active already.
            run.story.changed = true;
            run.history
                .trials
                .retain(|(known, _)| known.record().is_none_or(|old| old.build.id != sound.record().build.id));
            sound
        }
    };
    run.activate(&sound)?;
    run.story.checks = checks;
    if candidate.record().is_none() && candidate.origin() == Origin::Source {
        run.lock.workspace.clear_workshops(None);
    }
    outdid.iter().try_for_each(|(other, objection)| run.remember(Aim::Install, other, objection, Lasting::Outdone))?;
    // What was once held against it no longer counts.
    let situation = run.situation(Aim::Install)?;
    let keys = [Lasting::Host, Lasting::Libraries].map(|lasting| situation.key(&candidate, lasting));
    store.change_state(&run.lock, |state| state.rejections.retain(|(key, _)| !keys.contains(&Some(*key))))
}
