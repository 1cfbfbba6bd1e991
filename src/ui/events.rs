//! The words for what a run does and finds.

use std::time::Duration;

use super::builds::of_id;
use super::{Ui, Wording, evidence};
use crate::domain::candidate::Rejection;
use crate::domain::event::{Event, NotTaken, Repair, Reporter};
use crate::domain::evidence::Objection;
use crate::domain::service::WhyUnconfirmed;
use crate::progress::Progress;
use crate::publisher::LOCAL;
use crate::text;

enum Told {
    Step(String),
    Working(String),
    Warning(String),
    /// It is shown only under `--verbose`, as the command's answer has it too.
    Detail(String),
}

impl Reporter for Ui {
    fn tell(&self, event: &Event) {
        match words(event, self.wording()) {
            Told::Step(words) => self.step(&words),
            Told::Working(words) => self.working(&words),
            Told::Warning(words) => self.warn(&words),
            Told::Detail(words) => self.detail(&words),
        }
    }

    fn describe(&self, objection: &Objection) -> String {
        evidence::objection(objection)
    }
}

/// An event's words, however loudly they would be told.
pub fn line(event: &Event, wording: Wording) -> String {
    let (Told::Step(line) | Told::Working(line) | Told::Warning(line) | Told::Detail(line)) = words(event, wording);
    line
}

fn words(event: &Event, wording: Wording) -> Told {
    use Told::{Detail, Step, Warning, Working};
    let said = |why: &Objection| evidence::about(why.workload.as_ref(), &why.evidence, wording);
    match event {
        Event::NotTaken { rejection, how, was_found_earlier } => {
            let earlier = match how {
                _ if !was_found_earlier => "",
                NotTaken::Rejected => " (found earlier; `--retry-rejected` tries again)",
                NotTaken::Held | NotTaken::PassedOver => " (found earlier)",
            };
            Warning(format!(
                "{} {} ({}): {}{earlier}",
                verb(*how),
                name(rejection),
                rejection.cause,
                reason(rejection, wording)
            ))
        }
        Event::Repair(broken @ Repair::Broken { .. }) => Detail(repair(broken)),
        Event::Repair(done) => Step(repair(done)),
        Event::Switched { from: Some(from), to } if from != to => {
            Detail(format!("switched from {} to {}", of_id(from), of_id(to)))
        }
        Event::Switched { to, .. } => Detail(format!("made {} the active build", of_id(to))),
        Event::Changed => Detail("the store has changed".into()),
        Event::NoRoomToProve => Step("the running server leaves no room to prove the active build again".into()),
        Event::LostFeatures { names } => {
            Warning(format!("this build has no {}, which the one before had", text::first_few(names, ", ")))
        }
        Event::Trying { workload, place, count, seconds_left } => {
            let left = seconds_left
                .map(|seconds| format!(", about {} left", indicatif::HumanDuration(Duration::from_secs(seconds))));
            Working(format!("trying the workload `{workload}` ({place} of {count}{})", left.unwrap_or_default()))
        }
        Event::Tuning { workload, builds, settings, download_bytes, seconds, stops_services } => {
            let download = if *download_bytes == 0 { "nothing".into() } else { text::size(*download_bytes) };
            let ending = if *stops_services { ", and the service is down for that time" } else { "" };
            Step(format!(
                "tuning `{workload}` with {builds} other builds and {settings} settings: this downloads {download}, takes up to about {}{ending}",
                indicatif::HumanDuration(Duration::from_secs(*seconds))
            ))
        }
        Event::TryingAgain(why) => Working(format!("{}; running both builds again, to be sure", said(why))),
        Event::AskingCpu { workload } => Working(format!("checking the answers of `{workload}` on the CPU")),
        Event::CheckPrinted { workload, lines } => {
            Warning(format!("the check of `{workload}` failed, and its output ended with:\n  {}", lines.join("\n  ")))
        }
        Event::Costlier(why) => Warning(said(why)),
        Event::LeftBehind(why) => {
            Warning(format!("this model stays on its old build until it passes on the new one: {}", said(why)))
        }
        Event::LeftOut { workload } => Warning(format!(
            "`{workload}` was not tried, as nobody was seen to use it and the service has been down for five minutes"
        )),
        Event::Passed { workload, evidence } => {
            Detail(format!("passed {}", evidence::about(Some(workload), evidence, wording)))
        }
        Event::BaselineTaken { workload } => Detail(format!("recorded how `{workload}` answers, as its baseline")),
        Event::BaselineLowered(why) => {
            Warning(format!("on this machine as it is now, {}; that is the baseline from here on", said(why)))
        }
        Event::BaselineCorrected { workload } => {
            Warning(format!("the CPU shows that the earlier build got `{workload}` wrong, and that this one is right"))
        }
        Event::DefaultMoved(why) => Warning(said(why)),
        Event::Waived(why) => Warning(format!("going on despite this ({}): {}", why.cause, said(why))),
        Event::AwaitingIdle { unit, seconds } => Working(format!(
            "waiting until {unit} has been idle for {}",
            indicatif::HumanDuration(Duration::from_secs(*seconds))
        )),
        Event::Stopping { unit } => Working(format!("stopping {unit}")),
        Event::Starting { unit } => Working(format!("starting {unit}")),
        Event::Confirmed { unit, url } => Detail(format!("{unit} is healthy and answers at {url}")),
        Event::Unconfirmed { unit, doubt } => Warning(format!(
            "could not confirm {unit}: {}",
            match doubt {
                WhyUnconfirmed::NoAddress => "it runs, but none of its own processes is healthy at any address".into(),
                WhyUnconfirmed::NoAnswer => "it is healthy, but turns gfxup's request down".into(),
                WhyUnconfirmed::NoKey => format!(
                    "it wants a key; name a file that has one with `gfxup service add {unit} --api-key-file FILE`"
                ),
                WhyUnconfirmed::Timeout(seconds) => format!("it is healthy, but gave no answer within {seconds} s"),
                WhyUnconfirmed::OtherBuild(id) =>
                    format!("it runs the build {id}, so its command does not go through a launcher"),
                WhyUnconfirmed::DownBefore(now) =>
                    format!("it was not serving before, and now it {}", evidence::trouble(now)),
            }
        )),
        Event::SwitchUndone { from, to, why } => {
            Warning(format!("went back from {} to {}: {}", of_id(from), of_id(to), said(why)))
        }
        Event::NotToBlame { build } => Warning(format!(
            "the service fails on the earlier builds too, so {} stays and nothing is held back",
            of_id(build)
        )),
        Event::Resting { until } => Step(format!(
            "the last trials were long, so the timer looks for nothing newer before {}",
            &super::json::time(*until)[..10]
        )),
        Event::Untried(why) => Warning(format!("could not try {}", said(why))),
        Event::Failing(why) => {
            Warning(format!("a workload fails on the active build too, and so blocks nothing: {}", said(why)))
        }
    }
}

