//! The ladder. Each call walks it from the top, as far as the history reaches, and names the first thing to do.

use super::offers::{Gap, Mark, Offered, Wanted};
use super::rungs::{Rung, rungs};
use super::{Aim, History, Merits, Outcome, Situation};
use crate::build::{Origin, Record};
use crate::candidate::{Candidate, Lasting, Rejection, Supply};
use crate::cause::Cause;
use crate::choices::{Provider, SourceChoice};
use crate::error::Blame;
use crate::gfx::Backend;
use crate::publisher::Offers;
use crate::text;

/// ROCm archives are about 1 GB each.
const MOST_ROCM_DOWNLOADS: usize = 4;
/// Causes that lie with the host, so that another archive of the same backend would fare no better.
const HOST_FAULTS: [Cause; 2] = [Cause::DEVICE_PERMISSION, Cause::MISSING_INTERPRETER];
/// These can take a desktop with them.
const HANGS: [Cause; 2] = [Cause::GPU_HANG, Cause::VULKAN_DEVICE_LOST];

#[derive(Debug)]
pub enum Step {
    Try(Candidate),
    /// Pass it over as an earlier run did.
    Recall(Candidate, Rejection),
    /// It passed, but would cost the user something.
    Hold(Candidate, Rejection),
    Report(Gap),
    /// It passed, and nothing better is in reach.
    Take(Candidate),
    /// There is nothing to take.
    End,
}

/// `Err` leaves the walk with the step that it has come to.
type Flow<T = ()> = Result<T, Box<Step>>;

pub fn next(situation: &Situation, offers: &dyn Offers, history: &History) -> Step {
    let mut walk =
        Walk { situation, offers, history, fallback: None, has_outage: false, last_cause: None, has_seen_pass: false };
    let walked = match situation.aim {
        Aim::Install => walk.install(),
        Aim::Repair => walk.repair(),
        Aim::Upgrade => walk.upgrade(),
    };
    walked.err().map_or_else(|| walk.give_up(), |step| *step)
}

struct Walk<'a> {
    situation: &'a Situation,
    offers: &'a dyn Offers,
    history: &'a History,
    /// The best so far of the builds that work but leave something to be desired.
    fallback: Option<Candidate>,
    /// Whether the network has hidden something.
    has_outage: bool,
    last_cause: Option<Cause>,
    has_seen_pass: bool,
}

impl<'a> Walk<'a> {
    fn install(&mut self) -> Flow {
        match &self.situation.choices.from {
            Some(Provider::Path(path)) => self.consider(adopted(path)),
            _ => self.climb(&[]),
        }
    }

    fn repair(&mut self) -> Flow {
        let situation = self.situation;
        if let Some(active) = &situation.active {
            self.consider(Candidate::kept(active))?;
            if self.is_damaged(active) {
                self.fresh_copy(active)?;
            }
        }
        let mut kept: Vec<_> = situation.kept.iter().map(|kept| &kept.record).collect();
        kept.retain(|record| situation.suits(record) && record.plan.backend >= situation.least_backend());
        kept.sort_by_key(|record| std::cmp::Reverse(record.plan.backend));
        for record in kept {
            self.settle_above(record.plan.backend)?;
            self.consider(Candidate::kept(record))?;
        }
        if matches!(situation.choices.from, Some(Provider::Path(_))) { Ok(()) } else { self.climb(&[]) }
    }

    fn upgrade(&mut self) -> Flow {
        let situation = self.situation;
        if let Some(displaced) = situation.displaced().filter(|kept| situation.suits(&kept.record)) {
            self.consider(Candidate::kept(&displaced.record))?;
        }
        let Some(active) = situation.active.as_ref().filter(|_| !situation.choices.is_fixed()) else { return Ok(()) };
        let own = Mark {
            backend: active.plan.backend,
            publisher: active.build.publisher.clone(),
            tag: active.build.tag.clone(),
        };
        let left = situation.stepped_back.iter().map(|left| Mark {
            backend: left.backend,
            publisher: left.publisher.clone(),
            tag: left.tag.clone(),
        });
        self.climb(&[own].into_iter().chain(left).collect::<Vec<_>>())
    }

    /// A damaged build is put back from where it came. Should that be out of reach, there are other ways.
    fn fresh_copy(&mut self, damaged: &Record) -> Flow {
        let candidate = match (damaged.build.origin, &damaged.build.asset, &damaged.build.choices.from) {
            (Origin::Prebuilt, Some(asset), _) => Candidate::published(asset.clone(), damaged.plan.backend, None),
            (Origin::Adopted, _, Some(Provider::Path(path))) => adopted(path),
            _ => return Ok(()),
        };
        if matches!(self.history.outcome(&candidate), Some(Outcome::Unreachable)) {
            self.has_outage |= damaged.build.origin == Origin::Prebuilt;
            return Ok(());
        }
        self.consider(candidate)
    }

