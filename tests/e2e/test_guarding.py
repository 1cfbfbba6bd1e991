"""A service is always guarded, is never left down, and `status` tells the truth about it."""

import json
import os
import shutil
import socket
import subprocess
import time

import pytest

from helpers import LINE, WRONG, build_number, concerns, events, held, on_model, rocm, update, workloads
from rig.parts import HERE
from rig.world import is_listening, wait_for
from serving import IN_SERVICE, Chat

slow = pytest.mark.slow
DAY = 24 * 3600


def shell_run(world, *line):
    with world.launch("llama-server", *line):
        pass


def swap(chat, **config):
    """llama-swap with two entries for one model, and a remote peer that comes first in its list."""
    world = chat.world
    command = f"{world.store}/bin/llama-server {' '.join(LINE)} --port ${{PORT}}"
    config["models"] = {"long": {"cmd": f"{command} -c 1024"}, "short": {"cmd": command}}
    (world.home / "swap.yaml").write_text(json.dumps({"peers": {"far": {"models": ["a-peer"]}}, **config}))
    shutil.copy(HERE / "swap.py", world.home)
    chat.write(command=f"/usr/bin/python3 swap.py -config swap.yaml -listen 127.0.0.1:{chat.port}")
    wait_for(lambda: is_listening(chat.port))


def test_an_adopted_unit_keeps_its_line_whatever_is_run_from_a_shell_and_however_long_ago(chat):
    world = chat.world
    chat.adopt()
    chat.systemd.ctl("stop", "chat")
    shell_run(world, *LINE, "-ngl", 0)
    for number in range(8):
        shutil.copy(world.home / "mine.gguf", world.home / f"other{number}.gguf")
        world.run("llama-server", "-m", f"other{number}.gguf", "--tpyo", code=1)
    world.release(10060, rocm(WRONG))
    assert update(world) == (10050, ["garbage-output"])
    world.release(10070, rocm(WRONG))
    assert update(world, env=world.later(31 * DAY))[0] == 10050
    assert list(workloads(world, env=world.later(31 * DAY))) == ["chat"]


def test_each_of_two_units_on_one_model_is_tried(chat):
    other = Chat(chat.systemd, "code")
    other.write(command=f"{chat.world.store}/bin/llama-server {' '.join(LINE)} -c 384 --port {other.port}")
    wait_for(other.answer)
    chat.world.json("service", "add", "code", "--now")
    chat.adopt()
    chat.world.release_changed(10060, rocm(), 'case "$*" in *"-c 384"*) kill -SEGV $$ ;; esac')
    assert [hold["workload"] for hold in chat.world.json("update", "--now")["rejected"]] == ["code"]


def test_each_entry_of_llama_swap_is_tried_and_behind_its_keys_a_failure_in_service_is_seen(chat):
    world, chat.key = chat.world, "secret"
    swap(chat, apiKeys=["secret"])
    assert chat.answer(model="long") and chat.answer(model="short")
    world.json("service", "add", "chat", "--now")
    assert [one["state"] for one in workloads(world).values()] == ["proven"] * 2
    # With nothing loaded, it must still be asked for a model of its own.
    chat.systemd.ctl("restart", "chat")
    wait_for(lambda: is_listening(chat.port))
    world.release_changed(10060, rocm(), f"{IN_SERVICE} exit 1")
    assert update(world, "--now") == (10050, ["service-failed"]) and chat.answer(model="short")


def test_a_unit_that_runs_another_llama_cpp_is_left_alone_and_its_owner_told(chat):
    world = chat.world
    own = rocm().copy(world.home / "own") / "llama-server"
    chat.write(command=f"{own} {' '.join(LINE)} --port {chat.port} --api-key none")
    wait_for(chat.answer)
    first = chat.systemd.show("chat", "InvocationID")
    added = world.run("gfxup", "service", "add", "chat")
    assert f"ExecStart={world.store}/bin/llama-server -m mine.gguf" in added.err and "--api-key ..." in added.err
    assert "each night" not in added.out
    world.json("workload", "add", "typed", "--", *LINE)
    world.release(10060, rocm())
    assert "confirmed" not in events(world.json("update")) and chat.systemd.show("chat", "InvocationID") == first
    assert concerns(world) == ["no-workload"]


