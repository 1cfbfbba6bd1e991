//! Starts one build on one workload, and names the ways in which a build can fail to pass.

use super::files;
use crate::checks::Fault;
use crate::domain::event::Event;
use crate::domain::evidence::{Evidence, NoCpu, Objection};
use crate::domain::workload::Workload;
use crate::error::{Cause, Error, Result};
use crate::host::{GpuLoad, Pressure};
use crate::trial::subject::{CpuRoom, Purpose, Request, RunResult, ServerRun, Subject};

/// The parts of the machine that the gate acts on, besides the builds.
pub trait Machine {
    /// Returns how many bytes of the workload's files a GPU is to hold, or why the files cannot be used.
    fn inspect(&self, workload: &Workload) -> Result<u64, Objection> {
        files::inspect(workload)
    }

    /// Returns the processes that `stop_all_services` would end.
    fn service_processes(&self) -> Vec<u32> {
        Vec::new()
    }

    /// Stops the owner's services, except for those that run a llama.cpp of their own.
    fn stop_services(&self) -> Result<()> {
        Ok(())
    }

    /// Stops all the owner's services, because their GPU memory is needed.
    fn stop_all_services(&self) -> Result<()> {
        Ok(())
    }

    /// Starts the services again, for work that does not need the GPU.
    fn resume_services(&self) {}

    /// Returns whether the services have been down so long that only the models in use are still tried.
    fn is_short_of_time(&self) -> bool {
        false
    }

    fn tell(&self, event: Event);
}

/// A `Machine` that stops no service and reports no event.
pub struct WithoutStoppingServices;

impl Machine for WithoutStoppingServices {
    fn tell(&self, _: Event) {}
}

#[derive(Debug)]
pub enum NotPassed {
    Held(Objection),
    Undecided(Doubt, Objection),
    Error(Error),
}

/// The reason why a trial has no verdict.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Doubt {
    /// The trial did not happen, so nothing is known of the build. Only this can be waived.
    Untried,
    /// The build failed once. That counts against it on a later night.
    FailedOnce,
    /// The build may be slower.
    Unclear,
}

pub type Tried<T> = Result<T, NotPassed>;

impl NotPassed {
    pub fn untried(why: Objection) -> Self {
        Self::Undecided(Doubt::Untried, why)
    }
}

impl From<Error> for NotPassed {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}

#[derive(Clone, Copy)]
pub struct Contender<'a> {
    pub machine: &'a dyn Machine,
    pub workload: &'a Workload,
    pub build: &'a dyn Subject,
}

impl Contender<'_> {
    /// Starts the server once. The GPU's free memory is checked before a service is stopped, and again before the model
    /// is loaded. On a full GPU the model would land on the CPU, or use up an APU's memory.
    pub fn run(&self, request: &Request) -> Tried<RunResult> {
        let needed = self.machine.inspect(self.workload).map_err(NotPassed::untried)?;
        let services = self.machine.service_processes();
        if !services.is_empty() {
            require_room(&self.build.gpu_load(self.workload, &services), needed)?;
        }
        self.machine.stop_services()?;
        if self.build.gpu_load(self.workload, &[]).pressure(needed) == Pressure::Full {
            self.machine.stop_all_services()?;
            require_room(&self.build.gpu_load(self.workload, &[]), needed)?;
        }
        match self.build.run(self.workload, request)? {
            // Such a failure is gfxup's own or the machine's, for example a `ulimit` or a full disk.
            Err(failure) if failure.fault > Fault::Transient => Err(NotPassed::untried(failure.objection())),
            Ok(run) if !run.check_output.is_empty() => {
                self.machine.tell(Event::CheckPrinted {
                    workload: self.workload.name.clone(),
                    lines: run.check_output.clone(),
                });
                Ok(Ok(run))
            }
            result => Ok(result),
        }
    }

    /// Decides on a failure when no reference ran beside the build. The build is not blamed for anything that the
    /// model's files or other programs could explain.
    pub fn blame_alone(&self, why: Objection) -> NotPassed {
        let load = self.build.gpu_load(self.workload, &[]);
        if load.pressure(0).could_explain(&why.cause) {
            let why = Objection { cause: Cause::OUT_OF_VRAM, ..why };
            return NotPassed::untried(why.and(Evidence::GpuShared { share: load.share() }));
        }
        let is_away = why.cause == Cause::MISSING_MODEL && self.workload.has_passed();
        if is_away || why.cause == Cause::CORRUPT_MODEL { NotPassed::untried(why) } else { NotPassed::Held(why) }
    }

    /// Has the same build answer the main question of `run` on the CPU. More questions would take a CPU too long.
    pub fn ask_cpu(&self, run: &ServerRun) -> Result<Result<Box<ServerRun>, NoCpu>> {
        let main = run.answers.iter().rfind(|(question, answer)| question.suits_cpu() && answer.has_numbers());
        let Some((&question, _)) = main else {
            return Ok(Err(NoCpu::NothingToCompare));
        };
        match self.build.room_for_cpu(self.workload, run) {
            Err(why) => return Ok(Err(why)),
            Ok(CpuRoom::BesideServices) => self.machine.resume_services(),
            Ok(CpuRoom::Alone) => {}
        }
        self.machine.tell(Event::AskingCpu { workload: self.workload.name.clone() });
        let result = self.build.run(self.workload, &run.request_again(Purpose::Cpu, question))?;
        Ok(match result {
            Ok(on_cpu) if on_cpu.answers.values().any(|answer| answer.has_numbers()) => Ok(on_cpu),
            Ok(_) => Err(NoCpu::NothingToCompare),
            Err(failure) => Err(NoCpu::Failed(failure.detail)),
        })
    }
}

fn require_room(load: &GpuLoad, needed: u64) -> Tried<()> {
    if load.pressure(needed) == Pressure::Full {
        let why = Objection::new(Cause::OUT_OF_VRAM, [Evidence::GpuShared { share: load.share() }]);
        return Err(NotPassed::untried(why));
    }
    Ok(())
}
