//! Compares a build with a workload's reference, and works out how the workload stands afterwards.
//!
//! - The candidate runs in a paired trial with the reference build.
//! - If that build is gone or fails twice, the active build takes its place, provided that it matches the baseline.
//! - With no build to run, only the baseline's answers are compared.

use super::contender::{Contender, Doubt, NotPassed, Tried};
use super::pairs::{PairedTrial, PassedTrial};
use super::rule::Terms;
use super::{baseline, differences};
use crate::domain::baseline::Baseline;
use crate::domain::evidence::Evidence;
use crate::domain::standing::{Reference, Standing, Usual};
use crate::domain::waivers::Waivers;
use crate::retry::retry;
use crate::trial::subject::{Request, Subject};

pub struct AgainstReference<'a> {
    pub candidate: Contender<'a>,
    /// A copy of the workload's reference, to which the reference's speeds are added whatever the verdict.
    pub reference: Reference,
    pub baseline: Baseline,
    pub waivers: &'a Waivers,
    pub has_failed_before: bool,
}

impl AgainstReference<'_> {
    /// Tries the candidate. `kept` is the reference's own build and `active` is the active one, each only if it may be
    /// run.
    pub fn run(&mut self, kept: Option<&dyn Subject>, active: Option<&dyn Subject>) -> Tried<(PassedTrial, Standing)> {
        let Some(successor) = active.filter(|active| active.build() != self.reference.build) else {
            return self.pair_with(active.or(kept));
        };
        if kept.is_some() {
            // One failure is not enough to give up a reference, since that lowers the bar.
            let result = retry(2, || self.pair_with(kept), has_reference_failed);
            if !has_reference_failed(&result) {
                return result;
            }
        }
        self.hand_over_to(successor)?;
        self.pair_with(Some(successor))
    }

    /// The active build takes the place of a reference that is gone or broken, once it has matched the baseline.
    fn hand_over_to(&mut self, active: &dyn Subject) -> Tried<()> {
        let contender = Contender { build: active, ..self.candidate };
        let waivers = Waivers::for_changed_host(&[]);
        let terms = Terms { waivers, has_failed_before: false, ..self.terms(contender, None, &self.baseline) };
        match PairedTrial::new(contender, None, terms).run(&Request::for_baseline(&self.baseline)) {
            Ok(passed) => {
                // On a crowded GPU the active build does no better than the reference, which is then not to blame.
                if let Some(loss) = differences::lost_much_offload(self.baseline.footprint, passed.run.footprint) {
                    return Err(NotPassed::untried(loss.and(Evidence::OfReference)));
                }
                self.reference.usual = Usual::default();
                self.promote(contender, &passed);
                Ok(())
            }
            Err(NotPassed::Held(why) | NotPassed::Undecided(_, why)) => {
                Err(NotPassed::untried(why.and(Evidence::OfReference)))
            }
            Err(error) => Err(error),
        }
    }

    fn pair_with(&mut self, reference: Option<&dyn Subject>) -> Tried<(PassedTrial, Standing)> {
        let mut passed = self.pair_on(reference, &self.baseline.clone(), None)?;
        let mut baseline = self.baseline.clone();
        if reference.is_none()
            && let Some(loss) = differences::lost_much_offload(baseline.footprint, passed.run.footprint)
            && let crowded_out @ NotPassed::Undecided(..) = self.candidate.blame_alone(loss)
        {
            return Err(crowded_out);
        }
        if !passed.run.too_long.is_empty() {
            // The owner has accepted less context. The answers must still be compared, on questions that fit in it.
            let context = Some(passed.run.footprint.context);
            let Some(build) = reference else {
                let (standing, _) = baseline::take(self.candidate)?;
                return Ok((passed, standing));
            };
            baseline = match baseline::measure(Contender { build, ..self.candidate }, context) {
                Err(NotPassed::Held(why)) => return Err(NotPassed::untried(why.and(Evidence::OfReference))),
                shorter => shorter?.baseline,
            };
            passed = self.pair_on(reference, &baseline, context)?;
        }

        // The workload's own reference changes only once the candidate is active, so a copy is changed here.
        let mut after = Self { reference: self.reference.clone(), baseline, ..*self };
        if passed.becomes_reference {
            after.promote(self.candidate, &passed);
        }
        after.baseline.interface = self.candidate.build.interface(self.candidate.workload)?;
        let standing = baseline::standing_after(self.candidate, &passed.run, after.into_reference());
        Ok((passed, standing))
    }

    fn pair_on(
        &mut self,
        build: Option<&dyn Subject>,
        baseline: &Baseline,
        max_context: Option<usize>,
    ) -> Tried<PassedTrial> {
        let reference = build.map(|build| Contender { build, ..self.candidate });
        let request = Request { max_context, ..Request::for_baseline(baseline) };
        let mut trial = PairedTrial::new(self.candidate, reference, self.terms(self.candidate, build, baseline));
        let result = trial.run(&request);
        if let (Some(build), Some(run)) = (build, trial.first_of_reference()) {
            self.reference.usual.add(build.setup(), run.timings.speeds());
            let most = &mut self.baseline.footprint.gpu_weights_mib;
            *most = most.max(run.footprint.gpu_weights_mib);
        }
        result
    }

    fn terms<'b>(&self, candidate: Contender, reference: Option<&dyn Subject>, baseline: &'b Baseline) -> Terms<'b> {
        Terms {
            baseline: Some(baseline),
            usual: reference.map(|build| self.reference.usual.speeds(build.setup())).unwrap_or_default(),
            allowance: candidate.workload.allowance(),
            is_other_backend: candidate.build.build().backend != self.reference.build.backend,
            has_failed_before: self.has_failed_before,
            waivers: self.waivers.clone(),
            may_differ: false,
            job: None,
        }
    }

    /// Makes a build that has passed into the new reference, and its answers into the new baseline.
    fn promote(&mut self, contender: Contender, passed: &PassedTrial) {
        self.baseline = Baseline {
            noise: self.baseline.noise.updated(&passed.run.answers),
            left_out: self.baseline.left_out.clone(),
            interface: self.baseline.interface.clone(),
            ..passed.run.to_baseline(self.baseline.inputs)
        };
        let setup = contender.build.setup();
        let is_like_before =
            passed.waived.is_empty() && contender.build.build().backend == self.reference.build.backend;
        if is_like_before && self.reference.usual.setup.is_some() {
            self.reference.usual.setup = Some(setup);
        } else {
            self.reference.usual = Usual::default();
            self.reference.usual.add(setup, passed.run.timings.speeds());
        }
        self.reference.build = contender.build.build();
    }

    pub fn into_reference(self) -> Reference {
        Reference { baseline: Some(self.baseline), ..self.reference }
    }
}

fn has_reference_failed<T>(result: &Tried<T>) -> bool {
    matches!(result, Err(NotPassed::Undecided(Doubt::Untried, why)) if why.evidence.contains(&Evidence::OfReference))
}
