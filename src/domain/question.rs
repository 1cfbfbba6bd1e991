//! The questions that a trial asks a server. Baselines store these names as they are.

use serde::{Deserialize, Serialize};

/// The questions are asked in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Question {
    Text,
    Drafting,
    FollowUp,
    Embeddings,
    Reranking,
    Routing,
    Template,
    Chat,
    Stream,
    ToolCall,
    JsonSchema,
    Image,
    Page,
    Models,
    DeepText,
    Check,
}

impl Question {
    /// Returns whether the CPU is asked this question too. The others would take a CPU too long.
    pub fn suits_cpu(self) -> bool {
        matches!(self, Self::Text | Self::Embeddings | Self::Reranking)
    }
}
