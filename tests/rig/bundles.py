"""Builds llama.cpp bundles and ROCm trees: real llama.cpp over the simulated GPU in `sim/`."""

import itertools
import shutil
import struct
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from .parts import HERE, TOOLS, ggml_source, llama, llama_package, made, sh

SIM = HERE / "sim"
FAMILIES = {
    "gfx120X": ("gfx1200", "gfx1201"),
    "gfx110X": ("gfx1100", "gfx1101", "gfx1102", "gfx1103"),
    "gfx103X": ("gfx1030", "gfx1031", "gfx1032", "gfx1034"),
    "gfx1030": ("gfx1030",),
    "gfx1151": ("gfx1151",),
    "gfx906": ("gfx906",),
}
ALL_TARGETS = tuple(sorted({gfx for family in FAMILIES.values() for gfx in family}))
BACKENDS = {"rocm": ("ROCm", "hip"), "vulkan": ("Vulkan", "vulkan"), "cpu": ("", "none")}


@dataclass(frozen=True)
class Bundle:
    """A flat bundle as Unsloth lays one out."""

    kind: str
    """A gfx family, `vulkan` or `cpu`."""
    fault: str = "none"
    """`crash-at-start`, `no-device`, `wrong-<ggml op>`, `slow-<percent of its time>`, `sleep-<microseconds for a
    batch, and a tenth more for each token>`, or a way to end at the first computation: `crash-at-compute`,
    `abort`, `logged-abort`, `no-memory`, `reset`, `killed`, `hang` or `spin`.

    `wrong`, `sleep-<microseconds>` or a way to end can take a trigger after a colon: `op=MUL_MAT_ID`, `weights=Q5_K`,
    `head=256`, `shape=576x1536`, `batch=512`, `context=2048`, `quantised-cache`, `earlier-batch` or `two-slots`.
    `shape=576x1536x9-16` strikes only batches of 9 to 16 tokens, and `@129` confines a fault to one GPU."""
    targets: tuple[str, ...] | None = None
    """What it really holds code for, where that is not its family."""
    mtp: bool = True
    rpc: bool = False
    tools: tuple[str, ...] = TOOLS
    needs: str = ""
    """A soname that its runtime needs and that it does not ship."""
    kpack: str = ""
    """The folder in which its rocBLAS looks for code. The stock `../.kpack` is shipped as Lemonade's `.kpack`."""
    plugin: bool = False
    """Whether the backend is opened at run time, as with GGML_BACKEND_DL."""
    ships_rocm: bool = True

    @property
    def backend(self) -> str:
        return "rocm" if self.kind in FAMILIES else self.kind

    def folder(self) -> Path:
        """Shared between tests: use `copy` to change it."""
        return made(self, self._write)

    def copy(self, to: Path) -> Path:
        return Path(shutil.copytree(self.folder(), to, symlinks=True))

    def wrapped(self, to: Path, script: str) -> Path:
        """A copy whose `llama-server` runs a shell script first."""
        return wrap_server(self.copy(to), script)

    def archive(self, suffix: str = ".tar.gz", top: str = ".") -> Path:
        return made((self, suffix, top), lambda file: pack(self.folder(), file, suffix, top))

    def _write(self, folder: Path) -> None:
        shutil.copytree(llama(), folder, ignore=lambda _, names: set(names) & set(TOOLS) - set(self.tools))
        family, stem = BACKENDS[self.backend]
        soname, targets = f"libggml-{stem}.so.0", self.targets or FAMILIES.get(self.kind, ())
        with tempfile.TemporaryDirectory() as scratch:
            if self.backend == "rocm":
                shutil.copytree(rocm(targets, self.fault, self.kpack), folder, symlinks=True, dirs_exist_ok=True)
                assembly = Path(scratch, "fatbin.s")
                assembly.write_text(fatbin_assembly(targets))
                own = [str(assembly), "-lhipblas", "-lrocblas", "-lamdhip64"]
            else:
                # Its runtime is its own, and must not stand in for that of a plugin beside it.
                exports = Path(scratch, "exports")
                exports.write_text("{ global: ggml_*; local: *; };")
                own = [
                    str(SIM / "runtime.c"),
                    f'-DFAULT="{self.fault}"',
                    "-DVULKAN=1",
                    f"-Wl,--version-script={exports}",
                ]
            defines = [f'-DFAMILY="{family}"', f'-DTARGETS=" {" ".join(targets)} "', *["-DPLUGIN"] * self.plugin]
            library(folder, soname, SIM / "backend.c", SIM / "faults.c", *defines, *own, *ggml_flags())
        if self.plugin:
            soname = (folder / soname).replace(folder / f"libggml-{stem}.so").name
            sh("patchelf", "--set-soname", soname, folder / soname)
            shutil.copy(Bundle("cpu").folder() / "libggml-none.so.0", folder)
        linked = "libggml-none.so.0" if self.plugin else soname
        sh("patchelf", "--replace-needed", "libggml-vulkan.so.0", linked, folder / "libggml.so.0")
        for part in rocm(targets, self.fault, self.kpack).iterdir() if not self.ships_rocm else ():
            shutil.rmtree(folder / part.name) if part.is_dir() else (folder / part.name).unlink()
        if self.needs:
            sh("patchelf", "--add-needed", self.needs, folder / soname)
        if self.rpc:
            shutil.copytree(rpc_parts(), folder, dirs_exist_ok=True)
            sh("patchelf", "--add-needed", "libggml-rpc.so", folder / soname)
        if "llama-server" in self.tools:
            # The server gets the simulated clock, which is in sim/faults.c.
            server = folder / "llama-server"
            program = server.read_bytes().replace(b"\0ggml_time_us\0", b"\0ggml_rig_now\0")
            server.write_bytes(program.replace(b"\0llama_decode\0", b"\0ggml_rig_run\0"))
        if not self.mtp:
            common = folder / "libllama-common.so.0"
            common.write_bytes(common.read_bytes().replace(b"draft-mt", b"draft-no"))


