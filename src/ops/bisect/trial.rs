//! One step of a bisection: a release is fetched, checked and put to the test.

use std::ffi::{OsStr, OsString};
use std::io::Write;
use std::process::Command;
use std::time::Duration;

use fs_err::os::unix::fs::OpenOptionsExt;

use super::span::Span;
use crate::bisection::{Mark, Step};
use crate::build::Record;
use crate::candidate::Candidate;
use crate::cause::Cause;
use crate::checks::{Check, Layout, Name, Status, flaw};
use crate::digest::Sha256;
use crate::environment::{self, Inherited};
use crate::error::{Error, Result};
use crate::evaluate::{self, Obtained, Role, Supplier, Verdict, Witness};
use crate::hint::Hint;
use crate::ops::attempt::Passed;
use crate::ops::run::Run;
use crate::ops::workout;
use crate::process::{Deadline, Ending, Scratch, Supervised};
use crate::progress::Unit;
use crate::publisher::{Offers, Tag};
use crate::select::Aim;
use crate::workload::{self, Workload};
use crate::{diagnose, text};

/// As for `git bisect run`.
const SKIP: i32 = 125;
/// What a step's detail starts with if the release failed the checks, and so never got to the test.
const CHECKS: &str = "in the checks, ";

pub enum Test {
    /// With none, a miniature is timed.
    Workloads(Vec<Workload>),
    Command(Vec<OsString>),
}

impl Test {
    pub fn digest(&self) -> Sha256 {
        match self {
            Self::Workloads(workloads) => workload::digest(workloads),
            Self::Command(words) => Sha256::of(text::shell_line(words)),
        }
    }
}

pub struct Examiner<'a> {
    span: &'a Span,
    test: &'a Test,
    /// The good release, which the others are held to.
    reference: Option<Passed>,
}

type Finding = (Mark, String);

impl<'a> Examiner<'a> {
    pub fn new(span: &'a Span, test: &'a Test) -> Self {
        Self { span, test, reference: None }
    }

    /// `wanted` is how the bad release failed, once that is known. Another kind of failure hides the answer.
    pub fn examine(&mut self, run: &mut Run, tag: &Tag, wanted: Option<&Step>) -> Result<Step> {
        let (mark, detail) = self.finding(run, tag, wanted)?;
        let kind = |mark: &Mark, detail: &str| (detail.starts_with(CHECKS), *mark == Mark::Bad(Cause::SLOWER));
        let is_other = mark != Mark::Good
            && wanted.is_some_and(|wanted| kind(&wanted.mark, &wanted.detail) != kind(&mark, &detail));
        Ok(Step { tag: tag.clone(), mark: if is_other { Mark::Skipped } else { mark }, detail })
    }

    fn finding(&mut self, run: &mut Run, tag: &Tag, wanted: Option<&Step>) -> Result<Finding> {
        let (store, good) = (run.context.store, &self.span.tags[0]);
        if self.reference.is_none() {
            match self.prove(run, good)? {
                Ok(build) => self.reference = Some(build),
                Err(finding) if tag == good => return Ok(finding),
                Err((_, why)) => {
                    return Err(Error::failed(Cause::UNPROVEN, format!("{good} is no longer good: {why}")));
                }
            }
        }
        let own = match (tag != good).then(|| self.prove(run, tag)).transpose()? {
            Some(Err(finding)) => return Ok(finding),
            Some(Ok(build)) => Some(build),
            None => None,
        };
        let Some(reference) = &self.reference else { unreachable!("it was proven above") };
        let build = own.as_ref().unwrap_or(reference);
        if let Some(new) = build
            .proven
            .flaws()
            .into_iter()
            .flatten()
            .find(|flaw| !flaw.is_among(reference.proven.flaws().unwrap_or_default()))
        {
            let is_sought = wanted.map_or(matches!(self.test, Test::Workloads(own) if own.is_empty()), |wanted| {
                wanted.detail.starts_with(CHECKS)
            });
            if is_sought {
                return Ok((Mark::Bad(new.cause.clone()), format!("{CHECKS}{}", flaw::describe([new]))));
            }
        }
        if wanted.is_some_and(|wanted| wanted.detail.starts_with(CHECKS)) {
            return Ok((Mark::Good, String::new()));
        }
        let candidate = workout::passed(store, build, &run.host)?;
        let workloads = match self.test {
            Test::Command(words) => return command(run, words, build, &candidate.subject.layout),
            Test::Workloads(workloads) => workloads,
        };
        let reference = own.as_ref().map(|_| workout::passed(store, reference, &run.host)).transpose()?;
        let waived =
            Vec::from_iter(wanted.filter(|wanted| wanted.mark != Mark::Bad(Cause::SLOWER)).map(|_| Cause::SLOWER));
        let rows = workout::examine(run, &candidate, reference.as_ref(), workloads, &waived)?;
        let is_unclear =
            |row: &&Check| row.status == Status::Warning || (row.name == Name::Speed && row.status == Status::Unknown);
        Ok(match (rows.iter().find(|row| row.blocks()), rows.iter().find(is_unclear)) {
            (Some(row), _) => (Mark::Bad(row.cause.clone().unwrap_or(Cause::UNKNOWN)), row.detail.clone()),
            (None, Some(row)) => (Mark::Skipped, row.detail.clone()),
            (None, None) => (Mark::Good, String::new()),
        })
    }

