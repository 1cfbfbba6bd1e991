//! The settings and handles that a command gives to the engine.

use super::proofs::Proofs;
use super::runtimes;
use super::service::ServiceManager;
use super::situation::{self, Retry};
use crate::domain::choices::Choices;
use crate::domain::event::Reporter;
use crate::error::{Cause, Result};
use crate::host::Host;
use crate::publisher::Catalog;
use crate::select::{Aim, Situation};
use crate::store::{Store, StoreLock};

pub struct Context<'a> {
    pub store: &'a Store,
    pub catalog: &'a Catalog,
    pub progress: &'a dyn Reporter,
    pub consent: Consent,
    pub retry: Retry,
    pub rehash: Rehash,
    /// The holds that the user overrides.
    pub accepted: Vec<Cause>,
    pub downloads: Downloads,
    pub manager: &'a ServiceManager,
    /// The proofs that the profiles of one `update --all` share.
    pub proofs: Option<&'a Proofs>,
}

/// Whether the user has agreed to install system packages.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Consent {
    Given,
    Ask,
}

/// Says whether an archive is deleted once it has been judged.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Downloads {
    Cleared,
    /// Another profile may want it next.
    Kept,
}

/// Says when the active build's files are hashed again.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Rehash {
    Always,
    IfItFails,
}

/// The place where one run works: the locked store, the host and the choices in force.
pub struct Site<'a> {
    pub context: &'a Context<'a>,
    pub lock: StoreLock,
    pub host: Host,
    pub choices: Choices,
}

impl Context<'_> {
    pub fn situation(&self, host: &Host, choices: &Choices, aim: Aim) -> Result<Situation> {
        // A mirror that is out of reach is reported when a build is looked for.
        let wheels = runtimes::on_offer(self.store, self.catalog, choices).unwrap_or_default();
        let situation = situation::read(self.store, host, choices, aim, self.retry, wheels)?;
        Ok(Situation { accepted: self.accepted.clone(), ..situation })
    }
}
