"""No update makes the user's own model wrong, slower or unable to run."""

import json
import re
import shutil
from dataclasses import dataclass

import pytest

from helpers import adding, build_number, causes, check, leftovers, rocm
from rig import models
from rig.bundles import Bundle
from rig.stand_ins import stand_in

TOOLS = ("llama-server",)


@dataclass
class Kind:
    """A model, its own matrix shape, and the faults that give it a speed and half of that."""

    model: object
    shape: str
    usual: str
    slow: str


RANDOM = Kind(models.random_model, models.RANDOM_SHAPE, "none", "slow-200")
SMOLLM2 = Kind(models.smollm2, models.SMOLLM2_SHAPE, "none", "slow-200")
KINDS = pytest.mark.parametrize(
    "kind", [RANDOM, pytest.param(SMOLLM2, marks=pytest.mark.slow)], ids=["random", "smollm2"]
)


@pytest.fixture(autouse=True)
def one_card(world):
    world.become("rx7900xtx-arch")


def add(world, *flags, kind=RANDOM, name="chat", code=0):
    if kind is SMOLLM2:
        # By the simulated clock this model would seem so fast that gfxup would give it far too much to do.
        world.use_real_clock()
    shutil.copyfile(kind.model(), world.home / "mine.gguf")
    return world.json("workload", "add", name, "--", "-m", "mine.gguf", *models.FLAGS, *flags, code=code)


def begin(world, *flags, kind=RANDOM, fault="none"):
    world.release(10050, rocm(fault))
    world.json("install")
    add(world, *flags, kind=kind)


@KINDS
def test_a_slower_or_wrong_release_is_held_back(world, kind):
    begin(world, kind=kind, fault=kind.usual)
    world.release(10060, rocm(kind.slow))
    world.release(10069, rocm(f"wrong:shape={kind.shape}"))
    answer = world.json("update", cwd="/")
    assert (build_number(answer), causes(answer)) == (10050, ["garbage-output", "slower"])
    world.github.archive_bytes = 0
    assert causes(world.json("update")) == causes(answer) and not world.github.archive_bytes
    assert build_number(world.json("update", "--accept", "slower")) == 10060 and not leftovers(world)


@KINDS
@pytest.mark.parametrize("winner", ["vulkan", pytest.param("rocm", marks=pytest.mark.slow)])
def test_fastest_takes_the_quicker_backend_and_update_keeps_it(world, kind, winner):
    faults = [kind.slow, kind.usual] if winner == "vulkan" else [kind.usual, kind.slow]
    bundles = rocm(faults[0]), Bundle("vulkan", faults[1], tools=TOOLS)
    world.release(10050, *bundles)
    world.json("install", "--fastest", code=2)
    add(world, kind=kind)
    for answer in (world.json("install", "--fastest"), world.json("update")):
        assert (answer["build"]["backend"], answer["degraded"]) == (winner, False)


@KINDS
def test_verify_compares_a_model_with_the_cpu(world, kind):
    begin(world, kind=kind)
    assert check(world.json("verify", "--workload", "chat"), "model")["status"] == "ok"
    for fault in (f"wrong:shape={kind.shape}", "wrong:earlier-batch"):
        answer = world.json("verify", rocm(fault).folder(), "--model", "mine.gguf", "--", *models.FLAGS, code=1)
        assert check(answer, "model")["cause"] == "garbage-output"
    answer = world.json("verify", "--model", "mine.gguf", "--", "--spec-type", "draft-mtp", code=1)
    assert "has no MTP layers" in check(answer, "model")["detail"] and "--spec-type" in answer["instructions"][0]


@pytest.mark.slow
@pytest.mark.parametrize("tokens", ["5-8", "9-16"])
def test_a_fault_that_strikes_only_short_batches_is_caught(world, tokens):
    shutil.copyfile(SMOLLM2.model(), world.home / "mine.gguf")
    faulty = rocm(f"wrong:shape={SMOLLM2.shape}x{tokens}").folder()
    answer = world.json("verify", faulty, "--model", "mine.gguf", "--", *models.FLAGS, code=1)
    assert check(answer, "model")["cause"] == "garbage-output"


