//! Why a request failed, and whether to ask again.

use std::error::Error as _;
use std::io;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use reqwest::blocking::Response;

use super::pace::Trickle;
use super::{Location, Url};
use crate::error::{Error, Hint};
use crate::text;

/// A longer wait is reported rather than sat out.
const LONGEST_WAIT: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, thiserror::Error)]
pub enum FetchError {
    #[error("`{0}` was not found")]
    NotFound(String),
    #[error("`{0}` is needed, but `--offline` was given")]
    Offline(String),
    #[error("could not fetch `{place}`: {reason}")]
    Passing { place: String, reason: String, wait: Option<Duration> },
    /// About this one address, and no sign that others are down.
    #[error("could not fetch `{place}`: the server answered 429 Too Many Requests")]
    Throttled { place: String, wait: Option<Duration> },
    /// Nothing answered, which is too slow a thing to try twice.
    #[error("could not reach `{place}`: {reason}")]
    Silent { place: String, reason: String },
    #[error("could not fetch `{0}`: it arrives too slowly ever to finish")]
    TooSlow(String),
    #[error("`{place}` is rate limited for another {} minutes", .wait.as_secs().div_ceil(60))]
    RateLimited { place: String, wait: Duration },
    #[error("the certificate of `{place}` is not trusted: {reason}")]
    Certificate { place: String, reason: String },
    #[error("could not fetch `{place}`: {reason}")]
    Refused { place: String, reason: String },
    /// The server wants a login, or a better one.
    #[error("could not fetch `{place}`: {reason}")]
    Denied { place: String, reason: String },
    #[error(transparent)]
    Local(Error),
}

impl FetchError {
    pub(super) fn refused(url: &Url, reason: impl Into<String>) -> Self {
        Self::Refused { place: place(url), reason: reason.into() }
    }

    pub(super) fn passing(url: &Url, reason: impl Into<String>) -> Self {
        Self::Passing { place: place(url), reason: reason.into(), wait: None }
    }

    pub(super) fn of_request(url: &Url, error: reqwest::Error) -> Self {
        let place = place(url);
        let error = error.without_url();
        let innermost = std::iter::successors(error.source(), |cause| (*cause).source()).last();
        let reason = text::excerpt(&innermost.map_or_else(|| error.to_string(), ToString::to_string));
        if reason.contains("certificate") {
            Self::Certificate { place, reason }
        } else if error.is_timeout() && error.is_connect() || reason.contains("lookup address") {
            Self::Silent { place, reason }
        } else {
            Self::Passing { place, reason, wait: None }
        }
    }

    pub(super) fn of_body(url: &Url, error: &io::Error) -> Self {
        if error.get_ref().is_some_and(|inner| inner.is::<Trickle>()) {
            return Self::TooSlow(place(url));
        }
        Self::passing(
            url,
            if error.kind() == io::ErrorKind::TimedOut { "it stalled" } else { "the connection broke off" },
        )
    }

    pub(super) fn of_status(url: &Url, response: &Response) -> Self {
        let header = |name| response.headers().get(name).and_then(|value| value.to_str().ok());
        let until = |time: SystemTime| time.duration_since(SystemTime::now()).unwrap_or_default();
        let retry_after = header("retry-after").and_then(|value| {
            value.parse().map(Duration::from_secs).ok().or_else(|| httpdate::parse_http_date(value).ok().map(until))
        });
        let quota_reset = (header("x-ratelimit-remaining") == Some("0")).then(|| {
            let reset = header("x-ratelimit-reset")
                .and_then(|at| UNIX_EPOCH.checked_add(Duration::from_secs(at.parse().ok()?)));
            reset.map_or(Duration::from_secs(3600), until)
        });
        let place = place(url);
        let reason = format!("the server answered {}", response.status());
        match (response.status().as_u16(), retry_after.or(quota_reset)) {
            (404 | 410, _) => Self::NotFound(place),
            (403 | 429 | 503, Some(wait)) if wait > LONGEST_WAIT => Self::RateLimited { place, wait },
            (429, wait) => Self::Throttled { place, wait },
            // 618 is GitHub's for a download address that expired on the way to us.
            (403, wait @ Some(_)) | (408 | 500 | 502..=504 | 618, wait) => {
                Self::Passing { place, reason, wait: wait.map(|wait| wait.min(LONGEST_WAIT)) }
            }
            (401 | 403, _) => Self::Denied { place, reason },
            _ => Self::Refused { place, reason },
        }
    }

    pub(super) fn is_passing(&self) -> bool {
        matches!(self, Self::Passing { .. } | Self::Throttled { .. })
    }

    /// The server's own wish, else `backoff`.
    pub(super) fn delay(&self, backoff: Duration) -> Duration {
        if let Self::Passing { wait: Some(wait), .. } | Self::Throttled { wait: Some(wait), .. } = self {
            backoff.max(*wait)
        } else {
            backoff
        }
    }
}

fn place(url: &Url) -> String {
    Location::Web(url.clone()).to_string()
}

impl From<io::Error> for FetchError {
    fn from(error: io::Error) -> Self {
        Self::Local(error.into())
    }
}

impl From<FetchError> for Error {
    fn from(failure: FetchError) -> Self {
        let hint = match failure {
            FetchError::Local(error) => return error,
            FetchError::Offline(_) => Hint::GoOnline,
            FetchError::RateLimited { .. } => Hint::WaitOrUseToken,
            FetchError::Certificate { .. } => Hint::TrustProxy,
            FetchError::NotFound(_) => Hint::CheckAddress,
            _ => Hint::CheckNetwork,
        };
        Self::network(failure.to_string()).hint(hint)
    }
}
