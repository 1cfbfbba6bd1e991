//! Has one candidate judged, and writes down what that showed.

use super::packages::{self, Offer};
use super::run::{Rehash, Run};
use super::{crowd, rescue, situation};
use crate::build::{self, Failure, Record, Sound};
use crate::candidate::{Candidate, Lasting, Rejection, Supply};
use crate::cause::Cause;
use crate::checks::{AGREEMENT, Check, Goal, Layout, Name, Proof, Proven, Status};
use crate::choices::Provider;
use crate::error::{Blame, Error, Result};
use crate::evaluate::{self, Files, Grounds, Obtained, Role, Supplier, Trial, Verdict, Witness};
use crate::hint::Hint;
use crate::select::{Aim, Gap, Outcome, Situation};
use crate::store::Receipts;

pub enum Attempt {
    Passed(Box<Passed>),
    Failed(Outcome),
}

pub struct Passed {
    pub candidate: Candidate,
    pub proven: Proven,
    pub checks: Vec<Check>,
    /// `None` for a kept build.
    pub files: Option<Box<Files>>,
    /// The flawed builds that it was preferred to.
    pub outdid: Vec<(Candidate, Rejection)>,
}

/// A trial that is undecided is an error, which ends the run.
pub fn attempt(run: &mut Run, situation: &Situation, candidate: &Candidate) -> Result<Attempt> {
    if let Some(record) = candidate.record() {
        return kept(run, situation, candidate, record);
    }
    let files = loop {
        match obtain(run, situation, candidate) {
            Ok(Obtained::Files(files)) => break files,
            Ok(Obtained::Known(known)) => return Ok(Attempt::Failed(Outcome::Identified(known.into()))),
            Ok(Obtained::Refused(_, grounds)) if packages::offer(run, &grounds)? == Offer::Taken => {}
            Ok(Obtained::Refused(refused, grounds)) => return reject(run, situation.aim, &refused, grounds),
            Err(error) => return out_of_reach(run, situation, candidate, error),
        }
    };
    let trial = judge(run, situation, &files.candidate, &files.layout)?;
    conclude(run, situation, files.candidate.clone(), files.checksum.clone(), trial, Some(files))
}

fn obtain(run: &Run, situation: &Situation, candidate: &Candidate) -> Result<Obtained> {
    let supplier = Supplier {
        catalog: run.context.catalog,
        workspace: &run.lock.workspace,
        host: &run.host,
        choices: &run.choices,
        backends: &situation::backends(&run.host, &run.choices)?,
        is_known: &|identified| situation.knows(identified),
        progress: run.context.progress,
    };
    evaluate::obtain(&supplier, candidate)
}

fn kept(run: &mut Run, situation: &Situation, candidate: &Candidate, record: &Record) -> Result<Attempt> {
    let (store, id) = (run.context.store, &record.build.id);
    let is_repair = situation.aim == Aim::Repair && is_active(situation, candidate);
    run.context.progress.step(&format!("checking the {} build {id}", if is_repair { "active" } else { "kept" }));
    if store.mend_receipt(&run.lock, id)? == Receipts::Restored {
        run.story.changed = true;
        run.tell_repair(format!("the receipt of build {id} was damaged, and has been restored from the spare"));
    }
    let layout = Layout::inside(&store.files(id));
    let mut unhashed = None;
    if let (true, Rehash::IfItFails, Ok(layout)) = (is_repair, run.context.rehash, &layout) {
        let trial = judge_once(run, situation, candidate, layout)?;
        if matches!(trial.verdict, Verdict::Passed(_)) {
            let checksum = Check::new(Name::Checksum, Status::Skipped, "`update --verify` rehashes the files");
            return conclude(run, situation, candidate.clone(), checksum, trial, None);
        }
        unhashed = Some(trial);
    }
    // A failed proof is blamed on the build only once its files are known to be whole.
    let checksum = evaluate::rehash(&store.files(id), store.inventory(id)?)?;
    if let Some(cause) = checksum.cause.clone() {
        store.write_record(
            &record.failed(Failure { cause, detail: format!("its files are damaged: {}", checksum.detail) }, &run.host),
        )?;
        if is_repair {
            run.tell_repair(format!("its files are damaged: {}", checksum.detail));
            run.story.checks = vec![checksum];
        } else {
            run.context.progress.warn(&format!("build {id} is damaged: {}", checksum.detail));
        }
        return Ok(Attempt::Failed(Outcome::Damaged));
    }
    let layout = layout?;
    let trial = unhashed.map_or_else(|| judge_once(run, situation, candidate, &layout), Ok)?;
    let trial = appeal(run, situation, candidate, &layout, trial)?;
    conclude(run, situation, candidate.clone(), checksum, trial, None)
}

/// Judges again if a ROCm or missing packages were installed.
fn judge(run: &mut Run, situation: &Situation, candidate: &Candidate, layout: &Layout) -> Result<Trial> {
    let trial = judge_once(run, situation, candidate, layout)?;
    appeal(run, situation, candidate, layout, trial)
}

fn appeal(
    run: &mut Run,
    situation: &Situation,
    candidate: &Candidate,
    layout: &Layout,
    mut trial: Trial,
) -> Result<Trial> {
    while let Verdict::Rejected(grounds) = &trial.verdict
        && (rescue::rescue(run, candidate, layout, &mut trial.report)? == Offer::Taken
            || packages::offer(run, grounds)? == Offer::Taken)
    {
        trial = judge_once(run, situation, candidate, layout)?;
    }
    Ok(trial)
}

