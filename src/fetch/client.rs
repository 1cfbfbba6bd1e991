//! Requests with retries, hand-followed redirects and a token that goes to one origin only.

use std::collections::HashMap;
use std::io::{self, Read};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use backon::{BlockingRetryable, ExponentialBuilder};
use reqwest::blocking::{ClientBuilder, Response};
use reqwest::header::{ACCEPT, ACCEPT_ENCODING, CONTENT_LENGTH, HeaderMap, LOCATION};
use reqwest::{Certificate, Method, StatusCode};

use super::pace::Paced;
use super::{FetchError, Location, Url, is_loopback};

const CONNECT_LIMIT: Duration = Duration::from_secs(8);
/// Applies to each read, so it bounds silence and not a download's length.
const SILENCE_LIMIT: Duration = Duration::from_secs(20);
const LARGEST_DOCUMENT: u64 = 32 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Network {
    On,
    Off,
}

#[derive(Default)]
pub struct Client {
    pub is_offline: bool,
    /// The API's address and the token for it.
    token: Option<(Url, String)>,
    is_token_refused: AtomicBool,
    http: OnceLock<reqwest::Result<reqwest::blocking::Client>>,
    /// Origins that are not asked again in this run.
    given_up: Mutex<HashMap<String, FetchError>>,
}

impl Client {
    pub fn new(network: Network, token: Option<(Url, String)>) -> Self {
        Self { is_offline: network == Network::Off, token, ..Self::default() }
    }

    pub fn document(&self, location: &Location) -> Result<Vec<u8>, FetchError> {
        let mut body = Vec::new();
        match location {
            Location::File(path) => match fs_err::File::open(path) {
                Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
                    return Err(FetchError::NotFound(location.to_string()));
                }
                file => file?.take(LARGEST_DOCUMENT).read_to_end(&mut body)?,
            },
            Location::Web(url) => self.persist(url, || {
                body.clear();
                let response = self.send(Method::GET, url, &HeaderMap::new())?;
                Paced::new(response)
                    .take(LARGEST_DOCUMENT)
                    .read_to_end(&mut body)
                    .map_err(|error| FetchError::of_body(url, &error))
            })?,
        };
        Ok(body)
    }

    /// Where `url` redirects to, without going there.
    pub fn redirect(&self, url: &Url) -> Result<Option<Url>, FetchError> {
        self.persist(url, || self.hop(Method::HEAD, url, &HeaderMap::new()).map(|response| redirect(url, &response)))
    }

    pub fn size(&self, location: &Location) -> Option<u64> {
        match location {
            Location::File(path) => path.metadata().ok().map(|file| file.len()),
            Location::Web(url) => {
                let response = self.send(Method::HEAD, url, &HeaderMap::new()).ok()?;
                response.headers().get(CONTENT_LENGTH)?.to_str().ok()?.parse().ok()
            }
        }
    }

    /// One try, following redirects. reqwest's own following would hand the token to a second host on a longer chain.
    pub(super) fn send(&self, method: Method, url: &Url, headers: &HeaderMap) -> Result<Response, FetchError> {
        let mut current = url.clone();
        for _ in 0..10 {
            let response = self.hop(method.clone(), &current, headers)?;
            let Some(next) = redirect(&current, &response) else { return Ok(response) };
            let stays_as_safe = match next.scheme() {
                "https" => true,
                "http" => current.scheme() == "http" && (is_loopback(&next) || !is_loopback(&current)),
                _ => false,
            };
            if !stays_as_safe {
                return Err(FetchError::refused(&current, "it redirects to an address that is not HTTPS"));
            }
            current = next;
        }
        Err(FetchError::refused(url, "it redirects too often"))
    }

    pub(super) fn give_up(&self, url: &Url, failure: &FetchError) {
        let is_down = match failure {
            // The API has one quota. Elsewhere each address is limited on its own.
            FetchError::Throttled { .. } | FetchError::RateLimited { .. } => is_api(url),
            FetchError::Passing { .. }
            | FetchError::Silent { .. }
            | FetchError::TooSlow(_)
            | FetchError::Certificate { .. } => true,
            _ => false,
        };
        if is_down {
            self.given_up.lock().unwrap_or_else(PoisonError::into_inner).insert(service(url), failure.clone());
        }
    }

    fn persist<T>(&self, url: &Url, attempt: impl FnMut() -> Result<T, FetchError>) -> Result<T, FetchError> {
        if let Some(failure) = self.given_up.lock().unwrap_or_else(PoisonError::into_inner).get(&service(url)) {
            return Err(failure.clone());
        }
        let start = Instant::now();
        attempt
            .retry(ExponentialBuilder::new().with_min_delay(Duration::from_millis(150)).with_max_times(3).with_jitter())
            .when(|failure| failure.is_passing() && start.elapsed() < SILENCE_LIMIT)
            .notify(|failure, backoff| std::thread::sleep(failure.delay(backoff) - backoff))
            .call()
            .inspect_err(|failure| self.give_up(url, failure))
    }

    fn hop(&self, method: Method, url: &Url, headers: &HeaderMap) -> Result<Response, FetchError> {
        if self.is_offline {
            return Err(FetchError::Offline(Location::Web(url.clone()).to_string()));
        }
        let http = self.http.get_or_init(internet_client).as_ref();
        let http =
            http.map_err(|error| FetchError::refused(url, format!("the HTTP client could not start: {error}")))?;
        let mut request =
            http.request(method.clone(), url.clone()).headers(headers.clone()).header(ACCEPT_ENCODING, "identity");
        let token = self.token.as_ref().filter(|(api, _)| {
            url.origin() == api.origin()
                && url.path().starts_with(api.path())
                && !self.is_token_refused.load(Ordering::Relaxed)
        });
        if let Some((_, token)) = token {
            request = request.bearer_auth(token);
        }
        if is_api(url) {
            request = request.header(ACCEPT, "application/vnd.github+json");
        }
        let response = request.send().map_err(|error| FetchError::of_request(url, error))?;
        match response.status() {
            // GitHub refuses an expired token even for public data.
            StatusCode::UNAUTHORIZED if token.is_some() => {
                self.is_token_refused.store(true, Ordering::Relaxed);
                self.hop(method, url, headers)
            }
            status if status.is_success() || status == StatusCode::RANGE_NOT_SATISFIABLE && !headers.is_empty() => {
                Ok(response)
            }
            _ if redirect(url, &response).is_some() => Ok(response),
            _ => Err(FetchError::of_status(url, &response)),
        }
    }
}

