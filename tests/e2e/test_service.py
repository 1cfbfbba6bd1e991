"""Under real systemd, the owner's server is stopped with care, started again and seen to serve."""

import itertools
import json
import shutil
import signal
import subprocess
import time

import pytest

from helpers import LINE, build_number, events, on_model, rocm, update, workloads
from rig import models
from rig.world import wait_for
from serving import IN_SERVICE

slow = pytest.mark.slow


def test_add_serves_any_text_as_text_and_remove_leaves_nothing(chat):
    world, alias, chat.key = chat.world, """a 'b' "c" %h $HOME \\ ;""", 'k"$%x'
    answer = chat.add("--alias", alias, "--api-key", chat.key, own=("--at", "4:30"))
    assert (answer["url"], answer["timer"]) == (f"http://127.0.0.1:{chat.port}", True)
    assert chat.post()["model"] == alias and "enable-linger" in answer["instructions"][0]
    holders = [file for file in chat.systemd.folder.glob("*.*") if file.is_file() and "$%x" in file.read_text()]
    assert [(file.name, file.stat().st_mode & 0o777) for file in holders] == [("chat.service.env", 0o600)]
    assert "04:30" in chat.systemd.show("gfxup-update.timer", "TimersCalendar")
    assert [(name, one["state"]) for name, one in workloads(world).items()] == [("chat", "proven")]
    assert world.json("status")["services"][0]["state"] == "running"

    world.release(10060, rocm())
    chat.systemd.ctl("start", "gfxup-update.service")
    (run,) = world.json("history", "--limit", 1)["runs"]
    assert {"switched", "confirmed"} <= set(events(run)) and chat.build() == [10060]
    assert build_number(world.json("rollback", "--now")) == 10050 and chat.build() == [10050]

    chat.systemd.write("other.service", "[Service]\nExecStart=/bin/true\n")
    world.json("service", "add", "other", "--", *LINE, code=2)
    world.json("service", "remove", "chat")
    assert [file.name for file in chat.systemd.folder.rglob("*") if not file.is_dir()] == ["other.service"]
    assert chat.answer() is None and not workloads(world)


@pytest.mark.parametrize(
    "key", [("--api-key", "secret"), pytest.param(("--api-key-file", "keys"), marks=slow)], ids=["key", "file"]
)
def test_adding_again_keeps_the_key_the_check_and_the_allowance(chat, key):
    def add(*own, flags=()):
        line = (*LINE, "--host", "0.0.0.0", "--port", chat.port, *flags)
        said = world.run("gfxup", "service", "add", "chat", "--now", *own, "--", *line).err
        kept = workloads(world)["chat"]
        return chat.answer() is None, "without an API key" not in said, bool(kept["check"]), kept["max_slowdown"]

    world = chat.world
    (world.home / "keys").write_text("secret\n")
    assert add("--check", "true", "--max-slowdown", 30, flags=key) == (True, True, True, 30)
    assert add(flags=("-c", 256)) == (True, True, True, 30)
    chat.key = "secret"
    assert chat.answer()
    chat.key = "none"
    assert add("--unset=--api-key", "--unset=--check") == (False, False, False, 30)


def test_a_build_that_fails_only_in_service_is_taken_back_and_the_owner_told(chat):
    world = chat.world
    chat.add()
    speeds = workloads(world)["chat"]["speeds"]
    world.tool("tell", 'cat >>"$HOME/told"; exit 1')
    (world.store / "config.toml").write_text('notify = ["tell"]')
    world.release_changed(10060, rocm(), f"{IN_SERVICE} kill -SEGV $$")
    answer = world.json("update", "--now")
    assert (build_number(answer), answer["changed"], answer["rejected"][0]["cause"]) == (10050, False, "service-failed")
    assert chat.answer() == chat.expected and json.loads((world.home / "told").read_text())["event"] == "switch-undone"
    assert workloads(world)["chat"]["speeds"] == speeds and update(world, "--now") == (10050, ["service-failed"])
    assert world.json("status")["held"][0]["cause"] == "service-failed"
    assert "service-failed" in world.run("gfxup", "update", "--check").out
    assert "went back" in world.run("gfxup", "doctor", "--report", code=None).out


def test_a_unit_that_cannot_be_found_reached_or_restarted_changes_nothing(chat):
    world = chat.world
    world.release(10060, rocm())
    world.run("systemd-run", "--user", "--unit=passing", "sleep", "600")
    for unit, env in (("tpyo", {}), ("passing", {"XDG_RUNTIME_DIR": str(world.home)}), ("passing", {})):
        answer = world.json("update", "--service", unit, env=env, code=3)
        assert (answer["error"]["cause"], build_number(answer)) == ("service", 10050)
    assert chat.systemd.show("passing", "ActiveState") == "active"


