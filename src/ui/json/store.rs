//! The documents of the commands that show or change what is kept: builds, profiles, runtimes, mirrors and gfxup itself.

use std::collections::BTreeMap;

use semver::Version;
use serde::Serialize;

use super::builds::Build;
use crate::gfx::Gfx;
use crate::ops::releases::Release;
use crate::publisher::{Asset, Row, Wheel, WheelRow};
use crate::store;

/// `None` stands for a variable that is to be unset.
pub type Variables = BTreeMap<&'static str, Option<String>>;

#[derive(Serialize)]
pub struct Builds {
    pub builds: Vec<KeptBuild>,
}

#[derive(Serialize)]
pub struct KeptBuild {
    #[serde(flatten)]
    pub build: Build,
    pub active: bool,
    pub date: Option<String>,
    pub size: Option<u64>,
    pub profiles: Vec<String>,
    pub active_in: Vec<String>,
    pub pin: Option<String>,
}

#[derive(Serialize)]
pub struct Switched {
    pub changed: bool,
    pub build: Build,
}

#[derive(Serialize)]
pub struct Removed {
    pub changed: bool,
    pub removed: Vec<String>,
    pub in_use: Vec<String>,
}

#[derive(Serialize)]
pub struct Environment {
    pub environment: Variables,
    pub launchers: String,
    pub build: Build,
}

#[derive(Serialize)]
pub struct Profiles {
    pub profiles: Vec<Profile>,
}

#[derive(Serialize)]
pub struct Profile {
    pub name: String,
    pub selected: bool,
    pub build: Option<Build>,
    pub pin: Option<String>,
    pub launchers: String,
}

#[derive(Serialize)]
pub struct Releases {
    pub releases: Vec<Release>,
}

#[derive(Serialize)]
pub struct Runtimes {
    pub runtimes: Vec<Runtime>,
    pub pinned: Vec<Version>,
}

#[derive(Serialize)]
pub struct InstalledRuntime {
    pub changed: bool,
    pub runtime: Option<Runtime>,
}

#[derive(Serialize)]
pub struct Runtime {
    version: Version,
    targets: Vec<Gfx>,
    path: String,
    size: Option<u64>,
    wheels: Vec<WheelRow>,
}

/// What a mirror holds, or what a lock file pins.
#[derive(Serialize)]
pub struct Pinned {
    changed: bool,
    path: String,
    assets: Vec<Row>,
    wheels: Vec<WheelRow>,
}

#[derive(Serialize)]
pub struct Packed {
    pub path: String,
    pub asset: Row,
}

#[derive(Serialize)]
pub struct SelfUpdated {
    pub changed: bool,
    pub version: String,
}

#[derive(Serialize)]
pub struct Completions {
    pub script: String,
}

impl From<&store::Runtime> for Runtime {
    fn from(runtime: &store::Runtime) -> Self {
        Self {
            version: runtime.version.clone(),
            targets: runtime.wheels.iter().filter_map(Wheel::target).collect(),
            path: super::path(&runtime.files),
            size: runtime.inventory.as_ref().map(|files| files.size()),
            wheels: runtime.wheels.iter().cloned().map(WheelRow::from).collect(),
        }
    }
}

impl Pinned {
    pub fn new(changed: bool, path: &std::path::Path, assets: &[Asset], wheels: &[Wheel]) -> Self {
        let assets = assets.iter().cloned().map(Row::from);
        let wheels = wheels.iter().cloned().map(WheelRow::from);
        Self { changed, path: super::path(path), assets: assets.collect(), wheels: wheels.collect() }
    }
}
