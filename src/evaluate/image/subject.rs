//! An image that workloads can be tried on. Each start of its server is a container of its own.

use super::ask::ask;
use super::jobs::{Job, TASK, Trial};
use crate::container::{Image, Run};
use crate::digest::Sha256;
use crate::domain::baseline::Interface;
use crate::domain::build::BuildKey;
use crate::domain::evidence::NoCpu;
use crate::domain::workload::Workload;
use crate::error::Result;
use crate::host::{GpuLoad, Host};
use crate::llama::{Line, paths};
use crate::progress::Silent;
use crate::trial::build_under_test::{CheckedBuild, StartedLine};
use crate::trial::owners_check::{CheckProgram, OwnersCheck};
use crate::trial::subject::{CpuRoom, Request, RunResult, ServerRun, Subject};

pub struct ImageUnderTest {
    pub image: Image,
    pub build: CheckedBuild,
    pub host: Host,
}

impl Subject for ImageUnderTest {
    fn build(&self) -> BuildKey {
        self.build.key
    }

    fn setup(&self) -> Sha256 {
        self.build.setup
    }

    fn interface(&self, workload: &Workload) -> Result<Interface> {
        ask(&self.container_for(&workload.line), &Job::ReadInterface(self.trial(workload)), &Silent, None)
    }

    fn gpu_load(&self, workload: &Workload, ignored: &[u32]) -> GpuLoad {
        self.build.gpu_load(&self.host, workload, ignored)
    }

    fn run(&self, workload: &Workload, request: &Request) -> Result<RunResult> {
        let check = CheckProgram::of(workload, request);
        let job = Job::Run { trial: self.trial(workload), request: request.clone().into(), has_check: check.is_some() };
        ask(&self.container_for(&workload.line), &job, &Silent, check.as_ref().map(|check| check as &dyn OwnersCheck))
    }

    fn room_for_cpu(&self, workload: &Workload, run: &ServerRun) -> Result<CpuRoom, NoCpu> {
        self.build.room_for_cpu(&self.host, workload, run)
    }
}

impl ImageUnderTest {
    /// A line of the owner's own container gets what that container has. Any other gets the paths that it names.
    fn container_for<'a>(&'a self, line: &'a Line) -> Run<'a> {
        let settings = line.settings();
        Run {
            sandbox: line.container.as_ref(),
            readable: if line.container.is_some() { Vec::new() } else { paths::inputs(&settings) },
            folder: Some(&line.folder),
            account: line.account.as_ref().filter(|account| account.is_to_be_taken()),
            ..Run::new(&self.image, TASK)
        }
    }

    fn trial(&self, workload: &Workload) -> Box<Trial> {
        let mut started = StartedLine::of(workload);
        if started.line.container.is_none() {
            started.line.environment.retain(|name, _| !paths::names_host_software(name));
        }
        Box::new(Trial { server: self.image.server.clone(), build: self.build.clone(), started })
    }
}
