"""`doctor` finds faults of the host with no install and no network, and its report gives nobody away."""

import shutil

import pytest

from rig.bundles import Bundle
from rig.parts import REPO


def findings(world, code, **options):
    rows = world.json("doctor", code=code, **options)["findings"]
    assert all(row["fix"] for row in rows) and not world.github.requests
    return {(row["severity"], row["cause"]) for row in rows}


def test_a_sound_host_has_only_notes(world):
    assert findings(world, 0) == {("note", "igpu-visible"), ("note", "not-installed")}
    assert not world.store.exists()


@pytest.mark.parametrize(
    ("variable", "value", "cause"),
    [
        ("HSA_OVERRIDE_GFX_VERSION", "10.3.0", "wrong-gfx-override"),
        ("HSA_OVERRIDE_GFX_VERSION", "", "wrong-gfx-override"),
        ("HIP_VISIBLE_DEVICES", "-1", "no-rocm-device"),
        ("ROCR_VISIBLE_DEVICES", "0,2", "igpu-visible"),
    ],
)
def test_a_stale_variable_is_a_fault(world, variable, value, cause):
    assert ("fault", cause) in findings(world, 1, env={variable: value})


def test_a_container_without_kfd(world):
    (world.sysroot / ".dockerenv").touch()
    (world.sysroot / "dev/kfd").unlink()
    assert "--device /dev/kfd" in world.run("gfxup", "doctor", code=1).out


def test_a_device_that_this_user_may_not_open(world):
    world.drop_privileges()
    (world.sysroot / "dev/kfd").chmod(0)
    assert ("fault", "device-permission") in findings(world, 1)


def test_archs_broken_rocm(world):
    world.become("rx7900xtx-arch")
    package = world.sysroot / "var/lib/pacman/local/rocblas-6.4.3-1"
    package.mkdir(parents=True, exist_ok=True)
    assert ("fault", "rocm-regression") in findings(world, 1)
    shutil.move(package, package.with_name("rocblas-6.4.3-2"))
    findings(world, 0)


def test_the_active_builds_state_and_a_shadowed_launcher(installed):
    installed.github.requests.clear()
    installed.tool("llama-server", "exit 0")
    assert ("warning", "shadowed-launcher") in findings(installed, 0)
    (installed.store / "bin/llama-bench").unlink()
    assert ("fault", "missing-launcher") in findings(installed, 1)


def test_the_report_holds_no_name_address_serial_or_token(world):
    user, host, token = "plantedperson", "plantedbox", "hf_plantedsecret123"
    home = world.root / user
    home.mkdir()
    (world.sysroot / "etc/hostname").write_text(f"{host}.example.invalid\n")
    world.system_rocm(prefix=f"home/{user}/rocm")
    world.env |= {"USER": user, "HOME": str(home), "GFXUP_HOME": f"{home}/store-of-{host}", "HF_TOKEN": token}
    world.env |= {"ROCM_PATH": f"/home/{user}/rocm", "LD_LIBRARY_PATH": f"/mnt/{host}/{user.upper()}/{token}"}
    world.env |= {"ROCR_VISIBLE_DEVICES": "GPU-0123456789abcdef", "GGML_RPC": "10.1.2.3:50052"}
    world.env |= {"GFXUP": str(world.binary)}
    world.release(10069, Bundle("gfx120X"))

    report = world.run("gfxup", "doctor", "--report", "--save-sysroot", world.root / "saved", code=None).out
    whole = world.run(REPO / "scripts/hardware-report").out
    saved = [f"{path} {path.read_text() if path.is_file() else ''}" for path in (world.root / "saved").rglob("*")]
    assert "gfx1201" in report and "all 48 tokens right" in whole
    for planted in (user, host, token, "10.1.2.3", "0123456789abcdef", "unique_id"):
        assert planted not in (report + whole + "".join(saved)).lower()
