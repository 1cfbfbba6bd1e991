//! Gets the image that a reference names now, with the engine's own logins and settings.

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Deserialize;

use super::client::{Kind, has_any, last_complaint};
use super::images::{Engine, Image, ImageInfo, parse_id};
use super::reference::Reference;
use crate::digest::Sha256;
use crate::error::{Cause, Error, Hint, Problem, Result};
use crate::fetch::Network;
use crate::folder;
use crate::process::{Deadline, Supervised};
use crate::progress::{Progress, Unit};

/// Only the registry knows an image's size, so a pull is watched instead, and stopped before it fills the disk.
const LEAST_FREE: u64 = 1 << 30;
const LONGEST_PULL: Duration = Duration::from_secs(12 * 3600);
const BETWEEN_LOOKS: Duration = Duration::from_millis(20);

/// The image that a reference names.
pub struct Fetched {
    pub image: Image,
    pub info: ImageInfo,
    /// Whether the engine did not have it before.
    pub is_new: bool,
    /// The image that the reference named before.
    earlier: Option<Sha256>,
}

impl Fetched {
    /// Removes the image, and gives its name back to the image that had it before.
    pub fn take_back(&self) -> Result<()> {
        let Image { engine, reference, .. } = &self.image;
        engine.client.output(["rmi", reference.as_str()])?;
        match self.earlier {
            Some(id) => Image { id, ..self.image.clone() }.tag(reference.as_str()),
            None => Ok(()),
        }
    }
}

#[derive(Deserialize)]
struct ManifestList {
    manifests: Vec<ListedManifest>,
}

#[derive(Deserialize)]
struct ListedManifest {
    digest: String,
    platform: Platform,
}

#[derive(Deserialize)]
struct Platform {
    architecture: String,
}

impl Engine {
    /// Pulls `reference` if it has a registry. Otherwise it stands for the image that the engine has under that name.
    pub fn fetch(&self, reference: &Reference, network: Network, progress: &dyn Progress) -> Result<Fetched> {
        let mut info = self.client.image(reference.as_str())?;
        let earlier = info.as_ref().and_then(ImageInfo::id);
        let mut earlier_images = None;
        let is_settled = reference.is_local() || (reference.is_pinned() && info.is_some());
        if !is_settled {
            if network == Network::On {
                earlier_images = Some(self.client.output(["images", "--all", "--quiet", "--no-trunc"])?);
                self.pull(reference, progress)?;
                info = self.client.image(reference.as_str())?;
            } else if info.is_none() {
                let problem = Problem::PullWhileOffline { image: reference.to_string() };
                return Err(Error::network(problem).hint(Hint::PullFirst));
            }
        }
        let Some((id, info)) = info.and_then(|info| Some((info.id()?, info))) else {
            let problem = Problem::NoLocalImage { engine: self.client.kind.to_string(), image: reference.to_string() };
            return Err(Error::unsupplied(Cause::NO_CANDIDATE, problem).hint(Hint::CheckImageName));
        };
        let is_new = earlier_images.is_some_and(|ids| !ids.contains(&id.to_string()));
        let image = Image { engine: self.clone(), reference: reference.clone(), id, server: Default::default() };
        Ok(Fetched { image, info, is_new, earlier })
    }

