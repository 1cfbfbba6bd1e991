//! The launchers, `run` and `explain`.

use std::ffi::OsString;
use std::io::{IsTerminal, Read};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use super::{Answer, App, values};
use crate::checks::guards;
use crate::checks::is_llama_tool;
use crate::diagnose::{Diagnosis, Scanner};
use crate::domain::build::Record;
use crate::domain::facts::Facts;
use crate::environment::{self, Environment, Inherited, masks};
use crate::error::{Cause, Error, Hint, Result};
use crate::gfx::Backend;
use crate::host::{Sysroot, Topology};
use crate::launcher::host_change::{self, Ready};
use crate::launcher::watch::Watch;
use crate::launcher::{image, learn, strict};
use crate::llama::{self, Line, SERVER};
use crate::process::{self, Ending};
use crate::progress::Progress;
use crate::store::{self, OWN_NAME, Store};
use crate::ui::json::runs::Explained;
use crate::ui::{self, Page, Ui, diagnosis};
use crate::{ops, text};

/// As a shell exits when it cannot run a command.
const NOT_FOUND: u8 = 127;

struct Launch {
    store: Store,
    ready: Ready,
    program: PathBuf,
    arguments: Vec<OsString>,
    environment: Environment,
    wants_gpu: bool,
    /// Whether the tool must not start if it would run on the CPU.
    is_strict: bool,
}

/// Becomes the tool that this binary is named after. `None` if it is gfxup itself.
pub fn as_launcher() -> Option<ExitCode> {
    let path = store::own_path().ok()?;
    let tool = path.file_name()?.to_str().filter(|name| !name.starts_with(OWN_NAME))?;
    let store = Store::around(&path).map(Ok).or_else(|| is_llama_tool(tool).then(Store::locate))?;
    let store = store.and_then(|store| {
        store.require_trusted()?;
        match std::env::var_os(values::PROFILE).filter(|name| !name.is_empty() && store.is_default()) {
            Some(name) if !names_profile(std::env::args_os().nth(1).as_ref()) => {
                in_profile(&store, &name.to_string_lossy())
            }
            _ => Ok(store),
        }
    });
    store.iter().for_each(Store::follow_package);
    ui::choose_colours(None);
    let ui = Ui { is_beside_tool: true, ..Ui::default() };
    let error = match store.and_then(|store| prepare(store, tool, std::env::args_os().skip(1).collect(), &ui)) {
        Ok(launch) if launch.ready.record.build.image.is_some() => match run_in_image(tool, launch) {
            Ok(ending) => return Some(end_like(ending)),
            Err(error) => error,
        },
        Ok(launch) => {
            // The tool inherits the lock that keeps `prune` away.
            let _ = launch.ready.hold.as_ref().map(|hold| rustix::io::fcntl_setfd(hold, rustix::io::FdFlags::empty()));
            let mut command = Command::new(&launch.program);
            launch.environment.apply(command.args(&launch.arguments));
            unstartable(&launch.program, &command.exec()).hint(Hint::Repair)
        }
        Err(error) => error,
    };
    ui.error(&error);
    Some(ExitCode::from(NOT_FOUND))
}

fn run_in_image(tool: &str, launch: Launch) -> Result<Ending> {
    let Record { build, plan, .. } = &launch.ready.record;
    let Some(image) = &build.image else { return Err(launch.store.not_installed()) };
    image::Launch::new(image, tool, launch.arguments, plan.clone(), launch.is_strict).run_in(image)
}

pub fn run(app: &App, command: &[OsString]) -> ExitCode {
    match watch(app, command) {
        Ok(ending) => end_like(ending),
        Err(error) => app.deliver(error.into()),
    }
}

/// Ends as the tool did.
fn end_like(ending: Ending) -> ExitCode {
    match ending {
        Ending::Exited(code) => ExitCode::from(code as u8),
        // Dying of a crash signal ourselves would add a second, misleading core dump.
        Ending::Killed(signal) if signal.is_crash() || signal.0 == libc::SIGQUIT => {
            ExitCode::from(128 + signal.0 as u8)
        }
        Ending::Killed(signal) => process::end_by(signal),
        _ => ExitCode::FAILURE,
    }
}

