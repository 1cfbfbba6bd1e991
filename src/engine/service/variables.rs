//! Chooses which of this shell's variables go into the units that gfxup writes.

use std::collections::BTreeMap;

use crate::manifests::name_matches;
use crate::process::{self, trust};
use crate::store::Store;

/// An update needs these to download, even where they hold a login. Proxies are often set in lower case.
const FOR_DOWNLOADS: [&str; 7] =
    ["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY", "GITHUB_TOKEN", "GH_TOKEN", "GFXUP_*"];
/// An update gets these unless they look like secrets. A final `*` stands for any ending.
const FOR_TOOLS: [&str; 6] = ["SSL_CERT_FILE", "SSL_CERT_DIR", "CONDA_*", "MAMBA_*", "VK_*", "TMPDIR"];

/// These say which engine has the images and where its settings are. A launcher needs them too.
const FOR_ENGINES: [&str; 7] = [
    "CONTAINERS_*",
    "CONTAINER_HOST",
    "CONTAINER_CONNECTION",
    "REGISTRY_AUTH_FILE",
    "DOCKER_HOST",
    "DOCKER_CONTEXT",
    "DOCKER_CONFIG",
];

/// Returns the variables of the nightly update and of gfxup's other units.
pub fn for_updates(store: &Store) -> BTreeMap<String, String> {
    let mut variables = for_server(store);
    for (name, value) in process::own_variables() {
        let is_for_downloads = FOR_DOWNLOADS.iter().any(|pattern| name_matches(pattern, &name.to_uppercase()));
        let is_for_tools = FOR_TOOLS.iter().any(|pattern| name_matches(pattern, &name));
        if is_for_downloads || (is_for_tools && !process::is_secret(&name, &value)) {
            variables.entry(name).or_insert(value);
        }
    }
    variables.remove("GFXUP_PROFILE");
    variables.extend(trusted_path().map(|path| ("PATH".into(), path)));
    variables
}

/// Returns gfxup's own variables for a server's launcher, which downloads nothing and so needs no login.
pub fn for_server(store: &Store) -> BTreeMap<String, String> {
    let mut variables = process::own_variables();
    variables.retain(|name, value| {
        (name.starts_with("GFXUP_") && !process::is_secret(name, value))
            || FOR_ENGINES.iter().any(|pattern| name_matches(pattern, name))
    });
    variables.remove("GFXUP_PROFILE");
    variables.insert("GFXUP_HOME".into(), store.home().to_string_lossy().into());
    variables
}

/// Returns `PATH` without other users' folders. Under `sudo -E`, a user could put a `systemctl` of their own there.
fn trusted_path() -> Option<String> {
    let path = std::env::var_os("PATH")?;
    let folders = std::env::split_paths(&path).filter(|folder| folder.is_absolute() && trust::is_trusted(folder));
    std::env::join_paths(folders).ok()?.into_string().ok()
}