    fn climb(&mut self, marks: &[Mark]) -> Flow {
        let situation = self.situation;
        let rungs = rungs(&situation.host, &situation.choices).unwrap_or_default();
        for rung in rungs.into_iter().filter(|rung| rung.backend() >= situation.least_backend()) {
            self.settle_above(rung.backend())?;
            self.keep_active_over(rung.backend())?;
            match rung {
                Rung::Prebuilt(_) => self.prebuilts(rung, marks)?,
                Rung::Source(_) => self.source(rung, marks)?,
            }
        }
        self.installed().map_or(Ok(()), |active| self.consider(Candidate::kept(active)))
    }

    fn prebuilts(&mut self, rung: Rung, marks: &[Mark]) -> Flow {
        let mut downloads = 0;
        for offer in self.offered(rung, marks) {
            let Some(candidate) = self.unless_gap(offer)? else { continue };
            self.keep_active_over(rung.backend())?;
            self.last_cause = None;
            self.consider(candidate.clone())?;
            let was_fetched = matches!(
                self.history.outcome(&candidate),
                Some(Outcome::Passed(_) | Outcome::Rejected(_) | Outcome::Held)
            );
            downloads += usize::from(was_fetched && candidate.asset().is_some_and(|asset| asset.sha256.is_some()));
            let is_hosts_fault = self.last_cause.as_ref().is_some_and(|cause| HOST_FAULTS.contains(cause));
            if is_hosts_fault || (rung.backend() == Backend::Rocm && downloads == MOST_ROCM_DOWNLOADS) {
                break;
            }
        }
        Ok(())
    }

    fn source(&mut self, rung: Rung, marks: &[Mark]) -> Flow {
        let choices = &self.situation.choices;
        if let Some(name) = choices.own_source() {
            return self.consider(Candidate::local(Supply::OwnSource(choices.source.clone()), name, rung.backend()));
        }
        if choices.source == SourceChoice::Fallback && !self.is_compile_worth_it(rung.backend()) {
            return Ok(());
        }
        for offer in self.offered(rung, marks) {
            if let Some(mut candidate) = self.unless_gap(offer)? {
                if choices.source == SourceChoice::Fallback {
                    candidate.reason = Some("compiled here if no ROCm prebuilt passes".into());
                }
                return self.consider(candidate);
            }
        }
        Ok(())
    }

    /// A prebuilt that was never seen may well work, and one that works is not given up for an hour's compile.
    fn is_compile_worth_it(&self, backend: Backend) -> bool {
        let working = self.situation.active.as_ref().filter(|_| self.situation.aim == Aim::Upgrade);
        let is_needed = match working.filter(|active| active.plan.backend == backend) {
            Some(active) => active.build.origin == Origin::Source,
            None => !self.has_seen_pass,
        };
        is_needed && !self.has_outage && self.last_cause != Some(Cause::DEVICE_PERMISSION)
    }

    /// Returns only if `candidate` is dealt with, and is not the one to take.
    fn consider(&mut self, candidate: Candidate) -> Flow {
        if self.is_no_step_up(&candidate) {
            return Ok(());
        }
        if let Some(copy) = self.kept_copy(&candidate) {
            return self.consider(Candidate { reason: candidate.reason, ..Candidate::kept(copy) });
        }
        match self.history.outcome(&candidate) {
            None => Err(match self.earlier_verdict(&candidate) {
                Some(rejection) => Step::Recall(candidate, rejection).into(),
                None => Step::Try(candidate).into(),
            }),
            Some(Outcome::Identified(known)) => self.consider(Candidate::clone(known)),
            Some(Outcome::Passed(merits)) => self.weigh(candidate, merits),
            Some(Outcome::Unreachable) => Err(self.give_up().into()),
            Some(Outcome::Rejected(cause) | Outcome::Recalled(cause)) => {
                self.has_seen_pass |= self.situation.recall(&candidate, Lasting::Hold).is_some();
                self.last_cause = Some(cause.clone());
                Ok(())
            }
            Some(Outcome::Held) => {
                self.has_seen_pass = true;
                Ok(())
            }
            Some(Outcome::Damaged | Outcome::Untried) => Ok(()),
        }
    }

    /// An update keeps what the user has. A repair does if it can, as a lesser build beats a broken one.
    fn weigh(&mut self, candidate: Candidate, merits: &Merits) -> Flow {
        let situation = self.situation;
        let other = situation.active.as_ref().filter(|active| !candidate.is(&Candidate::kept(active)));
        let lost = other.map(|active| merits.facts.losses(&active.facts)).unwrap_or_default();
        if lost.is_empty() || situation.aim == Aim::Install || situation.accepted.contains(&Cause::MISSING_FEATURE) {
            return Err(Step::Take(candidate).into());
        }
        if situation.aim == Aim::Upgrade {
            let detail = format!("it lacks {}, which the active build has", text::list(lost));
            let hold = candidate.rejection(Cause::MISSING_FEATURE, detail);
            return Err(Step::Hold(candidate, hold).into());
        }
        self.has_seen_pass = true;
        self.fallback.get_or_insert(candidate);
        Ok(())
    }

