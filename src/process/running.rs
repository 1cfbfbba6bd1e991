//! What another process was started with, where it listens and how much it works.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::net::if_::InterfaceFlags;
use procfs::net::{TcpState, UnixState};
use procfs::process::{FDTarget, Process};
use rustix::fs::{Mode, OFlags, ResolveFlags, openat2};
use serde::{Deserialize, Serialize};

use super::Account;

/// Its variables may hold secrets, so it is never stored or printed.
pub struct Running {
    process: Process,
    pub program: PathBuf,
    /// Without the program's name.
    pub arguments: Vec<String>,
    /// What its container says of it, for when it is another user's and may not be looked into.
    described: Option<Described>,
}

#[derive(Clone)]
pub struct Described {
    pub variables: BTreeMap<String, String>,
    pub folder: PathBuf,
}

/// The way to a listening socket from this machine.
#[derive(Clone)]
pub struct Route {
    pub address: Address,
    /// The address at which other machines can reach the socket, if they can.
    pub exposed_at: Option<SocketAddr>,
}

impl Route {
    /// The route to a socket that listens on this machine itself.
    pub fn to(listens_on: Address) -> Self {
        let exposed_at = match listens_on {
            Address::Tcp(address) if !address.ip().to_canonical().is_loopback() => Some(address),
            _ => None,
        };
        Self { address: listens_on.for_local_client(), exposed_at }
    }
}

/// Where a program on this machine can be reached.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Address {
    Tcp(SocketAddr),
    Unix(PathBuf),
}

impl std::fmt::Display for Address {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Tcp(address) => address.fmt(f),
            Self::Unix(path) => path.display().fmt(f),
        }
    }
}

impl Address {
    /// A program that listens on every address is reached on loopback.
    #[must_use]
    fn for_local_client(&self) -> Self {
        match self {
            Self::Tcp(SocketAddr::V4(any)) if any.ip().is_unspecified() => {
                Self::Tcp((Ipv4Addr::LOCALHOST, any.port()).into())
            }
            Self::Tcp(SocketAddr::V6(any)) if any.ip().is_unspecified() => {
                Self::Tcp((Ipv6Addr::LOCALHOST, any.port()).into())
            }
            named => named.clone(),
        }
    }

    /// Removes the file of a Unix socket on which nobody listens any more.
    pub fn clear(&self) {
        if let Self::Unix(path) = self
            && path.symlink_metadata().is_ok_and(|file| file.file_type().is_socket())
            && UnixStream::connect(path).is_err()
        {
            let _ = std::fs::remove_file(path);
        }
    }
}

impl Running {
    /// Those that this user may look into, in the control group `group` or below it. The oldest comes first.
    pub fn all_in(group: &str) -> Vec<Self> {
        let is_inside = |process: &Process| groups(process).iter().any(|own| Path::new(own).starts_with(group));
        let processes = procfs::process::all_processes().into_iter().flatten().flatten();
        let mut found: Vec<_> = processes
            .filter(|process| group == "/" || (!group.is_empty() && is_inside(process)))
            .filter_map(Self::of)
            .collect();
        found.sort_by_cached_key(|running| running.process.stat().map_or(0, |stat| stat.starttime));
        found
    }

    pub fn all_own() -> Vec<Self> {
        let own = rustix::process::geteuid().as_raw();
        Self::all_in("/").into_iter().filter(|running| running.uid() == Some(own)).collect()
    }

    /// The first process of a container and all that it has started, from the oldest.
    pub fn family_of(first: i32, described: &Described) -> Vec<Self> {
        let all = procfs::process::all_processes().into_iter().flatten().flatten();
        let mut all: Vec<_> = all.filter_map(|process| Some((process.stat().ok()?, process))).collect();
        all.sort_by_key(|(stat, _)| (stat.starttime, stat.pid));
        let mut family: Vec<Self> = Vec::new();
        for (stat, process) in all {
            if stat.pid != first && family.iter().all(|member| member.pid() != stat.ppid) {
                continue;
            }
            if let Ok([name, arguments @ ..]) = process.cmdline().as_deref() {
                let program = process.exe().unwrap_or(name.into());
                family.push(Self { process, program, arguments: arguments.into(), described: Some(described.clone()) });
            }
        }
        family
    }

    fn of(process: Process) -> Option<Self> {
        let program = process.exe().ok()?;
        let arguments = process.cmdline().ok()?.get(1..)?.into();
        Some(Self { program, arguments, process, described: None })
    }

    /// The file name of its program.
    pub fn name(&self) -> String {
        self.program.file_name().unwrap_or_default().to_string_lossy().into()
    }

    pub fn pid(&self) -> i32 {
        self.process.pid
    }

    pub fn uid(&self) -> Option<u32> {
        Some(self.process.status().ok()?.ruid)
    }

    /// The user and the groups that the process has now.
    pub fn account(&self) -> Option<Account> {
        let status = self.process.status().ok()?;
        Some(Account::with_groups(status.ruid, [vec![status.rgid], status.groups].concat()))
    }

    /// Reads a small file that the process names, as the process itself would: inside its sandbox and with its rights.
    pub fn read_file(&self, path: &Path) -> Option<Vec<u8>> {
        const LARGEST: u64 = 1 << 20;
        let root = File::open(format!("/proc/{}/root", self.pid())).ok()?;
        let path = self.folder().join(path);
        let read = || {
            let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
            let file = File::from(openat2(&root, &path, flags, Mode::empty(), ResolveFlags::IN_ROOT).ok()?);
            if !file.metadata().ok()?.is_file() {
                return None;
            }
            let mut bytes = Vec::new();
            file.take(LARGEST).read_to_end(&mut bytes).ok()?;
            Some(bytes)
        };
        self.account()?.with_its_rights(read)?
    }

