//! Whatever is published, breaks or is typed, in whatever order.

use proptest::prelude::*;
use proptest::sample::{Index, select};

use super::paper::Health;
use super::world::World;
use crate::gfx::Backend;
use crate::publisher::Kind;
use crate::seeded;

#[derive(Clone, Debug)]
enum Event {
    /// Of its ROCm, Vulkan and CPU builds.
    Release([Health; 3]),
    /// The host changes so that a published build breaks, or works again.
    Change(Index, Health),
    Conditions {
        is_offline: bool,
        is_bad_night: bool,
    },
    Install,
    Update,
    Rollback,
}

fn event() -> impl Strategy<Value = Event> {
    let health =
        || select(vec![Health::Sound, Health::Sound, Health::Sound, Health::LacksMtp, Health::Crashes, Health::Hangs]);
    let rarely = || prop::bool::weighted(0.25);
    prop_oneof![
        3 => [health(), health(), health()].prop_map(Event::Release),
        2 => (any::<Index>(), select(vec![Health::Sound, Health::Crashes, Health::Hangs])).prop_map(|(which, health)| Event::Change(which, health)),
        1 => (rarely(), rarely()).prop_map(|(is_offline, is_bad_night)| Event::Conditions { is_offline, is_bad_night }),
        1 => Just(Event::Install),
        4 => Just(Event::Update),
        1 => Just(Event::Rollback),
    ]
}

fn works(world: &mut World, id: &str) -> bool {
    [Health::Sound, Health::LacksMtp].contains(&world.release(id).1)
}

proptest! {
    #![proptest_config(seeded::cases(400))]

    #[test]
    fn no_backend_is_lowered_without_a_rejection_and_no_working_build_is_lost(events in prop::collection::vec(event(), 1..40)) {
        let mut world = World::default();
        for (number, event) in (1..).zip(events) {
            let before = world.kept.clone();
            match &event {
                Event::Release(healths) => {
                    let kinds = [Backend::Rocm, Backend::Vulkan, Backend::Cpu].map(Kind::Prebuilt);
                    kinds.into_iter().zip(healths).for_each(|(kind, health)| world.publish(number, kind, *health));
                }
                Event::Change(which, health) if !world.published.is_empty() => {
                    let changed = &mut which.get_mut(&mut world.published).1;
                    *changed = if *changed == Health::LacksMtp { *changed } else { *health };
                }
                Event::Change(..) => {}
                Event::Conditions { is_offline, is_bad_night } => (world.is_offline, world.is_bad_night) = (*is_offline, *is_bad_night),
                Event::Install => world.install(),
                Event::Update if !before.is_empty() => world.update(),
                Event::Update => {}
                Event::Rollback => world.rollback(),
            }
            prop_assert!(world.kept.iter().all(|record| record.plan.backend != Backend::Cpu));
            let (Some(old), Event::Install | Event::Update) = (before.first(), &event) else { continue };
            let old_id = &old.build.id;
            let new = world.kept[0].clone();
            let worked = works(&mut world, old_id);
            let is_kept = world.kept.iter().any(|kept| kept.build.id == *old_id);
            if world.is_bad_night {
                prop_assert_eq!(&world.kept, &before);
            }
            if new.plan.backend < old.plan.backend {
                prop_assert!(!worked && world.steps.borrow().contains(&format!("try {old_id}")) && is_kept, "{:?}", world.steps);
            }
            if worked || world.active() != Some(old_id) {
                prop_assert!(works(&mut world, &new.build.id), "{:?}", world.steps);
            }
            if worked {
                prop_assert!(is_kept, "{:?}", world.steps);
                prop_assert!(matches!(event, Event::Install) || new.facts.losses(&old.facts).is_empty());
            }
            let has_rocm = |kept: &[crate::domain::build::Record]| kept.iter().any(|record| record.plan.backend == Backend::Rocm);
            prop_assert!(has_rocm(&world.kept) || !has_rocm(&before) || world.stepped_back.is_some());
        }
    }
}
