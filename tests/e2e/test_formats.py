"""What an earlier release stored opens whole."""

import json
import shutil

import pytest

from helpers import snapshot
from rig.parts import FIXTURES

VERSIONS = sorted(path.name for path in (FIXTURES / "formats").iterdir() if path.is_dir())


@pytest.fixture(params=VERSIONS)
def saved(world, request):
    return FIXTURES / "formats" / request.param


def test_a_store_keeps_its_builds_choices_and_rollback(world, saved):
    shutil.copytree(saved / "store", world.store, symlinks=True)
    own = [build for build in world.json("list")["builds"] if "default" in build["profiles"]]
    builds = [(build["tag"], build["active"], build["features"]) for build in own]
    assert builds == [("b100", True, ["mtp"]), ("b200", False, ["mtp"])]
    answer = world.json("update", "--verify", "--offline", "--mirror", saved / "mirror")
    assert (answer["build"]["tag"], answer["checks"][0]["name"]) == ("b100", "checksum")
    assert answer["repairs"] == ["restored the launcher of llama-server"]
    world.json("use", "b200")
    assert "version: 200" in world.run("llama-server", "--version").out


def test_a_lock_file_installs_from_its_mirror(world, saved):
    pinned = ("--mirror", saved / "mirror", "--locked", saved / "gfxup.lock")
    assert world.json("install", "--backend", "cpu", "--proof", "start", *pinned)["build"]["tag"] == "b200"


def test_a_pack_tells_its_tag(world, saved):
    adopted = ("--from", next(saved.glob("mirror/files/*/llama-b200-*")), "--backend", "cpu", "--proof", "static")
    assert world.json("install", *adopted)["build"]["tag"] == "b200"


def test_a_store_of_a_later_release_is_left_alone(world):
    shutil.copytree(FIXTURES / "formats/1/store", world.store, symlinks=True)
    for file in [*world.store.rglob("*.json"), *world.store.rglob("*.spare")]:
        file.write_text(json.dumps({"schema": 1000}))
    before = snapshot(world.store)
    for command in (["update", "--verify"], ["list"], ["prune", "--keep", "1"], ["rollback"]):
        assert world.json(*command, code=3)["error"]["cause"] == "unsupported-format"
    assert snapshot(world.store) == before


def test_version_2_keeps_its_profiles_workloads_runtime_and_fork(world):
    saved = FIXTURES / "formats/2"
    shutil.copytree(saved / "store", world.store, symlinks=True)
    answer = world.json("update", "--verify", "--offline", "--profile", "fork", "--mirror", saved / "mirror")
    assert answer["build"]["tag"] == "b200" and "version: 200" in world.run("llama-server", "+fork", "--version").out
    (chat,) = world.json("workload", "list", "--profile", "fork")["workloads"]
    assert (chat["name"], chat["args"], chat["max_slowdown"], chat["origin"]) == ("chat", ["-hf", "a/b"], 30, "typed")
    assert world.json("rocm", "list")["runtimes"][0]["targets"] == ["gfx1201"]
    assert world.json("releases", "--from", "github:a/b", "--backend", "cpu", "--mirror", saved / "mirror")["releases"]


def test_version_3_keeps_its_baselines_notes_services_and_history(world):
    shutil.copytree(FIXTURES / "formats/3/store", world.store, symlinks=True)
    shutil.copytree(FIXTURES / "formats/3/serving", world.store, dirs_exist_ok=True, copy_function=shutil.copyfile)
    status = world.json("status", code=1)
    known = {one["name"]: one for one in status["workloads"]}
    assert (known["chat"]["origin"], known["chat"]["context"], known["other"]["origin"]) == ("typed", 512, "learnt")
    assert (status["services"][0]["unit"], status["timer"]) == ("chat.service", True)
    assert status["held"][0]["cause"] == "service-failed"
    assert [run["command"] for run in world.json("history")["runs"]] == ["update", "update", "install"]


def test_version_4_keeps_its_baselines_verdicts_services_and_history(world):
    shutil.copytree(FIXTURES / "formats/4/store", world.store, symlinks=True)
    shutil.copytree(FIXTURES / "formats/4/serving", world.store, dirs_exist_ok=True, copy_function=shutil.copyfile)
    status = world.json("status", code=1)
    (chat,) = status["workloads"]
    assert (chat["name"], chat["context"]) == ("chat", 512) and "text" in chat["questions"]
    assert (status["services"][0]["unit"], status["timer"]) == ("chat.service", True)
    assert [run["command"] for run in world.json("history")["runs"]][:2] == ["update", "update"]


def test_version_5_keeps_its_image_and_its_compose_service(world):
    shutil.copytree(FIXTURES / "formats/5/image", world.store, symlinks=True, copy_function=shutil.copyfile)
    status = world.json("status", code=None)
    assert (status["build"]["tag"], status["build"]["image"]["engine"]) == ("b100", "docker")
    assert status["workloads"][0]["args"][:2] == ["-m", "/models/mine.gguf"]
    assert (status["services"][0]["unit"], status["held"][0]["cause"]) == ("llama.compose", "garbage-output")
