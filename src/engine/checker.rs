//! Gets one candidate's files, has the checks judge them, and keeps a kept build's record up to date.

use super::context::{Rehash, Site};
use super::effects::{Attempt, Passed};
use super::fixes::{Fixed, Fixes};
use super::gpu_access::GpuAccess;
use super::situation;
use crate::checks::{Check, Depth, Detail, Goal, Name, Status};
use crate::domain::build::{BuildFailure, Record};
use crate::domain::candidate::{Candidate, IMAGES, Supply};
use crate::domain::choices::Provider;
use crate::domain::event::{Event, Repair};
use crate::domain::evidence::{Evidence, Objection};
use crate::domain::proof::{AGREEMENT, Proof};
use crate::error::{Blame, Cause, Error, Result};
use crate::evaluate::gate::{self, Machine};
use crate::evaluate::{
    self, BuildFiles, Judgement, Obtained, Proven, ReferenceBuild, RejectReason, Role, StagedBuild, Supplier, Verdict,
};
use crate::freshness;
use crate::host::Pressure;
use crate::select::{self, Aim, History, Merits, Situation};
use crate::store::Receipts;

/// A build on disk that has passed the checks.
pub struct Checked {
    pub proven: Proven,
    pub files: BuildFiles,
    /// The staged files of a new build. A kept build has none.
    pub staged: Option<Box<StagedBuild>>,
}

pub struct Checker<'a, 'run> {
    pub site: &'a mut Site<'run>,
    pub access: &'a GpuAccess<'run>,
    pub fixes: &'a mut Fixes,
    pub situation: &'a Situation,
    /// The orderings that are not to be tried.
    pub excluded_orderings: &'a [String],
}

impl Checker<'_, '_> {
    pub fn attempt(&mut self, candidate: &Candidate) -> Result<Attempt<Checked>> {
        if let Some(record) = candidate.record() {
            return self.kept(candidate, record);
        }
        let staged = loop {
            match self.obtain(candidate) {
                Ok(Obtained::Staged(staged)) => break staged,
                Ok(Obtained::Known(known)) => return Ok(Attempt::Identified(known.into())),
                Ok(Obtained::Refused(_, reason)) if self.fixes.offer_packages(self.site, &reason)? == Fixed::Yes => {}
                Ok(Obtained::Refused(refused, reason)) => return Ok(self.rejected(refused, reason, Vec::new())),
                Err(error) => return self.out_of_reach(candidate, error),
            }
        };
        let candidate = staged.candidate.clone();
        let files = staged.files.clone();
        self.site.context.progress.working(&format!("testing {} on this machine", candidate.title()));
        let judgement = self.judge(&candidate, &files)?;
        let judgement = self.retry_after_fix(&candidate, &files, judgement)?;
        self.conclude(candidate, staged.checksum.clone(), judgement, files, Some(staged))
    }

    fn obtain(&self, candidate: &Candidate) -> Result<Obtained> {
        let Site { context, lock, host, choices } = &*self.site;
        let mut backends = situation::backends(host, choices)?;
        backends.retain(|backend| self.situation.may_move_to(*backend));
        let engine = if choices.image().is_some() { context.store.engine() } else { None };
        let verdicts = &self.situation.past.verdicts;
        let supplier = Supplier {
            catalog: context.catalog,
            workspace: &lock.workspace,
            host,
            choices,
            backends: &backends,
            known_backend: &|identity| self.situation.known_backend(identity, &backends),
            engine: engine.as_ref(),
            has_rejected_images: verdicts.iter().any(|verdict| verdict.rejection.publisher == IMAGES),
            is_known: &|identified| self.situation.knows(identified),
            progress: context.progress,
        };
        evaluate::obtain(&supplier, candidate)
    }

