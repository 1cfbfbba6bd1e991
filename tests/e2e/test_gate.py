"""`verify` as a publisher's gate."""

import shutil

import pytest

from helpers import check
from rig.bundles import Bundle


@pytest.fixture(autouse=True)
def no_gpu(world):
    world.become("cpu-only")


def named(world, name, bundle):
    return shutil.copyfile(bundle.archive(), world.home / name).name


@pytest.mark.parametrize(
    ("flags", "unmet"), [(("--require", "agreement"), "agreement"), (("--proof", "inference"), "inference")]
)
def test_a_required_check_that_did_not_run_is_a_failure(world, flags, unmet):
    folder = Bundle("gfx120X").folder()
    answer = world.json("verify", folder, *flags, code=1)
    assert (answer["error"]["cause"], check(answer, unmet)["status"]) == ("unproven", "failed")
    world.become("dual-r9700-igpu")
    world.json("verify", folder, *flags, env={"GFXUP_NO_AGREEMENT": "1"})
    assert world.json("verify", folder, "--proof", "start")["build"]["proof"] == "start"


def test_a_bundle_is_held_to_a_family_that_is_given_or_in_its_name(world):
    half = Bundle("gfx120X", targets=("gfx1200",))
    world.json("verify", named(world, "bundle.tar.gz", half))
    world.json("verify", "bundle.tar.gz", "--gfx", "GFX120x", code=1)
    assert "gfx120X" in world.json("verify", "bundle.tar.gz", "--gfx", "gfx99X", code=2)["error"]["message"]
    answer = world.json("verify", named(world, "app-rocm-gfx120X-x64.tar.gz", half), code=1)
    assert "gfx1201" in check(answer, "kernels")["detail"] and "GPU_TARGETS" in answer["instructions"][0]
    world.json("verify", "app-rocm-gfx120X-x64.tar.gz", "--gfx", "gfx1200")


def test_several_archives_give_one_table_and_a_publishers_advice(world):
    bundles = {"gfx110X": Bundle("gfx110X", "crash-at-start"), "gfx120X": Bundle("gfx120X"), "cpu": Bundle("cpu")}
    names = [named(world, f"app-{kind}.tar.gz", bundle) for kind, bundle in bundles.items()]
    done = world.run("gfxup", "verify", *names, code=1)
    results = [line.split()[-1] for line in done.out.splitlines()[:4]]
    assert results == ["result", "startup-crash", "passed", "passed"]
    assert "1 of 3" in done.err and "ROCR_VISIBLE_DEVICES" not in done.err and "rebuild" in done.err
    answer = world.json("verify", *names[1:], "--proof", "static")
    assert [(row["ok"], row["build"]["proof"]) for row in answer["results"]] == [(True, "static")] * 2
    world.json("verify", *names, "--sha256", "0" * 64, code=2)
