"""Launchers work from anywhere, respect the user, and notice when the host changes."""

import shutil
import subprocess
from pathlib import Path

from helpers import require
from rig.bundles import Bundle
from rig.parts import sh

RDNA4 = Bundle("gfx120X")
PROVING = "proving the build again"


def test_every_tool_works_with_no_environment_and_no_gfxup(world):
    world.binary = Path(shutil.copy(world.binary, world.root))
    world.release(10069, RDNA4)
    world.json("install")
    world.binary.unlink()
    world.env = {"GFXUP_SYSROOT": str(world.sysroot)}
    assert world.generates_on(cwd="/")
    bench = world.run(world.store / "bin/llama-bench", "-m", world.model, "-p", 8, "-n", 2, "-r", 1, "-t", 1)
    assert "ROCm" in bench.out and "gfxup" not in bench.err


def test_the_default_store_links_into_local_bin_but_never_over_a_file(world):
    del world.env["GFXUP_HOME"]
    links = world.home / ".local/bin"
    links.mkdir(parents=True)
    (links / "llama-cli").write_text("mine")
    world.release(10069, RDNA4)
    world.json("install")
    assert world.generates_on(command=(links / "llama-server",))
    world.run(links / "gfxup", "self", "uninstall")
    assert [path for path in world.home.rglob("*") if not path.is_dir()] == [links / "llama-cli"]
    assert (links / "llama-cli").read_text() == "mine"


def test_a_file_of_the_users_in_the_stores_bin_is_never_replaced(world):
    (world.store / "bin").mkdir(parents=True)
    (world.store / "bin/llama-cli").write_text("mine")
    assert "in the way" in world.json("install", "--from", RDNA4.folder(), code=3)["error"]["message"]
    assert (world.store / "bin/llama-cli").read_text() == "mine"


def test_the_users_masks_are_respected_with_a_warning(installed):
    listing = installed.run("llama-server", "--list-devices", env={"HIP_VISIBLE_DEVICES": "1"})
    assert listing.out.count("gfx1201") == 1 and "gfxup" not in listing.err
    listing = installed.run("llama-server", "--list-devices", env={"ROCR_VISIBLE_DEVICES": "0,2"})
    assert "gfx1036" in listing.out and "exposes the integrated GPU (gfx1036)" in listing.err
    assert "hides every GPU" in installed.run("gfxup", "verify", env={"HIP_VISIBLE_DEVICES": "7"}).err


def test_the_mask_follows_todays_topology(installed):
    installed.become("igpu-first")
    assert installed.generates_on()


def test_the_launcher_switches_ordering_alone_and_once(world):
    world.system_rocm()
    world.release(10069, Bundle("gfx120X", "crash-at-compute@129"))
    assert world.json("install")["build"]["ordering"] == "system"
    (world.sysroot / "dev/dri/renderD129").unlink()
    world.system_rocm("wrong-ROPE", "7.3.0")
    world.github.requests.clear()
    assert "switched to the bundled" in world.run("llama-server", "--version").err
    assert "gfxup" not in world.run("llama-server", "--version").err
    assert world.generates_on() and not world.github.requests


def test_another_choice_of_vulkan_driver_counts_as_a_change(world):
    world.release(10069, Bundle("vulkan"))
    world.json("install")
    assert PROVING not in world.run("llama-server", "--version").err
    assert PROVING in world.run("llama-server", "--version", env={"VK_DRIVER_FILES": "other.json"}).err


def test_launches_at_the_same_time_share_one_proof(installed):
    installed.change_kernel()
    launches = [installed.spawn("llama-server", "--version", stderr=subprocess.PIPE, text=True) for _ in range(6)]
    stories = [launch.communicate()[1] for launch in launches]
    assert [launch.returncode for launch in launches] == [0] * 6
    assert sum(PROVING in story for story in stories) == 1


def test_a_read_only_store_is_fine(installed):
    installed.drop_privileges()
    sh("chmod", "-R", "a-w", installed.store)
    installed.change_kernel()
    assert [PROVING in installed.run("llama-server", "--version").err for _ in range(2)] == [True, False]
    assert installed.generates_on()
    assert installed.json("update", code=3)["error"]["cause"] == "filesystem"
    sh("chmod", "-R", "u+w", installed.store)


