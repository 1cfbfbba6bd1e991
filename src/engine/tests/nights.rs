//! A year of nightly updates, with one workload.

use proptest::prelude::*;
use proptest::sample::select;

use super::paper::{self, Health, ServiceProblem};
use super::world::World;
use crate::gfx::Backend;
use crate::publisher::Kind;
use crate::seeded;

const ALLOWED: f64 = 0.85;
/// Each timing is off by up to this share, up or down.
const JITTER: f64 = 0.02;
/// The share by which that can move the ratio of two timings.
const DOUBT: f64 = (1.0 - JITTER) / (1.0 + JITTER);
const WRONG: [Health; 2] = [Health::Garbles, Health::SharesBug];

#[derive(Clone, Debug)]
struct Night {
    /// Its health, and its speed as a share of the release before.
    release: Option<(Health, f64)>,
    /// Whether it spoils the active build's answers.
    host_change: Option<bool>,
    trouble: ServiceProblem,
    killed_after: Option<usize>,
}

fn night() -> impl Strategy<Value = Night> {
    use Health::*;
    let health = prop_oneof![Just(Sound), select(vec![Crashes, Slow, Garbles, SharesBug, DiesOnModel, CutsContext])];
    let trouble = prop_oneof![
        8 => Just(ServiceProblem::None),
        3 => select(vec![ServiceProblem::ModelAway, ServiceProblem::GpuShared, ServiceProblem::Loaded]),
        1 => (0..4usize).prop_map(ServiceProblem::CrashOnce),
        1 => (0..4usize).prop_map(ServiceProblem::SlowOnce),
        1 => (0..4usize).prop_map(ServiceProblem::FastOnce),
    ];
    let release = prop::option::weighted(0.5, (health, select(vec![0.92, 0.92, 1.0, 1.0, 1.3])));
    (release, prop::option::weighted(0.04, any::<bool>()), trouble, prop::option::weighted(0.1, 0..6usize))
        .prop_map(|(release, host_change, trouble, killed_after)| Night { release, host_change, trouble, killed_after })
}

proptest! {
    #![proptest_config(proptest::test_runner::Config { max_shrink_iters: 0, ..seeded::cases(3) })]

    #[test]
    fn the_server_stays_right_and_fast_and_sound_releases_go_in(nights in prop::collection::vec(night(), 365)) {
        let mut world = World::default();
        world.publish(1, Kind::Prebuilt(Backend::Rocm), Health::Sound);
        world.add_workload();
        world.install();
        world.night = paper::Night { jitter: JITTER, ..paper::Night::default() }.into();
        let mut best = 100.0;
        let mut record = 100.0;
        let mut diary = Vec::new();
        let mut switches = 0;
        let mut trend = 100.0;
        for (number, night) in (2u64..).zip(nights) {
            let before = world.active().unwrap().to_owned();
            // Old releases are withdrawn, which keeps the nights quick.
            let is_kept = |name: &String| world.kept.iter().any(|kept| kept.build.id == *name);
            world.published.retain(|(asset, ..)| asset.tag.number() > Some(number.max(12) - 12) || is_kept(&asset.name));
            world.remembered.truncate(24);
            if let Some((health, share)) = night.release {
                trend *= share;
                // A slow release is a sound one that runs at half the speed of its time.
                let (health, speed) = if health == Health::Slow { (Health::Sound, trend / 2.0) } else { (health, trend) };
                world.publish(number, Kind::Prebuilt(Backend::Rocm), health);
                world.published[0].2 = speed;
            }
            if let Some(spoils) = night.host_change {
                world.host_changes += 1;
                world.release(&before).1 = if spoils { Health::Garbles } else { world.release(&before).1 };
            }
            world.next_night(night.trouble);
            world.writes_left = night.killed_after;
            world.update();
            diary.push(format!("{number}: {night:?} {:?}", world.steps.borrow()));
            let active = world.kept[0].clone();
            let story = diary[diary.len().saturating_sub(6)..].join("\n");
            let was_sound = world.release(&before).1 == Health::Sound;
            let is_new = active.build.id != before;
            let (_, health, speed) = world.release(&active.build.id).clone();
            let is_calm = night.trouble == ServiceProblem::None && night.killed_after.is_none();
            assert!(!WRONG.contains(&health) || (!is_new && (!is_calm || active.failure.is_some())), "{story}");
            // A candidate that is lucky in its one pair passes on what was measured.
            if is_new && matches!(night.trouble, ServiceProblem::FastOnce(_)) {
                assert!(!was_sound || speed * 1.5 >= best * ALLOWED * DOUBT, "{speed} after {best}\n{story}");
                best = speed;
            }
            if was_sound {
                assert!(health == Health::Sound && speed >= best * ALLOWED * DOUBT, "{speed} after {best}\n{story}");
                // A build that is about as fast as the reference may or may not take its place.
                best = best.max(speed * DOUBT);
            } else {
                // A repair takes what works, which then sets the standard.
                best = speed;
            }
            // A repair that lost less than the allowance leaves the earlier best standing.
            record = if was_sound || speed >= record * ALLOWED { speed.max(record) } else { speed };
            let (newest, newest_health, newest_speed) = &world.published[0];
            if is_calm && was_sound && *newest_health == Health::Sound && *newest_speed * DOUBT >= record * ALLOWED {
                assert_eq!(active.build.id, newest.name, "{newest_speed} after {best}\n{story}");
            }
            switches += usize::from(is_new);
        }
        prop_assert!(switches > 0);
    }
}
