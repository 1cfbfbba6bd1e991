//! Runs a build's server as the launcher would, from an empty folder and under a deadline.

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use fs_err::os::unix::fs::OpenOptionsExt;

use super::fault::{self, PATIENCE};
use crate::checks::layout::file_name;
use crate::checks::{Check, Layout, Name};
use crate::diagnose::{self, Diagnosis};
use crate::environment::{Environment, Inherited};
use crate::error::{Cause, Error, Hint, Problem, Result};
use crate::gfx::Backend;
use crate::llama::{self, Server, ServerError, Settings, StandIns};
use crate::process::{self, Deadline, Ending, Output, Scratch, Supervised};

/// The scratch folder that holds a stand-in for gdb.
const DEBUGGER: &str = "debugger";
const RETRIES: usize = 3;
/// Loading a large model again is not worth a better message.
const RETRY_WITHIN: Duration = Duration::from_secs(30);

pub struct Runner<'a> {
    layout: &'a Layout,
    pub environment: Environment,
    pub deadline: Deadline,
    /// The deadline for a miniature.
    longer: Deadline,
    limit: Option<Duration>,
    scratch: Scratch,
    /// The owner's settings that a server gets, besides the arguments of each start.
    settings: Settings,
    stand_ins: StandIns,
}

/// The kind of model that a server runs, which sets its deadline.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ModelKind {
    Probe,
    /// A miniature is more work than the probe, with longer silences on a slow GPU.
    Miniature,
    /// The user's model may take long to load.
    User,
    /// The user's model on the CPU may prove too slow to wait for.
    UserOnCpu,
}

/// The result of talking to one server.
pub struct Exchange<T> {
    pub answer: Result<T, ServerError>,
    pub output: Output,
    reached_other_server: bool,
}

impl<'a> Runner<'a> {
    pub fn new(layout: &'a Layout, environment: Environment, backend: Backend) -> Result<Self> {
        let deadline = match std::env::var("GFXUP_PROBE_TIMEOUT").ok().filter(|value| !value.is_empty()) {
            // Compiling a shader can look like spinning, and the kernel resets a hung Vulkan job by itself.
            None if backend != Backend::Rocm => Deadline { spinning: PATIENCE.total / 2, ..PATIENCE },
            None => PATIENCE,
            Some(seconds) => match seconds.trim().parse::<u32>() {
                Ok(seconds @ 1..) => Deadline::total(Duration::from_secs(seconds.into())),
                _ => return Err(Error::usage(Problem::WrongProbeTimeout)),
            },
        };
        let longer = match backend {
            _ if deadline.total != PATIENCE.total => deadline,
            Backend::Rocm => Deadline { total: PATIENCE.total * 2, spinning: PATIENCE.spinning * 3, ..PATIENCE },
            // One shader can take a software driver ten minutes, which is better left unknown than waited for.
            _ => Deadline { total: PATIENCE.total / 2, ..deadline },
        };
        let scratch = Scratch::for_programs(32 << 20)?;
        fs_err::create_dir(scratch.path().join(DEBUGGER))?;
        let mut pause = fs_err::OpenOptions::new()
            .write(true)
            .create_new(true)
            .mode(0o755)
            .open(scratch.path().join(DEBUGGER).join("gdb"))?;
        pause.write_all(b"#!/bin/sh\nsleep 0.1\n")?;
        let settings = Settings::default();
        let stand_ins = StandIns::write(&settings, scratch.path())?;
        Ok(Self { layout, environment, deadline, longer, limit: None, scratch, settings, stand_ins })
    }

