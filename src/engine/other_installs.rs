//! Builds of llama.cpp that people have from before gfxup.

use std::path::PathBuf;

use crate::checks::Layout;
use crate::error::Hint;
use crate::folder::names;
use crate::host::Host;
use crate::llama::SERVER;
use crate::store::Store;

/// Each one's folder. Nothing is run.
pub fn find(host: &Host) -> Vec<PathBuf> {
    let (variable, home) =
        (|name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from), std::env::home_dir());
    let caches = [
        variable("XDG_CACHE_HOME"),
        home.as_ref().map(|home| home.join(".cache")),
        Some(host.root.locate("/var/lib/lemonade/.cache")),
    ];
    let lemonade = caches
        .into_iter()
        .flatten()
        .map(|cache| cache.join("lemonade"))
        .chain(variable("LEMONADE_CACHE_DIR"))
        .map(|cache| cache.join("bin/llamacpp"));
    let lemonade = lemonade.flat_map(|folder| names(&folder).into_iter().map(move |backend| folder.join(backend)));
    let unsloth = [variable("UNSLOTH_STUDIO_HOME"), home.map(|home| home.join(".unsloth"))]
        .into_iter()
        .flatten()
        .map(|top| top.join("llama.cpp"));
    let on_path = which::which_all(SERVER).into_iter().flatten();
    let mut found = Vec::new();
    for place in on_path.chain(variable("UNSLOTH_LLAMA_CPP_PATH")).chain(unsloth).chain(lemonade) {
        let Ok(layout) = Layout::find(&place) else { continue };
        if Store::around(&layout.server).is_none() && !found.iter().any(|known| known == layout.bin()) {
            found.push(layout.bin().to_owned());
        }
    }
    found
}

pub fn hints(host: &Host) -> Vec<Hint> {
    find(host).into_iter().map(Hint::CheckOrAdopt).collect()
}
