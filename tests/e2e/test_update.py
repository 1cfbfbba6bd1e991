"""`update`, repair, `rollback`, `use` and `prune`."""

import shutil
from pathlib import Path

import pytest

from helpers import build_number, causes, flip_bit, leftovers, snapshot
from rig.bundles import Bundle

RDNA4 = Bundle("gfx120X")


def test_nothing_new_costs_three_small_requests_at_most(installed):
    installed.github.requests.clear()
    installed.github.archive_bytes = 0
    assert installed.json("update")["changed"] is False
    assert len(installed.github.requests) <= 3 and installed.github.archive_bytes == 0


def test_check_only_reports(installed):
    assert installed.json("update", "--check")["available"] is None
    installed.release(10069, RDNA4)
    before = snapshot(installed.store)
    assert installed.json("update", "--check")["available"]["tag"] == "b10069-mix-fb3d4ca"
    assert snapshot(installed.store) == before


def test_a_rollback_holds_until_a_newer_release(installed):
    installed.json("rollback", code=1)
    installed.release(10069, RDNA4)
    assert build_number(installed.json("update")) == 10069
    assert build_number(installed.json("rollback", "--offline")) == 10050
    assert installed.json("update")["changed"] is False
    installed.release(10070, RDNA4)
    assert build_number(installed.json("update")) == 10070
    assert [build["tag"][:6] for build in installed.json("list")["builds"]] == ["b10070", "b10050"]
    assert build_number(installed.json("use", "b10050")) == 10050
    installed.json("use", "b100", code=2)
    assert installed.generates_on()


def test_a_pinned_tag_stays_pinned(world):
    world.release(10050, RDNA4)
    world.release(10069, RDNA4)
    world.json("install", "--tag", "b10050-mix-fb3d4ca")
    assert build_number(world.json("update", "--verify")) == 10050


def test_a_pin_outlives_the_stores_own_note_of_it(installed):
    installed.json("install", "--tag", "b10050-mix-fb3d4ca")
    installed.release(10069, RDNA4)
    (installed.store / "state.json").write_text("junk")
    done = installed.run("gfxup", "update")
    assert "b10050" in done.out and "is pinned to b10050" in done.err


def test_a_build_meant_for_another_gpu_does_not_pass_on_this_one(world):
    world.release(10069, RDNA4, Bundle("gfx110X"))
    assert "names none of this machine's GPUs" in world.run("gfxup", "install", "--gfx", "gfx1100").err
    assert world.json("verify", code=1)["error"]["cause"] == "missing-gfx-kernels"
    assert world.json("update", "--verify")["build"]["proof"] == "inference"
    assert world.generates_on()


def test_rollback_refuses_a_build_that_fails_on_todays_host(world):
    prefix = world.system_rocm()
    world.release(10050, Bundle("gfx120X", "crash-at-start"))
    world.json("install")
    world.release(10069, RDNA4)
    world.json("update")
    shutil.rmtree(prefix)
    assert "SIGSEGV" in world.json("rollback", code=1)["error"]["message"]
    assert [bool(build["failure"]) for build in world.json("list")["builds"]] == [False, True]
    assert world.generates_on()


def test_a_broken_release_is_fetched_once_and_again_only_for_a_reason(installed):
    installed.release(10069, Bundle("gfx120X", "crash-at-start"), Bundle("vulkan"))

    def fetches(*flags):
        installed.github.archive_bytes = 0
        answer = installed.json("update", *flags)
        assert (build_number(answer), answer["changed"], causes(answer)) == (10050, False, ["startup-crash"])
        return installed.github.archive_bytes > 0

    assert [fetches(), fetches(), fetches("--verify"), fetches("--retry-rejected")] == [True, False, False, True]
    installed.system_rocm()
    assert build_number(installed.json("update")) == 10069


def test_a_required_feature_is_never_lost(world):
    world.release(10050, RDNA4)
    world.json("install", "--require", "mtp")
    world.release(10069, Bundle("gfx120X", mtp=False, tools=("llama-server",)))
    assert build_number(world.json("update")) == 10050


