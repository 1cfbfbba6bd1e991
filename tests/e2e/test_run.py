"""`run` is transparent, and names the cause of real failures. Guards act in it and in the launchers."""

import json
import signal
import socket
import subprocess
from pathlib import Path

import pytest

from rig.bundles import Bundle
from rig.stand_ins import stand_in
from rig.terminal import Terminal
from rig.world import wait_for

RUN = ("gfxup", "run")


def diagnosis(world, *command, code, **options):
    story = world.run("gfxup", "--json", "run", *command, code=code, **options).err
    return json.loads(story[story.rindex('{\n  "schema"') :])


def test_a_visible_igpu_is_named_and_not_memory_or_the_model(installed):
    exposed = {"ROCR_VISIBLE_DEVICES": "0,1,2"}
    done = installed.run(*RUN, "llama-bench", "-m", installed.model, "-p", 8, "-n", 2, env=exposed, code=139)
    explanation = done.err[done.err.index("gfxup: llama-bench") :]
    assert all(word in explanation for word in ("SIGSEGV", "igpu-visible", "gfx1036"))
    assert not any(word in explanation.lower() for word in ("memory", "vram", "model"))


def test_real_failures_are_each_named(installed):
    def cause(*flags, code=1):
        return diagnosis(installed, "llama-server", "-c", 256, *flags, code=code)["cause"]

    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert cause("-m", installed.model, "--port", taken.getsockname()[1]) == "port-in-use"
    (installed.home / "cut.gguf").write_bytes(installed.model.read_bytes()[:400_000])
    assert cause("-m", "cut.gguf", "--port", 0) == "corrupt-model"
    assert cause("--no-such-flag") == "unknown-flag"
    Path(installed.active()["path"], "libhipblas.so.3").unlink()
    assert cause("--version", code=127) == "missing-library"
    assert "update --verify" in diagnosis(installed, "llama-server", code=127)["remedy"]


def test_a_log_that_lost_its_last_lines_is_made_up_for(world):
    silent = world.tool("llama-server", "exit 1")
    (world.home / "cut.gguf").write_bytes(world.model.read_bytes()[:400_000])
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert diagnosis(world, silent, "--port", taken.getsockname()[1], code=1)["cause"] == "port-in-use"
    for model, cause in {"cut.gguf": "corrupt-model", "absent": "missing-model", world.model: "unknown"}.items():
        assert diagnosis(world, silent, "--port", 0, "-m", model, code=1)["cause"] == cause


def test_a_crash_without_a_model_is_tried_with_version_too(world):
    server = Bundle("gfx120X", "crash-at-start").folder() / "llama-server"
    world.become("rx7900xtx-arch")
    found = diagnosis(world, server, "-m", world.model, code=139)
    assert found["cause"] == "startup-crash" and "--version" in found["evidence"][-1]


def test_the_kernel_log_of_this_run_is_read(world):
    world.become("rx7900xtx-arch")
    log = world.sysroot / "dev/kmsg"
    log.write_text("4,1,1,-;amdgpu: GPU reset begin!\n")
    tool = world.tool("tool", f'echo "6,2,2,-;tool[$$]: segfault at 100000001 ip 0" >>{log}; kill -SEGV $$')
    assert diagnosis(world, tool, code=139)["cause"] == "bundled-runtime-mismatch"


def test_streams_arguments_and_status_pass_through(world):
    tool = world.tool("tool", 'cat; printf "%s|" "$@"; printf "\\377err" >&2; exit "$1"')
    done = world.run(*RUN, tool, 0, "--json", "-v", "a b", stdin=b"in ")
    assert (done.out, done.err) == ("in 0|--json|-v|a b|", "\ufffderr")
    world.run(*RUN, tool, 42, code=42)


