"""The newest llama.cpp with trained models, on the CPU. docs/real-models.md has the figures."""

import subprocess
import sys

import pytest

import real_models
from helpers import build_number, causes
from rig import bundles, newest, trained
from rig.parts import REPO, sh

pytestmark = pytest.mark.slow
FILES = {
    "granite": {"granite": trained.granite},
    "smollm2": {"smollm2": trained.smollm2},
    "smolvlm": {"smolvlm": trained.smolvlm, "projector": trained.smolvlm_projector},
}


@pytest.mark.parametrize("model", FILES)
def test_every_fault_is_held_back_and_every_sound_change_is_taken(world, model):
    for name, fetch in FILES[model].items():
        (world.home / f"{name}.gguf").symlink_to(fetch())
    script = (sys.executable, REPO / "scripts/real_models.py", world.binary, newest.cpu_bundle(), "cpu", world.home)
    # This projector makes over a thousand tokens of one image.
    context = 2048 if model == "smolvlm" else 1024
    table = sh(*script, model, "--", "-c", context, "-t", 1)
    print(table)
    endings = {row.split("\t")[1]: row.split("\t")[3] for row in table.splitlines()}
    sound = {change.words: "taken" for change in real_models.SOUND if change.backend != "vulkan"}
    assert endings == sound | dict.fromkeys(real_models.FAULTS[model], "output-changed")


def test_of_twenty_equally_fast_releases_on_a_loaded_machine_none_is_held_and_most_are_taken(world):
    archive = bundles.pack(newest.cpu_bundle(), world.root / "newest.tar.gz")
    world.release_archive(10050, "cpu", archive)
    world.json("install", "--backend", "cpu")
    world.json("workload", "add", "chat", "--", "-m", trained.smollm2(), "-c", 512, "-t", 1)
    taken = 0
    for build in range(10051, 10071):
        world.release_archive(build, "cpu", archive)
        with subprocess.Popen(["sh", "-c", "while :; do :; done"]) as load:
            try:
                answer = world.json("update", code=None)
            finally:
                load.kill()
        assert causes(answer) == []
        taken += build_number(answer) == build
    print(f"{taken} of 20 were taken")
    assert taken >= 16
