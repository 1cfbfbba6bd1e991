"""What earlier releases' own binaries stored works with this one."""

import shutil
import subprocess
from functools import partial

import pytest

from helpers import LINE, build_number, rocm, update, workloads
from rig import models
from rig.bundles import Bundle
from rig.parts import REPO, cached, sh

pytestmark = pytest.mark.slow
FIRST, SECOND, THIRD, FOURTH = "e14a43b", "3efc97f", "aa6f207", "ba6ed27"
RDNA4 = Bundle("gfx120X")


def compile_release(commit, binary):
    tree = binary.with_name("tree")
    tree.mkdir()
    subprocess.run(f"git archive {commit} | tar -xC {tree}", shell=True, cwd=REPO, check=True)
    sh("cargo", "build", "--locked", "--target-dir", "target", cwd=tree)
    shutil.copy(tree / "target/debug/gfxup", binary)


def release(world, commit):
    """Runs that release in the same world."""
    binary = shutil.copy(cached(f"gfxup-{commit}", partial(compile_release, commit)), world.root / "gfxup-old")
    return lambda *words, **options: world.run(binary, *words, **options)


@pytest.mark.parametrize("commit", [FIRST, SECOND, THIRD, FOURTH])
def test_its_store_mirror_lock_file_and_pack_all_work(world, commit):
    old = release(world, commit)
    world.release(10050, RDNA4)
    old("install", "--require", "mtp")
    world.release(10060, RDNA4)
    for command in (["update"], ["mirror", "mirror"], ["lock"], ["pack", "build.tar.zst"], ["rollback"]):
        old(*command)

    assert not [row for row in world.json("doctor")["findings"] if row["severity"] != "note"]
    assert world.json("update", "--verify")["changed"] is False
    assert build_number(world.json("rollback")) == 10060 and world.generates_on()
    assert "did not write" not in world.run("gfxup", "mirror", "mirror").err

    world.github.is_down = True
    for source in (["--mirror", "mirror"], ["--mirror", "mirror", "--locked"], ["--from", "build.tar.zst"]):
        shutil.rmtree(world.store)
        assert build_number(world.json("install", *source)) == 10060 and world.generates_on()


def test_its_profiles_and_workloads_get_baselines_by_themselves(world):
    old, profile = release(world, SECOND), {"GFXUP_PROFILE": "other"}
    shutil.copy(models.random_model(), world.home / "mine.gguf")
    world.release(10050, RDNA4)
    old("install", env=profile)
    old("workload", "add", "chat", "--", *LINE, env=profile)
    world.env |= profile
    world.release(10060, Bundle("gfx120X", f"wrong:shape={models.RANDOM_SHAPE}"))
    assert update(world, cwd="/") == (10050, ["garbage-output"])
    assert workloads(world)["chat"]["state"] == "proven" and world.generates_on()


def test_its_reference_is_kept_and_gives_the_new_baseline(one_gpu):
    world, old = one_gpu, release(one_gpu, THIRD)
    shutil.rmtree(world.store)
    old("install")
    old("workload", "add", "chat", "--", *LINE)
    world.release(10051, rocm("slow-112"))
    old("update")
    world.release(10052, rocm("slow-125"))
    assert update(world) == (10051, ["slower"]) and workloads(world)["chat"]["state"] == "proven"
