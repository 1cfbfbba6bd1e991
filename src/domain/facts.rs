//! What a build says about itself.

use serde::{Deserialize, Serialize};

use super::proof::AGREEMENT;

/// The feature of downloading over HTTPS.
pub const TLS: &str = "tls";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Facts {
    /// `None` also for the 0 and 1 that builds without their git history report.
    pub number: Option<u64>,
    pub commit: Option<String>,
    pub features: Vec<String>,
    pub tools: Vec<String>,
    /// The long flags in `--help`; empty if it could not be read.
    pub flags: Vec<String>,
}

impl Facts {
    pub fn has_flag(&self, flag: &str) -> bool {
        self.flags.iter().any(|known| known == flag)
    }

    /// `agreement` is left to its own check.
    pub fn provides(&self, wanted: &String) -> bool {
        wanted == AGREEMENT || self.features.contains(wanted) || self.tools.contains(wanted)
    }

    /// The features and main tools that `before` has and this build lacks.
    pub fn losses(&self, before: &Self) -> Vec<String> {
        const MAIN_TOOLS: [&str; 4] = ["llama-server", "llama-cli", "llama-bench", "llama-quantize"];
        let is_rpc_server = |tool: &String| tool.ends_with("rpc-server");
        let is_kept =
            |name: &String| self.provides(name) || (is_rpc_server(name) && self.tools.iter().any(is_rpc_server));
        let tools = before.tools.iter().filter(|tool| MAIN_TOOLS.contains(&tool.as_str()) || is_rpc_server(tool));
        // Whether the loss of TLS matters is for the workloads to say.
        before
            .features
            .iter()
            .filter(|feature| *feature != TLS)
            .chain(tools)
            .filter(|name| !is_kept(name))
            .cloned()
            .collect()
    }
}
