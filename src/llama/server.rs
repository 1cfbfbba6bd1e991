//! A `llama-server` of our own on a free loopback port, watched while it is asked things.

use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::process::Command;
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::sync::{Arc, Weak};
use std::time::Duration;

use reqwest::blocking::Client;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::api::{Completed, Completion, Tokenize, Tokenized};
use crate::process::{self, Deadline, Ending, Output, Supervised};
use crate::{fetch, text};

const LOG_PATIENCE: Duration = Duration::from_secs(3);
/// How often the server's process is looked at while a reply is awaited.
const BETWEEN_LOOKS: Duration = Duration::from_millis(10);

pub struct Server {
    child: Supervised,
    deadline: Deadline,
    ending: Option<Ending>,
    client: Client,
    port: u16,
    /// Keeps the machine's other users out.
    key: String,
    was_key_refused: bool,
    has_answered: bool,
    /// Requests stop waiting for the model to load once this is dropped.
    alive: Arc<()>,
}

/// Why there is no answer.
#[derive(Debug, thiserror::Error)]
pub enum ServerError {
    #[error("{0}")]
    Ended(Ending),
    #[error("answered {status}: {body}")]
    Answered { status: u16, body: String },
    #[error("answered `/{path}` in a form that is not known: {why}")]
    Malformed { path: String, why: String },
    /// No fault of the server's.
    #[error(transparent)]
    Ours(#[from] io::Error),
}

impl ServerError {
    /// Whether it turned the request down in good order, rather than crashing or hanging.
    pub fn is_refusal(&self) -> bool {
        matches!(
            self,
            Self::Ended(Ending::Exited(1 | 2)) | Self::Answered { status: ..500, .. } | Self::Malformed { .. }
        )
    }
}

impl Server {
    pub fn start(mut command: Command, deadline: Deadline) -> io::Result<Self> {
        let client = fetch::loopback_client().map_err(|error| io::Error::new(io::ErrorKind::WouldBlock, error))?;
        let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port();
        let mut random = [0; 24];
        getrandom::fill(&mut random).map_err(io::Error::other)?;
        let key = hex::encode(random);
        // Anyone can read a process's arguments, but not its variables.
        command.env("LLAMA_API_KEY", &key);
        let child = Supervised::spawn(command.args(["--host", "127.0.0.1", "--port", &port.to_string()]))?;
        Ok(Self {
            child,
            deadline,
            ending: None,
            client,
            port,
            key,
            was_key_refused: false,
            has_answered: false,
            alive: Arc::default(),
        })
    }

    pub fn complete(&mut self, request: &Completion) -> Result<Completed, ServerError> {
        self.post("completion", request)
    }

    pub fn tokenize(&mut self, content: &str) -> Result<Vec<u32>, ServerError> {
        Ok(self.post::<Tokenized>("tokenize", &Tokenize { content, add_special: true })?.tokens)
    }

    /// Leaves out the tokens with which the model starts or ends every text.
    pub fn tokenize_plain(&mut self, content: &str) -> Result<Vec<u32>, ServerError> {
        Ok(self.post::<Tokenized>("tokenize", &Tokenize { content, add_special: false })?.tokens)
    }

    pub fn get<T: DeserializeOwned>(&mut self, path: &str) -> Result<T, ServerError> {
        parse_reply(path, &self.send(path, None)?)
    }

    pub fn post<T: DeserializeOwned>(&mut self, path: &str, body: &impl Serialize) -> Result<T, ServerError> {
        parse_reply(path, &self.send(path, Some(serde_json::to_vec(body).map_err(io::Error::from)?))?)
    }

    /// Waits until the model is loaded, then posts `body`, or with none gets `path`.
    pub fn send(&mut self, path: &str, body: Option<Vec<u8>>) -> Result<Vec<u8>, ServerError> {
        let client = self.client.clone();
        let base = self.url();
        let alive = Arc::downgrade(&self.alive);
        let request = match body {
            // Some builds hold their page only compressed.
            None if path.is_empty() => client.get(&base).header("accept-encoding", "gzip"),
            None => client.get(format!("{base}/{path}")),
            Some(body) => client.post(format!("{base}/{path}")).header("content-type", "application/json").body(body),
        };
        let request = request.bearer_auth(&self.key);
        let (send, replies) = channel();
        let is_loaded = self.has_answered;
        process::detach(move || {
            if (is_loaded || wait_for_model(&client, &base, &alive).is_some())
                && let Ok(response) = request.send()
            {
                let status = response.status().as_u16();
                let _ = response.bytes().map(|body| send.send((status, body)));
            }
        })?;
        let (status, body) = self.receive(&replies)?;
        self.has_answered = true;
        self.was_key_refused |= status == 401;
        match status {
            200 => Ok(body.into()),
            _ => Err(ServerError::Answered { status, body: text::excerpt(&text::decode(&body)) }),
        }
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    pub fn key(&self) -> &str {
        &self.key
    }

    /// llama.cpp logs from a thread of its own, which a busy machine can leave behind the answers. What it has not
    /// written when the server stops is lost.
    pub fn wait_for_log(&self) {
        self.child.wait_for_output(LOG_PATIENCE, super::log::tells_of_loading);
    }

    /// Also tells whether the answers were a stranger's, as another program can take the port before the server binds it.
    /// A stranger refuses our key, or still listens once the server has gone.
    pub fn stop(self) -> (Output, bool) {
        let output = self.child.finish(self.ending.unwrap_or(Ending::Exited(0)));
        let address = SocketAddr::from((Ipv4Addr::LOCALHOST, self.port));
        // A server that hangs in the driver may outlive its stop.
        let is_held = || self.ending.is_none() && TcpStream::connect_timeout(&address, Duration::from_secs(1)).is_ok();
        (output, self.was_key_refused || is_held())
    }

    /// A broken connection means that the server is on its way out, so that is waited for too.
    fn receive<T>(&mut self, replies: &Receiver<T>) -> Result<T, ServerError> {
        loop {
            match (replies.recv_timeout(BETWEEN_LOOKS), self.ending) {
                (Ok(reply), _) => return Ok(reply),
                (Err(_), Some(ending)) => return Err(ServerError::Ended(ending)),
                (Err(RecvTimeoutError::Timeout), None) => self.ending = self.child.look(self.deadline),
                (Err(RecvTimeoutError::Disconnected), None) => self.ending = self.child.poll(self.deadline),
            }
        }
    }
}

pub fn parse_reply<T: DeserializeOwned>(path: &str, body: &[u8]) -> Result<T, ServerError> {
    let malformed =
        |error: serde_json::Error| ServerError::Malformed { path: path.into(), why: text::excerpt(&error.to_string()) };
    serde_json::from_slice(body).map_err(malformed)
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