def pack(folder: Path, archive: Path, suffix: str = ".tar.gz", top: str = ".") -> Path:
    if suffix == ".zip":
        # As older releases were made: links are followed, and exec bits are lost.
        with tempfile.TemporaryDirectory() as scratch:
            shutil.copytree(folder, Path(scratch, "tree", top), copy_function=shutil.copyfile, dirs_exist_ok=True)
            sh("zip", "-1qr", Path(scratch, "out.zip"), ".", cwd=Path(scratch, "tree"))
            shutil.move(Path(scratch, "out.zip"), archive)
    else:
        compressor = {".tar.gz": "gzip -1", ".tar.zst": "zstd"}[suffix]
        sh("tar", "-C", folder, "-I", compressor, f"--transform=s,^\\.,{top},S", "-cf", archive, ".")
    return archive


def ggml_flags() -> list[str]:
    headers = [llama_package() / "include", ggml_source() / "src"]
    return [*(f"-I{folder}" for folder in headers), "-l:libggml-base.so.0", "-l:libggml-cpu.so.0"]


def library(folder: Path, soname: str, *arguments: object) -> None:
    """Compiles `soname` into `folder`, with the usual development link."""
    flags = ["-shared", "-fPIC", "-O1", f"-Wl,-soname,{soname},-rpath,$ORIGIN,--no-as-needed", f"-L{folder}"]
    sh("gcc", *flags, "-o", folder / soname, *arguments)
    link = folder / (soname.split(".so")[0] + ".so")
    link.unlink(missing_ok=True)
    link.symlink_to(soname)


def fatbin_assembly(targets: Sequence[str]) -> str:
    """A `.hip_fatbin` section with one plain offload bundle, whose code objects are bare ELF magic."""
    entries = [(b"host-x86_64-unknown-linux-gnu-", b"")]
    entries += [(f"hipv4-amdgcn-amd-amdhsa--{gfx}".encode(), b"\x7fELF") for gfx in targets]
    head, body = b"__CLANG_OFFLOAD_BUNDLE__" + struct.pack("<Q", len(entries)), b""
    for name, code in entries:
        head += struct.pack("<QQQ", 4096 + len(body), len(code), len(name)) + name
        body += code
    data = ",".join(map(str, head.ljust(4096, b"\0") + body))
    return f'.section .hip_fatbin,"a"\n.balign 4096\n.byte {data}\n.section .note.GNU-stack,""\n'


