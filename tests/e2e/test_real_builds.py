"""conda-forge's real llama.cpp on this machine as it is."""

import os
import re
import shutil
from pathlib import Path

import pytest

from helpers import build_number, check, rocm, workloads
from rig import models, parts, real_releases
from rig.world import World, free_port

LAVAPIPE = Path("/usr/share/vulkan/icd.d/lvp_icd.x86_64.json")


@pytest.fixture
def machine(binary):
    with World(binary, host=None) as world:
        (world.tools / "micromamba").symlink_to(shutil.which("micromamba"))
        passed_on = re.compile("proxy|ssl|cert|ca_bundle|conda|mamba", re.IGNORECASE)
        world.env |= {name: value for name, value in os.environ.items() if passed_on.search(name)}
        for name in (".condarc", ".mambarc"):
            if (Path.home() / name).exists():
                shutil.copy(Path.home() / name, world.home)
        world.github.is_down = True
        yield world


@pytest.mark.slow
def test_with_github_down_conda_forge_serves(machine):
    answer = machine.json("install", "--backend", "cpu")
    assert (answer["build"]["publisher"], answer["build"]["proof"]) == ("conda-forge", "inference")
    with machine.serve() as server:
        assert server.answers()
    assert machine.json("install", "--backend", "cpu")["changed"] is False


def test_a_release_that_conda_forge_lacks_is_told_from_a_channel_out_of_reach(machine):
    install = ("install", "--backend", "cpu", "--from", "conda-forge", "--tag", "b1")
    closed = {"MAMBA_CHANNEL_ALIAS": f"http://127.0.0.1:{free_port()}"}
    error = machine.json(*install, env=closed, code=3)["error"]
    assert error["cause"] == "network" and "connect" in error["message"]
    assert machine.json(*install, code=1)["error"]["cause"] == "no-candidate"


def test_a_bundle_without_its_dlopened_mkl_is_refused(machine):
    prefix, bundle = parts.conda("llama-whole", f"llama.cpp={parts.LLAMA_BUILD}=cpu_mkl*"), machine.root / "bundle"
    for folder in ("bin", "lib"):
        (bundle / folder).mkdir(parents=True)
    shutil.copy(prefix / "bin/llama-server", bundle / "bin")
    for library in re.findall(rf"=> ({prefix}\S+)", parts.sh("ldd", prefix / "bin/llama-server")):
        shutil.copy(library, bundle / "lib")
    answer = machine.json("install", "--backend", "cpu", "--from", bundle, code=1)
    assert (check(answer, "start")["status"], check(answer, "inference")["cause"]) == ("ok", "missing-library")
    assert "libmkl" in check(answer, "inference")["detail"]


@pytest.mark.slow
@pytest.mark.skipif(not LAVAPIPE.exists(), reason="needs mesa-vulkan-drivers")
def test_the_same_build_passes_on_lavapipe(machine):
    assert machine.json("install", "--backend", "vulkan", code=None)["ok"] is False
    machine.env |= {"VK_DRIVER_FILES": str(LAVAPIPE), "GGML_VK_VISIBLE_DEVICES": "0"}
    assert "llvmpipe" in check(machine.json("install", "--backend", "vulkan"), "devices")["detail"]
    assert machine.generates_on("Vulkan0")


@pytest.mark.slow
def test_an_old_release_loads_every_miniature(one_gpu):
    one_gpu.prove_deeply()
    keep = f'case "$2" in *.gguf) cp "$2" {one_gpu.home} ;; esac'
    one_gpu.json("verify", rocm().wrapped(one_gpu.root / "spy", keep))
    one_gpu.json("install", "--backend", "cpu", "--from", real_releases.archive(8646))
    for family in ("dense", "hybrid", "windowed", "latent", "gemma-no-flash-attention"):
        with one_gpu.launch("llama-server", "-m", f"{family}.gguf", "-c", 256) as server:
            assert server.is_ready()


@pytest.mark.slow
def test_each_real_release_goes_through_in_turn(world):
    first, *later = real_releases.BUILDS
    world.release_archive(first, "cpu", real_releases.archive(first))
    world.json("install", "--backend", "cpu")
    # With Q8_0, b6402 really has half the deep speed of b5649 on a CPU, and is rightly held back.
    with world.launch("llama-server", "-m", models.smollm2("Q4_0"), "-c", 1024, "-ub", 128, "-t", 1):
        pass
    held = {}
    for build in later:
        world.release_archive(build, "cpu", real_releases.archive(build))
        answer = world.json("update", code=None)
        print(build, [row["detail"] for row in answer["checks"] if row["workload"]], answer["error"], flush=True)
        if build_number(answer) != build:
            held[build] = [rejection["detail"] for rejection in answer["rejected"]] or answer["error"]
    assert held == {} and [one["state"] for one in workloads(world).values()] == ["proven"]
