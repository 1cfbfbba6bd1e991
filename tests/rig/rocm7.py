"""The newest llama.cpp, compiled by the source rung with real ROCm 7, and packed as publishers do. It needs root."""

import json
import re
import shutil
from pathlib import Path

from .newest import source_archive
from .parts import CACHE, REPO, cached, sh

ROOT = CACHE / "sid-rocm7"
LIB = Path("/usr/lib/x86_64-linux-gnu")
TARGET = "gfx1100"
# What publishers leave to the host.
OF_HOST = re.compile(r"lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+|gomp|drm\w*|z|zstd|ssl|crypto)\.so|ld-linux")


def in_root(*command: object) -> str:
    return sh(REPO / "scripts/sid", "--rocm7", *command, cwd=REPO)


def compiled(binary: Path) -> Path:
    """It takes over an hour of CPU time, and goes on where it was interrupted."""

    def build(folder: Path) -> None:
        work = CACHE / "work/rocm7-source"
        work.mkdir(exist_ok=True)
        variables = [f"GFXUP_HOME={work}/store", f"CCACHE_DIR={work}/ccache"]
        install = ["install", "--source", source_archive(), "--backend", "rocm", "--gfx", TARGET, "--proof", "start"]
        answer = in_root("env", *variables, shutil.copy(binary, work), "--offline", "--json", *install)
        shutil.copytree(json.loads(answer)["build"]["path"], folder, symlinks=True)

    return cached("work/rocm7-compiled", build)


def bundle(binary: Path) -> Path:
    """One flat folder with its own ROCm, and rocBLAS's kernels for the target."""

    def gather(folder: Path) -> None:
        shutil.copytree(compiled(binary), folder, symlinks=True)
        needed = re.findall(r"(\S+) => (/usr/lib\S+|/lib\S+)", in_root("ldd", folder / "llama-server"))
        # HIP opens the compiler's library at run time, so `ldd` need not show it.
        comgr = LIB / "libamd_comgr.so.3"
        needed += [(comgr.name, comgr), *re.findall(r"(\S+) => (/\S+)", in_root("ldd", comgr))]
        for name, path in dict(needed).items():
            if not OF_HOST.match(name):
                in_root("cp", "-L", path, folder / name)
                in_root("patchelf", "--set-rpath", "$ORIGIN", folder / name)
        kernels = folder / "rocblas/library"
        kernels.mkdir(parents=True)
        for file in ROOT.glob(f"{LIB.relative_to('/')}/rocblas/*/library/*"):
            if TARGET in file.name or "gfx" not in file.name:
                shutil.copy(file, kernels)

    return cached("work/rocm7-bundle", gather)