/// A build is rejected if it does not work here, and held back if it works but would serve the owner worse.
pub fn verb(how: NotTaken) -> &'static str {
    match how {
        NotTaken::Rejected => "rejected",
        NotTaken::Held | NotTaken::PassedOver => "held back",
    }
}

pub fn reason(Rejection { workload, evidence, detail, .. }: &Rejection, wording: Wording) -> String {
    if evidence.is_empty() { detail.clone() } else { evidence::about(workload.as_ref(), evidence, wording) }
}

fn name(Rejection { publisher, tag, asset, .. }: &Rejection) -> String {
    match publisher.as_str() {
        _ if asset.is_empty() => publisher.clone(),
        LOCAL => format!("`{asset}`"),
        _ => format!("llama.cpp {tag} from {publisher}"),
    }
}

pub fn repair(repair: &Repair) -> String {
    match repair {
        Repair::NoActiveBuild { detail } => detail.clone(),
        Repair::Broken { detail } => format!("it no longer works: {detail}"),
        Repair::Damaged { detail } => format!("its files are damaged: {detail}"),
        Repair::ReceiptRestored { build } => {
            format!("the receipt of build {build} was damaged, and has been restored from the spare")
        }
        Repair::LinkRestored => "`current` was a copy, and becomes a link again".into(),
        Repair::LaunchersRestored { tools } => format!("restored the launcher of {}", text::first_few(tools, ", ")),
        Repair::RuntimeRestored { version } => format!("ROCm {version} was damaged, and has been unpacked afresh"),
        Repair::Reordered { from, to } => {
            format!("it no longer works as well with the {from} libraries, and now uses the {to} ones")
        }
        Repair::Replaced { build } => format!("{} is now active", of_id(build)),
    }
}
