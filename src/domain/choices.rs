//! The choices that the user gave to `install`. They are stored, and `update` follows them.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::proof::Proof;
use crate::container::Reference;
use crate::digest::Sha256;
use crate::gfx::{Backend, Gfx};
use crate::host::{GpuChoice, Host};
use crate::publisher::{Asset, Tag, Wheel};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Choices {
    /// The backend, or `None` for `auto`.
    pub backend: Option<Backend>,
    pub from: Option<Provider>,
    pub tag: Option<Tag>,
    pub gfx: Vec<Gfx>,
    pub gpus: Vec<GpuChoice>,
    pub require: Vec<String>,
    pub proof: Proof,
    pub source: SourceChoice,
    pub cmake_args: Vec<String>,
    pub jobs: Option<usize>,
    /// The mirror's address, without any login.
    pub mirror: Option<String>,
    pub locked: Option<Vec<Asset>>,
    pub locked_wheels: Vec<Wheel>,
    /// The lock file that `locked` and `locked_wheels` came from, which `update` follows.
    pub lock_file: Option<PathBuf>,
}

/// Names where builds come from. This type is stored as it is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Provider {
    Publisher(String),
    /// An archive or a folder.
    Path(PathBuf),
    /// An archive on the web, with the hash that it must have.
    Address(String, Sha256),
    /// A container image, whose tag may come to name a newer one.
    Image(Reference),
}

/// Says when to compile, and from what. This type is stored as it is.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum SourceChoice {
    /// Compile only if no ROCm prebuilt passes.
    #[default]
    Fallback,
    Never,
    /// The release's own source archive.
    Release,
    /// A tree or an archive.
    Path(PathBuf),
    Git {
        url: String,
        reference: Option<String>,
    },
}

/// The GPUs and targets that a build must cover on one host.
pub struct Scope {
    pub gpus: Vec<GpuChoice>,
    /// The targets that need device code, which may include some that this host lacks.
    pub targets: Vec<Gfx>,
    pub proof: Proof,
}

impl Scope {
    /// `named` are the targets of `--gfx`. When the host has none of them, the proof stops at `start`.
    pub fn new(host: &Host, backend: Backend, gpus: &[GpuChoice], named: &[Gfx]) -> Self {
        let topology = &host.topology;
        let by_default = topology.targets(&topology.select(gpus));
        let present: Vec<_> =
            named.iter().filter(|gfx| topology.gpus.iter().any(|gpu| gpu.gfx == Some(**gfx))).collect();
        let narrows = gpus.is_empty() && !named.is_empty() && !by_default.iter().all(|gfx| named.contains(gfx));
        let is_absent = !named.is_empty() && present.is_empty() && backend != Backend::Cpu;
        Self {
            gpus: if narrows { present.into_iter().copied().map(GpuChoice::Target).collect() } else { gpus.to_vec() },
            targets: if named.is_empty() { by_default } else { named.to_vec() },
            proof: if is_absent { Proof::Start } else { Proof::Inference },
        }
    }
}

impl Choices {
    pub fn scope(&self, host: &Host, backend: Backend) -> Scope {
        let scope = Scope::new(host, backend, &self.gpus, &self.gfx);
        Scope { proof: scope.proof.min(self.proof), ..scope }
    }

    /// Returns the name of the user's own archive, folder or source tree, if the build comes from one.
    pub fn own_files(&self) -> Option<String> {
        match (&self.from, &self.source) {
            (Some(Provider::Address(url, _)), _) => Some(without_login(url)),
            (Some(Provider::Path(path)), _) | (_, SourceChoice::Path(path)) => Some(path.display().to_string()),
            _ => None,
        }
    }

    /// Returns the name of the user's own source, if that is to be compiled.
    pub fn own_source(&self) -> Option<String> {
        match self.without_secrets().source {
            SourceChoice::Git { url, reference } => Some(format!("{url}#{}", reference.as_deref().unwrap_or("HEAD"))),
            SourceChoice::Path(path) => Some(path.display().to_string()),
            _ => None,
        }
    }

    /// Describes what holds `update` to one release, if anything does.
    pub fn pin(&self) -> Option<String> {
        if let Some(tag) = &self.tag {
            Some(tag.to_string())
        } else if self.locked.is_some() {
            Some("a lock file".into())
        } else {
            self.image().filter(|image| image.is_pinned()).map(ToString::to_string)
        }
    }

    /// Returns whether there can be nothing newer to move to.
    pub fn is_fixed(&self) -> bool {
        let is_pinned_image = self.image().is_some_and(|image| image.is_pinned() || self.tag.is_some());
        self.own_files().is_some() || self.locked.is_some() || is_pinned_image
    }

    pub fn image(&self) -> Option<&Reference> {
        if let Some(Provider::Image(reference)) = &self.from { Some(reference) } else { None }
    }

    /// Returns the name of the build that `adopted` gives.
    pub fn adopted_name(&self) -> Option<String> {
        self.image().map(ToString::to_string).or(self.own_files())
    }

    /// Returns whether gfxup may pick the backend. Naming an image settles it too.
    pub fn leaves_backend_open(&self) -> bool {
        self.backend.is_none() && self.image().is_none()
    }

    /// Returns whether `--gfx` names none of the targets of this host's AMD GPUs.
    pub fn misses_gpus(&self, host: &Host) -> bool {
        let here = host.topology.targets(&host.topology.select(&[GpuChoice::All]));
        !self.gfx.is_empty() && !here.is_empty() && !here.iter().any(|gfx| self.gfx.contains(gfx))
    }

    /// Drops a `--gfx` that misses this host's GPUs. An installed build has to work on those, whichever it was meant
    /// for.
    #[must_use]
    pub fn on(self, host: &Host) -> Self {
        if self.misses_gpus(host) { Self { gfx: Vec::new(), ..self } } else { self }
    }

    pub fn publisher(&self) -> Option<&str> {
        if let Some(Provider::Publisher(name)) = &self.from { Some(name) } else { None }
    }

    pub fn allows_publisher(&self, name: &str) -> bool {
        self.from.is_none() || self.publisher() == Some(name)
    }

    /// Returns the choices as they may be stored, with no login in any address.
    pub fn without_secrets(&self) -> Self {
        let mut choices = self.clone();
        if let SourceChoice::Git { url, .. } = &mut choices.source {
            *url = without_login(url);
        }
        if let Some(Provider::Address(url, _)) = &mut choices.from {
            *url = without_login(url);
        }
        choices
    }

    /// Returns the source of the build, if that is the user's own and not a publisher.
    pub fn adopted(&self) -> Option<&Provider> {
        self.from.as_ref().filter(|from| !matches!(from, Provider::Publisher(_)))
    }
}

fn without_login(url: &str) -> String {
    let Ok(mut parsed) = crate::fetch::Url::parse(url) else { return url.into() };
    match parsed.scheme().to_owned().as_str() {
        "http" | "https" => crate::fetch::Location::Web(parsed).to_string(),
        // Over SSH the user's name is no secret, and is needed.
        _ if parsed.password().is_some() && parsed.set_password(None).is_ok() => parsed.into(),
        _ => url.into(),
    }
}
