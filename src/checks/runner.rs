//! Runs a build's server as the launcher would, from an empty folder and under a deadline.

use std::ffi::OsString;
use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use super::{Check, Layout, Name};
use crate::cause::Cause;
use crate::diagnose::{self, Diagnosis};
use crate::environment::{Environment, Inherited};
use crate::error::{Error, Result};
use crate::hint::Hint;
use crate::process::{self, Deadline, Ending, Output, Scratch, Supervised};
use crate::{fetch, text};

/// A cold Vulkan shader cache has taken a minute on a slow device. A process that sits idle is given up on far sooner.
const PATIENCE: Deadline = Deadline { total: Duration::from_secs(240), idle: Duration::from_secs(25) };
const RETRIES: usize = 3;
/// Loading a large model again is not worth a better message.
const RETRY_WITHIN: Duration = Duration::from_secs(30);

pub struct Runner<'a> {
    layout: &'a Layout,
    pub environment: Environment,
    pub deadline: Deadline,
    scratch: Scratch,
}

pub struct Request {
    pub arguments: Vec<OsString>,
    pub body: serde_json::Value,
    /// The user's own run keeps their working directory and their llama.cpp settings file.
    pub is_users: bool,
}

pub struct Generation {
    /// The text, or what went wrong in words.
    pub answer: Result<String, String>,
    /// Whether it turned the request down in good order, rather than crashing or hanging.
    pub is_refusal: bool,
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

    /// Starts a server, asks it for one completion and stops it.
    pub fn generate(&self, request: &Request) -> io::Result<Generation> {
        let (started, mut generation) = (Instant::now(), self.generate_once(request)?);
        for _ in 0..RETRIES {
            // Someone may take the port before the server binds it, and llama.cpp can exit before its log says why.
            let is_unexplained = || generation.diagnosis().root_cause().is_none_or(|cause| cause == Cause::PORT_IN_USE);
            if generation.output.ending != Ending::Exited(1) || started.elapsed() > RETRY_WITHIN || !is_unexplained() {
                break;
            }
            generation = self.generate_once(request)?;
        }
        Ok(generation)
    }

    fn generate_once(&self, request: &Request) -> io::Result<Generation> {
        let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port();
        let mut command = if request.is_users { self.users_command() } else { self.command() };
        command.args(&request.arguments).args(["--host", "127.0.0.1", "--port", &port.to_string()]);
        let mut deadline = self.deadline;
        if request.is_users {
            deadline.total = deadline.total.max(Duration::from_secs(1800));
        }
        let mut server = Supervised::spawn(&mut command)?;
        let key = request.arguments.iter().skip_while(|word| *word != "--api-key").nth(1);
        let key = key.and_then(|keys| Some(keys.to_str()?.split(',').next()?.to_owned()));
        let (still_wanted, body) = (Arc::new(()), request.body.to_string());
        let wanted = Arc::downgrade(&still_wanted);
        let asking = std::thread::spawn(move || ask(port, body, key, &wanted));

        let mut ending = None;
        while ending.is_none() && !asking.is_finished() {
            ending = server.poll(deadline);
        }
        let reply = asking.is_finished().then(|| asking.join().ok()).flatten().flatten();
        // The connection broke, so the server is on its way out.
        while ending.is_none() && reply.is_none() {
            ending = server.poll(deadline);
        }
        let output = server.finish(ending.unwrap_or(Ending::Exited(0)));
        let (answer, is_refusal) = match reply {
            Some(Reply::Text(text)) => (Ok(text), false),
            Some(Reply::Other(status, body)) => {
                (Err(format!("answered {status}: {}", text::excerpt(&body))), status < 500)
            }
            None => (Err(output.ending.to_string()), matches!(output.ending, Ending::Exited(1 | 2))),
        };
        Ok(Generation { answer, is_refusal, output })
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

impl Generation {
    pub fn diagnosis(&self) -> Diagnosis {
        diagnose::diagnose(
            &format!("{}\n{}", self.output.log(), self.answer.as_ref().err().map_or("", String::as_str)),
            Some(self.output.ending),
        )
    }
}

/// The failed check for a run that ended badly: what was seen, and the cause if the log names one.
pub fn failure(name: Name, seen: &str, output: &Output, fallback: Cause) -> Check {
    let diagnosis = diagnose::diagnose(&output.log(), Some(output.ending));
    let (cause, line) = match diagnosis.root_cause() {
        _ if matches!(output.ending, Ending::TimedOut(_))
            && diagnosis.confidence != Some(diagnose::Confidence::Certain) =>
        {
            (Cause::GPU_HANG, None)
        }
        Some(cause) => (cause, diagnosis.evidence.first().cloned().filter(|line| !line.starts_with("the process"))),
        // After a signal, the last line printed is only where it had got to.
        None if output.ending.signal().is_some_and(|signal| signal.0 != libc::SIGABRT) => (fallback, None),
        None => (fallback, output.stderr.lines().rev().find(|line| !line.trim().is_empty()).map(text::excerpt)),
    };
    Check::failed(name, cause, line.map_or(seen.into(), |line| format!("{seen}: {line}")))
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

enum Reply {
    Text(String),
    Other(u16, String),
}

/// Waits until the server has loaded its model, then asks. `None` if the connection broke.
fn ask(port: u16, body: String, key: Option<String>, wanted: &Weak<()>) -> Option<Reply> {
    let client = fetch::loopback_client().ok()?;
    let address = |path| format!("http://127.0.0.1:{port}/{path}");
    let mut pause = Duration::from_millis(5);
    while !client.get(address("health")).send().is_ok_and(|response| response.status() != 503) {
        wanted.upgrade()?;
        std::thread::sleep(pause);
        pause = pause.mul_f32(1.15).min(Duration::from_millis(250));
    }
    let mut request = client.post(address("completion")).header("content-type", "application/json").body(body);
    if let Some(key) = key {
        request = request.bearer_auth(key);
    }
    let response = request.send().ok()?;
    let (status, text) = (response.status().as_u16(), String::from_utf8_lossy(&response.bytes().ok()?).into_owned());
    let content = serde_json::from_str::<serde_json::Value>(&text)
        .ok()
        .and_then(|json| Some(json["content"].as_str()?.to_owned()));
    Some(content.map_or(Reply::Other(status, text), Reply::Text))
}
