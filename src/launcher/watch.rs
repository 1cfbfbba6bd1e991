//! Runs a tool in the open and, if it goes wrong, adds to its log what only a live run can know.

use std::ffi::OsString;
use std::io;
use std::net::TcpListener;
use std::path::Path;
use std::process::Command;
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use super::aside;
use crate::diagnose::{Diagnosis, Dialect, KernelLog, Observation, Scanner};
use crate::domain::facts::Facts;
use crate::environment::{Environment, Inherited, masks};
use crate::error::Hint;
use crate::gfx::Backend;
use crate::host::{Sysroot, Topology};
use crate::llama::{Help, SERVER, flag_value, gguf};
use crate::process::{self, Ending, Output};
use crate::progress::Progress;

const POLL: Duration = Duration::from_millis(100);
/// How many polls a tool gets to name a GPU by itself.
const POLLS_BEFORE_ASKING: usize = 100;

pub struct Watch<'a> {
    pub program: &'a Path,
    pub arguments: &'a [OsString],
    pub environment: &'a Environment,
    pub topology: &'a Topology,
    /// `None` for a program that gfxup did not install.
    pub backend: Option<Backend>,
    pub facts: &'a Facts,
    pub wants_gpu: bool,
}

impl Watch<'_> {
    /// The diagnosis is `None` if the tool ended well or was told to stop.
    pub fn run(&self, root: &Sysroot, progress: &dyn Progress) -> io::Result<(Ending, Option<Diagnosis>)> {
        let kernel_log = KernelLog::from_now(root);
        let scanner = Arc::new(Mutex::new(Scanner::warmed_up()));
        let mut command = Command::new(self.program);
        self.environment.apply(command.args(self.arguments));
        let listener = Arc::clone(&scanner);
        let (ending, pid) = std::thread::scope(|scope| {
            let (running, ended) = channel::<()>();
            std::thread::Builder::new().spawn_scoped(scope, || self.warn_if_on_cpu(&scanner, ended, progress))?;
            let outcome = process::relay(command, move |bytes| {
                listener.lock().unwrap_or_else(PoisonError::into_inner).feed(bytes)
            });
            drop(running);
            outcome
        })?;
        if ending.is_success() || ending.signal().is_some_and(|signal| !signal.is_crash() && signal.0 != libc::SIGKILL)
        {
            return Ok((ending, None));
        }
        let mut scanner = std::mem::take(&mut *scanner.lock().unwrap_or_else(PoisonError::into_inner));
        let tool = self.program.file_name().unwrap_or_default().to_string_lossy();
        scanner.feed(kernel_log.map(|log| log.about(&tool, pid)).unwrap_or_default().as_bytes());
        self.observe(&mut scanner, ending);
        // The flags that are known are the server's.
        scanner.dialect = Dialect {
            number: self.facts.number,
            flags: if self.program.ends_with(SERVER) { self.facts.flags.clone() } else { Vec::new() },
        };
        Ok((ending, Some(scanner.conclude(Some(ending)))))
    }

    fn observe(&self, scanner: &mut Scanner, ending: Ending) {
        if !self.wants_gpu {
            scanner.observe(Observation::CpuWanted, "no GPU was asked for");
        }
        if ending == Ending::Exited(1) && !scanner.has_seen("serving") {
            self.observe_inputs(scanner);
        }
        if !ending.signal().is_some_and(process::Signal::is_crash) {
            return;
        }
        let is_rocm = self.backend.is_none_or(|backend| backend == Backend::Rocm);
        let visible = masks::visible(self.topology, &Inherited::from_process().after(self.environment));
        let (integrated, discrete): (Vec<_>, Vec<_>) =
            visible.into_iter().partition(|place| self.topology.gpus[*place].integrated);
        let exposed =
            integrated.first().filter(|_| is_rocm && !discrete.is_empty()).map(|place| &self.topology.gpus[*place]);
        // A crash that outlasts hiding the integrated GPU is not that GPU's doing.
        let mask = exposed.map(|_| masks::selecting(self.topology, &discrete));
        if let Some(version) =
            self.ask("--version", mask.as_deref()).filter(|version| version.ending.signal().is_some())
        {
            let hidden = mask.map_or("", |_| " and the integrated GPU hidden");
            scanner.observe(
                Observation::VersionCrashes,
                &format!("`{SERVER} --version` {} too, with no model loaded{hidden}", version.ending),
            );
        }
        if let ([device, ..], true) = (&self.topology.denied_devices()[..], is_rocm) {
            scanner.observe(Observation::DeviceDenied, &format!("this user may not open {device}"));
        }
        if let Some(gpu) = exposed {
            let evidence = format!("the integrated GPU ({}) was visible beside a discrete one", gpu.target_name());
            scanner.observe(Observation::IntegratedBesideDiscrete, &evidence);
            scanner.observe(Observation::IntegratedExposed, &evidence);
        }
    }

    fn observe_inputs(&self, scanner: &mut Scanner) {
        let user = Inherited::from_process();
        let given = |flags: &[&str], variable| flag_value(self.arguments, flags).or_else(|| user.get(variable));
        let host = given(&["--host"], "LLAMA_ARG_HOST").unwrap_or("127.0.0.1".into());
        let by_default = || Help::parse(&self.ask("--help", None)?.log()).default_of("--port");
        let port = || given(&["--port"], "LLAMA_ARG_PORT").or_else(by_default)?.parse::<u16>().ok();
        if let Some(port) = self.program.ends_with(SERVER).then(port).flatten()
            && TcpListener::bind((host.as_str(), port)).is_err_and(|error| error.kind() == io::ErrorKind::AddrInUse)
        {
            scanner.observe(Observation::PortTaken, &format!("another program listens on {host}:{port}"));
        }
        let Some(model) = given(&["-m", "--model"], "LLAMA_ARG_MODEL") else { return };
        match fs_err::File::open(&model).map(gguf::defect) {
            Err(error) => scanner.observe(Observation::ModelUnreadable, &error.to_string()),
            Ok(Some(defect)) => scanner.observe(Observation::ModelBroken, &format!("`{model}` {defect}")),
            Ok(None) => {}
        }
    }

    /// A backend that fails to load may leave no line at all, so a silent tool's build is asked for its devices.
    fn warn_if_on_cpu(&self, scanner: &Mutex<Scanner>, ended: Receiver<()>, progress: &dyn Progress) {
        let Some(backend) = self.backend.filter(|backend| self.wants_gpu && *backend != Backend::Cpu) else { return };
        let has_seen = |sign| scanner.lock().unwrap_or_else(PoisonError::into_inner).has_seen(sign);
        for _ in 0..POLLS_BEFORE_ASKING {
            if ended.recv_timeout(POLL) != Err(RecvTimeoutError::Timeout) || has_seen("serving") {
                break;
            }
        }
        let tools = self.program.parent().unwrap_or(self.program);
        if !has_seen("gpu-in-use") && aside::sees_no_device(tools, self.environment, backend) {
            let prefix = backend.device_prefix();
            progress.warn_with(
                &format!("this run is on the CPU (silent-cpu-fallback): the build sees no {prefix} device"),
                Hint::CheckHost,
            );
        }
    }

    fn ask(&self, flag: &str, mask: Option<&str>) -> Option<Output> {
        aside::ask(self.program.parent()?, self.environment, flag, mask)
    }
}
