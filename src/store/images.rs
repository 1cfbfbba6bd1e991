//! The images that the store's builds are. The engine holds their files, and the store only their receipts.

use itertools::Itertools;

use super::{Store, StoreLock};
use crate::container::{Client, Engine, Image, Marks, Reference, profile_tag};
use crate::digest::Sha256;
use crate::domain::build::Record;
use crate::error::Result;

impl Store {
    /// The id of the build that is the image with this id. This profile's own builds come first.
    pub fn build_of_image(&self, image: Sha256) -> Option<String> {
        let is_it = |record: &Record| record.build.image.as_ref().is_some_and(|own| own.id == image);
        self.every_record().into_iter().find(is_it).map(|record| record.build.id)
    }

    /// The engine that has the most recently active image.
    pub fn engine(&self) -> Option<Engine> {
        self.images().into_iter().next().map(|image| image.engine)
    }

    /// Lets go of the images that are no build's, except for the `wanted` builds' that a later run is to try again.
    /// `source` is where this profile's images come from, which tells of those that never became a build.
    pub fn release_images(&self, _: &StoreLock, source: Option<&Reference>, wanted: &[Sha256]) -> Result<()> {
        let Some(reference) = source else { return Ok(()) };
        let engine = Engine::choose(self.engine().as_ref())?;
        engine.client.remove_abandoned_containers()?;
        let kept = self.images();
        let is_needed = |id| kept.iter().any(|image| image.id == id) || wanted.contains(&engine.identity_of(id));
        Marks::new(&engine.client, &self.home).release(is_needed, std::slice::from_ref(reference))?;
        // The name stood for the active image until a rejected one took it.
        if let Some(active) = self.active_if_any()?.and_then(|active| active.build.image)
            && active.reference == *reference
            && !reference.is_pinned()
            && !reference.is_local()
            && engine.client.image(reference.as_str())?.is_none()
            && active.exists()?
        {
            active.tag(reference.as_str())?;
        }
        Ok(())
    }

    /// Removes what a killed run has left in the engines of this store's images.
    pub fn remove_abandoned_containers(&self) -> Result<()> {
        let clients: Vec<Client> = self.images().into_iter().map(|image| image.engine.client).dedup().collect();
        clients.iter().try_for_each(Client::remove_abandoned_containers)
    }

    /// Points the profile's tag at the build, if that is an image.
    pub(super) fn move_tag(&self, record: &Record) -> Result<()> {
        match &record.build.image {
            Some(image) => image.tag(&profile_tag(&self.label())),
            None => Ok(()),
        }
    }

    pub(super) fn image_of(&self, id: &str) -> Option<Image> {
        self.record_if_any(id).ok()??.build.image
    }

    /// Lets go of the image of a build that has just been removed, unless another build is the same image.
    pub(super) fn release_image(&self, image: &Image) -> Result<()> {
        let is_shared = self.build_of_image(image.id).is_some();
        let references = std::slice::from_ref(&image.reference);
        Marks::new(image.client(), &self.home).release(|id| id != image.id || is_shared, references)
    }

    fn images(&self) -> Vec<Image> {
        self.every_record().into_iter().filter_map(|record| record.build.image).collect()
    }

    /// Builds that no profile keeps are among these, as they may still be running.
    fn every_record(&self) -> Vec<Record> {
        let ids = self.ids().into_iter().chain(crate::folder::names(&self.home.join("builds"))).unique();
        ids.filter_map(|id| self.record_if_any(&id).ok()?).collect()
    }
}
