//! All that gfxup knows about podman and docker. It drives the owner's own engine, and has no registry client.
//!
//! Nothing here knows llama.cpp. To check or try an image, gfxup mounts itself into a container (`run`), where the
//! ordinary checks and trials do the work.

mod client;
mod compose;
mod images;
mod inspect;
mod lifeline;
mod marks;
mod pasted;
mod pull;
mod reference;
mod run;
mod sandbox;
mod units;

pub use client::Client;
pub use compose::Compose;
pub use images::{Engine, Image, profile_tag};
pub use inspect::Container;
pub use lifeline::{SHARED_FOLDER, end_with_host, read_shared};
pub use marks::Marks;
pub use pasted::PastedRun;
pub use pull::Fetched;
pub use reference::Reference;
pub use run::{INSIDE_FLAG, Run};
pub use sandbox::Sandbox;
pub use units::{containers_of, is_engine_program, remove_leftover_of};
