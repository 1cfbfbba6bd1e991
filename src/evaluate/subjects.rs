//! Wraps a build as a `Subject`, on which workloads can be tried.

use std::path::Path;

use super::build_files::BuildFiles;
use super::image::ImageUnderTest;
use super::report::Proven;
use crate::digest::Sha256;
use crate::domain::build::Record;
use crate::domain::workload::Workload;
use crate::error::Result;
use crate::freshness;
use crate::host::Host;
use crate::label::Label;
use crate::llama::{Line, miniature};
use crate::manifests::miniatures;
use crate::trial::build_under_test::{BuildUnderTest, CheckedBuild};
use crate::trial::subject::Subject;

/// Wraps a build that has just passed the checks. `number` is llama.cpp's own build number, if the tag gives it.
pub fn of_proven(
    files: &BuildFiles,
    proven: &Proven,
    identity: Sha256,
    number: Option<u64>,
    host: &Host,
) -> Box<dyn Subject> {
    subject(files.clone(), proven.checked_build(identity, number, host), host)
}

pub fn of_record(files: BuildFiles, record: &Record, host: &Host) -> Box<dyn Subject> {
    let build = CheckedBuild {
        plan: record.plan.clone(),
        facts: record.facts.clone(),
        number: record.build.number(&record.facts),
        key: record.key(),
        setup: freshness::setup_of(record, host),
    };
    subject(files, build, host)
}

fn subject(files: BuildFiles, build: CheckedBuild, host: &Host) -> Box<dyn Subject> {
    match files {
        BuildFiles::Folder(layout) => Box::new(BuildUnderTest::new(layout, build, host.clone())),
        BuildFiles::Image(image) => Box::new(ImageUnderTest { image, build, host: host.clone() }),
    }
}

/// Writes a tiny model into `folder`, and returns a workload for owners who have none. The model is so small that only
/// a threefold slowdown means anything.
pub fn miniature(folder: &Path) -> Result<Workload> {
    fs_err::write(folder.join("dense.gguf"), miniature::write(miniatures::family("dense"), None))?;
    let arguments = ["-m", "dense.gguf", "-c", "512", "-np", "1", "-t", "1", "-ngl", "99"].map(String::from).into();
    let line = Line { arguments, folder: folder.into(), ..Line::default() };
    Ok(Workload { max_slowdown: 67, ..Workload::new(Label::made_from("miniature"), line) })
}
