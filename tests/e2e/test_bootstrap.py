"""`curl | sh`, `self update` and `self uninstall`."""

import shutil
import subprocess

import pytest

from helpers import flip_bit, require
from rig.bundles import Bundle, pack
from rig.nginx import serving
from rig.parts import REPO, sh, sha256
from rig.terminal import Terminal

SCRIPT = (REPO / "scripts/install.sh").read_bytes()


@pytest.fixture
def release(world):
    """A mirror's bootstrap has a release's files."""
    world.release(10069, Bundle("gfx120X"))
    world.json("mirror", "../mirror")
    return world.root / "mirror/gfxup"


@pytest.mark.parametrize(("shell", "fetcher"), [("dash", "curl"), ("bash", "curl"), ("busybox sh", "wget")])
def test_curl_into_sh_gives_a_working_launcher(world, release, shell, fetcher):
    require(shell.split()[0])
    needed = ["cp", "grep", "gzip", "head", "mkdir", "mktemp", "mv", "rm", "sha256sum", "tar", "tr", "uname"]
    for name in [*needed, fetcher, shell.split()[0]]:
        (world.tools / name).symlink_to(shutil.which(name))
    world.env["PATH"] = str(world.tools)
    world.drop_privileges()
    with serving(release) as url:
        (release / "install.sh").write_bytes(SCRIPT.replace(b"release_url=''", f"release_url='{url}'".encode()))
        pipeline = f"{shutil.which('curl')} -fsS {url}/install.sh | {shell} -s -- --non-interactive"
        world.run("/bin/sh", "-c", pipeline)
    assert world.generates_on()


def test_a_folder_mirror_bootstraps_offline_and_a_changed_byte_is_refused(world, release):
    install = ("sh", release / "install.sh", "--offline", "--mirror", release.parent)
    world.run(*install)
    assert world.generates_on()
    shutil.rmtree(world.store)
    flip_bit(next(release.glob("*.tar.gz")))
    assert "SHA-256" in world.run(*install, code=1).err
    assert not list((world.store / "bin").iterdir())


def test_every_truncation_of_the_script_is_harmless(world, release):
    world.env["GFXUP_MIRROR"] = str(release.parent)
    for length in range(len(SCRIPT.rstrip())):
        # With no PATH, any command that it tried to run would show as not found.
        done = subprocess.run(["/bin/sh"], input=SCRIPT[:length], env={**world.env, "PATH": ""}, capture_output=True)
        assert not done.stdout and (not done.stderr or b"Syntax error" in done.stderr), length
    assert not world.store.exists()


def test_self_update_replaces_gfxup_and_the_launchers_only_with_a_sound_newer_one(world, release):
    world.json("install")
    own, update = world.store / "bin/gfxup", ("self", "update", "--mirror", release.parent)
    world.binary, version = own, world.run(own, "--version").out.split()[1]
    world.json("self", "update", code=3)
    assert world.json(*update)["changed"] is False

    def publish(program):
        folder = world.root / "newer"
        folder.mkdir(exist_ok=True)
        (folder / "gfxup").write_bytes(program)
        archive = pack(folder, release / f"gfxup-{newer}-{sh('uname', '-m').strip()}-linux.tar.gz")
        (release / "SHA256SUMS").write_text(f"{sha256(archive)}  {archive.name}\n")
        return archive

    newer = "9" + version[1:]
    program = own.read_bytes().replace(version.encode(), newer.encode())
    publish(b"#!/bin/sh\nexit 1\n")
    assert world.json(*update, code=1)["error"]["cause"] == "startup-crash"
    flip_bit(publish(program))
    assert world.json(*update, code=1)["error"]["cause"] == "checksum-mismatch"
    publish(program)
    assert world.json(*update)["version"] == newer
    assert (world.store / "bin/llama-server").read_bytes() == program
    world.json("verify")


def test_uninstall_removes_only_what_gfxup_made(installed):
    mine = [installed.store / "bin/mine", installed.store / "builds/notes.txt", installed.store / "models/a.gguf"]
    for file in mine:
        file.parent.mkdir(exist_ok=True)
        file.touch()
    terminal = Terminal(installed, "gfxup", "self", "uninstall")
    terminal.answer("Go on?", "n")
    assert terminal.finish() == 0
    with installed.serve():
        installed.json("self", "uninstall", code=3)
    installed.json("self", "uninstall")
    assert sorted(path for path in installed.store.rglob("*") if not path.is_dir()) == mine
    assert installed.json("self", "uninstall")["changed"] is False
