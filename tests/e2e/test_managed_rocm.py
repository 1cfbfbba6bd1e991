"""AMD's wheels in the store mend a bundle whose own ROCm fails, with no root."""

import json
import shutil
import tomllib

import pytest

from helpers import causes, check, flip_bit, leftovers
from rig import wheels
from rig.bundles import Bundle

CRASHING = Bundle("gfx110X", "crash-at-start")
# No real wheel is within reach, so only a version without pins can have the simulated ones' hashes.
VERSION = "10.2.0"


@pytest.fixture(autouse=True)
def amd(world):
    world.become("rx7900xtx-arch")
    world.publishers.amd(VERSION, wheels.simulated(VERSION, ["gfx1100", "gfx1201"]))


@pytest.fixture
def vouched(world):
    """The hashes are known, as a pinned version's are, and nothing is installed."""
    world.json("rocm", "install", VERSION, "--allow-unpinned")
    world.json("rocm", "remove", VERSION)
    world.github.requests.clear()


def fetched(world):
    return {path.split("/")[-2].removeprefix("rocm-sdk-") for path, _ in world.github.requests if ".whl" in path}


def test_the_ladder_rescues_a_crashing_bundle_and_a_mirror_and_lock_carry_it(world, vouched):
    world.release(10069, CRASHING, Bundle("vulkan"))
    world.drop_privileges()
    done = world.run("gfxup", "--json", "install")
    assert json.loads(done.out)["build"]["ordering"] == "managed" and "fetching AMD's ROCm" in done.err
    assert fetched(world) == {"core", "libraries", "device-gfx1100"}
    assert world.generates_on() and not leftovers(world)
    assert world.json("rocm", "remove", VERSION, code=3)["error"]["cause"] == "store-busy"

    world.json("mirror", "mirror")
    world.json("lock")
    assert tomllib.loads((world.home / "gfxup.lock").read_text())["version"] == 2
    for source in (["--locked"], ["--mirror", "mirror", "--offline"]):
        world.json("self", "uninstall")
        assert not world.store.exists()
        world.github.is_down = "--offline" in source
        assert world.json("install", *source)["build"]["ordering"] == "managed"
        assert world.generates_on()


def test_wrong_bytes_for_a_pin_leave_nothing_and_the_ladder_goes_on(world):
    world.publishers.amd("10.1.0", wheels.simulated(VERSION, ["gfx1100", "gfx1201"]))
    for flags in ([], ["--allow-unpinned"]):
        assert world.json("rocm", "install", "10.1", *flags, code=1)["error"]["cause"] == "checksum-mismatch"
    world.release(10069, CRASHING, Bundle("vulkan"))
    answer = world.json("install", "--no-source")
    assert (answer["build"]["backend"], causes(answer)) == ("vulkan", ["startup-crash"])
    assert not leftovers(world) and not list(world.store.rglob("*amdhip*"))
    # A new runtime is a changed host, on which the bundle gets another try.
    world.json("rocm", "install", VERSION, "--allow-unpinned")
    assert world.json("update")["build"]["ordering"] == "managed"


def test_an_unpinned_version_needs_consent_and_is_held_to_its_first_hashes(world):
    assert world.json("rocm", "install", VERSION, code=1)["error"]["cause"] == "no-checksum"
    assert not fetched(world)
    assert [world.json("rocm", "install", VERSION, "--allow-unpinned")["changed"] for _ in "12"] == [True, False]
    world.github.requests.clear()
    world.json("rocm", "install", VERSION, "--allow-unpinned", "--gfx", "gfx1201")
    assert fetched(world) == {"device-gfx1201"}
    assert world.json("rocm", "list")["runtimes"][0]["targets"] == ["gfx1100", "gfx1201"]
    world.json("rocm", "remove", VERSION)
    world.publishers.amd(VERSION, wheels.simulated(VERSION, ["gfx1100"], "no-device"))
    assert world.json("rocm", "install", VERSION, code=1)["error"]["cause"] == "checksum-mismatch"


def test_a_runtime_is_rehashed_and_repaired(world, vouched):
    world.json("install", "--from", Bundle("gfx110X", plugin=True, ships_rocm=False).archive())
    flip_bit(next(world.store.rglob("*.hsaco")))
    assert check(world.json("verify", code=1), "checksum")["cause"] == "modified-files"
    assert "afresh" in world.json("update", "--verify")["repairs"][0]
    next(world.store.rglob("libamdhip64.so.7")).unlink()
    assert world.json("update")["build"]["ordering"] == "managed"
    shutil.rmtree(world.store / "gfxup-rocm" / VERSION)
    assert world.json("update")["build"]["ordering"] == "managed"
    world.json("verify")


def test_nothing_is_fetched_that_cannot_help_or_was_not_asked_for(world, vouched):
    world.json("verify", CRASHING.archive(), code=1)
    for bundle in (Bundle("gfx110X", targets=("gfx1201",)), Bundle("gfx110X", needs="libabsent.so.1")):
        world.json("install", "--from", bundle.archive(), code=1)
    world.release(10069, CRASHING)
    world.json("mirror", "mirror")
    world.json("lock")
    for source in (["--mirror", "mirror"], ["--locked"]):
        world.json("install", "--no-source", *source, code=1)
    assert not fetched(world)
