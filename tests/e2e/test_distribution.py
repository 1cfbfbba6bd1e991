"""gfxup does its main job away from the checkout, however it was built. Each case is a whole compile."""

import os
import re
import shutil
import sys

import pytest

from rig.bundles import Bundle
from rig.nginx import serving
from rig.parts import CACHE, REPO, sh
from rig.world import free_port

pytestmark = pytest.mark.slow


def assert_holds_the_manual(folder):
    for page in [REPO / "README.md", *REPO.glob("docs/*.md")]:
        copy = folder / page.relative_to(REPO)
        for link in re.findall(r"\]\(([^)#]+)", copy.read_text()):
            assert (copy.parent / link).exists(), link
    assert (folder / "assets/Dockerfile").exists() and list(folder.glob("assets/ci/*"))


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
    assert world.generates_on() and "cargo" in world.json("self", "update", code=3)["error"]["message"]


@pytest.fixture(scope="module")
def release():
    """What scripts/release makes, and the port that it is to be served on."""
    port = free_port()
    sh(REPO / "scripts/release", f"http://127.0.0.1:{port}")
    yield REPO / "dist", port
    shutil.rmtree(REPO / "dist")


def test_the_archive_bootstraps(world, release):
    served = shutil.copytree(release[0], world.root / "served")
    world.release(10069, Bundle("gfx120X"))
    with serving(served, release[1]) as url:
        world.run("sh", "-c", f"curl -fsS {url}/install.sh | sh -s -- --non-interactive")
        assert "is the newest" in world.run(world.store / "bin/gfxup", "self", "update").out
    assert world.generates_on()
    sh("tar", "xf", next(served.glob("*.tar.gz")), cwd=served)
    assert (served / "man/gfxup.1").exists() and (served / "completions/_gfxup").exists()
    assert_holds_the_manual(served)


@pytest.mark.parametrize("manager", ["uv", "pipx", "pip", "dpkg"])
def test_a_package_does_the_main_job(world, release, manager):
    wheel, tools = next(release[0].glob("*.whl")), world.root / "venv/bin"
    sh(sys.executable, "-m", "venv", tools.parent)
    if manager == "dpkg":
        sh("dpkg", f"--root={world.root}/system", "--force-depends,not-root", "-i", *release[0].glob("*.deb"))
        world.binary = world.root / "system/usr/bin/gfxup"
        assert all((world.root / "system/usr/share" / name).exists() for name in ("man/man1/gfxup.1.gz", "zsh"))
    elif manager == "pip":
        sh(tools / "pip", "install", wheel)
        world.binary = tools / "gfxup"
    else:
        sh(tools / "pip", "install", manager)
        command = ["tool", "install", "--offline", "--python", sys.executable] if manager == "uv" else ["install"]
        sh("env", f"HOME={world.home}", tools / manager, *command, wheel)
        world.binary = world.home / ".local/bin/gfxup"
    assert_holds_the_manual(world.binary.resolve().parents[1] / "share/doc/gfxup")
    world.release(10069, Bundle("gfx120X"))
    world.json("install")
    assert world.generates_on()
    assert manager.replace("dpkg", "package manager") in world.json("self", "update", code=3)["error"]["message"]
