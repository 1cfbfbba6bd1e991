//! A build on disk, started on a workload as its launchers would start it.

use std::cell::OnceCell;
use std::path::Path;
use std::time::Instant;

use super::runner::{Conversation, ModelKind, Runner};
use super::subject::{CpuRoom, Purpose, Request, RunFailure, RunResult, ServerRun, Subject};
use super::{arbiter, placement, questions};
use crate::checks::{Fault, Layout, Name};
use crate::digest::Sha256;
use crate::domain::baseline::{Footprint, Interface};
use crate::domain::build::BuildKey;
use crate::domain::evidence::NoCpu;
use crate::domain::facts::{Facts, TLS};
use crate::domain::guards;
use crate::domain::question::Question;
use crate::domain::workload::Workload;
use crate::environment::{self, Inherited, Plan, masks};
use crate::error::{Cause, Result};
use crate::gfx::Backend;
use crate::host::{GpuLoad, Host};
use crate::llama::{Help, ServerError, Setting, Settings, Source, gguf, log};
use crate::process::Limit;

pub struct BuildUnderTest {
    pub layout: Layout,
    pub plan: Plan,
    pub facts: Facts,
    /// llama.cpp's own build number.
    pub number: Option<u64>,
    pub build: BuildKey,
    pub setup: Sha256,
    pub host: Host,
    pub help: OnceCell<Help>,
}

impl Subject for BuildUnderTest {
    fn build(&self) -> BuildKey {
        self.build
    }

    fn setup(&self) -> Sha256 {
        self.setup
    }

    fn interface(&self, workload: &Workload) -> Result<Interface> {
        let (help, settings) = (self.help()?, workload.line.settings());
        let withheld = workload.line.withheld_settings();
        // llama.cpp only warns of a key in `config.ini` that it does not know, and reads other variables than its own.
        let counts = |setting: &&Setting| {
            setting.source == Source::Flag
                || (setting.source == Source::Variable && setting.name.starts_with("LLAMA_A"))
        };
        // One key of the presets that it does not know stops a whole router.
        let presets = settings.preset_keys();
        let unknown = settings
            .all
            .iter()
            .chain(&withheld)
            .filter(counts)
            .chain(&presets)
            .filter(|setting| !setting.is_known_to(help));
        let unset = ["--host", "--port"]
            .into_iter()
            .filter(|flag| settings.last(flag).is_none() && workload.router().is_none());
        Ok(Interface {
            unknown: unknown.filter(|_| !help.is_empty()).map(|setting| setting.name.clone()).collect(),
            lacks_tls: settings.would_download() && !self.facts.provides(&TLS.into()),
            defaults: unset.filter_map(|flag| Some((flag.into(), help.default_of(flag)?))).collect(),
        })
    }

    fn gpu_load(&self, workload: &Workload, ignored: &[u32]) -> GpuLoad {
        let settings = workload.line.settings();
        if self.plan.backend == Backend::Cpu || settings.asks_for_no_gpu() || !settings.names_model() {
            return GpuLoad::default();
        }
        let (topology, user) = (&self.host.topology, Inherited::for_trial(&settings));
        let is_masked = self.plan.backend == Backend::Rocm && !masks::describe(&user).is_empty();
        let mut places = if is_masked { masks::visible(topology, &user) } else { topology.select(&self.plan.gpus) };
        // Only ROCm's devices are known to be in the host's own order.
        if let Some(devices) = settings.value("--device").filter(|_| self.plan.backend == Backend::Rocm) {
            let place = |device: &str| places.get(device.trim().strip_prefix("ROCm")?.parse::<usize>().ok()?).copied();
            places = devices.split(',').filter_map(place).collect();
        }
        GpuLoad::once_settled(|| GpuLoad::read(&self.host, &places).without(ignored))
    }

    fn run(&self, workload: &Workload, request: &Request) -> Result<RunResult> {
        let settings = self.settings(workload)?;
        let (kind, mut settings) = match request.purpose {
            Purpose::Cpu => (ModelKind::Arbiter, arbiter::on_cpu(&settings, request, &self.facts)),
            Purpose::OtherAttention => {
                (ModelKind::User, arbiter::with_other_attention(&settings, request, &self.facts))
            }
            _ => (ModelKind::User, settings),
        };
        // A router would hand these flags on to the lines of its models.
        if settings.names_model() {
            settings = placement::without_cache_copies(settings, &self.facts);
        }
        self.start(kind, settings, request, workload.check.as_deref())
    }

    fn room_for_cpu(&self, workload: &Workload, run: &ServerRun) -> Result<CpuRoom, NoCpu> {
        let settings = workload.line.settings();
        if self.plan.backend == Backend::Cpu || settings.asks_for_no_gpu() {
            return Err(NoCpu::SameDevice);
        }
        let loaded = run.model.as_ref().map(|model| settings.folder.join(model));
        arbiter::room_for_cpu(loaded.or(settings.model_file()), &self.host)
    }
}

