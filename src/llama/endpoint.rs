//! The owner's own running server, asked at an address that its process holds. Its key never leaves memory.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::Path;
use std::time::{Duration, Instant};

use reqwest::blocking::Client;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};

use super::swap::SwapConfig;
use super::{Line, SERVER, Settings};
use crate::container::Container;
use crate::process::running::{Address, Route, Running};
use crate::{fetch, text};

const QUICK: Duration = Duration::from_secs(5);
const USUAL_PORT: u16 = 8080;

pub struct Endpoint {
    pub pid: i32,
    /// Where this machine reaches it.
    pub address: Address,
    exposed_at: Option<SocketAddr>,
    /// Whether it is llama.cpp itself, rather than llama-swap or a proxy.
    pub is_llama: bool,
    /// What a person would call its model, if it serves just one.
    pub title: Option<String>,
    /// Whether it is counting the seconds until it sleeps, which a question about its slots would start afresh.
    is_dozing: bool,
    /// The models that llama-swap starts itself.
    swap_models: Vec<String>,
    scheme: &'static str,
    prefix: String,
    key: Option<String>,
    client: Client,
}

/// What a server is doing.
#[derive(Clone, Debug, PartialEq)]
pub enum Work {
    Busy,
    /// With the last task of each slot, which shows a request that came and went.
    Idle(Vec<Option<i64>>),
    /// It does not respond, because it has a long batch in hand or has hung.
    Silent,
    Unknown,
}

/// Why a request was not answered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    Loading,
    Timeout,
    Key,
    Other,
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
    /// Only a router gives one.
    status: Option<Status>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    value: String,
    failed: bool,
    args: Vec<String>,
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
    /// One for each address on which the process listens, and which this machine can reach. `container` is the one
    /// that it runs in. `given_key` is used if the process shows none of its own.
    pub fn all_of(process: &Running, container: Option<&Container>, given_key: Option<&str>) -> Vec<Self> {
        let settings = Line::unfiltered(process);
        let is_llama = is_llama(process, &settings);
        let routes = routes_to(process, &settings, container);
        if routes.is_empty() {
            return Vec::new();
        }
        let swap = if is_llama { SwapConfig::default() } else { SwapConfig::of(process) };
        let in_file = || key_in_file(process, container, settings.value("--api-key-file")?.as_ref());
        let own_key = settings.value("--api-key").and_then(|keys| keys.split(',').next()).map(String::from);
        let key = own_key.or_else(in_file).or(given_key.map(String::from)).or(swap.key());
        let is_tls = settings.last("--ssl-cert-file").is_some()
            || process.arguments.iter().any(|word| word.contains("tls-cert"));
        let endpoint = |Route { address, exposed_at }| {
            let socket = if let Address::Unix(path) = &address { Some(path.as_path()) } else { None };
            Some(Self {
                client: fetch::local_client(socket).ok()?,
                pid: process.pid(),
                address,
                exposed_at,
                is_llama,
                title: settings.names_model().then(|| settings.title()),
                is_dozing: settings.last("--sleep-idle-seconds").is_some() && !process.has_clients(),
                swap_models: swap.models(),
                scheme: if is_tls { "https" } else { "http" },
                prefix: settings.value("--api-prefix").unwrap_or_default().trim_end_matches('/').into(),
                key: key.clone(),
            })
        };
        routes.into_iter().filter_map(endpoint).collect()
    }

    /// What a client on this machine is pointed at.
    pub fn url(&self) -> String {
        if let Address::Unix(path) = &self.address { path.display().to_string() } else { self.base() }
    }

    /// What a client on another machine is pointed at, if it can reach the server. Otherwise this is `url`.
    pub fn url_for_others(&self) -> String {
        let on_every_address = self.network_address().filter(|address| address.ip().is_unspecified());
        let outer = on_every_address
            .and_then(|address| Some(SocketAddr::new(crate::process::running::lan_address()?, address.port())));
        outer.map_or(self.url(), |address| self.url_at(address))
    }

    fn url_at(&self, address: impl std::fmt::Display) -> String {
        format!("{}://{address}{}", self.scheme, self.prefix)
    }

    /// The address that it listens on, if other machines can reach that.
    pub fn network_address(&self) -> Option<SocketAddr> {
        self.exposed_at
    }

    /// The server is asked, since a build may ignore the setting that was meant to give it a key.
    pub fn needs_no_key(&self) -> bool {
        let path = if self.is_llama { "props" } else { "v1/models" };
        let response = self.client.get(format!("{}/{path}", self.base())).timeout(QUICK).send();
        response.is_ok_and(|response| response.status().is_success())
    }

    pub fn has_key(&self) -> bool {
        self.key.is_some()
    }

    pub fn health(&self) -> Result<(), Refusal> {
        self.send("health", None, QUICK).map(drop)
    }

    pub fn is_healthy(&self) -> bool {
        self.health().is_ok()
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
            Err(Refusal::Loading) => Work::Busy,
            Err(Refusal::Timeout) => Work::Silent,
            // With `--no-slots`, this is another request that waits for the batch in hand.
            Err(_) if matches!(self.get::<IgnoredAny>("lora-adapters"), Err(Refusal::Timeout)) => Work::Silent,
            Err(_) => Work::Unknown,
        }
    }

    /// Unlike `work`, this keeps no idle server from falling asleep. Any other program may not speak HTTP at all.
    pub fn is_silent(&self) -> bool {
        if !self.is_llama {
            return false;
        }
        if !self.is_dozing { self.work() == Work::Silent } else { self.health() == Err(Refusal::Timeout) }
    }

    /// Returns at once if the server responds.
    pub fn stays_silent_for(&self, limit: Duration) -> bool {
        let began = Instant::now();
        while self.is_silent() {
            if began.elapsed() >= limit {
                return true;
            }
        }
        false
    }

    /// The models that a router or llama-swap has started.
    pub fn loaded_models(&self) -> Vec<String> {
        if !self.is_llama {
            return self.listed("running").into_iter().map(|model| model.id).collect();
        }
        self.routed(|status| ["loaded", "sleeping"].contains(&status.value.as_str()))
    }

    /// The models of a router that ended badly when they last ran.
    pub fn failed_models(&self) -> Vec<String> {
        self.routed(|status| status.failed)
    }

    /// The model to ask for: one that is loaded, or else one of those that have `worked`, or else one that could load.
    pub fn model(&self, worked: &[String]) -> String {
        // A router lists the keys above the first section of its presets as a model, although they name none.
        let could_load = |status: &Status| {
            let names_model = |word: &String| ["--model", "-m", "--hf-repo", "--model-url"].contains(&word.as_str());
            !status.failed && status.args.iter().any(names_model)
        };
        let mut offered = self.swap_models.clone();
        if offered.is_empty() {
            let mut listed = self.listed("v1/models");
            listed.retain(|model| !self.is_llama || model.status.as_ref().is_none_or(could_load));
            offered = listed.into_iter().map(|model| model.id).collect();
        }
        let known = worked.iter().find(|id| offered.contains(id)).cloned();
        self.loaded_models().into_iter().chain(known).chain(offered).next().unwrap_or_default()
    }

    /// Has it compute something with `model`. Embeddings come first, as generating can end an embedder.
    pub fn answer(&self, model: &str, limit: Duration) -> Result<(), Refusal> {
        let ask = |path: &str, input| {
            let request = Small { model, input, prompt: "Hello", max_tokens: 4, grammar: super::api::PLAIN_WORDS };
            // Under `--no-models-autoload`, a router loads a model only if the request says so.
            self.send(&format!("{path}?autoload=true"), serde_json::to_vec(&request).ok(), limit).map(drop)
        };
        match ask("v1/embeddings", Some("Hello")) {
            Err(Refusal::Other | Refusal::Loading) => ask("v1/completions", None),
            result => result,
        }
    }

    /// Has a router unload a model. Any other server ignores this.
    pub fn unload(&self, model: &str) {
        if self.is_llama && self.title.is_none() {
            let _ = self.send("models/unload", serde_json::to_vec(&BTreeMap::from([("model", model)])).ok(), QUICK);
        }
    }

    fn routed(&self, is_wanted: impl Fn(&Status) -> bool) -> Vec<String> {
        let models = if self.title.is_none() { self.listed("v1/models") } else { Vec::new() };
        models.into_iter().filter(|model| model.status.as_ref().is_some_and(&is_wanted)).map(|model| model.id).collect()
    }

    fn listed(&self, path: &str) -> Vec<Model> {
        self.get::<Models>(path).map(|models| models.data).unwrap_or_default()
    }

    fn base(&self) -> String {
        if let Address::Tcp(address) = &self.address { self.url_at(address) } else { self.url_at("localhost") }
    }

    fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, Refusal> {
        serde_json::from_slice(&self.send(path, None, QUICK)?).map_err(|_| Refusal::Other)
    }

    fn send(&self, path: &str, body: Option<Vec<u8>>, limit: Duration) -> Result<Vec<u8>, Refusal> {
        let url = format!("{}/{path}", self.base());
        let request = match body {
            Some(body) => self.client.post(url).header("content-type", "application/json").body(body),
            None => self.client.get(url),
        };
        let sent = self.key.iter().fold(request, |request, key| request.bearer_auth(key)).timeout(limit).send();
        let response = sent.map_err(|error| if error.is_timeout() { Refusal::Timeout } else { Refusal::Other })?;
        match response.status().as_u16() {
            200 => response.bytes().map(Into::into).map_err(|_| Refusal::Other),
            401 | 403 => Err(Refusal::Key),
            503 => Err(Refusal::Loading),
            _ => Err(Refusal::Other),
        }
    }
}

