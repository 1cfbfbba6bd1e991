//! Finds the builds of llama.cpp that were on this machine before gfxup.

use std::path::PathBuf;

use itertools::Itertools;

use crate::checks::Layout;
use crate::error::Hint;
use crate::folder::names;
use crate::host::Host;
use crate::llama::SERVER;
use crate::store::Store;

/// Returns the folder of each build. None of them is run.
pub fn find(host: &Host) -> Vec<PathBuf> {
    let mut places: Vec<_> = which::which_all(SERVER).into_iter().flatten().collect();
    places.extend(unsloth_places());
    places.extend(lemonade_places(host));
    let layouts = places.iter().filter_map(|place| Layout::find(place).ok());
    layouts
        .filter(|layout| Store::around(&layout.server).is_none())
        .map(|layout| layout.bin().to_owned())
        .unique()
        .collect()
}

fn unsloth_places() -> Vec<PathBuf> {
    let mut places = Vec::from_iter(path_in("UNSLOTH_LLAMA_CPP_PATH"));
    places.extend(path_in("UNSLOTH_STUDIO_HOME").map(|studio| studio.join("llama.cpp")));
    places.extend(std::env::home_dir().map(|home| home.join(".unsloth/llama.cpp")));
    places
}

fn lemonade_places(host: &Host) -> Vec<PathBuf> {
    let caches = [
        path_in("XDG_CACHE_HOME").map(|cache| cache.join("lemonade")),
        std::env::home_dir().map(|home| home.join(".cache/lemonade")),
        Some(host.root.locate("/var/lib/lemonade/.cache").join("lemonade")),
        path_in("LEMONADE_CACHE_DIR"),
    ];
    let mut places = Vec::new();
    for cache in caches.into_iter().flatten() {
        let folder = cache.join("bin/llamacpp");
        places.extend(names(&folder).into_iter().map(|backend| folder.join(backend)));
    }
    places
}

fn path_in(variable: &str) -> Option<PathBuf> {
    std::env::var_os(variable).filter(|value| !value.is_empty()).map(PathBuf::from)
}

pub fn hints(host: &Host) -> Vec<Hint> {
    find(host).into_iter().map(Hint::CheckOrAdopt).collect()
}