@pytest.mark.slow
def test_with_no_memory_for_the_cpu_a_change_is_held_until_the_workload_changes(world):
    begin(world)
    (world.sysroot / "proc/meminfo").write_text("MemTotal: 8000000 kB\nMemAvailable: 100000 kB\n")
    assert "too big for the CPU" in check(world.json("verify", "--workload", "chat"), "model")["detail"]
    world.release(10069, rocm(f"wrong:shape={RANDOM.shape}"))
    assert causes(world.json("update")) == ["output-changed"]
    world.json("workload", "remove", "chat")
    assert build_number(world.json("update")) == 10069


def test_a_flag_that_is_gone_holds_an_update_and_a_failing_workload_blocks_nothing(world):
    begin(world, "--swa-full", "--port", 1, "--api-key", "planted", "--log-file", "own.log")
    assert add(world, "--nonsense", name="broken", code=1)["workload"]["state"] == "failing"
    world.release(10060, rocm())
    world.release_changed(10069, rocm(), swap=(b"--swa-full\0", b"--swa-gone\0"))
    done = world.run("gfxup", "--json", "update")
    answer = json.loads(done.out)
    assert (build_number(answer), causes(answer)) == (10060, ["unknown-flag"])
    assert "--swa-full" in answer["rejected"][0]["detail"] and "blocks nothing" in done.err
    assert "planted" not in world.run("gfxup", "workload", "list").out and not (world.home / "own.log").exists()


@pytest.mark.slow
def test_with_no_workload_only_a_threefold_slowdown_is_held(world):
    world.prove_deeply()
    world.release(10050, rocm())
    world.json("install")
    world.release(10060, rocm("slow-150"))
    world.release(10069, rocm("sleep-20000"))
    answer = world.json("update")
    assert (build_number(answer), causes(answer)) == (10060, ["slower"])


def test_bench_compares_builds_and_profiles(world):
    begin(world, fault="sleep-500")
    world.json("install", "--profile", "slow", "--from", rocm("sleep-1500").archive())
    first, second = world.json("bench", "b10050", "+slow")["results"]
    assert (first["workload"], first["build"]["tag"][:6]) == ("chat", "b10050")
    assert first["generated_per_second"] > second["generated_per_second"] > 0 and first["spread"] < 0.05
    assert "| 1.00 / 1.00 " in world.run("gfxup", "bench", "--", "-m", "mine.gguf", "-t", 1).out
    world.json("bench", "+absent", code=2)


def test_a_full_gpu_names_the_server_and_the_way_out(world):
    begin(world)
    world.release(10060, rocm())
    with world.serve() as server:
        world.fill_gpus()
        answer = world.json("update", code=3)
    pid = server.process.pid
    assert f"process {pid}" in answer["error"]["message"] and "--service" in answer["instructions"][-1]
    world.json("update", "--service=-x; y", code=2)


def test_a_recurrent_model_reads_the_deep_text_once(one_gpu):
    shutil.copyfile(stand_in("hybrid"), one_gpu.home / "mine.gguf")
    one_gpu.release_changed(10060, rocm(), adding('--log-file "$HOME/trial-$$.log"'))
    one_gpu.json("update")
    # With no checkpoint to go back to, a prompt that does not extend the last one is read from its start.
    one_gpu.json("workload", "add", "chat", "--", "-m", "mine.gguf", "-c", 3072, "-t", 1, "--ctx-checkpoints", 0)
    first_start = min(one_gpu.home.glob("trial-*.log"), key=lambda log: log.stat().st_mtime)
    read = [int(count) for count in re.findall(rb"prompt eval time =.*?(\d+) tokens", first_start.read_bytes())]
    assert len([count for count in read if count > 2048]) == 1
