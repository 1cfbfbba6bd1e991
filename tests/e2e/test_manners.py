"""Usage errors, colour, pipes and terminals."""

import os

import pytest

from rig.bundles import Bundle
from rig.terminal import Terminal


@pytest.mark.parametrize(
    "words",
    [
        "frobnicate",
        "install --gfx gfx12",
        "install --backend cuda",
        "install --from nobody",
        "install --tag ../x",
        "install --require mpt",
        "install --source absent",
        "install --source --no-source",
        "install --locked absent.lock",
        "install --mirror ftp://x",
        "verify --glibc new",
        "verify --rpc worker",
        "verify /dev/zero",
        "explain .",
        "prune --keep 0",
    ],
)
def test_wrong_usage_exits_2_with_one_document(world, words):
    answer = world.json(*words.split(), code=2)
    assert answer["error"]["message"] and answer["instructions"]
    assert not world.store.exists() and not world.github.requests


@pytest.mark.parametrize("words", ["update", "update --check", "rollback", "use b1", "env", "pack", "run llama-cli"])
def test_commands_that_need_a_build_say_how_to_get_one(world, words):
    assert world.json(*words.split(), code=1)["instructions"][0] == "run `gfxup install`"
    assert not world.store.exists()


@pytest.mark.parametrize(
    ("flags", "env", "is_coloured"),
    [
        ([], {}, False),
        ([], {"CLICOLOR_FORCE": "1"}, True),
        ([], {"CLICOLOR_FORCE": "1", "NO_COLOR": "1"}, False),
        (["--color", "always"], {"NO_COLOR": "1"}, True),
    ],
)
def test_colour_follows_the_usual_order(world, flags, env, is_coloured):
    assert ("\x1b[" in world.run("gfxup", "doctor", *flags, env=env).out) == is_coloured


def test_a_closed_pipe_is_quiet_and_keeps_the_verdict(world):
    reader, writer = os.pipe()
    os.close(reader)
    for variables, code in (({}, 0), ({"HIP_VISIBLE_DEVICES": "-1"}, 1)):
        assert world.spawn("gfxup", "doctor", stdout=writer, stderr=writer, env=variables).wait() == code
    with open("/dev/full", "w") as full:
        assert world.spawn("gfxup", "detect", stdout=full, stderr=writer).wait() == 3
    os.close(writer)


def test_a_terminal_gets_a_bar_and_wrapped_lines_and_a_pipe_gets_neither(world):
    world.release(10069, Bundle("gfx120X"))
    world.github.bytes_per_second = 20 << 20
    terminal = Terminal(world, "gfxup", "install", env={"NO_COLOR": "1"})
    assert terminal.finish() == 0 and "MiB/" in terminal.screen
    summary = terminal.screen[terminal.screen.rindex("llama.cpp b10069") :]
    assert max(map(len, summary.splitlines())) <= 80

    world.json("self", "uninstall")
    piped = world.run("gfxup", "-v", "install")
    assert "fetching" in piped.err and not set(piped.out + piped.err) & set("\r\x1b")
    assert world.run("gfxup", "-q", "update").err == ""


def test_completions_work_in_bash(world):
    complete = 'COMP_WORDS=(gfxup ver) COMP_CWORD=1; _gfxup gfxup ver gfxup; echo "${COMPREPLY[@]}"'
    assert (
        world.run("bash", stdin=(world.run("gfxup", "completions", "bash").out + complete).encode()).out == "verify\n"
    )


def test_help_fits_a_terminal_of_eighty_columns(world):
    narrow = world.run("gfxup", "--help", env={"COLUMNS": "80"}).out
    assert max(map(len, narrow.splitlines())) <= 80
    assert narrow.split() == world.run("gfxup", "--help", env={"COLUMNS": "200"}).out.split()
