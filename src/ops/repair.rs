//! Re-proves the active build, and mends it by the cheapest step that works.

use super::Session;
use super::draft::Draft;
use super::verify;
use crate::build::{Origin, Record};
use crate::cause::Cause;
use crate::checks::{Check, Layout, Name, Status};
use crate::choices::Provider;
use crate::error::Result;
use crate::select;

impl Session<'_> {
    /// Returns whether a working build is active afterwards.
    pub(super) fn repair(&mut self, rehashes: bool) -> Result<bool> {
        // With the GPU out of this user's reach no build can pass, and none is to blame.
        select::backends(&self.host, &self.choices)?;
        let store = self.context.store;
        let active = match store.active() {
            Err(error) if ![Cause::DAMAGED_RECEIPT, Cause::NOT_INSTALLED].contains(&error.cause) => return Err(error),
            Err(error) => {
                self.tell(error.message);
                self.damaged.extend(store.active_id());
                None
            }
            Ok(active) => Some(active),
        };
        if let Some(active) = &active
            && self.keep(active, rehashes)?
        {
            return Ok(true);
        }
        let is_damaged = active.as_ref().is_some_and(|active| self.damaged.contains(&active.build.id));
        let is_mended =
            (is_damaged && self.copy_afresh(active.as_ref())?) || self.use_another_kept()? || self.start_over()?;
        if is_mended {
            self.tell(format!("build {} is now active", store.active_id().unwrap_or_default()));
        }
        Ok(is_mended)
    }

    /// Whether the active build works as it is, or under another ordering.
    fn keep(&mut self, active: &Record, rehashes: bool) -> Result<bool> {
        let (store, id) = (self.context.store, &active.build.id);
        self.context.progress.step(&format!("checking the active build {id}"));
        if store.mend_receipt(&self.lock, id)? {
            self.outcome.changed = true;
            self.tell("its receipt was damaged, and has been restored from the spare".into());
        }
        let layout = Layout::inside(&store.files(id));
        let unhashed = Check::new(Name::Checksum, Status::Skipped, "`update --verify` rehashes the files");
        // A failed proof is blamed on the build only once its files are known to be whole.
        let quick = layout
            .as_ref()
            .ok()
            .filter(|_| !rehashes)
            .map(|layout| verify::prove_kept(layout, active, &self.host, &self.choices, self.context.progress))
            .transpose()?;
        let proven = match quick.and_then(|report| Some((report.proven?, report.checks))) {
            Some((proven, checks)) => {
                self.outcome.checks = [vec![unhashed], checks].concat();
                proven
            }
            None => {
                let checksum = verify::rehash(store, id)?;
                if checksum.blocks() {
                    self.tell(format!("its files are damaged: {}", checksum.detail));
                    self.damaged.push(id.clone());
                    self.outcome.checks = vec![checksum];
                    return Ok(false);
                }
                let Some(proven) = self.prove(&Draft::of_kept(active), &layout?, Some(&active.plan), checksum)? else {
                    self.outcome.repairs.extend(
                        self.outcome
                            .rejected
                            .last()
                            .map(|rejection| format!("it no longer works: {}", rejection.detail)),
                    );
                    return Ok(false);
                };
                proven
            }
        };
        if proven.plan().label() != active.plan.label() {
            self.tell(format!(
                "it no longer works with the {} libraries, and now uses the {} ones",
                active.plan.label(),
                proven.plan().label()
            ));
        }
        let broken = store.broken_launchers(&active.facts.tools)?;
        if !broken.is_empty() {
            self.tell(format!("restored the launcher of {}", crate::text::first_few(&broken, ", ")));
        }
        self.activate(id, &proven)
    }

    /// Puts a fresh copy beside the damaged one, which a running server may still be using.
    fn copy_afresh(&mut self, damaged: Option<&Record>) -> Result<bool> {
        let Some(Record { build, plan, .. }) = damaged else { return Ok(false) };
        let copied = match (build.origin, &build.asset, &build.choices.from) {
            (Origin::Prebuilt, Some(asset), _) => {
                self.try_prebuilt(asset, plan.backend).map(|verdict| verdict.is_installed)
            }
            (Origin::Adopted, _, Some(Provider::Path(path))) if path.exists() => self.adopt(path),
            _ => Ok(false),
        };
        match copied {
            Err(error) if error.cause == Cause::NETWORK => self.note_trouble(&build.publisher, error),
            copied => return copied,
        }
        Ok(false)
    }

    fn use_another_kept(&mut self) -> Result<bool> {
        let mut kept = self.context.store.kept();
        kept.sort_by_key(|record| std::cmp::Reverse(record.plan.backend));
        for record in kept {
            if self.suits(&record) && self.reuse(&record)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn start_over(&mut self) -> Result<bool> {
        if matches!(self.choices.from, Some(Provider::Path(_))) { Ok(false) } else { self.climb(&[], false) }
    }

    fn tell(&mut self, repair: String) {
        self.context.progress.step(&repair);
        self.outcome.repairs.push(repair);
    }
}
