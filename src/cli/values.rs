//! Reads the values of flags.

use crate::checks::is_llama_tool;
use crate::domain::proof::Proof;
use crate::domain::script::Job;
use crate::environment::Ordering;
use crate::error::Cause;
use crate::gfx::Gfx;
use crate::label::Label;
use crate::manifests::publishers::{self, PUBLISHERS};
use crate::process::{Ending, Signal};
use crate::text;

pub const PROFILE: &str = "GFXUP_PROFILE";

pub fn ending(text: &str) -> Result<Ending, &'static str> {
    let by_name = || Signal::from_name(text.trim()).map(Ending::Killed);
    text.trim()
        .parse()
        .ok()
        .map(Ending::from_reported)
        .or_else(by_name)
        .ok_or("expected a number such as 139 or -11, or a signal's name")
}

/// One target, or those of a family.
#[derive(Clone)]
pub struct Targets(Vec<Gfx>);

pub fn targets(text: &str) -> Result<Targets, String> {
    let families = || text::list(PUBLISHERS.families.keys());
    Some(Targets(publishers::members(text.trim())))
        .filter(|found| !found.0.is_empty())
        .ok_or_else(|| format!("expected a target such as gfx1201, or one of the families {}", families()))
}

/// Sorted, and each once.
pub fn all_targets(named: &[Targets]) -> Vec<Gfx> {
    named.iter().flat_map(|targets| targets.0.clone()).collect::<std::collections::BTreeSet<_>>().into_iter().collect()
}

pub fn count(text: &str) -> Result<std::num::NonZeroUsize, &'static str> {
    text.trim().parse().map_err(|_| "expected a whole number from 1 up")
}

pub fn feature(text: &str) -> Result<String, &'static str> {
    let name = text.trim().to_ascii_lowercase();
    let is_known = ["mtp", "rpc", crate::domain::facts::TLS, crate::domain::proof::AGREEMENT].contains(&name.as_str())
        || (is_llama_tool(&name) && text::is_plain_name(&name));
    is_known.then_some(name).ok_or("expected `mtp`, `rpc`, `tls`, `agreement` or a tool such as `llama-bench`")
}

pub fn proof(text: &str) -> Result<Proof, &'static str> {
    serde_json::from_value(text.trim().to_ascii_lowercase().into())
        .map_err(|_| "expected `static`, `start` or `inference`")
}

pub fn glibc(text: &str) -> Result<String, &'static str> {
    match text.trim().split('.').map(str::parse).collect::<Result<Vec<u16>, _>>().as_deref() {
        Ok([2, _] | [2, _, _]) => Ok(text.trim().into()),
        _ => Err("expected a version such as 2.35"),
    }
}

pub fn worker(text: &str) -> Result<String, &'static str> {
    let is_host = |host: &str| {
        !host.is_empty()
            && !host.starts_with('-')
            && host.chars().all(|c| c.is_ascii_alphanumeric() || ".-_:[]".contains(c))
    };
    match text.trim().rsplit_once(':') {
        Some((host, port)) if is_host(host) && port.parse::<std::num::NonZeroU16>().is_ok() => Ok(text.trim().into()),
        _ => Err("expected HOST:PORT, such as 10.0.0.2:50052"),
    }
}

pub fn hold(text: &str) -> Result<Cause, String> {
    let acceptable = || Cause::HOLDS.into_iter().chain([Cause::UNTRIED]);
    let known = acceptable().find(|cause| cause.to_string().eq_ignore_ascii_case(text.trim()));
    known.ok_or_else(|| format!("expected one of {}", text::list(acceptable())))
}

pub fn rocm(text: &str) -> Result<semver::Version, &'static str> {
    let text = text.trim().trim_start_matches(['v', 'V']);
    let version = text.parse().or_else(|_| format!("{text}.0").parse()).ok();
    version.filter(|version: &semver::Version| version.build.is_empty()).ok_or("expected a version such as 10.1.0")
}

/// An empty variable is as good as none.
pub fn profile(text: &str) -> Result<Label, String> {
    if text.is_empty() && std::env::var_os(PROFILE).is_some_and(|name| name.is_empty()) { "default" } else { text }
        .parse()
}

/// A time of day, or any of systemd's calendar expressions that recurs.
pub fn calendar(text: &str) -> Result<String, &'static str> {
    let text = text.trim();
    let parts = text.split_once(':').and_then(|(hour, minute)| hour.parse::<u8>().ok().zip(minute.parse::<u8>().ok()));
    if let Some((hour, minute)) = parts.filter(|(hour, minute)| *hour < 24 && *minute < 60) {
        return Ok(format!("{hour:02}:{minute:02}"));
    }
    let is_plain = text.chars().all(|c| c.is_ascii_alphanumeric() || " *:,./~_+-".contains(c));
    if is_plain && crate::systemd::calendar::longest_gap(text).is_some() {
        return Ok(text.into());
    }
    Err("expected a time of day such as 04:30, or a systemd calendar that recurs, such as \"Sun 04:00\"")
}

pub fn job(text: &str) -> Result<Job, &'static str> {
    let count = |part: &str| part.trim().parse().ok().filter(|count| (2..=1 << 20).contains(count));
    let job = text
        .split_once(',')
        .and_then(|(prompt, generated)| Some(Job { prompt: count(prompt)?, generated: count(generated)? }));
    job.ok_or("expected two numbers of tokens from 2 to 1048576, such as 2048,256")
}

pub fn percent(text: &str) -> Result<u8, &'static str> {
    text.trim()
        .trim_end_matches('%')
        .parse()
        .ok()
        .filter(|percent| *percent <= 100)
        .ok_or("expected a whole number from 0 to 100")
}

pub fn ordering(text: &str) -> Result<Ordering, &'static str> {
    let all = [Ordering::Bundled, Ordering::System, Ordering::Managed];
    all.into_iter()
        .find(|known| known.to_string().eq_ignore_ascii_case(text.trim()))
        .ok_or("expected `bundled`, `system` or `managed`")
}
