"""A small CMake project that takes llama.cpp's settings and really compiles the simulated backend."""

import shutil
from pathlib import Path

from .bundles import ALL_TARGETS, SIM, Bundle, fatbin_assembly, ggml_flags
from .parts import llama, sh
from .world import World

PROJECT = """\
cmake_minimum_required(VERSION 3.21)
project(llama C ASM)
set(BIN ${CMAKE_BINARY_DIR}/bin)
file(COPY vendor/ DESTINATION ${BIN})
get_cmake_property(names CACHE_VARIABLES)
foreach(name ${names})
  string(APPEND settings "${name}=${${name}}\\n")
endforeach()
file(WRITE ${BIN}/settings.txt "${settings}")
if(GGML_HIP)
  list(GET GPU_TARGETS 0 first)
  add_library(backend SHARED backend.c faults.c ${first}.s)
  target_compile_definitions(backend PRIVATE FAMILY="ROCm" TARGETS=" ${first} ")
  target_link_options(backend PRIVATE -L$ENV{HIP_PATH}/lib -Wl,--no-as-needed)
  target_link_libraries(backend hipblas rocblas amdhip64)
else()
  add_library(backend SHARED backend.c faults.c runtime.c)
  target_compile_definitions(backend PRIVATE FAMILY="" TARGETS="" FAULT="none" VULKAN=1)
endif()
target_link_options(backend PRIVATE -L${BIN})
target_link_libraries(backend @LIBRARIES@)
target_compile_options(backend PRIVATE @HEADERS@)
set_target_properties(backend PROPERTIES OUTPUT_NAME ggml-hip SOVERSION 0 LIBRARY_OUTPUT_DIRECTORY ${BIN})
add_custom_target(last ALL COMMAND sh ${CMAKE_SOURCE_DIR}/last.sh DEPENDS backend VERBATIM)
"""


def write(tree: Path) -> Path:
    """The build's last step is the command in `LAST_BUILD_STEP`, if that is set."""
    shutil.copytree(SIM, tree)
    shutil.copytree(llama(), tree / "vendor")
    shutil.copy(Bundle("gfx120X").folder() / "libggml.so.0", tree / "vendor")
    for gfx in ALL_TARGETS:
        (tree / f"{gfx}.s").write_text(fatbin_assembly([gfx]))
    headers, libraries = (" ".join(flag for flag in ggml_flags() if flag.startswith(kind)) for kind in ("-I", "-l"))
    project = PROJECT.replace("@HEADERS@", headers).replace("@LIBRARIES@", libraries)
    (tree / "last.sh").write_text('eval "$LAST_BUILD_STEP"\n')
    (tree / "CMakeLists.txt").write_text(project)
    return tree


def repository(tree: Path) -> Path:
    """The project in git, with one commit on the branch `topic`."""
    sh("git", "init", "-qb", "topic", cwd=write(tree))
    sh("git", "-c", "core.compression=0", "add", ".", cwd=tree)
    commit(tree)
    return tree


def commit(tree: Path) -> str:
    identity = ["-c", "user.name=rig", "-c", "user.email=rig@example.invalid"]
    sh("git", *identity, "commit", "--allow-empty", "-qm", "change", cwd=tree)
    return sh("git", "rev-parse", "HEAD", cwd=tree).strip()


def install_toolchain(world: World, compiler: str = "exit 0", **rocm: str) -> Path:
    """A system ROCm with hipBLAS's header, and a HIP compiler that is only asked for the test kernel."""
    prefix = world.system_rocm(**rocm)
    for name, text in {"include/hipblas/hipblas.h": "", "llvm/bin/clang++": f"#!/bin/sh\n{compiler}\n"}.items():
        (prefix / name).parent.mkdir(parents=True, exist_ok=True)
        (prefix / name).write_text(text)
        (prefix / name).chmod(0o755)
    return prefix
