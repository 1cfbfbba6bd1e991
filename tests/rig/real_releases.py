"""conda-forge's releases of llama.cpp as flat CPU bundles, with stubs for the backends that need MKL or Vulkan."""

import shutil
from pathlib import Path

from .bundles import pack
from .parts import cached, conda, sh

BUILDS = (5649, 6191, 6402, 6441, 6999, 7126, 7327, 7423, 7700, 7880, 8224, 8606, 8646, 9222)
STUBS = {"libggml-blas": "ggml_backend_blas_reg", "libggml-vulkan": "ggml_backend_vk_reg"}


def archive(build: int) -> Path:
    def write(file: Path) -> None:
        package = conda(f"llama-only-{build}", "--no-deps", f"llama.cpp={build}=cpu*")
        shared, tree = conda("llama-libraries", "libstdcxx", "libgomp", "libcurl") / "lib", file.with_name("tree")
        tree.mkdir()
        wanted = [package / "bin/llama-server"]
        while wanted:
            source = wanted.pop()
            copy, stub = tree / source.name, STUBS.get(source.name.split(".")[0])
            if copy.exists():
                continue
            if stub:
                (tree / "stub.c").write_text(f"void *{stub}(void) {{ return 0; }}\n")
                sh("cc", "-shared", "-fPIC", tree / "stub.c", "-o", copy)
                continue
            shutil.copy(source, copy)
            sh("patchelf", "--set-rpath", "$ORIGIN", copy)
            for name in sh("patchelf", "--print-needed", copy).split():
                if "mkl" in name or name.startswith("libvulkan"):
                    sh("patchelf", "--remove-needed", name, copy)
                wanted += [folder / name for folder in (package / "lib", shared) if (folder / name).exists()][:1]
        pack(tree, file)

    return cached(f"llama-{build}.tar.gz", write)
