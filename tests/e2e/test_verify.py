"""`verify` on builds that gfxup did not install."""

import io
import shutil
import tarfile
import zipfile

import pytest

from helpers import check, snapshot
from rig.bundles import SIM, Bundle, library
from rig.parts import sh, sha256

RDNA4 = Bundle("gfx120X")


@pytest.fixture
def build(world):
    return RDNA4.copy(world.root / "build")


def test_a_crashing_install_is_explained_and_the_printed_fix_works(world):
    world.system_rocm()
    folder = Bundle("gfx120X", "crash-at-start").copy(world.root / "it's mine/llama.cpp/build/bin")
    before = snapshot(folder)
    answer = world.json("verify", folder.parents[1])
    assert "SIGSEGV" in check(answer, "start", "bundled")["detail"]
    assert (check(answer, "inference", "system")["status"], answer["build"]["ordering"]) == ("ok", "system")

    lines = world.run("gfxup", "verify", folder.parents[1]).out.splitlines()
    assert ["start", "failed", "ok"] in [line.split() for line in lines]
    exports = "\n".join(line for line in lines if line.startswith("  export "))
    assert world.generates_on(command=("sh", "-c", f'{exports}\nexec "$0" "$@"', folder / "llama-server"))
    assert snapshot(folder) == before and not world.store.exists()


def test_the_fix_for_an_archive_names_where_it_is_unpacked(world):
    lines = world.run("gfxup", "verify", RDNA4.archive(top="b0")).out.splitlines()
    exports = "\n".join(line for line in lines if line.startswith("  export "))
    assert world.run("sh", "-c", f'BUILD="a b"\n{exports}\necho "$LD_LIBRARY_PATH"').out == "a b/b0\n"


def test_a_publishers_ci_needs_no_gpu(world):
    world.become("cpu-only")
    archive = RDNA4.archive()
    gate = ("verify", archive, "--static", "--sha256", sha256(archive))
    answer = world.json(*gate, "--gfx", "gfx1200,gfx1201", "--glibc", "2.36")
    assert (answer["build"]["proof"], check(answer, "start")["status"]) == ("static", "skipped")
    assert "gfx1100" in check(world.json(*gate, "--gfx", "gfx1201,gfx1100", code=1), "kernels")["detail"]
    assert check(world.json(*gate, "--glibc", "2.12", code=1), "elf")["cause"] == "glibc-too-old"
    assert check(world.json("verify", archive, "--sha256", "0" * 64, code=1), "checksum")["status"] == "failed"
    assert world.json("verify", archive, "--gfx", "gfx1201")["build"]["proof"] == "start"
    assert not list((world.root / "tmp").iterdir())


def test_a_glibc_floor_holds_though_this_hosts_rocm_would_get_round_it(world, build):
    world.system_rocm()
    (world.root / "new.c").write_text("int arc4random(); int roll() { return arc4random(); }")
    library(build, "libhsa-runtime64.so.1", world.root / "new.c")
    assert (
        "needs glibc 2.36" in check(world.json("verify", "--static", "--glibc", "2.35", build, code=1), "elf")["detail"]
    )


def truncate(path):
    path.write_bytes(path.read_bytes()[:5000])


def mark_as_arm(path):
    content = path.read_bytes()
    path.write_bytes(content[:18] + b"\xb7\0" + content[20:])


DEFECTS = {
    "missing-library": lambda build: (build / "libhipblas.so.3").unlink(),
    "corrupt-binary": lambda build: truncate(build / "libllama.so.0"),
    "wrong-machine": lambda build: mark_as_arm(build / "llama-server"),
    "missing-interpreter": lambda build: sh("patchelf", "--set-interpreter", "/no/ld-musl.so", build / "llama-server"),
    "missing-blas-kernels": lambda build: (build / "rocblas/library/TensileLibrary_lazy_gfx1201.dat").unlink(),
}


@pytest.mark.parametrize("cause", DEFECTS)
def test_a_defect_is_found_without_running_anything(world, build, cause):
    DEFECTS[cause](build)
    assert world.json("verify", "--static", build, code=1)["error"]["cause"] == cause


def test_verbose_shows_where_a_missing_library_was_sought(world, build):
    DEFECTS["missing-library"](build)
    tree = world.run("gfxup", "-v", "verify", build, code=1).out
    assert "libhipblas.so.3 => not found; sought in" in tree and "(ld.so.cache)" in tree


