"""The static checks on Debian's real ROCm, and real apt in a throwaway root. All of it needs root."""

import json
import re
import shutil
import subprocess

import pytest

from helpers import check
from rig import debian
from rig.bundles import Bundle
from rig.parts import CACHE, REPO, conda
from rig.terminal import Terminal

pytestmark = pytest.mark.slow


def verify_in_sid(binary, *flags, library_path="", code):
    sid = [REPO / "scripts/sid", "env", f"LD_LIBRARY_PATH={library_path}"]
    command = [*sid, binary, "--json", "verify", "--static", "/usr/bin/llama-server"]
    done = subprocess.run([*command, *flags], capture_output=True, cwd=REPO)
    assert done.returncode == code, done
    return json.loads(done.stdout)


def test_debians_hip_backend_is_read_for_what_it_holds(binary):
    assert check(verify_in_sid(binary, "--gfx", "gfx1100", code=0), "kernels")["status"] == "ok"
    detail = check(verify_in_sid(binary, "--gfx", "gfx1201", code=1), "kernels")["detail"]
    assert len(re.findall(r"gfx\w+", detail.split("only for")[1].split(";")[0])) == 10


def test_an_old_rocr_under_hip_is_caught_though_llama_cpp_hides_it(binary):
    old = CACHE / "work/old-rocr"
    old.mkdir(parents=True, exist_ok=True)
    for name in ("libhsa-runtime64.so.1", "libhsakmt.so.1"):
        shutil.copy(conda("rocm-6.1.0", "hip-runtime-amd=6.1.0") / "lib" / name, old)
    finding = verify_in_sid(binary, library_path=old, code=0)["checks"][-1]
    assert finding["cause"] == "symbol-mismatch" and "hsa_amd_enable_logging" in finding["detail"]


@pytest.mark.parametrize("consent", ["y on a terminal", "--yes"])
def test_apt_really_installs_a_missing_library(world, consent):
    root = debian.root(world)
    shutil.copy(world.binary, root / "gfxup")
    # Inside the root, apt reaches its mirror as this machine's does.
    for name in ("etc/hosts", "etc/resolv.conf"):
        shutil.copyfile(f"/{name}", root / name)
    world.release(10069, Bundle("gfx120X", needs="libnuma.so.1"))
    world.env["PATH"] = "/usr/sbin:/usr/bin"
    mounts = ["--bind", root, "/", "--proc", "/proc", "--dev-bind", "/dev", "/dev", "--bind", world.root, world.root]
    install = ["bwrap", *mounts, "/gfxup", "install"]
    assert "apt-get install libnuma1" in world.run(*install, code=3).err
    if consent == "--yes":
        world.run(*install, consent)
    else:
        terminal = Terminal(world, *install)
        terminal.answer("Run it now?", "y")
        assert terminal.finish() == 0, terminal.screen
    assert (root / "usr/lib/x86_64-linux-gnu/libnuma.so.1").exists()
    assert world.active()["proof"] == "inference"
