//! A command as people paste it: with variables, the program's name or a container around the server's own flags.

use std::collections::BTreeMap;
use std::path::Path;

use super::line::Line;
use crate::container::PastedRun;

#[derive(Debug, Default, PartialEq)]
pub struct Pasted {
    pub variables: BTreeMap<String, String>,
    /// The profile that a `+NAME` names.
    pub profile: Option<String>,
    pub arguments: Vec<String>,
    /// The container that the command starts. The arguments and the variables are then those inside it.
    pub container: Option<PastedRun>,
}

impl Pasted {
    pub fn parse(words: &[String]) -> Self {
        let mut pasted = Self::default();
        for (place, word) in words.iter().enumerate() {
            let program = Path::new(word).file_name().unwrap_or_default().to_string_lossy();
            match (assignment(word), &*program) {
                (Some((name, value)), _) => _ = pasted.variables.insert(name, value),
                (_, "docker" | "podman" | "nerdctl") => return pasted.in_container(&words[place + 1..]),
                _ if word.starts_with('+') => pasted.profile = Some(word[1..].into()),
                (_, "env" | "exec" | "nohup" | "sudo" | "llama-server" | "llama" | "serve" | "server") => {}
                _ => return Self { arguments: words[place..].into(), ..pasted },
            }
        }
        pasted
    }

    /// `words` follow the engine's name.
    fn in_container(mut self, words: &[String]) -> Self {
        let mut run = PastedRun::parse(words, &std::env::current_dir().unwrap_or_default());
        run.read_variable_files();
        let mut variables = BTreeMap::new();
        for (name, value) in run.variables.clone() {
            let of_shell = self.variables.remove(&name).or(std::env::var(&name).ok());
            if let Some(value) = value.or(of_shell) {
                variables.insert(name, value);
            }
        }
        let inside = server_command(&run.command);
        variables.extend(inside.variables);
        Self { variables, profile: None, arguments: inside.arguments, container: Some(run) }
    }

    /// The line that runs in the container, if the command starts one.
    pub fn container_line(&self) -> Option<Line> {
        let run = self.container.as_ref()?;
        let folder = run.folder.as_deref().unwrap_or(Path::new("/"));
        Some(Line::in_container(&self.arguments, &self.variables, folder, run.sandbox.clone()))
    }

    /// The same server without its container. Paths in a mounted folder and the published port become this machine's.
    #[must_use]
    pub fn on_this_machine(mut self) -> Self {
        let Some(run) = self.container.take() else { return self };
        for word in self.arguments.iter_mut().chain(self.variables.values_mut()) {
            if let Some(path) = run.sandbox.host_path(word.as_ref()) {
                *word = path.to_string_lossy().into();
            }
        }
        if let Some(port) = run.port {
            let own = self.arguments.iter().position(|word| word == "--port").unwrap_or(self.arguments.len());
            self.arguments.splice(own..(own + 2).min(self.arguments.len()), ["--port".into(), port]);
        }
        self
    }
}

/// Finds the server's flags in a container's command, which may start with the program, with the word by which an
/// entry script picks it, or with a shell.
fn server_command(command: &[String]) -> Pasted {
    if let [.., flag, script] = command
        && ["-c", "-lc"].contains(&flag.as_str())
        && script.contains(super::SERVER)
    {
        return Pasted::parse(&shlex::split(script).unwrap_or_default());
    }
    let arguments = command.iter().skip_while(|word| !word.starts_with('-') || *word == "--server").cloned().collect();
    Pasted { arguments, ..Pasted::default() }
}

fn assignment(word: &str) -> Option<(String, String)> {
    let (name, value) = word.split_once('=')?;
    let is_name = !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    is_name.then(|| (name.into(), value.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parsed(line: &str) -> String {
        let pasted = Pasted::parse(&shlex::split(line).unwrap()).on_this_machine();
        format!("{:?} {:?} {}", pasted.variables, pasted.profile, pasted.arguments.join(" "))
    }

    #[test]
    fn what_stands_around_the_flags_is_understood() {
        assert_eq!(parsed("env A=1 /bin/llama-server +vk -m B=2"), r#"{"A": "1"} Some("vk") -m B=2"#);
        assert_eq!(parsed("llama serve -c 8"), "{} None -c 8");
        assert_eq!(
            parsed("sudo docker run --rm -it -v /srv:/m:ro -p 81:80 -e A=/m/x a/b:c --server -m /m/a --port 80"),
            r#"{"A": "/srv/x"} None -m /srv/a --port 81"#
        );
        assert_eq!(
            parsed("A=1 podman run -e A a/b sh -c 'B=2 exec llama-server -c 8'"),
            r#"{"A": "1", "B": "2"} None -c 8"#
        );
    }
}
