"""The output that people read most. `GFXUP_WRITE_SNAPSHOTS=1` writes it afresh, to be read in the diff."""

import os
import re

from helpers import LINE, WRONG, rocm
from rig import models
from rig.parts import FIXTURES

# What differs from run to run.
MASKS = {
    r".*: after [\d.]+ s\n": "",
    r"-rocm-[0-9a-f]{8}": "-rocm-HASH",
    r"\d{4}-\d\d-\d\d(T[\d:]+Z)?": "DATE",
    r"\d+ seconds?": "N seconds",
    r"\b\d+\.\d+\b": "N",
}


def test_the_main_commands_read_as_they_did(world):
    transcript = []

    def run(*words):
        done = world.run("gfxup", *words, code=None)
        transcript.append(f"$ gfxup {' '.join(map(str, words))}\n{done.err}{done.out}[exit {done.code}]\n")

    world.become("rx7900xtx-arch")
    (world.home / "mine.gguf").symlink_to(models.random_model())
    world.release(10050, rocm())
    for command in ("--help", "uninstall", "install", "update"):
        run(command)
    # A speed that is never in doubt keeps the steps the same on a busy machine.
    run("workload", "add", "chat", "--max-slowdown", 95, "--", *LINE)
    world.release(10060, rocm(WRONG))
    for command in ("update", "status", "workload list", "history"):
        run(*command.split())
    world.release(10069, rocm("abort:head=576"))
    for command in ("update", "pin 10069", "status", "rollback", "pin --off"):
        run(*command.split())

    text, file = "\n".join(transcript).replace(str(world.home), "~"), FIXTURES / "snapshots/main.txt"
    for pattern, mask in MASKS.items():
        text = re.sub(pattern, mask, text)
    if os.environ.get("GFXUP_WRITE_SNAPSHOTS"):
        file.write_text(text)
    assert text == file.read_text()
