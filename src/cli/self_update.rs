//! `self update`, `self uninstall` and `completions`.

use super::args::Source;
use super::{Answer, App};
use crate::engine::service::Servers;
use crate::error::{Cause, Error, Result};
use crate::fetch::{Client, Location};
use crate::ops::self_update::{self, FOLDER_IN_MIRROR, VERSION};
use crate::progress::Progress;
use crate::store::{self, Manager, OWN_NAME, Store};
use crate::ui::Page;
use crate::ui::json::Changed;
use crate::ui::json::store::{Completions, SelfUpdated};

const RELEASE_URL: &str = "GFXUP_RELEASE_URL";

pub fn update(app: &App, source: &Source) -> Result<Answer> {
    let (store, own) = (Store::locate()?, store::own_path()?);
    if let Some(manager) = store::manager(&own) {
        let (name, command) = match manager {
            Manager::Uv => ("uv", "`uv tool upgrade gfxup`"),
            Manager::Pipx => ("pipx", "`pipx upgrade gfxup`"),
            Manager::Pip => ("pip", "`pip install --upgrade gfxup`"),
            Manager::Cargo => ("cargo", "`cargo install gfxup` or `cargo binstall gfxup`"),
            Manager::System => ("the system's package manager", "that, as with `sudo apt install ./gfxup_*.deb`"),
        };
        let message = format!("`{}` is a package that {name} owns, so gfxup does not replace it", own.display());
        return Err(Error::needs_user(Cause::PACKAGED, message)
            .hint(format!("upgrade it with {command}; the launchers then follow")));
    }
    // The very store that needs a newer gfxup may be one that this gfxup cannot read.
    let remembered = store.choices().ok().flatten().and_then(|choices| choices.mirror);
    let parse = |address: &str| Location::parse(address, RELEASE_URL);
    let named =
        std::env::var(RELEASE_URL).ok().filter(|address| !address.is_empty()).as_deref().map(parse).transpose()?;
    let in_mirror = source.location(remembered.as_deref())?.map(|mirror| mirror.join(FOLDER_IN_MIRROR));
    let release =
        named.or(in_mirror).or(option_env!("GFXUP_RELEASE_URL").map(parse).transpose()?).ok_or_else(|| {
            Error::needs_user(
                Cause::NO_CANDIDATE,
                "this gfxup was built from source, and knows no place to update from",
            )
            .hint(format!("build it again with cargo, or name a release with `--mirror` or `{RELEASE_URL}`"))
        })?;
    if release.is_exposed() {
        app.ui.warn(&format!("`{release}` is plain http, so its checksums could be altered on the way"));
    }
    let newer = self_update::update(&store, &Client::new(app.network(), None), &release, &app.ui)?
        .map(|version| version.to_string());
    let text = newer.as_ref().map_or(format!("gfxup {VERSION} is the newest there"), |version| {
        format!("updated gfxup from {VERSION} to {version}")
    });
    Ok(Answer::new(
        Page::new().line(text).finish(),
        SelfUpdated { changed: newer.is_some(), version: newer.unwrap_or(VERSION.into()) },
    ))
}

pub fn hand_over() {
    if let Ok(own) = store::own_path()
        && let Some(store) = Store::around(&own)
        && store.require_trusted().is_ok()
    {
        store.hand_over(&own);
    }
}

/// A launcher is waiting, so this does not wait for another run.
pub fn renew_launchers(app: &App) -> Result<Answer> {
    let store = Store::locate()?;
    store.copy_own_launchers(&store.lock_within(std::time::Duration::ZERO, &app.ui)?, &[])?;
    Ok(Answer::new(String::new(), Changed { changed: true }))
}

pub fn uninstall(app: &App) -> Result<Answer> {
    let (store, own) = (Store::locate()?, store::own_path()?);
    let home = store.home().display();
    let unchanged = |why: String| Ok(Answer::new(Page::new().line(why).finish(), Changed { changed: false }));
    if !store.exists() && !own.starts_with(store.bin()) {
        return unchanged(format!("nothing is installed in `{home}`"));
    }
    let own_services =
        store.services().unwrap_or_default().remembered.into_iter().filter(|service| service.own_workload.is_some());
    let names = crate::text::list(own_services.map(|service| service.unit));
    let with_services = |verb: &str| if names.is_empty() { String::new() } else { format!(", and {verb} {names}") };
    let question =
        format!("This removes the builds and launchers in `{home}`{}.\nGo on?", with_services("stops and removes"));
    if !app.global.yes && app.ui.confirm(&question) == Some(false) {
        return unchanged("nothing was removed".into());
    }
    let lock = store.lock(&app.ui)?;
    // A unit of the owner's own keeps running, and so keeps its build in use.
    let own_units = store.services()?.remembered.into_iter().filter(|service| service.own_workload.is_some());
    let builds =
        own_units.flat_map(|service| service.unit.state().map(|state| Servers::of(&service, &state).builds(&store)));
    store.require_unused(&Vec::from_iter(builds.flatten()))?;
    crate::ops::service::remove(&store, &lock, |_| true)?;
    store.uninstall(lock)?;
    if own.exists() {
        app.ui.note(&format!("`{}` stays, as gfxup did not put it there", own.display()));
    }
    Ok(Answer::new(
        Page::new()
            .line(format!("removed the builds and launchers in `{home}`{}", with_services("stopped and removed")))
            .finish(),
        Changed { changed: true },
    ))
}

pub fn completions(shell: clap_complete::Shell) -> Answer {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut super::command(), OWN_NAME, &mut script);
    let script = String::from_utf8_lossy(&script).into_owned();
    Answer::new(script.clone(), Completions { script })
}