fn is_api(url: &Url) -> bool {
    url.path().contains("/repos/")
}

/// A proxy may serve the API, the feeds and the downloads from one origin, and one may be down without the others.
fn service(url: &Url) -> String {
    format!("{} {} {}", url.origin().ascii_serialization(), is_api(url), url.path().ends_with(".atom"))
}

fn redirect(from: &Url, response: &Response) -> Option<Url> {
    let location = response.headers().get(LOCATION).filter(|_| response.status().is_redirection())?;
    from.join(location.to_str().ok()?).ok()
}

fn builder() -> ClientBuilder {
    // Fails only if a provider is installed already.
    #[allow(
        deprecated,
        reason = "ring lacks post-quantum key exchange, but only public files are fetched and it builds quickly"
    )]
    let _ = rustls::crypto::ring::default_provider().install_default();
    ClientBuilder::new()
        .user_agent(concat!("gfxup/", env!("CARGO_PKG_VERSION")))
        .redirect(reqwest::redirect::Policy::none())
}

fn internet_client() -> reqwest::Result<reqwest::blocking::Client> {
    let limited = || builder().connect_timeout(CONNECT_LIMIT).timeout(SILENCE_LIMIT);
    // A bare container has no system roots.
    limited().build().or_else(|_| {
        let bundled =
            webpki_root_certs::TLS_SERVER_ROOT_CERTS.iter().filter_map(|root| Certificate::from_der(root).ok());
        limited().tls_certs_only(bundled).build()
    })
}

/// For a server that we started ourselves: no proxy, no certificates, and the caller's own deadline.
pub fn loopback_client() -> reqwest::Result<reqwest::blocking::Client> {
    builder().no_proxy().tls_certs_only([]).timeout(None).pool_max_idle_per_host(0).build()
}

/// For a socket that a known process on this machine holds, which says more than its certificate could.
pub fn local_client(unix_socket: Option<&std::path::Path>) -> reqwest::Result<reqwest::blocking::Client> {
    let builder =
        builder().no_proxy().tls_certs_only([]).tls_danger_accept_invalid_certs(true).pool_max_idle_per_host(0);
    unix_socket.into_iter().fold(builder, |builder, path| builder.unix_socket(path)).build()
}