def test_hip_over_an_older_rocr_is_caught_in_a_dlopened_backend(world):
    build = Bundle("cpu").copy(world.root / "build")
    (world.root / "versions").write_text("ROCR_1 { global: hsa_*; };")
    sources = {"new": "void hsa_init() {} void hsa_newer() {}", "old": "void hsa_init() {}"}
    sources |= {"hip": "void hsa_newer(); void hipInit() { hsa_newer(); }"}
    for name, text in sources.items():
        (world.root / f"{name}.c").write_text(text)
    versioned = f"-Wl,--version-script={world.root}/versions"
    library(build, "libhsa-runtime64.so.1", world.root / "new.c", versioned)
    library(build, "libamdhip64.so.7", world.root / "hip.c", "-lhsa-runtime64")
    sh("gcc", "-shared", "-o", build / "libggml-hip.so", "-Wl,--no-as-needed", build / "libamdhip64.so.7")
    assert check(world.json("verify", "--static", build), "kernels")["status"] == "unknown"
    library(build, "libhsa-runtime64.so.1", world.root / "old.c", versioned)
    finding = check(world.json("verify", "--static", build, code=1), "elf")
    assert finding["cause"] == "symbol-mismatch" and "hsa_newer (version ROCR_1)" in finding["detail"]


def test_a_defect_in_a_part_that_the_server_does_without_is_a_warning(world, build):
    sh("patchelf", "--add-needed", "libgone.so.1", build / "llama-quantize")
    assert check(world.json("verify", build), "elf")["status"] == "warning"


def test_a_build_that_loads_only_with_help_is_told_so(world, build):
    assert "warning" not in [row["status"] for row in world.json("verify", "--static", build)["checks"]]
    sh("patchelf", "--remove-rpath", build / "librocblas.so.5", build / "libggml-hip.so.0")
    last = world.json("verify", "--static", build)["checks"][-1]
    assert (last["name"], last["status"], last["cause"]) == ("elf", "warning", "missing-library")


def test_device_code_in_an_unknown_format_never_blocks(world, build):
    backend = build / "libggml-hip.so.0"
    backend.write_bytes(backend.read_bytes().replace(b"__CLANG_OFFLOAD_BUNDLE__", b"__SOME_FUTURE_CONTAINER_"))
    answer = world.json("verify", build)
    assert (check(answer, "kernels")["status"], check(answer, "inference")["status"]) == ("unknown", "ok")


def test_kpack_files_must_be_within_reach(world, build):
    path = b"../.kpack/hip_@GFXARCH@.kpack"
    (world.root / "reference").write_bytes(b"\x81\xb2kpack_search_paths\x91" + bytes([0xA0 + len(path)]) + path)
    sections = ["--rename-section=.hip_fatbin=.unused", f"--add-section=.rocm_kpack_ref={world.root}/reference"]
    sh("objcopy", *sections, build / "libggml-hip.so.0")
    (build / ".kpack").mkdir()
    (build / ".kpack/hip_gfx1201.kpack").touch()
    assert "hip_gfx1201.kpack" in check(world.json("verify", "--static", build, code=1), "kernels")["detail"]
    (build / ".kpack").rename(build.parent / ".kpack")
    assert check(world.json("verify", "--static", build), "kernels")["status"] == "ok"


def test_the_users_own_model_and_flags_are_tried(installed):
    shutil.copy(installed.model, installed.home / "mine.gguf")
    own = ("verify", "--model", "mine.gguf", "--", "-c", "256", "-t", "1")
    assert "from this build's CPU" in check(installed.json(*own), "model")["detail"]
    answer = installed.json(*own, "-fa", "off", "-ctv", "q8_0", code=1)
    assert check(answer, "model")["status"] == "failed"
    installed.json("verify", "--model", "absent.gguf", code=2)


def test_a_run_whose_log_was_lost_is_tried_again_for_its_reason(world):
    told = f"[ ! -e {world.root}/tried ] || echo 'V cache quantization requires flash_attn' >&2"
    script = f'case "$*" in *-ctv*) {told}; touch {world.root}/tried; exit 1 ;; esac'
    build = RDNA4.wrapped(world.root / "build", script)
    answer = world.json("verify", build, "--model", world.model, "--", "-ctv", "q8_0", code=1)
    assert check(answer, "model")["cause"] == "quantized-kv-needs-flash-attn"


def entry(name, kind=tarfile.REGTYPE, target="", size=0):
    info = tarfile.TarInfo(name)
    info.type, info.linkname, info.size = kind, target, size
    return info


