//! One row of a report.

use serde::Serialize;

use crate::cause::Cause;
use crate::environment::Ordering;

/// In the order that they run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Name {
    Checksum,
    Launchers,
    Elf,
    Kernels,
    Start,
    Devices,
    Inference,
    Features,
    Model,
    Rpc,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Skipped,
    Ok,
    Unknown,
    Warning,
    Failed,
}

#[derive(Clone, Debug, Serialize)]
pub struct Check {
    pub name: Name,
    pub status: Status,
    pub ordering: Option<Ordering>,
    /// The ordering with its ROCm and override, which tells two `system` orderings apart.
    pub variant: Option<String>,
    pub cause: Option<Cause>,
    pub detail: String,
    /// Whether this is what kept the ordering from passing.
    #[serde(skip)]
    pub blocks: bool,
    /// What a package might supply.
    #[serde(skip)]
    pub missing: Vec<String>,
}

impl Check {
    pub fn new(name: Name, status: Status, detail: impl Into<String>) -> Self {
        let blocks = status == Status::Failed;
        Self {
            name,
            status,
            ordering: None,
            variant: None,
            cause: None,
            detail: detail.into(),
            blocks,
            missing: Vec::new(),
        }
    }

    pub fn ok(name: Name, detail: impl Into<String>) -> Self {
        Self::new(name, Status::Ok, detail)
    }

    pub fn failed(name: Name, cause: Cause, detail: impl Into<String>) -> Self {
        Self::new(name, Status::Failed, detail).because(cause)
    }

    /// Neither passes nor condemns the build.
    pub fn undecided(name: Name, cause: Cause, detail: impl Into<String>) -> Self {
        Self { blocks: true, ..Self::new(name, Status::Unknown, detail).because(cause) }
    }

    #[must_use]
    pub fn because(self, cause: Cause) -> Self {
        Self { cause: Some(cause), ..self }
    }

    /// One row for many findings: the worst of them, or `fine` if there are none.
    pub(super) fn merge(findings: Vec<Self>, fine: Self) -> Self {
        let Some(worst) = findings.iter().map(|finding| finding.status).max() else { return fine };
        let worst: Vec<_> = findings.into_iter().filter(|finding| finding.status == worst).collect();
        let mut details = Vec::new();
        for finding in &worst {
            if !details.contains(&finding.detail) {
                details.push(finding.detail.clone());
            }
        }
        // Packages are worth offering only if they would mend all that is wrong.
        let is_mendable = worst.iter().all(|finding| !finding.missing.is_empty());
        let missing = worst.iter().flat_map(|finding| finding.missing.clone()).filter(|_| is_mendable).collect();
        Self { detail: crate::text::first_few(&details, "; "), missing, ..worst[0].clone() }
    }
}
