//! The ladder. Each call walks it from the top, as far as the history reaches, and names the first thing to do.

use super::costs::{self, Compromise};
use super::offers::{Floor, ListingError, Offered, Wanted};
use super::rungs::{Rung, rungs};
use super::{Aim, History, Merits, Outcome, Situation};
use crate::domain::build::{Origin, Record};
use crate::domain::candidate::{Candidate, Expiry, Offer, Rank, Rejection, Supply};
use crate::domain::choices::{Choices, Provider, SourceChoice};
use crate::domain::event::NotTaken;
use crate::domain::evidence::Objection;
use crate::domain::flaw::Flaw;
use crate::error::{Blame, Cause};
use crate::gfx::Backend;
use crate::publisher::Offers;

/// ROCm archives are about 1 GB each.
const MOST_ROCM_DOWNLOADS: usize = 4;
/// Causes that lie with the host, so that another archive of the same backend would fare no better.
const HOST_FAULTS: [Cause; 2] = [Cause::DEVICE_PERMISSION, Cause::MISSING_INTERPRETER];

#[derive(Debug)]
pub enum Step {
    Try(Candidate),
    /// Pass it over as an earlier run did.
    Recall(Candidate, Rejection, NotTaken),
    /// It passed the checks, and is to be tried on the workloads.
    Measure(Candidate),
    /// It passed, but would cost the user something.
    Hold(Candidate, Objection),
    Report(ListingError),
    /// It passed, and nothing better is in reach. The others passed too, and are passed over for these reasons.
    Take(Candidate, Vec<(Candidate, Objection)>),
    /// There is nothing to take.
    End,
}

/// The step that the walk has come to. It is returned as an error, so that `?` ends the walk there.
type FoundStep = Box<Step>;

pub fn next(situation: &Situation, offers: &dyn Offers, history: &History) -> Step {
    let mut walk = Walk {
        situation,
        offers,
        history,
        compromises: Vec::new(),
        has_outage: false,
        last_cause: None,
        has_seen_pass: false,
    };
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
    compromises: Vec<Compromise<'a>>,
    /// Whether the network has hidden something.
    has_outage: bool,
    last_cause: Option<Cause>,
    has_seen_pass: bool,
}

impl<'a> Walk<'a> {
    fn install(&mut self) -> Result<(), FoundStep> {
        let Some(own) = self.situation.choices.adopted() else { return self.climb(&[]) };
        if self.situation.choices.tag.is_some() {
            // A source of the user's own has no releases, so only a kept build can be the pinned one.
            let situation = self.situation;
            let mut pinned = situation.on_disk().filter(|record| situation.suits(record));
            return pinned.try_for_each(|record| self.consider(Candidate::kept(record)));
        }
        // A hash says that it is the same archive, with no download.
        if let Some(active) = self.installed().filter(|_| matches!(own, Provider::Address(..))) {
            self.consider(Candidate::kept(active))?;
        }
        self.consider(adopted(&self.situation.choices, own))
    }

    fn repair(&mut self) -> Result<(), FoundStep> {
        let situation = self.situation;
        if let Some(active) = &situation.active {
            self.consider(Candidate::kept(active))?;
            if self.is_damaged(active) {
                self.fresh_copy(active)?;
            }
        }
        let mut kept: Vec<_> = situation.kept.iter().map(|kept| &kept.record).collect();
        kept.retain(|record| situation.suits(record) && situation.may_move_to(record.plan.backend));
        kept.sort_by_key(|record| std::cmp::Reverse(situation.rank(record.plan.backend)));
        for record in kept {
            self.settle_above(record.plan.backend)?;
            self.consider(Candidate::kept(record))?;
        }
        match situation.choices.adopted() {
            None => self.climb(&[]),
            Some(_) if situation.choices.is_fixed() => Ok(()),
            Some(own) => self.consider(adopted(&situation.choices, own)),
        }
    }

