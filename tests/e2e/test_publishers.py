"""Each publisher's releases in the shape that they have today."""

import zipfile

import pytest

from helpers import causes, check
from rig import wheels
from rig.bundles import Bundle
from rig.publishers import UNSLOTH

LEMONADE = Bundle("gfx110X", kpack="../.kpack")
BARE = Bundle("gfx110X", plugin=True, ships_rocm=False)
# The rig's llama.cpp has its CPU linked in, and so looks for plugins only once a device is named.
NAMED = {"LLAMA_ARG_DEVICE": "ROCm0"}


@pytest.fixture(autouse=True)
def one_gpu(world):
    world.become("rx7900xtx-arch")


@pytest.mark.parametrize("publisher", ["unsloth", "lemonade", "lemonade-llama", "ggml-org"])
def test_each_installs_and_serves(world, publisher):
    world.system_rocm(version="10.0.0", prefix="opt/rocm/core-10.0")
    world.release(12649, Bundle("gfx110X", kpack="rocblas/k", plugin=True))
    world.publishers.lemonade(1384, {"gfx110X": LEMONADE.archive(".zip")})
    world.publishers.lemonade_llama(12625, dict.fromkeys(["7.14", "10.0", "10.1"], BARE))
    world.publishers.upstream(12500, [BARE], rocm="10.0")
    answer = world.json("install", "--from", publisher)
    assert answer["build"]["ordering"] == ("bundled" if publisher in ("unsloth", "lemonade") else "system")
    assert {row["status"] for row in answer["checks"]} <= {"ok", "skipped"}
    assert world.generates_on(env=NAMED) and world.json("update", "--verify")["repairs"] == []


def test_a_flat_bundle_is_laid_out_or_told_how(world):
    folder = LEMONADE.copy(world.root / "flat/bundle")
    world.json("verify", LEMONADE.archive(".zip"))
    refused = world.json("verify", folder, code=1)
    assert check(refused, "kernels")["cause"] == "missing-blas-kernels"
    world.json("install", "--from", folder)
    assert world.generates_on()
    world.run("sh", "-c", refused["instructions"][0].split("`")[-2])
    world.json("verify", folder)


def test_the_kpack_variables_name_files(world):
    folder = LEMONADE.copy(world.root / "flat/bundle")
    file = f"{folder}/.kpack/blas_lib_gfx1100.kpack"
    for variables, code in [
        ({"ROCM_KPACK_PATH": "", "ROCM_KPACK_PATH_PREFIX": file}, 0),
        ({"ROCM_KPACK_PATH": file}, 0),
        ({"ROCM_KPACK_PATH": file.replace("gfx1100", "@GFXARCH@")}, 1),
        ({"ROCM_KPACK_PATH": file.replace("gfx1100", "gfx1101")}, 1),
        ({"ROCM_KPACK_PATH_PREFIX": f"{folder}/.kpack"}, 1),
    ]:
        assert world.json("verify", "--static", folder, env=variables, code=code)["checks"]


def test_the_asset_fits_the_rocm_even_if_it_is_a_release_back(world):
    def first():
        return world.json("install", "--dry-run", "--from", "lemonade-llama")["candidates"][0]

    world.publishers.lemonade_llama(12600, dict.fromkeys(["7.14", "10.0", "10.1", "10.2"], BARE))
    world.publishers.lemonade_llama(12625, dict.fromkeys(["10.1", "10.2"], BARE))
    assert first()["asset"] == "llama-b12625-bin-ubuntu-rocm-10.1-x64.tar.gz"
    assert first()["managed_rocm"] == {"version": "10.1.0", "size": 913_554_092}
    world.system_rocm(version="10.0.0", prefix="opt/rocm/core-10.0")
    assert first()["asset"] == "llama-b12600-bin-ubuntu-rocm-10.0-x64.tar.gz"


def test_an_mi50_gets_rocm_or_is_told_why_not(world):
    for node in world.sysroot.glob("sys/class/kfd/kfd/topology/nodes/*/properties"):
        node.write_text(node.read_text().replace("gfx_target_version 110000", "gfx_target_version 90006"))
    world.release(10069, Bundle("vulkan"))
    assert "no ROCm prebuilt for gfx906" in world.run("gfxup", "install").err
    world.system_rocm(version="10.1.0")
    world.publishers.lemonade_llama(12625, {"10.1": Bundle("gfx906", plugin=True, ships_rocm=False)})
    assert world.json("install", "--from", "lemonade-llama")["build"]["backend"] == "rocm"


def test_a_glibc_floor_saves_only_that_assets_download(world):
    if [int(part) for part in world.json("detect")["os"]["glibc"].split(".")] >= [2, 38]:
        pytest.skip("this machine meets every floor")
    world.publishers.upstream(12500, [BARE, Bundle("vulkan")], rocm="10.0")
    answer = world.json("install", "--no-source")
    assert (answer["build"]["backend"], causes(answer)) == ("vulkan", ["glibc-too-old"])
    assert not [path for path, _ in world.github.requests if "rocm-10.0" in path]


@pytest.mark.parametrize("address", ["releases.atom", "releases/latest"])
def test_a_429_hides_no_other_publisher(world, address):
    world.release(10069, Bundle("gfx110X", "no-device"))
    world.publishers.lemonade(1384, {"gfx110X": LEMONADE.archive(".zip")})
    world.github.throttled = f"{UNSLOTH}/{address}"
    assert world.json("install")["build"]["publisher"] == "lemonade"


def test_pips_rocm_has_two_folders(world):
    site = world.root / "venv/lib/python3.12/site-packages"
    for wheel in wheels.simulated("10.2.0", ["gfx1100"]).values():
        zipfile.ZipFile(wheel).extractall(site)
    active = {"VIRTUAL_ENV": str(world.root / "venv")}
    assert world.json("detect", env=active)["rocm"][0]["version"] == "10.2.0"
    assert world.json("install", "--from", BARE.archive(), env=active)["build"]["ordering"] == "system"
    assert world.generates_on(env=NAMED)


def test_debians_rocm_shows_its_own_version(world):
    lib, status = world.sysroot / "usr/lib/x86_64-linux-gnu", world.sysroot / "var/lib/dpkg/status"
    for folder in (lib, status.parent):
        folder.mkdir(parents=True, exist_ok=True)
    (lib / "libamdhip64.so.6.4.43484").touch()
    status.write_text("Package: a\n\nPackage: libamdhip64-6\nStatus: install ok installed\nVersion: 6.4.3-5\n")
    assert [rocm["version"] for rocm in world.json("detect")["rocm"]] == ["6.4.3"]
