"""`explain` on model-labelled logs, as they are and as people paste them."""

import json
import os
import subprocess

import pytest

from helpers import rocm
from rig.parts import FIXTURES
from rig.terminal import Terminal

CASES = sorted(path.parent for path in FIXTURES.glob("logs/*/expected.json"))


def each_line(change):
    return lambda text: "".join(change(line) + "\n" for line in text.splitlines()).encode()


FORMS = {
    "as it is": str.encode,
    "Windows": lambda text: text.replace("\n", "\r\n\r\n").encode("utf-8-sig"),
    "UTF-16": lambda text: text.encode("utf-16"),
    "upper case": lambda text: text.upper().encode(),
    "invalid UTF-8": lambda text: b"\xff\xc3(\n" + text.encode(),
    "coloured and quoted": each_line(lambda line: f"> \x1b[1;31m{line}\x1b[0m"),
    "journald": each_line(lambda line: f"Jul 20 03:00:01 box server[812]: {line}"),
    "Docker": each_line(lambda line: json.dumps({"log": line + "\n", "stream": "stderr"}, ensure_ascii=False)),
    "curly quotes": lambda text: text.replace("'", "\u2019").replace('"', "\u201d").encode(),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_log_gets_its_cause(world, form):
    found, wanted = {}, {}
    for case in CASES:
        expected = json.loads((case / "expected.json").read_text())
        code = [] if expected["exit_code"] is None else ["--exit-code", expected["exit_code"]]
        answer = world.json("explain", "-", *code, stdin=FORMS[form]((case / "log.txt").read_text()))
        found[case.name], wanted[case.name] = answer["cause"], expected["cause"]
        assert answer["cause"] is None or (answer["evidence"] and answer["remedy"])
        cures = expected.get("remedy_any")
        assert not cures or any(cure.lower() in answer["remedy"].lower() for cure in cures), (case.name, answer)
        assert "only probable" not in expected["source"] or answer["confidence"] == "probable", case.name
    assert found == wanted and len(found) > 30


@pytest.mark.parametrize("code", ["-11", "139", "SIGSEGV"])
def test_an_empty_log_says_what_would_tell(world, code):
    answer = world.json("explain", "--exit-code", code)
    assert (answer["cause"], answer["signal"], answer["confidence"]) == ("startup-crash", "SIGSEGV", "probable")
    assert "--version" in answer["remedy"]


def test_the_programs_own_cure_comes_first(world):
    answer = world.json("explain", FIXTURES / "logs/four-7900xtx-template-bad-alloc/log.txt")
    assert "--no-jinja" in answer["own_advice"] and answer["own_advice"] in answer["remedy"].split("; otherwise")[0]


def test_a_device_lost_while_loading_gets_other_advice_than_one_lost_while_generating(world):
    loading = world.json("explain", FIXTURES / "logs/rx5700xt-device-lost-at-load/log.txt")["remedy"]
    generating = world.json("explain", FIXTURES / "logs/vulkan-device-lost-gpuvm/log.txt")["remedy"]
    assert "-ngl" in loading and "-ub" not in loading
    assert "-ub" in generating and "-ngl" not in generating


def test_red_herrings_are_set_aside_and_escapes_stay_text(world):
    log = b"failed to mlock\nerror: invalid argument: --x \x1b]0;title\x07\x9b2J\n"
    text = world.run("gfxup", "explain", stdin=log).out
    assert text.startswith("unknown-flag (certain)") and "set aside" in text
    assert not set(text) & set("\x1b\x07\x9b")
    world.json("explain", "absent.log", code=2)


def test_a_signature_is_found_at_the_end_of_a_huge_line_in_bounded_memory(world):
    process = world.spawn("gfxup", "--json", "explain", stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    process.stdin.write(b"padding " * (1 << 20))
    process.stdin.flush()

    def peak():
        with open(f"/proc/{process.pid}/status") as status:
            return next(int(line.split()[1]) for line in status if line.startswith("VmHWM"))

    early = peak()
    process.stdin.write(b"padding " * (3 << 20))
    process.stdin.flush()
    assert peak() - early < 4096
    answer = json.loads(process.communicate(b"cudaMalloc failed: out of memory" + os.linesep.encode())[0])
    assert answer["cause"] == "out-of-vram" and "cudaMalloc" in answer["evidence"][0]


def test_a_command_is_never_wrapped(world):
    terminal = Terminal(world, "gfxup", "explain", FIXTURES / "logs/emulated-igpu-first/log.txt")
    assert terminal.finish() == 0
    lines = terminal.screen[terminal.screen.index("next step") :].splitlines()
    assert len(lines) > 2 and all(line.count("`") % 2 == 0 for line in lines)


def test_what_has_just_changed_on_this_machine_is_named_where_it_could_be_the_cause(one_gpu):
    def changed(log, **options):
        answer = one_gpu.json("explain", stdin=log, **options)
        assert all(change["from"] in answer["remedy"] for change in answer["recent_changes"][::2])
        return [change["part"] for change in answer["recent_changes"]]

    hang, firmware = b"amdgpu: GPU reset begin!", one_gpu.sysroot / "sys/bus/pci/devices/0000:0c:00.0/fw_version/mes"
    assert changed(hang) == []
    firmware.parent.mkdir(exist_ok=True)
    firmware.write_text("0x80")
    one_gpu.release(10060, rocm())
    one_gpu.json("update")
    firmware.write_text("0x83")
    one_gpu.change_kernel()
    assert changed(hang) == ["kernel", "firmware", "release"] and changed(b"failed to open GGUF file") == []
    one_gpu.json("update")
    assert changed(hang, env=one_gpu.later(8 * 24 * 3600)) == []
