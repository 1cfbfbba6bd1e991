"""The source rung, with real CMake and gcc on a small project."""

import signal
from pathlib import Path

import pytest

from helpers import causes, check
from rig import source_tree
from rig.bundles import Bundle, pack
from rig.parts import sh
from rig.publishers import commit_of
from rig.world import wait_for


@pytest.fixture
def tree(world):
    return source_tree.write(world.root / "llama source")


@pytest.fixture
def published(world, tree):
    """A release whose only ROCm bundle has no code for this host."""
    wrong = Bundle("gfx120X", targets=("gfx1200",))
    return world.release(10069, wrong, Bundle("vulkan"), source=pack(tree, world.root / "source.tar.gz", top="src"))


def settings(answer):
    return Path(answer["build"]["path"], "settings.txt").read_text().splitlines()


def test_no_passing_prebuilt_falls_through_to_a_source_build(world, published):
    source_tree.install_toolchain(world)
    answer = world.json("install", "--cmake-arg", "-DEXTRA=a b", "--jobs", 1)
    expected = {"origin": "source", "backend": "rocm", "proof": "inference", "commit": commit_of(published.tag)}
    assert answer["build"].items() >= expected.items() and causes(answer) == ["missing-gfx-kernels"]
    wanted = {"GGML_HIP=ON", "GPU_TARGETS=gfx1201", "GGML_NATIVE=ON", "GGML_RPC=ON", "LLAMA_USE_PREBUILT_UI=OFF"}
    assert wanted | {"EXTRA=a b", "CMAKE_GENERATOR=Ninja"} <= set(settings(answer))
    assert "[$ORIGIN]" in sh("readelf", "-d", Path(answer["build"]["path"], "libggml-hip.so.0"))
    assert world.generates_on() and not list(world.store.glob("source/*"))
    assert world.json("update")["changed"] is False
    assert world.json("install", "--cmake-arg", "-DEXTRA=a b")["changed"] is False


def test_no_source_and_a_network_failure_never_compile(world, published):
    source_tree.install_toolchain(world, f"touch {world.root}/asked")
    assert world.json("install", "--no-source")["build"]["backend"] == "vulkan"
    world.github.cut_after = [0] * 100
    world.json("install", "--backend", "rocm", "--retry-rejected", code=3)
    assert not (world.root / "asked").exists()


@pytest.mark.parametrize(
    ("toolchain", "words"),
    [
        (None, "HIP compiler is missing"),
        ({"version": "6.1.2"}, "too old to build for gfx1201"),
        ({"compiler": "echo 'k.hip:1: error: no device library' >&2; exit 1"}, "no device library"),
    ],
)
def test_an_unfit_toolchain_is_found_before_anything_is_fetched(world, published, toolchain, words):
    if toolchain:
        source_tree.install_toolchain(world, **toolchain)
    answer = world.json("install", "--source", code=3)
    assert words in answer["rejected"][0]["detail"] and answer["instructions"]
    assert world.github.archive_bytes == 0
    lower = world.json("install")
    assert lower["degraded"] and lower["instructions"][0] == answer["instructions"][0]


def test_a_distributions_compiler_is_not_led_away_from_its_device_library(world, tree):
    source_tree.install_toolchain(world, '[ -z "$ROCM_PATH" ]', prefix="usr")
    assert world.json("install", "--source", tree)["build"]["ordering"] == "system"


def test_a_failed_build_shows_its_first_error(world, tree):
    (tree / "backend.c").write_text("int broken(void) { return first_mistake; }\n")
    answer = world.json("install", "--backend", "cpu", "--source", tree, code=1)
    assert causes(answer) == ["build-failed"] and "first_mistake" in answer["rejected"][0]["detail"]
    assert "first_mistake" in (world.store / "gfxup-build.log").read_text()


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_build_resumes(world, published, stop):
    source_tree.install_toolchain(world)
    stall = {"LAST_BUILD_STEP": f"touch {world.root}/stalled; sleep 600"}
    process = world.spawn("gfxup", "-q", "install", "--source", env=stall)
    wait_for((world.root / "stalled").exists)
    process.send_signal(stop)
    process.wait()
    wait_for(lambda: not world.processes(), 20)
    fetched = world.github.archive_bytes
    world.json("install", "--source")
    assert "Building C object" not in (world.store / "gfxup-build.log").read_text()
    assert world.github.archive_bytes == fetched


def test_a_git_ref_is_built_and_followed(world):
    tree = source_tree.repository(world.root / "llama source")
    first = source_tree.commit(tree)
    answer = world.json("install", "--backend", "cpu", "--source", f"{tree.as_uri()}#topic")
    assert answer["build"]["commit"] == first and "GGML_HIP=ON" not in settings(answer)
    assert world.json("update")["changed"] is False
    second = source_tree.commit(tree)
    assert world.json("update")["build"]["commit"] == second
    world.json("install", "--backend", "cpu", "--source", f"{tree.as_uri()}#absent", code=3)


def test_a_native_pack_tells_a_lesser_cpu_what_it_lacks(world, tree):
    cpuinfo = world.sysroot / "proc/cpuinfo"
    cpuinfo.write_text("flags : avx avx2 avx512f\n")
    world.json("install", "--backend", "cpu", "--source", tree)
    world.json("pack", "native.tar.zst")
    cpuinfo.write_text("flags : avx avx2\n")
    finding = check(world.json("verify", "native.tar.zst", "--static", code=1), "elf")
    assert finding["cause"] == "illegal-instruction" and "avx512f" in finding["detail"]
