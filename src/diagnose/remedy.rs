//! A remedy in the flags of the build that failed.

use crate::manifests::failures::{FAILURES, Renamed};
use crate::text;

/// What is known of that build.
#[derive(Default)]
pub struct Dialect {
    pub number: Option<u64>,
    /// The long flags of its `--help`.
    pub flags: Vec<String>,
}

impl Dialect {
    /// Fills in each `{--flag}`.
    pub fn spell(&self, remedy: &str) -> String {
        FAILURES.renamed.iter().fold(remedy.into(), |remedy, renamed| {
            remedy.replace(&format!("{{{}}}", renamed.old[0]), &self.spelling(renamed))
        })
    }

    /// For the flag that `line` refuses, if more can be said than that it is unknown.
    pub fn correction(&self, line: &str) -> Option<String> {
        let line = line.to_lowercase();
        if let Some((_, named)) = line.split_once("environment variable") {
            let variable = named.split([' ', '\'', ':']).find(|word| !word.is_empty())?.to_uppercase();
            return Some(format!(
                "give the variable `{variable}` a value that this build's `--help` lists, or unset it"
            ));
        }
        let (_, named) = line.split_once("argument")?;
        let flag = named.split([' ', '\'', ':', '=', ',']).find(|word| word.starts_with('-'))?;
        let is_unknown = !line.contains("while handling");
        match FAILURES.renamed.iter().find(|renamed| renamed.old.iter().any(|old| old == flag)) {
            Some(renamed) => Some(format!("write `{}` in place of `{flag}`, or remove it", renamed.new)),
            None if !is_unknown => {
                Some(format!("give `{flag}` a value that this build's `--help` lists, or remove it"))
            }
            None => {
                let old = FAILURES
                    .renamed
                    .iter()
                    .filter(|renamed| renamed.new.split(' ').next() == Some(flag))
                    .map(|renamed| format!("`{}`", renamed.old[0]));
                let older = Some(text::list(old))
                    .filter(|old| !old.is_empty())
                    .map(|old| format!("this build is older than `{flag}`: use {old}, or a newer build"));
                let nearest = self
                    .flags
                    .iter()
                    .map(|known| (strsim::damerau_levenshtein(flag, known), known))
                    .min()
                    .filter(|(edits, _)| (1..=2).contains(edits));
                older.or(nearest.map(|(_, known)| format!("write `{known}` in place of `{flag}`")))
            }
        }
    }

    fn spelling(&self, Renamed { old, new, gone_in }: &Renamed) -> String {
        let by_help =
            (!self.flags.is_empty()).then(|| self.flags.iter().any(|flag| new.starts_with(&format!("{flag} "))));
        match by_help.or(self.number.zip(*gone_in).map(|(number, gone_in)| number >= gone_in)) {
            Some(true) => format!("`{new}`"),
            Some(false) => format!("`{}`", old[0]),
            None => format!("`{new}` (`{}` on older builds)", old[0]),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_remedy_has_the_flag_that_the_build_has() {
        let spelt = |number, flags: &[&str]| {
            Dialect { number, flags: flags.iter().map(|flag| (*flag).into()).collect() }.spell("{--no-mmap}")
        };
        assert_eq!(
            [spelt(Some(10874), &[]), spelt(Some(10875), &[]), spelt(Some(10874), &["--load-mode"])],
            ["`--no-mmap`", "`--load-mode none`", "`--load-mode none`"]
        );
        assert_eq!(spelt(None, &[]), "`--load-mode none` (`--no-mmap` on older builds)");
    }

    #[test]
    fn a_refused_flag_gets_its_own_correction() {
        let dialect = Dialect { number: None, flags: vec!["--ctx-size".into()] };
        for (flag, expected) in [
            ("--ctx-sise", Some("--ctx-size")),
            ("--mlock", Some("mmap+mlock")),
            ("--load-mode", Some("--no-mmap")),
            ("--nonsense", None),
        ] {
            let found = dialect.correction(&format!("error: invalid argument: {flag}"));
            assert!(
                found
                    .as_ref()
                    .zip(expected)
                    .map_or(found.is_none() && expected.is_none(), |(found, word)| found.contains(word)),
                "{found:?}"
            );
        }
    }
}
