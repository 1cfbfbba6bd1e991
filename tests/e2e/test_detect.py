"""`detect` on recorded hosts, and on those hosts with something taken away."""

import json
import shutil

import pytest

from rig.parts import FIXTURES
from rig.world import unpack_host

HOSTS = sorted(path.parent.name for path in FIXTURES.glob("hosts/*/expected.json"))
NODES = "sys/class/kfd/kfd/topology/nodes"


def summary(answer):
    return [{key: gpu[key] for key in ("gfx", "integrated", "selected")} for gpu in answer["gpus"]]


@pytest.mark.parametrize("host", HOSTS)
def test_every_recorded_host_is_read_and_replayed(world, host):
    shutil.rmtree(world.sysroot)
    unpack_host(host, world.sysroot)
    expected = json.loads((FIXTURES / "hosts" / host / "expected.json").read_text())["gpus"]
    answer = world.json("detect", env={"HSA_OVERRIDE_GFX_VERSION": "9.0.0"})
    assert summary(answer) == expected

    world.json("doctor", "--save-sysroot", "saved", code=None)
    replayed = world.json("detect", env={"GFXUP_SYSROOT": str(world.home / "saved")})
    assert replayed["gpus"] == answer["gpus"]
    assert {rocm["version"] for rocm in replayed["rocm"]} == {rocm["version"] for rocm in answer["rocm"]}


def test_a_container_sees_only_the_card_that_it_was_given(world):
    (world.sysroot / "dev/dri/renderD128").unlink()
    (world.sysroot / NODES / "3/properties").write_text("")
    answer = world.json("detect")
    assert summary(answer) == [{"gfx": "gfx1201", "integrated": False, "selected": True}]
    assert sorted(card["gfx"] for card in answer["unreachable"]) == ["gfx1036", "gfx1201"]


def test_an_old_kernel_without_target_versions_falls_back_on_pci(world):
    for properties in world.sysroot.glob(f"{NODES}/*/properties"):
        lines = properties.read_text().splitlines(keepends=True)
        properties.write_text("".join(line for line in lines if not line.startswith("gfx_target")))
    assert [gpu["gfx"] for gpu in world.json("detect")["gpus"]] == ["gfx1201", "gfx1201", "gfx1036"]


def test_wsl_asks_rocminfo(world):
    world.become("cpu-only")
    (world.sysroot / "dev").mkdir(exist_ok=True)
    (world.sysroot / "dev/dxg").touch()
    world.tool("rocminfo", "printf '  Name: Ryzen\\n  Name: gfx1100\\n  Marketing Name: Radeon RX 7900 XTX\\n'")
    answer = world.json("detect")
    assert (answer["wsl"], answer["gpus"][0]["gfx"], answer["gpus"][0]["name"]) == (
        True,
        "gfx1100",
        "Radeon RX 7900 XTX",
    )


def test_a_sysroot_that_is_not_there_is_wrong_usage(world):
    assert "GFXUP_SYSROOT" in world.json("detect", env={"GFXUP_SYSROOT": "nowhere"}, code=2)["error"]["message"]
