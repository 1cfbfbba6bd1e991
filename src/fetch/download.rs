//! Downloads a file over a few ranged connections while a reader follows the bytes as they arrive.

use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use reqwest::blocking::Response;
use reqwest::header::{CONTENT_RANGE, ETAG, HeaderMap, HeaderName, IF_RANGE, LAST_MODIFIED, RANGE};
use reqwest::{Method, StatusCode};

use super::journal::{Journal, SEGMENT};
use super::pace::{self, Paced};
use super::{Client, FetchError, Url};
use crate::error::{Error, Problem};
use crate::progress::Meter;
use crate::text;

const CONNECTIONS: usize = 4;
/// Failures in a row, with hardly a new byte between them, that end a download.
const RETRIES: usize = 5;
const LARGEST: u64 = 20 << 30;

pub struct Download<'a> {
    pub url: &'a Url,
    /// The partial file. Its journal lies beside it, with the extension `journal`.
    pub part: &'a Path,
    /// The published size, if there is one.
    pub size: Option<u64>,
    /// Free space needed for each byte of the file, counting what it unpacks to.
    pub room_factor: u64,
    pub meter: &'a dyn Meter,
}

/// Calls `consume` with a reader of the whole file. The download stops when `consume` returns, and its own failure
/// outranks whatever `consume` made of the broken stream. Also tells whether the file was pieced together by resuming.
pub fn download<T>(
    client: &Client,
    job: &Download,
    consume: impl FnOnce(&mut (dyn Read + Send)) -> T,
) -> Result<(T, bool), FetchError> {
    let file = fs_err::OpenOptions::new().read(true).write(true).create(true).truncate(false).open(job.part)?;
    let journal = Journal::open(&job.part.with_extension("journal"), file.metadata()?.len())?;
    let state = State {
        has_resumed: journal.arrived() > 0,
        journal,
        next_segment: 0,
        mode: Mode::Unknown,
        direct: None,
        failure: None,
        is_over: false,
    };
    let transfer =
        Transfer { client, job, file: file.into_parts().0, state: Mutex::new(state), changed: Condvar::new() };
    let consumed = std::thread::scope(|scope| {
        for worker in 0..CONNECTIONS {
            let transfer = &transfer;
            let fail = |failure| transfer.update(|state| _ = state.failure.get_or_insert(failure));
            let started =
                std::thread::Builder::new().spawn_scoped(scope, move || transfer.work(worker).unwrap_or_else(fail));
            started.map_or_else(|error| fail(error.into()), drop);
        }
        let consumed = consume(&mut Follower { transfer: &transfer, position: 0 });
        transfer.update(|state| state.is_over = true);
        consumed
    });
    let state = transfer.state();
    match (&state.failure, state.journal.total) {
        (Some(failure), total) if total != Some(state.journal.arrived()) => {
            client.give_up(job.url, failure);
            Err(failure.clone())
        }
        (_, total) => {
            Ok(total.map_or(Ok(()), |total| transfer.file.set_len(total)).map(|()| (consumed, state.has_resumed))?)
        }
    }
}

struct Transfer<'a> {
    client: &'a Client,
    job: &'a Download<'a>,
    file: std::fs::File,
    state: Mutex<State>,
    changed: Condvar,
}

struct State {
    journal: Journal,
    next_segment: u64,
    mode: Mode,
    /// Where the last redirect led. Such addresses expire, so any failure forgets it.
    direct: Option<Url>,
    failure: Option<FetchError>,
    has_resumed: bool,
    is_over: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    /// Until the first answer only worker 0 asks.
    Unknown,
    Ranged,
    /// The server sent the whole file, so this worker alone carries on.
    Whole(usize),
}

impl State {
    fn is_stopped(&self, worker: usize) -> bool {
        self.is_over || self.failure.is_some() || matches!(self.mode, Mode::Whole(sole) if sole != worker)
    }
}

