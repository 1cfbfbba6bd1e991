//! Gets the image that a reference names now, and finds the llama.cpp in it.

use super::ask::ask;
use super::jobs::{Contents, Job, TASK};
use crate::archive::Inventory;
use crate::checks::{Check, Detail, Name};
use crate::container::{Engine, Fetched, Image, Marks, Reference, Run};
use crate::digest::Sha256;
use crate::domain::candidate::Candidate;
use crate::error::{Cause, Error, Hint, Problem, Result};
use crate::evaluate::build_files::BuildFiles;
use crate::evaluate::obtain::{Obtained, StagedBuild, Supplier};
use crate::evaluate::verdict::RejectReason;
use crate::fetch::Network;
use crate::gfx::Backend;
use crate::progress::{Progress, Silent};
use crate::publisher::Tag;

/// An image that has been looked into.
pub struct Opened {
    pub image: Image,
    /// Its version label.
    pub tag: Option<Tag>,
    /// The GPU backends that it has, best first.
    pub backends: Vec<Backend>,
    /// This check has failed if the image holds no server.
    pub checksum: Check,
}

pub fn obtain(supplier: &Supplier, candidate: &Candidate, reference: &Reference) -> Result<Obtained> {
    let engine = Engine::choose(supplier.engine)?;
    let network = if supplier.catalog.client.is_offline { Network::Off } else { Network::On };
    let is_unidentified = candidate.identity.is_none();
    // A rejected image is removed, and must not be pulled again each night until its tag moves on.
    if is_unidentified && supplier.has_rejected_images && network == Network::On && !reference.is_local() {
        for digest in engine.offered_digests(reference) {
            if let Some(known) = recognise(supplier, candidate, engine.identity_of(digest)) {
                return Ok(Obtained::Known(known));
            }
        }
    }
    let fetched = engine.fetch(reference, network, supplier.progress)?;
    Marks::new(&engine.client, supplier.workspace.home()).hold(&fetched.image, fetched.info.tags(), fetched.is_new)?;
    let identity = fetched.image.identity();
    if is_unidentified && let Some(known) = recognise(supplier, candidate, identity) {
        return Ok(Obtained::Known(known));
    }

    let Opened { image, tag, backends, checksum } = open(&fetched, supplier.progress)?;
    let usable = supplier.first_usable(&backends);
    let backend = usable.or(supplier.backends.first().copied()).unwrap_or(Backend::Cpu);
    let candidate = Candidate { backend, tag, identity: Some(identity), ..candidate.clone() };
    if let Some(cause) = checksum.cause {
        return Ok(Obtained::Refused(candidate, RejectReason::new(cause, checksum.detail.to_string())));
    }
    if usable.is_none() {
        let detail = format!("`{reference}` has no {} backend, and would run on the CPU", backend.device_prefix());
        return Ok(Obtained::Refused(candidate, RejectReason::new(Cause::SILENT_CPU_FALLBACK, detail)));
    }
    // The build's folder in the store holds only its receipt.
    let staging = supplier.workspace.stage()?;
    let files =
        StagedBuild { candidate, staging, inventory: Inventory::default(), files: BuildFiles::Image(image), checksum };
    Ok(Obtained::Staged(files.into()))
}

fn recognise(supplier: &Supplier, candidate: &Candidate, identity: Sha256) -> Option<Candidate> {
    let backend = (supplier.known_backend)(identity)?;
    let known = Candidate { backend, identity: Some(identity), ..candidate.clone() };
    (supplier.is_known)(&known).then_some(known)
}

pub fn open(fetched: &Fetched, progress: &dyn Progress) -> Result<Opened> {
    let Fetched { image, info, .. } = fetched;
    let reference = &image.reference;
    progress.working(&format!("looking into `{reference}`"));
    let contents: Contents = ask(&Run::new(image, TASK), &Job::Describe { start: info.start_words() }, &Silent, None)?;
    if contents.is_musl {
        let problem = Problem::MuslImage { image: reference.to_string() };
        return Err(Error::needs_user(Cause::MUSL_IMAGE, problem).hint(Hint::UseGlibcImage));
    }
    let checksum = match contents.server {
        Some(_) => Check::ok(
            Name::Checksum,
            Detail::HasImage { engine: image.client().kind.to_string(), id: image.id.short() },
        ),
        None => Check::failed(
            Name::Checksum,
            Cause::BAD_ARCHIVE,
            Detail::ImageWithoutServer { image: reference.to_string() },
        ),
    };
    // An image inherits the labels of its base, and Ubuntu's and Fedora's carry their own version.
    let label = info.version_label().filter(|label| Some(*label) != contents.system_version.as_deref());
    Ok(Opened {
        image: Image { server: contents.server.unwrap_or_default(), ..image.clone() },
        tag: label.and_then(|label| label.parse().ok()),
        backends: contents.backends,
        checksum,
    })
}
