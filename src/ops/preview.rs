//! What `install` or `update` would try, without downloading or changing anything.

use serde::Serialize;

use super::offers::{Mark, Offers};
use crate::build::{Origin, Record};
use crate::cause::Cause;
use crate::choices::{Choices, SourceChoice};
use crate::error::{Error, Result};
use crate::gfx::Backend;
use crate::host::Host;
use crate::process::Scratch;
use crate::publisher::{Catalog, Tag};
use crate::select::{self, Rung};
use crate::store::Store;

#[derive(Serialize)]
pub struct Prospect {
    pub publisher: String,
    pub tag: Tag,
    pub commit: Option<String>,
    pub asset: String,
    pub backend: Backend,
    pub origin: Origin,
    pub size: Option<u64>,
    pub sha256: Option<crate::digest::Sha256>,
    pub reason: String,
    /// Why it did not pass when it was last tried here.
    pub rejected: Option<Cause>,
}

pub struct Previewer<'a> {
    pub store: &'a Store,
    pub catalog: &'a Catalog,
    pub host: &'a Host,
    pub choices: &'a Choices,
}

impl Previewer<'_> {
    /// Every candidate in the ladder's order, and why some publishers offer none.
    pub fn ladder(&self) -> Result<(Vec<Prospect>, Vec<Error>)> {
        let (mut prospects, mut troubles) = (Vec::new(), Vec::<Error>::new());
        let conda_cache = Scratch::new()?;
        for rung in select::rungs(self.host, self.choices)? {
            for offer in self.offers(rung, &[], &conda_cache)? {
                match offer {
                    Ok(prospect) => prospects.push(prospect),
                    Err((_, error)) if troubles.iter().all(|known| known.message != error.message) => {
                        troubles.push(error)
                    }
                    Err(_) => {}
                }
            }
        }
        Ok((prospects, troubles))
    }

    /// The first step up from `active` that has not been rejected here.
    pub fn upgrade(&self, active: &Record) -> Result<Option<Prospect>> {
        if self.choices.is_fixed() {
            return Ok(None);
        }
        let (marks, conda_cache) = (super::marks(self.store, active)?, Scratch::new()?);
        let is_step_up = |rung: &Rung| match rung {
            Rung::Prebuilt(backend) => *backend >= active.plan.backend,
            Rung::Source(_) => active.build.origin == Origin::Source,
        };
        let mut unchecked = None;
        for rung in select::rungs(self.host, self.choices)?.into_iter().filter(is_step_up) {
            for offer in self.offers(rung, &marks, &conda_cache)? {
                match offer {
                    Ok(prospect) if prospect.rejected.is_none() => return Ok(Some(prospect)),
                    Err((publisher, error)) if error.cause == Cause::NETWORK && publisher == active.build.publisher => {
                        unchecked = Some(error)
                    }
                    _ => {}
                }
            }
        }
        unchecked.map_or(Ok(None), Err)
    }

    fn offers(
        &self,
        rung: Rung,
        marks: &[Mark],
        conda_cache: &Scratch,
    ) -> Result<impl Iterator<Item = Result<Prospect, (&'static str, Error)>>> {
        let rejections = self.store.state()?.rejections;
        let is_published = !matches!(self.choices.source, SourceChoice::Git { .. });
        let offers = Offers::new(self.catalog, self.host, self.choices, rung, marks, Some(conda_cache.path().into()));
        Ok(is_published.then_some(offers).into_iter().flatten().map(move |offer| {
            let candidate = offer.map_err(|trouble| (trouble.publisher, trouble.error))?;
            let asset = candidate.asset;
            let is_fallback = matches!(rung, Rung::Source(_)) && self.choices.source == SourceChoice::Fallback;
            Ok(Prospect {
                backend: rung.backend(),
                origin: if matches!(rung, Rung::Source(_)) { Origin::Source } else { Origin::Prebuilt },
                size: asset.size.or_else(|| self.catalog.client.size(&self.catalog.locate(&asset).ok()?)),
                reason: if is_fallback { "compiled here if no ROCm prebuilt passes".into() } else { candidate.reason },
                rejected: (rejections.iter().find(|(_, known)| known.asset == asset.name && known.tag == asset.tag))
                    .map(|(_, known)| known.cause.clone()),
                publisher: asset.publisher,
                tag: asset.tag,
                commit: asset.commit,
                asset: asset.name,
                sha256: asset.sha256,
            })
        }))
    }
}
