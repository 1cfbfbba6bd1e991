"""What the first release's own binary stored works with this one."""

import shutil
import subprocess

import pytest

from helpers import build_number
from rig.bundles import Bundle
from rig.parts import REPO, cached, sh

pytestmark = pytest.mark.slow
COMMIT = "e14a43b"
RDNA4 = Bundle("gfx120X")


def compile_first_release(binary):
    tree = binary.with_name("tree")
    tree.mkdir()
    subprocess.run(f"git archive {COMMIT} | tar -xC {tree}", shell=True, cwd=REPO, check=True)
    sh("cargo", "build", "--locked", "--target-dir", "target", cwd=tree)
    shutil.copy(tree / "target/debug/gfxup", binary)


@pytest.fixture
def old(world):
    """Runs the first release in the same world."""
    binary = shutil.copy(cached(f"gfxup-{COMMIT}", compile_first_release), world.root / "gfxup-old")
    return lambda *words, **options: world.run(binary, *words, **options)


def test_its_store_mirror_lock_file_and_pack_all_work(world, old):
    world.release(10050, RDNA4)
    old("install", "--require", "mtp")
    world.release(10060, RDNA4)
    for command in (["update"], ["mirror", "mirror"], ["lock"], ["pack", "build.tar.zst"], ["rollback"]):
        old(*command)

    assert not [row for row in world.json("doctor")["findings"] if row["severity"] != "note"]
    assert world.json("update", "--verify")["changed"] is False
    assert build_number(world.json("rollback")) == 10060 and world.generates_on()
    assert "did not write" not in world.run("gfxup", "mirror", "mirror").err
    old("verify")

    world.github.is_down = True
    for source in (["--mirror", "mirror"], ["--mirror", "mirror", "--locked"], ["--from", "build.tar.zst"]):
        shutil.rmtree(world.store)
        assert build_number(world.json("install", *source)) == 10060 and world.generates_on()
