"""The short cuts that the fixtures take change nothing that a test can see."""

import json

import pytest

from helpers import rocm
from rig.bundles import Bundle
from rig.parts import sha256
from rig.world import World


def describe(world):
    """Each file of the home folder, with its mode, its number of names and its content."""
    files = {}
    for path in world.home.rglob("*"):
        if path.is_symlink():
            content = path.readlink()
        elif path.is_dir():
            content = None
        elif path.name == "gfxup-history.jsonl":
            content = {**json.loads(path.read_text()), "time": None}
        else:
            content = sha256(path)
        files[path.relative_to(world.home)] = (path.lstat().st_mode, path.lstat().st_nlink, content)
    return files


@pytest.mark.parametrize(("host", "bundle"), [("dual-r9700-igpu", Bundle("gfx120X")), ("rx7900xtx-arch", rocm())])
def test_a_copied_store_is_the_same_as_a_freshly_installed_one(world, install_copy, host, bundle):
    install_copy(world, host, bundle)
    with World(world.binary, host) as fresh:
        fresh.release(10050, bundle)
        fresh.json("install")
        assert describe(world) == describe(fresh)