fn judge_once(run: &mut Run, situation: &Situation, candidate: &Candidate, layout: &Layout) -> Result<Trial> {
    // The user's server is stopped only for a build that has passed all that needs no room.
    let is_crowded = !(situation.aim == Aim::Repair && is_active(situation, candidate)) && run.is_service_running();
    if is_crowded {
        let is_full = run.host.topology.is_full(&run.choices.gpus, &run.host.root);
        let trial =
            judge_up_to(if is_full { Proof::Start } else { Proof::Inference }, run, situation, candidate, layout)?;
        let needs_room = match &trial.verdict {
            Verdict::Passed(_) => is_full,
            Verdict::Rejected(grounds) => grounds.cause == Cause::OUT_OF_VRAM,
            Verdict::Undecided(obstacle) => obstacle.error.cause == Cause::OUT_OF_VRAM,
        };
        if !needs_room {
            return Ok(trial);
        }
        run.pause_service()?;
    }
    judge_up_to(Proof::Inference, run, situation, candidate, layout)
}

fn judge_up_to(
    proof: Proof,
    run: &Run,
    situation: &Situation,
    candidate: &Candidate,
    layout: &Layout,
) -> Result<Trial> {
    let preferred = candidate.record().map(|record| record.plan.clone());
    let mut goal = Goal { preferred, ..run.choices.goal(&run.host, candidate.backend) };
    goal.proof = goal.proof.min(proof);
    goal.known_flaws = candidate.record().and_then(|record| record.known_flaws(&run.host, &goal.gpus));
    if situation.aim == Aim::Repair && is_active(situation, candidate) {
        // A flaw that a changed host has brought out is no reason to give up a working build.
        goal.require.retain(|wanted| wanted != AGREEMENT);
    }
    let role = match candidate.record() {
        Some(record) if is_active(situation, candidate) => Role::Active(record),
        _ => Role::Candidate(Witness::of(situation.active.as_ref(), &run.host, |id| run.context.store.files(id))),
    };
    evaluate::judge(layout, &goal, role, run.context.progress)
}

/// Every decided proof of a kept build becomes its latest record.
fn conclude(
    run: &mut Run,
    situation: &Situation,
    candidate: Candidate,
    checksum: Check,
    trial: Trial,
    files: Option<Box<Files>>,
) -> Result<Attempt> {
    let (store, checks) = (run.context.store, [vec![checksum], trial.report.checks].concat());
    if run.story.active.is_none() {
        run.story.checks.clone_from(&checks);
    }
    match trial.verdict {
        Verdict::Passed(proven) => {
            if let Some(record) = candidate.record().filter(|_| !is_active(situation, &candidate)) {
                store.write_record(Sound::again(record, &proven, &run.host, &record.choices).record())?;
            }
            Ok(Attempt::Passed(Passed { candidate, proven: *proven, checks, files, outdid: Vec::new() }.into()))
        }
        Verdict::Rejected(grounds) => {
            if let Some(record) = candidate.record().filter(|_| grounds.is_about_the_build()) {
                store.write_record(&record.failed(grounds.failure(), &run.host))?;
            }
            if situation.aim == Aim::Repair && is_active(situation, &candidate) {
                run.story.repairs.push(format!("it no longer works: {}", grounds.detail));
            }
            // Once the packages are there, the next run can try again without downloading.
            run.wanted_downloads.extend(candidate.identity.filter(|_| !grounds.missing.is_empty()));
            reject(run, situation.aim, &candidate, grounds)
        }
        Verdict::Undecided(obstacle) => {
            if let Some(record) = candidate
                .record()
                .filter(|_| obstacle.is_bad_day && !crowd::is_to_blame(&obstacle.error, store, &run.host))
            {
                store.write_record(&record.after_bad_day(build::today()))?;
            }
            run.wanted_downloads.extend(candidate.identity);
            Err(Error {
                message: format!("`{}` could not be proven: {}", candidate.name, obstacle.error.message),
                ..obstacle.error
            })
        }
    }
}

fn reject(run: &mut Run, aim: Aim, candidate: &Candidate, grounds: Grounds) -> Result<Attempt> {
    let rejection = candidate.rejection(grounds.cause.clone(), grounds.detail.clone());
    run.story.remedies.extend(grounds.hints.iter().cloned());
    if grounds.is_suppliers_fault() {
        run.story.remedies.extend(run.context.catalog.mirror().map(|_| Hint::RefreshMirror));
        run.story.remedies.extend(run.choices.locked.as_ref().map(|_| Hint::RewriteLock));
    }
    let lasting = if matches!(candidate.supply, Supply::Adopted(_)) { Lasting::ThisRun } else { grounds.lasting };
    run.remember(aim, candidate, &rejection, lasting)?;
    run.reject(rejection);
    Ok(Attempt::Failed(Outcome::Rejected(grounds.cause)))
}

/// A download that failed, or the folder of an adopted build that is no longer there, is left to `select`.
fn out_of_reach(run: &mut Run, situation: &Situation, candidate: &Candidate, error: Error) -> Result<Attempt> {
    match &candidate.supply {
        Supply::Adopted(Provider::Path(path)) if situation.aim == Aim::Repair && !path.exists() => {}
        _ if error.blame == Blame::Network => {
            run.story.outages.insert(0, Gap { publisher: candidate.publisher.clone(), error });
        }
        _ => return Err(error),
    }
    Ok(Attempt::Failed(Outcome::Unreachable))
}

pub fn is_active(situation: &Situation, candidate: &Candidate) -> bool {
    situation.active.as_ref().zip(candidate.record()).is_some_and(|(active, record)| active.build.id == record.build.id)
}
