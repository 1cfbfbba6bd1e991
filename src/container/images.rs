//! An image in an engine's own storage.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::client::{Client, Kind};
use super::reference::Reference;
use crate::digest::{Key, Sha256};
use crate::error::Result;
use crate::label::Label;

/// An engine that has answered. This type is stored as it is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Engine {
    pub client: Client,
    /// Whether root in its containers is only this user outside them.
    pub is_rootless: bool,
    /// The folder in which it keeps images.
    pub storage: PathBuf,
}

/// One image, which stays the same when its tag moves. This type is stored as it is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Image {
    pub engine: Engine,
    pub reference: Reference,
    pub id: Sha256,
    /// The path of `llama-server` in the image. It is empty until that has been looked for.
    pub server: PathBuf,
}

/// An image, as `image inspect` describes it.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct ImageInfo {
    id: String,
    repo_tags: Option<Vec<String>>,

    #[serde(default)]
    config: ImageConfig,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct ImageConfig {
    entrypoint: Option<Vec<String>>,
    cmd: Option<Vec<String>>,
    env: Option<Vec<String>>,
    labels: Option<BTreeMap<String, String>>,
    user: Option<String>,
}

/// The tag that follows a profile's active image, and that the owner's own containers name.
pub fn profile_tag(profile: &Label) -> String {
    format!("localhost/gfxup/{profile}")
}

impl Engine {
    /// Returns the engine that `GFXUP_ENGINE` names. Without that variable, the engine that is `in_use` stays.
    pub fn choose(in_use: Option<&Self>) -> Result<Self> {
        match (Client::chosen()?, in_use) {
            (None, Some(engine)) => Ok(engine.clone()),
            (Some(client), Some(engine)) if client == engine.client => Ok(engine.clone()),
            (Some(client), _) => Self::ask(client),
            (None, None) => Self::ask(Client::installed()?),
        }
    }

    fn ask(client: Client) -> Result<Self> {
        let format = match client.kind {
            Kind::Podman => "{{if .Host.Security.Rootless}}rootless{{end}}|{{.Store.GraphRoot}}",
            Kind::Docker => "{{.SecurityOptions}}|{{.DockerRootDir}}",
        };
        let output = client.output_of(client.command().args(["info", "--format", format]))?;
        match output.stdout.trim().split_once('|') {
            Some((security, storage)) if !storage.is_empty() => {
                Ok(Self { is_rootless: security.contains("rootless"), storage: storage.into(), client })
            }
            // Some versions of docker print an empty answer and exit 0 when their daemon is down.
            _ => Err(client.failure(&format!("the docker daemon did not answer\n{}", output.stderr))),
        }
    }

    /// The identity of the build in the image with this id. Another engine's copy is another build.
    pub fn identity_of(&self, id: Sha256) -> Sha256 {
        Key::default().with(self.client.kind).with(id).finish()
    }
}

impl Client {
    /// Returns `None` if the engine has no image of this name or id.
    pub fn image(&self, name: &str) -> Result<Option<ImageInfo>> {
        Ok(self.inspect("image", &[name])?.pop())
    }

    /// Whether a container was made from the image, be it running or stopped.
    pub fn is_image_in_use(&self, id: Sha256) -> Result<bool> {
        let users = self.output(["ps", "--all", "--quiet", "--filter", &format!("ancestor={id}")])?;
        Ok(!users.trim().is_empty())
    }
}

impl Image {
    pub fn client(&self) -> &Client {
        &self.engine.client
    }

    pub fn identity(&self) -> Sha256 {
        self.engine.identity_of(self.id)
    }

    pub fn exists(&self) -> Result<bool> {
        Ok(self.client().image(&self.id.to_string())?.is_some())
    }

    pub fn tag(&self, name: &str) -> Result<()> {
        self.client().output(["tag", &self.id.to_string(), name]).map(drop)
    }
}

impl ImageInfo {
    /// Returns `None` only if the engine has printed something that is no id.
    pub fn id(&self) -> Option<Sha256> {
        parse_id(&self.id)
    }

    pub fn tags(&self) -> &[String] {
        self.repo_tags.as_deref().unwrap_or_default()
    }

    /// The entry point followed by the default command.
    pub fn start_words(&self) -> Vec<String> {
        self.config.entrypoint.iter().chain(&self.config.cmd).flatten().cloned().collect()
    }

    pub fn version_label(&self) -> Option<&str> {
        self.config.labels.as_ref()?.get("org.opencontainers.image.version").map(String::as_str)
    }

    /// Returns the image's variables, each as `NAME=VALUE`.
    pub(super) fn variables(&self) -> &[String] {
        self.config.env.as_deref().unwrap_or_default()
    }

    pub(super) fn user(&self) -> &str {
        self.config.user.as_deref().unwrap_or_default()
    }
}

/// Reads an image's id, before which only docker writes `sha256:`.
pub(super) fn parse_id(id: &str) -> Option<Sha256> {
    id.trim_start_matches("sha256:").parse().ok()
}
