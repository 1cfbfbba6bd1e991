"""Debian's real ROCm and llama.cpp on the emulated Radeons of tests/radeon."""

import json
import re
import shutil

import pytest

from helpers import check
from rig import wheels
from rig.bundles import pack
from rig.parts import CACHE, FIXTURES, PROBE

pytestmark = pytest.mark.slow
SERVER = "/usr/bin/llama-server"


def test_detect_selects_the_discrete_card(gfxup):
    gpus = gfxup("gfx1036,gfx1100", "detect")["gpus"]
    assert [(gpu["gfx"], gpu["selected"]) for gpu in gpus] == [("gfx1036", False), ("gfx1100", True)]


@pytest.mark.parametrize("gpus", ["gfx1030", "gfx1100", "gfx1100,gfx1100"])
def test_a_healthy_gpu_has_no_flaw(gfxup, gpus):
    answer = gfxup(gpus, "verify", SERVER, "--require", "rpc", deep=True)
    assert answer["build"]["flaws"] == [] and "unknown" not in check(answer, "agreement")["detail"]


@pytest.mark.parametrize(("kernel", "case"), [("gated_delta_net", "hybrid"), ("soft_max", "gemma-no-flash-attention")])
def test_a_skipped_kernel_that_the_probe_never_reaches_is_a_flaw(gfxup, kernel, case):
    answer = gfxup("gfx1030", "verify", SERVER, deep=True, FAULT=f"skip:{kernel}")
    assert case in [flaw["case"] for flaw in answer["build"]["flaws"]]


@pytest.mark.parametrize(
    ("fault", "cause", "words"),
    [
        ("skip", "garbage-output", "astray"),
        ("page", "gpu-memory-fault", "Memory access fault"),
        ("reset", "gpu-hang", "HW Exception"),
        ("illegal", "gpu-illegal-instruction", "ILLEGAL_INSTRUCTION"),
        ("hang", "gpu-hang", "no progress for 30 s"),
    ],
)
def test_each_fault_is_named(gfxup, fault, cause, words):
    finding = check(gfxup("gfx1100", "verify", SERVER, code=1, FAULT=f"{fault}:flash_attn"), "inference")
    assert cause == finding["cause"] and words in finding["detail"]


@pytest.mark.parametrize(
    ("hidden", "cause"),
    [
        ("usr/lib/*/rocblas/*/library/*Type_H*gfx1100.co", "missing-blas-kernels"),
        ("usr/lib/*/libamd_comgr.so.3.*", "corrupt-binary"),
    ],
)
def test_a_hole_in_rocm_is_found_without_running_anything(gfxup, hidden, cause):
    assert gfxup("gfx1100", "verify", "--static", SERVER, code=1, HIDE=hidden)["error"]["cause"] == cause


def test_a_gpu_without_room_is_undecided(gfxup):
    assert gfxup("gfx1100", "verify", SERVER, code=3, VRAM_MB=16)["error"]["cause"] == "out-of-vram"


def test_an_adopted_build_serves_through_its_launcher_with_the_igpu_hidden(world, radeon, gfxup):
    gather = f"cp -L {SERVER} /usr/bin/llama-completion $L/llama/*.so* $L/libllama*.so.0 $L/libggml*.so.0 $L/libmtmd*0"
    radeon(
        "gfx1100",
        "L=/usr/lib/x86_64-linux-gnu",
        "sh",
        "-c",
        f"mkdir build; {gather} build; cp $L/ggml/*/libggml-hip.so build",
    )
    machine = "gfx1036,gfx1100"
    assert gfxup(machine, "install", "--from", "build")["build"]["proof"] == "inference"
    assert radeon(machine, "llama-server", "--list-devices").stdout.count("ROCm") == 1
    question = ["-m", world.model, "-p", PROBE["prompt"], "-n", "48", "--temp", "0", "-no-cnv", "-t", "1"]
    assert PROBE["expected"] in radeon(machine, "llama-completion", *question).stdout


