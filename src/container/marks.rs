//! The tags by which a store holds on to its images.
//!
//! A tag moves on and a registry drops old images, so the way back must be a local image. The mark keeps the owner's
//! `image prune` away from it. The mark also says whether gfxup pulled the image, since gfxup removes only those.
//! Marks live in the engine, so even a killed run leaves nothing that the next one cannot find.

use std::path::Path;

use super::client::{Client, Kind};
use super::images::{Image, parse_id};
use super::reference::Reference;
use crate::digest::Sha256;
use crate::error::Result;

const PULLED: &str = "localhost/gfxup-pulled";
const KEPT: &str = "localhost/gfxup-kept";

/// One store's marks in one engine.
pub struct Marks<'a> {
    client: &'a Client,
    /// The start of each mark's tag, which stands for the store.
    store: String,
}

impl<'a> Marks<'a> {
    pub fn new(client: &'a Client, store: &Path) -> Self {
        Self { client, store: Sha256::of(store.as_os_str().as_encoded_bytes()).short() }
    }

    /// `names` are the tags that the image has now.
    pub fn hold(&self, image: &Image, names: &[String], was_pulled: bool) -> Result<()> {
        if names.iter().any(|name| self.is_own(name)) {
            return Ok(());
        }
        image.tag(&self.name(if was_pulled { PULLED } else { KEPT }, image.id))
    }

    /// Lets go of each marked image that is not `needed` and that no container uses. An image that gfxup pulled is
    /// removed, unless it has another name than its mark and the `references` by which it may have been pulled.
    pub fn release(&self, is_needed: impl Fn(Sha256) -> bool, references: &[Reference]) -> Result<()> {
        let listing = self.client.output(["images", "--no-trunc", "--format", "{{.Repository}}:{{.Tag}} {{.ID}}"])?;
        let named = listing.lines().filter_map(|line| line.split_once(' '));
        let marks: Vec<_> =
            named.filter_map(|(name, id)| Some((name, parse_id(id)?))).filter(|(name, _)| self.is_own(name)).collect();
        let needed = marks.iter().map(|(_, id)| *id).find(|id| is_needed(*id));
        for (mark, id) in marks {
            if is_needed(id) || self.client.is_image_in_use(id)? {
                continue;
            }
            if mark.starts_with(PULLED) {
                self.remove_image(id, mark, references)?;
            } else {
                self.remove_mark(id, mark, needed)?;
            }
        }
        Ok(())
    }

    fn remove_image(&self, id: Sha256, mark: &str, references: &[Reference]) -> Result<()> {
        for reference in references.iter().filter(|reference| !reference.is_pinned()) {
            if self.client.image(reference.as_str())?.is_some_and(|named| named.id() == Some(id)) {
                self.client.output(["rmi", reference.as_str()])?;
            }
        }
        let has_other_names = self.client.image(&id.to_string())?.is_some_and(|image| image.tags().len() > 1);
        self.client.output(["rmi", mark])?;
        // An image that was pulled by a tag keeps its digest as a name, and so outlives its last tag.
        if !has_other_names && self.client.image(&id.to_string())?.is_some() {
            self.client.output(["rmi", &id.to_string()])?;
        }
        Ok(())
    }

    /// Takes the mark off one of the owner's own images, which stays. `other` is any other image that has a mark.
    fn remove_mark(&self, id: Sha256, mark: &str, other: Option<Sha256>) -> Result<()> {
        if self.client.kind == Kind::Podman {
            self.client.output(["untag", &id.to_string(), mark])?;
        } else if let Some(other) = other {
            // docker removes an image along with its last tag, so the mark is first moved to another image.
            self.client.output(["tag", &other.to_string(), mark])?;
            self.client.output(["rmi", mark])?;
        } else if self.client.image(mark)?.is_some_and(|image| image.tags().len() > 1) {
            self.client.output(["rmi", mark])?;
        }
        Ok(())
    }

    fn name(&self, repository: &str, id: Sha256) -> String {
        format!("{repository}:{}-{}", self.store, id.short())
    }

    fn is_own(&self, name: &str) -> bool {
        [PULLED, KEPT].iter().any(|repository| name.starts_with(&format!("{repository}:{}-", self.store)))
    }
}
