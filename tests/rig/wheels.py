"""ROCm in the layout of AMD's wheels."""

import shutil
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from . import bundles
from .parts import made, sh

CORE, LIBRARIES = "_rocm_sdk_core", "_rocm_sdk_libraries"


def address(part: str, version: str) -> str:
    """`part` is `core`, `libraries` or a target."""
    package = f"rocm-sdk-{'device-' * part.startswith('gfx')}{part}"
    return f"/core/whl-next/{package}/{package.replace('-', '_')}-{version}-py3-none-linux_x86_64.whl"


def write(wheel: Path, part: str, version: str, files: Mapping[str, Path]) -> Path:
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr(f"rocm_sdk_{part}-{version}.dist-info/METADATA", f"Version: {version}\n")
        archive.writestr(f"{CORE if part == 'core' else LIBRARIES}/__init__.py", f"# {part}\n")
        for name, file in files.items():
            archive.write(file, name)
    return wheel


def simulated(version: str, targets: Sequence[str], fault: str = "none") -> dict[str, Path]:
    """The wheels of the simulated ROCm, by part."""

    def make(folder: Path) -> None:
        lib = Path(shutil.copytree(bundles.rocm(targets, fault, "../.kpack"), folder / "lib"))
        for file in lib.glob("lib*blas.so.*"):
            sh("patchelf", "--force-rpath", "--set-rpath", f"$ORIGIN:$ORIGIN/../../{CORE}/lib", file)
        core = {f"{CORE}/lib/{file.name}": file for file in lib.glob("*.so.*") if "blas" not in file.name}
        write(folder / "core", "core", version, core)
        blas = {f"{LIBRARIES}/lib/{file.name}": file for file in lib.glob("*blas.so.*")}
        write(folder / "libraries", "libraries", version, blas)
        for gfx in targets:
            files = {f"{LIBRARIES}/lib/{file.relative_to(lib)}": file for file in lib.glob(f"rocblas/*/*{gfx}*")}
            packed = f".kpack/blas_lib_{gfx}.kpack"
            write(folder / gfx, gfx, version, {**files, f"{LIBRARIES}/{packed}": lib / packed})

    folder = made((version, tuple(targets), fault, Path(__file__).read_text()), make)
    return {part: folder / part for part in ("core", "libraries", *targets)}
