//! Gets a file from the web or from a folder, and checks it against its hash.

use std::io::{self, Read};
use std::path::{Path, PathBuf};

use crate::archive::{self, Unpacked};
use crate::digest::Sha256;
use crate::error::{Cause, Error, Problem, Result};
use crate::fetch::{self, Download, FetchError, Location};
use crate::gfx::Backend;
use crate::progress::{Meter, Progress, Unit};
use crate::publisher::{Asset, Catalog, Kind, Wheel};
use crate::retry::retry;

/// A download and its unpacked files take up to this many times its size. GPU code packs to a sixth of its size.
const ROOM_FOR_ROCM: u64 = 7;
const ROOM_FOR_OTHERS: u64 = 4;

/// A file to get, from a web server or from a mirror that is a folder.
pub struct RemoteFile {
    pub name: String,
    /// The name that the progress bar shows.
    title: String,
    pub location: Location,
    /// The hash that the file must have. If it is `None`, any content is accepted.
    pub sha256: Option<Sha256>,
    pub size: Option<u64>,
    room_factor: u64,
}

impl RemoteFile {
    pub fn of_asset(asset: &Asset, catalog: &Catalog) -> Result<Self> {
        let sha256 = require_hash(asset)?;
        let room_factor = if asset.kind == Kind::Prebuilt(Backend::Rocm) { ROOM_FOR_ROCM } else { ROOM_FOR_OTHERS };
        Ok(Self {
            name: asset.name.clone(),
            title: title(asset),
            location: catalog.locate(asset)?,
            sha256: Some(sha256),
            size: asset.size,
            room_factor,
        })
    }

    pub fn at(name: String, location: Location, sha256: Sha256) -> Self {
        Self { title: name.clone(), name, location, sha256: Some(sha256), size: None, room_factor: ROOM_FOR_OTHERS }
    }

    pub fn of_wheel(wheel: &Wheel, catalog: &Catalog) -> Result<Self> {
        Ok(Self {
            title: wheel.name(),
            name: wheel.name(),
            location: catalog.locate_wheel(wheel)?,
            sha256: wheel.sha256,
            size: wheel.size,
            room_factor: ROOM_FOR_ROCM,
        })
    }

    /// Returns the name under which a partial download of the file is kept.
    pub fn key(&self) -> Sha256 {
        self.sha256.unwrap_or_else(|| Sha256::of(self.location.to_string()))
    }

    fn not_found(&self) -> Error {
        Error::unsupplied(Cause::NO_CANDIDATE, Problem::ListedButAbsent { location: self.location.to_string() })
    }
}

pub(super) fn require_hash(asset: &Asset) -> Result<Sha256> {
    let problem = Problem::PublishedWithoutHash { asset: asset.name.clone() };
    asset.sha256.ok_or(Error::unsupplied(Cause::NO_CHECKSUM, problem))
}

pub(super) fn title(asset: &Asset) -> String {
    match asset.kind {
        Kind::Prebuilt(backend) => format!("llama.cpp {} ({})", asset.tag, backend.device_prefix()),
        Kind::Source => format!("the source of llama.cpp {}", asset.tag),
    }
}

pub struct Downloader<'a> {
    pub catalog: &'a Catalog,
    pub progress: &'a dyn Progress,
    /// The folder that keeps partial downloads, so that they can be resumed.
    pub downloads: &'a Path,
}

impl Downloader<'_> {
    /// Unpacks the file while it downloads. After an error, the caller must throw away whatever is in `into`.
    pub fn unpack(&self, remote: &RemoteFile, into: &Path) -> Result<Unpacked> {
        self.obtain(remote, remote.room_factor, &|stream, file| {
            fs_err::remove_dir_all(into)?;
            fs_err::create_dir(into)?;
            archive::unpack(stream, file, remote.sha256, into)
        })
    }

    /// Returns the path of the whole file, which is either the finished download or a file of a mirror's folder.
    pub fn file(&self, remote: &RemoteFile) -> Result<PathBuf> {
        self.obtain(remote, 1, &|stream, file| match (Sha256::of_reader(stream)?, remote.sha256) {
            (actual, Some(expected)) if actual != expected => Err(archive::Error::Digest { expected, actual }),
            _ => Ok(file.into()),
        })
    }

    pub fn discard(&self, sha256: Sha256) {
        for extension in ["journal", "part"] {
            let _ = std::fs::remove_file(self.part(sha256).with_extension(extension));
        }
    }

    fn part(&self, sha256: Sha256) -> PathBuf {
        self.downloads.join(format!("{sha256}.part"))
    }

    fn obtain<T>(&self, remote: &RemoteFile, room_factor: u64, consume: &Consumer<T>) -> Result<T> {
        let meter = self.progress.meter(&remote.title, Unit::Bytes);
        let url = match &remote.location {
            Location::Web(url) => url,
            Location::File(path) if !path.exists() => return Err(remote.not_found()),
            Location::File(path) => {
                let file = fs_err::File::open(path)?;
                let mut metered = Metered { total: file.metadata()?.len(), file, done: 0, meter: &*meter };
                return consume(&mut metered, path).map_err(|error| error.about(&remote.name));
            }
        };
        let part = self.part(remote.key());
        let job = Download { url, part: &part, size: remote.size, room_factor, meter: &*meter };
        let downloaded = retry(
            2,
            || {
                let downloaded = fetch::download(&self.catalog.client, &job, |stream| consume(stream, &part));
                if let Ok((Err(_), _)) = downloaded {
                    self.discard(remote.key());
                }
                downloaded
            },
            |downloaded| {
                // Pieces from two tries may not belong together, so that earns one clean download.
                let is_bad_resume = matches!(downloaded, Ok((Err(archive::Error::Digest { .. }), true)));
                if is_bad_resume {
                    self.progress.warn("the resumed download has the wrong SHA-256; fetching it afresh");
                }
                is_bad_resume
            },
        );
        match downloaded {
            Ok((consumed, _)) => consumed.map_err(|error| error.about(&remote.name)),
            Err(FetchError::NotFound(_)) => Err(remote.not_found()),
            Err(error) => Err(error.into()),
        }
    }
}

/// A function that reads a download. It gets the stream, and the path of the file that will hold the same bytes.
type Consumer<'a, T> = dyn Fn(&mut (dyn Read + Send), &Path) -> Result<T, archive::Error> + 'a;

struct Metered<'a> {
    file: fs_err::File,
    done: u64,
    total: u64,
    meter: &'a dyn Meter,
}

impl Read for Metered<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.file.read(buffer)?;
        self.done += count as u64;
        self.meter.set(self.done, Some(self.total));
        Ok(count)
    }
}
