//! The gfxup inside a container, which does one job and ends.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Serialize;

use super::jobs::{CHECK_RESULT_FILE, Contents, JOB_FILE, Job, Message, SERVER_SOCKET, Trial};
use super::relay;
use crate::checks::{Goal, Layout, is_llama_tool};
use crate::container::{self, SHARED_FOLDER, Sandbox};
use crate::elf::object::Object;
use crate::environment::{LIBRARY_PATH, VULKAN_MASK};
use crate::error::{Error, Hint, Result};
use crate::evaluate::Report;
use crate::evaluate::validate::validate;
use crate::host::{Host, Os, Sysroot};
use crate::llama::{Line, SERVER};
use crate::progress::{Meter, Progress, Silent, Unit};
use crate::trial::build_under_test::{BuildUnderTest, StartedLine};
use crate::trial::owners_check::{CheckResult, OwnersCheck};
use crate::{process, text};

pub fn work() -> io::Result<()> {
    container::end_with_host()?;
    send(&Message::<()>::Started)?;
    match container::read_shared(JOB_FILE)? {
        Job::Describe { start } => answer(describe(&start)),
        Job::Validate { goal, server, start, vulkan_mask } => {
            if let Some(mask) = vulkan_mask {
                // SAFETY: the only other thread waits for a lock, and reads no variable.
                unsafe { std::env::set_var(VULKAN_MASK, mask) };
            }
            answer(check(&goal, &server, &start))
        }
        Job::ReadInterface(trial) => answer(ready(*trial).and_then(|(build, line)| build.interface_for(&line))),
        Job::Run { trial, request, has_check } => {
            let check = has_check.then_some(&CheckOutside as &dyn OwnersCheck);
            answer(ready(*trial).and_then(|(build, line)| build.run_line(&line, &request, check)))
        }
    }
}

fn answer<T: Serialize>(result: Result<T>) -> io::Result<()> {
    match result {
        Ok(answer) => send(&Message::Answer(answer)),
        Err(Error { blame, cause, problem, .. }) => {
            send(&Message::<()>::Error { blame, cause, message: problem.to_string() })
        }
    }
}

fn send<T: Serialize>(message: &Message<T>) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    stdout.write_all(&rmp_serde::to_vec_named(message).map_err(io::Error::other)?)?;
    stdout.flush()
}

fn describe(start: &[String]) -> Result<Contents> {
    let system_version = Os::read(&Sysroot::default()).version;
    let Some(server) = find_server(start) else {
        return Ok(Contents { server: None, backends: Vec::new(), is_musl: false, system_version });
    };
    let layout = Layout::find(&server)?;
    let interpreter = Object::read(&layout.server).ok().and_then(|object| object.interpreter);
    let is_musl = interpreter.is_some_and(|interpreter| interpreter.contains("ld-musl"));
    Ok(Contents { server: Some(layout.server), backends: layout.backends, is_musl, system_version })
}

/// Looks at what the image starts, then on its `PATH`, then beside its entry point, and then in its working folder.
fn find_server(start: &[String]) -> Option<PathBuf> {
    let programs: Vec<_> = start.iter().filter_map(|word| which::which(word).ok()?.canonicalize().ok()).collect();
    let mut places: Vec<_> = programs.iter().filter(|program| program.ends_with(SERVER)).cloned().collect();
    places.extend(which::which(SERVER).ok());
    places.extend(programs.iter().map(|program| program.with_file_name(SERVER)));
    places.extend(std::path::absolute(SERVER).ok());
    places.into_iter().find(|place| place.is_file())
}

/// The folder of the server may hold all the programs of the image's distribution too.
fn layout_of(server: &Path) -> Result<Layout> {
    let mut layout = Layout::find(server)?;
    layout.tools.retain(|tool| is_llama_tool(tool));
    Ok(layout)
}

fn check(goal: &Goal, server: &Path, start: &[String]) -> Result<Report> {
    let host = Host::detect()?;
    let layout = layout_of(server)?;
    let goal = Goal { host: &host, library_path: shipped_library_path(&layout, start), ..goal.clone() };
    let mut report = validate(&layout, &goal, &Outside)?;
    // The image's files are not the host's, and no package of the host could mend it.
    for check in &mut report.checks {
        check.missing.clear();
    }
    if let Some(proven) = &mut report.proven {
        proven.host_files.clear();
        for path in proven.plan.library_path.iter_mut().chain(&mut proven.plan.preload) {
            *path = layout.root.join(&*path);
        }
    }
    Ok(report)
}

