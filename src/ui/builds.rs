//! Builds and candidates, in words.

use super::Page;
use super::page::word;
use crate::domain::build::{Origin, Record};
use crate::domain::candidate::{Offer, Rank};
use crate::domain::flaw::Flaw;
use crate::domain::proof::Proof;
use crate::error::Cause;
use crate::gfx::Backend;
use crate::manifests::agreement::AGREEMENT;
use crate::manifests::guards::Guard;
use crate::ops::preview::Prospect;
use crate::publisher::{Asset, Tag, Wheel};
use crate::text;

/// Who is affected, and what to do.
pub fn flaw(flaw: &Flaw) -> String {
    let who = AGREEMENT.affected_by(&flaw.case).unwrap_or("some models".into());
    let effect = if flaw.cause == Cause::GARBAGE_OUTPUT { "give wrong text" } else { "crash" };
    let step = flaw
        .workaround
        .as_ref()
        .map_or("no flag was found that avoids it".into(), |words| format!("add `{}`", words.join(" ")));
    format!("{who} {effect} with this build; {step}")
}

pub fn flaws(page: &mut Page, flaws: &[Flaw]) {
    page.table(flaws.iter().map(|one| vec!["flaw".into(), flaw(one)]));
}

/// Such as `llama.cpp b10069 (ROCm)`.
pub fn title(Record { build, plan, .. }: &Record) -> String {
    let name =
        if build.tag == Tag::of_build(None) { "your own llama.cpp".into() } else { format!("llama.cpp {}", build.tag) };
    let origin = match build.origin {
        Origin::Source => ", compiled here",
        Origin::Image => " image",
        Origin::Prebuilt | Origin::Adopted => "",
    };
    format!("{name} ({}{origin})", plan.backend.device_prefix())
}

/// The same for a build that is known only by its id, which is its tag, its backend and a hash.
pub fn of_id(id: &str) -> String {
    let title = |backend: Backend| {
        Some(format!("llama.cpp {} ({})", id.rsplit_once(&format!("-{backend}-"))?.0, backend.device_prefix()))
    };
    [Backend::Rocm, Backend::Vulkan, Backend::Cpu].into_iter().find_map(title).unwrap_or(id.into())
}

/// Such as `llama.cpp b10069 (unsloth, rocm, bundled libraries)`.
pub fn full_title(record: &Record) -> String {
    let build = &record.build;
    let plan = &record.plan;
    let origin = if build.origin == Origin::Source { " source" } else { "" };
    let libraries =
        if plan.backend == Backend::Rocm { format!(", {} libraries", plan.ordering) } else { String::new() };
    let substitute = plan.gfx_override.map(|gfx| format!(", as {gfx}")).unwrap_or_default();
    format!("llama.cpp {} ({}{origin}, {}{libraries}{substitute})", build.tag, build.publisher, plan.backend)
}

pub fn proof(proof: Proof, backend: Backend) -> &'static str {
    match (proof, backend) {
        (Proof::Inference, Backend::Cpu) => "it generated the right tokens on this machine's CPU",
        (Proof::Inference, _) => "it generated the right tokens on this machine's GPU",
        (Proof::Start, _) => "it starts, but has not generated here (proof: start)",
        (Proof::Static, _) => "its files pass, but it has not been run (proof: static)",
    }
}

/// Why a candidate stands where it does on the ladder.
pub fn reason(prospect: &Prospect) -> String {
    let Some(Offer { rank, substitute }) = prospect.offer else { return "kept from when it was active".into() };
    let fit = match (substitute, prospect.origin, prospect.backend) {
        (Some(gfx), ..) => format!("has only {gfx} code, which needs HSA_OVERRIDE_GFX_VERSION={}", gfx.as_override()),
        (None, Origin::Source, _) => "its source build".into(),
        (None, _, Backend::Rocm) => format!("built for {}", text::list(&prospect.targets)),
        (None, _, backend) => format!("its {backend} build"),
    };
    match rank {
        Rank::Newest => format!("the newest release of {}; {fit}", prospect.publisher),
        Rank::Earlier => format!("an earlier release of {}; {fit}", prospect.publisher),
        Rank::Named => format!("the named release of {}; {fit}", prospect.publisher),
        Rank::Locked => format!("locked; {fit}"),
        Rank::SourceFallback => "compiled here if no ROCm prebuilt passes".into(),
        Rank::Conda => "the last resort, through the conda client on PATH".into(),
    }
}

pub fn prospects(page: &mut Page, prospects: &[Prospect]) {
    for (index, prospect) in prospects.iter().enumerate() {
        let size = prospect.size.map_or("size unknown".into(), text::size);
        page.heading(format!(
            "{}. {} {} ({} {}, {size})",
            index + 1,
            prospect.publisher,
            prospect.tag,
            prospect.backend,
            word(prospect.origin)
        ));
        let mut rows = vec![vec!["file".into(), prospect.asset.clone()], vec!["why".into(), reason(prospect)]];
        rows.extend(prospect.managed_rocm.iter().map(|rocm| {
            let size = rocm.size.map_or("size unknown".into(), text::size);
            vec!["rocm".into(), format!("if no ROCm that is here works with it, {} is fetched ({size})", rocm.version)]
        }));
        rows.extend(
            prospect.rejected.iter().map(|cause| vec!["note".into(), format!("it was rejected here before ({cause})")]),
        );
        rows.extend(
            prospect
                .sha256
                .is_none()
                .then(|| vec!["note".into(), "it has no published SHA-256, so it will be refused".into()]),
        );
        page.table(rows);
    }
}

pub fn assets(page: &mut Page, assets: &[Asset], wheels: &[Wheel]) {
    let builds = assets.iter().map(|asset| {
        vec![asset.publisher.clone(), asset.tag.to_string(), format!("{} {}", asset.kind, text::list(&asset.targets))]
    });
    let runtimes = wheels.chunk_by(|a, b| a.version == b.version).map(|set| {
        vec![
            "AMD".into(),
            set[0].version.to_string(),
            format!("runtime {}", text::list(set.iter().filter_map(Wheel::target))),
        ]
    });
    page.table(builds.chain(runtimes));
}

/// The day of an RFC 3339 time.
pub fn day(time: Option<&str>) -> String {
    time.unwrap_or_default().chars().take(10).collect()
}

pub fn flaw_met(met: &Flaw) -> String {
    format!("this build has a flaw that this line may meet: {}", flaw(met))
}

/// For a line that no launcher starts.
pub fn guard_unapplied(guard: &Guard) -> String {
    match &guard.add[..] {
        [] => guard.message.clone(),
        words => format!("it needs `{}`, which a launcher cannot add for it ({})", words.join(" "), guard.message),
    }
}
