//! Starts a build on a workload, as the build's launchers would start it.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::time::Instant;

use serde::{Deserialize, Serialize};

use super::owners_check::{CheckProgram, OwnersCheck};
use super::runner::{Exchange, ModelKind, Runner};
use super::subject::{CpuRoom, Purpose, Request, RunFailure, RunResult, ServerRun, Subject};
use super::{placement, questions, second_opinion};
use crate::checks::guards;
use crate::checks::{Fault, Layout, Name};
use crate::digest::Sha256;
use crate::domain::baseline::{Footprint, Interface};
use crate::domain::build::BuildKey;
use crate::domain::evidence::NoCpu;
use crate::domain::facts::{Facts, TLS};
use crate::domain::question::Question;
use crate::domain::workload::Workload;
use crate::environment::{self, Inherited, Plan, masks};
use crate::error::{Cause, Result};
use crate::gfx::Backend;
use crate::host::{GpuLoad, Host};
use crate::llama::{Help, Line, ServerError, Settings, Source, gguf, log};
use crate::process::Limit;

/// The results of the checks that a trial needs, wherever the build's files are.
#[derive(Clone, Serialize, Deserialize)]
pub struct CheckedBuild {
    pub plan: Plan,
    pub facts: Facts,
    /// llama.cpp's own build number.
    pub number: Option<u64>,
    pub key: BuildKey,
    /// The hash of the build, its libraries and the host.
    pub setup: Sha256,
}

pub struct BuildUnderTest {
    layout: Layout,
    build: CheckedBuild,
    host: Host,
    help: OnceCell<Help>,
}

/// A line, and the way in which it is started.
#[derive(Serialize, Deserialize)]
pub struct StartedLine {
    pub line: Line,
    /// Whether a router starts the line, so that no launcher can add to it.
    pub is_routed: bool,
}

impl StartedLine {
    pub fn of(workload: &Workload) -> Self {
        Self { line: workload.line.clone(), is_routed: workload.router().is_some() }
    }
}

impl Subject for BuildUnderTest {
    fn build(&self) -> BuildKey {
        self.build.key
    }

    fn setup(&self) -> Sha256 {
        self.build.setup
    }

    fn interface(&self, workload: &Workload) -> Result<Interface> {
        self.interface_for(&StartedLine::of(workload))
    }

    fn gpu_load(&self, workload: &Workload, ignored: &[u32]) -> GpuLoad {
        self.build.gpu_load(&self.host, workload, ignored)
    }

    fn run(&self, workload: &Workload, request: &Request) -> Result<RunResult> {
        if workload.line.container.is_some() {
            let detail = "it runs in a container, so only a build that is an image can be tried on it".into();
            return Ok(Err(RunFailure { cause: Cause::UNTRIED, fault: Fault::Untestable, detail, question: None }));
        }
        let check = CheckProgram::of(workload, request);
        self.run_line(&StartedLine::of(workload), request, check.as_ref().map(|check| check as &dyn OwnersCheck))
    }

    fn room_for_cpu(&self, workload: &Workload, run: &ServerRun) -> Result<CpuRoom, NoCpu> {
        self.build.room_for_cpu(&self.host, workload, run)
    }
}

impl CheckedBuild {
    /// Returns how much of the workload's GPUs is held by programs other than the `ignored` processes.
    pub fn gpu_load(&self, host: &Host, workload: &Workload, ignored: &[u32]) -> GpuLoad {
        let settings = workload.line.settings();
        if self.plan.backend == Backend::Cpu || settings.asks_for_no_gpu() || !settings.names_model() {
            return GpuLoad::default();
        }
        let topology = &host.topology;
        let user = Inherited::for_trial(&settings);
        let is_masked = self.plan.backend == Backend::Rocm && !masks::describe(&user).is_empty();
        let mut places = if is_masked { masks::visible(topology, &user) } else { topology.select(&self.plan.gpus) };
        // Only ROCm's devices are known to be in the host's own order.
        if self.plan.backend == Backend::Rocm
            && let Some(devices) = settings.value("--device")
        {
            let indexes =
                devices.split(',').filter_map(|device| device.trim().strip_prefix("ROCm")?.parse::<usize>().ok());
            places = indexes.filter_map(|index| places.get(index).copied()).collect();
        }
        GpuLoad::once_settled(|| GpuLoad::read(host, &places).without(ignored))
    }

