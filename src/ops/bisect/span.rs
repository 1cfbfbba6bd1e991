//! The releases of one publisher, from a good one to a bad one.

use crate::domain::bisection::{Grade, Graded, Range};
use crate::domain::choices::Choices;
use crate::engine::{Context, situation};
use crate::error::{Cause, Error, Hint, Problem, Result};
use crate::gfx::Backend;
use crate::host::Host;
use crate::ops::releases;
use crate::publisher::{Catalog, Offers, Tag};

pub struct Span {
    pub publisher: String,
    pub backend: Backend,
    pub tags: Vec<Tag>,
    /// Tags with a lower number are older than GitHub's list, and need not be releases at all.
    oldest_listed: Option<u64>,
}

pub struct Culprit {
    pub publisher: String,
    pub backend: Backend,
    pub last_good: (Tag, Option<String>),
    pub first_bad: (Tag, Option<String>),
    pub cause: Cause,
    pub detail: String,
    /// Those between the two that could not be tried.
    pub skipped: Vec<Tag>,
    pub compare_url: Option<String>,
}

impl Span {
    /// With no publisher named, that of the active build is asked first.
    pub fn find(context: &Context, host: &Host, choices: &Choices, ends: &[Tag; 2]) -> Result<Self> {
        let catalog = context.catalog;
        let active = context.store.active_if_any()?;
        let allowed = situation::backends(host, choices)?;
        let backend =
            active.as_ref().map(|active| active.plan.backend).filter(|own| allowed.contains(own)).unwrap_or(allowed[0]);
        let mut names = releases::asked(catalog, choices);
        names.sort_by_key(|name| active.as_ref().is_none_or(|active| active.build.publisher != *name));
        let mut trouble = None;
        for name in names {
            match between(catalog, name, ends) {
                Ok(Some((tags, _))) if tags.len() < 2 => {
                    return Err(Error::usage(Problem::SameEnds));
                }
                Ok(Some((tags, oldest_listed))) => {
                    return Ok(Self { publisher: name.into(), backend, tags, oldest_listed });
                }
                Ok(None) => {}
                Err(error) => _ = trouble.get_or_insert(error),
            }
        }
        let [good, bad] = ends;
        Err(trouble.unwrap_or_else(|| {
            Error::unsupplied(
                Cause::NO_CANDIDATE,
                Problem::EndsNotPublished { good: good.to_string(), bad: bad.to_string() },
            )
            .hint(Hint::ListReleases)
        }))
    }

    pub fn culprit(&self, catalog: &Catalog, range: &Range, steps: &[Graded]) -> Result<Culprit> {
        let end = |place: usize| {
            let tag = self.tags[place].clone();
            let assets = catalog.assets(&self.publisher, &self.tags[place]).unwrap_or_default();
            (tag, assets.first().and_then(|asset| catalog.commit(asset)))
        };
        let last_good = end(range.good);
        let first_bad = end(range.bad);
        let found = steps.iter().find(|step| step.tag == first_bad.0);
        let Some(Graded { grade: Grade::Bad(_, cause), detail, .. }) = found.cloned() else {
            return Err(Error::failed(Cause::UNKNOWN, Problem::NoneFoundBad));
        };
        let exists = |tag: &&Tag| {
            tag.number() >= self.oldest_listed || !catalog.assets(&self.publisher, tag).is_ok_and(|all| all.is_empty())
        };
        Ok(Culprit {
            compare_url: catalog.compare_url(&self.publisher, [&last_good, &first_bad]),
            publisher: self.publisher.clone(),
            backend: self.backend,
            skipped: self.tags[range.good + 1..range.bad].iter().filter(exists).cloned().collect(),
            last_good,
            first_bad,
            cause,
            detail,
        })
    }
}

/// The tags from one end to the other, and the number of the oldest release that was listed.
fn between(catalog: &Catalog, publisher: &str, ends: &[Tag; 2]) -> Result<Option<(Vec<Tag>, Option<u64>)>> {
    let meant = |end: &Tag| Ok::<_, Error>(catalog.versioned(publisher, end)?.unwrap_or(end.clone()));
    let ends = &[meant(&ends[0])?, meant(&ends[1])?];
    let oldest = ends.iter().map(Tag::number).min().flatten();
    let mut tags = Vec::new();
    let mut older = 0;
    let place = |tags: &[Tag], end: &Tag| {
        let is_number = *end == Tag::of_build(end.number());
        let numbered = || tags.iter().position(|tag| is_number && tag.number() == end.number());
        if end.as_str() == "latest" { Some(0) } else { tags.iter().position(|tag| tag == end).or_else(numbered) }
    };
    for release in catalog.history(publisher) {
        tags.push(release?.tag);
        older += usize::from(tags[tags.len() - 1].number().is_some_and(|number| Some(number) < oldest));
        if older > 20 {
            break;
        }
        if place(&tags[tags.len() - 1..], &ends[0]).or(place(&tags[tags.len() - 1..], &ends[1])).is_some()
            && ends.iter().all(|end| place(&tags, end).is_some())
        {
            break;
        }
    }
    let oldest_listed = tags.iter().filter_map(Tag::number).min();
    tags.extend(unlisted(catalog, publisher, ends, oldest_listed)?);
    if tags.iter().all(|tag| tag.number().is_some()) {
        tags.sort_by_key(|tag| std::cmp::Reverse(tag.number()));
    }
    // The good one may be the newer, for whoever looks for a fix.
    let span = place(&tags, &ends[0]).zip(place(&tags, &ends[1])).map(|(good, bad)| match good.cmp(&bad) {
        std::cmp::Ordering::Less => tags[good..=bad].to_vec(),
        _ => tags[bad..=good].iter().rev().cloned().collect(),
    });
    Ok(span.map(|span| (span, oldest_listed)))
}

/// What lies past the end of GitHub's list is asked for by name: the ends, and every number if tags are only numbers.
fn unlisted(catalog: &Catalog, publisher: &str, ends: &[Tag; 2], oldest_listed: Option<u64>) -> Result<Vec<Tag>> {
    let mut found = Vec::new();
    for end in ends.iter().filter(|end| end.number().is_some() && end.number() < oldest_listed) {
        if catalog.assets(publisher, end)?.is_empty() {
            return Ok(Vec::new());
        }
        found.push(end.clone());
    }
    let is_bare = catalog.spec(publisher).is_some_and(|spec| spec.has_bare_tags());
    Ok(match found.iter().filter_map(Tag::number).min().zip(oldest_listed) {
        Some((first, listed)) if is_bare => (first..listed).map(|number| Tag::of_build(Some(number))).collect(),
        _ => found,
    })
}
