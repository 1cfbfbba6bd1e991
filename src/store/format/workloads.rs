//! A profile's workloads, and a bisection that is under way. From version 2 on.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::digest::Sha256;
use crate::domain::baseline::Baseline;
use crate::domain::bisection::Graded;
use crate::domain::build::BuildKey;
use crate::domain::evidence::Objection;
use crate::domain::note::Learnt;
use crate::domain::workload::{self as domain, Change};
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
    check: Option<PathBuf>,
    learnt: Option<Learnt>,
    last_used: Option<u64>,
    unit: Option<String>,
    baseline: Option<Baseline>,
    previous: Option<Box<Baseline>>,
    failure: Option<Objection>,
    pending: Option<(BuildKey, Change)>,
    #[serde(default)]
    wrong: Vec<Sha256>,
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
            check: workload.check,
            learnt: workload.learnt,
            last_used: workload.last_used,
            unit: workload.unit,
            baseline: workload.baseline,
            previous: workload.previous,
            failure: workload.failure,
            pending: workload.pending,
            wrong: workload.wrong,
        }
    }
}

impl From<Workload> for domain::Workload {
    fn from(stored: Workload) -> Self {
        let Workload { arguments, home, environment, withheld, account, .. } = stored;
        let line = match stored.folder {
            Some(folder) => Line { arguments, environment, withheld, folder, home, account },
            None => {
                let pasted = Pasted::parse(&arguments);
                Line::new(&pasted.arguments, &pasted.variables, "/".as_ref())
            }
        };
        Self {
            name: stored.name,
            line,
            max_slowdown: stored.max_slowdown,
            check: stored.check,
            learnt: stored.learnt,
            last_used: stored.last_used,
            unit: stored.unit,
            baseline: stored.baseline,
            previous: stored.previous,
            failure: stored.failure,
            pending: stored.pending,
            wrong: stored.wrong,
        }
    }
}
