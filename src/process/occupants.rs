//! Other processes, as far as this user may look at them.

use std::fmt;
use std::path::Path;

use crate::folder::names;
use crate::text;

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

fn occupants(processes: &Path, is_wanted: impl Fn(&Path) -> bool) -> Vec<Occupant> {
    let occupant = |number: &String| {
        let (pid, entry) = (number.parse().ok()?, processes.join(number));
        let name =
            || std::fs::read(entry.join("comm")).map_or("a program".into(), |name| text::excerpt(&text::decode(&name)));
        (pid != std::process::id() && is_wanted(&entry)).then(|| Occupant { pid, name: name() })
    };
    names(processes).iter().filter_map(occupant).collect()
}
