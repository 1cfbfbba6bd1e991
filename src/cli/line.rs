//! Reads a `llama-server` line that the user typed or pasted.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

use crate::error::{Error, Hint, Result};
use crate::label::Label;
use crate::llama::{CommandLine, Line, Pasted};
use crate::manifests::flags::FLAGS;
use crate::store::Store;
use crate::{text, ui};

pub struct Typed {
    pub line: Line,
    /// The profile that a `+NAME` in it names.
    profile: Option<Label>,
    /// The arguments and the variables as they were given, with their secrets.
    pub command: CommandLine,
}

impl Typed {
    /// The profile that the line is for.
    pub fn store(&self, store: Store) -> Result<Store> {
        match self.profile.as_ref().map(|name| store.with_profile(name)) {
            Some(named) if !store.is_default() && named.profile() != store.profile() => Err(Error::usage(format!(
                "the line is for the profile `{}`, and `--profile` names another",
                named.profile()
            ))),
            Some(named) if !named.has_profile() => {
                Err(Error::usage(format!("there is no profile `{}`", named.profile())).hint(Hint::ListProfiles))
            }
            named => Ok(named.unwrap_or(store)),
        }
    }
}

/// Reads a line that a launcher could start. It gets this shell's variables and working folder, as it would from one.
pub fn read(words: &[OsString]) -> Result<Typed> {
    let pasted = Pasted::parse(&self::words(words)?);
    let folder = std::env::current_dir()?;
    if let Some(run) = &pasted.container {
        let install = format!("gfxup install --image {}", text::shell_word(&run.image));
        let outside = pasted.on_this_machine();
        let same = ui::workloads::command(&Line::new(&outside.arguments, &outside.variables, &folder));
        return Err(Error::usage("this line starts a container of your own, which cannot be used here")
            .hint(format!("`{same}` serves the same through gfxup; give that line instead"))
            .hint(format!(
                "or run `{install}`, and give `gfxup workload add` the line or `gfxup service add` its unit"
            )));
    }
    let variables: BTreeMap<_, _> = crate::process::own_variables().into_iter().chain(pasted.variables).collect();
    let wrong = |why| Error::usage(format!("the `+` names no profile: {why}")).hint(Hint::ListProfiles);
    let profile = pasted.profile.map(|name| name.parse().map_err(wrong)).transpose()?;
    let line = Line::new(&pasted.arguments, &variables, &folder);
    require_model(&line)?;
    Ok(Typed { line, profile, command: CommandLine { arguments: pasted.arguments, variables } })
}

/// Also takes a `docker run` or `podman run` line, if the profile's build is an image.
pub fn read_workload(store: Store, words: &[OsString]) -> Result<(Store, Line)> {
    let has_image = store.active().is_ok_and(|active| active.build.image.is_some());
    if has_image && let Some(line) = Pasted::parse(&self::words(words)?).container_line() {
        require_model(&line)?;
        return Ok((store, line));
    }
    let typed = read(words)?;
    Ok((typed.store(store)?, typed.line))
}

pub fn words(arguments: &[OsString]) -> Result<Vec<String>> {
    let words = arguments.iter().map(|word| word.to_str().map(String::from)).collect::<Option<_>>();
    words.ok_or_else(|| Error::usage("an argument is not UTF-8, and cannot be stored"))
}

/// The absolute path of the program that `--check` names.
pub fn check_program(program: &OsStr) -> Result<PathBuf> {
    let Ok(found) = which::which(program) else {
        let message = format!("`{}` is not a program that can be run", text::excerpt(&program.to_string_lossy()));
        return Err(Error::usage(message).hint("give `--check` one executable file, with no arguments"));
    };
    Ok(std::path::absolute(found)?)
}

pub fn require_model(line: &Line) -> Result<()> {
    let settings = line.settings();
    match settings.model_file() {
        Some(model) if !model.is_file() && !settings.has_any(&FLAGS.remote_models) => {
            Err(Error::usage(format!("the model `{}` is not there", text::excerpt(&model.to_string_lossy())))
                .hint(Hint::CheckPath))
        }
        _ if settings.served().is_none() => Err(Error::usage("these arguments name no model").hint(Hint::NameModel)),
        _ => Ok(()),
    }
}