impl Transfer<'_> {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn wait_while(&self, condition: impl FnMut(&mut State) -> bool) -> MutexGuard<'_, State> {
        self.changed.wait_while(self.state(), condition).unwrap_or_else(PoisonError::into_inner)
    }

    fn update<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let result = change(&mut self.state());
        self.changed.notify_all();
        result
    }

    fn work(&self, worker: usize) -> Result<(), FetchError> {
        drop(self.wait_while(|state| worker != 0 && state.mode == Mode::Unknown && !state.is_stopped(worker)));
        while let Some(segment) = self.claim(worker) {
            let fresh_delays = || {
                ExponentialBuilder::new()
                    .with_min_delay(Duration::from_millis(100))
                    .with_max_times(RETRIES)
                    .with_jitter()
                    .build()
            };
            let mut delays = fresh_delays();
            loop {
                let (missing, before) = self.update(|state| (state.journal.missing(segment), state.journal.arrived()));
                if missing.is_empty() || self.state().is_stopped(worker) {
                    break;
                }
                let was_direct = self.state().direct.is_some();
                let Err(failure) = self.request(worker, missing) else { continue };
                self.update(|state| (state.direct, state.has_resumed) = (None, true));
                let gained = self.state().journal.arrived().saturating_sub(before);
                // One slow connection beside lively ones is worth replacing.
                let is_alone_in_dripping =
                    matches!(failure, FetchError::TooSlow(_)) && gained > CONNECTIONS as u64 * pace::LEAST_BYTES;
                if gained > pace::LEAST_BYTES {
                    delays = fresh_delays();
                }
                let has_expired = was_direct
                    && matches!(
                        failure,
                        FetchError::Refused { .. } | FetchError::Denied { .. } | FetchError::NotFound(_)
                    );
                match delays.next() {
                    Some(delay) if failure.is_passing() || has_expired || is_alone_in_dripping => {
                        std::thread::sleep(failure.delay(delay))
                    }
                    _ => return Err(failure),
                }
            }
        }
        Ok(())
    }

    fn claim(&self, worker: usize) -> Option<u64> {
        let mut state = self.state();
        let segment = state.next_segment;
        if state.is_stopped(worker) || state.journal.total.is_some_and(|total| segment * SEGMENT >= total) {
            return None;
        }
        state.next_segment += 1;
        Some(segment)
    }

    fn request(&self, worker: usize, missing: Range<u64>) -> Result<(), FetchError> {
        let (direct, validator) = self.update(|state| (state.direct.clone(), state.journal.validator.clone()));
        let wanted = [(RANGE, Some(format!("bytes={}-{}", missing.start, missing.end - 1))), (IF_RANGE, validator)];
        let headers: HeaderMap =
            wanted.into_iter().filter_map(|(name, value)| Some((name, value?.parse().ok()?))).collect();
        let response = self.client.send(Method::GET, direct.as_ref().unwrap_or(self.job.url), &headers)?;
        match (response.status(), &text::numbers(&header(&response, CONTENT_RANGE).unwrap_or_default())[..]) {
            (StatusCode::PARTIAL_CONTENT, &[start, last, total])
                if start == missing.start && (start..total).contains(&last) =>
            {
                self.accept(worker, response, Some(total), Some(start..missing.end.min(last + 1)))
            }
            // The server's file ends before ours does. The hash will say whether ours is whole.
            (StatusCode::RANGE_NOT_SATISFIABLE, _) => {
                Ok(self.update(|state| state.journal.describe(Some(missing.start), None))?)
            }
            (status, _) => {
                // A server whose ranges are false is asked for the whole file.
                let is_whole = status == StatusCode::OK;
                let whole =
                    if is_whole { response } else { self.client.send(Method::GET, self.job.url, &HeaderMap::new())? };
                if whole.status() != StatusCode::OK {
                    return Err(FetchError::passing(self.job.url, "the server sent the wrong part of the file"));
                }
                let total = whole.content_length();
                self.accept(worker, whole, total, None)
            }
        }
    }

    /// Takes in a response that holds `part` of the file, or else all of it.
    fn accept(
        &self,
        worker: usize,
        response: Response,
        total: Option<u64>,
        part: Option<Range<u64>>,
    ) -> Result<(), FetchError> {
        // Bytes past the published size cannot be the published file.
        let total = self.job.size.into_iter().chain(total).min();
        let strong_tag = header(&response, ETAG).filter(|tag| !tag.starts_with("W/"));
        let validator = strong_tag.or_else(|| header(&response, LAST_MODIFIED));
        self.update(|state| -> Result<(), FetchError> {
            if state.is_stopped(worker) {
                return Ok(());
            }
            if state.mode == Mode::Unknown {
                self.check_room(total.unwrap_or(0), state.journal.arrived())?;
                state.mode = Mode::Ranged;
            }
            if part.is_none() {
                (state.mode, state.next_segment) = (Mode::Whole(worker), 0);
            }
            state.direct = Some(response.url().clone()).filter(|url| url.path() != self.job.url.path());
            Ok(state.journal.describe(total, validator)?)
        })?;
        let bytes = part.unwrap_or(0..u64::MAX);
        self.receive(worker, response, bytes.start..bytes.end.min(total.unwrap_or(u64::MAX)))
    }

    fn receive(&self, worker: usize, response: Response, mut bytes: Range<u64>) -> Result<(), FetchError> {
        let mut response = Paced::new(response);
        let mut buffer = vec![0; 256 << 10];
        while !bytes.is_empty() && !self.state().is_stopped(worker) {
            let wanted = (bytes.end - bytes.start).min(SEGMENT - bytes.start % SEGMENT).min(buffer.len() as u64);
            let count = response
                .read(&mut buffer[..wanted as usize])
                .map_err(|error| FetchError::of_body(self.job.url, &error))?;
            if count == 0 && bytes.end == u64::MAX {
                return Ok(self.update(|state| state.journal.describe(Some(bytes.start), None))?);
            } else if count == 0 {
                return Err(FetchError::passing(self.job.url, "the server sent less than it announced"));
            } else if bytes.start > LARGEST {
                return Err(FetchError::refused(self.job.url, format!("it is larger than {}", text::size(LARGEST))));
            }
            self.update(|state| self.keep(&mut state.journal, bytes.start, &buffer[..count])).map_err(|error| {
                io::Error::new(error.kind(), format!("could not write `{}`: {error}", self.job.part.display()))
            })?;
            bytes.start += count as u64;
        }
        Ok(())
    }

    /// Never overwrites what has arrived: the reader may have hashed it, and a zip is unpacked from this file later.
    fn keep(&self, journal: &mut Journal, position: u64, bytes: &[u8]) -> io::Result<()> {
        let known = journal.readable_until(position).saturating_sub(position).min(bytes.len() as u64);
        self.file.write_all_at(&bytes[known as usize..], position + known)?;
        journal.record(position..position + bytes.len() as u64)?;
        self.job.meter.set(journal.arrived(), journal.total);
        Ok(())
    }

    fn check_room(&self, total: u64, present: u64) -> Result<(), FetchError> {
        let needed = total.saturating_mul(self.job.room_factor).saturating_sub(present);
        let free =
            rustix::fs::fstatvfs(&self.file).ok().filter(|fs| fs.f_blocks > 0).map(|fs| fs.f_bavail * fs.f_frsize);
        match free {
            _ if total > LARGEST => {
                Err(FetchError::refused(self.job.url, format!("it is larger than {}", text::size(LARGEST))))
            }
            Some(free) if free < needed => Err(FetchError::Local(Error::disk_full(Problem::NoRoomForDownload {
                needed,
                folder: self.job.part.parent().unwrap_or(self.job.part).into(),
                free,
            }))),
            _ => Ok(()),
        }
    }
}

fn header(response: &Response, name: HeaderName) -> Option<String> {
    Some(response.headers().get(name)?.to_str().ok()?.to_owned())
}

/// Reads the file in order, waiting for bytes that have not arrived yet.
struct Follower<'a> {
    transfer: &'a Transfer<'a>,
    position: u64,
}

impl Read for Follower<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let position = self.position;
        let is_at_end = |state: &State| state.journal.total.is_some_and(|total| position >= total);
        let state = self.transfer.wait_while(|state| {
            state.failure.is_none() && !is_at_end(state) && state.journal.readable_until(position) <= position
        });
        let ready = state.journal.readable_until(position).saturating_sub(position).min(buffer.len() as u64);
        if is_at_end(&state) {
            return Ok(0);
        } else if ready == 0 {
            return Err(io::Error::other("the download failed"));
        }
        drop(state);
        self.transfer.file.read_exact_at(&mut buffer[..ready as usize], position)?;
        self.position += ready;
        Ok(ready as usize)
    }
}