def rocm(targets: Sequence[str], fault: str = "none", kpack: str = "") -> Path:
    """The `lib` of a ROCm, bundled or system, whose HIP runtime has `fault`."""

    def write(folder: Path) -> None:
        kernels = folder / "rocblas/library"
        kernels.mkdir(parents=True)
        library(folder, "libhsa-runtime64.so.1", "-xc", "/dev/null")
        library(folder, "libamdhip64.so.7", SIM / "runtime.c", f'-DFAULT="{fault}"', "-DVULKAN=0", "-lhsa-runtime64")
        library(folder, "librocblas.so.5", SIM / "blas.c", "-lamdhip64", *[f'-DKPACK="{kpack}"'] * bool(kpack))
        library(folder, "libhipblas.so.3", "-xc", "/dev/null", "-xnone", "-lrocblas")
        for gfx in targets:
            (kernels / f"TensileLibrary_lazy_{gfx}.dat").write_bytes(b"\x80")
            (kernels / f"Kernels.so-000-{gfx}.hsaco").write_text(gfx)
        if kpack:
            refer_to_kpack(folder / "librocblas.so.5", f"{kpack}/blas_lib_@GFXARCH@.kpack")
            refer_to_kpack(folder / "libhipblas.so.3", "../.kpack/solver_lib_@GFXARCH@.kpack")
            packed = folder / kpack.removeprefix("../")
            packed.mkdir()
            for gfx in targets:
                (packed / f"blas_lib_{gfx}.kpack").write_text(f"KPAK {gfx}")

    return made((tuple(targets), fault, kpack), write)


def refer_to_kpack(file: Path, path: str) -> None:
    """Adds the MessagePack map that names where a library's device code is."""
    with tempfile.NamedTemporaryFile() as section:
        Path(section.name).write_bytes(b"\x81\xb2kpack_search_paths\x91\xd9" + bytes([len(path)]) + path.encode())
        sh("objcopy", f"--add-section=.rocm_kpack_ref={section.name}", file)


def clock_shim() -> Path:
    """A library that moves a program's wall clock ahead."""
    return made("clock", lambda file: sh("gcc", "-shared", "-fPIC", "-o", file, SIM / "clock.c"))


def rpc_parts() -> Path:
    """ggml's real RPC backend, and a worker that serves the CPU through it."""

    def write(folder: Path) -> None:
        folder.mkdir()
        common = ["-O1", "-Wl,-rpath,$ORIGIN", f"-L{llama()}", f"-L{folder}", f"-I{ggml_source()}/include"]
        sources = sorted((ggml_source() / "src/ggml-rpc").glob("*.cpp"))
        backend = ["-std=c++17", "-shared", "-fPIC", "-o", folder / "libggml-rpc.so"]
        sh("g++", *common, *backend, *sources, *ggml_flags())
        worker = ["-o", folder / "rpc-server", SIM / "worker.c", "-lggml-rpc", f"-Wl,-rpath-link,{llama()}"]
        sh("gcc", *common, *worker, *ggml_flags())

    return made("rpc", write)


def pad(folder: Path, megabytes: int) -> Path:
    """Grows a bundle to a real one's size with machine code from the Rust toolchain, in files that nothing loads."""
    toolchain = Path(sh("rustc", "--print", "sysroot").strip(), "lib")
    code = b"".join(file.read_bytes() for file in sorted(toolchain.glob("lib*.so*")))
    kernels = folder / "hipblaslt/library/gfx1201"
    kernels.mkdir(parents=True)
    written, sizes = 0, itertools.cycle([128 << 20, 64 << 20] + [256 << 10] * 150)
    while written < megabytes << 20:
        size = next(sizes)
        start = written % (len(code) - size)
        written += (kernels / f"TensileLibrary_{written}_gfx1201.co").write_bytes(code[start : start + size])
    return folder


def wrap_server(folder: Path, script: str) -> Path:
    """Makes the `llama-server` in a folder run a shell script first."""
    server = folder / "llama-server"
    server.rename(folder / "real")
    server.write_text(f'#!/bin/sh\n{script}\nexec "${{0%/*}}/real" "$@"\n')
    server.chmod(0o755)
    return folder
