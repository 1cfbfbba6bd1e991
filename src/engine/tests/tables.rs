//! Each row is a story, and the steps that its last command must take.

use super::paper::{Health, ServiceProblem};
use super::world::World;
use crate::domain::choices::SourceChoice;
use crate::error::Cause;
use crate::gfx::Backend;
use crate::publisher::Kind;

/// Words such as `rocm-2` publish a sound build, `rocm-2:crashes` sets its health, and the rest are commands.
fn world_after(story: &str) -> World {
    let mut world = World::default();
    for word in story.split_whitespace() {
        match word {
            "install" => world.install(),
            "update" => world.update(),
            "rollback" => world.rollback(),
            "workload" => world.add_workload(),
            "model-away" => world.next_night(ServiceProblem::ModelAway),
            "gpu-shared" => world.next_night(ServiceProblem::GpuShared),
            "loaded" => world.next_night(ServiceProblem::Loaded),
            "calm" => world.next_night(ServiceProblem::None),
            "offline" => world.is_offline = true,
            "--no-source" => world.choices.source = SourceChoice::Never,
            "--vulkan" => world.choices.backend = Some(Backend::Vulkan),
            "--accept" => world.accepted = Cause::HOLDS.into(),
            _ => {
                let (name, health) = word.split_once(':').unwrap_or((word, ""));
                let (kind, number) = name.split_once('-').unwrap();
                let kinds = [Backend::Rocm, Backend::Vulkan, Backend::Cpu].map(Kind::Prebuilt);
                let kind = kinds.into_iter().find(|known| known.to_string() == kind).unwrap_or(Kind::Source);
                if world.published.iter().all(|(asset, ..)| asset.name != name) {
                    world.publish(number.parse().unwrap(), kind, Health::Sound);
                }
                world.release(name).1 = match health {
                    "crashes" => Health::Crashes,
                    "hangs" => Health::Hangs,
                    "lacks" => Health::LacksMtp,
                    "wrong" => Health::Wrong,
                    "slow" => Health::Slow,
                    "garbles" => Health::Garbles,
                    "shares-bug" => Health::SharesBug,
                    "avoidable" => Health::Avoidable,
                    _ => Health::Sound,
                };
            }
        }
    }
    world
}

fn check(rows: &[(&str, &str)]) {
    for (story, expected) in rows {
        assert_eq!(world_after(story).steps.take().join(", "), *expected, "{story}");
    }
}

#[test]
fn install_goes_down_only_after_a_rejection() {
    check(&[
        ("rocm-1 rocm-2 vulkan-2 install", "try rocm-2, take rocm-2"),
        ("rocm-1 rocm-2:crashes vulkan-2 install", "try rocm-2, try rocm-1, take rocm-1"),
        ("rocm-1:crashes source-1 vulkan-1 install", "try rocm-1, try source-1, take source-1"),
        ("rocm-1:crashes source-1 vulkan-1 --no-source install", "try rocm-1, try vulkan-1, take vulkan-1"),
        ("rocm-1:crashes vulkan-1:crashes cpu-1 install", "try rocm-1, try vulkan-1"),
        ("rocm-1:crashes install install", "recall rocm-1"),
        ("rocm-1 vulkan-1 --vulkan install", "try vulkan-1, take vulkan-1"),
        (
            "rocm-1 install rocm-2:crashes rocm-3:crashes vulkan-3 install",
            "try rocm-3, try rocm-2, try rocm-1, take rocm-1",
        ),
        ("rocm-1 install offline install", "try rocm-1, take rocm-1"),
    ]);
}

#[test]
fn update_keeps_what_the_user_has() {
    check(&[
        ("rocm-1 install update", "try rocm-1, take rocm-1"),
        ("rocm-1 install rocm-2:crashes source-2 vulkan-2 update", "try rocm-1, take rocm-1, try rocm-2"),
        (
            "rocm-1 install rocm-2 rocm-3:lacks update",
            "try rocm-1, take rocm-1, try rocm-3, hold rocm-3, try rocm-2, take rocm-2",
        ),
        ("rocm-1 install rocm-2:lacks update update", "try rocm-1, take rocm-1, recall rocm-2"),
        ("rocm-1 install rocm-2:lacks update --accept update", "try rocm-1, take rocm-1, try rocm-2, take rocm-2"),
        ("rocm-1 install rocm-2 update rollback update", "try rocm-1, take rocm-1"),
        ("vulkan-1 install rocm-2:lacks source-2 update", "try vulkan-1, take vulkan-1, try rocm-2, hold rocm-2"),
    ]);
}

#[test]
fn repair_takes_the_cheapest_way_and_returns_to_the_better_backend() {
    let fallen = "rocm-1 vulkan-1 install rocm-1:crashes update vulkan-2 update vulkan-3 update";
    check(&[
        ("rocm-1 install rocm-2 update rocm-2:crashes offline update", "try rocm-2, try rocm-1, take rocm-1"),
        ("rocm-1 install rocm-1:crashes rocm-2:lacks vulkan-2 update", "try rocm-1, try rocm-2, take rocm-2"),
        (&format!("{fallen} rocm-1 offline update"), "try vulkan-3, take vulkan-3, try rocm-1, take rocm-1"),
        ("rocm-1 vulkan-1 install rocm-1:hangs update rocm-1 update", "try vulkan-1, take vulkan-1, recall rocm-1"),
        ("vulkan-1 install rocm-2 update rollback update", "try vulkan-1, take vulkan-1"),
    ]);
}