/// Whether the process is llama.cpp's server, going by the name of its program.
pub fn is_server(process: &Running) -> bool {
    [SERVER, "llama"].contains(&process.name().as_str())
}

/// A program of another name counts too if it has a model.
fn is_llama(process: &Running, settings: &Settings) -> bool {
    is_server(process) || settings.names_model()
}

fn routes_to(process: &Running, settings: &Settings, container: Option<&Container>) -> Vec<Route> {
    // llama.cpp holds a socket from systemd, but never answers on it.
    let mut addresses = process.addresses(!is_llama(process, settings));
    let Some(container) = container else { return addresses.into_iter().map(Route::to).collect() };
    if !process.shows_sockets() && is_server(process) {
        addresses = match settings.value("--host").filter(|host| host.ends_with(".sock")) {
            Some(socket) => vec![Address::Unix(settings.folder.join(socket))],
            None => {
                process.listeners_on(settings.value("--port").and_then(|port| port.parse().ok()).unwrap_or(USUAL_PORT))
            }
        };
    }
    addresses.into_iter().filter_map(|address| container.route_to(address)).collect()
}

/// Root reads a file only as the process would. Anyone else may also find it through the container's mounts.
fn key_in_file(process: &Running, container: Option<&Container>, path: &Path) -> Option<String> {
    let content = match (process.read_file(path), container) {
        (Some(content), _) => content,
        (None, Some(container)) if !crate::process::is_root() => {
            std::fs::read(container.host_path(&process.folder().join(path))?).ok()?
        }
        (None, _) => return None,
    };
    first_key(&content)
}

/// The first key in a file of keys.
pub fn first_key(content: &[u8]) -> Option<String> {
    text::decode(content).lines().map(str::trim).find(|key| !key.is_empty() && !key.starts_with('#')).map(String::from)
}
