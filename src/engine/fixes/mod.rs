//! Fixes the machine for a rejected build, by installing system packages or a managed ROCm.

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
    /// The steps that would have let a better build work. They are shown only if no such build did.
    pub remedies: Vec<Hint>,
    /// The cause to report if those steps install packages or a toolchain.
    pub needs_user: Option<Cause>,
    /// The archives that a later run will want again.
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
            if site.context.catalog.mirror().is_some() {
                self.remedies.push(Hint::RefreshMirror);
            }
            if site.choices.locked.is_some() {
                self.remedies.push(Hint::RewriteLock);
            }
        }
        if !reason.missing.is_empty() {
            // Once the packages are there, the next run can try again without downloading.
            self.wanted_downloads.extend(candidate.identity);
        }
    }

    pub fn offer_packages(&mut self, site: &mut Site, reason: &RejectReason) -> crate::error::Result<Fixed> {
        if self.is_off { Ok(Fixed::No) } else { packages::offer(self, site, reason) }
    }
}
