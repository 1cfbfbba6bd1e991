//! `releases`, and what a tag or a build number stands for.

use serde::Serialize;

use crate::domain::build::Record;
use crate::domain::candidate::{Candidate, Expiry};
use crate::domain::choices::Choices;
use crate::engine::{Context, situation};
use crate::error::{Error, Result};
use crate::gfx::Backend;
use crate::host::Host;
use crate::progress::Progress;
use crate::publisher::{self, Asset, Catalog, Kind, Offers, Tag};
use crate::select::{self, Aim};
use crate::store::Store;

#[derive(Serialize)]
pub struct Release {
    pub publisher: String,
    pub tag: Tag,
    pub date: Option<String>,
    pub backend: Backend,
    pub size: Option<u64>,
    pub state: Option<ReleaseState>,
    /// Whether one that is `rejected` works here, and was only held back.
    pub held: bool,
    #[serde(skip)]
    number: Option<u64>,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum ReleaseState {
    Active,
    Kept,
    Rejected,
}

/// The newest `limit` builds that suit this host, and why some publishers' could not all be listed.
pub fn list(context: &Context, host: &Host, choices: &Choices, limit: usize) -> Result<(Vec<Release>, Vec<Error>)> {
    let backends = situation::backends(host, choices)?;
    let situation = context.situation(host, choices, Aim::Upgrade)?;
    let catalog = context.catalog;
    let (mut rows, mut troubles) = (Vec::new(), Vec::<Error>::new());
    for publisher in asked(catalog, choices) {
        let before = rows.len();
        let mut barren = 0;
        for release in catalog.history(publisher) {
            let listed = release.and_then(|release| Ok((release.assets(catalog, publisher)?, release)));
            let Ok((assets, release)) = listed.map_err(|error| troubles.push(error)) else { continue };
            let fitting: Vec<_> = backends.iter().filter_map(|backend| situation.fitting(&assets, *backend)).collect();
            barren = if fitting.is_empty() { barren + 1 } else { 0 };
            rows.extend(fitting.iter().map(|candidate| Release {
                publisher: publisher.into(),
                tag: release.tag.clone(),
                date: release.date(),
                backend: candidate.backend,
                size: candidate.asset().and_then(|asset| asset.size),
                number: candidate.asset().and_then(Asset::upstream_number),
                state: state(&situation, candidate),
                held: situation.verdicts_on(candidate).iter().any(|verdict| {
                    verdict.keeps_build_out()
                        && (verdict.workload.is_some() || [Expiry::Hold, Expiry::Outdone].contains(&verdict.expiry))
                }),
            }));
            if rows.len() - before >= limit || (barren >= MOST_BARREN && !catalog.is_partial()) {
                break;
            }
        }
    }
    // A mirror has no dates, and a publisher whose API is out of reach has none either.
    let has_dates = rows.iter().all(|row| row.date.is_some());
    rows.sort_by_key(|row| std::cmp::Reverse((row.date.clone().filter(|_| has_dates), row.number)));
    rows.truncate(limit);
    troubles.dedup_by(|a, b| a.problem == b.problem);
    Ok((rows, troubles))
}

/// After this many releases with nothing for this host, older ones are not worth a request.
const MOST_BARREN: usize = 60;

fn state(situation: &select::Situation, candidate: &Candidate) -> Option<ReleaseState> {
    let is_it =
        |record: &Record| Some(record.build.identity) == candidate.identity && record.plan.backend == candidate.backend;
    match () {
        () if situation.active.as_ref().is_some_and(is_it) => Some(ReleaseState::Active),
        () if situation.on_disk().any(is_it) => Some(ReleaseState::Kept),
        () => situation.was_passed_over(candidate).then_some(ReleaseState::Rejected),
    }
}

/// The publishers on GitHub or in the mirror that the choices allow.
pub fn asked<'a>(catalog: &'a Catalog, choices: &'a Choices) -> Vec<&'a str> {
    let mut names = choices.publisher().map_or_else(|| catalog.publishers(), |named| vec![named]);
    names.retain(|name| *name != publisher::conda::name());
    names
}

/// An exact tag wins, then the newest release of that build number or version. What cannot be looked up is left to the ladder.
pub fn resolve_tag(store: &Store, catalog: &Catalog, choices: &Choices, progress: &dyn Progress) -> Option<Tag> {
    let tag = choices.tag.clone()?;
    let number = tag.number().filter(|number| tag == Tag::of_build(Some(*number)));
    if choices.image().is_some() || (number.is_none() && !tag.as_str().starts_with('v')) {
        return Some(tag);
    }
    let has_build = |name: &&str| {
        let is_wanted = |asset: &Asset| choices.backend.is_none_or(|backend| asset.kind == Kind::Prebuilt(backend));
        catalog.assets(name, &tag).is_ok_and(|assets| assets.iter().any(is_wanted))
    };
    let publishers = asked(catalog, choices);
    if publishers.iter().any(has_build) {
        return Some(tag);
    }
    let meant = |name: &&str| {
        let found = number.map_or_else(|| catalog.versioned(name, &tag), |number| catalog.numbered(name, number));
        found.inspect_err(|error| progress.detail(&error.to_string())).ok()?
    };
    let kept = || {
        let builds = store.kept().ok()?.into_iter().map(|record| record.build);
        builds
            .filter(|build| choices.allows_publisher(&build.publisher))
            .map(|build| build.tag)
            .find(|own| number.is_some() && own.number() == number)
    };
    publishers.iter().find_map(meant).or_else(kept).or(Some(tag))
}