    /// Gives every start these settings, which must have passed the allow-list.
    pub fn with_settings(self, mut settings: Settings) -> Result<Self> {
        // The server rewrites this file when it ends, so it gets a copy.
        if let Some(cache) = settings.value("--lookup-cache-dynamic").map(|path| settings.folder.join(path)) {
            let copy = self.file("lookup-cache");
            // Root does not read a file on another user's behalf.
            if cache.is_file() && settings.account.is_none() {
                fs_err::copy(cache, &copy)?;
            } else {
                fs_err::write(&copy, "")?;
            }
            settings = settings.only(|setting| !setting.is("--lookup-cache-dynamic"));
            settings.add(&["-lcd", &copy.to_string_lossy()]);
        }
        // A router is only asked for its models, so it must load none.
        let presets = settings.presets();
        if presets.iter().flat_map(|(_, keys)| keys).any(|key| key.name == "load-on-startup") {
            fs_err::write(self.file("presets.ini"), llama::presets_loading_nothing(&presets))?;
            settings = settings.only(|setting| !setting.is("--models-preset"));
            settings.add(&["--models-preset", &self.file("presets.ini").to_string_lossy()]);
        }
        let stand_ins = StandIns::write(&settings, self.scratch.path())?;
        if let Some(account) = &settings.account {
            account.give(self.scratch.path())?;
        }
        Ok(Self { settings, stand_ins, ..self })
    }

    /// Gives up on the user's model after `limit`, if there is one.
    #[must_use]
    pub fn within(self, limit: Option<Duration>) -> Self {
        Self { limit, ..self }
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.scratch.path().join(name)
    }

    pub fn run(&self, arguments: &[&str]) -> io::Result<Output> {
        self.run_with(arguments, &[])
    }

    pub fn run_with(&self, arguments: &[&str], variables: &[(&str, &str)]) -> io::Result<Output> {
        Ok(Supervised::spawn(self.command().args(arguments).envs(variables.iter().copied()))?.wait(self.deadline))
    }

    /// Starts a server, lets `talk` ask it things, and stops it.
    pub fn with_server<T>(
        &self,
        kind: ModelKind,
        arguments: &[OsString],
        talk: impl Fn(&mut Server) -> Result<T, ServerError>,
    ) -> io::Result<Exchange<T>> {
        let started = Instant::now();
        let mut exchange = self.with_server_once(kind, arguments, &talk)?;
        for _ in 0..RETRIES {
            if !exchange.is_worth_repeating(started.elapsed()) {
                break;
            }
            let again = self.with_server_once(kind, arguments, &talk)?;
            // An abort is repeated only to learn its reason, so a run that succeeds does not undo it.
            if exchange.has_aborted() && again.answer.is_ok() {
                break;
            }
            exchange = again;
        }
        Ok(exchange)
    }

    /// Makes the failed check for a run that ended badly. It says what was seen, and the cause if the log names one.
    pub fn failure(&self, name: Name, seen: &str, output: &Output, fallback: Cause) -> Check {
        fault::of_run(name, seen, output, fallback, self.deadline)
    }

    fn with_server_once<T>(
        &self,
        kind: ModelKind,
        arguments: &[OsString],
        talk: impl Fn(&mut Server) -> Result<T, ServerError>,
    ) -> io::Result<Exchange<T>> {
        let mut command = self.command();
        let Deadline { total, idle, spinning } = self.deadline;
        let deadline = match kind {
            ModelKind::Probe => self.deadline,
            ModelKind::Miniature => self.longer,
            ModelKind::User => Deadline {
                total: self.limit.unwrap_or(total.max(Duration::from_secs(1800))),
                idle: idle.max(total / 4),
                spinning: spinning.max(Duration::from_secs(600)),
            },
            ModelKind::UserOnCpu => Deadline {
                total: total.max(Duration::from_secs(600)),
                idle,
                spinning: total.max(Duration::from_secs(600)),
            },
        };
        command.args(self.settings.words()).args(arguments);
        let mut server = Server::start(command, deadline)?;
        match talk(&mut server) {
            Err(ServerError::Ours(error)) => Err(error),
            answer => {
                if answer.is_ok() {
                    server.wait_for_log();
                }
                let (output, reached_other_server) = server.stop();
                Ok(Exchange { answer, output, reached_other_server })
            }
        }
    }