HOSTILE = {
    "parent": lambda outside: [entry("../" * 12 + f"{outside}/new")],
    "absolute": lambda outside: [entry(f"{outside}/new")],
    "through a link": lambda outside: [entry("link", tarfile.SYMTYPE, str(outside)), entry("link/new")],
    "link out": lambda outside: [entry("a", tarfile.SYMTYPE, "."), entry("b", tarfile.SYMTYPE, "a/..")],
    "hard link": lambda outside: [entry("link", tarfile.LNKTYPE, f"{outside}/kept"), entry("link")],
    "device": lambda outside: [entry("null", tarfile.CHRTYPE)],
    "too large": lambda outside: [entry("huge", size=21 << 30)],
    "too many": lambda outside: [entry("same", tarfile.DIRTYPE)] * 50_001,
}


@pytest.mark.parametrize("kind", [*HOSTILE, "zip"])
def test_a_hostile_archive_is_refused_with_nothing_written_outside(world, kind):
    outside, archive = world.root / "outside", world.root / "hostile"
    outside.mkdir()
    (outside / "kept").write_text("mine")
    before = snapshot(outside)
    if kind == "zip":
        with zipfile.ZipFile(archive, "w") as out:
            out.writestr("../" * 12 + f"{outside}/new", "x")
    else:
        headers = io.BytesIO()
        headers.writelines(info.tobuf() for info in HOSTILE[kind](outside))
        archive.write_bytes(headers.getvalue() + bytes(1024))
    for command in (("verify", archive), ("install", "--from", archive)):
        assert world.json(*command, code=1)["error"]["cause"] == "unsafe-archive"
    assert snapshot(outside) == before


def test_what_is_no_build_gets_a_clear_answer(world):
    (world.home / "page.tar.gz").write_text("<html>")
    (world.home / "cut.tar.gz").write_bytes(RDNA4.archive().read_bytes()[:100_000])
    for name, words in {"page.tar.gz": "is not a tar.gz", "cut.tar.gz": "damaged", ".": "holds no"}.items():
        assert words in check(world.json("verify", name, code=1), "checksum")["detail"]
    world.json("verify", "absent", code=2)
    assert world.json("verify", code=1)["error"]["cause"] == "not-installed"


def test_the_reason_for_an_abort_is_waited_for(world):
    for _ in range(5):
        answer = world.json("verify", Bundle("gfx120X", "logged-abort").folder(), code=1)
        assert "invalid device function" in check(answer, "inference")["detail"]


def test_a_listed_rpc_flag_is_not_the_backend(world):
    newer = (
        """case "$1" in --help) echo '--rpc SERVERS' ;; --rpc) echo 'RPC not supported in this build'; exit 1 ;; esac"""
    )
    answer = world.json("verify", RDNA4.wrapped(world.root / "build", newer), "--require", "rpc", code=1)
    assert answer["error"]["cause"] == "missing-feature"


@pytest.mark.parametrize(
    ("kind", "code", "status"),
    [("HH", None, "failed"), ("SS", b"", "failed"), ("ZZ", None, "warning"), ("HH", b"x", "ok")],
)
def test_the_files_that_rocblas_index_names_must_be_there(world, build, kind, code, status):
    part, kernels = f"TensileLibrary_Type_{kind}_Contraction_l_Alik_Bljk_Cijk_Dijk_gfx1201", build / "rocblas/library"
    (kernels / "TensileLibrary_lazy_gfx1201.dat").write_bytes(b"\x81\xa5value\xd9" + bytes([len(part)]) + part.encode())
    if code is not None:
        (kernels / f"{part}.co").write_bytes(code)
    assert check(world.json("verify", "--static", build, code=None), "kernels")["status"] == status


def test_comgr_counts_though_hip_only_opens_it(world, build):
    (world.root / "hip.c").write_text('const char *name = "libamd_comgr.so.3";')
    system = world.system_rocm() / "lib"
    for folder in (build, system):
        runtime = [SIM / "runtime.c", '-DFAULT="none"', "-DVULKAN=0", world.root / "hip.c"]
        library(folder, "libamdhip64.so.7", *runtime)
    finding = check(world.json("verify", "--static", build, code=1), "elf")
    assert finding["cause"] == "missing-library" and "libamd_comgr.so.3" in finding["detail"]

    # A system folder that holds more than ROCm comes after the build's own on the search path.
    (system / "libstdc++.so.99").touch()
    for folder in (build, system):
        library(folder, "libamd_comgr.so.3", "-xc", "/dev/null")
    (build / "rocblas/library/TensileLibrary_lazy_gfx1201.dat").unlink()
    assert f"{system}/libamd_comgr.so.3" in world.json("verify", "--static", build)["environment"]["LD_PRELOAD"]
