//! The words for what a trial showed.

use super::Wording;
use crate::domain::evidence::{Evidence, NoCpu, Objection, ServiceProblem, Source};
use crate::domain::flaw::Flaw;
use crate::domain::question::Question;
use crate::domain::speed::Metric;
use crate::label::Label;
use crate::text;

pub fn objection(objection: &Objection) -> String {
    about(objection.workload.as_ref(), &objection.evidence, Wording::Full)
}

pub fn about(workload: Option<&Label>, evidence: &[Evidence], wording: Wording) -> String {
    let mut parts = Vec::new();
    for part in evidence.iter().map(if wording == Wording::Full { words } else { plain_words }) {
        if !parts.contains(&part) {
            parts.push(part);
        }
    }
    let said = parts.join("; ");
    workload.map_or(said.clone(), |name| format!("`{name}`: {said}"))
}

pub fn question(question: Question) -> &'static str {
    match question {
        Question::Text => "text",
        Question::Drafting => "drafting",
        Question::Template => "the chat template",
        Question::FollowUp => "a follow-up from the cache",
        Question::Embeddings => "embeddings",
        Question::Reranking => "reranking",
        Question::Routing => "the router's models",
        Question::Chat => "chat",
        Question::Stream => "streamed chat",
        Question::ToolCall => "a tool call",
        Question::JsonSchema => "a JSON schema",
        Question::Image => "an image",
        Question::Page => "the web page",
        Question::Models => "the list of models",
        Question::DeepText => "text deep in the context",
        Question::Check => "your own check",
    }
}

pub fn metric(metric: Metric) -> &'static str {
    match metric {
        Metric::Prompt => "prompt",
        Metric::Generation => "generation",
        Metric::DeepPrompt => "deep prompt",
        Metric::DeepGeneration => "deep generation",
        Metric::Verification => "drafting",
        Metric::DeepVerification => "deep drafting",
        Metric::AcceptedDrafts => "accepted drafts",
        Metric::Embedding => "embedding",
        Metric::Reranking => "reranking",
    }
}

fn unit(metric: Metric) -> &'static str {
    if metric.counts_tokens() { "tokens a second" } else { "steps a second" }
}

/// What it means, without the distances.
fn plain_words(evidence: &Evidence) -> String {
    let Evidence::Distance { question: asked, from, distance, .. } = evidence else {
        return if let Evidence::Flaw(flaw) = evidence { super::builds::flaw(flaw) } else { words(evidence) };
    };
    let answers = match asked {
        Question::Embeddings => "its embeddings",
        Question::Reranking => "its rankings",
        Question::Image => "its answers about images",
        _ => "its answers",
    };
    match (from, distance.is_near()) {
        (Source::Reference, true) => format!("{answers} are as before"),
        (Source::Reference, false) => format!("{answers} have changed"),
        (Source::OwnCpu, true) => format!("the CPU confirms {answers}"),
        (Source::OwnCpu, false) => format!("the CPU shows that {answers} are wrong"),
        (Source::ReferenceCpu, true) => format!("the CPU, with the earlier build, confirms {answers}"),
        (Source::ReferenceCpu, false) => format!("the CPU, with the earlier build, does not confirm {answers}"),
        (Source::Itself, true) => format!("{answers} are steady"),
        (Source::Itself, false) => format!("{answers} change with the number of tokens that it reads at once"),
    }
}

