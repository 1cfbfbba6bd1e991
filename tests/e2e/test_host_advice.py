"""A host whose GPU is out of reach gets the step that fits it, and no build takes the blame."""

import os

import pytest

from helpers import rocm
from rig import models
from rig.bundles import Bundle
from rig.world import NOBODY

CARD = "dev/dri/renderD128"


@pytest.fixture
def one_card(world):
    world.become("rx7900xtx-arch")
    return world


def break_device(world, device):
    """A folder passes the check of permissions and then fails to open, as the device of a stuck driver does."""
    (world.sysroot / device).unlink()
    (world.sysroot / device).mkdir()


def mend_device(world, device):
    (world.sysroot / device).rmdir()
    (world.sysroot / device).touch()


def fixes(world):
    return [row["fix"] for row in world.json("doctor", code=1)["findings"] if row["severity"] == "fault"]


def has_fetched_rocm(world):
    return "rocm-gfx" in str(world.github.requests)


def test_a_failing_kfd_costs_no_rocm_download_and_a_reboot_brings_rocm(one_card):
    one_card.release(10050, Bundle("gfx110X"), Bundle("vulkan"))
    break_device(one_card, "dev/kfd")
    assert one_card.json("detect")["kfd"] == "failing"
    assert ["reboot" in fix for fix in fixes(one_card)] == [True]

    answer = one_card.json("install")
    assert (answer["build"]["backend"], answer["rejected"]) == ("vulkan", [])
    assert "reboot" in answer["instructions"][0] and not has_fetched_rocm(one_card)

    mend_device(one_card, "dev/kfd")
    assert one_card.json("update")["build"]["backend"] == "rocm" and has_fetched_rocm(one_card)


@pytest.mark.parametrize("device", ["dev/kfd", CARD])
def test_a_failing_device_is_held_against_no_build(one_gpu, device):
    one_gpu.release(10060, rocm())
    break_device(one_gpu, device)
    one_gpu.github.requests.clear()
    done = one_gpu.run("gfxup", "update", code=3)
    assert f"/{device}" in done.err and "reboot" in done.err and not has_fetched_rocm(one_gpu)

    mend_device(one_gpu, device)
    answer = one_gpu.json("update")
    assert answer["build"]["tag"].startswith("b10060") and answer["rejected"] == []


def enter_lxc(world, render_gid):
    (world.sysroot / "run/systemd").mkdir(parents=True, exist_ok=True)
    (world.sysroot / "run/systemd/container").write_text("lxc\n")
    (world.sysroot / "etc/group").write_text(f"video:x:44:\nrender:x:{render_gid}:\nnogroup:x:{NOBODY}:\n")


@pytest.mark.parametrize("device", ["dev/kfd", CARD])
def test_lxc_without_a_device_gets_the_lines_for_its_configuration(one_card, device):
    enter_lxc(one_card, 993)
    (one_card.sysroot / device).unlink()
    [fix] = fixes(one_card)
    assert "`dev0: /dev/kfd,gid=993`" in fix and f"`dev1: /{CARD},gid=993`" in fix and "--device" not in fix

    one_card.json("doctor", "--save-sysroot", "saved", code=1)
    replayed = one_card.run("gfxup", "doctor", env={"GFXUP_SYSROOT": str(one_card.home / "saved")}, code=1)
    assert "Proxmox" in replayed.out


def test_lxc_is_told_to_join_a_group_only_if_the_gpu_group_owns_the_device(one_card):
    enter_lxc(one_card, 993)
    one_card.drop_privileges()
    (one_card.sysroot / "dev/kfd").chmod(0)
    [fix] = fixes(one_card)
    assert "`dev0: /dev/kfd,gid=993`" in fix and "--group-add" not in fix

    enter_lxc(one_card, os.stat(one_card.sysroot / "dev/kfd").st_gid)
    [fix] = fixes(one_card)
    assert "usermod -aG render " in fix


@pytest.mark.parametrize(
    ("marker", "step"),
    [(".dockerenv", "--device /dev/kfd"), (".flatpak-info", "flatpak override"), (".singularity.d", "--rocm")],
)
def test_a_container_inside_lxc_gets_its_own_step(one_card, marker, step):
    enter_lxc(one_card, 993)
    (one_card.sysroot / marker).touch()
    (one_card.sysroot / "dev/kfd").unlink()
    [fix] = fixes(one_card)
    assert step in fix


@pytest.mark.parametrize(("has_dxg", "step"), [(True, "ROCDXG"), (False, "--device /dev/dxg")])
def test_wsl_without_rocm_says_why_it_takes_the_cpu_build(world, has_dxg, step):
    world.become("cpu-only")
    world.change_kernel("6.6.87.2-microsoft-standard-WSL2")
    if has_dxg:
        (world.sysroot / "dev").mkdir(exist_ok=True)
        (world.sysroot / "dev/dxg").touch()
    world.tool("rocminfo", "exit 1")
    world.release(10050, Bundle("cpu"))
    assert "this is WSL2" in world.run("gfxup", "install").err

    answer = world.json("install")
    assert (answer["build"]["backend"], answer["degraded"]) == ("cpu", True) and step in answer["instructions"][0]
    assert not world.json("install", "--backend", "cpu")["degraded"]


@pytest.fixture
def steam_deck(world):
    """A Strix Halo's files, with the target of a Steam Deck."""
    world.become("strix-halo")
    for properties in world.sysroot.glob("sys/class/kfd/kfd/topology/nodes/*/properties"):
        properties.write_text(properties.read_text().replace("gfx_target_version 110501", "gfx_target_version 100303"))
    assert world.json("detect")["gpus"][0]["gfx"] == "gfx1033"
    return world


def test_an_apu_that_needs_an_override_takes_vulkan_and_stays_on_it(steam_deck):
    steam_deck.release(10050, Bundle("gfx103X"), Bundle("vulkan"))
    answer = steam_deck.json("install")
    assert (answer["build"]["backend"], answer["degraded"], answer["instructions"]) == ("vulkan", False, [])

    steam_deck.release(10060, Bundle("gfx103X"), Bundle("vulkan"))
    assert steam_deck.json("update")["build"]["tag"].startswith("b10060")
    assert not steam_deck.json("update")["changed"] and not has_fetched_rocm(steam_deck)
    assert steam_deck.json("install", "--backend", "rocm")["build"]["backend"] == "rocm"


@pytest.mark.parametrize(("fault", "winner"), [("slow-97", "vulkan"), ("slow-50", "rocm")])
def test_such_an_apu_leaves_vulkan_only_for_a_clear_gain(steam_deck, fault, winner):
    tools = ("llama-server",)
    steam_deck.release(10050, Bundle("gfx103X", fault, tools=tools), Bundle("vulkan", tools=tools))
    steam_deck.json("install")
    steam_deck.json("workload", "add", "chat", "--", "-m", models.random_model(), *models.FLAGS)
    assert steam_deck.json("install", "--fastest")["build"]["backend"] == winner


def test_such_an_apu_falls_back_on_rocm_until_there_is_a_vulkan_build(steam_deck):
    steam_deck.release(10050, Bundle("gfx103X"))
    assert steam_deck.json("install")["build"]["backend"] == "rocm"
    steam_deck.release(10060, Bundle("gfx103X"), Bundle("vulkan"))
    assert steam_deck.json("update")["build"]["backend"] == "vulkan"
