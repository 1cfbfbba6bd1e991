//! `profile list` and `profile remove`.

use super::{Answer, App};
use crate::error::{Error, Hint, Result};
use crate::label::Label;
use crate::store::Store;
use crate::ui::json::builds::Build;
use crate::ui::json::store::{Profile, Profiles, Removed};
use crate::ui::{Page, builds, json};

pub fn list(app: &App) -> Result<Answer> {
    let store = app.store()?;
    let mut rows = Vec::new();
    let mut cells = Vec::new();
    for profile in store.profiles() {
        let active = profile.active_if_any()?;
        let is_selected = profile.profile() == store.profile();
        let pin = profile.choices()?.and_then(|choices| choices.pin());
        let title = active.as_ref().map_or("no build".into(), builds::full_title);
        cells.push(vec![
            if is_selected { "*" } else { "" }.into(),
            profile.profile().into(),
            pin.as_ref().map_or(title.clone(), |pin| format!("{title}, pinned to {pin}")),
        ]);
        rows.push(Profile {
            name: profile.profile().into(),
            selected: is_selected,
            build: active.map(|active| Build::kept(&profile, &active)),
            pin,
            launchers: json::path(profile.launchers()),
        });
    }
    Ok(Answer::new(Page::new().table(cells).finish(), Profiles { profiles: rows }))
}

pub fn remove(app: &App, name: &Label) -> Result<Answer> {
    let store = Store::locate()?.with_profile(name);
    if store.is_default() {
        return Err(Error::usage("the profile `default` cannot be removed")
            .hint("`gfxup prune --keep 1` removes its old builds, and `gfxup self uninstall` everything"));
    }
    if !store.has_profile() {
        return Err(Error::usage(format!("there is no profile `{name}`")).hint(Hint::ListProfiles));
    }
    let pruned = store.remove_profile(&store.lock(&app.ui)?)?;
    let mut page = Page::new();
    page.line(format!("removed the profile {name}"));
    pruned.in_use.iter().for_each(|id| _ = page.line(format!("build {id} is running, and is left for `gfxup prune`")));
    Ok(Answer::new(page.finish(), Removed { changed: true, removed: pruned.removed, in_use: pruned.in_use }))
}
