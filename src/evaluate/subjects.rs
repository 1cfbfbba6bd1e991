//! Makes a build ready for workloads.

use std::cell::OnceCell;
use std::path::Path;

use super::report::Proven;
use crate::checks::Layout;
use crate::digest::Sha256;
use crate::domain::build::{self, BuildKey, Record};
use crate::domain::workload::Workload;
use crate::error::Result;
use crate::host::Host;
use crate::label::Label;
use crate::llama::{Line, miniature};
use crate::manifests::miniatures;
use crate::trial::build_under_test::BuildUnderTest;

/// For a build that has just passed the checks. `number` is llama.cpp's own build number, where its tag gives that.
pub fn of_proven(
    layout: &Layout,
    proven: &Proven,
    identity: Sha256,
    number: Option<u64>,
    host: &Host,
) -> BuildUnderTest {
    let (plan, facts) = (proven.plan().clone(), proven.facts().clone());
    let build = BuildKey { identity, backend: plan.backend };
    let setup = build::setup(build, &plan, proven.host_files(), host);
    let number = number.or(facts.number);
    BuildUnderTest {
        layout: layout.clone(),
        plan,
        facts,
        number,
        build,
        setup,
        host: host.clone(),
        help: OnceCell::new(),
    }
}

pub fn of_record(layout: Layout, record: &Record, host: &Host) -> BuildUnderTest {
    BuildUnderTest {
        layout,
        plan: record.plan.clone(),
        facts: record.facts.clone(),
        number: record.build.number(&record.facts),
        build: record.key(),
        setup: record.setup(host),
        host: host.clone(),
        help: OnceCell::new(),
    }
}

/// A workload for those who have none, written into `folder`. It is so small that only a threefold slowdown means
/// anything.
pub fn miniature(folder: &Path) -> Result<Workload> {
    fs_err::write(folder.join("dense.gguf"), miniature::write(miniatures::family("dense"), None))?;
    let arguments = ["-m", "dense.gguf", "-c", "512", "-np", "1", "-t", "1", "-ngl", "99"].map(String::from).into();
    let line = Line { arguments, folder: folder.into(), ..Line::default() };
    Ok(Workload { max_slowdown: 67, ..Workload::new(Label::made_from("miniature"), line) })
}
