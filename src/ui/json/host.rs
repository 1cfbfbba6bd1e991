//! The documents of `detect` and `doctor`.

use semver::Version;
use serde::Serialize;

use crate::diagnose::doctor::{self, Severity};
use crate::error::Cause;
use crate::host::{self, Access, Os, Unreachable};
use crate::ui::hints;

#[derive(Serialize)]
pub struct Host<'a> {
    gpus: Vec<Gpu<'a>>,
    unreachable: &'a [Unreachable],
    other_gpus: &'a [String],
    rocm: Vec<Rocm<'a>>,
    kfd: Access,
    wsl: bool,
    os: &'a Os,
}

#[derive(Serialize)]
struct Gpu<'a> {
    #[serde(flatten)]
    gpu: &'a host::Gpu,
    selected: bool,
}

#[derive(Serialize)]
struct Rocm<'a> {
    version: &'a Option<Version>,
    path: String,
    lib: String,
    hip_soname: &'a Option<String>,
}

#[derive(Serialize)]
pub struct Doctor<'a> {
    pub findings: Vec<Finding>,
    pub host: Host<'a>,
}

#[derive(Serialize)]
pub struct Finding {
    severity: Severity,
    cause: Cause,
    detail: String,
    fix: String,
}

#[derive(Serialize)]
pub struct Report {
    pub report: String,
}

impl<'a> From<&'a host::Host> for Host<'a> {
    fn from(host: &'a host::Host) -> Self {
        let topology = &host.topology;
        let selected = host.topology.select(&[]);
        let rocm = |rocm: &'a host::Rocm| Rocm {
            version: &rocm.version,
            path: super::path(&rocm.prefix),
            lib: super::path(&rocm.lib),
            hip_soname: &rocm.hip_soname,
        };
        Self {
            gpus: topology
                .gpus
                .iter()
                .enumerate()
                .map(|(place, gpu)| Gpu { gpu, selected: selected.contains(&place) })
                .collect(),
            unreachable: &topology.unreachable,
            other_gpus: &topology.other_gpus,
            rocm: host.rocm.iter().map(rocm).collect(),
            kfd: topology.kfd,
            wsl: topology.is_wsl,
            os: &host.os,
        }
    }
}

impl From<&doctor::Finding> for Finding {
    fn from(finding: &doctor::Finding) -> Self {
        Self {
            severity: finding.severity,
            cause: finding.cause.clone(),
            detail: finding.detail.clone(),
            fix: hints::words(&finding.fix),
        }
    }
}
