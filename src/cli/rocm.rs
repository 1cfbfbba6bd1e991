//! `rocm list`, `rocm install` and `rocm remove`.

use semver::Version;

use super::args::RocmInstall;
use super::{Answer, App};
use crate::domain::choices::Choices;
use crate::engine::runtimes::Installer;
use crate::error::{Cause, Error, Hint, Result};
use crate::gfx::Backend;
use crate::ops::rocm::{self, Unpinned};
use crate::publisher::{Wheel, wheel};
use crate::store::Written;
use crate::text;
use crate::ui::Page;
use crate::ui::json::Changed;
use crate::ui::json::store::{InstalledRuntime, Runtimes};

pub fn list(app: &App) -> Result<Answer> {
    let store = app.store()?;
    let (runtimes, pins) = (store.runtimes()?, wheel::pins().collect::<Vec<_>>());
    let targets = store.choices()?.unwrap_or_default().scope(&store.host()?, Backend::Rocm).targets;
    let pinned = wheel::versions(&pins, &targets);
    let installed = runtimes.iter().map(|runtime| {
        let size = runtime.inventory.as_ref().map_or("damaged".into(), |files| text::size(files.size()));
        let served = text::list(runtime.wheels.iter().filter_map(Wheel::target));
        vec!["installed".into(), runtime.version.to_string(), format!("{served}, {size}")]
    });
    let others =
        pinned.iter().filter(|version| runtimes.iter().all(|runtime| runtime.version != **version)).map(|version| {
            let size = wheel::size(&wheel::set(&pins, version, &targets));
            vec![
                "pinned".into(),
                version.to_string(),
                size.map(|size| format!("{} to fetch", text::size(size))).unwrap_or_default(),
            ]
        });
    let mut page = Page::new();
    if runtimes.is_empty() {
        page.line("no managed ROCm is installed; `gfxup install` fetches one if a build needs it");
    }
    page.table(installed.chain(others));
    Ok(Answer::new(page.finish(), Runtimes { runtimes: runtimes.iter().map(Into::into).collect(), pinned }))
}

pub fn install(app: &App, args: &RocmInstall) -> Result<Answer> {
    let store = app.store()?;
    let host = store.host()?;
    let mut choices = store.choices()?.unwrap_or_default();
    let catalog = app.catalog(args.source.location(choices.mirror.as_deref())?)?;
    if !args.gfx.is_empty() || !args.gpu.is_empty() {
        choices =
            Choices { gfx: super::values::all_targets(&args.gfx), gpus: host.topology.pin(&args.gpu)?, ..choices };
    }
    let targets: std::collections::BTreeSet<_> = choices.scope(&host, Backend::Rocm).targets.into_iter().collect();
    if targets.is_empty() {
        return Err(Error::needs_user(Cause::NO_ROCM_DEVICE, "this machine has no AMD GPU to fetch ROCm for")
            .hint(Hint::NameOtherGpu));
    }
    let installer = Installer { store: &store, lock: &store.lock(&app.ui)?, catalog: &catalog, progress: &app.ui };
    let unpinned = if args.allow_unpinned { Unpinned::Allowed } else { Unpinned::Refused };
    let changed = rocm::install(&installer, &args.version, &Vec::from_iter(targets), unpinned)? == Written::Changed;
    let runtime = store.runtimes()?.iter().find(|runtime| runtime.version == args.version).map(Into::into);
    let state = if changed { "is installed, and builds are now tried with it too" } else { "was installed already" };
    let text = Page::new().line(format!("ROCm {} {state}", args.version)).finish();
    Ok(Answer::new(text, InstalledRuntime { changed, runtime }))
}

pub fn remove(app: &App, version: &Version) -> Result<Answer> {
    rocm::remove(&app.store()?, version, &app.ui)?;
    Ok(Answer::new(Page::new().line(format!("removed ROCm {version}")).finish(), Changed { changed: true }))
}