def test_dependents_and_sockets_come_back_and_a_failed_start_is_not_forgotten(chat):
    world, systemd = chat.world, chat.systemd
    systemd.write("web.service", "[Unit]\nRequires=chat.service\n[Service]\nExecStart=/bin/sleep 600\n")
    systemd.write("chat.socket", f"[Socket]\nListenStream={world.home}/socket\n")
    systemd.write("chat.service", "[Service]\nExecStart=/bin/true\n")
    systemd.ctl("start", "chat.socket")
    chat.write("ExecStartPre=/bin/test ! -e %h/broken\n")
    systemd.ctl("start", "web")
    wait_for(chat.answer)
    (world.store / "config.toml").write_text('service = "chat"')
    (world.home / "broken").touch()
    world.release_changed(10060, rocm(), on_model('systemctl --user is-active chat.socket web >>"$HOME/seen"'))
    for _ in "12":
        answer = world.json("update", "--now", code=3)
        assert (answer["error"]["cause"], build_number(answer), answer["rejected"]) == ("service", 10060, [])
        assert world.json("status", code=1)["concerns"][0]["cause"] == "service"
    seen = set((world.home / "seen").read_text().split())
    assert seen and seen <= {"inactive", "failed"}
    assert "chat.service" in str(world.json("doctor", code=1)["findings"])
    (world.home / "broken").unlink()
    assert update(world, "--now") == (10060, []) and chat.answer()
    assert systemd.ctl("is-active", "web", "chat.socket").split() == ["active"] * 2


def test_a_unit_that_has_hit_its_start_limit_is_started_again(chat):
    (chat.world.home / "mine.gguf").rename(chat.world.home / "away")
    chat.write("Restart=always\nRestartSec=0\n[Unit]\nStartLimitBurst=2\nStartLimitIntervalSec=600\n")
    wait_for(lambda: chat.systemd.show("chat", "ActiveState") == "failed")
    (chat.world.home / "away").rename(chat.world.home / "mine.gguf")
    assert "confirmed" in events(chat.world.json("update", "--service", "chat")) and chat.answer()


@slow
def test_a_server_at_work_is_waited_for(chat):
    chat.add()
    chat.world.release(10060, rocm())
    with chat.world.spawn("gfxup", "-v", "update", stderr=subprocess.PIPE, text=True) as process:
        steps = itertools.takewhile(lambda line: "waiting until chat.service" not in line, process.stderr)
        assert any(step.startswith("fetching") for step in list(steps)) and process.poll() is None
        first = chat.systemd.show("chat", "InvocationID")
        until = time.monotonic() + 11
        while time.monotonic() < until:
            assert chat.post()["content"] == chat.expected
            time.sleep(1)
        assert chat.systemd.show("chat", "InvocationID") == first
        process.communicate()
    assert (process.returncode, chat.build()) == (0, [10060])


@slow
def test_a_server_that_is_never_idle_is_left_alone(chat):
    chat.add()
    chat.world.release(10060, rocm())
    with chat.world.spawn("gfxup", "--json", "update", stdout=subprocess.PIPE) as process:
        while process.poll() is None:
            assert chat.post()["content"] == chat.expected
            time.sleep(1)
        answer = json.load(process.stdout)
    assert (process.returncode, answer["error"]["cause"]) == (3, "server-busy") and "--now" in answer["instructions"][0]


@pytest.mark.parametrize("ending", [pytest.param(signal.SIGINT, marks=slow), signal.SIGKILL])
def test_the_service_comes_back_whatever_ends_gfxup(chat, ending):
    chat.add()
    chat.world.release(10069, rocm(f"hang:shape={models.RANDOM_SHAPE}"))
    process = chat.world.spawn("gfxup", "-q", "update", "--now")
    wait_for(lambda: chat.systemd.show("chat", "ActiveState") == "inactive")
    process.send_signal(ending)
    assert process.wait() == -ending
    wait_for(chat.answer, 30)
    assert chat.build() == [10050]


def test_update_all_leaves_a_pinned_service_alone_and_a_lock_file_is_followed(chat):
    world = chat.world
    world.json("lock")
    world.json("install", "--locked")
    world.json("install", "--profile", "other")
    chat.add()
    first = chat.systemd.show("chat", "InvocationID")
    world.release(10060, rocm())
    assert [build_number(row) for row in world.json("update", "--all")["profiles"]] == [10050, 10060]
    assert chat.systemd.show("chat", "InvocationID") == first
    world.json("lock", "--tag", "b10060")
    assert update(world, "--now", cwd="/") == (10060, []) and chat.build() == [10060]
    world.json("self", "uninstall", "--yes")
    assert not world.store.exists() and not [file for file in chat.systemd.folder.rglob("*") if not file.is_dir()]


@pytest.mark.parametrize("way", ["prefix", *(pytest.param(way, marks=slow) for way in ("router", "socket", "tls"))])
def test_confirming_goes_through_a_router_a_key_a_prefix_a_socket_and_tls(chat, way):
    world = chat.world
    (world.home / "models").mkdir()
    shutil.copy(world.home / "mine.gguf", world.home / "models")
    (world.home / "keys").write_text("secret\n")
    subject = ("-subj", "/CN=elsewhere", "-keyout", "key.pem", "-out", "cert.pem")
    world.run("openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", *subject)
    world.drop_privileges()
    flags = {
        "router": ("--models-dir", "models", *LINE[2:]),
        "prefix": (*LINE, "--api-prefix", "/ai"),
        "socket": (*LINE, "--host", world.home / "llama.sock"),
        "tls": (*LINE, "--ssl-key-file", "key.pem", "--ssl-cert-file", "cert.pem"),
    }[way]
    assert world.json("service", "add", "chat", "--", *flags, "--api-key-file", "keys", "--port", chat.port)["url"]
    world.release(10060, rocm())
    assert "confirmed" in events(world.json("update", "--now")) and chat.build() == [10060]
