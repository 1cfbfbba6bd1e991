//! The facts that a build reports about itself. This type is stored as it is.

use serde::{Deserialize, Serialize};

use super::proof::AGREEMENT;

/// The feature of downloading over HTTPS.
pub const TLS: &str = "tls";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Facts {
    /// The build number. It is `None` for a build without its git history, which reports 0 or 1.
    pub number: Option<u64>,
    pub commit: Option<String>,
    pub features: Vec<String>,
    pub tools: Vec<String>,
    /// The long flags that `--help` lists. The list is empty if that could not be read.
    pub flags: Vec<String>,
}

impl Facts {
    pub fn has_flag(&self, flag: &str) -> bool {
        self.flags.iter().any(|known| known == flag)
    }

    /// Returns whether the build has this feature or tool. `agreement` always counts, as its own check decides that.
    pub fn provides(&self, wanted: &String) -> bool {
        wanted == AGREEMENT || self.features.contains(wanted) || self.tools.contains(wanted)
    }

    /// Returns the features and main tools that `before` has and this build lacks.
    pub fn losses(&self, before: &Self) -> Vec<String> {
        const MAIN_TOOLS: [&str; 4] = ["llama-server", "llama-cli", "llama-bench", "llama-quantize"];
        // The workloads decide whether the loss of TLS matters.
        let features = before.features.iter().filter(|feature| *feature != TLS);
        let tools = before.tools.iter().filter(|tool| MAIN_TOOLS.contains(&tool.as_str()) || is_rpc_server(tool));
        let has_rpc_server = self.tools.iter().any(|tool| is_rpc_server(tool));
        features
            .chain(tools)
            .filter(|name| !(self.provides(name) || (is_rpc_server(name) && has_rpc_server)))
            .cloned()
            .collect()
    }
}

/// The RPC server has had more than one name.
fn is_rpc_server(tool: &str) -> bool {
    tool.ends_with("rpc-server")
}
