"""`bisect` finds the release that broke something, in few downloads, and changes nothing."""

import subprocess

import pytest

from helpers import leftovers, rocm
from rig import models
from rig.bundles import Bundle, pack
from rig.publishers import UPSTREAM
from rig.world import wait_for

FIRST, LAST = 10001, 10032
ENDS = ("bisect", "--good", FIRST, "--bad", f"b{LAST}")


def publish(world, first_bad, fault, usual="none", gaps=()):
    world.become("rx7900xtx-arch")
    for build in range(FIRST, LAST + 1):
        archive = rocm(fault if build >= first_bad else usual).archive()
        world.release_archive(build, "vulkan" if build in gaps else "gfx110X", archive)


def downloads(world):
    return {path for path, _ in world.github.requests if path.startswith("/objects") and path.endswith(".tar.gz")}


@pytest.mark.parametrize(
    ("model", "fault", "usual", "cause"),
    [
        (None, "crash-at-start", "none", "startup-crash"),
        pytest.param(
            models.random_model, f"wrong:shape={models.RANDOM_SHAPE}", "none", "garbage-output", marks=pytest.mark.slow
        ),
        pytest.param(models.random_model, "sleep-2500", "sleep-1000", "slower", marks=pytest.mark.slow),
        pytest.param(
            models.smollm2, f"wrong:shape={models.SMOLLM2_SHAPE}", "none", "garbage-output", marks=pytest.mark.slow
        ),
        pytest.param(models.smollm2, "slow-200", "none", "slower", marks=pytest.mark.slow),
    ],
)
def test_the_first_bad_of_32_releases_is_found_in_seven_downloads(world, model, fault, usual, cause):
    publish(world, 10022, fault, usual)
    if model:
        world.json("workload", "add", "chat", "--", "-m", model(), *models.FLAGS)
    answer = world.json(*ENDS)
    assert (answer["last_good"]["tag"][:6], answer["first_bad"]["tag"][:6], answer["cause"]) == (
        "b10021",
        "b10022",
        cause,
    )
    assert answer["compare_url"].endswith("/compare/b10021...b10022") and len(answer["first_bad"]["commit"]) == 40
    assert len(downloads(world)) <= 7 and not leftovers(world) and not world.json("list")["builds"]


def test_a_command_decides_gaps_are_stepped_over_and_a_killed_search_goes_on(world):
    publish(world, 10010, "no-memory:op=ARGSORT", gaps=(10009, 10017))
    calls = world.root / "calls"
    # Only the bad releases' runtime has that fault's name in it.
    folder = "$(sed -n 's/^exec \\(.*\\)llama-server.*/\\1/p' $(command -v llama-server))"
    script = f"echo >>{calls}; llama-server --version && ! grep -q ARGSORT {folder}libamdhip64.so.7"
    process = world.spawn("gfxup", "-q", *ENDS, "--", "sh", "-c", script, stdout=subprocess.DEVNULL)
    wait_for(lambda: calls.exists() and len(calls.read_text()) > 3)
    process.kill()
    process.wait()
    done = world.run("gfxup", *ENDS, "--", "sh", "-c", script)
    assert "First bad: b10010" in done.out and "Untested between them: b10009" in done.out and "steps left" in done.err
    assert len(calls.read_text()) <= 8 and not leftovers(world)
    assert "is not bad here" in world.json(*ENDS, "--", "true", code=1)["error"]["message"]
    assert "cannot be tried" in world.json(*ENDS, "--", "sh", "-c", "exit 125", code=1)["error"]["message"]


def test_one_lack_of_memory_blames_no_release_and_a_changed_script_starts_afresh(world):
    publish(world, LAST + 1, "none")
    calls = world.root / "calls"
    short = "echo 'ROCm error: CUBLAS_STATUS_ALLOC_FAILED'; echo my-secret; exit 1"
    script = world.tool("mine", f"echo >>{calls}; [ $(wc -l <{calls}) = 1 ] || {{ {short}; }}")
    assert world.json(*ENDS, "--", script, code=3)["error"]["cause"] == "out-of-vram"
    assert b"my-secret" not in (world.store / "gfxup-bisect.json").read_bytes()
    world.tool("mine", "exit 1")
    assert "is not good here" in world.json(*ENDS, "--", script, code=1)["error"]["message"]


def test_releases_past_the_end_of_githubs_list_are_asked_for_by_name(world):
    world.become("cpu-only")
    broken = pack(Bundle("cpu").wrapped(world.root / "broken", "kill -SEGV $$"), world.root / "broken.tar.gz")
    for build in (9001, 9002, 9003, 9005, 9006, 9008):
        archive = Bundle("cpu").archive() if build < 9005 else broken
        world.publishers.publish(UPSTREAM, f"b{build}", {f"llama-b{build}-bin-ubuntu-x64.tar.gz": archive})
    notes = world.publishers.write("notes")
    for build in range(9010, 10010):
        world.publishers.publish(UPSTREAM, f"b{build}", {"notes.txt": notes})
    answer = world.json("bisect", "--from", "ggml-org", "--good", 9001, "--bad", 9008)
    assert (answer["last_good"]["tag"], answer["first_bad"]["tag"], answer["skipped"]) == ("b9003", "b9005", [])
