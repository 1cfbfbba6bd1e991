//! A row of `list`.

use super::builds;
use super::json::builds::Build;
use super::json::store::KeptBuild;
use super::page::word;
use crate::domain::build::Record;
use crate::store::Store;
use crate::text;

pub struct Kept {
    record: Record,
    is_active: bool,
    date: Option<String>,
    size: Option<u64>,
    profiles: Vec<String>,
    active_in: Vec<String>,
}

impl Kept {
    /// `keepers` are the profiles that keep the build.
    pub fn new(store: &Store, record: Record, keepers: &[Store]) -> Self {
        let id = &record.build.id;
        Self {
            is_active: store.is_active(id),
            date: store
                .date(id)
                .filter(|time| *time > std::time::UNIX_EPOCH)
                .map(|time| humantime::format_rfc3339_seconds(time).to_string()),
            size: store.inventory(id).ok().flatten().map(|files| files.size()),
            profiles: keepers.iter().map(|keeper| keeper.profile().into()).collect(),
            active_in: keepers
                .iter()
                .filter(|profile| profile.is_active(id))
                .map(|keeper| keeper.profile().into())
                .collect(),
            record,
        }
    }

    pub fn cells(&self) -> Vec<String> {
        let Record { build, plan, proof, failure, flaws, choices, .. } = &self.record;
        let profiles = self
            .profiles
            .iter()
            .map(|name| if self.active_in.contains(name) { name.clone() } else { format!("({name})") });
        let flaws = flaws.as_ref().filter(|flaws| !flaws.is_empty());
        let remarks = [
            Some(format!("{}, {}, proof: {}", build.publisher, plan.ordering, word(proof))),
            choices.pin().map(|pin| format!("pinned to {pin}")),
            flaws.map(|flaws| format!("flaws: {}", text::list(flaws.iter().map(|flaw| &flaw.case)))),
            failure.as_ref().map(|_| "failing here".into()),
        ];
        vec![
            if self.is_active { "active" } else { "kept" }.into(),
            build.id.clone(),
            builds::day(self.date.as_deref()),
            self.size.map(text::size).unwrap_or_default(),
            text::first_few(&profiles.collect::<Vec<_>>(), " "),
            text::list(remarks.iter().flatten()),
        ]
    }

    pub fn json(self, store: &Store) -> KeptBuild {
        let Self { record, is_active: active, date, size, profiles, active_in } = self;
        KeptBuild {
            build: Build::kept(store, &record),
            active,
            date,
            size,
            profiles,
            active_in,
            pin: record.choices.pin(),
        }
    }
}
