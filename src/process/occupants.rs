//! Other processes, as far as this user may look at them.

use std::fmt;
use std::path::Path;

use crate::folder::names;
use crate::text;

#[derive(Clone)]
pub struct Occupant {
    pub pid: u32,
    name: String,
}

impl fmt::Display for Occupant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (process {})", self.name, self.pid)
    }
}

/// Those that have a file below `folder` loaded.
pub fn mapping(folder: &Path) -> Vec<Occupant> {
    let inside = format!("{}/", folder.display());
    occupants("/proc".as_ref(), |entry| {
        std::fs::read(entry.join("maps")).is_ok_and(|maps| String::from_utf8_lossy(&maps).contains(&inside))
    })
}

/// Those that the compute driver lists as `known`, and model servers with any GPU open. A desktop has one open too.
pub fn computing(processes: &Path, known: &[String]) -> Vec<Occupant> {
    let has_gpu_open = |entry: &Path| {
        let mut files =
            entry.join("fd").read_dir().into_iter().flatten().flatten().filter_map(|file| file.path().read_link().ok());
        files.any(|file| {
            ["/dev/kfd", "/dev/dri/", "/dev/nvidia"].iter().any(|device| file.to_string_lossy().starts_with(device))
        })
    };
    let is_server = |entry: &Path| std::fs::read_to_string(entry.join("comm")).is_ok_and(|name| name.contains("llama"));
    occupants(processes, |entry| {
        known.iter().any(|pid| entry.ends_with(pid)) || (is_server(entry) && has_gpu_open(entry))
    })
}

fn occupants(processes: &Path, is_wanted: impl Fn(&Path) -> bool) -> Vec<Occupant> {
    let occupant = |number: &String| {
        let pid = number.parse().ok()?;
        let entry = processes.join(number);
        let name =
            || std::fs::read(entry.join("comm")).map_or("a program".into(), |name| text::excerpt(&text::decode(&name)));
        (pid != std::process::id() && is_wanted(&entry)).then(|| Occupant { pid, name: name() })
    };
    names(processes).iter().filter_map(occupant).collect()
}
