"""Profiles keep builds side by side, and share their files."""

import shutil
import subprocess

import pytest

from helpers import build_number, check, flip_bit, leftovers, rocm
from rig.bundles import Bundle

ROCM, VULKAN = Bundle("gfx120X"), Bundle("vulkan")


def profiles(world):
    return {row["name"]: row["build"] and row["build"]["id"] for row in world.json("profile", "list")["profiles"]}


def downloads(world):
    """Those begun since the last call."""
    paths = {path for path, _ in world.github.requests if path.startswith("/objects") and ".tar" in path}
    sent, world.github.archive_bytes = world.github.archive_bytes, 0
    world.github.requests.clear()
    return len(paths), sent


def test_a_pinned_default_survives_other_profiles_and_a_prune(world):
    for build in range(10050, 10056):
        world.release(build, ROCM)
    stable = world.json("install", "--tag", "b10050")["build"]
    for index, build in enumerate(range(10051, 10056)):
        world.json("install", "--profile", f"try{index % 2}", "--tag", build)
    for name in profiles(world):
        world.json("prune", "--keep", 1, env={"GFXUP_PROFILE": name})
    rows = world.json("list")["builds"]
    assert [(row["tag"][:6], row["profiles"], row["active"]) for row in rows] == [
        ("b10050", ["default"], True),
        ("b10054", ["try1"], False),
        ("b10055", ["try0"], False),
    ]
    assert rows[0]["pin"] == stable["tag"] and rows[0]["size"] > 1 << 20 and rows[0]["date"].startswith("20")
    assert world.generates_on()
    answer = world.run("gfxup", "update").out
    assert "b10055-mix-fb3d4ca is newer, but you have pinned b10050" in answer


def test_each_way_to_launch_a_profile_and_update_all_with_one_download_each(world):
    world.release(10050, ROCM, VULKAN)
    world.json("install")
    world.json("install", "--profile", "VK", "--backend", "vulkan")
    downloads(world)
    assert world.json("install", "--profile", "second", "--gpu", 1)["changed"] and downloads(world) == (0, 0)
    launcher, own = world.store / "bin/llama-server", world.store / "profiles/vk/bin/llama-server"
    assert world.generates_on("Vulkan0", command=(launcher, "+vk")) and world.generates_on()

    def devices(*command, **options):
        return [
            line.split(":")[0].strip() for line in world.run(*command, "--list-devices", **options).out.splitlines()[1:]
        ]

    assert devices(launcher) == ["ROCm0", "ROCm1"] and devices(launcher, "+second") == ["ROCm0"]
    assert (
        devices(own, env={"GFXUP_PROFILE": "second"})[0]
        == devices(launcher, env={"GFXUP_PROFILE": "vk"})[0]
        == "Vulkan0"
    )
    assert devices("gfxup", "run", "llama-server", "+second") == devices(own, "+second") == ["ROCm0"]
    for unknown in ("+nope", "+../vk", "+"):
        assert "profile" in world.run(launcher, unknown, code=127).err

    world.release(10060, ROCM, VULKAN)
    newest = world.release(10069, Bundle("gfx120X", mtp=False))
    answer = world.json("update", "--all")
    assert [(row["name"], build_number(row)) for row in answer["profiles"]] == [
        ("default", 10060),
        ("second", 10060),
        ("vk", 10060),
    ]
    archives = [*(bundle.archive(top="b4") for bundle in (ROCM, VULKAN)), next(iter(newest.files.values()))]
    assert downloads(world) == (3, sum(archive.stat().st_size for archive in archives)) and not leftovers(world)
    assert world.run("gfxup", "-q", "update", "--all") == world.run("true")


def test_removing_a_profile_spares_what_others_keep_and_what_runs(installed):
    installed.release(10069, ROCM)
    installed.json("install", "--profile", "new")
    installed.json("install", "--profile", "same", "--tag", 10050)
    assert installed.json("profile", "remove", "same")["removed"] == []
    with installed.serve(command=("llama-server", "+new")):
        assert len(installed.json("profile", "remove", "new")["in_use"]) == 1
    installed.json("rollback", code=1)
    assert len(installed.json("prune")["removed"]) == 1 and list(profiles(installed)) == ["default"]
    for name in ("default", "new"):
        installed.json("profile", "remove", name, code=2)
    installed.json("install", "--profile", "last")
    installed.json("self", "uninstall")
    assert not installed.store.exists()


@pytest.mark.parametrize("name", ["", "../x", "a b", ".x", "x" * 65])
def test_a_bad_name_is_wrong_usage(world, name):
    assert world.json("install", f"--profile={name}", code=2)["error"]["cause"] == "bad-input"
    assert not world.store.exists()


def test_only_an_install_that_passes_makes_a_profile(installed):
    installed.json("install", "--profile", "bad", "--from", Bundle("gfx120X", "crash-at-start").archive(), code=1)
    for command, code in (("update", 1), ("verify", 1), ("rollback", 1), ("prune", 0)):
        installed.json(command, "--profile", "bad", code=code)
    assert not (installed.store / "profiles").exists()


def test_a_shared_build_and_a_profiles_launchers_are_repaired(installed):
    path = installed.json("install", "--profile", "other")["build"]["path"]
    flip_bit(installed.store / path / "libmtmd.so.0")
    shutil.rmtree(installed.store / "profiles/other/bin")
    assert check(installed.json("verify", "--profile", "other", code=1), "launchers")["status"] == "failed"
    installed.json("update", "--all", "--verify")
    assert len(set(profiles(installed).values())) == len(installed.json("list")["builds"]) == 1
    installed.json("verify", "--profile", "other")


def test_installs_into_several_profiles_at_once(installed):
    installed.release(10069, ROCM, VULKAN)
    commands = [["install", "--profile", name] for name in "aabc"] + [["prune", "--keep", 1], ["update", "--all"]]
    runs = [installed.spawn("gfxup", "-q", *command, stdout=subprocess.DEVNULL) for command in commands]
    assert [run.wait() for run in runs] == [0] * 6
    assert len(profiles(installed)) == 4 and len(set(profiles(installed).values())) == 1 and installed.generates_on()


def test_update_names_a_server_that_is_still_on_the_old_build(installed):
    installed.release(10069, ROCM)
    with installed.serve() as server:
        done = installed.run("gfxup", "-q", "update")
    assert f"(process {server.process.pid}) is still running the old build b10050" in done.err and "b10069" in done.out


def test_profiles_on_one_build_prove_it_once_and_each_is_still_mended_and_moved(one_gpu):
    def probes(*flags):
        starts.write_text("")
        answer = one_gpu.json("update", "--all", *flags)
        return len(starts.read_text()), [(row["changed"], build_number(row)) for row in answer["profiles"]]

    starts = one_gpu.home / "starts"
    count = 'case "$*" in *probe.gguf*) echo >>"$HOME/starts" ;; esac'
    for name in "abcd":
        one_gpu.json("install", "--profile", name)
    one_gpu.release_changed(10060, rocm(), count)
    started, outcomes = probes()
    assert started <= 2 and outcomes == [(True, 10060)] * 5
    assert probes() == (1, [(False, 10060)] * 5)
    assert [run["command"] for run in one_gpu.json("history", "--profile", "c")["runs"][:2]] == ["update"] * 2
    (one_gpu.store / "profiles/c/bin/llama-server").unlink()
    assert probes() == (1, [(name == "c", 10060) for name in "-abcd"])
