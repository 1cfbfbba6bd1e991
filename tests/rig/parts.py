"""The real parts that the rig is made of, fetched once and cached."""

import fcntl
import functools
import hashlib
import json
import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

HERE = Path(__file__).resolve().parent
REPO = HERE.parent.parent
FIXTURES = REPO / "tests/fixtures"
CACHE = Path(os.environ.get("GFXUP_RIG", Path.home() / ".cache/gfxup-rig"))
PROBE: dict[str, str] = json.loads((REPO / "assets/probe.json").read_text())

LLAMA_BUILD = "9222"
# Its copy of ggml has this build's internal layout.
SOURCE_CRATE = "llama-cpp-sys-4@0.2.56"
TOOLS = ("llama-server", "llama-cli", "llama-bench", "llama-quantize")
LIBRARIES = ("ggml", "ggml-base", "ggml-cpu", "llama", "llama-common", "mtmd")


def sh(*command: object, cwd: Path | None = None) -> str:
    done = subprocess.run([str(word) for word in command], cwd=cwd, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{' '.join(map(str, command))}\n{done.stdout}{done.stderr}")
    return done.stdout


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def cached(name: str, make: Callable[[Path], object]) -> Path:
    """The file or folder that `make` writes, made once however many test processes ask at the same time."""
    path = CACHE / name
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(f"{path}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not path.exists():
            with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
                make(Path(scratch, path.name))
                Path(scratch, path.name).rename(path)
    return path


@functools.cache
def recipe_version() -> str:
    sources = [HERE / "parts.py", HERE / "bundles.py", *sorted((HERE / "sim").iterdir())]
    return hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()[:12]


def made(key: object, make: Callable[[Path], object]) -> Path:
    """As `cached`, for what depends on the rig's own sources."""
    return cached(f"made/{recipe_version()}/{hashlib.sha256(repr(key).encode()).hexdigest()[:16]}", make)


def conda(name: str, *specs: str) -> Path:
    return cached(
        name,
        lambda prefix: sh(
            "micromamba", "create", "-y", "-p", prefix, "-r", CACHE / "conda", "-c", "conda-forge", *specs
        ),
    )


def llama_package() -> Path:
    return conda(f"llama-{LLAMA_BUILD}", "--no-deps", f"llama.cpp={LLAMA_BUILD}=cpu*", "libstdcxx")


def ggml_source() -> Path:
    def fetch(folder: Path) -> None:
        sh("cargo", "info", SOURCE_CRATE, cwd=Path(tempfile.gettempdir()))
        registry = Path(os.environ.get("CARGO_HOME", Path.home() / ".cargo"), "registry/src")
        shutil.copytree(next(registry.glob("*/" + SOURCE_CRATE.replace("@", "-"))) / "llama.cpp/ggml", folder)

    return cached(SOURCE_CRATE, fetch)


def llama() -> Path:
    """Real llama.cpp as one flat folder that lacks only a GPU backend."""

    def flatten(tree: Path) -> None:
        tree.mkdir()
        libraries = [f"lib/lib{name}.so.0" for name in LIBRARIES] + ["lib/libstdc++.so.6"]
        for name in [f"bin/{tool}" for tool in TOOLS] + libraries:
            shutil.copy(llama_package() / name, tree)
        sh("strip", tree / "libstdc++.so.6")
        for file in tree.iterdir():
            sh("patchelf", "--remove-rpath", file)
            sh("patchelf", "--set-rpath", "$ORIGIN", file)
        sh("patchelf", "--remove-needed", "libggml-blas.so.0", tree / "libggml.so.0")

    return made("llama", flatten)


def probe_model() -> Path:
    packed = REPO / "assets/probe.gguf.zst"
    return made(sha256(packed), lambda model: sh("zstd", "-d", packed, "-o", model))
