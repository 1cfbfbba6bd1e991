//! Starts gfxup itself in a container of an image, with the GPU and with the paths that it is given.

use std::ffi::OsString;
use std::io::IsTerminal;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::process::Command;

use itertools::Itertools;
use serde::Serialize;

use super::client::Kind;
use super::images::Image;
use super::inspect::LABEL;
use super::lifeline::{Lifeline, SHARED_FOLDER};
use super::sandbox::{Mount, Sandbox};
use crate::elf::loader::{Loader, Search, Via};
use crate::error::{Cause, Error, Problem, Result};
use crate::fetch::Network;
use crate::host::Sysroot;
use crate::process::{self, Account, Undo};

/// The first argument of a gfxup that runs in a container.
pub const INSIDE_FLAG: &str = "--inside-image";
const PROGRAM: &str = "/.gfxup/gfxup";
const LIBRARIES: &str = "/.gfxup/lib";
const TEMPORARY: &str = "/.gfxup/tmp";
const GPU_DEVICES: [&str; 3] = ["/dev/kfd", "/dev/dri", "/dev/dxg"];
/// A client that was killed while it made the container may finish that a moment later, so this tries twice.
const REMOVE: &str = r#""$1" rm --force --volumes "$2"; sleep 1; "$1" rm --force --volumes "$2""#;

pub struct Run<'a> {
    pub image: &'a Image,
    /// The task for the gfxup in the container.
    pub task: &'a str,
    /// With a network, it has that of this machine.
    pub network: Network,
    /// The owner's own container, which this one is to resemble. Without one, it has the GPU and no privileges.
    pub sandbox: Option<&'a Sandbox>,
    /// These paths of this machine appear at the same place in the container.
    pub readable: Vec<PathBuf>,
    pub writable: Vec<PathBuf>,
    /// The working folder, if it is not the image's own.
    pub folder: Option<&'a Path>,
    /// The user that root becomes for this run.
    pub account: Option<&'a Account>,
    /// Whether it reads this process's standard input.
    pub has_input: bool,
}

/// A container that is about to run, or that runs. Dropping this removes it.
pub struct Started {
    remover: Undo,
    lifeline: Lifeline,
}

impl Started {
    /// The folder that the container sees as `SHARED_FOLDER`.
    pub fn shared_folder(&self) -> PathBuf {
        self.lifeline.folder()
    }

    /// Puts a file into the shared folder, which the gfxup inside takes with `read_shared`.
    pub fn share(&self, name: &str, content: &impl Serialize) -> std::io::Result<()> {
        self.lifeline.share(name, content)
    }

    /// Notes that the engine's client has ended in good order, and so has removed the container itself.
    pub fn finish(self) {
        self.remover.cancel();
    }
}

impl<'a> Run<'a> {
    /// A run with no network and none of this machine's files.
    pub fn new(image: &'a Image, task: &'a str) -> Self {
        Self {
            image,
            task,
            network: Network::Off,
            sandbox: None,
            readable: Vec::new(),
            writable: Vec::new(),
            folder: None,
            account: None,
            has_input: false,
        }
    }

    /// Returns the engine's command, which the caller runs while it holds on to the container.
    pub fn prepare(&self) -> Result<(Command, Started)> {
        let client = self.image.client();
        let lifeline = Lifeline::new()?;
        let name = format!("gfxup-{:016x}", fastrand::u64(..));
        let mut command = client.command();
        command.args(["run", "--rm", "--name", &name, "--pull=never", "--log-driver=none", "--no-healthcheck"]);
        command.arg("--stop-signal=KILL").arg(format!("--label={LABEL}={}", lifeline.folder().display()));
        command.args(self.confinement()).args(self.mounts()?);
        command.arg(bind(&lifeline.folder(), SHARED_FOLDER.as_ref(), Access::Write));
        command.args([format!("--tmpfs={TEMPORARY}:rw,exec,mode=1777"), format!("--env=TMPDIR={TEMPORARY}")]);
        if self.has_input {
            command.arg("--interactive");
            if std::io::stdin().is_terminal() && std::io::stdout().is_terminal() {
                command.arg("--tty");
            }
        }
        // podman refuses a working folder that the image lacks. There, the gfxup inside makes it.
        if let (Some(folder), Kind::Docker) = (self.folder, client.kind) {
            command.arg("--workdir").arg(folder);
        }
        for (name, value) in process::own_variables() {
            if name.starts_with("GFXUP_") && name != "GFXUP_SYSROOT" && !process::is_secret(&name, &value) {
                command.arg(format!("--env={name}"));
            }
        }
        let own = OwnProgram::find()?;
        command.args(&own.mounts).arg(format!("--entrypoint={}", own.start[0])).arg(self.image.id.to_string());
        command.args(&own.start[1..]).args([INSIDE_FLAG, self.task]);
        let remover = Undo::arm(REMOVE, [client.program().as_os_str(), name.as_ref()])?;
        Ok((command, Started { remover, lifeline }))
    }

    /// The flags for the network, the devices, the user and the limits.
    fn confinement(&self) -> Vec<String> {
        let is_podman = self.image.client().kind == Kind::Podman;
        // The only other way for SELinux to allow the GPU and the mounts would be to relabel the owner's files.
        let mut flags = vec!["--security-opt=label=disable".to_owned()];
        flags.push(if self.network == Network::On { "--network=host" } else { "--network=none" }.into());
        if is_podman && self.network == Network::Off {
            // podman would otherwise pass on the proxy's address, which may hold a login.
            flags.push("--http-proxy=false".into());
        }
        match self.sandbox {
            Some(sandbox) => flags.extend(sandbox.flags().cloned()),
            None => {
                flags.extend(["--cap-drop=all", "--security-opt=no-new-privileges"].map(String::from));
                flags.extend(self.own_user());
            }
        }
        // A privileged container lists no devices, and neither does one that mounts them.
        if self.sandbox.is_none_or(|sandbox| !sandbox.has_flag("--device")) {
            let present = GPU_DEVICES.iter().filter(|device| Path::new(device).exists());
            flags.extend(present.map(|device| format!("--device={device}")));
        }
        flags
    }

