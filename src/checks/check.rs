//! One row of a report.

use serde::{Deserialize, Serialize};

use super::Detail;
use crate::domain::evidence::Evidence;
use crate::domain::flaw::Flaw;
use crate::environment::Ordering;
use crate::error::Cause;
use crate::label::Label;

/// In the order that they run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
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
    Agreement,
    Model,
    Speed,
    Rpc,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Skipped,
    Ok,
    Unknown,
    Warning,
    Failed,
}

/// Why a check kept an ordering from passing. A later one outweighs an earlier, as it leaves more in doubt.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Fault {
    Build,
    /// Out of GPU memory, a reset, a hang or SIGKILL: the build's fault or the moment's.
    Transient,
    /// It looks hung, but a short `GFXUP_PROBE_TIMEOUT` allowed no proper wait.
    ShortTimeout,
    /// gfxup's question does not suit this build.
    Untestable,
    /// gfxup's own trouble.
    Ours,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Check {
    pub name: Name,
    pub status: Status,
    pub ordering: Option<Ordering>,
    /// The ordering with its ROCm and override, which tells two `system` orderings apart.
    pub variant: Option<String>,
    pub cause: Option<Cause>,
    pub detail: Detail,
    /// A row about a workload has evidence in place of a detail.
    pub workload: Option<Label>,
    pub evidence: Vec<Evidence>,
    /// Set if this is what kept the ordering from passing.
    pub fault: Option<Fault>,
    /// What a package might supply.
    pub missing: Vec<String>,
    /// What `agreement` found, if it ran.
    pub flaws: Option<Vec<Flaw>>,
    pub cases: Cases,
}

/// The cases of `agreement` that have no flaw, by name.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Cases {
    pub sound: Vec<String>,
    /// The build cannot load them, or fails them on the CPU.
    pub refused: Vec<String>,
    /// They were too slow to finish, or were not started.
    pub unfinished: Vec<String>,
}

impl Check {
    pub fn new(name: Name, status: Status, detail: impl Into<Detail>) -> Self {
        let fault = (status == Status::Failed).then_some(Fault::Build);
        Self {
            name,
            status,
            ordering: None,
            variant: None,
            cause: None,
            detail: detail.into(),
            fault,
            missing: Vec::new(),
            flaws: None,
            cases: Cases::default(),
            workload: None,
            evidence: Vec::new(),
        }
    }

    pub fn of_workload(name: Name, status: Status, workload: Option<Label>, evidence: Vec<Evidence>) -> Self {
        Self { workload, evidence, ..Self::new(name, status, "") }
    }

    pub fn ok(name: Name, detail: impl Into<Detail>) -> Self {
        Self::new(name, Status::Ok, detail)
    }

    pub fn failed(name: Name, cause: Cause, detail: impl Into<Detail>) -> Self {
        Self::new(name, Status::Failed, detail).because(cause)
    }

    /// Neither passes nor condemns the build.
    pub fn untestable(name: Name, cause: Cause, detail: impl Into<Detail>) -> Self {
        Self::stopped(name, Fault::Untestable, cause, detail)
    }

    pub fn stopped(name: Name, fault: Fault, cause: Cause, detail: impl Into<Detail>) -> Self {
        let status = if fault >= Fault::Untestable { Status::Unknown } else { Status::Failed };
        Self { fault: Some(fault), ..Self::new(name, status, detail).because(cause) }
    }

    /// For a question of the user's own, to which "it does not fit" or "it hangs" is an answer.
    #[must_use]
    pub fn into_answer(self) -> Self {
        Self { fault: self.fault.map(|fault| if fault <= Fault::ShortTimeout { Fault::Build } else { fault }), ..self }
    }

    /// For `--require agreement`, under which a flaw does not pass, and neither does not knowing.
    #[must_use]
    pub fn demanded(self) -> Self {
        match self.flaws.as_deref() {
            Some([first, ..]) => {
                Self { fault: Some(Fault::Build), status: Status::Failed, cause: Some(first.cause.clone()), ..self }
            }
            Some([]) if self.status == Status::Unknown => {
                Self { fault: Some(Fault::Untestable), cause: Some(Cause::PROBE_REFUSED), ..self }
            }
            _ => self,
        }
    }

    pub fn blocks(&self) -> bool {
        self.fault.is_some()
    }

    #[must_use]
    pub fn because(self, cause: Cause) -> Self {
        Self { cause: Some(cause), ..self }
    }

    /// One row for many findings: the worst of them, or `fine` if there are none.
    pub fn merge(findings: Vec<Self>, fine: Self) -> Self {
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
        let mut missing = Vec::new();
        if is_mendable {
            missing.extend(worst.iter().flat_map(|finding| finding.missing.clone()));
        }
        Self { detail: Detail::Several(details), missing, ..worst[0].clone() }
    }
}
