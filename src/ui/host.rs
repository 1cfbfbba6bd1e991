//! The host and what is wrong with it, in words.

use super::Page;
use super::page::word;
use crate::diagnose::doctor::Finding;
use crate::host::{Access, Gpu, GpuChoice, Host};
use crate::text;

/// Each fact under its label.
pub fn facts(host: &Host) -> Vec<(String, String)> {
    let topology = &host.topology;
    let os = &host.os;
    let selected = host.topology.select(&[]);
    let gpus = topology.gpus.iter().enumerate().map(|(index, gpu)| {
        let obstacle = match gpu.access {
            Access::Denied => ", permission denied",
            Access::Failing(_) => ", its driver fails",
            _ => "",
        };
        (
            format!("GPU {index}"),
            format!("{}, {}{obstacle}", describe(gpu), if selected.contains(&index) { "selected" } else { "not used" }),
        )
    });
    let mut facts: Vec<_> = gpus.collect();
    facts.extend(
        topology
            .unreachable
            .iter()
            .map(|card| ("out of reach".into(), format!("{}: {}", describe(&card.gpu), card.reason))),
    );
    facts.extend(topology.other_gpus.iter().map(|vendor| ("other GPU".into(), format!("{vendor}, through Vulkan"))));
    if facts.is_empty() {
        facts.push(("GPU".into(), "none".into()));
    }
    facts.push(if topology.is_wsl {
        ("driver".into(), "WSL2".into())
    } else {
        ("/dev/kfd".into(), word(topology.kfd))
    });
    facts.extend(host.every_rocm().map(|rocm| {
        (
            "ROCm".into(),
            format!(
                "{} in {}",
                rocm.version.as_ref().map_or("unknown version".into(), ToString::to_string),
                rocm.lib.display()
            ),
        )
    }));
    facts.extend(
        host.every_rocm()
            .next()
            .is_none()
            .then(|| ("ROCm".into(), "none installed (prebuilts bring their own)".into())),
    );
    let parts = [
        Some(os.name.clone()),
        os.kernel.as_ref().map(|kernel| format!("kernel {kernel}")),
        Some(os.glibc.as_ref().map_or("no glibc".into(), |glibc| format!("glibc {glibc}"))),
        os.container.then(|| "in a container".into()),
    ];
    facts.push(("system".into(), text::list(parts.iter().flatten())));
    facts
}

pub fn findings(page: &mut Page, findings: &[Finding]) {
    page.table(findings.iter().flat_map(|finding| {
        [
            vec![word(finding.severity), format!("{} [{}]", finding.detail, finding.cause)],
            vec!["fix".into(), super::hints::words(&finding.fix)],
        ]
    }));
}

/// Markdown for a bug report, still to be redacted.
pub fn report(facts: &[(String, String)], findings: &[Finding], variables: &[String], log: Option<&str>) -> String {
    let cell = |text: &str| text::excerpt(text).replace('|', "\\|");
    let facts = facts.iter().map(|(label, fact)| format!("| {label} | {} |", cell(fact)));
    let findings = findings.iter().map(|finding| {
        format!("- **{}** `{}`: {}", word(finding.severity), finding.cause, text::excerpt(&finding.detail))
    });
    let or_none = |lines: String| if lines.is_empty() { "None.".into() } else { lines };
    format!(
        "## gfxup report\n\n| Part | Found |\n|---|---|\n{}\n\n### Findings\n\n{}\n\n### Variables\n\n{}\n{}",
        text::join(facts, "\n"),
        or_none(text::join(findings, "\n")),
        or_none(text::join(
            variables.iter().map(|line| format!("    {}", text::printable(line).replace('\n', " "))),
            "\n"
        )),
        log.map(|log| format!("\n### Log\n\n{}", textwrap::indent(log, "    ") + "\n")).unwrap_or_default(),
    )
}

fn describe(gpu: &Gpu) -> String {
    let memory =
        gpu.memory_bytes.map(|bytes| format!(", {:.1} GiB", bytes as f64 / f64::from(1 << 30))).unwrap_or_default();
    format!("{} ({}, {}{memory})", gpu.name, gpu.target_name(), if gpu.integrated { "integrated" } else { "discrete" })
}

/// One line for a bug report.
pub fn in_brief(host: &Host, choices: &[GpuChoice]) -> String {
    let gpus = host.topology.select(choices).into_iter().map(|place| describe(&host.topology.gpus[place]));
    text::list(
        gpus.chain(host.topology.other_gpus.clone())
            .chain([host.os.name.clone()])
            .chain(host.os.kernel.iter().map(|kernel| format!("kernel {kernel}"))),
    )
}
