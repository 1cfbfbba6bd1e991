//! A command as people paste it: with variables, the program's name or a container around the server's own flags.

use std::collections::BTreeMap;
use std::path::Path;

/// Docker's options that take no value, besides clusters of its one-letter switches.
const DOCKER_SWITCHES: [&str; 7] =
    ["--rm", "--privileged", "--init", "--detach", "--interactive", "--tty", "--read-only"];

#[derive(Debug, Default, PartialEq)]
pub struct Pasted {
    pub variables: BTreeMap<String, String>,
    /// From `+NAME`.
    pub profile: Option<String>,
    pub arguments: Vec<String>,
    /// Whether it started a container. The other fields then say the same for this machine.
    pub is_container: bool,
}

impl Pasted {
    pub fn parse(words: &[String]) -> Self {
        let mut pasted = Self::default();
        for (place, word) in words.iter().enumerate() {
            let program = Path::new(word).file_name().unwrap_or_default().to_string_lossy();
            match (assignment(word), &*program) {
                (Some((name, value)), _) => _ = pasted.variables.insert(name, value),
                (_, "docker" | "podman" | "nerdctl") => return from_container(&words[place + 1..]),
                _ if word.starts_with('+') => pasted.profile = Some(word[1..].into()),
                (_, "env" | "exec" | "nohup" | "sudo" | "llama-server" | "llama" | "serve" | "server") => {}
                _ => return Self { arguments: words[place..].into(), ..pasted },
            }
        }
        pasted
    }
}

fn assignment(word: &str) -> Option<(String, String)> {
    let (name, value) = word.split_once('=')?;
    let is_name = !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    is_name.then(|| (name.into(), value.into()))
}

/// `words` follow `docker`. Paths in a mounted folder and the published port become this machine's.
fn from_container(words: &[String]) -> Pasted {
    let (mut mounts, mut variables, mut port) = (Vec::new(), BTreeMap::new(), None);
    let mut words = words.iter().skip_while(|word| !word.starts_with('-') && !word.contains(['/', ':']));
    // The first word that is no option is the image.
    while let Some(option) = words.next().filter(|word| word.starts_with('-')) {
        let is_switch = DOCKER_SWITCHES.contains(&option.as_str()) || option[1..].chars().all(|c| "dit".contains(c));
        let (option, value) = match option.split_once('=') {
            Some(attached) => attached,
            None if is_switch => continue,
            None => (option.as_str(), words.next().map_or("", String::as_str)),
        };
        match (option, &value.split(':').collect::<Vec<_>>()[..]) {
            ("-v" | "--volume", [outside, inside, ..]) => mounts.push((*outside, *inside)),
            ("-p" | "--publish", [.., outside, _]) => port = Some(outside.to_string()),
            ("-e" | "--env", _) => variables.extend(assignment(value)),
            _ => {}
        }
    }
    let outside = |word: &String| {
        let moved = |(outside, inside): &(&str, &str)| {
            Some(Path::new(outside).join(Path::new(word).strip_prefix(inside).ok()?))
        };
        mounts.iter().find_map(moved).map_or(word.clone(), |path| path.to_string_lossy().into())
    };
    let mut arguments: Vec<_> =
        words.skip_while(|word| !word.starts_with('-') || *word == "--server").map(outside).collect();
    if let Some(port) = port {
        let own = arguments.iter().position(|word| word == "--port").unwrap_or(arguments.len());
        arguments.splice(own..(own + 2).min(arguments.len()), ["--port".into(), port]);
    }
    let variables = variables.iter().map(|(name, value)| (name.clone(), outside(value))).collect();
    Pasted { variables, profile: None, arguments, is_container: true }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parsed(line: &str) -> String {
        let pasted = Pasted::parse(&line.split(' ').map(String::from).collect::<Vec<_>>());
        format!("{:?} {:?} {} {}", pasted.variables, pasted.profile, pasted.arguments.join(" "), pasted.is_container)
    }

    #[test]
    fn what_stands_around_the_flags_is_understood() {
        assert_eq!(parsed("env A=1 /bin/llama-server +vk -m B=2"), r#"{"A": "1"} Some("vk") -m B=2 false"#);
        assert_eq!(parsed("llama serve -c 8"), "{} None -c 8 false");
        assert_eq!(
            parsed(
                "sudo docker run --rm -it --device=/dev/kfd -v /srv:/m:ro -p 81:80 -e A=/m/x a/b:c -m /m/a --port 80"
            ),
            r#"{"A": "/srv/x"} None -m /srv/a --port 81 true"#
        );
    }
}