    fn kept(&mut self, candidate: &Candidate, record: &Record) -> Result<Attempt<Checked>> {
        let context = self.site.context;
        let id = &record.build.id;
        let is_repair = self.situation.is_repairing(candidate);
        let store = context.store;
        let title = if is_repair { "the active build".into() } else { candidate.title() };
        context.progress.working(&format!("checking {title}"));
        if store.mend_receipt(&self.site.lock, id)? == Receipts::Restored {
            self.access.tell(Event::Repair(Repair::ReceiptRestored { build: id.clone() }));
        }
        let files = store.build_files(record);
        let mut failed_before_rehash = None;
        if is_repair
            && context.rehash == Rehash::IfItFails
            && let Ok(files @ BuildFiles::Folder(_)) = &files
        {
            let judgement = self.judge(candidate, files)?;
            if matches!(judgement.verdict, Verdict::Passed(_)) {
                let checksum = Check::new(Name::Checksum, Status::Skipped, Detail::NotRehashed);
                return self.conclude(candidate.clone(), checksum, judgement, files.clone(), None);
            }
            failed_before_rehash = Some(judgement);
        }
        // A failed proof is blamed on the build only once its files are known to be whole.
        let checksum = match context.proofs {
            Some(proofs) => proofs.rehash(id, || store.check_files(id))?,
            None => store.check_files(id)?,
        };
        if let Some(cause) = checksum.cause.clone() {
            let failure = BuildFailure::damaged(cause, &checksum.detail);
            store.write_record(&freshness::failed(record, failure, &self.site.host))?;
            if !is_repair {
                context.progress.warn(&format!("build {id} is damaged: {}", checksum.detail));
            }
            return Ok(Attempt::Damaged(checksum.into()));
        }
        let files = files?;
        let judgement = match failed_before_rehash {
            Some(judgement) => judgement,
            None => self.judge(candidate, &files)?,
        };
        let judgement = self.retry_after_fix(candidate, &files, judgement)?;
        self.conclude(candidate.clone(), checksum, judgement, files, None)
    }

    /// Judges a rejected build again for as long as a ROCm or missing packages can be installed for it.
    fn retry_after_fix(
        &mut self,
        candidate: &Candidate,
        files: &BuildFiles,
        mut judgement: Judgement,
    ) -> Result<Judgement> {
        // An image brings all its own libraries, so nothing that is installed here could fix it.
        let Some(layout) = files.layout() else { return Ok(judgement) };
        if !self.excluded_orderings.is_empty() {
            return Ok(judgement);
        }
        while let Verdict::Rejected(reason) = &judgement.verdict {
            let has_new_rocm =
                self.fixes.rescue(self.site, self.access, candidate, layout, &mut judgement.report)? == Fixed::Yes;
            if !has_new_rocm && self.fixes.offer_packages(self.site, reason)? == Fixed::No {
                break;
            }
            judgement = self.judge(candidate, files)?;
        }
        Ok(judgement)
    }

    /// Judges a build. The owner's server is stopped only if the GPU is full, and only after the build has passed every
    /// check that needs no GPU memory.
    fn judge(&self, candidate: &Candidate, files: &BuildFiles) -> Result<Judgement> {
        if !self.situation.is_repairing(candidate) && self.access.manager.is_running() {
            let is_full = evaluate::gpu_load(&self.goal(candidate)).pressure(0) == Pressure::Full;
            let judgement =
                self.judge_up_to(if is_full { Proof::Start } else { Proof::Inference }, candidate, files)?;
            let needs_room = match &judgement.verdict {
                Verdict::Passed(_) => is_full,
                Verdict::Rejected(reason) => reason.cause == Cause::OUT_OF_VRAM,
                Verdict::Undecided(obstacle) => obstacle.error.cause == Cause::OUT_OF_VRAM,
            };
            if !needs_room {
                return Ok(judgement);
            }
            self.require_reason_to_stop(candidate)?;
            self.access.stop_all_services()?;
        }
        self.judge_up_to(Proof::Inference, candidate, files)
    }

    /// Fails if the build could not be taken tonight anyway, so that no service is stopped in vain.
    fn require_reason_to_stop(&self, candidate: &Candidate) -> Result<()> {
        let others = evaluate::gpu_load(&self.goal(candidate)).without(&self.access.service_processes());
        let mut obstacles = Vec::new();
        if others.pressure(0) == Pressure::Full {
            obstacles.push(Objection::new(Cause::OUT_OF_VRAM, [Evidence::GpuShared { share: others.share() }]));
        }
        let waivers = select::waivers(self.situation, &History::default());
        for workload in self.site.context.store.workloads()?.iter().filter(|workload| waivers.needs_trial_of(workload))
        {
            obstacles.extend(gate::files::inspect(workload).err().map(|why| why.of(workload)));
        }
        match obstacles.first() {
            Some(why) => Err(super::undecided(why, self.site.context.progress.describe(why))),
            None => Ok(()),
        }
    }

    fn judge_up_to(&self, proof: Proof, candidate: &Candidate, files: &BuildFiles) -> Result<Judgement> {
        let Site { context, host, .. } = &*self.site;
        let role = match candidate.record() {
            Some(record) if self.situation.is_active(candidate) => Role::Active(record),
            _ => {
                Role::Candidate(ReferenceBuild::of(self.situation.active.as_ref(), host, |id| context.store.files(id)))
            }
        };
        let mut goal = self.goal(candidate);
        goal.proof = goal.proof.min(proof);
        if let Some(proofs) = context.proofs
            && let Some(record) = candidate.record()
        {
            return proofs.judge(&record.build.id, &goal, || evaluate::judge(files, &goal, role, context.progress));
        }
        evaluate::judge(files, &goal, role, context.progress)
    }

