"""Mirrors, lock files and packed builds."""

import shutil
import tomllib

import pytest

from helpers import build_number, causes, flip_bit
from rig.bundles import Bundle
from rig.nginx import serving
from rig.publishers import commit_of
from rig.world import World

RDNA4, RDNA3 = Bundle("gfx120X"), Bundle("gfx110X")


@pytest.fixture
def mirror(world):
    source = Bundle("cpu").archive()
    world.release(10050, RDNA4, RDNA3, Bundle("gfx1151"), Bundle("vulkan"), Bundle("cpu"), source=source)
    assert world.json("mirror", "../mirror", "--gfx", "gfx1201,gfx1100", umask=0o077)["changed"]
    return world.root / "mirror"


def index(mirror):
    return tomllib.loads((mirror / "index.toml").read_text())


def test_a_mirror_holds_what_its_targets_need_and_refreshes_incrementally(world, mirror):
    assert sorted(asset["kind"] for asset in index(mirror)["asset"]) == ["cpu", "rocm", "rocm", "source", "vulkan"]
    world.github.archive_bytes = 0
    assert world.json("mirror", mirror)["changed"] is False and world.github.archive_bytes == 0

    damaged = next(mirror.glob("files/*/*gfx120X*"))
    flip_bit(damaged)
    world.json("mirror", mirror)
    assert world.github.archive_bytes == damaged.stat().st_size

    world.release(10069, RDNA4)
    world.json("mirror", mirror, "--gfx", "gfx1201", "--releases", 1)
    assert build_number(world.json("install", "--mirror", mirror, "--tag", "b10050-mix-fb3d4ca")) == 10050
    world.json("mirror", mirror, "--gfx", "gfx1201", "--releases", 1, "--prune")
    assert not damaged.exists() and not list(mirror.glob("files/*/*gfx110X*"))


def test_a_rate_limited_api_costs_only_what_needs_it(world):
    world.release(10069, RDNA4, Bundle("vulkan"))
    world.github.is_rate_limited, world.github.has_feed = True, False
    assert sorted(asset["kind"] for asset in world.json("mirror", "mirror")["assets"]) == ["rocm", "vulkan"]
    next(world.home.glob("mirror/files/*/*gfx120X*")).unlink()
    assert "gfxup mirror" in world.json("install", "--mirror", "mirror")["instructions"][0]
    world.json("pack", "notes.txt", code=2)


def test_a_failed_refresh_leaves_the_mirror_as_it_was(world, mirror):
    before = index(mirror)
    world.release(10069, RDNA4)
    world.github.cut_after = [1000] + [0] * 100
    world.json("mirror", mirror, "--prune", code=3)
    assert index(mirror) == before
    world.json("install", "--mirror", mirror)


def test_with_github_down_a_folder_and_nginx_both_serve(world, mirror):
    world.github.is_down = True
    world.github.requests.clear()
    assert world.json("install", "--mirror", mirror, "--offline")["changed"]
    assert world.json("install", "--mirror", mirror)["changed"] is False
    assert world.json("update")["changed"] is False
    shutil.rmtree(world.store)
    with serving(mirror) as url:
        login = {"GFXUP_MIRROR": url.replace("//", "//someone:planted@")}
        assert [world.json("install", env=login)["changed"] for _ in range(2)] == [True, False]
    assert world.generates_on() and not world.github.requests
    assert "planted" not in "".join(file.read_text() for file in world.store.rglob("*.json"))


def test_a_lock_pins_the_proven_release_and_refuses_a_changed_byte(world, mirror):
    world.json("install")
    world.release(10069, RDNA4, RDNA3)
    world.json("lock", "--gfx", "gfx1201,gfx1100")
    pinned = tomllib.loads((world.home / "gfxup.lock").read_text())["asset"]
    assert {(asset["tag"], asset["commit"]) for asset in pinned} == {
        ("b10050-mix-fb3d4ca", commit_of(pinned[0]["tag"]))
    }

    shutil.rmtree(world.store)
    flip_bit(next(mirror.glob("files/*/*gfx120X*")))
    assert causes(world.json("install", "--locked", "gfxup.lock", "--mirror", mirror, code=1)) == ["checksum-mismatch"]
    assert build_number(world.json("install", "--locked", "gfxup.lock")) == 10050
    assert world.json("update")["changed"] is False
    world.become("strix-halo")
    shutil.rmtree(world.store)
    assert "lock file" in world.json("install", "--locked", "gfxup.lock", code=1)["error"]["message"]


def test_hand_edited_files_get_the_line_and_the_cause(world, mirror):
    world.json("lock", "--mirror", mirror)
    for file, flags in ((world.home / "gfxup.lock", ["--locked", "gfxup.lock"]), (mirror / "index.toml", [])):
        clean, command = file.read_text(), ("install", "--dry-run", "--mirror", mirror, *flags)
        expected = world.json(*command)["candidates"]
        file.write_bytes(clean.replace("sha256", "SHA256").replace("\n", "\r\n\r\n").encode("utf-8-sig"))
        assert world.json(*command)["candidates"] == expected

        for good, bad in {'sha256 = "': 'sha256 = "z', "kind =": "knid =", 'name = "': 'name = "../'}.items():
            file.write_text(clean.replace(good, bad, 1))
            line = clean[: clean.index(good)].count("\n") + 1
            assert f"line {line}:" in world.json(*command, code=2)["error"]["message"]
        file.write_text(clean.replace("version = 2", "version = 99"))
        assert world.json(*command, code=3)["error"]["cause"] == "unsupported-format"
        file.write_text(clean)


def test_builds_of_a_publisher_that_this_host_does_not_know_are_not_left_out_silently(world, mirror):
    world.json("lock", "--mirror", mirror, "--output", "first.lock")
    for file in (mirror / "index.toml", world.home / "first.lock"):
        file.write_text(file.read_text().replace('"unsloth"', '"halo"', 1))
    note = "builds from `halo` are left out"

    def says(*command):
        return note in " ".join(world.run("gfxup", *command, "--mirror", mirror).err.split())

    assert not says("install", "--dry-run", "--locked", "first.lock")
    for command in (["install", "--dry-run"], ["install"], ["update"], ["releases"], ["lock"], ["mirror", "copy"]):
        assert says(*command), command
    assert not says("update", "-q")
    (world.store / "config.toml").write_text('[[publisher]]\nname = "halo"\nrepo = "halo-box/strix-llama.cpp"\n')
    assert not says("install", "--dry-run")


def test_packing_is_reproducible_and_the_pack_proves_elsewhere(installed, binary):
    mirror = installed.root / "mirror"
    first = installed.json("pack", "first.tar.zst")["asset"]
    shutil.rmtree(installed.store)
    installed.json("install", umask=0o077)
    assert installed.json("pack", "--mirror", mirror)["asset"]["sha256"] == first["sha256"]
    for source in (["--from", installed.home / "first.tar.zst"], ["--mirror", mirror]):
        with World(binary) as fresh:
            build = fresh.json("install", *source)["build"]
            assert (build["tag"], build["commit"], build["proof"]) == (first["tag"], first["commit"], "inference")
            assert fresh.generates_on()
