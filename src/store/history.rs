//! The history: a line of JSON for each run, from the oldest.

use std::io::{Read, Seek, SeekFrom, Write};

use fs_err::os::unix::fs::OpenOptionsExt;
use serde::{Deserialize, Serialize};

use super::{HISTORY, Store, atomic, format};
use crate::domain::run::Run;
use crate::error::Result;

/// Past this size the older half goes.
const LARGEST: usize = 2 << 20;

#[derive(Serialize, Deserialize)]
struct Entry {
    schema: u64,
    #[serde(flatten)]
    run: Run,
}

impl Store {
    /// The runs of every profile, from the newest. Each is parsed only when it is reached, and a damaged one is skipped.
    pub fn history(&self) -> impl Iterator<Item = Run> + use<> {
        let lines: Vec<_> = String::from_utf8_lossy(&self.end_of_history()).lines().rev().map(String::from).collect();
        let entries = lines.into_iter().filter_map(|line| serde_json::from_str::<Entry>(&line).ok());
        entries.filter(|entry| entry.schema <= format::NEWEST).map(|entry| entry.run)
    }

    /// Only its owner may read it, as it names the workloads and their files.
    pub fn add_to_history(&self, runs: impl IntoIterator<Item = Run>) -> Result<()> {
        let path = self.home.join(HISTORY);
        let present = self.end_of_history();
        if present.len() >= LARGEST {
            let newer = present[LARGEST / 2..].splitn(2, |byte| *byte == b'\n').last().unwrap_or_default();
            atomic::write(&path, newer, 0o600)?;
        }
        // A run that was killed may have left half a line.
        let start = if present.last().is_some_and(|byte| *byte != b'\n') { "\n" } else { "" };
        let line = |run| Ok(serde_json::to_string(&Entry { schema: format::NEWEST, run })? + "\n");
        let lines = runs.into_iter().map(line).collect::<std::io::Result<String>>()?;
        let mut file = fs_err::OpenOptions::new().append(true).create(true).mode(0o600).open(&path)?;
        Ok(file.write_all(format!("{start}{lines}").as_bytes())?)
    }

    fn end_of_history(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        let _ = std::fs::File::open(self.home.join(HISTORY)).and_then(|mut file| {
            file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(LARGEST as u64)))?;
            file.read_to_end(&mut bytes)
        });
        bytes
    }
}
