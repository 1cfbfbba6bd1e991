//! Fetches one ref of a git repository.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use crate::error::{Error, Hint, Problem, Result};
use crate::process::{Deadline, Supervised};
use crate::text;

/// Checks out `reference`, or the default branch, in `folder`, and returns the commit. Files that have not changed
/// keep their times, so an interrupted build resumes.
pub fn checkout(url: &str, reference: Option<&str>, folder: &Path) -> Result<String> {
    fs_err::create_dir_all(folder)?;
    let git = |arguments: &[&str]| -> Result<String> {
        let mut command = Command::new("git");
        command
            .arg("-C")
            .arg(folder)
            .args(arguments)
            .env("GIT_TERMINAL_PROMPT", "0")
            .env_remove("GIT_DIR")
            .env_remove("GIT_WORK_TREE");
        let output = Supervised::spawn_tree(&mut command)?.wait(Deadline::total(Duration::from_secs(3600)));
        if output.ending.is_success() {
            return Ok(output.stdout.trim().to_owned());
        }
        let said = output
            .stderr
            .lines()
            .find(|line| line.starts_with("fatal"))
            .unwrap_or(&output.stderr)
            .replace(url, "the repository");
        Err(Error::network(Problem::GitFailed { said: text::excerpt(&said) }).hint(Hint::CheckGitRef))
    };
    git(&["init", "--quiet"])?;
    let fetch = |depth: &[&str]| {
        git(&[&["fetch", "--quiet", "--no-tags"], depth, &["--", url, reference.unwrap_or("HEAD")]].concat())
    };
    // A repository that is served as plain files cannot be fetched in part.
    fetch(&["--depth", "1"]).or_else(|error| match &*error.problem {
        Problem::GitFailed { said } if said.contains("dumb http") => fetch(&[]),
        _ => Err(error),
    })?;
    git(&["checkout", "--quiet", "--force", "--detach", "FETCH_HEAD"])?;
    // It holds the address, and so any login.
    fs_err::remove_file(folder.join(".git/FETCH_HEAD"))?;
    git(&["rev-parse", "HEAD"])
}
