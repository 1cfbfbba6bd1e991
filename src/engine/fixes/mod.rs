//! What can be done for a rejected build, other than to try another: system packages, and a managed ROCm.

mod packages;
mod rocm;

use super::context::Site;
use crate::digest::Sha256;
use crate::domain::candidate::Candidate;
use crate::error::{Cause, Hint};
use crate::evaluate::RejectReason;

#[derive(PartialEq, Eq)]
pub enum Fixed {
    Yes,
    No,
}

#[derive(Default)]
pub struct Fixes {
    /// Whether this run may only judge builds as they are.
    pub is_off: bool,
    /// Steps that would have let a better rung work. They matter only if no such rung did.
    pub remedies: Vec<Hint>,
    /// Set when those are packages or a toolchain.
    pub needs_user: Option<Cause>,
    /// Archives that a later run will want again.
    pub wanted_downloads: Vec<Sha256>,
    /// Each of these is done at most once in a run.
    pub has_confirmed_flaws: bool,
    has_rehashed_rocm: bool,
    has_sought_rocm: bool,
}

impl Fixes {
    /// Notes what the user could do about a rejection.
    pub fn note(&mut self, site: &Site, candidate: &Candidate, reason: &RejectReason) {
        self.remedies.extend(reason.hints.iter().cloned());
        if reason.is_suppliers_fault() {
            self.remedies.extend(site.context.catalog.mirror().map(|_| Hint::RefreshMirror));
            self.remedies.extend(site.choices.locked.as_ref().map(|_| Hint::RewriteLock));
        }
        // Once the packages are there, the next run can try again without downloading.
        self.wanted_downloads.extend(candidate.identity.filter(|_| !reason.missing.is_empty()));
    }

    pub fn offer_packages(&mut self, site: &mut Site, reason: &RejectReason) -> crate::error::Result<Fixed> {
        if self.is_off { Ok(Fixed::No) } else { packages::offer(self, site, reason) }
    }
}