    fn prove(&self, run: &mut Run, tag: &Tag) -> Result<Result<Passed, Finding>> {
        let (store, catalog, progress, backend) =
            (run.context.store, run.context.catalog, run.context.progress, self.span.backend);
        let situation = run.situation(Aim::Install)?;
        let assets = match catalog.assets(&self.span.publisher, tag) {
            Err(error) if error.is_candidates_fault() => return Ok(Err((Mark::Skipped, error.message))),
            assets => assets?,
        };
        let Some(mut candidate) = situation.fitting(&assets, backend) else {
            return Ok(Err((Mark::Skipped, format!("it has no {backend} build for this machine"))));
        };
        let is_whole = |record: &&Record| {
            store
                .inventory(&record.build.id)
                .and_then(|listed| evaluate::rehash(&store.files(&record.build.id), listed))
                .is_ok_and(|check| !check.blocks())
        };
        let (layout, files) =
            match situation.on_disk().filter(|record| Some(record.build.identity) == candidate.identity).find(is_whole)
            {
                Some(record) => {
                    candidate = Candidate { backend, ..Candidate::kept(record) };
                    (Layout::inside(&store.files(&record.build.id))?, None)
                }
                None => {
                    let supplier = Supplier {
                        catalog,
                        workspace: &run.lock.workspace,
                        host: &run.host,
                        choices: &run.choices,
                        backends: &[backend],
                        is_known: &|_| false,
                        progress,
                    };
                    match evaluate::obtain(&supplier, &candidate)? {
                        Obtained::Files(files) => (files.layout.clone(), Some(files)),
                        Obtained::Refused(_, grounds) => return Ok(Err((Mark::Skipped, grounds.detail))),
                        Obtained::Known(_) => unreachable!("nothing is known to this supplier"),
                    }
                }
            };
        // An interrupted search needs the good release again.
        let spared = situation
            .fitting(&catalog.assets(&self.span.publisher, &self.span.tags[0])?, backend)
            .and_then(|good| good.identity);
        run.lock.workspace.clear_downloads(spared.as_slice());
        let witness = Witness::of(situation.active.as_ref(), &run.host, |id| store.files(id));
        match evaluate::judge(&layout, &run.choices.goal(&run.host, backend), Role::Candidate(witness), progress)?
            .verdict
        {
            Verdict::Passed(proven) => {
                Ok(Ok(Passed { candidate, proven: *proven, checks: Vec::new(), files, outdid: Vec::new() }))
            }
            Verdict::Rejected(grounds) => Ok(Err((Mark::Bad(grounds.cause), format!("{CHECKS}{}", grounds.detail)))),
            Verdict::Undecided(obstacle) => Err(obstacle.error),
        }
    }
}

/// Runs the user's command with launchers of this build first on its `PATH`.
fn command(run: &Run, words: &[OsString], build: &Passed, layout: &Layout) -> Result<Finding> {
    let launchers = Scratch::for_programs(1 << 20)?;
    let found =
        environment::environment(build.proven.plan(), &layout.root, &run.host.topology, &Inherited::from_process());
    let settings = found.changes.iter().map(|(name, value)| {
        value.as_ref().map_or(format!("unset {name}\n"), |value| format!("export {name}={}\n", text::shell_word(value)))
    });
    let settings = text::join(settings, "");
    for tool in &layout.tools {
        let mut script =
            fs_err::OpenOptions::new().write(true).create_new(true).mode(0o755).open(launchers.path().join(tool))?;
        write!(script, "#!/bin/sh\n{settings}exec {} \"$@\"\n", text::shell_word(layout.bin().join(tool)))?;
    }
    let path = [launchers.path().as_os_str(), &std::env::var_os("PATH").unwrap_or("/usr/bin:/bin".into())]
        .join(OsStr::new(":"));
    let _working = run.context.progress.meter(&format!("running `{}`", text::shell_line(words)), Unit::Steps);
    let unstartable =
        |error| Error::usage(format!("could not start `{}`: {error}", words[0].display())).hint(Hint::CheckPath);
    let output = Supervised::spawn_tree(Command::new(&words[0]).args(&words[1..]).env("PATH", path))
        .map_err(unstartable)?
        .wait(Deadline::total(Duration::from_secs(24 * 3600)));
    run.context.progress.detail(&output.log());
    let last_line = output
        .log()
        .lines()
        .rfind(|line| !line.trim().is_empty())
        .map(|line| format!(": {}", text::excerpt(line)))
        .unwrap_or_default();
    let mark = match output.ending {
        Ending::Exited(0) => Mark::Good,
        Ending::Exited(SKIP) => Mark::Skipped,
        ending => {
            Mark::Bad(diagnose::diagnose(&output.log(), Some(ending)).root_cause().unwrap_or(Cause::COMMAND_FAILED))
        }
    };
    Ok((mark, format!("the command {}{last_line}", output.ending)))
}
