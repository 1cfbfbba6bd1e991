//! Runs a build's server as the launcher would, from an empty folder and under a deadline.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use super::fault::{self, PATIENCE};
use super::{Check, Layout, Name};
use crate::cause::Cause;
use crate::diagnose::{self, Diagnosis};
use crate::environment::{Environment, Inherited};
use crate::error::{Error, Result};
use crate::hint::Hint;
use crate::llama::{self, Mishap, Server};
use crate::process::{self, Deadline, Ending, Output, Scratch, Supervised};

const RETRIES: usize = 3;
/// Loading a large model again is not worth a better message.
const RETRY_WITHIN: Duration = Duration::from_secs(30);

pub struct Runner<'a> {
    layout: &'a Layout,
    pub environment: Environment,
    pub deadline: Deadline,
    scratch: Scratch,
}

/// Whose model and flags a server runs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Owner {
    Gfxup,
    /// Their working directory and their llama.cpp settings file apply, and loading may take long.
    User,
}

/// What came of talking to one server.
pub struct Conversation<T> {
    pub answer: Result<T, Mishap>,
    pub output: Output,
}

impl<'a> Runner<'a> {
    pub fn new(layout: &'a Layout, environment: Environment) -> Result<Self> {
        let deadline = match std::env::var("GFXUP_PROBE_TIMEOUT").ok().filter(|value| !value.is_empty()) {
            None => PATIENCE,
            Some(seconds) => match seconds.trim().parse::<u32>() {
                Ok(seconds @ 1..) => Deadline::total(Duration::from_secs(seconds.into())),
                _ => return Err(Error::usage("`GFXUP_PROBE_TIMEOUT` must be a whole number of seconds")),
            },
        };
        Ok(Self { layout, environment, deadline, scratch: Scratch::new()? })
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
    pub fn converse<T>(
        &self,
        owner: Owner,
        arguments: &[OsString],
        talk: impl Fn(&mut Server) -> Result<T, Mishap>,
    ) -> io::Result<Conversation<T>> {
        let (started, mut conversation) = (Instant::now(), self.converse_once(owner, arguments, &talk)?);
        for _ in 0..RETRIES {
            // Someone may take the port before the server binds it, and llama.cpp can exit before its log says why.
            let is_unexplained = || {
                matches!(conversation.output.ending, Ending::Exited(0 | 1))
                    && started.elapsed() < RETRY_WITHIN
                    && conversation.diagnosis().root_cause().is_none_or(|cause| cause == Cause::PORT_IN_USE)
            };
            if !matches!(conversation.answer, Err(Mishap::Ended(_)))
                || !(conversation.output.was_interrupted || is_unexplained())
            {
                break;
            }
            conversation = self.converse_once(owner, arguments, &talk)?;
        }
        Ok(conversation)
    }

    /// The failed check for a run that ended badly: what was seen, and the cause if the log names one.
    pub fn failure(&self, name: Name, seen: &str, output: &Output, fallback: Cause) -> Check {
        fault::of_run(name, seen, output, fallback, self.deadline)
    }

    fn converse_once<T>(
        &self,
        owner: Owner,
        arguments: &[OsString],
        talk: impl Fn(&mut Server) -> Result<T, Mishap>,
    ) -> io::Result<Conversation<T>> {
        let (mut command, deadline) = match owner {
            Owner::Gfxup => (self.command(), self.deadline),
            Owner::User => (
                self.users_command(),
                Deadline { total: self.deadline.total.max(Duration::from_secs(1800)), ..self.deadline },
            ),
        };
        command.args(llama::without_flags(arguments, &["--api-key", "--api-key-file"]));
        let mut server = Server::start(command, deadline)?;
        match talk(&mut server) {
            Err(Mishap::Ours(error)) => Err(error),
            answer => Ok(Conversation { answer, output: server.stop() }),
        }
    }

    /// Away from the user's `llama.cpp/config.ini`, which would apply before our flags.
    fn command(&self) -> Command {
        let mut command = self.users_command();
        command.env("XDG_CONFIG_HOME", self.scratch.path()).current_dir(self.scratch.path());
        command
    }

    fn users_command(&self) -> Command {
        let mut command = process::without_secrets(&self.layout.server);
        for (name, _) in std::env::vars_os().filter(|(name, _)| Inherited::would_bias_a_proof(&name.to_string_lossy()))
        {
            command.env_remove(name);
        }
        self.environment.apply(&mut command);
        // On an assertion ggml would attach a debugger to itself, which looks like a hang.
        command.env("GGML_NO_BACKTRACE", "1");
        command
    }
}

impl<T> Conversation<T> {
    pub fn diagnosis(&self) -> Diagnosis {
        let said = self.answer.as_ref().err().map(ToString::to_string).unwrap_or_default();
        diagnose::diagnose(&format!("{}\n{said}", self.output.log()), Some(self.output.ending))
    }
}

/// For a server that could not even be started.
pub fn unstartable(server: &Path, error: &io::Error) -> Result<Check> {
    let name = super::layout::file_name(server);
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
    Error::needs_user(
        Cause::NOEXEC,
        format!("`{}` is on a file system mounted noexec, so nothing can run from it", path.display()),
    )
    .hint(Hint::Remount)
}
