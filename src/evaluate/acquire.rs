//! Gets an asset's bytes from the web or a folder, checked against its hash.

use std::io::{self, Read};
use std::path::{Path, PathBuf};

use crate::archive::{self, Inventory};
use crate::cause::Cause;
use crate::digest::Sha256;
use crate::error::{Error, Result};
use crate::fetch::{self, Download, Failure, Location};
use crate::progress::{Meter, Progress, Unit};
use crate::publisher::{Asset, Catalog};

/// The archive and, at the least, twice that unpacked.
const ROOM_TO_UNPACK: u64 = 3;

pub struct Acquirer<'a> {
    pub catalog: &'a Catalog,
    pub progress: &'a dyn Progress,
    /// Where partial files are kept, to be resumed.
    pub downloads: &'a Path,
}

impl Acquirer<'_> {
    /// Unpacks while downloading. Whatever is in `into` after an error must be thrown away.
    pub fn unpack(&self, asset: &Asset, into: &Path) -> Result<Inventory> {
        self.obtain(asset, ROOM_TO_UNPACK, &|stream, file, sha256| {
            fs_err::remove_dir_all(into).and_then(|()| fs_err::create_dir(into))?;
            archive::unpack(stream, file, Some(sha256), into).map(|unpacked| unpacked.inventory)
        })
    }

    /// Returns the file that holds the asset: the finished download, or a folder mirror's own.
    pub fn file(&self, asset: &Asset) -> Result<PathBuf> {
        self.obtain(asset, 1, &|stream, file, expected| match Sha256::of_reader(stream)? {
            actual if actual == expected => Ok(file.into()),
            actual => Err(archive::Error::Digest { expected, actual }),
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

    fn obtain<T>(&self, asset: &Asset, room_factor: u64, consume: &Consumer<T>) -> Result<T> {
        let sha256 = asset.sha256.ok_or_else(|| {
            Error::unsupplied(Cause::NO_CHECKSUM, format!("`{}` is published without a SHA-256", asset.name))
        })?;
        let location = self.catalog.locate(asset)?;
        let gone = || Error::unsupplied(Cause::NO_CANDIDATE, format!("`{location}` is listed but not there"));
        let meter = self.progress.meter(&asset.name, Unit::Bytes);
        let url = match &location {
            Location::Web(url) => url,
            Location::File(path) => {
                let file =
                    fs_err::File::open(path).map_err(|error| if path.exists() { error.into() } else { gone() })?;
                let mut metered = Metered { total: file.metadata()?.len(), file, done: 0, meter: &*meter };
                return consume(&mut metered, path, sha256).map_err(|error| error.about(&asset.name));
            }
        };
        let part = self.part(sha256);
        let job = Download { url, part: &part, size: asset.size, room_factor, meter: &*meter };
        let mut is_second_try = false;
        loop {
            match fetch::download(&self.catalog.client, &job, |stream| consume(stream, &part, sha256)) {
                Ok((Ok(result), _)) => return Ok(result),
                Ok((Err(error), was_resumed)) => {
                    self.discard(sha256);
                    // Pieces from two tries may not belong together, so that earns one clean download.
                    if !was_resumed
                        || !matches!(error, archive::Error::Digest { .. })
                        || std::mem::replace(&mut is_second_try, true)
                    {
                        return Err(error.about(&asset.name));
                    }
                    self.progress.warn("the resumed download has the wrong SHA-256; fetching it afresh");
                }
                Err(Failure::NotFound(_)) => return Err(gone()),
                Err(failure) => return Err(failure.into()),
            }
        }
    }
}

/// Takes the stream, the file that will hold the same bytes, and the hash that they must have.
type Consumer<'a, T> = dyn Fn(&mut (dyn Read + Send), &Path, Sha256) -> Result<T, archive::Error> + 'a;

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
