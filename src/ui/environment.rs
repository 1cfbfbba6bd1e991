//! The launch environment, quoted for whoever reads it.

use crate::environment::Environment;
use crate::error::{Error, Result};
use crate::text::shell_word;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// Lines for `eval` in a POSIX shell
    #[value(alias = "sh", alias = "bash", alias = "zsh")]
    Shell,
    /// Lines for the [Service] section of a unit
    Systemd,
    /// A file for `docker run --env-file`
    Docker,
}

pub fn render(environment: &Environment, format: Format) -> Result<String> {
    let line = |(name, value): (&&str, &Option<String>)| {
        Ok(match (format, value) {
            (Format::Shell, Some(value)) => format!("export {name}={}\n", shell_word(value)),
            (Format::Shell, None) => format!("unset {name}\n"),
            (Format::Systemd, Some(value)) => {
                format!("Environment=\"{name}={}\"\n", value.chars().map(for_systemd).collect::<String>())
            }
            (Format::Systemd, None) => format!("UnsetEnvironment={name}\n"),
            (Format::Docker, Some(value)) if value.contains(['\n', '\r']) => {
                return Err(Error::usage(format!(
                    "`{name}` holds a line break, which Docker's env files cannot express"
                )));
            }
            // Docker takes the rest of the line as it is, quotes included.
            (Format::Docker, Some(value)) => format!("{name}={value}\n"),
            (Format::Docker, None) => String::new(),
        })
    };
    environment.changes.iter().map(line).collect()
}

fn for_systemd(c: char) -> String {
    match c {
        '%' => "%%".into(),
        '"' | '\\' => format!("\\{c}"),
        _ if c.is_ascii_control() => format!("\\x{:02x}", c as u8),
        _ => c.into(),
    }
}