pub fn explain(app: &App, log: Option<&Path>, ending: Option<Ending>) -> Result<Answer> {
    let unreadable = |error: std::io::Error| Error::usage(error.to_string()).hint("name a log file, or pipe one in");
    let mut source: Box<dyn Read> = match log {
        Some(path) if path != Path::new("-") => Box::new(fs_err::File::open(path).map_err(unreadable)?),
        None if std::io::stdin().is_terminal() => match ending {
            Some(_) => Box::new(std::io::empty()),
            None => {
                return Err(Error::usage("there is no log to explain")
                    .hint("name a file, pipe one in, or give `-` and paste it"));
            }
        },
        _ => Box::new(std::io::stdin()),
    };
    let mut scanner = Scanner::default();
    let mut buffer = vec![0; 1 << 20];
    while let count @ 1.. = source.read(&mut buffer).map_err(unreadable)? {
        scanner.feed(&buffer[..count]);
    }
    let found = with_history(app, scanner.conclude(ending));
    let mut page = Page::new();
    diagnosis::render(&mut page, &found.diagnosis);
    Ok(Answer::new(page.finish(), &found))
}

/// A log is explained where there is no store, too.
fn with_history(app: &App, mut diagnosis: Diagnosis) -> Explained {
    let behind = |cause| ops::status::changes_behind(&app.store().ok()?, cause).ok();
    let recent_changes = diagnosis.cause.as_ref().and_then(behind).unwrap_or_default();
    let own_advice = diagnosis.own_advice.as_deref().map(diagnosis::own_advice);
    let steps = own_advice.into_iter().chain(recent_changes.iter().map(diagnosis::change));
    diagnosis.remedy = diagnosis.remedy.map(|remedy| text::join(steps.chain([remedy]), "; otherwise "));
    Explained { diagnosis, recent_changes }
}

fn watch(app: &App, command: &[OsString]) -> Result<Ending> {
    let ui = Ui { is_beside_tool: true, ..app.ui.clone() };
    let root = Sysroot::from_env()?;
    let (tool, arguments) = command.split_first().ok_or_else(|| Error::usage("there is no tool to run"))?;
    let arguments = arguments.strip_prefix(&["--".into()]).unwrap_or(arguments);
    let run = |watch: Watch| watch.run(&root, &ui).map_err(|error| unstartable(watch.program, &error));
    let (ending, found) = if tool.as_encoded_bytes().contains(&b'/') {
        let environment = Environment::default();
        let topology = Topology::read(&root);
        run(Watch {
            program: tool.as_ref(),
            arguments,
            environment: &environment,
            topology: &topology,
            backend: None,
            facts: &Facts::default(),
            wants_gpu: true,
        })?
    } else if let Some((store, active)) = active_image(app, arguments)? {
        // The launcher does all that a tool of an image needs, so it is what gets watched.
        let own_arguments = &arguments[usize::from(names_profile(arguments.first()))..];
        require_tool(&active, &tool.to_string_lossy())?;
        run(Watch {
            program: &store.launchers().join(tool),
            arguments: own_arguments,
            environment: &Environment::default(),
            topology: &Topology::read(&root),
            backend: Some(active.plan.backend),
            facts: &active.facts,
            wants_gpu: !learn::own_line(own_arguments).is_some_and(|line| line.settings().asks_for_no_gpu()),
        })?
    } else {
        let Launch { store, ready, program, arguments, environment, wants_gpu, .. } =
            prepare(app.store()?, &tool.to_string_lossy(), arguments.into(), &ui)?;
        let id = &ready.record.build.id;
        let backend = Some(ready.record.plan.backend);
        let (ending, mut found) = run(Watch {
            program: &program,
            arguments: &arguments,
            environment: &environment,
            topology: &ready.topology,
            backend,
            facts: &ready.record.facts,
            wants_gpu,
        })?;
        if let Some(found) = &mut found
            && let Ok(Some(listed)) = store.inventory(id)
            && let Some(name) = listed.first_visibly_changed(&store.files(id))
        {
            found.evidence.push(format!("`{}` of the active build is missing or has changed", name.display()));
            found.remedy = Some("run `gfxup update --verify`".into());
        }
        (ending, found)
    };
    match found.map(|found| with_history(app, found)) {
        // Standard output is the tool's.
        Some(found) if app.global.json => ui.write(&format!("\n{}", Answer::new(String::new(), &found).document())),
        Some(found) => {
            let mut page = Page::for_stderr();
            page.line(format!("\ngfxup: {} {ending}", tool.display()));
            if found.diagnosis.cause.is_some() {
                diagnosis::render(&mut page, &found.diagnosis);
            }
            ui.write(&page.finish());
        }
        None => {}
    }
    Ok(ending)
}

/// The profile that `arguments` are for and its active build, if that is an image.
fn active_image(app: &App, arguments: &[OsString]) -> Result<Option<(Store, Record)>> {
    let mut store = app.store()?;
    if names_profile(arguments.first()) {
        store = in_profile(&store, &arguments[0].to_string_lossy()[1..])?;
    }
    let active = store.active_if_any()?.filter(|active| active.build.image.is_some());
    Ok(active.map(|active| (store, active)))
}

