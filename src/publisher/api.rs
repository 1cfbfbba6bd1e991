//! The few fields that gfxup reads of a release in GitHub's REST API.

use serde::Deserialize;

use super::listing::File;

#[derive(Clone, Deserialize)]
pub struct Release {
    pub tag_name: String,
    #[serde(default)]
    pub draft: bool,
    #[serde(default)]
    pub prerelease: bool,
    pub published_at: Option<String>,
    target_commitish: Option<String>,
    body: Option<String>,
    #[serde(default)]
    assets: Vec<Asset>,
}

#[derive(Clone, Deserialize)]
struct Asset {
    name: String,
    state: Option<String>,
    size: Option<u64>,
    digest: Option<String>,
}

impl Release {
    pub fn files(&self) -> Vec<File> {
        let uploaded =
            self.assets.iter().filter(|asset| asset.state.as_deref().is_none_or(|state| state == "uploaded"));
        let file = |asset: &Asset| File {
            name: asset.name.clone(),
            sha256: asset.digest.as_ref().and_then(|digest| digest.parse().ok()),
            size: asset.size,
            targets: Vec::new(),
        };
        uploaded.map(file).collect()
    }

    /// A repackager names llama.cpp's commit in the notes; only upstream's own tag points at it.
    pub fn commit(&self, is_upstream: bool) -> Option<String> {
        let lines = self.body.iter().flat_map(|body| body.lines()).filter(|line| line.contains("Llama.cpp Commit"));
        let stated =
            lines.filter_map(|line| line.split_once("**:")?.1.split_whitespace().next()).max_by_key(|hash| hash.len());
        stated.or(self.target_commitish.as_deref().filter(|_| is_upstream)).and_then(super::listing::commit)
    }
}