#[test]
fn a_flaw_ranks_a_build_lower_and_never_starts_a_compile() {
    check(&[
        ("rocm-1 rocm-2:wrong install", "try rocm-2, try rocm-1, take rocm-1"),
        ("rocm-1:wrong source-1 vulkan-1 install", "try rocm-1, try vulkan-1, take vulkan-1"),
        ("rocm-1:wrong source-1 vulkan-1:wrong install", "try rocm-1, try vulkan-1, take rocm-1"),
        ("rocm-1:avoidable source-1 vulkan-1 install", "try rocm-1, take rocm-1"),
        ("rocm-1:avoidable rocm-2:wrong vulkan-2 install", "try rocm-2, try rocm-1, take rocm-1"),
        ("rocm-1 install rocm-2:avoidable vulkan-2 update", "try rocm-1, take rocm-1, try rocm-2, hold rocm-2"),
        ("rocm-1:wrong install rocm-2:wrong vulkan-2 update", "try rocm-1, take rocm-1, try rocm-2, take rocm-2"),
        ("rocm-1:avoidable install rocm-2:wrong update", "try rocm-1, take rocm-1, try rocm-2, hold rocm-2"),
        ("rocm-1 install rocm-1:crashes rocm-2:wrong vulkan-2 update", "try rocm-1, try rocm-2, take rocm-2"),
    ]);
}

#[test]
fn a_build_must_pass_the_workloads_and_only_a_repair_makes_do() {
    let sound = "try rocm-1, take rocm-1";
    check(&[
        (
            "workload rocm-1 install rocm-2 rocm-3:slow update",
            &format!("{sound}, try rocm-3, hold rocm-3, try rocm-2, take rocm-2"),
        ),
        ("workload rocm-1 install rocm-2:garbles --accept update update", &format!("{sound}, recall rocm-2")),
        ("workload rocm-1 install rocm-2:shares-bug update", &format!("{sound}, try rocm-2, hold rocm-2")),
        ("workload rocm-1:garbles source-1 vulkan-1 install", "try rocm-1, hold rocm-1, try vulkan-1, take vulkan-1"),
        ("workload rocm-1 install rocm-1:crashes rocm-2:garbles update", "try rocm-1, try rocm-2, hold rocm-2"),
        ("workload rocm-1 install rocm-1:crashes rocm-2:slow update", "try rocm-1, try rocm-2, take rocm-2"),
    ]);
}

#[test]
fn what_could_not_be_tried_changes_nothing_and_is_tried_again() {
    check(&[
        ("workload rocm-1 install rocm-2 model-away update", "try rocm-1, take rocm-1, try rocm-2"),
        ("workload rocm-1 install rocm-2:garbles gpu-shared update", "try rocm-1, take rocm-1, try rocm-2"),
        (
            "workload rocm-1 install rocm-2 gpu-shared update calm update",
            "try rocm-1, take rocm-1, try rocm-2, take rocm-2",
        ),
    ]);
}

#[test]
fn each_night_goes_further_back() {
    let story = "workload rocm-1 install rocm-2 rocm-3:slow rocm-4:slow update update";
    check(&[(story, "try rocm-1, take rocm-1, recall rocm-4, recall rocm-3, try rocm-2, take rocm-2")]);
}

#[test]
fn a_sound_update_takes_one_pair_however_busy_the_night_of_the_baseline_was() {
    for first_night in ["calm", "loaded"] {
        let world = world_after(&format!("{first_night} workload rocm-1 install rocm-2 calm update"));
        assert_eq!((world.active(), world.night.starts.get()), (Some("rocm-2"), 2), "{first_night}");
    }
}

#[test]
fn a_busy_night_of_the_baseline_lets_no_slow_build_in() {
    let story = "loaded workload rocm-1 install rocm-2:slow calm update";
    check(&[(story, "try rocm-1, take rocm-1, try rocm-2, hold rocm-2")]);
}

#[test]
fn a_machine_that_stays_busy_becomes_the_usual() {
    let nights = |count| world_after(&format!("workload rocm-1 install rocm-2 {}", "loaded update ".repeat(count)));
    assert_eq!([nights(2).active(), nights(3).active()], [Some("rocm-1"), Some("rocm-2")]);
}

#[test]
fn a_model_that_nobody_uses_is_left_out_and_named_once_the_services_have_been_down_for_long() {
    use super::paper::ServiceProblem;
    use crate::domain::note::Learnt;

    let mut world = World::default();
    world.publish(1, Kind::Prebuilt(Backend::Rocm), Health::Sound);
    world.add_workload();
    world.install();
    let mut spare = world.workloads[0].clone();
    spare.name = crate::label::Label::made_from("spare");
    spare.learnt = Some(Learnt { is_spare: true, ..Learnt::of(crate::digest::Sha256::of("spare")) });
    world.workloads.push(spare);
    world.publish(2, Kind::Prebuilt(Backend::Rocm), Health::Sound);
    world.next_night(ServiceProblem::LongDown);
    world.update();
    let steps = world.steps.take();
    assert_eq!(Vec::from_iter(steps.iter().filter(|step| step.starts_with("leave out"))), ["leave out spare"]);
    assert_eq!(world.active(), Some("rocm-2"));
}
