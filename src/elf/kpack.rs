//! The `.rocm_kpack_ref` section of a library whose device code lives in separate `.kpack` files.

use rmpv::ValueRef;

/// Where the library looks, relative to its own folder. `@GFXARCH@` stands for the target.
pub fn search_paths(mut section: &[u8]) -> Option<Vec<String>> {
    let ValueRef::Map(fields) = rmpv::decode::read_value_ref_with_max_depth(&mut section, 32).ok()? else {
        return None;
    };
    let (_, paths) = fields.iter().find(|(key, _)| text(key) == Some("kpack_search_paths"))?;
    paths.as_array()?.iter().map(|path| text(path).map(str::to_owned)).collect()
}

fn text<'a>(value: &'a ValueRef) -> Option<&'a str> {
    match value {
        ValueRef::String(text) => text.as_str(),
        _ => None,
    }
}
