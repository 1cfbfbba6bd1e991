//! Carries the requests of the owner's check from a loopback port on this machine to a server in a container.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::net::{Shutdown, shutdown};

use crate::process;

/// The half outside the container. It stops listening when it is dropped.
pub struct Relay {
    listener: Arc<TcpListener>,
    address: SocketAddr,
}

impl Relay {
    pub fn to_socket(socket: PathBuf) -> io::Result<Self> {
        let listener = Arc::new(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?);
        let relay = Self { address: listener.local_addr()?, listener: Arc::clone(&listener) };
        process::detach(move || {
            while let Ok((client, _)) = listener.accept() {
                let _ = UnixStream::connect(&socket).and_then(|server| join(client, server));
            }
        })?;
        Ok(relay)
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        let _ = shutdown(&self.listener, Shutdown::Both);
    }
}

/// The half inside the container, which lasts as long as the container does.
pub fn serve_socket(socket: &Path, server: SocketAddr) -> io::Result<()> {
    let _ = std::fs::remove_file(socket);
    let listener = UnixListener::bind(socket)?;
    // The gfxup outside may be another user. The private folder above keeps everyone else out.
    std::fs::set_permissions(socket, PermissionsExt::from_mode(0o777))?;
    process::detach(move || {
        while let Ok((client, _)) = listener.accept() {
            let _ = TcpStream::connect(server).and_then(|server| join(server, client));
        }
    })
}

fn join(tcp: TcpStream, unix: UnixStream) -> io::Result<()> {
    pass_on(tcp.try_clone()?, unix.try_clone()?)?;
    pass_on(unix, tcp)
}

fn pass_on(mut from: impl Read + Send + 'static, mut to: impl Write + AsFd + Send + 'static) -> io::Result<()> {
    process::detach(move || {
        let _ = io::copy(&mut from, &mut to);
        let _ = shutdown(&to, Shutdown::Write);
    })
}
