//! Whether the objects of a closure fit together: symbol versions and undefined symbols.

use super::loader::{Closure, Loaded};
use super::object::VersionNeed;

pub enum Gap<'a> {
    /// `provider` lacks a version that `needer` was linked against.
    Version { needer: &'a Loaded, provider: &'a Loaded, version: &'a str },
    /// Nothing in scope defines `name`. A lazy one fails only if it is ever called.
    Symbol { needer: &'a Loaded, name: &'a str, version: Option<&'a VersionNeed>, is_lazy: bool },
    /// The object's tables cannot be located, so nothing is known of what it needs or offers.
    Opaque(&'a Loaded),
}

/// The gaps of the objects for which `is_wanted` holds. Of a plugin's closure, only what it added is looked at.
pub fn gaps<'a>(closure: &'a Closure, is_wanted: impl Fn(&Loaded) -> bool) -> Vec<Gap<'a>> {
    let scope: Option<Vec<_>> = closure.objects.iter().map(|loaded| loaded.object.symbols.as_ref()).collect();
    // With a library missing or unreadable, any symbol might have come from it.
    let scope = scope.filter(|_| closure.misses.is_empty());
    let mut gaps = Vec::new();
    for needer in closure.objects[closure.plugin_start.unwrap_or(0)..].iter().filter(|loaded| is_wanted(loaded)) {
        let Some(symbols) = &needer.object.symbols else {
            gaps.push(Gap::Opaque(needer));
            continue;
        };
        let mut absent = Vec::new();
        for (index, need) in symbols.needed_versions.iter().enumerate() {
            let Some(provider) = closure.find(&need.library) else { continue };
            let offered = provider.object.symbols.as_ref().map_or(&[][..], |symbols| &symbols.defined_versions);
            // The loader only warns about a provider that has no versions at all, and about a weak need.
            if !offered.is_empty() && !offered.contains(&need.version) {
                absent.push(index);
                if !need.is_weak {
                    gaps.push(Gap::Version { needer, provider, version: &need.version });
                }
            }
        }
        let Some(scope) = &scope else { continue };
        // ggml opens its plugins with RTLD_NOW.
        let binds_now = needer.object.binds_now || closure.plugin_start.is_some();
        for import in symbols.imports.iter().filter(|import| import.version.is_none_or(|at| !absent.contains(&at))) {
            let version = import.version.map(|index| &symbols.needed_versions[index]);
            if !scope.iter().any(|other| other.exports(&import.name, version.map(|need| need.version.as_str()))) {
                gaps.push(Gap::Symbol { needer, name: &import.name, version, is_lazy: import.is_lazy && !binds_now });
            }
        }
    }
    gaps
}
