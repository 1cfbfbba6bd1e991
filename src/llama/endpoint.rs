//! The owner's own running server, asked at an address that its process holds. Its key never leaves memory.

use std::net::SocketAddr;
use std::time::Duration;

use reqwest::blocking::Client;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Line, SERVER};
use crate::process::running::{Address, Running};
use crate::{fetch, text};

const QUICK: Duration = Duration::from_secs(5);

pub struct Endpoint {
    /// Where this machine reaches it.
    pub address: Address,
    listens_on: Address,
    /// Whether it is llama.cpp itself, rather than llama-swap or a proxy.
    pub is_llama: bool,
    /// The scheme, the host and any prefix.
    base: String,
    key: Option<String>,
    client: Client,
}

/// What a server is doing.
#[derive(Clone, Debug, PartialEq)]
pub enum Work {
    Busy,
    /// With the last task of each slot, which shows a request that came and went.
    Idle(Vec<Option<i64>>),
    Unknown,
}

#[derive(Deserialize)]
struct Props {
    #[serde(default)]
    is_sleeping: bool,
    role: Option<String>,
}

#[derive(Deserialize)]
struct Slot {
    is_processing: bool,
    id_task: Option<i64>,
}

/// `/v1/models`, or llama-swap's `/running`.
#[derive(Deserialize)]
struct Models {
    #[serde(alias = "running")]
    data: Vec<Model>,
}

#[derive(Deserialize)]
struct Model {
    #[serde(alias = "model")]
    id: String,
    status: Option<Status>,
}

#[derive(Deserialize)]
struct Status {
    value: String,
}

#[derive(Serialize)]
struct Small<'a> {
    model: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    input: Option<&'a str>,
    prompt: &'a str,
    max_tokens: u8,
    /// The server refuses to send half a character.
    grammar: &'a str,
}

impl Endpoint {
    /// One for each address on which the process listens.
    pub fn all_of(process: &Running) -> Vec<Self> {
        let settings = Line::unfiltered(process);
        let in_file = || {
            let keys = text::decode(&process.read_file(settings.value("--api-key-file")?.as_ref())?);
            keys.lines().map(str::trim).find(|key| !key.is_empty() && !key.starts_with('#')).map(String::from)
        };
        let key =
            settings.value("--api-key").and_then(|keys| keys.split(',').next()).map(String::from).or_else(in_file);
        let is_tls = settings.last("--ssl-cert-file").is_some()
            || process.arguments.iter().any(|word| word.contains("tls-cert"));
        let name = process.program.file_name().unwrap_or_default();
        let is_llama = name == SERVER || name == "llama" || settings.names_model();
        let endpoint = |listens_on: Address| {
            let address = listens_on.for_local_client();
            let (host, socket) = match &address {
                Address::Tcp(address) => (address.to_string(), None),
                Address::Unix(path) => ("localhost".into(), Some(path.as_path())),
            };
            let prefix = settings.value("--api-prefix").unwrap_or_default().trim_end_matches('/');
            let (base, client) =
                (format!("http{}://{host}{prefix}", if is_tls { "s" } else { "" }), fetch::local_client(socket).ok()?);
            Some(Self { address, listens_on, is_llama, base, key: key.clone(), client })
        };
        process.addresses().into_iter().filter_map(endpoint).collect()
    }

    /// What a client is pointed at.
    pub fn url(&self) -> String {
        if let Address::Unix(path) = &self.address { path.display().to_string() } else { self.base.clone() }
    }

    /// The address that it listens on, if other machines can reach that.
    pub fn network_address(&self) -> Option<SocketAddr> {
        match self.listens_on {
            Address::Tcp(address) if !address.ip().to_canonical().is_loopback() => Some(address),
            _ => None,
        }
    }

    /// The server is asked, since a build may ignore the setting that was meant to give it a key.
    pub fn needs_no_key(&self) -> bool {
        let path = if self.is_llama { "props" } else { "v1/models" };
        let response = self.client.get(format!("{}/{path}", self.base)).timeout(QUICK).send();
        response.is_ok_and(|response| response.status().is_success())
    }

    pub fn is_healthy(&self) -> bool {
        self.send("health", None, QUICK).is_ok()
    }

    /// It wakes no server that sleeps, and loads no model.
    pub fn work(&self) -> Work {
        let slots = match self.get::<Props>("props") {
            Ok(props) if props.is_sleeping || props.role.as_deref() == Some("router") => Ok(Vec::new()),
            Ok(_) => self.get::<Vec<Slot>>("slots"),
            Err(refusal) => Err(refusal),
        };
        match slots {
            Ok(slots) if slots.iter().any(|slot| slot.is_processing) => Work::Busy,
            Ok(slots) => Work::Idle(slots.iter().map(|slot| slot.id_task).collect()),
            Err(Refusal::NotYet) => Work::Busy,
            Err(Refusal::Other) => Work::Unknown,
        }
    }

    /// The model to ask for: one that is loaded, if any is.
    pub fn model(&self) -> String {
        let listed = |path| self.get::<Models>(path).map(|models| models.data).unwrap_or_default();
        let mut models = listed("v1/models");
        models.sort_by_key(|model| model.status.as_ref().is_none_or(|status| status.value != "loaded"));
        let running = if self.is_llama { Vec::new() } else { listed("running") };
        running.into_iter().chain(models).next().map(|model| model.id).unwrap_or_default()
    }

    /// Whether it computes something with `model`. Embeddings come first, as generating can end an embedder.
    pub fn answers(&self, model: &str, limit: Duration) -> bool {
        [("v1/embeddings", Some("Hello")), ("v1/completions", None)].into_iter().any(|(path, input)| {
            let request = Small { model, input, prompt: "Hello", max_tokens: 4, grammar: super::api::PLAIN_WORDS };
            self.send(path, serde_json::to_vec(&request).ok(), limit).is_ok()
        })
    }

    fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, Refusal> {
        serde_json::from_slice(&self.send(path, None, QUICK)?).map_err(|_| Refusal::Other)
    }

    fn send(&self, path: &str, body: Option<Vec<u8>>, limit: Duration) -> Result<Vec<u8>, Refusal> {
        let url = format!("{}/{path}", self.base);
        let request = match body {
            Some(body) => self.client.post(url).header("content-type", "application/json").body(body),
            None => self.client.get(url),
        };
        let sent = self.key.iter().fold(request, |request, key| request.bearer_auth(key)).timeout(limit).send();
        let response = sent.map_err(|error| if error.is_timeout() { Refusal::NotYet } else { Refusal::Other })?;
        match response.status().as_u16() {
            200 => response.bytes().map(Into::into).map_err(|_| Refusal::Other),
            503 => Err(Refusal::NotYet),
            _ => Err(Refusal::Other),
        }
    }
}

enum Refusal {
    /// It is loading, or has a long batch in hand.
    NotYet,
    Other,
}
