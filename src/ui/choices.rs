//! The user's choices, as the flags of `install` that make them.

use crate::domain::choices::{Choices, SourceChoice};
use crate::domain::proof::Proof;
use crate::publisher::Tag;
use crate::text;

/// Each of these flags can be given several times, so another value does not take the place of one.
const ADDING: [&str; 2] = ["--require", "--cmake-arg"];

/// Each is a flag, with its value if it has one.
pub fn flags(choices: &Choices) -> Vec<String> {
    pairs(choices).iter().map(spell).collect()
}

/// What `before` asked for, and `after` neither repeats nor replaces.
pub fn dropped(before: &Choices, after: &Choices) -> Vec<String> {
    let kept = pairs(after);
    let is_kept = |old: &Pair| kept.iter().any(|new| new.0 == old.0 && (new.1 == old.1 || !ADDING.contains(&old.0)));
    pairs(before).iter().filter(|old| !is_kept(old)).map(spell).collect()
}

/// `None` if nothing is dropped.
pub fn loss(before: Option<&Choices>, after: Option<&Choices>) -> Option<String> {
    let lost = Some(dropped(before?, after?)).filter(|lost| !lost.is_empty())?;
    Some(format!("no longer in force: `{}`; give `gfxup install` every choice that you want to keep", lost.join(" ")))
}

pub fn rolled_back(left: &Tag) -> String {
    format!("`gfxup update` leaves out {left} and all before it, until `gfxup pin --off`")
}

type Pair = (&'static str, Option<String>);

fn spell((flag, value): &Pair) -> String {
    value.as_ref().map_or((*flag).into(), |value| format!("{flag} {}", text::shell_word(value)))
}

fn pairs(choices: &Choices) -> Vec<Pair> {
    let list = |items: String| Some(items).filter(|items| !items.is_empty());
    let single = [
        ("--backend", choices.backend.map(|backend| backend.to_string())),
        ("--from", choices.publisher().map(String::from).or(choices.adopted().and(choices.own_files()))),
        ("--image", choices.image().map(ToString::to_string)),
        ("--tag", choices.tag.clone().map(|tag| tag.to_string())),
        ("--gpu", list(text::join(&choices.gpus, ","))),
        ("--gfx", list(text::join(&choices.gfx, ","))),
        ("--proof", (choices.proof != Proof::Inference).then(|| choices.proof.to_string())),
        ("--source", choices.own_source()),
        ("--jobs", choices.jobs.map(|jobs| jobs.to_string())),
        ("--mirror", choices.mirror.clone()),
    ];
    let mut pairs: Vec<Pair> = single.into_iter().filter(|(_, value)| value.is_some()).collect();
    pairs.extend(choices.require.iter().map(|wanted| ("--require", Some(wanted.clone()))));
    pairs.extend(choices.cmake_args.iter().map(|flag| ("--cmake-arg", Some(flag.clone()))));
    pairs.extend((choices.source == SourceChoice::Release).then_some(("--source", None)));
    pairs.extend((choices.source == SourceChoice::Never).then_some(("--no-source", None)));
    let lock_file = choices.lock_file.as_ref().map(|file| file.display().to_string());
    pairs.extend(choices.locked.as_ref().map(|_| ("--locked", lock_file)));
    pairs
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::gfx::Backend;

    #[test]
    fn a_choice_that_is_replaced_is_not_dropped_and_a_requirement_is_never_replaced() {
        let choices = |backend, wanted: &str| Choices { backend, require: vec![wanted.into()], ..Choices::default() };
        let before = choices(Some(Backend::Rocm), "mtp");
        assert_eq!(dropped(&before, &choices(Some(Backend::Vulkan), "rpc")), ["--require mtp"]);
        assert_eq!(dropped(&before, &choices(None, "mtp")), ["--backend rocm"]);
    }
}
