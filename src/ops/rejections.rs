//! Why candidates were passed over, and which of those verdicts are remembered for later runs.

use super::Session;
use crate::build::Rejection;
use crate::cause::Cause;
use crate::checks::{Name, Report};
use crate::digest::Sha256;
use crate::environment::{self, Inherited};
use crate::error::{Error, Result};
use crate::hint::Hint;
use crate::host::stamp;
use crate::publisher::LOCAL;

use super::draft::Draft;

impl Session<'_> {
    /// Decides by a kept copy or an earlier verdict. `None` means that the files are needed.
    pub(super) fn settle_without_fetching(&mut self, draft: &Draft) -> Result<Option<bool>> {
        if let Some(kept) = self.kept_copy(draft)
            && self.reuse(&kept)?
        {
            return Ok(Some(true));
        }
        if self.failed.contains(&(draft.identity, draft.backend)) {
            return Ok(Some(false));
        }
        let keys = [true, false].map(|is_about_libraries| self.rejection_key(draft, is_about_libraries));
        let remembered = self.context.store.state()?.rejections.into_iter().find(|(key, _)| keys.contains(key));
        let Some((_, rejection)) = remembered.filter(|_| !self.context.retries_rejected) else { return Ok(None) };
        self.reject(Rejection {
            detail: format!("{} (found earlier; `--retry-rejected` tries again)", rejection.detail),
            ..rejection
        });
        Ok(Some(false))
    }

    pub(super) fn condemn(&mut self, draft: &Draft, report: &Report, awaits_packages: bool) -> Result<()> {
        if let Some(check) = report.undecided() {
            // No verdict on the build, and no reason to think that another gigabyte would get one.
            self.wanted_downloads.push(draft.identity);
            let (cause, message) = (
                check.cause.clone().unwrap_or(Cause::UNKNOWN),
                format!("`{}` could not be proven: {}", draft.name, check.detail),
            );
            return Err(match check.name {
                _ if cause == Cause::OUT_OF_VRAM => {
                    Error::needs_user(cause, message).hint("free some GPU memory, then try again")
                }
                Name::Features => Error::failed(cause, message).hint("drop `--require` to take it as it is"),
                _ => Error::failed(cause, message).hint("to accept it unproven, run `gfxup install --proof start`"),
            });
        }
        self.failed.push((draft.identity, draft.backend));
        let rejection = draft.rejection(report.cause(), report.detail());
        if awaits_packages {
            // The next run can try again without downloading.
            self.wanted_downloads.push(draft.identity);
            self.reject(rejection);
            return Ok(());
        }
        self.reject_for_good(draft, rejection)
    }

    /// Turns an error that is the candidate's own fault into a rejection.
    pub(super) fn unless_refused<T>(&mut self, draft: &Draft, result: Result<T>) -> Result<Option<T>> {
        let error = match result {
            Ok(value) => return Ok(Some(value)),
            Err(error) if !error.is_candidates_fault() => return Err(error),
            Err(error) => error,
        };
        self.instruct(error.hints);
        let rejection = draft.rejection(error.cause.clone(), error.message);
        // What went wrong on the way here says nothing of the published file.
        if [Cause::CHECKSUM_MISMATCH, Cause::NO_CANDIDATE, Cause::NO_CHECKSUM].contains(&error.cause) {
            self.instruct(self.context.catalog.mirror().map(|_| Hint::RefreshMirror));
            self.instruct(
                self.choices
                    .locked
                    .as_ref()
                    .map(|_| "if the lock file was edited, write it again with `gfxup lock`".into()),
            );
            self.reject(rejection);
        } else {
            self.reject_for_good(draft, rejection)?;
        }
        Ok(None)
    }

    pub(super) fn reject(&mut self, rejection: Rejection) {
        let what = if rejection.asset.is_empty() || rejection.publisher == LOCAL {
            &rejection.asset
        } else {
            rejection.tag.as_str()
        };
        self.context.progress.warn(&format!(
            "rejected {} ({}): {}",
            format!("{} {what}", rejection.publisher).trim(),
            rejection.cause,
            rejection.detail
        ));
        self.outcome.rejected.push(rejection);
    }

    fn reject_for_good(&mut self, draft: &Draft, rejection: Rejection) -> Result<()> {
        let is_about_libraries =
            [Cause::MISSING_LIBRARY, Cause::SYMBOL_MISMATCH, Cause::GLIBC_TOO_OLD, Cause::BUILD_FAILED]
                .contains(&rejection.cause);
        let key = self.rejection_key(draft, is_about_libraries);
        self.reject(rejection.clone());
        self.context.store.clear_downloads(&self.lock, &self.wanted_downloads);
        self.context.store.change_state(&self.lock, |state| state.remember(key, rejection))
    }

    /// Covers all that bore on a verdict, so that a change in any of it earns another try.
    fn rejection_key(&self, draft: &Draft, is_about_libraries: bool) -> Sha256 {
        let (goal, user) = (self.choices.goal(&self.host, draft.backend), Inherited::for_proof());
        let libraries =
            is_about_libraries.then(|| (stamp("/etc/ld.so.cache".as_ref()), user.get(environment::LIBRARY_PATH)));
        let settings =
            (user.get(environment::VULKAN_MASK), environment::VULKAN_DRIVER_CHOICE.map(|name| user.get(name)));
        let asked = format!(
            "{:?} {:?} {:?} {:?} {:?}",
            goal.backend,
            self.host.topology.select(&goal.gpus),
            goal.targets,
            goal.require,
            goal.proof
        );
        Sha256::of(format!(
            "{} {} {} {asked} {libraries:?} {settings:?}",
            env!("CARGO_PKG_VERSION"),
            draft.identity,
            self.host.fingerprint()
        ))
    }
}
