"""Offers gfxup sound and faulty changes to a build, with a trained model as the workload, and prints each verdict.

usage: python3 scripts/real_models.py GFXUP BUILD BACKEND MODELS [MODEL...] [-- SERVER-FLAGS...]

BUILD is a flat folder. MODELS holds granite.gguf, smollm2.gguf, smolvlm.gguf and projector.gguf, as
tests/rig/trained.py makes them. It needs only Python, so it also runs on a machine that cannot build the rig.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

# gfxup exits with this code when it could not get a reliable result.
UNDECIDED = 3


@dataclass(frozen=True)
class Change:
    """Flags or variables that stand for what a release does differently."""

    words: str
    is_sound: bool
    backend: str | None = None

    def script(self) -> str:
        return f'set -- "$@" {self.words}' if self.words.startswith("-") else f"export {self.words}"


SOUND = [
    Change("-ub 32", True),
    Change("-fa off", True),
    Change("--no-repack", True, "cpu"),
    Change("GGML_VK_DISABLE_COOPMAT2=1", True, "vulkan"),
    Change("GGML_VK_DISABLE_F16=1", True, "vulkan"),
]
FAULTS = {
    "granite": [
        "--rope-freq-base 500000",
        "--rope-freq-scale 0.8",
        "--override-kv granitemoe.attention.scale=float:0.0125",
        *(f"--override-kv granitemoe.expert_used_count=int:{count}" for count in (7, 6, 4)),
    ],
    "smollm2": ["--rope-freq-base 33333", "--rope-freq-scale 0.8"],
    # The projector alone is changed, so only the question about an image can show the fault.
    "smolvlm": ["--mmproj spoilt.gguf"],
}
LINES = {
    "granite": ["-m", "granite.gguf"],
    "smollm2": ["-m", "smollm2.gguf"],
    "smolvlm": ["-m", "smolvlm.gguf", "--mmproj", "projector.gguf"],
}


@dataclass
class Verdict:
    change: Change
    ending: str
    distance: dict[str, Any]
    seconds: float


class Trials:
    """A store of its own, whose builds are one build behind different wrapper scripts."""

    def __init__(self, gfxup: Path, build: Path, backend: str, models: Path, scratch: Path) -> None:
        self.gfxup, self.build, self.backend, self.models, self.scratch = gfxup, build, backend, models, scratch

    def run(self, *words: object) -> Any:
        variables = {**os.environ, "GFXUP_HOME": str(self.scratch / "store"), "GFXUP_NO_AGREEMENT": "1"}
        command = [str(self.gfxup), "--offline", "--json", *map(str, words)]
        done = subprocess.run(command, cwd=self.models, env=variables, capture_output=True)
        return {**json.loads(done.stdout), "exit_code": done.returncode}

    def offer(self, script: str) -> Any:
        """The script runs for the trained model alone, so that the probe still passes."""
        folder = self.scratch / "offer"
        shutil.rmtree(folder, ignore_errors=True)
        shutil.copytree(self.build, folder, symlinks=True)
        server = folder / "llama-server"
        server.rename(folder / "real")
        on_model = f'case "$*" in *granite*|*smol*) {script} ;; esac'
        server.write_text(f'#!/bin/sh\n{on_model}\nexec "${{0%/*}}/real" "$@"\n')
        server.chmod(0o755)
        return self.run("install", "--backend", self.backend, "--from", folder)

    def begin(self, model: str, flags: Sequence[str]) -> str:
        """Takes the first baseline, and returns the id of its build. Speed is not what these changes are about."""
        first = self.offer(":")
        added = self.run("workload", "add", model, "--max-slowdown", 99, "--", *LINES[model], *flags)
        if not first["ok"] or added["workload"]["state"] != "proven":
            raise RuntimeError(f"there is no baseline: {first['error']}, {added}")
        return str(first["build"]["id"])

    def verdicts(self, model: str, reference: str) -> Iterator[Verdict]:
        spoil_projector(self.models)
        sound = [change for change in SOUND if change.backend in (None, self.backend)]
        for change in [*sound, *(Change(words, False) for words in FAULTS[model])]:
            began = time.monotonic()
            answer = self.offer(change.script())
            seconds = time.monotonic() - began
            evidence = [one for row in answer["checks"] for one in row["evidence"]]
            distances = [one for one in evidence if one["kind"] == "distance" and one["from"] == "baseline"]
            farthest: dict[str, Any] = max(distances, key=lambda one: one["value"] / one["limit"], default={})
            yield Verdict(change, ending_of(answer), farthest, seconds)
            self.run("use", reference)


def ending_of(answer: dict[str, Any]) -> str:
    """An undecided trial has the same causes as a hold, but says nothing about the change, so it is marked."""
    if answer["ok"]:
        return "taken"
    if answer["exit_code"] == UNDECIDED:
        return f"undecided: {' '.join(answer['error']['message'].split())}"
    return str(answer["error"]["cause"])


def spoil_projector(models: Path) -> None:
    """Writes a projector that takes every pixel to be darker than it is, as a fault in preparing an image would."""
    if (models / "projector.gguf").exists():
        content = bytearray((models / "projector.gguf").read_bytes())
        # The key is followed by the type of its array, the type of the items and their count.
        start = content.index(b"clip.vision.image_mean") + len("clip.vision.image_mean") + 16
        content[start : start + 12] = bytes.fromhex("0000803f") * 3
        (models / "spoilt.gguf").write_bytes(content)


def main(arguments: list[str]) -> None:
    end = arguments.index("--") if "--" in arguments else len(arguments)
    gfxup, build, backend, models, *names = arguments[:end]
    for model in names or LINES:
        with tempfile.TemporaryDirectory() as scratch:
            trials = Trials(Path(gfxup).resolve(), Path(build), backend, Path(models), Path(scratch))
            for verdict in trials.verdicts(model, trials.begin(model, arguments[end + 1 :])):
                found = verdict.distance
                figures = (
                    f"{found['question']} {found['value']:.3f} of {found['limit']:.3f}" if found else "no distance"
                )
                seconds = f"{verdict.seconds:.0f} s"
                print(model, verdict.change.words, figures, verdict.ending, seconds, sep="\t", flush=True)


if __name__ == "__main__":
    if len(sys.argv) < 5:
        sys.exit(__doc__)
    main(sys.argv[1:])
