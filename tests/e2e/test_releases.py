"""Any release can be found and installed: an old one, a fork's, one by address, or a pull request."""

import tomllib

import pytest

from helpers import build_number
from rig import source_tree
from rig.bundles import Bundle
from rig.parts import sh, sha256

ROCM, VULKAN, FORK = Bundle("gfx120X"), Bundle("vulkan"), "Someone/llama.cpp"


def publish_fork(world, tag, top="."):
    names = ("llama-ubuntu-rocm-multiarch-x64.tar.gz", "llama-windows-rocm-gfx120X-x64.zip")
    return world.publishers.publish(FORK, tag, dict.fromkeys(names, ROCM.archive(top=top)))


def listed(world, *flags):
    return [(row["tag"][:6], row["backend"], row["state"]) for row in world.json("releases", *flags)["releases"]]


def test_releases_shows_each_builds_state_also_from_a_mirror_and_without_the_api(installed):
    installed.release(10060, ROCM, VULKAN, Bundle("gfx110X"))
    installed.release(10069, Bundle("gfx120X", "crash-at-start"))
    installed.json("update")
    expected = [
        ("b10069", "rocm", "rejected"),
        ("b10060", "rocm", "active"),
        ("b10060", "vulkan", None),
        ("b10050", "rocm", "kept"),
    ]
    first = installed.json("releases", "--limit", 1)["releases"]
    assert listed(installed) == expected and [(row["date"][:7], row["size"] > 0) for row in first] == [
        ("2026-07", True)
    ]
    installed.json("mirror", "mirror", "--releases", 2)
    assert listed(installed, "--mirror", "mirror", "--offline") == expected[:3]
    installed.github.is_rate_limited = True
    assert listed(installed) == expected
    installed.github.is_down = True
    assert installed.json("releases", code=3)["error"]["cause"] == "network"


def test_old_releases_are_paged_to_and_a_number_finds_its_tag(world):
    world.release(9800, ROCM)
    for build in range(9801, 10051):
        world.publishers.unsloth(build, {"gfx120X": world.model})
    assert listed(world, "--from", "unsloth", "--limit", 1000)[250:] == [("b9800-", "rocm", None)]
    assert len(world.github.requests) == 3
    assert world.json("install", "--tag", 9800)["build"]["tag"] == "b9800-mix-fb3d4ca"
    world.publishers.upstream(9800, [ROCM])
    assert world.json("install", "--tag", "B9800")["build"]["publisher"] == "ggml-org"
    assert "gfxup releases" in world.json("install", "--tag", 9700, "--no-source", code=1)["instructions"][0]
    world.release(10069, ROCM)
    assert build_number(world.json("install", "--tag", "latest")) == 10069 and world.active()["pin"] is None


def test_a_fork_is_used_only_when_named_and_travels_in_a_lock_and_a_mirror(installed):
    publish_fork(installed, "Nightly-1")
    assert not installed.json("update")["changed"]
    answer = installed.json("install", "--from", f"github:{FORK}")
    assert (answer["build"]["publisher"], answer["build"]["tag"]) == (f"github:{FORK}", "nightly-1")
    publish_fork(installed, "Nightly-2", "next")
    assert [installed.json("update")["changed"] for _ in "12"] == [True, False]
    installed.json("lock", "--from", f"github:{FORK}")
    installed.json("mirror", "mirror", "--locked", "gfxup.lock")
    assert tomllib.loads((installed.home / "mirror/index.toml").read_text())["version"] == 2
    installed.json("self", "uninstall")
    installed.json("install", "--mirror", "mirror", "--no-source", code=1)
    assert installed.json("install", "--locked", "--mirror", "mirror", "--offline")["build"]["tag"] == "nightly-2"
    assert installed.generates_on()


