"""Prints how far each question's answer lies from the CPU's, when the GPU is right and when it gets one shape wrong.

usage: scripts/with-tools python scripts/distances.py write MODELS
       python3 scripts/distances.py GFXUP BUILD MODELS [VERIFY-FLAGS...]   BUILD is a flat folder, which gets a wrapper.
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

# The model, the file in which the matrices of one shape are spoilt, and the flags.
CASES = [
    ("hybrid", "hybrid", []),
    ("hybrid", "projector", ["--mmproj", "projector.gguf"]),
    ("embed", "embed", ["--embedding"]),
    ("rerank", "rerank", ["--reranking"]),
]
# The GPU's runs read the spoilt copy, if there is one, as they would if a kernel were wrong on that shape.
WRAPPER = """#!/bin/sh
case "$*" in *"--device none"*) ;; *) [ ! -d spoilt ] || cd spoilt ;; esac
exec "${0%/*}/real" "$@"
"""


def write(folder: Path) -> None:
    import gguf  # Measuring needs neither of these.

    from rig.stand_ins import stand_in

    for model, spoilt, _ in CASES:
        for place in (folder / spoilt / "sound", folder / spoilt / "faulty", folder / spoilt / "faulty/spoilt"):
            place.mkdir(parents=True)
            for name in (model, spoilt):
                shutil.copy(stand_in(name), place)
        tensors = gguf.GGUFReader(place / f"{spoilt}.gguf", "r+").tensors
        for rows in (tensor.data for tensor in tensors if tensor.name.endswith("ffn_up.weight")):
            rows[::2] = -rows[1::2]


def measure(gfxup: Path, build: Path, models: Path, flags: list[str]) -> None:
    if not (build / "real").exists():
        (build / "llama-server").rename(build / "real")
        (build / "llama-server").write_text(WRAPPER)
        (build / "llama-server").chmod(0o755)
    for model, spoilt, own in CASES:
        for kind in ("sound", "faulty"):
            command = [str(gfxup), "--offline", "--json", "verify", str(build), *flags, "--model", f"{model}.gguf"]
            command += ["--", "-m", f"{model}.gguf", "-c", "512", "-t", "1", *own]
            environment = {**os.environ, "GFXUP_NO_AGREEMENT": "1"}
            done = subprocess.run(command, cwd=models / spoilt / kind, env=environment, capture_output=True)
            rows = json.loads(done.stdout)["checks"]
            found = [one for row in rows for one in row["evidence"] if one["kind"] == "distance"]
            print(spoilt, kind, {one["question"]: round(one["value"], 5) for one in found} or rows[-1:], flush=True)


if __name__ == "__main__":
    if len(sys.argv) == 3 and sys.argv[1] == "write":
        write(Path(sys.argv[2]))
    elif len(sys.argv) >= 4:
        gfxup, build, models = (Path(word).resolve() for word in sys.argv[1:4])
        measure(gfxup, build, models, sys.argv[4:])
    else:
        sys.exit(__doc__)
