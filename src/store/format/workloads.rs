//! A profile's workloads, and a bisection that is under way. From version 2 on.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::workloads_v3::Trials;
use crate::container::Sandbox;
use crate::digest::Sha256;
use crate::domain::bisection::Graded;
use crate::domain::build::BuildKey;
use crate::domain::note::Learnt;
use crate::domain::standing::Standing;
use crate::domain::workload as domain;
use crate::label::Label;
use crate::llama::{Line, Pasted};
use crate::process::Account;

#[derive(Default, Serialize, Deserialize)]
pub struct Workloads {
    pub workloads: Vec<Workload>,
    /// What is not to be learnt.
    #[serde(default)]
    pub ignored: Vec<Sha256>,
}

#[derive(Serialize, Deserialize)]
pub struct Workload {
    name: Label,
    arguments: Vec<String>,
    max_slowdown: u8,
    /// Version 2 has none of the rest, and its arguments may hold secrets.
    folder: Option<PathBuf>,
    home: Option<PathBuf>,
    #[serde(default)]
    environment: BTreeMap<String, String>,
    #[serde(default)]
    withheld: Vec<String>,
    account: Option<Account>,
    /// From version 5 on.
    #[serde(skip_serializing_if = "Option::is_none")]
    container: Option<Sandbox>,
    check: Option<PathBuf>,
    learnt: Option<Learnt>,
    last_used: Option<u64>,
    unit: Option<String>,
    /// From version 4 on.
    standings: Option<Vec<Standing>>,
    #[serde(flatten, skip_serializing)]
    version_3: Trials,
}

/// `key` stands for what is searched for.
#[derive(Serialize, Deserialize)]
pub struct Bisection {
    pub key: Sha256,
    pub steps: Vec<Graded>,
}

impl From<domain::Workload> for Workload {
    fn from(workload: domain::Workload) -> Self {
        let line = workload.line;
        Self {
            name: workload.name,
            arguments: line.arguments,
            max_slowdown: workload.max_slowdown,
            folder: Some(line.folder),
            home: line.home,
            environment: line.environment,
            withheld: line.withheld,
            account: line.account,
            container: line.container,
            check: workload.check,
            learnt: workload.learnt,
            last_used: workload.last_used,
            unit: workload.unit,
            standings: Some(workload.standings),
            version_3: Trials::default(),
        }
    }
}

impl Workload {
    pub fn name(&self) -> &Label {
        &self.name
    }

    /// The set-ups whose answers version 3 found wrong.
    pub fn wrong_setups(&self) -> &[Sha256] {
        &self.version_3.wrong
    }

    /// The workload as it stands while `active` is the active build.
    pub fn under(self, active: Option<BuildKey>) -> domain::Workload {
        let Self { arguments, home, environment, withheld, account, container, .. } = self;
        let mut line = match self.folder {
            Some(folder) => Line { arguments, environment, withheld, folder, home, account, container },
            None => {
                let pasted = Pasted::parse(&arguments).on_this_machine();
                Line::new(&pasted.arguments, &pasted.variables, "/".as_ref())
            }
        };
        let standings = match self.standings {
            Some(standings) => standings,
            None => {
                line = line.filtered_again();
                Vec::from_iter(self.version_3.into_standing(active))
            }
        };
        let mut workload = domain::Workload {
            name: self.name,
            line,
            max_slowdown: self.max_slowdown,
            check: self.check,
            learnt: self.learnt,
            last_used: self.last_used,
            unit: self.unit,
            standings,
        };
        workload.settle(active);
        workload
    }
}