def test_a_degraded_install_climbs_back(world):
    world.release(10050, Bundle("gfx120X", "no-device"), Bundle("vulkan"))
    world.json("install")
    assert world.json("update")["degraded"] is True
    world.release(10069, RDNA4, Bundle("vulkan"))
    answer = world.json("update")
    assert (answer["build"]["backend"], answer["degraded"]) == ("rocm", False)


def empty(path):
    path.chmod(0o755)
    path.write_text("")


DAMAGE = {
    "flipped bit": ("modified-files", lambda store, files: flip_bit(files / "libllama.so.0")),
    "deleted library": ("modified-files", lambda store, files: (files / "librocblas.so.5").unlink()),
    "deleted build": ("damaged-receipt", lambda store, files: shutil.rmtree(next(store.glob("builds/*")))),
    "deleted launcher": ("missing-launcher", lambda store, files: (store / "bin/llama-server").unlink()),
    "emptied launcher": ("missing-launcher", lambda store, files: empty(store / "bin/llama-cli")),
    "lost exec bit": ("modified-files", lambda store, files: (files / "llama-server").chmod(0o644)),
    "damaged receipt": ("damaged-receipt", lambda store, files: flip_bit(store / "current/receipt.json")),
    "lost link": ("not-installed", lambda store, files: (store / "current").unlink()),
}


@pytest.mark.parametrize("kind", DAMAGE)
def test_damage_is_reported_and_mended(installed, kind):
    cause, damage = DAMAGE[kind]
    damage(installed.store, Path(installed.active()["path"]))
    before, installed.binary = snapshot(installed.store), installed.store / "bin/gfxup"
    if kind not in ("flipped bit", "lost link"):
        assert installed.json("doctor", code=1)["error"]["cause"] == cause
    assert installed.json("verify", code=1)["error"]["cause"] == cause
    assert snapshot(installed.store) == before
    mended = installed.json("update", "--verify")
    assert mended["changed"] and mended["repairs"]
    assert installed.json("update", "--verify")["changed"] is False
    assert installed.generates_on() and not leftovers(installed)


def test_every_note_of_the_store_can_be_lost_at_once(installed):
    for file in [*installed.store.glob("records/*"), *installed.store.rglob("*.json")]:
        file.write_text("{")
    (installed.store / "current").unlink()
    installed.json("update", "--verify")
    installed.json("verify")


@pytest.mark.parametrize("fault", ["crash-at-compute", "wrong-MUL_MAT"])
def test_a_system_rocm_gone_bad_is_left_behind(world, fault):
    world.system_rocm()
    world.release(10050, RDNA4)
    world.release(10069, Bundle("gfx120X", "crash-at-start"))
    assert world.json("install")["build"]["ordering"] == "system"
    world.system_rocm(fault, "7.3.0")
    assert "update --verify" in world.run("llama-server", "--version").err
    answer = world.json("update", "--verify")
    assert (build_number(answer), answer["build"]["ordering"]) == (10050, "bundled")
    assert world.generates_on()


def test_repair_uses_a_kept_build_with_the_network_down(installed):
    installed.release(10069, RDNA4)
    flip_bit(Path(installed.json("update")["build"]["path"]) / "libllama.so.0")
    installed.github.is_down = True
    assert build_number(installed.json("update", "--verify")) == 10050
    assert installed.generates_on()
    assert installed.json("update", code=3)["error"]["cause"] == "network"


def test_a_running_server_outlives_update_and_prune(installed):
    old = installed.active()
    with installed.serve() as server:
        for build in (10069, 10070):
            installed.release(build, RDNA4)
            assert build_number(installed.json("update")) == build
        assert installed.json("prune", "--keep", "1")["in_use"] == [old["id"]]
        assert server.answers() and Path(old["path"]).exists()
    assert installed.json("prune", "--keep", "1")["removed"] == [old["id"]]
