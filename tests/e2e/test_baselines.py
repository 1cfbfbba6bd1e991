"""A switch needs evidence: each build is held to what the workloads did when they were known to be good."""

import pytest

from helpers import LINE, WRONG, adding, build_number, causes, leftovers, rocm, update, workloads
from rig import models
from rig.bundles import Bundle


@pytest.fixture
def world_with_baseline(one_gpu):
    assert (
        one_gpu.json("workload", "add", "chat", "--", *LINE, "--slot-save-path", ".")["workload"]["state"] == "proven"
    )
    return one_gpu


def undecided(world, *flags):
    answer = world.json("update", *flags, code=3)
    assert (build_number(answer), causes(answer)) == (10050, [])
    return answer["error"]["cause"]


def test_what_cannot_be_tried_changes_nothing_until_it_can(world_with_baseline):
    world, model = world_with_baseline, world_with_baseline.home / "mine.gguf"
    world.release(10060, rocm(WRONG))
    away = model.rename(world.root / "away")
    assert "--accept untried" in " ".join(world.json("update", code=3)["instructions"])
    model.write_bytes(away.read_bytes()[:100_000])
    assert undecided(world) == "corrupt-model"
    away.replace(model)
    world.fill_gpus(0.99)
    assert undecided(world) == "out-of-vram"
    assert "generated the right tokens" not in world.run("gfxup", "update", code=3).out
    world.json("bench", code=3)
    world.fill_gpus(0)
    assert update(world) == (10050, ["garbage-output"])
    model.unlink()
    world.release(10069, rocm())
    assert update(world, "--accept", "untried") == (10069, [])


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"script": adding("--rope-freq-base 3")}, "output-changed"),
        pytest.param({"script": adding("-c 256")}, "needs-more-memory", marks=pytest.mark.slow),
        pytest.param({"swap": (b"--slot-save-path\0", b"--slot-gone-path\0")}, "unknown-flag", marks=pytest.mark.slow),
        ({"swap": (b"completion_probabilities", b"completion_probabilitiez")}, "missing-feature"),
        ({"script": '[ "$1" != --help ] || { "${0%/*}/real" --help | sed s/8080/9931/; exit; }'}, "default-changed"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_release_that_costs_something_is_held_until_that_is_accepted(world_with_baseline, change, cause):
    world = world_with_baseline
    world.release_changed(10060, rocm(), **change)
    assert update(world) == (10050, [cause])
    again = world.run("gfxup", "update")
    assert "held back" in again.err and f"--accept {cause}" in again.err
    assert update(world, "--accept", cause) == (10060, [])


def test_a_miniature_that_no_longer_loads_is_a_lost_feature(one_gpu):
    refuse = (
        """case "$*" in *latent*) echo "error loading model: unknown model architecture: 'x'" >&2; exit 1 ;; esac"""
    )
    one_gpu.release_changed(10060, rocm(), refuse)
    assert update(one_gpu) == (10050, ["missing-feature"])


def test_a_flaw_of_one_bad_night_excuses_no_later_release(world):
    world.become("rx7900xtx-arch")
    world.release(10050, rocm())
    with world.bad_night("abort:head=576"):
        assert world.json("install")["build"]["flaws"]
    world.release(10060, rocm("abort:head=576"))
    assert update(world) == (10050, ["new-flaw"])


def test_one_crash_of_the_probe_moves_nothing(world):
    world.become("rx7900xtx-arch")
    world.system_rocm()
    world.release_changed(10050, rocm(), 'case "$*" in *probe.gguf*) ! rm "$HOME/once" || kill -SEGV $$ ;; esac')
    world.json("install")
    (world.home / "once").touch()
    answer = world.json("update")
    assert (answer["changed"], answer["build"]["ordering"], (world.home / "once").exists()) == (False, "bundled", False)


@pytest.mark.parametrize(
    ("line", "code"),
    [
        (("ROCBLAS_USE_HIPBLASLT=1", "llama-server", *LINE, "-j", '{"type": "boolean"}'), 0),
        ((*LINE, "--ctx-sise", "8"), 1),
        ((*LINE, "--ctx-size=512"), 1),
        (("llama-server", "+absent", *LINE), 2),
        (("docker", "run", "-v", "/srv:/m", "image", "-m", "/m/a.gguf"), 2),
    ],
    ids=["pasted", "typo", "attached", "profile", "container"],
)
def test_add_promises_only_what_it_has_tried(one_gpu, line, code):
    done = one_gpu.run("gfxup", "workload", "add", "chat", "--", *line, code=code)
    assert [one["state"] for one in workloads(one_gpu).values()] == [["proven"], ["failing"], []][code]
    assert "docker" not in line or "llama-server -m /srv/a.gguf" in done.err


def test_each_night_goes_further_back_and_no_archive_is_kept(world_with_baseline):
    world = world_with_baseline
    world.release(10051, rocm())
    for build in (10052, 10053):
        world.release_changed(build, rocm(), swap=(b"--slot-save-path\0", b"--slot-gone-path\0"))
    world.json("install", "--profile", "broken", "--tag", "b10050")
    (world.store / "profiles/broken/gfxup-workloads.json").write_text("damaged")
    assert [build_number(world.json("update", "--all", code=3)) for _ in "12"] == [10050, 10051]
    assert not leftovers(world)


def test_after_a_rocm_upgrade_the_active_build_meets_its_baseline_again(world):
    world.become("rx7900xtx-arch")
    world.system_rocm()
    world.release(10050, Bundle("gfx110X", "crash-at-start", tools=("llama-server",)))
    world.json("install")
    world.json("workload", "add", "chat", "--", "-m", models.random_model(), *models.FLAGS)
    world.release(10060, rocm(WRONG), Bundle("vulkan", WRONG, tools=("llama-server",)))
    world.system_rocm(WRONG, version="7.2.4")
    (world.sysroot / "proc/meminfo").write_text("MemTotal: 8000000 kB\nMemAvailable: 100000 kB\n")
    assert build_number(world.json("update", "--verify", code=1)) == 10050
    assert build_number(world.json("install", "--tag", "b10060", code=1)) == 10050
    world.release(10069, rocm())
    answer = world.json("update")
    assert (build_number(answer), answer["build"]["backend"]) == (10069, "rocm")


def test_a_workload_that_could_not_be_tried_gets_its_baseline_by_itself(world):
    world.become("rx7900xtx-arch")
    world.json("workload", "add", "chat", "--", "-m", models.random_model(), *models.FLAGS)
    assert workloads(world)["chat"]["state"] == "untried"
    world.release(10050, rocm())
    world.json("install")
    assert workloads(world)["chat"]["state"] == "proven"


def test_small_losses_do_not_add_up_and_the_fast_build_is_kept(world_with_baseline):
    world, endings = world_with_baseline, []
    for build, percent in enumerate((108, 116, 125), 10051):
        world.release(build, rocm(f"slow-{percent}"))
        endings.append(update(world))
    assert endings == [(10051, []), (10052, []), (10052, ["slower"])]
    world.json("prune", "--keep", 1)
    assert any("b10050" in kept["tag"] for kept in world.json("list")["builds"])
