//! `mirror`, `lock` and `pack`.

use std::path::Path;

use super::args::{self, Hardware, Release};
use super::{Answer, App, settings};
use crate::domain::build::Origin;
use crate::domain::choices::{Choices, Provider};
use crate::engine::runtimes;
use crate::error::{Cause, Error, Hint, Result};
use crate::fetch::Location;
use crate::gfx::Backend;
use crate::ops::fleet::{self, Mirror, Picker};
use crate::ops::releases;
use crate::process::Scratch;
use crate::progress::Progress;
use crate::publisher::pinned::{self, Pinned};
use crate::publisher::{PACKED, Row, Wheel, conda, wheel};
use crate::store;
use crate::ui::{Page, builds, json};

pub fn mirror(app: &App, args: &args::Mirror) -> Result<Answer> {
    let store = app.store()?;
    refuse_image(&store, "mirror")?;
    let host = store.host()?;
    let mut choices = choices(app, &args.release, &args.hardware)?;
    let locked = args.locked.as_deref().map(settings::lock_file).transpose()?;
    // `GFXUP_MIRROR` may well name the very folder that is being refreshed.
    let is_itself = |upstream: &Location| matches!(upstream, Location::File(path) if path.canonicalize().ok() == args.folder.canonicalize().ok());
    let catalog = app.catalog(args.release.source.location(None)?.filter(|upstream| !is_itself(upstream)))?;
    choices.tag = releases::resolve_tag(&store, &catalog, &choices, &app.ui);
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
    let known = [runtimes::on_offer(&store, &catalog, &choices)?, mirror.wheels.clone()].concat();
    let picker = Picker { catalog: &catalog, choices: &choices, wheels: &known, progress: &app.ui };
    let assets = match &locked {
        Some(locked) => locked.assets.clone(),
        None => picker.for_mirror(args.releases.get()).inspect(|_| app.note_unknown_publishers(&catalog, &choices))?,
    };
    if assets.iter().all(|asset| asset.targets.is_empty()) && choices.gfx.is_empty() {
        app.ui.note("no ROCm build is copied, as this machine has no AMD GPU; name the fleet's targets with `--gfx`");
    }
    mirror.fetch(&assets, &catalog, &app.ui)?;
    let demanded = locked
        .as_ref()
        .map_or(args.rocm.clone(), |locked| locked.wheels.iter().map(|wheel| wheel.version.clone()).collect());
    let runtimes = match locked {
        Some(locked) => vec![locked.wheels.into_iter().map(Wheel::or_pinned).collect()],
        None => {
            let installed = store.runtimes()?.into_iter().map(|runtime| runtime.version);
            let held = mirror.wheels.iter().map(|wheel| wheel.version.clone()).filter(|_| !args.prune);
            let versions: Vec<_> = installed.chain(held).chain(demanded.clone()).collect();
            fleet::runtimes(&known, &versions, &assets, &choices.gfx)
        }
    };
    require_hashes(&args.rocm, &runtimes.concat(), &choices)?;
    for wheels in &runtimes {
        match mirror.fetch_runtime(wheels, &catalog, &app.ui) {
            Err(error) if !demanded.contains(&wheels[0].version) => {
                app.ui.warn(&format!("ROCm {} is not copied: {error}", wheels[0].version))
            }
            fetched => fetched?,
        }
    }
    mirror.publish(args.prune.then_some(&Pinned { assets, wheels: runtimes.concat() }), &app.ui)?;
    let mut page = Page::new();
    page.heading(format!(
        "`{}` {}",
        args.folder.display(),
        if mirror.has_changed { "now holds" } else { "was already up to date, with" }
    ));
    builds::assets(&mut page, &mirror.assets, &mirror.wheels);
    Ok(Answer::new(
        page.finish(),
        json::store::Pinned::new(mirror.has_changed, &args.folder, &mirror.assets, &mirror.wheels),
    ))
}