/// An image has to work as it is shipped, because the owner's container gets no help from gfxup. So the only folders
/// that are added to its search path are those that it reaches from its working folder, which a check does not run in.
/// Returns `None` for an image whose entry script may set a search path of its own.
fn shipped_library_path(layout: &Layout, start: &[String]) -> Option<Vec<PathBuf>> {
    let entry_point = start.first().and_then(|word| which::which(word).ok());
    if entry_point.is_some_and(|program| may_set_search_path(&program)) {
        return None;
    }
    let mut search_paths = Vec::from_iter(std::env::var(LIBRARY_PATH).ok().filter(|path| !path.is_empty()));
    if let Ok(server) = Object::read(&layout.server) {
        search_paths.extend(server.runpath.or(server.rpath));
    }
    let entries = search_paths.iter().flat_map(|path| path.split(':'));
    let relative = entries.filter(|entry| !entry.starts_with(['/', '$']));
    Some(relative.filter_map(|entry| std::path::absolute(Path::new(".").join(entry)).ok()).collect())
}

fn may_set_search_path(program: &Path) -> bool {
    if !crate::elf::head(program).starts_with(b"#!") {
        return false;
    }
    let script = text::decode(&std::fs::read(program).unwrap_or_default());
    script.lines().map(str::trim).any(|line| {
        line.contains("LD_") || line.contains("ldconfig") || line.starts_with(". ") || line.starts_with("source ")
    })
}

/// The line gets the variables of this image, besides its own.
fn ready(trial: Trial) -> Result<(BuildUnderTest, StartedLine)> {
    let Trial { server, build, mut started } = trial;
    let line = &mut started.line;
    let mut variables = process::own_variables();
    variables.retain(|name, _| !["LLAMA_ARG_HOST", "LLAMA_ARG_PORT"].contains(&name.as_str()));
    let of_image = Line::new(&[], &variables, &line.folder);
    for (name, value) in of_image.environment {
        line.environment.entry(name).or_insert(value);
    }
    line.home = line.home.take().or(of_image.home);
    // The container already runs as that user.
    line.account = None;
    if line.container.is_some() {
        line.container = Some(Sandbox::seen_from_inside());
    }
    // A relative path needs its starting point, even where that holds nothing.
    let _ = std::fs::create_dir_all(&line.folder);
    Ok((BuildUnderTest::new(layout_of(&server)?, build, Host::detect()?), started))
}

/// Has the gfxup outside run the owner's check, which is a program of that machine.
struct CheckOutside;

impl OwnersCheck for CheckOutside {
    fn run(&self, url: &str, key: &str) -> io::Result<CheckResult> {
        let shared = Path::new(SHARED_FOLDER);
        let _ = std::fs::remove_file(shared.join(CHECK_RESULT_FILE));
        let server = url.trim_start_matches("http://").parse().map_err(io::Error::other)?;
        relay::serve_socket(&shared.join(SERVER_SOCKET), server)?;
        send(&Message::<()>::RunCheck { key: key.into() })?;
        while !shared.join(CHECK_RESULT_FILE).exists() {
            std::thread::sleep(Duration::from_millis(20));
        }
        container::read_shared(CHECK_RESULT_FILE)
    }
}

/// Passes the story on to the gfxup outside, which has the terminal.
struct Outside;

impl Progress for Outside {
    fn step(&self, text: &str) {
        let _ = send(&Message::<()>::Step(text.into()));
    }

    fn working(&self, text: &str) {
        let _ = send(&Message::<()>::Working(text.into()));
    }

    fn warn(&self, text: &str) {
        let _ = send(&Message::<()>::Warning(text.into()));
    }

    fn warn_with(&self, text: &str, _: Hint) {
        self.warn(text);
    }

    fn detail(&self, text: &str) {
        let _ = send(&Message::<()>::Detail(text.into()));
    }

    fn meter(&self, label: &str, _: Unit) -> Box<dyn Meter> {
        self.working(label);
        Box::new(Silent)
    }

    fn confirm(&self, _: &str) -> Option<bool> {
        None
    }
}