    fn command(&self) -> Command {
        let mut command = process::without_secrets(&self.layout.server);
        for (name, _) in
            std::env::vars_os().filter(|(name, _)| Inherited::would_bias(&name.to_string_lossy(), &self.settings))
        {
            command.env_remove(name);
        }
        command.envs(self.settings.variables()).envs(self.settings.home.iter().map(|home| ("HOME", home)));
        command.current_dir(if self.settings.folder.is_dir() { &self.settings.folder } else { self.scratch.path() });
        self.stand_ins.apply(&mut command);
        self.environment.apply(&mut command);
        if let Some(account) = &self.settings.account {
            account.apply(&mut command);
        }
        // On an assertion ggml runs gdb on itself, which looks like a hang. Told not to, it aborts before its logger's thread
        // has written the reason. So it gets a gdb that only waits a moment.
        let debugger = self.file(DEBUGGER);
        let path = std::env::var_os("PATH").unwrap_or("/usr/bin:/bin".into());
        match std::env::join_paths([debugger.clone()].into_iter().chain(std::env::split_paths(&path))) {
            Ok(path) if !process::is_noexec(&debugger) => command.env("PATH", path).env_remove("GGML_NO_BACKTRACE"),
            _ => command.env("GGML_NO_BACKTRACE", "1"),
        };
        command
    }
}

impl<T> Exchange<T> {
    /// A run is repeated if it reached another program's server, was interrupted, or ended quickly with no reason given.
    fn is_worth_repeating(&self, spent: Duration) -> bool {
        let has_ended = matches!(self.answer, Err(ServerError::Ended(_)));
        self.reached_other_server
            || (has_ended && (self.output.was_interrupted || (spent < RETRY_WITHIN && self.is_unexplained())))
    }

    /// llama.cpp can end before its log says why. A port that was taken explains nothing either, as the next may be free.
    fn is_unexplained(&self) -> bool {
        let has_exited = matches!(self.output.ending, Ending::Exited(0 | 1));
        let has_aborted_silently = self.has_aborted() && !self.output.stderr.contains("GGML_ASSERT");
        (has_exited || has_aborted_silently)
            && self.diagnosis().root_cause().is_none_or(|cause| cause == Cause::PORT_IN_USE)
    }

    fn has_aborted(&self) -> bool {
        self.output.ending.signal().is_some_and(|signal| signal.0 == libc::SIGABRT)
    }

    pub fn diagnosis(&self) -> Diagnosis {
        let said = self.answer.as_ref().err().map(ToString::to_string).unwrap_or_default();
        diagnose::diagnose(&format!("{}\n{said}", self.output.log()), Some(self.output.ending))
    }
}

/// Makes the failed check, or the error, for a server that could not even be started.
pub fn unstartable(server: &Path, error: &io::Error) -> Result<Check> {
    let name = file_name(server);
    match error.kind() {
        io::ErrorKind::PermissionDenied if process::is_noexec(server) => Err(noexec(server)),
        io::ErrorKind::PermissionDenied => Ok(Check::failed(
            Name::Start,
            Cause::FILESYSTEM,
            format!("`{name}` is not executable; `chmod +x` mends that"),
        )),
        io::ErrorKind::NotFound => Ok(Check::failed(
            Name::Start,
            Cause::MISSING_INTERPRETER,
            format!("the interpreter of `{name}` is missing"),
        )),
        _ if error.raw_os_error() == Some(libc::ENOEXEC) => {
            Ok(Check::failed(Name::Start, Cause::CORRUPT_BINARY, format!("`{name}` is not a program for this machine")))
        }
        _ => Err(io::Error::new(error.kind(), format!("could not start `{}`: {error}", server.display())).into()),
    }
}

pub fn noexec(path: &Path) -> Error {
    Error::needs_user(Cause::NOEXEC, Problem::MountedNoexec { path: path.into() }).hint(Hint::Remount)
}