def test_the_tool_keeps_its_terminal_and_gets_ctrl_c_once(world):
    script = "trap 'echo got' INT; [ -t 0 ] && [ -t 1 ] && [ -t 2 ] && echo ready >&2; read -r _; read -r _; exit 7"
    terminal = Terminal(world, *RUN, world.tool("tool", script))
    wait_for(lambda: "ready" in terminal.screen)
    terminal.type("\x03")
    wait_for(lambda: "got" in terminal.screen)
    terminal.type("\n\n")
    assert terminal.finish() == 7 and terminal.screen.count("got") == 1


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGKILL])
def test_a_signal_to_run_ends_the_tool(world, stop):
    process = world.spawn(*RUN, world.tool("tool", "echo up; exec sleep 600"), stdout=subprocess.PIPE)
    process.stdout.readline()
    process.send_signal(stop)
    assert process.wait() == -stop
    wait_for(lambda: not world.processes(), 20)


def test_a_run_on_the_cpu_is_told_while_it_serves(installed):
    with installed.serve(command=(*RUN, "llama-server")) as server:
        assert server.answers()
        server.wait_until_idle()
    assert "gfxup:" not in server.log and server.process.returncode == 0
    hidden = {"ROCR_VISIBLE_DEVICES": "-1"}
    with installed.serve(command=(*RUN, "llama-server"), env=hidden) as server:
        wait_for(lambda: "this run is on the CPU" in server.log)
    with installed.serve("-ngl", 0, command=(*RUN, "llama-server"), env=hidden) as server:
        pass
    assert "this run is on the CPU" not in server.log


def test_an_unknown_tool_lists_the_known_ones(installed):
    assert "llama-bench" in installed.run(*RUN, "llama-absent", code=2).err


def test_the_mtp_workaround_is_added_only_where_it_applies(world):
    flag = "--no-spec-draft-backend-sampling"
    # This build is older than the flag, so a wrapper lists it and shows what it is given.
    script = f'case "$1" in --help) echo {flag} ;; --spec-type | -md) echo "$@"; exit ;; esac'
    folder = Bundle("gfx120X").wrapped(world.root / "build", script)
    mtp = ("llama-server", "--spec-type", "draft-mtp")
    world.json("install", "--from", folder)
    for command in (mtp, (*RUN, *mtp)):
        done = world.run(*command)
        assert flag in done.out and done.err.count("\n") == 1
    assert flag not in world.run(*mtp, env={"GFXUP_NO_GUARDS": "1"}).out
    assert flag not in world.run(*mtp, "--spec-draft-backend-sampling").out
    assert flag not in world.run("llama-server", "--spec-type", "ngram-mod").out
    assert flag in world.run("llama-server", "-md", stand_in("hybrid")).out
    assert flag not in world.run("llama-server", "-md", world.model).out

    world.json("install", "--from", Bundle("gfx120X").folder())
    assert "gfxup" not in world.run(*mtp, "--version").err


def test_other_guards_warn(world):
    world.release(10069, Bundle("vulkan"))
    world.json("install")

    def story(*flags):
        return world.run("llama-server", *flags, "--version").err

    assert "needs flash attention" in story("-ctv", "q8_0", "-fa", "off")
    assert "several GPUs" in story("--ctx_size", "65536")
    assert "gfxup" not in story("-ctv", "q8_0", "-c", "65536", "-sm", "none")


def test_the_igpu_is_not_blamed_when_version_dies_without_it(world):
    server = Bundle("gfx120X", "crash-at-start").folder() / "llama-server"
    found = diagnosis(world, server, "-m", world.model, code=139)
    assert found["cause"] == "startup-crash" and "integrated GPU hidden" in found["evidence"][-1]


def test_a_mistyped_flag_gets_the_one_that_was_meant(installed):
    assert diagnosis(installed, "llama-server", "--ctx-sise", 8, code=1)["remedy"].startswith("write `--ctx-size`")
    assert "-fa" not in diagnosis(installed, "llama-server", "--no-such-flag", code=1)["remedy"]


def test_a_bad_variable_is_named_like_a_bad_flag(installed):
    found = diagnosis(installed, "llama-server", code=1, env={"LLAMA_ARG_CTX_SIZE": "many"})
    assert found["cause"] == "unknown-flag" and "LLAMA_ARG_CTX_SIZE" in found["remedy"]


def test_the_default_port_is_the_builds_own(world):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        row = f"--port PORT   port to listen (default: {taken.getsockname()[1]})"
        silent = world.tool("llama-server", f'[ "$1" = --help ] || exit 1; echo "{row}"')
        assert diagnosis(world, silent, code=1)["cause"] == "port-in-use"
