import contextlib
import os
import shutil
from pathlib import Path

import pytest

from rig import models
from rig.bundles import Bundle

# The line of the model that the fixture `one_gpu` has, and a fault that only this model meets.
LINE = ("-m", "mine.gguf", *models.FLAGS)
WRONG = f"wrong:shape={models.RANDOM_SHAPE}"


def rocm(fault="none"):
    return Bundle("gfx110X", fault, tools=("llama-server",))


def on_model(script):
    """A wrapper's script that runs only for the owner's model."""
    return f'case "$* $LLAMA_ARG_MODEL" in *mine.gguf*) {script} ;; esac'


def adding(flags):
    return on_model(f'set -- "$@" {flags}')


def workloads(world, **options):
    return {workload["name"]: workload for workload in world.json("workload", "list", **options)["workloads"]}


def update(world, *flags, **options):
    """The build that it ends on, and why any other was not taken."""
    answer = world.json("update", *flags, **options)
    return build_number(answer), causes(answer)


def causes(answer):
    return [rejection["cause"] for rejection in answer["rejected"]]


def held(world):
    return [hold["cause"] for hold in world.json("status", code=None)["held"]]


def concerns(world):
    """Why `status` exits 1."""
    return [concern["cause"] for concern in world.json("status", code=1)["concerns"]]


def events(answer):
    return [event["event"] for event in answer["events"]]


def check(answer, name, ordering=None):
    return next(row for row in answer["checks"] if row["name"] == name and ordering in (None, row["ordering"]))


def build_number(answer):
    return int(answer["build"]["tag"][1:].split("-")[0])


def flip_bit(path):
    """Keeps the size and the modification time."""
    before, content = path.stat(), bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def snapshot(folder):
    files = (path for path in Path(folder).rglob("*") if not path.is_dir())
    return {path: (path.lstat().st_size, path.lstat().st_ctime_ns) for path in files}


def leftovers(world):
    """What a finished run must not leave in the store."""
    return [*world.store.glob("staging/*"), *world.store.glob("downloads/*"), *world.store.rglob(".gfxup-new-*")]


def has_probe(world):
    lines = []
    for pid in world.processes():
        with contextlib.suppress(OSError):
            lines.append(Path(f"/proc/{pid}/cmdline").read_bytes())
    return any(b"probe.gguf" in line for line in lines)


def require(program):
    """For what conda-forge does not have."""
    if not shutil.which(program):
        pytest.skip(f"{program} is not installed")
