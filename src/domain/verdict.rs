//! The one record of builds that were rejected or held back. These types are stored as they are.
//!
//! Each verdict is filed under its build, the state of the host and its workload. It counts for as long as all three are
//! what they were, so any change earns the build another try.

use serde::{Deserialize, Serialize};

use super::build::BuildKey;
use super::candidate::{Expiry, Rejection};
use crate::digest::{Key, Sha256};
use crate::host::{GpuChoice, Topology};
use crate::label::Label;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PastVerdict {
    /// This is `None` for a verdict from before version 4 of the store, which knew builds only by name.
    pub build: Option<BuildKey>,
    pub expiry: Expiry,
    /// This is `None` for a failure in service. No trial shows such a failure, so no change of the host earns another
    /// try.
    pub host: Option<Sha256>,
    /// This is `None` for a verdict of the checks.
    pub workload: Option<Sha256>,
    pub rejection: Rejection,
}

/// The keys under which one profile's verdicts can be filed now.
#[derive(Clone, Default)]
pub struct WorkloadKeys(Vec<(Option<Label>, Sha256)>);

impl WorkloadKeys {
    /// `workloads` has each workload's name, with a hash of everything that bears on its verdicts.
    pub fn new(profile: &Label, workloads: impl IntoIterator<Item = (Label, Sha256)>) -> Self {
        let mut keys = vec![(None, Self::of_services(profile))];
        for (name, key) in workloads {
            keys.push((Some(name), Key::default().with(profile).with(key).finish()));
        }
        Self(keys)
    }

    /// Returns the key for failures in the profile's services, which count as one more workload.
    fn of_services(profile: &Label) -> Sha256 {
        Key::default().with(profile).finish()
    }

    pub fn of(&self, workload: &Label) -> Option<Sha256> {
        self.0.iter().find(|(name, _)| name.as_ref() == Some(workload)).map(|(_, key)| *key)
    }

    pub fn contains(&self, key: Sha256) -> bool {
        self.0.iter().any(|(_, known)| *known == key)
    }

    /// Returns a hash that changes whenever one of the workloads does.
    pub fn digest(&self) -> Sha256 {
        let mut keys: Vec<_> = self.0.iter().map(|(_, key)| key).collect();
        keys.sort();
        Key::default().with_all(keys).finish()
    }
}

impl PastVerdict {
    pub fn of_service(build: BuildKey, profile: &Label, rejection: Rejection) -> Self {
        let workload = Some(WorkloadKeys::of_services(profile));
        Self { build: Some(build), expiry: Expiry::Hold, host: None, workload, rejection }
    }

    /// Returns whether this is a verdict on `build` from one of `workloads`, and `host` has not changed since.
    pub fn is_from_workloads(&self, build: BuildKey, host: Sha256, workloads: &WorkloadKeys) -> bool {
        self.build == Some(build)
            && self.host.is_none_or(|filed| filed == host)
            && self.workload.is_some_and(|filed| workloads.contains(filed))
    }

    /// Returns whether the build failed in one of this profile's services.
    pub fn is_from_service(&self, profile: &Label) -> bool {
        self.workload == Some(WorkloadKeys::of_services(profile))
    }

    pub fn keeps_build_out(&self) -> bool {
        ![Expiry::FailedOnce, Expiry::StaysBehind].contains(&self.expiry)
    }

    /// A newer verdict with the same keys takes its place.
    pub fn has_same_keys(&self, other: &Self) -> bool {
        (self.build, self.expiry, self.host, self.workload) == (other.build, other.expiry, other.host, other.workload)
    }
}

/// Hashes the state of the host for a workload's verdict. gfxup's version counts too, since another may judge
/// differently.
pub fn host_key(fingerprint: Sha256, topology: &Topology, gpus: &[GpuChoice]) -> Sha256 {
    Key::default().with(env!("CARGO_PKG_VERSION")).with(fingerprint).with_all(topology.select(gpus)).finish()
}
