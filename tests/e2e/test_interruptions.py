"""Whatever stops a run, the build that worked still works and the next run finishes."""

import contextlib
import os
import random
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest

from helpers import build_number, flip_bit, has_probe, leftovers
from rig import models, wheels
from rig.bundles import Bundle
from rig.terminal import Terminal
from rig.world import wait_for

SMALL = Bundle("gfx110X", tools=("llama-server",))
COMMANDS = {"install": ["install"], "update": ["update"], "repair": ["update", "--verify"]}


class Scene:
    """A working b10050, and a command that has real work to do each time it is set up."""

    def __init__(self, world, kind):
        self.world, self.kind, self.saved = world, kind, world.root / "saved"
        world.become("rx7900xtx-arch")
        world.release(10050, SMALL)
        path = Path(world.json("install")["build"]["path"])
        if kind == "repair":
            flip_bit(path / "rocblas/library/Kernels.so-000-gfx1103.hsaco")
        else:
            world.release(10069, SMALL)
        self.save()

    def save(self):
        shutil.rmtree(self.saved, ignore_errors=True)
        subprocess.run(["cp", "-a", self.world.store, self.saved], check=True)

    def set_up(self, flags="-al"):
        for entry in self.world.store.iterdir():
            shutil.rmtree(entry) if entry.is_dir() and not entry.is_symlink() else entry.unlink()
        subprocess.run(["cp", flags, f"{self.saved}/.", self.world.store], check=True)

    def finish(self):
        assert build_number(self.world.json(*COMMANDS[self.kind])) == (10050 if self.kind == "repair" else 10069)
        assert not leftovers(self.world)


def killed_runs(scene, command, moments, count, whole_run):
    """Yields after each kill that left a build which serves. A run that ends before its moment is not counted."""
    scene.set_up()
    began = time.monotonic()
    whole_run()
    duration = time.monotonic() - began
    while count:
        scene.set_up()
        process = scene.world.spawn("gfxup", "-q", *command, stdout=subprocess.DEVNULL)
        # The switch comes at the very end, so the later moments are drawn more often.
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(duration * moments.random() ** 0.6)
            duration *= 0.9
        process.kill()
        if process.wait() == -signal.SIGKILL:
            count -= 1
            wait_for(lambda: not scene.world.processes(), 20)
            assert scene.world.generates_on()
            yield


@pytest.mark.parametrize(
    ("seed", "kills"), [(0, 3), *(pytest.param(seed, 17, marks=pytest.mark.slow) for seed in (0, 1, 2, 3))]
)
@pytest.mark.parametrize("kind", COMMANDS)
def test_sigkill_at_seeded_moments(world, kind, seed, kills):
    scene = Scene(world, kind)
    for _ in killed_runs(scene, COMMANDS[kind], random.Random(f"{kind} {seed}"), kills, scene.finish):
        scene.finish()
    world.json("verify")


@pytest.mark.parametrize(
    "kind", ["update", *(pytest.param(kind, marks=pytest.mark.slow) for kind in ("install", "repair"))]
)
def test_a_disk_that_fills_at_each_phase(world, mount, kind):
    mount(world.store, "size=400m")
    scene = Scene(world, kind)
    filler = world.store / "filler"
    # Each phase is known by what the run has made so far.
    for phase in (
        "current",
        "downloads/*.part",
        "staging/*/build/files/*/lib*",
        "staging/*/build/files/*/llama-server",
    ):
        scene.set_up("-a")
        world.github.bytes_per_second = 30 << 20
        process = world.spawn("gfxup", "--json", *COMMANDS[kind], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
        wait_for(lambda: list(world.store.glob(phase)) or process.poll() is not None)  # noqa: B023
        process.send_signal(signal.SIGSTOP)
        subprocess.run(["dd", "if=/dev/zero", f"of={filler}", "bs=1M"], capture_output=True)
        process.send_signal(signal.SIGCONT)
        answer = process.communicate()[0]
        assert process.returncode == 0 or (process.returncode == 3 and b"disk-full" in answer), answer
        assert world.generates_on()
        filler.unlink()
        scene.finish()


def test_eight_runs_at_once(installed):
    installed.release(10069, Bundle("gfx120X"))
    installed.github.archive_bytes = 0
    commands = [*COMMANDS.values(), ["prune"]] * 2
    runs = [installed.spawn("gfxup", "-q", *command, stdout=subprocess.DEVNULL) for command in commands]
    while any(run.poll() is None for run in runs):
        assert installed.generates_on()
    assert [run.returncode for run in runs] == [0] * 8
    assert installed.active()["tag"].startswith("b10069") and not leftovers(installed)
    assert installed.github.archive_bytes == Bundle("gfx120X").archive(top="b5").stat().st_size


@pytest.mark.parametrize("moment", ["download", "probe"])
def test_ctrl_c_leaves_no_child_and_a_sane_terminal(world, moment):
    world.release(10069, Bundle("gfx120X", "hang"))
    world.github.bytes_per_second = 1 << 20 if moment == "download" else 0
    terminal = Terminal(world, "gfxup", "install")
    wait_for(lambda: "MiB/" in terminal.screen if moment == "download" else has_probe(world))
    terminal.type("\x03")
    assert terminal.finish() == -signal.SIGINT
    assert not world.processes() and not os.listdir(world.root / "tmp") and "rejected" not in terminal.screen


def prepare(world, kind):
    """Returns a command with real work to do beside a working b10050."""
    if kind == "managed":
        world.publishers.amd("10.2.0", wheels.simulated("10.2.0", ["gfx1100", "gfx1201"]))
        return ["rocm", "install", "10.2.0", "--allow-unpinned"]
    if kind == "profile":
        return ["install", "--profile", "new"]
    if kind == "all":
        world.json("install", "--profile", "new", "--no-source", "--from", "unsloth")
        world.release(10070, SMALL)
        return ["update", "--all"]
    if kind == "bisect":
        world.release(10070, Bundle("gfx110X", "crash-at-start", tools=SMALL.tools))
        return ["bisect", "--good", "10050", "--bad", "10070"]
    world.json(
        "workload", "add", "chat", "--", "-m", shutil.copy(models.random_model(), world.home), "-c", 256, "-t", 1
    )
    # A real manager would outlive each kill, which these tests rule out. The thirty nights have one.
    stopped, stops = world.root / "stopped", world.root / "stops"
    show = f"echo LoadState=loaded; test -e {stopped} || echo ActiveState=active"
    world.tool("systemctl", f"case $3 in show) {show} ;; stop) touch {stopped} {stops} ;; *) rm -f {stopped} ;; esac")
    return ["update", *["--service", "llama.service", "--now"] * (kind == "service")]


@pytest.mark.parametrize(
    ("kind", "kills"),
    [
        ("profile", 4),
        *(
            pytest.param(kind, 17, marks=pytest.mark.slow)
            for kind in ("profile", "all", "managed", "workload", "service", "bisect")
        ),
    ],
)
def test_sigkill_during_the_other_commands(world, kind, kills):
    scene = Scene(world, "update")
    command = prepare(world, kind)
    scene.save()
    for _ in killed_runs(scene, command, random.Random(kind), kills, lambda: world.json(*command)):
        assert not (world.root / "stopped").exists()
        world.json(*command)
        assert not leftovers(world)
    assert (world.root / "stops").exists() == (kind == "service")
    for profile in world.json("profile", "list")["profiles"]:
        world.json("verify", "--profile", profile["name"])
