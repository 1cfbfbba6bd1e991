//! Gives a job to the gfxup in a container, and waits for its answer.

use std::io::{BufReader, Read};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use serde::de::DeserializeOwned;

use super::jobs::{CHECK_RESULT_FILE, JOB_FILE, Job, Message, SERVER_SOCKET};
use super::relay::Relay;
use crate::container::Run;
use crate::error::{Error, Hint, Result};
use crate::progress::Progress;
use crate::trial::owners_check::{CheckResult, OwnersCheck};
use crate::{process, text};

/// The first start of a large image can be slow, as some engines copy it. From then on the job has its own deadlines.
const LONGEST_START: Duration = Duration::from_secs(600);

/// `check` is the owner's own test, which runs on this machine whenever the job asks for it.
pub fn ask<T: DeserializeOwned + Send + 'static>(
    run: &Run,
    job: &Job,
    progress: &dyn Progress,
    check: Option<&dyn OwnersCheck>,
) -> Result<T> {
    let client = run.image.client();
    let (mut command, container) = run.prepare()?;
    container.share(JOB_FILE, job)?;
    // In a group of its own, the client does not get the Ctrl-C that is meant for gfxup.
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
    let mut child = command.spawn().map_err(|error| client.unstartable(&error))?;
    let (messages, printed) = listen(&mut child)?;

    let mut message = messages.recv_timeout(LONGEST_START).ok();
    let answer = loop {
        match message {
            None => break None,
            Some(Message::Answer(answer)) => break Some(Ok(answer)),
            Some(Message::Error { blame, cause, message }) => {
                break Some(Err(Error::new(blame, cause, message).hint(Hint::TryLater)));
            }
            Some(Message::Started) => {}
            Some(Message::Step(words)) => progress.step(&words),
            Some(Message::Working(words)) => progress.working(&words),
            Some(Message::Warning(words)) => progress.warn(&words),
            Some(Message::Detail(words)) => progress.detail(&words),
            Some(Message::RunCheck { key }) => {
                let result = run_check(check, &container.shared_folder(), &key)?;
                container.share(CHECK_RESULT_FILE, &result)?;
            }
        }
        message = messages.recv().ok();
    };
    let Some(answer) = answer else {
        let printed = printed.recv_timeout(Duration::from_secs(5)).unwrap_or_default();
        let _ = child.kill();
        child.wait()?;
        return Err(client.failure(&printed));
    };
    if child.wait()?.success() {
        container.finish();
    }
    answer
}

/// Reads the client's two streams on threads of their own. The second channel gets standard error once that has ended.
fn listen<T: DeserializeOwned + Send + 'static>(child: &mut Child) -> Result<(Receiver<Message<T>>, Receiver<String>)> {
    let (message_sender, messages) = channel();
    if let Some(stdout) = child.stdout.take() {
        process::detach(move || {
            let mut stdout = BufReader::new(stdout);
            while let Ok(message) = rmp_serde::from_read(&mut stdout) {
                let _ = message_sender.send(message);
            }
        })?;
    }
    let (printed_sender, printed) = channel();
    if let Some(stderr) = child.stderr.take() {
        process::detach(move || {
            let mut bytes = Vec::new();
            let _ = stderr.take(1 << 20).read_to_end(&mut bytes);
            let _ = printed_sender.send(text::decode(&bytes));
        })?;
    }
    Ok((messages, printed))
}

/// The container has no network, so the check reaches its server through a socket in the shared folder.
fn run_check(check: Option<&dyn OwnersCheck>, shared: &Path, key: &str) -> Result<CheckResult> {
    let Some(check) = check else { return Ok(Default::default()) };
    let relay = Relay::to_socket(shared.join(SERVER_SOCKET))?;
    Ok(check.run(&relay.url(), key)?)
}
