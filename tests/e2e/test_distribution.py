"""gfxup does its main job away from the checkout, however it was built. Each case is a whole compile."""

import os
import shutil

import pytest

from rig.bundles import Bundle
from rig.nginx import serving
from rig.parts import CACHE, REPO, sh

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("way", ["crate", "git"])
def test_cargo_install(world, way):
    target, source = CACHE / "work/cargo-install", ["--git", REPO.as_uri(), "gfxup"]
    if way == "crate":
        sh("cargo", "package", "--no-verify", "--allow-dirty", "--target-dir", target, cwd=REPO)
        sh("tar", "xf", max(target.glob("package/*.crate"), key=os.path.getmtime), "-C", world.home)
        source = ["--path", next(world.home.glob("gfxup-*"))]
    sh("cargo", "install", "--debug", "--locked", "--root", world.root, "--target-dir", target, *source, cwd=world.root)
    world.binary = world.root / "bin/gfxup"
    world.release(10069, Bundle("gfx120X"))
    world.json("install")
    assert world.generates_on()


def test_the_release_script_makes_a_release_that_bootstraps(world):
    served = world.root / "served"
    world.release(10069, Bundle("gfx120X"))
    with serving(served) as url:
        sh(REPO / "scripts/release", url)
        shutil.move(REPO / "dist", served)
        world.run("sh", "-c", f"curl -fsS {url}/install.sh | sh -s -- --non-interactive")
        assert "is the newest" in world.run(world.store / "bin/gfxup", "self", "update").out
    assert world.generates_on()
    assert {"man/gfxup.1", "completions/_gfxup"} <= set(sh("tar", "tf", next(served.glob("*.tar.gz"))).split())