def test_config_toml_lists_publishers_and_a_bad_one_never_stops_a_launcher(installed):
    publish_fork(installed, "v1", "fork")
    config = installed.store / "config.toml"
    config.write_text(f'\ufeff[[Publisher]]\r\n\r\nName = "Mine"\r\nrepo = "{FORK}"\r\npreferred = true\r\n')
    assert installed.json("update")["build"]["publisher"] == "mine"
    config.write_text("strict = true\n[[publisher\n")
    assert "config.toml`, line 2" in installed.json("update", code=2)["error"]["message"]
    assert "version" in installed.run("llama-server", "--version").err
    installed.json("self", "uninstall")
    assert list(installed.store.iterdir()) == [config]


def test_an_archive_by_address_needs_its_hash_and_keeps_no_secret(world):
    world.github.files["/own.tar.gz"] = archive = ROCM.archive()
    address = f"{world.github.url}/own.tar.gz?token=planted"
    world.json("install", "--from", address, code=2)
    assert (
        world.json("install", "--from", address, "--sha256", "0" * 64, code=1)["error"]["cause"] == "checksum-mismatch"
    )
    world.json("install", "--from", address, "--sha256", sha256(archive))
    world.github.requests.clear()
    assert not world.json("install", "--from", address, "--sha256", sha256(archive))["changed"]
    assert not world.json("update")["changed"] and not world.github.requests
    assert not [file for file in world.store.rglob("*.json") if "planted" in file.read_text()]


def test_a_pull_requests_head_is_compiled_and_its_commit_recorded(world):
    source_tree.install_toolchain(world)
    tree = source_tree.repository(world.root / "owner/llama.cpp")
    sh("git", "update-ref", "refs/pull/42/head", head := source_tree.commit(tree), cwd=tree)
    source_tree.commit(tree)
    sh("git", "update-server-info", cwd=tree)
    served = (file for file in (tree / ".git").rglob("*") if file.is_file())
    world.github.files |= {f"/owner/llama.cpp/{file.relative_to(tree / '.git')}": file for file in served}
    build = world.json("install", "--source", f"{world.github.url}/owner/llama.cpp/pull/42/files#diff")["build"]
    assert (build["tag"], build["commit"]) == ("pr-42", head) and world.generates_on()


@pytest.mark.parametrize("place", [".unsloth/llama.cpp/build/bin", ".cache/lemonade/bin/llamacpp/rocm", "../tools"])
def test_a_build_from_before_gfxup_is_named(world, place):
    world.tools.rmdir()
    folder = ROCM.copy(world.home / place).resolve()
    assert f"gfxup install --from {folder}" in world.json("verify", code=1)["instructions"][-1]
    assert f"gfxup verify {folder}" in world.run("gfxup", "doctor").out


def test_the_hint_about_path_comes_last(world):
    world.release(10069, VULKAN)
    assert "export PATH" in world.run("gfxup", "install", "--no-source", env={"PATH": "/usr/bin"}).err.splitlines()[-1]


def test_a_version_of_upstream_is_its_build_and_tags_that_are_not_built_yet_hide_nothing(world):
    world.publishers.upstream(12300, [VULKAN])
    world.publishers.upstream(12359, [Bundle("vulkan", "crash-at-start")])
    world.publishers.upstream(12400, [Bundle("cpu")])
    world.github.bare_tags = [f"b{build}" for build in range(12510, 12500, -1)]
    assert world.json("install", "--tag", "v0.12300.0")["build"]["tag"] == "b12300"
    world.json("self", "uninstall")
    assert world.json("install", "--from", "ggml-org", code=1)["rejected"][0]["tag"] == "b12359"


def test_a_forks_rolling_tag_is_followed_but_not_back_to_what_was_rolled_back(world):
    def roll(top):
        world.github.releases[FORK].pop(0)
        publish_fork(world, "nightly", top)

    publish_fork(world, "older", "older")
    publish_fork(world, "nightly", "first")
    world.json("install", "--from", f"github:{FORK}")
    roll("next")
    assert [world.json("update")["changed"] for _ in "12"] == [True, False]
    world.json("rollback")
    assert not world.json("update")["changed"]
    roll("fork")
    assert world.json("update")["changed"]
