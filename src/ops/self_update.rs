//! gfxup's own releases: a folder with `SHA256SUMS`, `install.sh` and an archive for each architecture.

use std::io;
use std::path::Path;

use semver::Version;

use crate::archive::{self, Inventory};
use crate::digest::{Sha256, parse_checksums};
use crate::error::{Cause, Error, Problem, Result};
use crate::fetch::{Client, Location};
use crate::process::{self, Scratch};
use crate::progress::Progress;
use crate::publisher::ARCH;
use crate::store::{self, OWN_NAME, Store};
use crate::text;

pub const FOLDER_IN_MIRROR: &str = "gfxup";
pub const VERSION: &str = env!("CARGO_PKG_VERSION");
pub const CHECKSUMS: &str = "SHA256SUMS";
pub const SCRIPT_NAME: &str = "install.sh";
pub const SCRIPT: &[u8] = include_bytes!("../../scripts/install.sh");

/// A release made of the running binary, with the checksums after the archive that they name.
pub fn release_files() -> io::Result<[(String, Vec<u8>); 3]> {
    let name = format!("{OWN_NAME}-{VERSION}-{ARCH}-linux.tar.gz");
    let program = fs_err::read("/proc/self/exe")?;
    let gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    let archive =
        archive::pack("/".as_ref(), &Inventory::default(), &[(OWN_NAME.as_ref(), &program)], gzip)?.finish()?;
    let checksums = format!("{}  {name}\n", Sha256::of(&archive));
    Ok([(name, archive), (CHECKSUMS.into(), checksums.into()), (SCRIPT_NAME.into(), SCRIPT.into())])
}

/// Replaces this binary and the launchers if `release` has a newer version, which it returns.
pub fn update(store: &Store, client: &Client, release: &Location, progress: &dyn Progress) -> Result<Option<Version>> {
    let listed = parse_checksums(&text::decode(&client.document(&release.join(CHECKSUMS))?));
    let versioned = listed.into_iter().filter_map(|(name, sha256)| {
        let version = name.strip_prefix("gfxup-")?.strip_suffix(&format!("-{ARCH}-linux.tar.gz"))?;
        Some((Version::parse(version).ok()?, name, sha256))
    });
    let (version, name, sha256) = versioned.max().ok_or_else(|| {
        Error::unsupplied(
            Cause::NO_CANDIDATE,
            Problem::NoGfxupForMachine { release: release.to_string(), machine: ARCH.into() },
        )
    })?;
    if Version::parse(VERSION).is_ok_and(|own| version <= own) {
        return Ok(None);
    }
    progress.step(&format!("downloading gfxup {version}"));
    let scratch = Scratch::for_programs(100 << 20)?;
    let download = scratch.path().join("download");
    let unpacked = scratch.path().join("unpacked");
    fs_err::write(&download, client.document(&release.join(&name))?)?;
    fs_err::create_dir(&unpacked)?;
    archive::unpack_file(&download, Some(sha256), &unpacked).map_err(|error| error.about(&name))?;
    let program = unpacked.join(OWN_NAME);
    if !process::output_of(process::without_secrets(&program).arg("--version"))
        .is_some_and(|answer| answer.contains(&version.to_string()))
    {
        return Err(Error::failed(
            Cause::STARTUP_CRASH,
            Problem::NewGfxupFails { version: version.to_string(), current: VERSION.into() },
        ));
    }
    replace(store, &program, progress)?;
    Ok(Some(version))
}

fn replace(store: &Store, program: &Path, progress: &dyn Progress) -> Result<()> {
    let own = store::own_path()?;
    if store.profiles().any(|profile| profile.active_id().is_some()) {
        let lock = store.lock(progress)?;
        store.install_launchers(&lock, program, &store.state()?.launchers)?;
        if own.starts_with(store.bin()) {
            return Ok(());
        }
    }
    Ok(store::copy_atomically(program, &own, 0o755)?)
}