def test_the_model_that_a_router_was_seen_to_load_is_tried_first(chat):
    world = chat.world
    (world.home / "models").mkdir()
    for name in ("a", "b", "used"):
        shutil.copy(world.home / "mine.gguf", world.home / f"models/{name}.gguf")
    world.json("service", "add", "chat", "--", "--models-dir", "models", *LINE[2:], "--port", chat.port)
    assert chat.answer(model="used")
    world.json("update", "--now")
    world.release(10060, rocm())
    told = world.json("update", "--now")["events"]
    assert [one["workload"] for one in told if one["event"] == "passed"] == ["chat", "used", "a", "b"]


def test_a_server_whose_model_was_deleted_is_not_stopped(chat):
    world = chat.world
    chat.add()
    shutil.move(world.home / "mine.gguf", world.home / "other.gguf")
    answer = world.json("workload", "add", "other", "--now", "--", "-m", "other.gguf", *LINE[2:], code=3)
    assert "could not start again" in answer["error"]["message"] and chat.answer() == chat.expected
    assert concerns(world) == ["missing-model"]
    shutil.move(world.home / "other.gguf", world.home / "mine.gguf")
    world.json("status")


def test_a_server_that_its_owner_stops_during_the_wait_stays_stopped(chat):
    chat.add()
    chat.world.release(10060, rocm())
    with chat.world.spawn("gfxup", "update", stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr if "waiting until" in line)
        chat.systemd.ctl("stop", "chat")
        process.communicate()
    status = chat.world.json("status")
    assert (process.returncode, build_number(status), status["services"][0]["state"]) == (0, 10060, "stopped")


def test_a_server_whose_stop_ran_out_of_time_stays_stopped(chat):
    chat.adopt("KillSignal=SIGCONT\nTimeoutStopSec=1\n")
    chat.systemd.ctl("stop", "chat")
    assert chat.systemd.show("chat", "ActiveState") == "failed"
    chat.world.release(10060, rocm())
    assert update(chat.world) == (10060, []) and chat.world.json("status")["services"][0]["state"] == "stopped"


def test_a_unit_that_another_upholds_stays_down_for_its_trial(chat):
    chat.adopt()
    chat.systemd.write("keeper.target", "[Unit]\nUpholds=chat.service\n")
    chat.systemd.ctl("start", "keeper.target")
    trial = '[ -n "$GFXUP_STRICT" ] || systemctl --user is-active chat >>"$HOME/seen"'
    chat.world.release_changed(10060, rocm(), on_model(trial))
    assert update(chat.world, "--now") == (10060, []) and chat.build() == [10060]
    assert (chat.world.home / "seen").read_text() == "inactive\n"


def test_no_unit_is_left_for_a_reserved_name_a_taken_port_or_a_line_that_fails_in_service(chat):
    world = chat.world
    world.json("service", "add", "gfxup-settle", "--", *LINE, code=2)
    with socket.create_server(("127.0.0.1", chat.port)):
        assert (
            world.json("service", "add", "chat", "--", *LINE, "--port", chat.port, code=3)["error"]["cause"]
            == "port-in-use"
        )
    # A trial listens on an address of its own, so only the unit meets this one.
    world.json("service", "add", "chat", "--", *LINE, "--host", world.home / "absent/a.sock", code=1)
    assert not [file for file in chat.systemd.folder.rglob("*") if not file.is_dir()] and not workloads(world)


@pytest.mark.parametrize("flags", [(), ("--no-models-autoload",)], ids=["autoload", "by-hand"])
def test_a_router_is_confirmed_with_a_model_that_can_load(chat, flags):
    (chat.world.home / "presets.ini").write_text("version = 1\n[mine]\nmodel = mine.gguf\n")
    line = ("--models-preset", "presets.ini", *LINE[2:], *flags, "--port", chat.port)
    assert chat.world.json("service", "add", "chat", "--", *line)["url"]


def test_status_sees_a_closed_port(chat):
    server = f"{chat.world.store}/bin/llama-server {' '.join(LINE)} --port {chat.port}"
    chat.write(command=f'/bin/sh -c "{server}; sleep 600"')
    wait_for(chat.answer)
    chat.world.json("service", "add", "chat", "--now")
    (service,) = chat.world.json("status")["services"]
    assert (service["health"], service["url"], service["models"]) == (
        "healthy",
        f"http://127.0.0.1:{chat.port}",
        ["mine"],
    )
    chat.world.run("pkill", "-f", f"files/.*--port {chat.port}")
    wait_for(lambda: chat.world.json("status", code=None)["services"][0]["health"] == "closed")
    assert concerns(chat.world) == ["service"]