    fn upgrade(&mut self) -> Result<(), FoundStep> {
        let situation = self.situation;
        if let Some(displaced) = situation.displaced().filter(|kept| situation.suits(&kept.record)) {
            self.consider(Candidate::kept(&displaced.record))?;
        }
        let Some(active) = situation.active.as_ref().filter(|_| !situation.choices.is_fixed()) else { return Ok(()) };
        if let Some(own) = situation.choices.adopted() {
            return self.consider(adopted(&situation.choices, own));
        }
        let own = Floor {
            backend: active.plan.backend,
            publisher: active.build.publisher.clone(),
            tag: active.build.tag.clone(),
            identity: Some(active.build.identity),
        };
        let left = situation.stepped_back.iter().map(|left| Floor {
            backend: left.backend,
            publisher: left.publisher.clone(),
            tag: left.tag.clone(),
            identity: left.identity,
        });
        self.climb(&[own].into_iter().chain(left).collect::<Vec<_>>())
    }

    /// A damaged build is put back from where it came. Should that be out of reach, there are other ways.
    fn fresh_copy(&mut self, damaged: &Record) -> Result<(), FoundStep> {
        let candidate = match (damaged.build.origin, &damaged.build.asset, damaged.build.choices.adopted()) {
            (Origin::Prebuilt, Some(asset), _) => Candidate::published(asset.clone(), damaged.plan.backend, None),
            (_, None, Some(own)) => adopted(&damaged.build.choices, own),
            _ => return Ok(()),
        };
        if matches!(self.history.outcome(&candidate), Some(Outcome::Unreachable(_))) {
            self.has_outage |= damaged.build.origin == Origin::Prebuilt;
            return Ok(());
        }
        self.consider(candidate)
    }

    fn climb(&mut self, floors: &[Floor]) -> Result<(), FoundStep> {
        let situation = self.situation;
        let rungs = rungs(&situation.host, &situation.choices).unwrap_or_default();
        for rung in rungs.into_iter().filter(|rung| situation.may_move_to(rung.backend())) {
            self.settle_above(rung.backend())?;
            self.keep_active_over(rung.backend())?;
            match rung {
                Rung::Prebuilt(_) => self.prebuilts(rung, floors)?,
                Rung::Source(_) => self.source(rung, floors)?,
            }
        }
        self.installed().map_or(Ok(()), |active| self.consider(Candidate::kept(active)))
    }

    fn prebuilts(&mut self, rung: Rung, floors: &[Floor]) -> Result<(), FoundStep> {
        let mut downloads = 0;
        let mut offered = self.offered(rung, floors);
        while let Some(offer) = offered.next() {
            let Some(candidate) = self.unless_unlisted(offer)? else { continue };
            self.keep_active_over(rung.backend())?;
            self.last_cause = None;
            self.consider(candidate.clone())?;
            // What earlier nights have dealt with leaves room to go further back.
            if self.situation.aim != Aim::Install
                && matches!(self.history.outcome(&candidate), Some(Outcome::Recalled(_)))
            {
                offered.allow_one_more();
            }
            let was_fetched = matches!(
                self.history.outcome(&candidate),
                Some(Outcome::Passed(_) | Outcome::Rejected(_) | Outcome::Held)
            );
            downloads += usize::from(was_fetched && candidate.asset().is_some_and(|asset| asset.sha256.is_some()));
            let is_hosts_fault = self.last_cause.as_ref().is_some_and(|cause| HOST_FAULTS.contains(cause));
            if is_hosts_fault
                || self.shares_a_flaw(rung.backend())
                || (rung.backend() == Backend::Rocm && downloads == MOST_ROCM_DOWNLOADS)
            {
                break;
            }
        }
        Ok(())
    }