def test_a_busy_gpu_puts_the_proof_off_for_longer_each_time(installed):
    def story(minutes):
        return installed.run("llama-server", "--version", env=installed.later(60 * minutes)).err

    installed.change_kernel()
    with installed.bad_night("no-memory"):
        assert ["put off" in story(minutes) for minutes in (0, 0, 1, 6, 12)] == [True, False, False, True, False]
    after = story(17)
    assert PROVING in after and "warning" not in after


def test_an_image_build_finishes_its_proof_at_first_launch(world):
    world.become("cpu-only")
    world.release(10069, RDNA4, Bundle("cpu"))
    build = world.json("install", "--gfx", "gfx1201")["build"]
    assert (build["backend"], build["proof"]) == ("rocm", "start")
    world.become("dual-r9700-igpu")
    assert world.generates_on()
    assert world.active()["proof"] == "inference"


def test_env_is_quoted_for_each_reader(world):
    world.store = world.home / "it's 100% \"a $store\\"
    world.env["GFXUP_HOME"] = str(world.store)
    world.release(10069, RDNA4)
    path = world.json("install")["build"]["path"]
    script = world.run("gfxup", "env").out + 'exec "$0" "$@"'
    assert world.generates_on(command=("sh", "-c", script, f"{path}/llama-server"))
    assert f"LD_LIBRARY_PATH={path}\n" in world.run("gfxup", "env", "--format", "docker").out

    settings = world.run("gfxup", "env", "--format", "systemd").out
    (world.home / "a.service").write_text(f"[Service]\nExecStart=/bin/true\n{settings}")
    require("systemd-analyze")
    parsed = world.run("systemd-analyze", "verify", "./a.service", env={"SYSTEMD_LOG_LEVEL": "debug"})
    assert f"Environment: LD_LIBRARY_PATH={path}\n" in parsed.out


def test_a_packaged_gfxup_says_so_and_its_launchers_follow_its_upgrades(world):
    packaged = world.root / "uv/tools/gfxup/bin/gfxup"
    packaged.parent.mkdir(parents=True)
    (packaged.parent.parent / "uv-receipt.toml").touch()
    world.binary = shutil.copy(world.binary, packaged)
    world.release(10050, Bundle("gfx120X"))
    world.json("install", "--profile", "other")
    for program in (packaged, world.store / "bin/gfxup"):
        assert "uv tool upgrade gfxup" in world.run(program, "self", "update", code=3).err
    upgraded = packaged.read_bytes() + b"newer"
    packaged.unlink()
    packaged.write_bytes(upgraded)
    packaged.chmod(0o755)
    world.run("llama-server", "+other", "--version")
    assert {path.read_bytes() for path in world.store.glob("**/bin/llama-*")} == {upgraded}
    packaged.unlink()
    world.run(world.store / "bin/gfxup", "verify", "--profile", "other")


def test_launchers_renewed_by_the_stores_own_gfxup_are_sound_to_any_other(installed):
    own = installed.store / "bin/gfxup"
    newer = own.read_bytes() + b"newer"
    own.write_bytes(newer)
    installed.run(own, "update")
    assert (installed.store / "bin/llama-server").read_bytes() == newer
    installed.json("verify")


def test_a_vulkan_launcher_has_its_backend_beside_it_as_unsloth_studio_expects(world):
    def beside(folder):
        return sorted(path.name for path in folder.glob("libggml*") if path.is_file())

    world.release(10050, Bundle("gfx120X"), Bundle("vulkan"))
    world.json("install", "--backend", "vulkan")
    world.json("install", "--backend", "vulkan", "--profile", "vk")
    assert beside(world.store / "bin") == ["libggml-base.so", "libggml-vulkan.so"]
    assert world.generates_on("Vulkan0", env={"LD_LIBRARY_PATH": str(world.store / "bin")})
    world.json("install")
    assert not list(world.store.glob("bin/lib*")) and len(beside(world.store / "profiles/vk/bin")) == 2
    world.json("rollback")
    world.json("self", "uninstall")
    assert not world.store.exists()
