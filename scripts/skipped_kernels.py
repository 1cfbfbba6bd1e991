"""Measures what gfxup notices: each GPU kernel that real models launch is skipped in turn, on the emulated gfx1100.

usage: scripts/with-tools python scripts/skipped_kernels.py GFXUP [SAMPLE]   as root; see tests/rig/rocm7.py

SmolLM2 takes minutes on the emulator, so of the kernels that only it could show, a seeded SAMPLE (2) is tried.
"""

import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import tomllib
from collections import Counter
from pathlib import Path
from typing import Any

from rig import models, rocm7
from rig.parts import REPO
from rig.stand_ins import stand_in

CASES = [case["name"] for case in tomllib.loads((REPO / "manifests/agreement.toml").read_text())["case"]]
# From the quickest, which is the one that a kernel is tried on.
WORKLOADS = {
    "embed": ["--embedding"],
    "rerank": ["--reranking"],
    "hybrid": ["--mmproj", "projector.gguf", "--spec-type", "draft-mtp"],
    "smollm2": [],
}


class Bench:
    def __init__(self, binary: Path, folder: Path) -> None:
        self.folder, self.bundle = folder, rocm7.bundle(binary)
        self.binary = shutil.copy(binary, folder)
        for name in [*WORKLOADS, "projector"]:
            shutil.copy(models.smollm2("Q4_0") if name == "smollm2" else stand_in(name), folder / f"{name}.gguf")

    def run(self, command: list[object], **emulation: str) -> str:
        variables = {f"RADEON_{name}": value for name, value in {**emulation, "ROOT": str(rocm7.ROOT)}.items()}
        words = [sys.executable, REPO / "tests/radeon/radeon", rocm7.TARGET, *command]
        options: dict[str, Any] = {"cwd": self.folder, "env": {**os.environ, **variables}}
        return str(subprocess.run(list(map(str, words)), capture_output=True, text=True, **options).stdout)

    def verify(self, cases: list[str], workload: str = "", **emulation: str) -> Any:
        chosen = f"GFXUP_AGREEMENT_CASES={','.join(cases)}" if cases else "GFXUP_NO_AGREEMENT=1"
        model = ["--model", f"{workload}.gguf", "--", "-c", 256, "-t", 1, *WORKLOADS[workload]] if workload else []
        command = ["env", chosen, self.binary, "--json", "verify", self.bundle, "--ordering", "bundled", *model]
        return json.loads(self.run(command, **emulation))

    def launched(self, cases: list[str], workload: str = "") -> set[str]:
        trace = self.folder / "trace"
        trace.write_text("")
        if workload == "smollm2":
            # With every kernel skipped the names come in seconds: those of a full batch, a short one and single tokens.
            bench = [self.bundle / "llama-bench", "-m", "smollm2.gguf", "-p", "5,128", "-n", 2, "-r", 1, "-fa", 1]
            self.run(bench, TRACE=str(trace), FAULT="skip")
        elif not self.verify(cases, workload, TRACE=str(trace))["ok"]:
            sys.exit(f"error: {cases or workload} fails with nothing skipped")
        names = {line.split(": ", 2)[2] for line in trace.read_text().splitlines()}
        return {name for name in names if not name.startswith(("__amd_rocclr_", "(ROCr"))}

    def notices(self, kernel: str, cases: list[str], workload: str = "") -> bool:
        answer = self.verify(cases, workload, FAULT=f"skip:{kernel}")
        return bool(not answer["ok"] or answer["build"]["flaws"])


def main() -> None:
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(sys.argv[1]).resolve(), Path(folder))
        by_probe = bench.launched([])
        by_case = {case: bench.launched([case]) - by_probe for case in CASES}
        by_model = {name: bench.launched([], name) for name in WORKLOADS}
        outcomes, left = {}, []
        for kernel in sorted(set().union(*by_model.values())):
            cases = [case for case in CASES if kernel in by_case[case] or kernel in by_probe]
            users = [name for name in WORKLOADS if kernel in by_model[name]]
            if kernel in by_probe and bench.notices(kernel, []):
                outcomes[kernel] = "the probe"
            elif any(bench.notices(kernel, [case]) for case in cases):
                outcomes[kernel] = "agreement"
            elif users == ["smollm2"]:
                left.append(kernel)
                outcomes[kernel] = "not tried"
            else:
                is_seen = any(bench.notices(kernel, [], name) for name in users if name != "smollm2")
                outcomes[kernel] = "the workload" if is_seen else "nothing"
            print(f"{outcomes[kernel]}\t{','.join(users)}\t{kernel}", flush=True)
        for kernel in random.Random(1).sample(left, min(len(left), int(sys.argv[2]) if sys.argv[2:] else 2)):
            outcomes[kernel] = "the workload" if bench.notices(kernel, [], "smollm2") else "nothing"
            print(f"{outcomes[kernel]}\tsmollm2\t{kernel}", flush=True)
    print(f"{len(outcomes)} kernels, noticed by: {dict(Counter(outcomes.values()))}")


if __name__ == "__main__":
    main()