def test_of_two_units_that_conflict_the_stopped_one_is_no_problem(chat):
    chat.add()
    other = Chat(chat.systemd, "code")
    other.adopt("[Unit]\nConflicts=chat.service\n")
    states = {one["unit"]: one["state"] for one in chat.world.json("status")["services"]}
    assert states == {"chat.service": "stopped", "code.service": "running"}


def mistype_config(world):
    with (world.store / "config.toml").open("a") as config:
        config.write("strikt = true\n")


def damage_services(world):
    (world.store / "gfxup-services.json").write_text("{")


def inflate_services(world):
    (world.store / "gfxup-services.json").touch()
    os.truncate(world.store / "gfxup-services.json", 3 << 30)


@pytest.mark.parametrize("mishap", [mistype_config, damage_services, inflate_services])
def test_what_stops_every_update_is_told_at_once(one_gpu, mishap):
    one_gpu.tool("tell", 'cat >>"$HOME/told"')
    (one_gpu.store / "config.toml").write_text('notify = ["tell"]\n')
    mishap(one_gpu)
    (cause,) = concerns(one_gpu)
    for _ in "12":
        assert not one_gpu.json("update", code=None)["ok"]
    told = json.loads((one_gpu.home / "told").read_text())
    assert (told["event"], [concern["cause"] for concern in told["concerns"]]) == ("needs-owner", [cause])


def test_a_full_disk_is_told_at_once(world, mount):
    world.become("rx7900xtx-arch")
    mount(world.store, "size=200m")
    world.release(10050, rocm())
    world.json("install")
    world.tool("tell", 'cat >>"$HOME/told"')
    (world.store / "config.toml").write_text('notify = ["tell"]\n')
    world.run("dd", "if=/dev/zero", f"of={world.store}/filler", "bs=1M", code=1)
    world.release(10060, rocm())
    world.json("update", code=3)
    assert concerns(world) == ["disk-full"] and "disk-full" in (world.home / "told").read_text()


def test_the_timers_run_waits_for_the_network_and_survives_a_trial_that_is_killed_for_memory(chat):
    chat.add(own=("--at", "Sun 04:00"))
    assert chat.systemd.show("gfxup-update", "OOMPolicy") == "continue"
    assert "Sun" in chat.systemd.show("gfxup-update.timer", "TimersCalendar")
    chat.world.json("status", env=chat.world.later(8 * DAY))
    chat.systemd.ctl("stop", "chat")
    chat.world.release(10060, rocm())
    chat.world.github.is_down = True
    chat.world.github.requests.clear()
    chat.systemd.ctl("start", "--no-block", "gfxup-update")
    wait_for(lambda: chat.world.github.requests)
    # This outlasts the retries of one request, so only the timer's own patience is left.
    time.sleep(8)
    chat.world.github.is_down = False
    wait_for(chat.systemd.is_quiet)
    assert build_number(chat.world.json("status")) == 10060 and not held(chat.world)


@slow
def test_the_timer_stops_a_server_that_is_never_idle_if_its_owner_says_so(chat):
    chat.add()
    (chat.world.store / "config.toml").write_text("stop_busy_after = 0")
    chat.world.release(10060, rocm())
    chat.systemd.ctl("start", "--no-block", "gfxup-update")
    while not chat.systemd.is_quiet():
        chat.answer()
    assert chat.build() == [10060]


def test_the_hook_that_an_earlier_release_wrote_goes_at_the_next_command(chat):
    chat.add()
    heading = (chat.systemd.folder / "chat.service").read_text().splitlines()[0]
    (chat.systemd.folder / "chat.service.d").mkdir()
    chat.systemd.write("chat.service.d/gfxup.conf", f"{heading}\n[Service]\nExecStopPost=-+/bin/true\n")
    assert chat.systemd.show("chat", "ExecStopPost")
    chat.world.json("list")
    assert not chat.systemd.show("chat", "ExecStopPost") and chat.answer() == chat.expected
