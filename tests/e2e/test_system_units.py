"""Root's store serves another user, under a real system manager in a container."""

import shutil

import pytest

from helpers import LINE, WRONG, build_number, on_model, rocm, update, workloads
from rig import debian, models
from rig.world import free_port, is_listening, wait_for

pytestmark = pytest.mark.slow
SHARED_LINE = ("-m", "/srv/mine.gguf", *models.FLAGS)


@pytest.fixture
def root(world):
    """The container's root folder. Its user `llama` has no home, and only the group `render` may open the GPU."""
    world.become("rx7900xtx-arch")
    world.release(10050, rocm())
    with debian.booted(world) as root:
        for folder in ("srv", "root"):
            shutil.copyfile(models.random_model(), root / folder / "mine.gguf")
        world.env |= {"HOME": "/root", "TMPDIR": "/tmp", "GFXUP_HOME": "/opt/gfxup"}
        devices = [world.sysroot / "dev/kfd", *world.sysroot.glob("dev/dri/*")]
        world.run("/usr/sbin/useradd", "--system", "--home-dir=/nonexistent", "llama")
        world.run("/usr/sbin/groupadd", "--force", "render")
        world.run("sh", "-c", 'chgrp render "$@" && chmod 660 "$@" && install -d -m 755 /opt/gfxup', "-", *devices)
        world.json("install")
        yield root


def add_from_roots_home(world, *line, **options):
    command = ("env", "--chdir=/root", world.binary, "service", "add", "chat", "--user", "llama", "--", *line)
    return world.run(*command, "--port", free_port(), **options)


def test_the_timer_guards_a_unit_that_was_added_from_roots_home(world, root):
    assert "serves at" in add_from_roots_home(world, *SHARED_LINE).out
    world.release_changed(10060, rocm(WRONG), on_model("id -un >>/tmp/who"))
    world.run("systemctl", "start", "gfxup-update.service")
    assert [held["cause"] for held in world.json("status")["held"]] == ["garbage-output"]
    assert set(world.run("cat", "/tmp/who").out.split()) == {"llama"}
    world.release(10070, rocm())
    assert update(world, "--now")[0] == 10070 and world.json("status")["services"][0]["builds"][0].startswith("b10070")
    as_llama = ("setpriv", "--reuid=llama", "--regid=llama", "--clear-groups")
    assert "is a system unit" in world.run(*as_llama, "/opt/gfxup/bin/gfxup", "status", code=1).err


def test_no_unit_is_written_that_its_user_could_not_start(world, root):
    assert "`llama` cannot enter `/root`" in add_from_roots_home(world, *LINE, code=3).err
    assert "must be able to read" in add_from_roots_home(world, "-m", "/root/mine.gguf", code=1).err
    del world.env["GFXUP_HOME"]
    world.json("install")
    assert "cannot reach the store in `/root/" in add_from_roots_home(world, *SHARED_LINE, code=3).err
    assert not list(root.glob("etc/systemd/system/chat*"))


def adopt(world, root, settings, line):
    port = free_port()
    (root / "etc/systemd/system/chat.service").write_text(
        f"[Service]\nExecStart=/opt/gfxup/bin/llama-server {' '.join(line)} --port {port}\n"
        f"SupplementaryGroups=render\nBindReadOnlyPaths={world.sysroot}\nBindPaths={world.sysroot}/dev\n{settings}\n"
    )
    world.run("systemctl", "start", "chat")
    wait_for(lambda: is_listening(port))
    return world.run("gfxup", "service", "add", "chat", "--now")


@pytest.mark.parametrize("settings", ["User=llama", "DynamicUser=yes", "ProtectSystem=strict\nProtectHome=tmpfs"])
def test_a_unit_that_can_write_nowhere_is_guarded_all_the_same(world, root, settings):
    adopt(world, root, settings, SHARED_LINE)
    assert [workload["state"] for workload in workloads(world).values()] == ["proven"]
    world.release(10060, rocm(WRONG))
    assert update(world, "--now") == (10050, ["garbage-output"])


def test_a_model_that_only_the_units_sandbox_has_stops_no_update_and_the_owner_is_told(world, root):
    settings = "User=llama\nBindReadOnlyPaths=/srv:/mnt"
    assert "has no workload" in adopt(world, root, settings, ("-m", "/mnt/mine.gguf", *models.FLAGS)).err
    world.release(10060, rocm())
    assert "has no workload" in world.run("gfxup", "update", "--now").err
    assert build_number(world.json("status", code=1)) == 10060