    fn source(&mut self, rung: Rung, floors: &[Floor]) -> Result<(), FoundStep> {
        let choices = &self.situation.choices;
        if let Some(name) = choices.own_source() {
            return self.consider(Candidate::local(Supply::OwnSource(choices.source.clone()), name, rung.backend()));
        }
        if choices.source == SourceChoice::Fallback && !self.is_compile_worth_it(rung.backend()) {
            return Ok(());
        }
        for offer in self.offered(rung, floors) {
            if let Some(mut candidate) = self.unless_unlisted(offer)? {
                if choices.source == SourceChoice::Fallback {
                    candidate.offer = Some(Offer { rank: Rank::SourceFallback, substitute: None });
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
    fn consider(&mut self, candidate: Candidate) -> Result<(), FoundStep> {
        if self.is_no_step_up(&candidate) {
            return Ok(());
        }
        if let Some(copy) = self.kept_copy(&candidate) {
            return self.consider(Candidate { offer: candidate.offer, ..Candidate::kept(copy) });
        }
        match self.history.outcome(&candidate) {
            None => Err(match self.earlier_verdict(&candidate) {
                Some((rejection, how)) => Step::Recall(candidate, rejection, how).into(),
                None => Step::Try(candidate).into(),
            }),
            Some(Outcome::Identified(known)) => self.consider(Candidate::clone(known)),
            Some(Outcome::Passed(merits)) => self.weigh(candidate, merits),
            Some(Outcome::Unreachable(_)) => Err(self.give_up().into()),
            Some(Outcome::Rejected(cause) | Outcome::Recalled(cause)) => {
                self.has_seen_pass |= [Expiry::Hold, Expiry::Outdone]
                    .iter()
                    .any(|expiry| self.situation.recall(&candidate, *expiry).is_some());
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

    /// An upgrade makes no compromise. A repair does if it must, as a lesser build beats a broken one.
    fn weigh(&mut self, candidate: Candidate, merits: &'a Merits) -> Result<(), FoundStep> {
        let is_upgrade = self.situation.aim == Aim::Upgrade;
        let cost = costs::objection(self.situation, &candidate, merits);
        let objection = if is_upgrade && cost.is_some() {
            cost
        } else if !merits.was_tried {
            return Err(Step::Measure(candidate).into());
        } else {
            merits.concession.clone().or(cost)
        };
        match objection {
            None => return Err(self.take(candidate).into()),
            Some(hold) if is_upgrade => return Err(Step::Hold(candidate, hold).into()),
            Some(_) if self.compromises.iter().any(|known| known.candidate.is(&candidate)) => {}
            Some(objection) => self.compromises.push(Compromise { candidate, merits, objection }),
        }
        self.has_seen_pass = true;
        Ok(())
    }

    /// Some flaws last for months, so once two builds of a backend share one, a third is not worth fetching.
    fn shares_a_flaw(&self, backend: Backend) -> bool {
        let cases = self
            .compromises
            .iter()
            .filter(|known| known.candidate.backend == backend)
            .flat_map(|known| &known.merits.flaws);
        let mut seen = std::collections::HashSet::new();
        cases.into_iter().any(|flaw| !seen.insert(&flaw.case))
    }

    /// A kept build's recorded failure is a reason to try it again. Only one that hung the GPU waits for a changed host.
    fn earlier_verdict(&self, candidate: &Candidate) -> Option<(Rejection, NotTaken)> {
        let situation = self.situation;
        let is_upgrade = situation.aim == Aim::Upgrade;
        let hold = situation.recall(candidate, Expiry::Hold).filter(|hold| {
            let still_counts = match situation.aim {
                Aim::Upgrade => true,
                Aim::Install => !Cause::HOLDS.contains(&hold.cause),
                Aim::Repair => [Cause::GARBAGE_OUTPUT, Cause::OUTPUT_CHANGED].contains(&hold.cause),
            };
            still_counts && !situation.accepted.contains(&hold.cause) && !situation.is_active(candidate)
        });
        let still_wins = |active| {
            !matches!(
                self.history.outcome(&Candidate::kept(active)),
                Some(Outcome::Rejected(_) | Outcome::Damaged | Outcome::Held)
            )
        };
        let outdone = situation.recall(candidate, Expiry::Outdone).filter(|_| self.installed().is_some_and(still_wins));
        let rejected = || match &candidate.supply {
            Supply::Kept(record) => {
                let is_same_host = situation.kept.iter().any(|kept| kept.record == **record && kept.is_current);
                let hang =
                    record.failure.clone().filter(|failure| is_upgrade && is_same_host && failure.cause.is_hang());
                hang.map(|failure| candidate.rejection(failure.cause, failure.detail))
            }
            _ if candidate.origin() == Origin::Adopted => None,
            _ => [Expiry::Host, Expiry::Libraries]
                .into_iter()
                .find_map(|expiry| situation.recall(candidate, expiry))
                .cloned(),
        };
        let remembered =
            hold.map(|hold| (hold.clone(), NotTaken::Held)).or(outdone.map(|why| (why.clone(), NotTaken::PassedOver)));
        remembered.or_else(|| Some((rejected()?, NotTaken::Rejected)))
    }

    /// Whether it is the active build under another name, or a build of the user's own that they stepped back from.
    fn is_no_step_up(&self, candidate: &Candidate) -> bool {
        let situation = self.situation;
        let Some(active) = situation.active.as_ref().filter(|_| situation.aim == Aim::Upgrade) else { return false };
        let left = situation.stepped_back.as_ref().and_then(|left| left.commit.as_ref());
        let is_seen = |commit: &String| {
            Some(commit) == left || (Some(commit) == active.build.commit.as_ref() && situation.suits(active))
        };
        let left_identity = situation.stepped_back.as_ref().and_then(|left| left.identity);
        (candidate.identity == Some(active.build.identity) && candidate.backend == active.plan.backend)
            || (matches!(candidate.supply, Supply::Adopted(_))
                && left_identity.is_some_and(|left| candidate.identity == Some(left)))
            || (matches!(candidate.supply, Supply::OwnSource(_)) && candidate.commit.as_ref().is_some_and(is_seen))
    }

    fn kept_copy(&self, candidate: &Candidate) -> Option<&'a Record> {
        let is_copy = |record: &&Record| {
            Some(record.build.identity) == candidate.identity && record.plan.backend == candidate.backend
        };
        let mut copies = self.situation.on_disk().filter(is_copy);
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
    fn keep_active_over(&mut self, backend: Backend) -> Result<(), FoundStep> {
        let is_better = |active: &&Record| {
            self.situation.is_better(active.plan.backend, backend)
                || (active.plan.backend == backend && self.has_outage)
        };
        self.installed().filter(is_better).map_or(Ok(()), |active| self.consider(Candidate::kept(active)))
    }

    /// Takes a compromise rather than go down to `backend`. Only `install` goes down, and only to escape a grave flaw.
    fn settle_above(&mut self, backend: Backend) -> Result<(), FoundStep> {
        let will_do = |best: &Compromise| {
            self.situation.is_better(best.candidate.backend, backend)
                && best.runs_workloads()
                && (self.situation.aim != Aim::Install || !best.merits.flaws.iter().any(Flaw::is_grave))
        };
        if self.least_compromise().is_some_and(will_do) { Err(self.give_up().into()) } else { Ok(()) }
    }

    fn least_compromise(&self) -> Option<&Compromise<'a>> {
        self.compromises.iter().min_by_key(|compromise| compromise.weight())
    }

    fn give_up(&self) -> Step {
        self.least_compromise().map_or(Step::End, |least| self.take(least.candidate.clone()))
    }

    fn take(&self, candidate: Candidate) -> Step {
        let others = self.compromises.iter().filter(|other| !other.candidate.is(&candidate));
        let passed_over = others.map(|other| (other.candidate.clone(), other.objection.clone())).collect();
        Step::Take(candidate, passed_over)
    }

    fn offered(&self, rung: Rung, floors: &[Floor]) -> Offered<'a> {
        let Situation { host, choices, .. } = self.situation;
        let targets = choices.scope(host, rung.backend()).targets;
        let glibc = Some(host.os.glibc.as_deref());
        let runtimes = self.situation.runtimes(&targets);
        Offered::new(self.offers, Wanted { choices, rung, targets, runtimes, glibc }).above(floors)
    }

    fn unless_unlisted(&mut self, offer: Result<Candidate, ListingError>) -> Result<Option<Candidate>, FoundStep> {
        let failure = match offer {
            Ok(candidate) => return Ok(Some(candidate)),
            Err(failure) => failure,
        };
        self.has_outage |= failure.error.blame == Blame::Network;
        let is_known = self.history.listing_errors.iter().any(|known| known.is_same_as(&failure));
        if is_known { Ok(None) } else { Err(Step::Report(failure).into()) }
    }
}

/// Its backend is known only once it is opened.
fn adopted(choices: &Choices, own: &Provider) -> Candidate {
    Candidate::local(Supply::Adopted(own.clone()), choices.adopted_name().unwrap_or_default(), Backend::Cpu)
}
