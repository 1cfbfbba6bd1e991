//! Builds and candidates, in words and in JSON.

use serde_json::{Value, json};

use super::Page;
use super::page::word;
use crate::build::{Origin, Record};
use crate::checks::{Flaw, Proof};
use crate::gfx::Backend;
use crate::ops::preview::Prospect;
use crate::publisher::{Asset, Row, Wheel, WheelRow};
use crate::store::Store;
use crate::text;

pub fn json(store: &Store, record: &Record) -> Value {
    let Record { build, plan, facts, proof, .. } = record;
    json!({
        "id": build.id, "publisher": build.publisher, "tag": build.tag, "commit": build.commit, "origin": build.origin,
        "backend": plan.backend, "ordering": plan.ordering, "proof": proof, "gfx_override": plan.gfx_override,
        "path": store.tools(build).to_string_lossy(), "features": facts.features, "tools": facts.tools,
        "failure": record.failure.as_ref().map(|failure| &failure.detail), "flaws": flaws_json(record.flaws.as_deref()),
    })
}

pub fn flaws_json(flaws: Option<&[Flaw]>) -> Value {
    let row = |flaw: &Flaw| json!({"case": flaw.case, "cause": flaw.cause, "detail": flaw.detail, "workaround": flaw.workaround});
    flaws.map_or(Value::Null, |flaws| flaws.iter().map(row).collect())
}

pub fn way_round(flaw: &Flaw) -> String {
    flaw.workaround.as_ref().map_or("no workaround was found".into(), |words| format!("add `{}`", words.join(" ")))
}

pub fn flaws(page: &mut Page, flaws: &[Flaw]) {
    if !flaws.is_empty() {
        page.heading("flaws").table(flaws.iter().flat_map(|flaw| {
            [vec!["flaw".into(), format!("{}: {}", flaw.case, flaw.detail)], vec!["fix".into(), way_round(flaw)]]
        }));
    }
}

/// Such as `llama.cpp b10069 (unsloth, rocm, bundled libraries)`.
pub fn title(record: &Record) -> String {
    let (build, plan) = (&record.build, &record.plan);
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
        let mut rows = vec![vec!["file".into(), prospect.asset.clone()], vec!["why".into(), prospect.reason.clone()]];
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

pub fn wheel_rows(wheels: &[Wheel]) -> Vec<WheelRow> {
    wheels.iter().cloned().map(WheelRow::from).collect()
}

pub fn rows(assets: &[Asset]) -> Vec<Row> {
    assets.iter().cloned().map(Row::from).collect()
}

/// The day of an RFC 3339 time.
pub fn day(time: Option<&str>) -> String {
    time.unwrap_or_default().chars().take(10).collect()
}

/// `object` with the fields of `more` laid over it.
pub fn merged(mut object: Value, more: &Value) -> Value {
    for (key, value) in more.as_object().into_iter().flatten() {
        object[key] = value.clone();
    }
    object
}