pub fn lock(app: &App, args: &args::Lock) -> Result<Answer> {
    let store = app.store()?;
    refuse_image(&store, "lock")?;
    let host = store.host()?;
    let mut choices = choices(app, &args.release, &args.hardware)?;
    let active = store.active().ok();
    let remembered = store.choices()?.unwrap_or_default();
    let catalog = app.catalog(args.release.source.location(remembered.mirror.as_deref())?)?;
    choices.tag = releases::resolve_tag(&store, &catalog, &choices, &app.ui);
    // Where ROCm lost to Vulkan here, a lock for this machine must not bring it back.
    if choices.gfx.is_empty() && active.as_ref().is_none_or(|active| active.plan.backend == Backend::Rocm) {
        choices.gfx = remembered.scope(&host, Backend::Rocm).targets;
    }
    if active.as_ref().is_some_and(|active| active.build.origin != Origin::Prebuilt) {
        app.ui.note(
            "the active build is not a download, so the newest prebuilt is locked; `gfxup pack --mirror` makes it one",
        );
    }
    let known = [store.first_uses()?, runtimes::on_offer(&store, &catalog, &choices)?].concat();
    let wants_newest = args.release.tag.as_ref().is_some_and(|tag| tag.as_str() == "latest");
    let proven = if wants_newest { None } else { active.as_ref() };
    let assets = Picker { catalog: &catalog, choices: &choices, wheels: &known, progress: &app.ui }.for_lock(proven)?;
    app.note_unknown_publishers(&catalog, &choices);
    let in_use =
        store.runtimes()?.into_iter().filter(|runtime| active.as_ref().is_some_and(|active| runtime.serves(active)));
    let versions: Vec<_> = in_use.map(|runtime| runtime.version).chain(args.rocm.clone()).collect();

    let wheels = fleet::runtimes(&known, &versions, &assets, &choices.gfx).concat();
    require_hashes(&args.rocm, &wheels, &choices)?;
    let mut page = Page::new();
    builds::assets(page.heading(format!("`{}` pins", args.output.display())), &assets, &wheels);
    let content = pinned::render(
        "Written by `gfxup lock`. Use it with `gfxup install --locked`.",
        Pinned { assets: assets.clone(), wheels: wheels.clone() },
    );
    let changed = store::write_atomically(&args.output, content.as_bytes(), 0o644)? == store::Written::Changed;
    Ok(Answer::new(page.finish(), json::store::Pinned::new(changed, &args.output, &assets, &wheels)))
}

pub fn pack(app: &App, file: Option<&Path>, mirror: Option<&Path>) -> Result<Answer> {
    let store = app.store()?;
    store.active()?;
    refuse_image(&store, "pack")?;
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
        .literal(format!("{}  {}", asset.sha256.map(|hash| hash.to_string()).unwrap_or_default(), path.display()))
        .finish();
    Ok(Answer::new(text, json::store::Packed { path: json::path(path), asset: Row::from(asset) }))
}

/// A version that was named must serve every target.
fn require_hashes(named: &[semver::Version], found: &[Wheel], choices: &Choices) -> Result<()> {
    let whole = wheel::versions(found, &choices.gfx);
    named.iter().find(|version| !whole.contains(version)).map_or(Ok(()), |version| {
        let message = format!("gfxup knows no hashes of ROCm {version} for {}", crate::text::list(&choices.gfx));
        Err(Error::unsupplied(Cause::NO_CHECKSUM, message).hint(Hint::AllowUnpinned(version.clone())))
    })
}

fn choices(app: &App, release: &Release, hardware: &Hardware) -> Result<Choices> {
    let choices = release.choices(hardware, None, &app.config()?)?;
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

/// A lock file, a mirror and a pack would each give other machines something else than this one runs.
fn refuse_image(store: &store::Store, command: &str) -> Result<()> {
    let Some(image) = store.active().ok().and_then(|active| active.build.image) else { return Ok(()) };
    let message = format!("`{command}` works on archives, and the active build is the image `{}`", image.reference);
    Err(Error::usage(message)
        .hint("share an image through a registry, and pin it with `gfxup install --image NAME@sha256:DIGEST`")
        .hint("or name a profile that has no image with `--profile`"))
}