def test_ccache_hits_on_a_hip_file_that_the_next_release_leaves_alone(world, radeon):
    tree = world.root / "tree"
    tree.mkdir()
    shutil.copy(FIXTURES / "hip/kernel.hip", tree)
    project = "cmake_minimum_required(VERSION 3.21)\nproject(one HIP)\nadd_library(one kernel.hip)\n"
    (tree / "CMakeLists.txt").write_text(project)
    cache = f"CCACHE_DIR={world.root}/ccache"
    for release in ("b1", "b2"):
        archive = pack(tree, world.root / f"{release}.tar.gz", top=release)
        # It compiles, and is then rejected for having no server.
        radeon("gfx1100", cache, "gfxup", "--offline", "install", "--backend", "rocm", "--source", archive, code=1)
    counts = dict(line.split() for line in radeon("gfx1100", cache, "ccache", "--print-stats").stdout.splitlines())
    assert (counts["cache_miss"], counts["direct_cache_hit"]) == ("1", "1")


def test_debians_rocm_in_the_wheels_layout_serves_as_a_managed_runtime(world, radeon, gfxup):
    lib, folder = CACHE / "sid/usr/lib/x86_64-linux-gnu", world.root / "wheels"
    folder.mkdir()
    sonames = [file for file in lib.glob("lib*.so.*") if re.fullmatch(r"lib\S+\.so\.\d+", file.name)]
    core = [file for file in sonames if re.match(r"lib(amdhip64|hsa|amd_comgr|rocprofiler)", file.name)]
    blas = [file for file in sonames if re.match(r"lib(hipblas|rocblas|rocsolver|rocsparse)\.", file.name)]
    kernels = lib.glob("rocblas/*/library/*gfx1100*")
    parts = {
        "core": {f"{wheels.CORE}/lib/{file.name}": file for file in core},
        "libraries": {f"{wheels.LIBRARIES}/lib/{file.name}": file for file in blas},
        "gfx1100": {f"{wheels.LIBRARIES}/lib/rocblas/library/{file.name}": file for file in kernels},
    }
    world.publishers.amd(
        "6.4.3", {part: wheels.write(folder / part, part, "6.4.3", files) for part, files in parts.items()}
    )
    world.json("rocm", "install", "6.4.3", "--allow-unpinned", "--gfx", "gfx1100")
    hidden = "usr/lib/*/libamdhip64.so.6.*"
    answer = gfxup("gfx1100", "verify", SERVER, HIDE=hidden)
    assert (answer["build"]["ordering"], answer["build"]["proof"]) == ("managed", "inference")


@pytest.mark.parametrize(
    ("gpus", "emulation", "cause", "cure"),
    [
        ("gfx1100", {"FAULT": "illegal:rms_norm"}, "gpu-illegal-instruction", "HSA_OVERRIDE_GFX_VERSION"),
        ("gfx1100", {"FAULT": "page:rms_norm"}, "gpu-memory-fault", "firmware"),
        ("gfx1100", {"FAULT": "reset:rms_norm"}, "gpu-hang", "Vulkan"),
        ("gfx1100", {"VRAM_MB": 16}, "out-of-vram", "-ngl"),
        ("gfx1100", {"HIDE": "usr/lib/*/rocblas/*/library/*Type_H*gfx1100.co"}, "missing-blas-kernels", "bundle"),
        ("gfx1036,gfx1100", {}, "igpu-visible", "ROCR_VISIBLE_DEVICES"),
    ],
)
def test_run_names_each_fault_with_its_cure(world, radeon, gpus, emulation, cause, cure):
    question = ["-m", world.model, "-p", PROBE["prompt"], "-n", "2", "-no-cnv", "-t", "1", "-ngl", "99", "-fit", "off"]
    done = radeon(gpus, "gfxup", "--json", "run", "/usr/bin/llama-completion", *question, code=None, **emulation)
    found = json.loads(done.stderr[done.stderr.rindex('{\n  "schema"') :])
    assert found["cause"] == cause and cure in found["remedy"], done.stderr[-3000:]