    /// Asks the registry for the manifest alone, and returns the digests in it. One of them is the id that a pull
    /// would bring. The list is empty if the engine cannot tell.
    pub fn offered_digests(&self, reference: &Reference) -> Vec<Sha256> {
        let own_architecture = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };
        let mut manifest = self.manifest(reference.as_str());
        if let Ok(list) = serde_json::from_str::<ManifestList>(&manifest)
            && let Some(own) = list.manifests.iter().find(|listed| listed.platform.architecture == own_architecture)
        {
            manifest = self.manifest(&format!("{}@{}", reference.repository(), own.digest));
        }
        if self.client.kind == Kind::Docker {
            // With the containerd store, an image's id is the digest of its index, which only this command prints.
            let mut command = self.client.command();
            command.args(["buildx", "imagetools", "inspect", reference.as_str()]);
            manifest += &self.client.attempt(&mut command).map(|output| output.stdout).unwrap_or_default();
        }
        manifest.split("sha256:").skip(1).filter_map(|rest| parse_id(rest.get(..64)?)).collect()
    }

    /// podman refuses a manifest that is no list, but quotes it in the refusal.
    fn manifest(&self, name: &str) -> String {
        match self.client.attempt(self.client.command().args(["manifest", "inspect", name])) {
            Ok(output) if output.ending.is_success() => output.stdout,
            Ok(output) => output.stderr,
            Err(_) => String::new(),
        }
    }

    fn pull(&self, reference: &Reference, progress: &dyn Progress) -> Result<()> {
        let meter = progress.meter(reference.as_str(), Unit::Bytes);
        let disks = self.disks_for_pull();
        let mut child = Supervised::spawn(self.client.command().args(["pull", reference.as_str()]))
            .map_err(|error| self.client.unstartable(&error))?;
        let ending = loop {
            let mut taken = 0;
            for (place, free_before) in &disks {
                let free = folder::free_space(place).unwrap_or(*free_before);
                if free < LEAST_FREE {
                    return Err(self.lacks_room(reference, place, *free_before));
                }
                taken = taken.max(free_before.saturating_sub(free));
            }
            meter.set(taken, None);
            match child.look(Deadline::total(LONGEST_PULL)) {
                Some(ending) => break ending,
                None => std::thread::sleep(BETWEEN_LOOKS),
            }
        };
        let output = child.finish(ending);
        if ending.is_success() { Ok(()) } else { Err(self.pull_failure(reference, &output.stderr)) }
    }

    /// Returns the folders that a pull may fill, each with its free space. An engine may unpack outside its storage.
    fn disks_for_pull(&self) -> Vec<(PathBuf, u64)> {
        let other = match self.client.kind {
            Kind::Podman => std::env::var_os("TMPDIR").map_or("/var/tmp".into(), PathBuf::from),
            Kind::Docker => PathBuf::from("/var/lib/containerd"),
        };
        let mut disks = Vec::from_iter(folder::free_space(&self.storage).map(|free| (self.storage.clone(), free)));
        // The engine may not use the other folder at all, so one that is nearly full already is left to the engine.
        if let Some(free) = folder::free_space(&other).filter(|free| *free >= LEAST_FREE) {
            disks.push((other, free));
        }
        disks
    }

    fn lacks_room(&self, reference: &Reference, place: &Path, free: u64) -> Error {
        let problem =
            Problem::NoRoomToPull { image: reference.to_string(), place: place.into(), free, reserve: LEAST_FREE };
        Error::needs_user(Cause::DISK_FULL, problem).hint(Hint::FreeImageSpace(self.client.kind.to_string()))
    }

    fn pull_failure(&self, reference: &Reference, printed: &str) -> Error {
        let failure = self.client.failure(printed);
        let reason = last_complaint(printed);
        if failure.cause == Cause::DISK_FULL || matches!(failure.hints[..], [Hint::StartEngine(_)]) {
            return failure;
        }
        if has_any(printed, &["unauthorized", "authentication required", "denied", "auth credentials", "forbidden"]) {
            let login = format!("{} login {}", self.client.kind, reference.registry().unwrap_or_default());
            let problem = Problem::RegistryRefuses { image: reference.to_string(), reason };
            return Error::needs_user(Cause::REGISTRY_LOGIN, problem).hint(Hint::LogIn(login.trim().into()));
        }
        if has_any(printed, &["manifest unknown", "name unknown", "not found", "short-name", "invalid reference"]) {
            let problem = Problem::NoImageToPull { image: reference.to_string(), reason };
            return Error::unsupplied(Cause::NO_CANDIDATE, problem).hint(Hint::CheckImageName);
        }
        Error::network(Problem::PullFailed { image: reference.to_string(), reason }).hint(Hint::CheckAddress)
    }
}
