//! The `rpc` check, which runs the probe through each of the user's workers, and then across them all.

use std::io::{self, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::time::Duration;

use super::devices::{self, Device};
use super::probe::Probe;
use super::runner::Runner;
use crate::checks::{Check, Name};
use crate::domain::facts::Facts;
use crate::error::Cause;

const HELLO: u8 = 14;
const PATIENCE: Duration = Duration::from_secs(5);

/// Returns one result for each worker, and one for all of them together.
pub fn check(runner: &Runner, facts: &Facts, workers: &[String]) -> io::Result<Vec<Check>> {
    let probe = Probe::new(runner, facts)?;
    let mut checks = Vec::new();
    for worker in workers {
        checks.push(check_one(runner, facts, &probe, worker)?);
    }
    if workers.len() > 1 && !checks.iter().any(|check| check.blocks()) {
        checks.push(check_together(runner, &probe, workers)?);
    }
    Ok(checks)
}

fn check_one(runner: &Runner, facts: &Facts, probe: &Probe, worker: &String) -> io::Result<Check> {
    let version = match greet(worker) {
        Ok(version) => version,
        Err(check) => return Ok(*check),
    };
    if !facts.provides(&"rpc".into()) {
        return Ok(Check::failed(Name::Rpc, Cause::MISSING_FEATURE, "this build has no RPC backend"));
    }
    Ok(match prove(runner, probe, std::slice::from_ref(worker))? {
        None => Check::ok(Name::Rpc, format!("{worker} (protocol {version}) gives the right answer")),
        Some(check) => Check { detail: format!("{worker} (protocol {version}): {}", check.detail).into(), ..check },
    })
}

fn check_together(runner: &Runner, probe: &Probe, workers: &[String]) -> io::Result<Check> {
    let Some(check) = prove(runner, probe, workers)? else {
        return Ok(Check::ok(Name::Rpc, format!("all {} workers together give the right answer", workers.len())));
    };
    // The client's log does not say which worker went away.
    if let Some(gone) = workers.iter().find(|worker| greet(worker).is_err()) {
        let detail = format!("{gone} stopped answering during the run across all workers");
        return Ok(Check::failed(Name::Rpc, Cause::RPC_PEER_CRASHED, detail));
    }
    Ok(Check { detail: format!("across all workers: {}", check.detail).into(), ..check })
}

/// Returns `None` if the probe is right on each device of a single worker, or across all the devices of several.
fn prove(runner: &Runner, probe: &Probe, workers: &[String]) -> io::Result<Option<Check>> {
    let flags = ["--rpc", &workers.join(",")];
    let listing = runner.run(&[flags[0], flags[1], "--list-devices"])?;
    let devices = devices::parse(&listing.stdout, "RPC");
    let mut verdict = None;
    if devices.is_empty() {
        verdict = Some(Check::failed(Name::Rpc, Cause::RPC_PEER_CRASHED, "this build gets no device from it"));
    }
    let groups: Vec<&[Device]> = if workers.len() == 1 { devices.chunks(1).collect() } else { vec![&devices] };
    for group in groups {
        if verdict.is_none() {
            verdict = probe.attempt(Name::Rpc, group, &flags)?;
        }
    }
    Ok(verdict.map(|check| match workers {
        [only] if greet(only).is_err() => {
            Check::failed(Name::Rpc, Cause::RPC_PEER_CRASHED, "it stopped answering during the run")
        }
        // The worker answers gfxup's greeting but not this build's, and the greeting changed with protocol 4.
        [_] if devices.is_empty() => check.because(Cause::RPC_VERSION_MISMATCH),
        _ => check,
    }))
}

/// Returns the worker's protocol version. A greeting of the wrong generation just closes the connection, so both are
/// tried.
fn greet(worker: &str) -> Result<String, Box<Check>> {
    for capability_bytes in [24u8, 0] {
        let mut stream = connect(worker).map_err(|error| out_of_reach(worker, &format!("is unreachable: {error}")))?;
        let greeting =
            [&[HELLO][..], &u64::from(capability_bytes).to_le_bytes(), &vec![0; capability_bytes.into()]].concat();
        let mut answer = [0; 11];
        match stream.write_all(&greeting).and_then(|()| stream.read_exact(&mut answer)) {
            Ok(()) if answer[1..8] == [0; 7] => {
                // Closing with bytes unread would reset the connection.
                let _ = stream.read_exact(&mut vec![0; usize::from(answer[0]).saturating_sub(3)]);
                return Ok(format!("{}.{}.{}", answer[8], answer[9], answer[10]));
            }
            Err(error) if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::TimedOut) => {
                let why = "accepts connections but does not answer: it is stopped, or busy with another client";
                return Err(out_of_reach(worker, why));
            }
            _ => {}
        }
    }
    Err(Box::new(Check::failed(
        Name::Rpc,
        Cause::RPC_VERSION_MISMATCH,
        format!("{worker} speaks no known version of llama.cpp's RPC protocol"),
    )))
}

fn connect(worker: &str) -> io::Result<TcpStream> {
    let mut last = io::Error::other("its name has no address");
    for address in worker.to_socket_addrs()? {
        match TcpStream::connect_timeout(&address, PATIENCE) {
            Ok(stream) => return stream.set_read_timeout(Some(PATIENCE)).map(|()| stream),
            Err(error) => last = error,
        }
    }
    Err(last)
}

fn out_of_reach(worker: &str, why: &str) -> Box<Check> {
    Box::new(Check::failed(Name::Rpc, Cause::RPC_UNREACHABLE, format!("{worker} {why}")))
}