    /// Checks whether the CPU could repeat `run` in the memory that is available now.
    pub fn room_for_cpu(&self, host: &Host, workload: &Workload, run: &ServerRun) -> Result<CpuRoom, NoCpu> {
        let settings = workload.line.settings();
        if self.plan.backend == Backend::Cpu || settings.asks_for_no_gpu() {
            return Err(NoCpu::SameDevice);
        }
        let loaded = run.model.as_ref().and_then(|model| settings.find(model));
        second_opinion::room_for_cpu(loaded.or(settings.model_file()), host)
    }
}

impl BuildUnderTest {
    pub fn new(layout: Layout, build: CheckedBuild, host: Host) -> Self {
        Self { layout, build, host, help: OnceCell::new() }
    }

    pub fn interface_for(&self, started: &StartedLine) -> Result<Interface> {
        let help = self.help()?;
        let settings = started.line.settings();
        let mut named = [settings.all.clone(), started.line.withheld_settings()].concat();
        // llama.cpp only warns of a key in `config.ini` that it does not know, and it reads other variables than its
        // own.
        named.retain(|setting| {
            setting.source == Source::Flag
                || (setting.source == Source::Variable && setting.name.starts_with("LLAMA_A"))
        });
        // One unknown key in the presets stops a whole router.
        named.extend(settings.preset_keys());
        named.retain(|setting| !help.is_empty() && !setting.is_known_to(help));

        let unset = ["--host", "--port"].into_iter().filter(|flag| settings.last(flag).is_none() && !started.is_routed);
        Ok(Interface {
            unknown: named.into_iter().map(|setting| setting.name).collect(),
            lacks_tls: settings.would_download() && !self.build.facts.provides(&TLS.into()),
            defaults: unset.filter_map(|flag| Some((flag.into(), help.default_of(flag)?))).collect(),
        })
    }

    pub fn run_line(
        &self,
        started: &StartedLine,
        request: &Request,
        check: Option<&dyn OwnersCheck>,
    ) -> Result<RunResult> {
        let settings = self.settings(started)?;
        let (kind, mut settings) = match request.purpose {
            Purpose::Cpu => (ModelKind::UserOnCpu, second_opinion::on_cpu(&settings, request, &self.build.facts)),
            Purpose::OtherAttention => {
                (ModelKind::User, second_opinion::with_other_attention(&settings, request, &self.build.facts))
            }
            _ => (ModelKind::User, settings),
        };
        // A router would hand these flags on to the lines of its models.
        if settings.names_model() {
            settings = placement::without_cache_copies(settings, &self.build.facts);
        }
        self.start(kind, settings, request, check)
    }

    fn help(&self) -> Result<&Help> {
        if let Some(help) = self.help.get() {
            return Ok(help);
        }
        let output = self.runner(Settings::default())?.run(&["--help"])?;
        Ok(self.help.get_or_init(|| Help::parse(&output.log())))
    }

    /// Returns the line's settings that a trial may have, and those that a launcher would add.
    fn settings(&self, started: &StartedLine) -> Result<Settings> {
        let mut settings = started.line.settings().for_trial(self.help()?);
        if !started.is_routed && settings.container.is_none() {
            settings.add(&guards::additions(&settings, &self.build.facts, self.build.number, self.build.plan.backend));
        }
        Ok(settings)
    }

