//! The mounts, devices, user and limits of one of the owner's containers. These types are stored as they are.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

/// The engine's flags that a trial takes over from the owner's container. All others are left out, such as
/// `--privileged`, `--cap-add` and `--publish`.
const KEPT_FLAGS: [&str; 20] = [
    "--device",
    "--group-add",
    "--user",
    "--userns",
    "--uidmap",
    "--gidmap",
    "--subuidname",
    "--subgidname",
    "--memory",
    "--memory-swap",
    "--cpus",
    "--cpuset-cpus",
    "--cpuset-mems",
    "--pids-limit",
    "--shm-size",
    "--ulimit",
    "--cap-drop",
    "--read-only",
    "--tmpfs",
    "--security-opt",
];

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sandbox {
    pub mounts: Vec<Mount>,
    /// The container's devices, groups, user and limits, each as `--flag=value`.
    flags: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mount {
    /// The path on this machine. It is empty for a volume whose folder is not known.
    pub source: PathBuf,
    /// The path in the container.
    pub target: PathBuf,
    /// The name of the engine's volume, if it is one.
    pub volume: Option<String>,
}

impl Mount {
    pub fn at_same_path(path: PathBuf) -> Self {
        Self { source: path.clone(), target: path, volume: None }
    }
}

impl Sandbox {
    /// The sandbox as a program inside it sees it, where every path is what it seems.
    pub fn seen_from_inside() -> Self {
        Self { mounts: vec![Mount::at_same_path("/".into())], flags: Vec::new() }
    }

    /// Takes one of the engine's flags in its long form, if a trial may have it.
    pub(super) fn add(&mut self, flag: &str, value: &str) {
        let word = format!("{flag}={value}");
        if is_kept(&word) && !self.flags.contains(&word) {
            self.flags.push(word);
        }
    }

    /// The flags are checked again here, since they were read from a file.
    pub fn flags(&self) -> impl Iterator<Item = &String> {
        self.flags.iter().filter(|word| is_kept(word))
    }

    pub fn has_flag(&self, flag: &str) -> bool {
        self.flags().any(|word| word.split('=').next() == Some(flag))
    }

    /// Where this user finds a file of the container. Returns `None` for a file of the image itself, and for one in a
    /// volume that only the engine may read.
    pub fn host_path(&self, inside: &Path) -> Option<PathBuf> {
        let holders = self.mounts.iter().filter(|mount| inside.starts_with(&mount.target));
        let mount = holders.max_by_key(|mount| mount.target.components().count())?;
        let path: PathBuf = mount.source.join(inside.strip_prefix(&mount.target).ok()?).components().collect();
        (path.is_absolute() && path.try_exists().is_ok()).then_some(path)
    }
}

fn is_kept(word: &str) -> bool {
    let Some((flag, value)) = word.split_once('=') else { return false };
    match flag {
        // ROCm needs system calls that some seccomp profiles forbid. The other values that are kept only confine.
        "--security-opt" => {
            ["seccomp=unconfined", "seccomp=/", "no-new-privileges"].iter().any(|start| value.starts_with(start))
                || (value.starts_with("apparmor=") && value != "apparmor=unconfined")
        }
        // A path would name a program that runs outside the container.
        "--runtime" => !value.is_empty() && !value.contains('/'),
        _ => KEPT_FLAGS.contains(&flag) && !value.is_empty(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_is_found_through_the_innermost_mount() {
        let mount = |source: &str, target: &str| Mount { source: source.into(), target: target.into(), volume: None };
        let mounts = vec![mount("/srv/all", "/models"), mount("/srv/a.gguf", "/models/a"), mount("", "/cache")];
        let sandbox = Sandbox { mounts, ..Sandbox::default() };
        assert_eq!(sandbox.host_path("/models/b".as_ref()), Some("/srv/all/b".into()));
        assert_eq!(sandbox.host_path("/models/a".as_ref()).unwrap().to_str(), Some("/srv/a.gguf"));
        assert_eq!(sandbox.host_path("/cache/a".as_ref()), None);
        assert_eq!(sandbox.host_path("/models-of-the-image/a".as_ref()), None);
    }

    #[test]
    fn no_flag_that_opens_the_machine_reaches_a_trial() {
        let stored = [
            "--privileged=true",
            "--cap-add=ALL",
            "--security-opt=unmask=ALL",
            "--memory=1g",
            "-p=80:80",
            "--runtime=/bin/sh",
            "--security-opt=apparmor=unconfined",
        ];
        let sandbox = Sandbox { flags: stored.map(String::from).into(), ..Sandbox::default() };
        assert_eq!(Vec::from_iter(sandbox.flags()), ["--memory=1g"]);
    }
}
