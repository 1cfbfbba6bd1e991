//! `detect` and `doctor`.

use std::io::{Read, Seek, SeekFrom};
use std::path::Path;

use super::args::Doctor;
use super::{Answer, App};
use crate::diagnose::doctor::{self, Severity};
use crate::diagnose::redact::Redactor;
use crate::diagnose::tuning;
use crate::environment::Inherited;
use crate::error::{Error, Result};
use crate::host::{self, Host};
use crate::ops::{self, self_update};
use crate::store::Store;
use crate::text;
use crate::ui::{self, Page, builds, json};

/// The variables that bear on a GPU run, by their start.
const RELEVANT: [&str; 9] =
    ["HSA_", "HIP_", "ROC", "CUDA_VISIBLE", "GGML_", "GPU_", "VK_", "LD_LIBRARY_PATH", "LD_PRELOAD"];

/// What fits in an issue beside the rest of a report.
const LONGEST_ATTACHMENT: u64 = 48 << 10;

pub fn detect() -> Result<Answer> {
    let host = Store::locate().map_or_else(|_| Host::detect(), |store| store.host())?;
    let rows = ui::host::facts(&host).into_iter().map(|(label, fact)| vec![label, fact]);
    Ok(Answer::new(Page::new().table(rows).finish(), json::host::Host::from(&host)))
}

pub fn doctor(app: &App, args: &Doctor) -> Result<Answer> {
    let store = app.store()?;
    let host = store.host()?;
    let gpus = store.choices().ok().flatten().unwrap_or_default().gpus;
    let active = store.active().ok();
    let tuned = active.as_ref().map(|active| tuning::Active {
        backend: active.plan.backend,
        number: active.build.number(&active.facts),
        flags: &active.facts.flags,
    });
    let mut findings = [
        doctor::examine(&host, &gpus, &Inherited::from_process()),
        tuning::examine(&host, &gpus, &Inherited::from_process(), tuned.as_ref()),
        ops::doctor::examine(&store, &host),
        super::status::findings(app, &store),
    ]
    .concat();
    findings.sort_by_key(|finding| finding.severity);
    let mut facts = ui::host::facts(&host);
    facts.extend(active.iter().map(|active| ("build".into(), builds::full_title(active))));
    let error = (findings.first().filter(|worst| worst.severity == Severity::Fault)).map(|worst| {
        Error::failed(worst.cause.clone(), "this machine has a fault that keeps llama.cpp from working as it should")
    });

    let redactor = std::cell::LazyCell::new(|| Redactor::new(&host.root));
    if let Some(folder) = &args.save_sysroot {
        if folder.read_dir().is_ok_and(|mut entries| entries.next().is_some()) {
            return Err(Error::usage(format!("`{}` is not empty", folder.display())).hint("name a new folder"));
        }
        host::snapshot(&host, folder, &|text| redactor.redact(text))?;
        app.ui.note(&format!("saved this machine's facts in `{}`; `GFXUP_SYSROOT` replays them", folder.display()));
    }
    if args.report {
        facts.push(("gfxup".into(), self_update::VERSION.into()));
        let variables = std::env::vars_os().map(|(name, value)| format!("{}={}", name.display(), value.display()));
        let variables: Vec<_> = variables
            .filter(|line| RELEVANT.iter().any(|start| line.starts_with(start)))
            .map(|line| redactor.redact(&line))
            .collect();
        // Redacted before they are cut to length, or half a name could stay.
        facts.iter_mut().for_each(|(_, fact)| *fact = redactor.redact(fact));
        findings.iter_mut().for_each(|finding| finding.detail = redactor.redact(&finding.detail));
        let log = args.attach.as_deref().map(tail).transpose()?.map(|log| redactor.redact(&text::printable(&log)));
        let history =
            ui::status::history_for_report(&Vec::from_iter(store.history().take(5)), |line| redactor.redact(line));
        let report = ui::host::report(&facts, &findings, &variables, log.as_deref()) + &history;
        return Ok(Answer { error, ..Answer::new(report.clone(), json::host::Report { report }) });
    }
    let mut page = Page::new();
    page.heading("this machine").table(facts.into_iter().map(|(label, fact)| vec![label, fact]));
    page.heading(if findings.is_empty() { "no problem was found" } else { "findings" });
    ui::host::findings(&mut page, &findings);
    Ok(Answer {
        error,
        ..Answer::new(
            page.finish(),
            json::host::Doctor { findings: findings.iter().map(Into::into).collect(), host: (&host).into() },
        )
    })
}

/// The last whole lines of a log.
fn tail(path: &Path) -> Result<String> {
    let mut file = fs_err::File::open(super::settings::existing(path, "the log")?)?;
    let mut bytes = Vec::new();
    file.by_ref().take(2).read_to_end(&mut bytes)?;
    // The first two bytes stay, as they may be a byte-order mark, and an even offset keeps UTF-16 in step.
    let skipped = file.metadata()?.len().saturating_sub(LONGEST_ATTACHMENT) & !1;
    file.seek(SeekFrom::Current(skipped.cast_signed()))?;
    file.read_to_end(&mut bytes)?;
    Ok(text::join(text::decode(&bytes).lines().skip(usize::from(skipped > 0)), "\n"))
}