    /// The flags with which the container has this user's rights to files and to the GPU.
    fn own_user(&self) -> Vec<String> {
        let engine = &self.image.engine;
        if engine.is_rootless {
            let mut flags = vec!["--user=0:0".to_owned()];
            if engine.client.kind == Kind::Podman {
                flags.push("--group-add=keep-groups".into());
            }
            return flags;
        }
        let account = self.account.cloned().unwrap_or_else(Account::own);
        let mut flags = vec![format!("--user={}:{}", account.uid, account.primary_group())];
        if account.uid == 0 {
            // Root reads other users' models by this capability.
            flags.push("--cap-add=DAC_OVERRIDE".into());
        }
        let devices = GPU_DEVICES.iter().flat_map(|device| walkdir::WalkDir::new(device).max_depth(1)).flatten();
        let of_devices = devices.filter_map(|device| Some(device.metadata().ok()?.gid())).filter(|group| *group != 0);
        let groups = account.groups().iter().copied().chain(of_devices).unique();
        flags.extend(groups.map(|group| format!("--group-add={group}")));
        flags
    }

    fn mounts(&self) -> Result<Vec<OsString>> {
        let mut flags = Vec::new();
        let mut mounts = Vec::new();
        if let Some(sysroot) = Sysroot::from_env()?.folder() {
            flags.push(format!("--env=GFXUP_SYSROOT={}", sysroot.display()).into());
            mounts.push((Mount::at_same_path(sysroot.into()), Access::Write));
        }
        for path in &self.writable {
            mounts.push((Mount::at_same_path(path.clone()), Access::Write));
        }
        let of_owner = self.sandbox.iter().flat_map(|sandbox| sandbox.mounts.clone());
        for mount in self.readable.iter().cloned().map(Mount::at_same_path).chain(of_owner) {
            // A read-only mount does not keep a program from connecting to a socket.
            if !leads_to_socket(&mount.source) {
                mounts.push((mount, Access::Read));
            }
        }
        for (mount, access) in mounts.into_iter().unique_by(|(mount, _)| mount.target.clone()) {
            match &mount.volume {
                Some(volume) => flags.push(mount_flag("volume", volume.as_ref(), &mount.target, access)),
                // The server says so itself if it needs a file that is gone.
                None if matches!(mount.source.try_exists(), Ok(false)) => {}
                None => flags.push(bind(&mount.source, &mount.target, access)),
            }
        }
        Ok(flags)
    }
}

/// gfxup's own program as a container gets it. It brings this machine's loader and C library, so that it starts in any
/// image, however old or broken that is.
struct OwnProgram {
    mounts: Vec<OsString>,
    /// The words that start it.
    start: Vec<String>,
}

impl OwnProgram {
    fn find() -> Result<Self> {
        let program = std::env::current_exe()?;
        let Ok(closure) = Loader::default().load(&program, &Search::default()) else {
            return Err(Error::needs_user(Cause::FILESYSTEM, Problem::Unreadable { path: program }));
        };
        let mut own = Self { mounts: vec![bind(&program, PROGRAM.as_ref(), Access::Read)], start: Vec::new() };
        for library in closure.objects.iter().skip(1).filter(|library| library.via != Via::Preload) {
            let inside = format!("{LIBRARIES}/{}", library.soname());
            own.mounts.push(bind(&fs_err::canonicalize(&library.path)?, inside.as_ref(), Access::Read));
            if library.via == Via::Interpreter {
                own.start = vec![inside, "--library-path".into(), LIBRARIES.into()];
            }
        }
        own.start.push(PROGRAM.into());
        Ok(own)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Access {
    Read,
    Write,
}

fn bind(source: &Path, target: &Path, access: Access) -> OsString {
    mount_flag("bind", source, target, access)
}

/// Both engines read this flag as a line of CSV, so quotes let a path hold a comma.
fn mount_flag(kind: &str, source: &Path, target: &Path, access: Access) -> OsString {
    let mut fields =
        vec![format!("type={kind}"), format!("src={}", source.display()), format!("dst={}", target.display())];
    if access == Access::Read {
        fields.push("ro=true".into());
    }
    let quoted = fields.into_iter().map(|field| {
        if field.contains([',', '"', '\n']) { format!("\"{}\"", field.replace('"', "\"\"")) } else { field }
    });
    format!("--mount={}", quoted.format(",")).into()
}

/// Whether a path is a socket, or a folder that holds the socket of an engine.
fn leads_to_socket(path: &Path) -> bool {
    let Ok(path) = path.canonicalize() else { return false };
    let mut sockets = Vec::new();
    for folder in ["/run".to_owned(), crate::systemd::runtime_folder()] {
        for name in ["docker.sock", "podman/podman.sock", "containerd/containerd.sock"] {
            sockets.push(Path::new(&folder).join(name));
        }
    }
    for variable in ["DOCKER_HOST", "CONTAINER_HOST"] {
        sockets.extend(std::env::var(variable).ok().and_then(|host| Some(host.strip_prefix("unix://")?.into())));
    }
    path.metadata().is_ok_and(|file| file.file_type().is_socket())
        || sockets.iter().filter_map(|socket| socket.canonicalize().ok()).any(|socket| socket.starts_with(&path))
}
