//! A `llama-server` of our own on a free loopback port, watched while it is asked things.

use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::process::Command;
use std::sync::mpsc::{Receiver, TryRecvError, channel};
use std::sync::{Arc, Weak};
use std::time::Duration;

use reqwest::blocking::Client;
use serde_json::Value;

use crate::process::{self, Deadline, Ending, Output, Supervised};
use crate::{fetch, text};

pub struct Server {
    child: Supervised,
    deadline: Deadline,
    ending: Option<Ending>,
    client: Client,
    port: u16,
    /// Requests stop waiting for the model to load once this is dropped.
    alive: Arc<()>,
}

/// Why there is no answer.
#[derive(Debug, thiserror::Error)]
pub enum Mishap {
    #[error("{0}")]
    Ended(Ending),
    #[error("answered {status}: {body}")]
    Answered { status: u16, body: String },
    /// No fault of the server's.
    #[error(transparent)]
    Ours(#[from] io::Error),
}

impl Mishap {
    /// Whether it turned the request down in good order, rather than crashing or hanging.
    pub fn is_refusal(&self) -> bool {
        matches!(self, Self::Ended(Ending::Exited(1 | 2)) | Self::Answered { status: ..500, .. })
    }
}

impl Server {
    pub fn start(mut command: Command, deadline: Deadline) -> io::Result<Self> {
        let client = fetch::loopback_client().map_err(|error| io::Error::new(io::ErrorKind::WouldBlock, error))?;
        let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port();
        let child = Supervised::spawn(command.args(["--host", "127.0.0.1", "--port", &port.to_string()]))?;
        Ok(Self { child, deadline, ending: None, client, port, alive: Arc::default() })
    }

    /// Waits until the model is loaded, then posts `body`, or with a null one gets `path`.
    pub fn ask(&mut self, path: &str, body: &Value) -> Result<Value, Mishap> {
        let (client, base, alive) =
            (self.client.clone(), format!("http://127.0.0.1:{}", self.port), Arc::downgrade(&self.alive));
        let request = match body {
            Value::Null => client.get(format!("{base}/{path}")),
            _ => {
                client.post(format!("{base}/{path}")).header("content-type", "application/json").body(body.to_string())
            }
        };
        let (send, replies) = channel();
        process::detach(move || {
            let reply = wait_for_model(&client, &base, &alive).and_then(|()| {
                let response = request.send().ok()?;
                Some((response.status().as_u16(), response.bytes().ok()?))
            });
            reply.into_iter().for_each(|reply| drop(send.send(reply)));
        })?;
        let (status, body) = self.receive(&replies)?;
        let answer = serde_json::from_slice(&body).ok().filter(|_| status == 200);
        answer.ok_or_else(|| Mishap::Answered { status, body: text::excerpt(&text::decode(&body)) })
    }

    pub fn stop(self) -> Output {
        self.child.finish(self.ending.unwrap_or(Ending::Exited(0)))
    }

    /// A broken connection means that the server is on its way out, so that is waited for too.
    fn receive<T>(&mut self, replies: &Receiver<T>) -> Result<T, Mishap> {
        loop {
            match (replies.try_recv(), self.ending) {
                (Ok(reply), _) => return Ok(reply),
                (Err(_), Some(ending)) => return Err(Mishap::Ended(ending)),
                (Err(TryRecvError::Empty | TryRecvError::Disconnected), None) => {
                    self.ending = self.child.poll(self.deadline)
                }
            }
        }
    }
}

fn wait_for_model(client: &Client, base: &str, alive: &Weak<()>) -> Option<()> {
    let mut pause = Duration::from_millis(5);
    while !client.get(format!("{base}/health")).send().is_ok_and(|response| response.status() != 503) {
        alive.upgrade()?;
        std::thread::sleep(pause);
        pause = pause.mul_f32(1.15).min(Duration::from_millis(250));
    }
    Some(())
}