    fn runner(&self, settings: Settings) -> Result<Runner<'_>> {
        let user = Inherited::for_trial(&settings);
        let mut environment = environment::environment(&self.build.plan, &self.layout.root, &self.host.topology, &user);
        if settings.container.is_some() {
            // No launcher gives the owner's own container a device mask or an override, so its trial gets none either.
            environment.changes.retain(|name, _| [environment::LIBRARY_PATH, environment::PRELOAD].contains(name));
        }
        Runner::new(&self.layout, environment, self.build.plan.backend)?.with_settings(settings)
    }

    fn start(
        &self,
        kind: ModelKind,
        settings: Settings,
        request: &Request,
        check: Option<&dyn OwnersCheck>,
    ) -> Result<RunResult> {
        let runner = self.runner(settings.clone())?.within(request.limit);
        let began = Instant::now();
        let offline = settings.would_download().then(|| "--offline".into());
        let words: Vec<_> = placement::verbosity(&self.build.facts).into_iter().chain(offline).collect();
        let progress = questions::CurrentQuestion::default();
        let exchange =
            runner.with_server(kind, &words, |server| questions::ask(server, &settings, request, check, &progress))?;
        let printed = exchange.output.log();
        let mut run = match exchange.answer {
            Ok(run) => run,
            Err(ref error) => return Ok(Err(failure(&runner, &settings, &exchange, error, progress.get()))),
        };
        let gpu_weights_mib = self.sum_on_gpu(log::weights(&printed));
        let gpu_memory_mib = gpu_weights_mib + self.sum_on_gpu(log::working_memory(&printed));
        run.footprint = Footprint { gpu_weights_mib, gpu_memory_mib, ..run.footprint };
        run.is_off_gpu = log::has_weights(&printed) && gpu_weights_mib == 0.0 && !settings.asks_for_no_gpu();
        run.seconds = began.elapsed().as_secs_f64();
        Ok(Ok(run.into()))
    }

    fn sum_on_gpu(&self, buffers: BTreeMap<String, f64>) -> f64 {
        buffers.into_iter().filter(|(buffer, _)| self.is_on_gpu(buffer)).map(|(_, size)| size).sum()
    }

    fn is_on_gpu(&self, buffer: &str) -> bool {
        let starts = [self.build.plan.backend.device_prefix(), "RPC", "Meta"];
        starts.iter().any(|start| buffer.starts_with(start)) && !buffer.ends_with("_Host")
    }
}

fn failure(
    runner: &Runner,
    settings: &Settings,
    exchange: &Exchange<ServerRun>,
    error: &ServerError,
    question: Option<Question>,
) -> RunFailure {
    if lacks_mtp_layers(settings) {
        return fault_of_line(
            Cause::MODEL_BUILD_MISMATCH,
            "it is asked to draft with MTP, and the model has no MTP layers",
        );
    }
    let mut check =
        runner.failure(Name::Model, &format!("llama-server {error}"), &exchange.output, Cause::INFERENCE_CRASH);
    let has_loaded = exchange.output.stderr.contains("llama_model_loader");
    if settings.would_download() && error.is_refusal() && check.cause == Some(Cause::INFERENCE_CRASH) && !has_loaded {
        return fault_of_line(
            Cause::MISSING_MODEL,
            "the model is not in llama.cpp's cache, and a trial never downloads",
        );
    }
    if let Some(limit) = Limit::tight() {
        super::fault::excuse(&mut check, limit);
    }
    let cause = check.cause.unwrap_or(Cause::UNKNOWN);
    let fault = check.fault.unwrap_or(Fault::Build);
    RunFailure { cause, fault, detail: check.detail.to_string(), question }
}

fn fault_of_line(cause: Cause, detail: &str) -> RunFailure {
    RunFailure { cause, fault: Fault::Build, detail: detail.into(), question: None }
}

fn lacks_mtp_layers(settings: &Settings) -> bool {
    let has_own_drafter = settings.last("--spec-draft-model").or(settings.last("--spec-draft-hf")).is_some();
    if has_own_drafter || !settings.value("--spec-type").is_some_and(|kinds| kinds.contains("mtp")) {
        return false;
    }
    settings.model_file().and_then(|file| gguf::keys_of(&file)).is_some_and(|keys| !keys.contains(gguf::MTP_LAYERS))
}
