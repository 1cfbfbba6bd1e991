"""The newest llama.cpp with real ROCm 7, packed as publishers do, on the emulated gfx1100."""

import json
import shutil

import pytest

from helpers import check
from rig import rocm7
from rig.bundles import Bundle
from rig.parts import CACHE, PROBE, sh
from rig.stand_ins import stand_in

pytestmark = pytest.mark.slow
GPU, ON_7 = rocm7.TARGET, {"ROOT": rocm7.ROOT}
LIB = rocm7.ROOT / rocm7.LIB.relative_to("/")


@pytest.fixture
def bundle(binary):
    return rocm7.bundle(binary)


def test_it_passes_every_check_with_every_type_of_weights_and_cache(gfxup, bundle):
    answer = gfxup(GPU, "verify", bundle, "--ordering", "bundled", "--deep", "--require", "mtp,rpc", deep=True, **ON_7)
    assert {row["status"] for row in answer["checks"][1:]} == {"ok"} and answer["build"]["flaws"] == []
    assert "unknown" not in check(answer, "agreement")["detail"]


def test_it_installs_on_a_host_with_rocm_6_and_guards_a_workload(world, radeon, gfxup, bundle):
    assert gfxup(f"gfx1036,{GPU}", "install", "--from", bundle)["build"]["ordering"] == "bundled"
    line = ("-m", shutil.copy(stand_in("hybrid"), world.home), "-c", 256, "-t", 1, "--spec-type", "draft-mtp")
    assert gfxup(GPU, "workload", "add", "chat", "--", *map(str, line))["workload"]["state"] == "proven"
    answer = gfxup(GPU, "verify", "--workload", "chat", code=1, FAULT="skip:gated_delta_net")
    assert (check(answer, "inference")["status"], check(answer, "model")["cause"]) == ("ok", "garbage-output")

    question = ["-m", world.model, "-p", PROBE["prompt"], "-n", "48", "--temp", "0", "-no-cnv", "-t", "1"]
    assert PROBE["expected"] in radeon(GPU, "gfxup", "run", "llama-completion", *question).stdout
    done = radeon(GPU, "gfxup", "run", "llama-completion", *question, code=None, FAULT="page:rms_norm")
    assert "gpu-memory-fault" in done.stderr
    assert "gfxup" not in radeon(GPU, "env", "GFXUP_STRICT=1", "llama", "version").stderr
    assert "backend-sampling" not in radeon(GPU, "llama-server", *map(str, line), "--version").stderr


def test_its_hip_over_an_older_rocr_fails_and_another_ordering_mends_it(world, gfxup, bundle):
    mixed = CACHE / "work" / world.root.name
    sh("cp", "-al", bundle, mixed)
    try:
        (mixed / "libhsa-runtime64.so.1").unlink()
        shutil.copy(CACHE / "sid" / rocm7.LIB.relative_to("/") / "libhsa-runtime64.so.1", mixed)
        answer = gfxup(GPU, "install", "--from", mixed, **ON_7)
        assert (answer["build"]["ordering"], answer["build"]["proof"]) == ("system", "inference")
        assert check(answer, "elf", "bundled")["cause"] == "symbol-mismatch"
        # With no ROCm 7 on the host there is no way round it.
        assert gfxup(GPU, "verify", mixed, code=1)["error"]["cause"] == "symbol-mismatch"
    finally:
        shutil.rmtree(mixed)


@pytest.mark.parametrize(("family", "gfx"), [("gfx1151", "gfx1151"), ("gfx120X", "gfx1201")])
def test_kernels_reads_the_real_files_of_rocblas_and_hipblaslt(world, family, gfx):
    def kernels():
        command = [world.binary, "--json", "verify", "--static", "--ordering", "bundled", "--gfx", gfx, folder]
        row = check(json.loads(rocm7.in_root("sh", "-c", '"$@" || true', "-", *command)), "kernels")
        return row["status"], row["detail"]

    rocm7.in_root("true")
    folder = Bundle(family).copy(world.root / "bundle")
    shutil.rmtree(folder / "rocblas")
    for name, pattern in {"rocblas": "rocblas/*/library", "hipblaslt": "hipblaslt/library"}.items():
        (folder / name / "library").mkdir(parents=True)
        for file in LIB.glob(f"{pattern}/*{gfx}*"):
            shutil.copy(file, folder / name / "library")
    for name in ("librocblas.so.5", "libhipblaslt.so.1"):
        shutil.copyfile(LIB / name, folder / name)
    sh("patchelf", "--add-needed", "libhipblaslt.so.1", folder / "libhipblas.so.3")
    assert kernels()[0] == "ok"
    for name, status in (("hipblaslt", "warning"), ("rocblas", "failed")):
        for file in folder.glob(f"{name}/library/*Type_H[HS]_*Alik_Bljk*"):
            file.unlink()
        assert kernels()[0] == status and name in kernels()[1]