impl BuildUnderTest {
    fn help(&self) -> Result<&Help> {
        if self.help.get().is_none() {
            _ = self.help.set(Help::parse(&self.runner(Settings::default())?.run(&["--help"])?.log()));
        }
        Ok(self.help.get_or_init(Help::default))
    }

    /// What the allow-list lets through of the line, and what a launcher would add.
    fn settings(&self, workload: &Workload) -> Result<Settings> {
        let mut settings = workload.line.settings().for_trial(self.help()?);
        if workload.router().is_none() {
            settings.add(&guards::additions(&settings, &self.facts, self.number, self.plan.backend));
        }
        Ok(settings)
    }

    fn runner(&self, settings: Settings) -> Result<Runner<'_>> {
        let user = Inherited::for_trial(&settings);
        let environment = environment::environment(&self.plan, &self.layout.root, &self.host.topology, &user);
        Runner::new(&self.layout, environment, self.plan.backend)?.with_settings(settings)
    }

    fn start(&self, kind: ModelKind, settings: Settings, request: &Request, check: Option<&Path>) -> Result<RunResult> {
        let (runner, began) = (self.runner(settings.clone())?.within(request.limit), Instant::now());
        let offline = settings.would_download().then(|| "--offline".into());
        let words: Vec<_> = placement::verbosity(&self.facts).into_iter().chain(offline).collect();
        let progress = questions::Place::default();
        let conversation =
            runner.converse(kind, &words, |server| questions::ask(server, &settings, request, check, &progress))?;
        let printed = conversation.output.log();
        let mut run = match conversation.answer {
            Ok(run) => run,
            Err(ref error) => return Ok(Err(failure(&runner, &settings, &conversation, error, progress.get()))),
        };
        let on_gpu = |sizes: std::collections::BTreeMap<String, f64>| {
            sizes.into_iter().filter(|(buffer, _)| self.is_on_gpu(buffer)).map(|(_, size)| size).sum::<f64>()
        };
        let gpu_weights_mib = on_gpu(log::weights(&printed));
        let gpu_memory_mib = gpu_weights_mib + on_gpu(log::working_memory(&printed));
        run.footprint = Footprint { gpu_weights_mib, gpu_memory_mib, ..run.footprint };
        run.is_off_gpu = log::has_weights(&printed) && gpu_weights_mib == 0.0 && !settings.asks_for_no_gpu();
        run.seconds = began.elapsed().as_secs_f64();
        Ok(Ok(run.into()))
    }

    fn is_on_gpu(&self, buffer: &str) -> bool {
        let starts = [self.plan.backend.device_prefix(), "RPC", "Meta"];
        starts.iter().any(|start| buffer.starts_with(start)) && !buffer.ends_with("_Host")
    }
}

fn failure(
    runner: &Runner,
    settings: &Settings,
    conversation: &Conversation<ServerRun>,
    error: &ServerError,
    question: Option<Question>,
) -> RunFailure {
    let of_the_line =
        |cause, detail: &str| RunFailure { cause, fault: Fault::Build, detail: detail.into(), question: None };
    if lacks_mtp_layers(settings) {
        return of_the_line(
            Cause::MODEL_BUILD_MISMATCH,
            "it is asked to draft with MTP, and the model has no MTP layers",
        );
    }
    let mut check =
        runner.failure(Name::Model, &format!("llama-server {error}"), &conversation.output, Cause::INFERENCE_CRASH);
    let has_loaded = conversation.output.stderr.contains("llama_model_loader");
    if settings.would_download() && error.is_refusal() && check.cause == Some(Cause::INFERENCE_CRASH) && !has_loaded {
        return of_the_line(Cause::MISSING_MODEL, "the model is not in llama.cpp's cache, and a trial never downloads");
    }
    Limit::tight().into_iter().for_each(|limit| super::fault::excuse(&mut check, limit));
    let (cause, fault) = (check.cause.unwrap_or(Cause::UNKNOWN), check.fault.unwrap_or(Fault::Build));
    RunFailure { cause, fault, detail: check.detail, question }
}

fn lacks_mtp_layers(settings: &Settings) -> bool {
    let has_own_drafter = settings.last("--spec-draft-model").or(settings.last("--spec-draft-hf")).is_some();
    let keys = || gguf::keys_of(&settings.model_file()?);
    settings.value("--spec-type").is_some_and(|kinds| kinds.contains("mtp"))
        && !has_own_drafter
        && keys().is_some_and(|keys| !keys.contains(gguf::MTP_LAYERS))
}
