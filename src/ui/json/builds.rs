//! Builds, candidates and checks, as several documents hold them.

use serde::Serialize;

use crate::checks::{self, Name, Status};
use crate::container;
use crate::digest::Sha256;
use crate::domain::build::{Origin, Record};
use crate::domain::evidence::Evidence;
use crate::domain::flaw;
use crate::domain::proof::Proof;
use crate::environment::Ordering;
use crate::error::Cause;
use crate::gfx::{Backend, Gfx};
use crate::label::Label;
use crate::ops::preview::{Fallback, Prospect};
use crate::ops::verify::Verification;
use crate::publisher::Tag;
use crate::store::Store;
use crate::ui;

#[derive(Clone, Serialize)]
pub struct Build {
    id: Option<String>,
    publisher: Option<String>,
    tag: Option<Tag>,
    commit: Option<String>,
    origin: Option<Origin>,
    backend: Option<Backend>,
    ordering: Option<Ordering>,
    proof: Option<Proof>,
    gfx_override: Option<Gfx>,
    path: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    image: Option<Image>,
    features: Vec<String>,
    tools: Vec<String>,
    failure: Option<String>,
    flaws: Option<Vec<Flaw>>,
}

#[derive(Clone, Serialize)]
struct Image {
    reference: String,
    id: Sha256,
    engine: String,
}

impl From<&container::Image> for Image {
    fn from(image: &container::Image) -> Self {
        Self { reference: image.reference.to_string(), id: image.id, engine: image.client().kind.to_string() }
    }
}

#[derive(Clone, Serialize)]
struct Flaw {
    case: String,
    cause: Cause,
    detail: String,
    workaround: Option<Vec<String>>,
}

#[derive(Clone, Serialize)]
pub struct Check {
    name: Name,
    status: Status,
    ordering: Option<Ordering>,
    variant: Option<String>,
    cause: Option<Cause>,
    detail: String,
    workload: Option<Label>,
    evidence: Vec<Evidence>,
}

#[derive(Clone, Serialize)]
pub struct Candidate {
    publisher: String,
    tag: Tag,
    commit: Option<String>,
    asset: String,
    backend: Backend,
    origin: Origin,
    size: Option<u64>,
    sha256: Option<Sha256>,
    reason: String,
    rejected: Option<Cause>,
    managed_rocm: Option<Fallback>,
}

impl Build {
    pub fn kept(store: &Store, record: &Record) -> Self {
        let Record { build, plan, facts, proof, failure, .. } = record.clone();
        Self {
            path: super::path(match &build.image {
                Some(image) => image.server.parent().unwrap_or(&image.server).into(),
                None => store.tools(&build),
            }),
            image: build.image.as_ref().map(Into::into),
            id: Some(build.id),
            publisher: Some(build.publisher),
            tag: Some(build.tag),
            commit: build.commit,
            origin: Some(build.origin),
            backend: Some(plan.backend),
            ordering: Some(plan.ordering),
            proof: Some(proof),
            gfx_override: plan.gfx_override,
            features: facts.features,
            tools: facts.tools,
            failure: failure.map(|failure| failure.detail),
            flaws: record.flaws.as_deref().map(flaws),
        }
    }

    /// A build that is not in the store.
    pub fn foreign(verification: &Verification) -> Self {
        let proven = verification.report.proven.as_ref();
        let facts = proven.map(|proven| proven.facts().clone()).unwrap_or_default();
        Self {
            id: None,
            publisher: None,
            tag: verification.tag.clone().or(facts.number.map(|number| Tag::of_build(Some(number)))),
            commit: facts.commit,
            origin: None,
            backend: verification.backend,
            ordering: proven.map(|proven| proven.plan().ordering),
            proof: proven.map(|proven| proven.proof()),
            gfx_override: proven.and_then(|proven| proven.plan().gfx_override),
            path: super::path(&verification.path),
            image: verification.image.as_ref().map(Into::into),
            features: facts.features,
            tools: facts.tools,
            failure: None,
            flaws: proven.and_then(|proven| proven.flaws()).map(flaws),
        }
    }
}

fn flaws(flaws: &[flaw::Flaw]) -> Vec<Flaw> {
    flaws
        .iter()
        .cloned()
        .map(|flaw::Flaw { case, cause, detail, workaround }| Flaw { case, cause, detail, workaround })
        .collect()
}

impl From<&checks::Check> for Check {
    fn from(check: &checks::Check) -> Self {
        let checks::Check { name, status, ordering, variant, cause, workload, evidence, .. } = check.clone();
        Self { name, status, ordering, variant, cause, detail: ui::checks::detail(check), workload, evidence }
    }
}

impl From<&Prospect> for Candidate {
    fn from(prospect: &Prospect) -> Self {
        let Prospect { publisher, tag, commit, asset, backend, origin, size, sha256, rejected, managed_rocm, .. } =
            prospect.clone();
        let reason = ui::builds::reason(prospect);
        Self { publisher, tag, commit, asset, backend, origin, size, sha256, reason, rejected, managed_rocm }
    }
}
