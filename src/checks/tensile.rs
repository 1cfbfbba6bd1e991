//! The kernel files that rocBLAS opens at the first matrix product. It aborts if they are missing.

use std::path::{Path, PathBuf};

use rmpv::ValueRef;

use crate::environment::names_target;
use crate::folder::names;
use crate::gfx::Gfx;

/// Where rocBLAS looks, from its own folder, in order.
const FOLDERS: [&str; 5] =
    ["../../Tensile/library", "library", "../rocblas/library", "../Tensile/library", "rocblas/library"];
const LARGEST_INDEX: u64 = 4 << 20;

pub enum Stock {
    Whole,
    /// Files that the index names are missing or empty. `is_needed` if llama.cpp's own products use one.
    Holed {
        files: Vec<String>,
        is_needed: bool,
    },
    Absent,
    /// It is laid out in some way that we do not know.
    Unfamiliar,
}

pub fn folder(lib: &Path) -> Option<PathBuf> {
    // Debian adds a version folder.
    let versioned =
        names(&lib.join("rocblas")).into_iter().rev().map(|version| lib.join("rocblas").join(version).join("library"));
    FOLDERS.iter().map(|folder| lib.join(folder)).chain(versioned).find(|folder| folder.is_dir())
}

pub fn stock(folder: &Path, gfx: Gfx) -> Stock {
    let top = names(folder);
    let own =
        top.iter().filter(|name| names_target(name, gfx)).map(|name| folder.join(name)).find(|below| below.is_dir());
    let files = own.as_deref().map_or_else(|| top.clone(), names);
    let is_ours = |name: &&String| own.is_some() || names_target(name, gfx);
    let is_index = |name: &&String| {
        ["TensileLibrary_lazy_", "TensileLibrary_gfx", "TensileLibrary."].iter().any(|start| name.starts_with(start))
            && (name.contains(".dat") || name.contains(".yaml"))
    };
    let is_shared = |name: &&String| name.starts_with("TensileLibrary.") && files.iter().any(|name| is_ours(&name));
    let Some(index) = files.iter().filter(is_index).find(|name| is_ours(name) || is_shared(name)) else {
        let is_familiar = |name: &String| {
            name.contains("gfx") && ["Tensile", "Kernels", "gfx"].iter().any(|start| name.starts_with(start))
        };
        return if top.is_empty() || top.iter().any(is_familiar) { Stock::Absent } else { Stock::Unfamiliar };
    };
    let place = own.as_deref().unwrap_or(folder);
    let is_filled = |name: &String| place.join(name).metadata().is_ok_and(|file| file.len() > 0);
    let has_code = |part: &String| {
        let is_code = |name: &&String| {
            name.starts_with(part) && is_ours(name) && [".co", ".hsaco"].iter().any(|ending| name.contains(ending))
        };
        files.iter().filter(is_code).any(is_filled)
    };
    let lost = parts(&place.join(index)).into_iter().filter(|part| !has_code(part));
    let empty = files.iter().filter(|name| (*name == index || is_ours(name)) && !is_filled(name)).cloned();
    match empty.chain(lost).collect::<Vec<_>>() {
        files if files.is_empty() => Stock::Whole,
        mut files => {
            files.sort_by_key(|name| !is_needed(name));
            Stock::Holed { is_needed: is_needed(&files[0]), files }
        }
    }
}

/// llama.cpp multiplies half and single precision, with the first matrix transposed. Bundles may leave out the rest.
fn is_needed(name: &str) -> bool {
    let is_our_type = ["_Type_HH_", "_Type_HS_", "_Type_SS_"].iter().any(|kind| name.contains(kind));
    !name.contains("_Type_") || (is_our_type && (name.contains("Alik_Bljk") || !name.contains("_l_A")))
}

/// The parts that a lazy index loads on first use. An index that cannot be read names none.
fn parts(index: &Path) -> Vec<String> {
    fn gather(value: &ValueRef, found: &mut Vec<String>) {
        match value {
            ValueRef::String(text) => {
                found.extend(text.as_str().filter(|text| text.starts_with("TensileLibrary_")).map(crate::text::excerpt))
            }
            ValueRef::Array(items) => items.iter().for_each(|item| gather(item, found)),
            ValueRef::Map(pairs) => pairs.iter().for_each(|(_, item)| gather(item, found)),
            _ => {}
        }
    }
    let is_small = index.metadata().is_ok_and(|file| file.len() <= LARGEST_INDEX);
    let bytes = is_small.then(|| std::fs::read(index).ok()).flatten().unwrap_or_default();
    let mut found = Vec::new();
    rmpv::decode::read_value_ref_with_max_depth(&mut &bytes[..], 128)
        .iter()
        .for_each(|value| gather(value, &mut found));
    found.sort();
    found.dedup();
    found
}