fn require_tool(record: &Record, tool: &str) -> Result<()> {
    if record.facts.tools.iter().any(|known| known == tool) {
        return Ok(());
    }
    let message = format!("build {} has no `{tool}`", record.build.id);
    Err(Error::usage(message).hint(format!("it has {}", text::list(&record.facts.tools))))
}

fn names_profile(first: Option<&OsString>) -> bool {
    first.is_some_and(|word| word.as_encoded_bytes().starts_with(b"+"))
}

fn in_profile(store: &Store, name: &str) -> Result<Store> {
    let wrong =
        |why| Error::usage(format!("`{}` names no profile: {why}", text::excerpt(name))).hint(Hint::ListProfiles);
    Ok(store.with_profile(&name.parse().map_err(wrong)?))
}

fn prepare(mut store: Store, tool: &str, mut arguments: Vec<OsString>, ui: &Ui) -> Result<Launch> {
    if names_profile(arguments.first()) {
        store = in_profile(&store, &arguments.remove(0).to_string_lossy()[1..])?;
    }
    let (acts_as, skipped) = llama::tool_of(tool, &arguments);
    let line = (acts_as == SERVER).then(|| learn::own_line(&arguments[skipped..])).flatten();
    let settings = line.as_ref().map(Line::settings).unwrap_or_default();
    let older = learn::older_build(&store, &settings);
    if let Some(older) = &older {
        ui.note(&format!("this model has yet to pass on the active build, so it runs on {}", older.build.tag));
    }
    let mut ready = host_change::ready(&store, older, ui)?;
    let user = Inherited::from_process();
    let Record { build, facts, plan, .. } = ready.record.clone();
    require_tool(&ready.record, tool)?;
    let gpus = &ready.topology.gpus;
    let selected = ready.topology.select(&plan.gpus);
    let visible =
        if masks::describe(&user).is_empty() { selected.clone() } else { masks::visible(&ready.topology, &user) };
    let run = guards::Invocation {
        tool: &acts_as,
        arguments: &arguments[skipped..],
        user: &user,
        backend: plan.backend,
        build_number: build.number(&facts),
        known_flags: &facts.flags,
        gpus: selected.len(),
        is_on_apu: visible.iter().any(|place| gpus[*place].integrated),
    };
    let presets = settings.preset_lines();
    let carried = line.and_then(|line| learn::note(&store, line, &settings));
    let guards = run.guards();
    let wants_gpu = run.wants_gpu();
    let is_strict = wants_gpu && plan.backend != Backend::Cpu && strict::is_on(&store, &user, ui);
    if is_strict {
        strict::insist(&store, &mut ready, &user, ui)?;
    }
    let mut environment = environment::environment(&ready.record.plan, &store.files(&build.id), &ready.topology, &user);
    environment.changes.extend(carried.map(|(name, note)| (name, Some(note))));
    // An image has variables of its own, so the gfxup in its container does the warning.
    if build.image.is_none() {
        environment.warnings.iter().for_each(|warning| ui.warn(warning));
    }
    let flaws = ready.record.flaws.as_deref().unwrap_or_default();
    run.flaw(flaws).into_iter().for_each(|flaw| ui.warn(&ui::builds::flaw_met(flaw)));
    // A router starts its models itself, so nothing can be added to their lines.
    for (name, words) in presets {
        let words: Vec<_> = words.into_iter().map(OsString::from).collect();
        let preset = guards::Invocation { arguments: &words, ..run };
        let own = preset.guards().into_iter().filter(|guard| !guards.iter().any(|known| std::ptr::eq(*known, *guard)));
        let warnings = own.map(ui::builds::guard_unapplied).chain(preset.flaw(flaws).map(ui::builds::flaw_met));
        warnings.for_each(|warning| ui.warn(&format!("the preset `{}`: {warning}", text::excerpt(&name))));
    }
    for guard in guards {
        if guard.add.is_empty() {
            ui.warn(&guard.message)
        } else {
            ui.step(&guard.message)
        }
        arguments.extend(guard.add.iter().map(Into::into));
    }
    Ok(Launch { program: store.tools(&build).join(tool), store, ready, arguments, environment, wants_gpu, is_strict })
}

fn unstartable(program: &Path, error: &std::io::Error) -> Error {
    Error::failed(Cause::FILESYSTEM, format!("could not start `{}`: {error}", program.display()))
}
