"""Shows that a crashing prebuilt falls through to a real hipcc build, which generates on the emulated gfx1100.

It takes about an hour of CPU time, or a few minutes once ccache has seen it.

usage: scripts/with-tools python scripts/hip_build.py GFXUP   as root; see scripts/sid
"""

import json
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

from rig import newest
from rig.bundles import Bundle
from rig.parts import CACHE, REPO, sh
from rig.world import World


def main() -> None:
    work = CACHE / "work/hip-build"
    sh(REPO / "scripts/sid", "true")
    shutil.rmtree(work / "store", ignore_errors=True)
    work.mkdir(parents=True, exist_ok=True)
    binary = Path(shutil.copy(sys.argv[1], work / "gfxup"))
    with World(binary, host=None) as world:
        world.release(10069, Bundle("gfx110X", "crash-at-start"), source=newest.source_archive())
        addresses = [f"{name}={value}" for name, value in world.env.items() if name.endswith("_URL")]
        variables = [f"GFXUP_HOME={work}/store", f"CCACHE_DIR={work}/ccache", *addresses]
        gfxup = [sys.executable, str(REPO / "tests/radeon/radeon"), "gfx1100", "env", *variables, str(binary), "--json"]
        began = time.monotonic()
        install = ["install", "--backend", "rocm", "--non-interactive"]
        answer = json.loads(subprocess.run([*gfxup, *install], stdout=subprocess.PIPE, cwd=work).stdout)
    print(json.dumps(answer, indent=2))
    print(f"took {(time.monotonic() - began) / 60:.0f} minutes")
    if not (answer["ok"] and answer["build"]["origin"] == "source" and answer["rejected"]):
        sys.exit("error: no source build was installed after a rejected prebuilt")
    backend = Path(answer["build"]["path"], "libggml-hip.so").read_bytes()
    targets = set(re.findall(rb"amdhsa--(gfx\w+?)(?=hip|host|\W)", backend))
    if targets != {b"gfx1100"} or answer["build"]["proof"] != "inference" or answer["build"]["flaws"] != []:
        sys.exit(f"error: the build holds code for {targets}, did not generate, or has a flaw")
    print("it generates, has no flaw, and holds code for gfx1100 alone")


if __name__ == "__main__":
    main()
