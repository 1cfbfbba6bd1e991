"""The output that people read most. `GFXUP_WRITE_SNAPSHOTS=1` writes it afresh, to be read in the diff."""

import os
import re

import pytest

from helpers import LINE, WRONG, rocm
from rig import models
from rig.bundles import Bundle
from rig.parts import FIXTURES

# What differs from run to run. A log has a line for a step only if that step takes long.
MASKS = {
    r".*: after [\d.]+ s\n": "",
    r"(?m)^(checking|fetching|starting|stopping|testing|trying|waiting) .*\n": "",
    r".*; running both builds again, to be sure\n": "",
    r"-rocm-[0-9a-f]{8}": "-rocm-HASH",
    r"\d{4}-\d\d-\d\d(T[\d:]+Z)?": "DATE",
    r"\d+ (second|minute)s?": "N seconds",
    r"127\.0\.0\.1:\d+": "ADDRESS",
    r"port \d+": "port N",
    r"\b\d+\.\d+\b": "N",
    r"\d+ → \d+ tokens": "N → N tokens",
}


@pytest.fixture
def transcript(world):
    return Transcript(world)


class Transcript:
    def __init__(self, world):
        self.world, self.parts = world, []

    def run(self, *commands):
        for command in commands:
            done = self.world.run("gfxup", *command.split(), code=None)
            self.parts.append(f"$ gfxup {command}\n{done.err}{done.out}[exit {done.code}]\n")

    def assert_reads_as(self, name):
        text, file = "\n".join(self.parts).replace(str(self.world.home), "~"), FIXTURES / "snapshots" / name
        for pattern, mask in MASKS.items():
            text = re.sub(pattern, mask, text)
        if os.environ.get("GFXUP_WRITE_SNAPSHOTS"):
            file.write_text(text)
        assert text == file.read_text()


def test_the_main_commands_read_as_they_did(world, transcript):
    world.become("rx7900xtx-arch")
    (world.home / "mine.gguf").symlink_to(models.random_model())
    world.release(10050, rocm())
    transcript.run("--help", "uninstall", "install", "update", f"workload add chat -- {' '.join(LINE)}")
    world.release(10060, rocm(WRONG))
    transcript.run("update", "status", "workload list", "history")
    world.release(10069, rocm("abort:head=576"))
    transcript.run("update", "pin 10069", "status", "rollback", "pin --off")
    transcript.assert_reads_as("main.txt")


def test_the_common_failures_of_install_read_as_they_did(world, transcript):
    world.become("rx7900xtx-arch")
    world.github.is_down = True
    transcript.run("install --no-source", "status")
    world.github.is_down = False
    world.release(10050, Bundle("gfx110X", "crash-at-compute"))
    transcript.run("install --no-source")
    (world.sysroot / "dev/kfd").unlink()
    transcript.run("install --backend rocm")
    transcript.assert_reads_as("install.txt")


def test_a_services_life_reads_as_it_did(chat, hub, transcript):
    world, flags = chat.world, f"{' '.join(LINE[2:])} --port {chat.port}"
    transcript.run("service add chat -hf org/tiny", "service add chat -- -hf org/tpyo")
    transcript.run("service add chat -- -m mine.gguf --tpyo", f"service add chat -- -hf org/tiny {flags}")
    world.release(10060, rocm("slow-90"))
    transcript.run("update --now", "status")
    world.release(10061, rocm("slow-200"))
    transcript.run("update --now")
    world.github.is_down = True
    transcript.run("update")
    world.github.is_down = False
    for blob in world.home.glob(".cache/huggingface/hub/*/blobs/*"):
        away = blob.rename(world.root / "away")
        world.release(10062, rocm())
        transcript.run("update --now", "status")
        away.rename(blob)
        transcript.parts = [part.replace(blob.name, "BLOB") for part in transcript.parts]
    (world.store / "config.toml").write_text("strikt = true")
    transcript.run("service stop", "status")
    transcript.assert_reads_as("service.txt")
