"""No update makes the user's own model wrong, slower or unable to run."""

import json
import shutil
import signal
import subprocess
from dataclasses import dataclass

import pytest

from helpers import build_number, causes, check, leftovers
from rig import models
from rig.bundles import Bundle, pack
from rig.world import wait_for

TOOLS = ("llama-server",)


def rocm(fault="none"):
    return Bundle("gfx110X", fault, tools=TOOLS)


@dataclass
class Kind:
    """A model, its own matrix shape, and the faults that give it a speed and half of that."""

    model: object
    shape: str
    usual: str
    slow: str


RANDOM = Kind(models.random_model, models.RANDOM_SHAPE, "sleep-1000", "sleep-2500")
SMOLLM2 = Kind(models.smollm2, models.SMOLLM2_SHAPE, "none", "slow-200")
KINDS = pytest.mark.parametrize(
    "kind", [RANDOM, pytest.param(SMOLLM2, marks=pytest.mark.slow)], ids=["random", "smollm2"]
)


@pytest.fixture(autouse=True)
def one_gpu(world):
    world.become("rx7900xtx-arch")


def add(world, *flags, kind=RANDOM, name="chat"):
    shutil.copyfile(kind.model(), world.home / "mine.gguf")
    return world.json("workload", "add", name, "--", "-m", "mine.gguf", *models.FLAGS, *flags)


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


@pytest.mark.slow
def test_twenty_healthy_updates_go_through_with_a_core_loaded_for_half(world):
    begin(world, kind=SMOLLM2)
    taken = []
    for build in range(10051, 10071):
        world.release(build, rocm())
        with subprocess.Popen(["sh", "-c", "while :; do :; done" if build % 2 else ":"]) as load:
            answer = world.json("update")
            load.kill()
        taken.append((build_number(answer) == build, check(answer, "speed")["status"]))
    print(taken)
    assert all(was_taken for was_taken, _ in taken)


@KINDS
@pytest.mark.parametrize("winner", ["vulkan", "rocm"])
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


def test_with_no_memory_for_the_cpu_a_change_is_held_until_the_workload_changes(world):
    begin(world)
    (world.sysroot / "proc/meminfo").write_text("MemTotal: 8000000 kB\nMemAvailable: 100000 kB\n")
    assert "too big for the CPU" in check(world.json("verify", "--workload", "chat"), "model")["detail"]
    world.release(10069, rocm(f"wrong:shape={RANDOM.shape}"))
    assert causes(world.json("update")) == ["output-changed"]
    world.json("workload", "remove", "chat")
    assert build_number(world.json("update")) == 10069


def test_a_flag_that_is_gone_holds_an_update_and_a_broken_workload_blocks_nothing(world):
    begin(world, "--swa-full", "--port", 1, "--api-key", "planted", "--log-file", "own.log")
    add(world, "--nonsense", name="broken")
    world.json("workload", "add", "gone", "--", "-m", world.model)
    world.model.unlink()
    folder = rocm().copy(world.root / "newer")
    library = folder / "libllama-common.so.0"
    library.write_bytes(library.read_bytes().replace(b"--swa-full\0", b"--swa-gone\0"))
    world.release(10060, rocm())
    world.publishers.unsloth(10069, {"gfx110X": pack(folder, world.root / "newer.tar.gz")})
    done = world.run("gfxup", "--json", "update")
    answer = json.loads(done.out)
    assert (build_number(answer), causes(answer)) == (10060, ["unknown-flag"])
    assert (
        "--swa-full" in answer["rejected"][0]["detail"] and "is gone" in done.err and "fails on the active" in done.err
    )
    assert "planted" not in world.run("gfxup", "workload", "list").out and not (world.home / "own.log").exists()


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
    assert first["generated_per_second"] > second["generated_per_second"] > 0 <= first["spread"]
    assert "| 1.00 / 1.00 " in world.run("gfxup", "bench", "--", "-m", "mine.gguf", "-t", 1).out
    world.json("bench", "+absent", code=2)


class Unit:
    """A stand-in for systemctl, whose unit leaves no GPU memory for anyone else while it runs."""

    def __init__(self, world):
        self.log, self.night = world.root / "systemctl.log", world.sysroot / "run/bad-night"
        self.night.parent.mkdir(exist_ok=True)
        self.night.write_text("no-memory")
        self.log.touch()
        actions = "*is-active*) test -e $on ;; *stop*) rm $on ;; *start*) printf no-memory >$on ;;"
        world.tool("systemctl", f'on={self.night}; echo "$*" >>{self.log}; case "$*" in {actions} esac')

    def verbs(self):
        return [line.split()[-2] for line in self.log.read_text().splitlines() if "is-active" not in line]


def test_a_full_gpu_names_the_server_and_service_stops_it_only_for_a_fit_candidate(world):
    begin(world)
    world.release(10060, rocm("crash-at-start"))
    with world.serve() as server:
        unit = Unit(world)
        answer = world.json("update", code=3)
    assert f"process {server.process.pid}" in answer["error"]["message"] and "--service" in answer["instructions"][-1]
    assert causes(world.json("update", "--service", "llama.service")) == ["startup-crash"] and unit.verbs() == []
    world.release(10069, rocm())
    (world.store / "config.toml").write_text('service = "llama.service"')
    assert build_number(world.json("update")) == 10069 and unit.verbs() == ["stop", "start"]
    world.json("update", "--service=-x; y", code=2)


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_the_service_comes_back_whatever_ends_gfxup(world, ending):
    begin(world)
    world.release(10069, rocm(f"hang:shape={RANDOM.shape}"))
    unit = Unit(world)
    process = world.spawn("gfxup", "-q", "update", "--service", "llama.service")
    wait_for(lambda: unit.verbs() == ["stop"])
    process.send_signal(ending)
    assert process.wait() == -ending
    wait_for(lambda: not world.processes(), 20)
    assert unit.verbs() == ["stop", "start"] and world.active()["tag"].startswith("b10050")