    pub fn parent(&self) -> Option<i32> {
        Some(self.process.stat().ok()?.ppid)
    }

    pub fn variables(&self) -> BTreeMap<String, String> {
        let Ok(all) = self.process.environ() else {
            return self.described.as_ref().map(|described| described.variables.clone()).unwrap_or_default();
        };
        let all = all.into_iter();
        all.filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok())).collect()
    }

    pub fn folder(&self) -> PathBuf {
        let described = self.described.as_ref().map(|described| &described.folder);
        self.process.cwd().unwrap_or_else(|_| Path::new("/").join(described.cloned().unwrap_or_default()))
    }

    pub fn cpu_seconds(&self) -> f64 {
        self.process.stat().map_or(0.0, |stat| (stat.utime + stat.stime) as f64 / procfs::ticks_per_second() as f64)
    }

    /// How long ago it was started.
    pub fn age(&self) -> Duration {
        let now = rustix::time::clock_gettime(rustix::time::ClockId::Boottime).tv_sec.cast_unsigned();
        let started = self.process.stat().map_or(0, |stat| stat.starttime / procfs::ticks_per_second());
        Duration::from_secs(now.saturating_sub(started))
    }

    /// Whether it holds a TCP connection, besides the sockets on which it listens.
    pub fn has_clients(&self) -> bool {
        let own = self.sockets(false);
        let mut tcp = [self.process.tcp(), self.process.tcp6()].into_iter().flatten().flatten();
        tcp.any(|socket| socket.state != TcpState::Listen && own.contains(&socket.inode))
    }

    /// The sockets that systemd has handed it are left out unless `with_inherited` is true.
    fn sockets(&self, with_inherited: bool) -> Vec<u64> {
        let count = || self.variables().get("LISTEN_FDS")?.parse::<i32>().ok();
        let inherited = 3..3 + if with_inherited { 0 } else { count().unwrap_or(0) };
        let files = self.process.fd().into_iter().flatten().flatten().filter(|file| !inherited.contains(&file.fd));
        files.filter_map(|file| if let FDTarget::Socket(inode) = file.target { Some(inode) } else { None }).collect()
    }

    /// Whether this user may see which sockets it holds.
    pub fn shows_sockets(&self) -> bool {
        self.process.fd().is_ok_and(|mut files| files.any(|file| file.is_ok()))
    }

    /// Where anything in its network listens on `port`, which any user may see.
    pub fn listeners_on(&self, port: u16) -> Vec<Address> {
        let tcp = [self.process.tcp(), self.process.tcp6()].into_iter().flatten().flatten();
        let listening = tcp.filter(|socket| socket.state == TcpState::Listen && socket.local_address.port() == port);
        listening.map(|socket| Address::Tcp(socket.local_address)).collect()
    }

    pub fn addresses(&self, with_inherited: bool) -> Vec<Address> {
        let own = self.sockets(with_inherited);
        if own.is_empty() {
            // The kernel takes milliseconds to list its sockets.
            return Vec::new();
        }
        let tcp = [self.process.tcp(), self.process.tcp6()].into_iter().flatten().flatten();
        let listening = tcp.filter(|socket| socket.state == TcpState::Listen && own.contains(&socket.inode));
        let tcp = listening.map(|socket| Address::Tcp(socket.local_address));
        let unix = self.process.unix().into_iter().flatten();
        let unix = unix.filter(|socket| socket.state == UnixState::UNCONNECTED && own.contains(&socket.inode));
        tcp.chain(unix.filter_map(|socket| Some(Address::Unix(self.folder().join(socket.path?))))).collect()
    }
}

/// The systemd service that a process runs in.
pub fn service_of(pid: u32) -> Option<String> {
    let unit = |path: &String| {
        let unit = path.rsplit('/').find(|part| part.ends_with(".service") || part.ends_with(".scope"))?;
        (unit.ends_with(".service") && !unit.starts_with("user@")).then(|| unit.to_owned())
    };
    groups(&Process::new(pid.cast_signed()).ok()?).iter().find_map(unit)
}

fn groups(process: &Process) -> Vec<String> {
    process.cgroups().into_iter().flatten().map(|group| group.pathname).collect()
}

/// Whether one of this machine's interfaces has the address.
pub fn is_own_address(wanted: Ipv4Addr) -> bool {
    let mut interfaces = nix::ifaddrs::getifaddrs().into_iter().flatten();
    interfaces.any(|interface| interface.address.and_then(|own| Some(own.as_sockaddr_in()?.ip())) == Some(wanted))
}

/// This machine's IPv4 address on its network. The bridges of containers and virtual machines are no such network.
pub fn lan_address() -> Option<IpAddr> {
    let interfaces = nix::ifaddrs::getifaddrs().ok()?.filter(|interface| {
        interface.flags.contains(InterfaceFlags::IFF_RUNNING)
            && !interface.flags.intersects(InterfaceFlags::IFF_LOOPBACK | InterfaceFlags::IFF_POINTOPOINT)
            && !["docker", "podman", "virbr", "br-", "veth", "cni", "lxc"]
                .iter()
                .any(|start| interface.interface_name.starts_with(start))
    });
    interfaces.filter_map(|interface| Some(interface.address?.as_sockaddr_in()?.ip().into())).next()
}