    /// A kept build's recorded failure is a reason to try it again. Only one that hung the GPU waits for a changed host.
    fn earlier_verdict(&self, candidate: &Candidate) -> Option<Rejection> {
        let situation = self.situation;
        let is_upgrade = situation.aim == Aim::Upgrade;
        let hold = situation
            .recall(candidate, Lasting::Hold)
            .filter(|hold| is_upgrade && !situation.accepted.contains(&hold.cause));
        hold.cloned().or_else(|| match &candidate.supply {
            Supply::Kept(record) => {
                let is_same_host = situation.kept.iter().any(|kept| kept.record == **record && kept.is_current);
                let hang = record
                    .failure
                    .clone()
                    .filter(|failure| is_upgrade && is_same_host && HANGS.contains(&failure.cause));
                hang.map(|failure| candidate.rejection(failure.cause, failure.detail))
            }
            Supply::Adopted(_) => None,
            _ => [Lasting::Host, Lasting::Libraries]
                .into_iter()
                .find_map(|lasting| situation.recall(candidate, lasting))
                .cloned(),
        })
    }

    /// Whether it is the active build under another name, or a commit of the user's own that they stepped back from.
    fn is_no_step_up(&self, candidate: &Candidate) -> bool {
        let situation = self.situation;
        let Some(active) = situation.active.as_ref().filter(|_| situation.aim == Aim::Upgrade) else { return false };
        let left = situation.stepped_back.as_ref().and_then(|left| left.commit.as_ref());
        let is_seen = |commit: &String| {
            Some(commit) == left || (Some(commit) == active.build.commit.as_ref() && situation.suits(active))
        };
        (candidate.identity == Some(active.build.identity) && candidate.backend == active.plan.backend)
            || (matches!(candidate.supply, Supply::OwnSource(_)) && candidate.commit.as_ref().is_some_and(is_seen))
    }

    fn kept_copy(&self, candidate: &Candidate) -> Option<&'a Record> {
        let is_copy = |record: &&Record| {
            Some(record.build.identity) == candidate.identity && record.plan.backend == candidate.backend
        };
        let mut copies = self.situation.kept.iter().map(|kept| &kept.record).filter(is_copy);
        copies.find(|copy| candidate.record().is_none() && !self.is_damaged(copy))
    }

    fn is_damaged(&self, record: &Record) -> bool {
        matches!(self.history.outcome(&Candidate::kept(record)), Some(Outcome::Damaged))
    }

    /// For `install`, the active build is itself a rung, if the choices allow it.
    fn installed(&self) -> Option<&'a Record> {
        let situation = self.situation;
        situation.active.as_ref().filter(|active| situation.aim == Aim::Install && situation.suits(active))
    }

    /// It beats any lesser backend and, with the network down, whatever a last resort could offer.
    fn keep_active_over(&mut self, backend: Backend) -> Flow {
        let is_better =
            |active: &&Record| active.plan.backend > backend || (active.plan.backend == backend && self.has_outage);
        self.installed().filter(is_better).map_or(Ok(()), |active| self.consider(Candidate::kept(active)))
    }

    /// Takes the fallback rather than go down to `backend`.
    fn settle_above(&mut self, backend: Backend) -> Flow {
        self.fallback
            .take_if(|fallback| fallback.backend > backend)
            .map_or(Ok(()), |fallback| Err(Step::Take(fallback).into()))
    }

    fn give_up(&mut self) -> Step {
        self.fallback.take().map_or(Step::End, Step::Take)
    }

    fn offered(&self, rung: Rung, marks: &[Mark]) -> Offered<'a> {
        let Situation { host, choices, .. } = self.situation;
        let (targets, glibc) = (choices.goal(host, rung.backend()).targets, Some(host.os.glibc.as_deref()));
        Offered::new(self.offers, Wanted { choices, rung, targets, glibc }).above(marks)
    }

    fn unless_gap(&mut self, offer: Result<Candidate, Gap>) -> Flow<Option<Candidate>> {
        let gap = match offer {
            Ok(candidate) => return Ok(Some(candidate)),
            Err(gap) => gap,
        };
        self.has_outage |= gap.error.blame == Blame::Network;
        let is_known = self
            .history
            .gaps
            .iter()
            .any(|known| known.publisher == gap.publisher && known.error.message == gap.error.message);
        if is_known { Ok(None) } else { Err(Step::Report(gap).into()) }
    }
}

/// Its backend is known only once it is opened.
fn adopted(path: &std::path::Path) -> Candidate {
    Candidate::local(Supply::Adopted(path.into()), path.display().to_string(), Backend::Cpu)
}
