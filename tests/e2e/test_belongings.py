"""What the user has stays theirs: features, choices, files and permissions."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from helpers import build_number, causes, check, snapshot
from rig import source_tree
from rig.bundles import Bundle, library
from rig.parts import TOOLS, sh

RDNA4 = Bundle("gfx120X")


@pytest.mark.parametrize("lesser", [Bundle("gfx120X", mtp=False, tools=TOOLS), Bundle("gfx120X", tools=TOOLS[:2])])
def test_a_build_that_lacks_something_is_held_back_until_accepted(installed, lesser):
    installed.release(10060, RDNA4)
    installed.release(10069, lesser)
    answer = installed.json("update")
    assert (build_number(answer), causes(answer)) == (10060, ["missing-feature"])
    installed.json("update")
    installed.github.archive_bytes = 0
    assert causes(installed.json("update")) == ["missing-feature"] and installed.github.archive_bytes == 0
    assert installed.json("update", "--check")["available"] is None
    installed.json("update", "--accept", "nonsense", code=2)
    assert build_number(installed.json("update", "--accept", "missing-feature")) == 10069


def test_check_sees_that_a_changed_host_earns_another_try(installed):
    installed.release(10069, Bundle("gfx120X", "crash-at-start"))
    installed.json("update")
    assert installed.json("update", "--check")["available"] is None
    installed.system_rocm()
    assert installed.json("update", "--check")["available"]["tag"].startswith("b10069")


def test_rollback_and_use_bring_back_a_builds_own_choices(installed):
    installed.release(10060, Bundle("vulkan"))
    installed.json("install", "--backend", "vulkan", "--tag", "b10060-mix-fb3d4ca")
    installed.json("rollback")
    installed.release(10069, RDNA4, Bundle("vulkan"))
    assert installed.json("update", "--check")["available"]["backend"] == "rocm"
    installed.json("use", "b10060")
    assert installed.json("update")["changed"] is False


def test_a_rollback_from_a_git_commit_holds_until_the_next_commit(world):
    tree = source_tree.repository(world.root / "source")
    first = world.json("install", "--backend", "cpu", "--source", f"{tree.as_uri()}#topic")["build"]["commit"]
    source_tree.commit(tree)
    world.json("update")
    world.json("rollback")
    assert world.json("update")["build"]["commit"] == first
    third = source_tree.commit(tree)
    assert world.json("update")["build"]["commit"] == third


@pytest.mark.parametrize("mirror", ["mirorr", "{url}/mirorr", "me:planted@{host}/m", "http:/me:planted@{host}/m"])
def test_a_mistyped_mirror_is_not_remembered(installed, mirror):
    url = installed.github.url
    done = installed.run("gfxup", "install", "--mirror", mirror.format(url=url, host=url[7:]), code=None)
    assert "planted" not in done.err + "".join(file.read_text() for file in installed.store.rglob("*.json"))
    installed.release(10069, RDNA4)
    assert build_number(installed.json("update")) == 10069


def test_adopting_a_folder_takes_the_build_and_what_it_loads(world):
    folder, outside = Bundle("gfx120X", needs="libfar.so.1").copy(world.root / "build"), world.root / "outside"
    (outside / "papers").mkdir(parents=True)
    for name in ("libfar.so.1", "libprivate.so.1"):
        library(outside, name, "-xc", "/dev/null")
        (folder / name).symlink_to(outside / name)
    for name in (".env", ".git/config", "models/big.gguf", "notes.txt", "rocblas/.env", "../outside/papers/key"):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text("planted")
    (folder / "llama-start.sh").write_text("#!/bin/sh\necho planted")
    (folder / "llama-start.sh").chmod(0o755)
    (folder / "papers").symlink_to(outside / "papers")
    (folder / "libkey.so").symlink_to(outside / "papers/key")
    shutil.copy("/bin/true", folder / "backup-tool")

    def files(root):
        return {path.relative_to(root) for path in root.rglob("*") if not path.is_dir()}

    taken = Path(world.json("install", "--from", folder)["build"]["path"])
    assert files(taken) == files(RDNA4.folder()) | {Path("libfar.so.1")}
    shutil.rmtree(outside)
    assert world.generates_on()


@pytest.mark.parametrize("name", ["state.json", "current/mine", "current"])
def test_a_name_that_is_taken_in_the_stores_folder_is_left_alone(world, name):
    (world.store / name).parent.mkdir(parents=True)
    (world.store / name).write_text('{"mine": 1}')
    before = snapshot(world.store)
    assert "is not gfxup's" in world.json("install", "--from", RDNA4.folder(), code=3)["error"]["message"]
    for command in (["update"], ["prune"], ["self", "uninstall"]):
        world.json(*command, code=None)
    assert snapshot(world.store) == before


def test_only_what_gfxup_made_is_removed(world):
    for name in ("conda-cache/mine", "builds/mine/receipt.json", "records/mine.spare", f"downloads/{'0' * 64}.iso"):
        (world.store / name).parent.mkdir(parents=True, exist_ok=True)
        (world.store / name).write_text("mine")
    before = snapshot(world.store)
    world.json("install", "--from", RDNA4.folder())
    world.json("prune", "--keep", "1")
    world.json("self", "uninstall")
    assert snapshot(world.store) == before


def test_a_mirror_leaves_someone_elses_install_script_alone(world):
    world.release(10069, RDNA4)
    script = world.home / "mirror/gfxup/install.sh"
    script.parent.mkdir(parents=True)
    script.write_text("mine")
    assert "did not write" in world.run("gfxup", "mirror", "mirror").err
    assert script.read_text() == "mine"


@pytest.mark.parametrize(("mode", "umask"), [(0o755, 0o077), (0o755, 0o027), (0o700, 0o022)])
def test_new_files_are_as_open_as_the_store(installed, mode, umask):
    installed.store.chmod(mode)
    installed.release(10069, RDNA4)
    build = Path(installed.json("update", umask=umask)["build"]["path"]).parents[1]
    made = [build, *build.rglob("*"), installed.store / "state.json", *installed.store.glob(f"records/{build.name}*")]
    assert {path.stat().st_mode & 0o044 for path in made} == {mode & 0o044}
    assert {path.stat().st_mode & 0o011 for path in [build, *build.rglob("llama-*")]} == {mode & 0o011}


def test_a_store_copied_with_its_links_followed_is_mended_offline(installed):
    installed.store.rename(installed.home / "original")
    sh("cp", "-rL", installed.home / "original", installed.store)
    shutil.rmtree(installed.home / "original")
    assert installed.json("update", "--verify", "--offline")["repairs"]
    assert (installed.store / "current").is_symlink() and installed.generates_on()
    installed.json("verify")


@pytest.mark.parametrize("name", ["state.json", "current/receipt.json"])
def test_a_flipped_bit_in_the_version_is_damage(installed, name):
    file = installed.store / name
    version = json.loads(file.read_text())["schema"]
    file.write_text(file.read_text().replace(f'"schema":{version}', f'"schema":{version ^ 2}', 1))
    assert json.loads(file.read_text())["schema"] > version
    installed.json("update", "--verify")
    assert json.loads(file.read_text())["schema"] == version


@pytest.mark.parametrize("home", ["/tmp/$ORIGIN/gfxup", "/tmp/a${LIB}b", "~someone/gfxup"])
def test_a_store_that_the_loader_or_a_shell_would_misread_is_refused(world, home):
    assert world.json("install", "--dry-run", env={"GFXUP_HOME": home}, code=2)["instructions"]


@pytest.mark.parametrize("home", ["~/kept", "$HOME/kept"])
def test_an_unexpanded_home_means_the_home_folder(world, home):
    world.json("install", "--from", RDNA4.folder(), "--proof", "static", env={"GFXUP_HOME": home})
    assert os.listdir(world.home) == ["kept"]


def test_a_split_must_put_weights_on_each_gpu(world):
    lopsided = 'for word; do shift; [ "$word" != 1,1 ] || word=1,0; set -- "$@" "$word"; done'
    answer = world.json("verify", RDNA4.wrapped(world.root / "build", lopsided), code=1)
    assert "only 1 of ROCm0 and ROCm1" in check(answer, "inference")["detail"]


def test_a_mirror_of_thousands_of_releases_is_looked_through(world):
    """In cubic time this would run into the test's own time limit; scripts/benchmark.py times it."""
    row = '[[asset]]\npublisher="unsloth"\ntag="b{0}"\nname="a{0}"\nkind="rocm"\narch="x86_64"\nsha256="{0:064}"\n'
    rows = [row.format(n) + f'targets=["{"gfx1201" if n == 1 else "gfx1100"}"]' for n in range(6000, 0, -1)]
    (world.home / "index.toml").write_text("\n".join(["version=1", *rows]))
    process = world.spawn("gfxup", "--json", "install", "--dry-run", "--mirror", ".", stdout=subprocess.PIPE)
    try:
        assert [row["tag"] for row in json.loads(process.communicate(timeout=60)[0])["candidates"]] == ["b1"]
    finally:
        process.kill()