fn words(evidence: &Evidence) -> String {
    match evidence {
        Evidence::Failed { question: None, detail } => detail.clone(),
        Evidence::Failed { question: Some(asked), detail } => format!("on {}, {detail}", question(*asked)),
        Evidence::Distance { question: Question::Drafting, distance, .. } => {
            format!("with drafts, {} more of its tokens are very unlikely than the reference's", distance.value)
        }
        Evidence::Distance { question: asked, from, distance, batch_size } => {
            let batches = batch_size.map(|size| format!(" in batches of {size}")).unwrap_or_default();
            let beyond =
                if distance.is_near() { String::new() } else { format!(", and {:.3} is the limit", distance.limit) };
            format!(
                "its answer to {}{batches} lies {:.3} from {}{beyond}",
                question(*asked),
                distance.value,
                source(*from)
            )
        }
        Evidence::LeftOut { question: Question::Template, names } => {
            format!("its chat template leaves out {}", text::list(names))
        }
        Evidence::LeftOut { names, .. } => format!("it no longer offers {}", text::first_few(names, ", ")),
        Evidence::Unanswered { question: Question::Check, detail } => {
            format!("your own check {}", detail.as_deref().unwrap_or("fails"))
        }
        Evidence::Unanswered { question: asked, detail: Some(detail) } => {
            format!("for {}, it now {detail}", question(*asked))
        }
        Evidence::Unanswered { question: Question::Text | Question::DeepText, .. } => {
            "it no longer tells its probabilities".into()
        }
        Evidence::Unanswered { question: asked, detail: None } => {
            format!("it no longer answers as it did for {}", question(*asked))
        }
        Evidence::Unusable { question: asked } => format!("its answer to {} holds no usable numbers", question(*asked)),
        Evidence::FoundWrong => "an earlier run found its answers wrong on this machine".into(),
        Evidence::NoCpu { why } => no_cpu(why),
        Evidence::Speed { metric: Metric::AcceptedDrafts, baseline, now } => {
            format!("{:.0}% of its drafts are accepted against {:.0}%", now * 100.0, baseline * 100.0)
        }
        Evidence::Speed { metric: timed, baseline, now } => {
            format!("{} runs at {now:.1} {} against {baseline:.1}", metric(*timed), unit(*timed))
        }
        Evidence::LoadTime { baseline_seconds, now_seconds } => {
            format!("it takes {now_seconds:.1} s to load, up from {baseline_seconds:.1}")
        }
        Evidence::GpuMemory { baseline_mib, now_mib } => {
            format!("it needs {now_mib:.1} MiB of GPU memory, up from {baseline_mib:.1}")
        }
        Evidence::Backends { rocm_seconds, vulkan_seconds } => format!(
            "the workloads take {rocm_seconds:.2} s on ROCm and {vulkan_seconds:.2} s on Vulkan, for 2,048 prompt and 256 generated tokens"
        ),
        Evidence::Untimed { metric: timed } => format!("it no longer tells its {} speed", metric(*timed)),
        Evidence::Context { baseline, now } => format!("its context is {now} tokens, down from {baseline}"),
        Evidence::GpuWeights { baseline_mib, now_mib } => {
            format!("{now_mib:.1} MiB of its weights are on the GPU, down from {baseline_mib:.1}")
        }
        Evidence::OffGpu => "it runs with no weights on the GPU".into(),
        Evidence::UnknownFlags { names } => {
            let attached =
                if names.iter().any(|name| name.ends_with('=')) { " (a value follows a space, not `=`)" } else { "" };
            format!("this build does not know {}{attached}", text::list(names.iter().map(|name| format!("`{name}`"))))
        }
        Evidence::DefaultMoved { flag, baseline, now } => {
            format!("the default of `{flag}` has moved from {baseline} to {now}, and the line does not set it")
        }
        Evidence::LostFeatures { names } => format!("it lacks {}, which the active build has", text::list(names)),
        Evidence::LostMiniatures { cases } => {
            format!("it cannot run the test models {}, which the active build runs", text::list(cases))
        }
        Evidence::Flaw(Flaw { case, detail, .. }) => format!("{case}: {detail}"),
        Evidence::FileAway { path } => format!("`{}` is not there", path.display()),
        Evidence::FileCut { path } => format!("`{}` is cut short, or is no model", path.display()),
        Evidence::GpuShared { share } if *share < 0.01 => "another program is using the GPU".into(),
        Evidence::GpuShared { share } => format!("other programs hold {:.0}% of the GPU's memory", share * 100.0),
        Evidence::OfReference => "that was the last good build, so the new one cannot be compared with it".into(),
        Evidence::ReferenceSlow { metric: timed, usual, now } => format!(
            "the machine is too busy to time: the last good build runs its {} at {now:.1} {} against the usual {usual:.1}",
            metric(*timed),
            unit(*timed)
        ),
        Evidence::OnlyOnce => "that happened only once, and a second time would hold the build back".into(),
        Evidence::InService { unit, trouble } => format!("{unit} {}", self::trouble(trouble)),
        Evidence::Noisy => "it was slower in only two of three pairs of runs".into(),
    }
}

pub fn trouble(trouble: &ServiceProblem) -> String {
    match trouble {
        ServiceProblem::Ended(how) => format!("does not stay up ({how})"),
        ServiceProblem::Unhealthy(Some(address)) => format!("is not healthy at {address}, where it was before"),
        ServiceProblem::Unhealthy(None) => "does not become healthy".into(),
        ServiceProblem::NoAnswer(address) => format!("no longer answers a request at {address}"),
        ServiceProblem::Crashes(count) => format!("has crashed {count} times since the switch"),
        ServiceProblem::Hung => "has stopped responding".into(),
    }
}

fn source(from: Source) -> &'static str {
    match from {
        Source::Reference => "the reference's",
        Source::OwnCpu => "this build's CPU",
        Source::ReferenceCpu => "the reference's CPU",
        Source::Itself => "its own when it reads one token at a time",
    }
}

fn no_cpu(why: &NoCpu) -> String {
    match why {
        NoCpu::TooBig { needed, available } => {
            format!(
                "the model is too big for the CPU to check: it would need {} of memory, and {} is available",
                text::size(*needed),
                text::size(*available)
            )
        }
        NoCpu::SizeUnknown => "the CPU was not asked, as the model's size is not known".into(),
        NoCpu::SameDevice => "it answered on the CPU".into(),
        NoCpu::NothingToCompare => "it gives no numbers that the CPU could check".into(),
        NoCpu::OtherQuestion => "the CPU reads only the short text, so it cannot say which is right".into(),
        NoCpu::Failed(detail) => format!("the CPU could not check it: {detail}"),
    }
}