    fn goal(&self, candidate: &Candidate) -> Goal<'_> {
        let host = &self.site.host;
        let record = candidate.record();
        let mut goal = Goal::chosen(&self.site.choices, host, candidate.backend);
        goal.preferred = record.map(|record| record.plan.clone());
        goal.known_flaws = record.and_then(|record| freshness::known_flaws(record, host, &goal.gpus));
        goal.excluded_orderings = self.excluded_orderings.into();
        if self.situation.is_repairing(candidate) {
            // A flaw that a changed host has brought out is no reason to give up a working build.
            goal.require.retain(|wanted| wanted != AGREEMENT);
        }
        goal
    }

    fn conclude(
        &mut self,
        candidate: Candidate,
        checksum: Check,
        judgement: Judgement,
        files: BuildFiles,
        staged: Option<Box<StagedBuild>>,
    ) -> Result<Attempt<Checked>> {
        let Judgement { report, verdict } = judgement;
        // The active build's pass is recorded only when it is taken, as its workloads may yet speak against it.
        let is_premature = !self.excluded_orderings.is_empty()
            || (matches!(verdict, Verdict::Passed(_)) && self.situation.is_active(&candidate));
        if !is_premature
            && let Some(before) = candidate.record()
            && let Some(record) = verdict.record(before, &self.site.host)
        {
            self.site.context.store.write_record(&record)?;
        }
        let checks = [vec![checksum], report.checks].concat();
        Ok(match verdict {
            Verdict::Passed(proven) => {
                let merits = Merits {
                    facts: proven.facts().clone(),
                    flaws: proven.flaws().unwrap_or_default().into(),
                    refused_cases: proven.cases().refused.clone(),
                    ..Merits::default()
                };
                self.confirm_shared_flaws(&candidate, &merits)?;
                let proof = proven.proof();
                let ordering = proven.plan().label();
                let build = Checked { proven: *proven, files, staged };
                Attempt::Passed(Passed { candidate, merits, proof, ordering, checks, build, clearance: None }.into())
            }
            Verdict::Rejected(reason) => self.rejected(candidate, reason, checks),
            Verdict::Undecided(obstacle) => Attempt::Undecided(candidate.into(), obstacle.error, checks),
        })
    }

    /// Measures the active build's flaws again if the candidate shares one. A shared flaw does not hold a candidate
    /// back, so it must be real, and not something that was recorded on a bad night.
    fn confirm_shared_flaws(&mut self, candidate: &Candidate, merits: &Merits) -> Result<()> {
        let Some(active) = self.situation.working() else { return Ok(()) };
        let is_shared = merits.flaws.iter().any(|flaw| flaw.is_among(active.flaws.as_deref().unwrap_or_default()));
        if self.situation.aim != Aim::Upgrade || !is_shared || self.fixes.has_confirmed_flaws {
            return Ok(());
        }
        self.fixes.has_confirmed_flaws = true;
        let Site { context, host, .. } = &*self.site;
        let title = candidate.title();
        context.progress.working(&format!("{title} has a flaw; asking whether the active build still has it too"));
        let goal = Goal { depth: Depth::Families, only: Some(active.plan.ordering), ..Goal::again(active, host) };
        let files = context.store.build_files(active)?;
        let verdict = evaluate::judge(&files, &goal, Role::Active(active), context.progress)?.verdict;
        if let Verdict::Undecided(obstacle) = verdict {
            return Err(obstacle.error);
        }
        if let Some(record) = verdict.record(active, host) {
            context.store.write_record(&record)?;
        }
        Ok(())
    }

    fn rejected(&mut self, candidate: Candidate, reason: RejectReason, checks: Vec<Check>) -> Attempt<Checked> {
        self.fixes.note(self.site, &candidate, &reason);
        Attempt::Rejected(candidate.into(), reason, checks)
    }

    /// Lets `select` decide what follows a failed download or an adopted build's missing folder. Any other error ends
    /// the run.
    fn out_of_reach(&self, candidate: &Candidate, error: Error) -> Result<Attempt<Checked>> {
        match &candidate.supply {
            Supply::Adopted(Provider::Path(path)) if self.situation.aim == Aim::Repair && !path.exists() => {
                Ok(Attempt::Unreachable(None))
            }
            _ if error.blame == Blame::Network => Ok(Attempt::Unreachable(Some(error))),
            _ => Err(error),
        }
    }
}
