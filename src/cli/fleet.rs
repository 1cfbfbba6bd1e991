//! `mirror`, `lock` and `pack`.

use std::path::Path;

use serde_json::json;

use super::args::{self, Hardware, Release};
use super::{Answer, App, settings};
use crate::build::Origin;
use crate::choices::{Choices, Provider};
use crate::error::{Error, Result};
use crate::fetch::Location;
use crate::gfx::Backend;
use crate::host::Host;
use crate::ops::fleet::{self, Mirror, Picker};
use crate::process::Scratch;
use crate::publisher::{PACKED, Row, conda, pinned};
use crate::store::{self, Store};
use crate::ui::{Page, builds};

pub fn mirror(app: &App, args: &args::Mirror) -> Result<Answer> {
    let (host, mut choices) = (Host::detect()?, choices(&args.release, &args.hardware)?);
    let locked = args.locked.as_deref().map(settings::lock_file).transpose()?;
    // `GFXUP_MIRROR` may well name the very folder that is being refreshed.
    let is_itself = |upstream: &Location| matches!(upstream, Location::File(path) if path.canonicalize().ok() == args.folder.canonicalize().ok());
    let catalog = app.catalog(args.release.source.location(None)?.filter(|upstream| !is_itself(upstream)))?;
    let mut mirror = Mirror::open(&args.folder, &app.ui)?;
    if choices.gfx.is_empty() {
        let held = mirror
            .assets
            .iter()
            .filter(|asset| asset.publisher != PACKED)
            .filter_map(|asset| asset.targets.first().copied());
        choices.gfx = held.collect();
        if choices.gfx.is_empty() {
            choices.gfx = host.topology.targets(&host.topology.select(&[]));
        }
    }
    let picker = Picker { catalog: &catalog, choices: &choices, progress: &app.ui };
    let wanted = locked.map_or_else(|| picker.for_mirror(args.releases.get()), Ok)?;
    if wanted.iter().all(|asset| asset.targets.is_empty()) && choices.gfx.is_empty() {
        app.ui.note("no ROCm build is copied, as this machine has no AMD GPU; name the fleet's targets with `--gfx`");
    }
    mirror.fetch(&wanted, &catalog, &app.ui)?;
    mirror.publish(args.prune.then_some(&wanted), &app.ui)?;
    let mut page = Page::new();
    page.heading(format!(
        "`{}` {}",
        args.folder.display(),
        if mirror.has_changed { "now holds" } else { "was already up to date, with" }
    ));
    builds::assets(&mut page, &mirror.assets);
    Ok(Answer::new(page.finish(), json!({"changed": mirror.has_changed, "assets": builds::rows(&mirror.assets)})))
}

pub fn lock(app: &App, args: &args::Lock) -> Result<Answer> {
    let (store, host, mut choices) = (Store::locate()?, Host::detect()?, choices(&args.release, &args.hardware)?);
    let (active, remembered) = (store.active().ok(), store.choices()?.unwrap_or_default());
    let catalog = app.catalog(args.release.source.location(remembered.mirror.as_deref())?)?;
    // Where ROCm lost to Vulkan here, a lock for this machine must not bring it back.
    if choices.gfx.is_empty() && active.as_ref().is_none_or(|active| active.plan.backend == Backend::Rocm) {
        choices.gfx = remembered.goal(&host, Backend::Rocm).targets;
    }
    if active.as_ref().is_some_and(|active| active.build.origin != Origin::Prebuilt) {
        app.ui.note(
            "the active build is not a download, so the newest prebuilt is locked; `gfxup pack --mirror` makes it one",
        );
    }
    let assets = Picker { catalog: &catalog, choices: &choices, progress: &app.ui }.for_lock(active.as_ref())?;
    let mut page = Page::new();
    builds::assets(page.heading(format!("`{}` pins", args.output.display())), &assets);
    let content = pinned::render("Written by `gfxup lock`. Use it with `gfxup install --locked`.", assets.clone());
    let changed = store::write_atomically(&args.output, content.as_bytes(), 0o644)? == store::Written::Changed;
    Ok(Answer::new(
        page.finish(),
        json!({"changed": changed, "path": args.output.to_string_lossy(), "assets": builds::rows(&assets)}),
    ))
}

pub fn pack(app: &App, file: Option<&Path>, mirror: Option<&Path>) -> Result<Answer> {
    let store = Store::locate()?;
    store.active()?;
    if mirror.is_some_and(|folder| folder.to_string_lossy().contains("://")) {
        return Err(Error::usage("`pack --mirror` adds to a folder, not to an address")
            .hint("name the folder that the server serves"));
    }
    let mut opened = mirror.map(|folder| Mirror::open(folder, &app.ui)).transpose()?;
    let scratch = mirror.filter(|_| file.is_none()).map(Scratch::inside).transpose()?;
    let (asset, mut path) =
        fleet::pack(&store, file.or(scratch.as_ref().map(Scratch::path)).unwrap_or(".".as_ref()), &app.ui)?;
    if let Some(mirror) = &mut opened {
        let in_mirror = mirror.add(&asset, |to| Ok(store::copy_atomically(&path, to, 0o644)?))?;
        mirror.publish(None, &app.ui)?;
        path = file.map_or(in_mirror, |_| path);
    }
    let text = Page::new()
        .literal(format!("{}  {}", asset.sha256.map(String::from).unwrap_or_default(), path.display()))
        .finish();
    Ok(Answer::new(text, json!({"path": path.to_string_lossy(), "asset": Row::from(asset)})))
}

fn choices(release: &Release, hardware: &Hardware) -> Result<Choices> {
    let choices = release.choices(hardware)?;
    match &choices.from {
        Some(Provider::Path(_)) => Err(Error::usage("here `--from` takes a publisher, not a path")
            .hint("install that build, then `gfxup pack --mirror DIR`")),
        Some(Provider::Publisher(name)) if name == conda::name() => {
            Err(Error::usage(format!("{name} publishes no single archive to copy or pin"))
                .hint("install from it, then `gfxup pack --mirror DIR`"))
        }
        _ => Ok(choices),
    }
}
