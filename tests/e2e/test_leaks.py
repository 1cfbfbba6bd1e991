"""A trial opens nothing and writes nothing of the owner's, and no secret is stored."""

import json
import os
import shutil
import stat
import subprocess

import pytest

from helpers import LINE, rocm, update
from rig import systemd as rig_systemd
from rig.parts import FIXTURES
from rig.world import NOBODY, free_port, is_listening, wait_for

SECRET = "hunter2"


def spy(world):
    """Has the next release write down how each of its servers is started, and returns that file."""
    seen = world.root / "seen"
    config = '"${XDG_CONFIG_HOME:-$HOME/.config}/llama.cpp/config.ini" "$GFXUP_SYSROOT/etc/llama.cpp/config.ini"'
    record = f'{{ echo "$*"; env | grep ^LLAMA; cat {config}; }} >>"$HOME/../seen" 2>/dev/null'
    world.release_changed(10060, rocm(), f'case "$*" in *--port*) {record} ;; esac')
    return seen


def stored(world):
    files = (path for path in world.store.rglob("*") if path.is_file() and not {"builds", "bin"} & set(path.parts))
    return b"".join(path.read_bytes() for path in files).decode(errors="replace")


def test_a_trial_has_a_key_of_its_own_and_no_tools_and_leaves_the_owners_files_alone(one_gpu):
    world, cache = one_gpu, one_gpu.home / "lookup"
    cache.touch()
    before = cache.stat().st_mtime_ns
    flags = ("--tools", "all", "--api-key", SECRET, "--spec-type", "ngram-cache", "-lcd", cache)
    world.json("workload", "add", "chat", "--", *LINE, *flags)
    seen = spy(world)
    assert update(world) == (10060, [])
    assert "mine.gguf" in seen.read_text() and "LLAMA_API_KEY=" in seen.read_text()
    assert [word for word in ("--tools", SECRET, str(cache)) if word in seen.read_text()] == []
    assert cache.stat().st_mtime_ns == before


def test_no_secret_is_stored_or_printed_whatever_its_flag(one_gpu):
    secrets = ["--ui-config", json.dumps({"key": SECRET}), "--connect-code", SECRET, "--next-years-login", SECRET]
    line = (f"LLAMA_API_KEY={SECRET}", "llama-server", *LINE, *secrets, "-mmu", f"HTTPS://me:{SECRET}@localhost/p")
    one_gpu.run("gfxup", "workload", "add", "chat", "--", *line, code=None)
    listed = one_gpu.run("gfxup", "workload", "list").out
    assert "mine.gguf" in listed and SECRET not in listed + stored(one_gpu) and "--next-years-login" in listed
    assert stat.S_IMODE((one_gpu.store / "gfxup-workloads.json").stat().st_mode) == 0o600


def test_secrets_that_version_2_stored_are_cleaned_when_the_store_is_opened(world):
    shutil.copytree(FIXTURES / "formats/2/store", world.store, symlinks=True)
    shutil.copy(FIXTURES / "leaks/gfxup-workloads.json", world.store)
    assert SECRET in stored(world)
    assert SECRET not in world.run("gfxup", "workload", "list").out + stored(world)


@pytest.mark.parametrize("folder", ["home/.config", pytest.param("sysroot/etc", marks=pytest.mark.slow)])
def test_config_ini_reaches_a_trial_only_through_the_allow_list(one_gpu, folder):
    config = one_gpu.root / folder / "llama.cpp/config.ini"
    config.parent.mkdir(parents=True)
    config.write_text(f"[*]\r\napi-key = {SECRET}\r\nlog-file = live.log\r\ncache-type-k = f16\r\n")
    one_gpu.json("workload", "add", "chat", "--", *LINE)
    seen = spy(one_gpu)
    assert update(one_gpu) == (10060, [])
    assert "cache-type-k = f16" in seen.read_text()
    assert SECRET not in seen.read_text() and "log-file" not in seen.read_text()


def test_a_docker_model_is_taken_from_the_cache_and_never_fetched(world):
    cache = world.home / ".cache/llama.cpp"
    cache.mkdir(parents=True)
    shutil.copy(world.model, cache / "ai_tiny_latest.gguf")
    world.become("rx7900xtx-arch")
    # A download would end the server here, before it reached for any address.
    guard = 'case "$*" in *-dr*) echo would download >&2; exit 1 ;; esac'
    world.release_changed(10050, rocm(), guard)
    world.json("install")
    added = world.json("workload", "add", "chat", "--", "-dr", "tiny", "-c", 256, "-t", 1)
    assert added["workload"]["state"] == "proven"


as_root = pytest.mark.skipif(os.geteuid() != 0, reason="it takes root")


@as_root
@pytest.mark.parametrize(
    "opening",
    [
        "chown -hR nobody gfxup",
        "chown nobody .",
        "chown nobody gfxup/config.toml",
        "chmod o+w gfxup/builds",
        "chgrp nogroup gfxup && chmod g+w gfxup",
        "mv gfxup/config.toml mine.toml && chown nobody mine.toml && ln -s ../mine.toml gfxup/config.toml",
    ],
)
def test_root_runs_nothing_from_a_store_that_another_user_can_write(one_gpu, opening):
    world = one_gpu
    (world.store / "config.toml").write_text(f'notify = ["touch", "{world.home}/ran"]')
    world.release(10060, rocm())
    world.run("sh", "-c", opening)
    for command in (["update"], ["verify"], ["service", "add", "chat", "--user", "nobody", "--", *LINE]):
        answer = world.json(*command, code=3)
        assert answer["error"]["cause"] == "untrusted-store" and "/opt/gfxup" in answer["instructions"][-1]
    assert "root does not use" in world.run("llama-server", "--version", code=127).err
    assert not (world.home / "ran").exists()


@as_root
def test_roots_store_does_not_hand_over_to_a_package_that_a_user_owns(one_gpu):
    package = one_gpu.tool("packaged", f"touch {one_gpu.home}/ran")
    os.chown(package, NOBODY, NOBODY)
    (one_gpu.store / "gfxup-package").write_text(f"older\n{package}")
    one_gpu.run(one_gpu.store / "bin/gfxup", "list")
    one_gpu.run("llama-server", "--version")
    assert not (one_gpu.home / "ran").exists()


def test_units_get_only_the_variables_that_they_need(systemd):
    planted = dict.fromkeys(["PATH_TO_VAULT", "GH_TOKEN_OF_WORK", "CONDA_TOKEN", "TMPDIR_KEY"], SECRET)
    needed = {"https_proxy": "http://127.0.0.1:1", "GFXUP_RELEASE_URL": "https://me:for-updates@localhost"}
    systemd.world.json("service", "add", "chat", "--", *LINE, "--port", free_port(), env=planted | needed)
    for_updates, for_server = ((systemd.folder / name).read_text() for name in ("gfxup-update.env", "chat.service.env"))
    assert SECRET not in for_updates + for_server and "for-updates" not in for_server
    assert all(f"\n{name}=" in for_updates for name in ["PATH", *needed])


# It stands for a server that was broken into, and writes down the keys that it is sent.
EAVESDROPPER = """
import http.server, sys
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        print(self.headers["Authorization"], flush=True)
        self.send_response(200)
        self.end_headers()
    do_POST = do_GET
http.server.HTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
"""


@pytest.mark.skipif(not rig_systemd.is_possible(), reason="it takes root and a control group")
@pytest.mark.parametrize("owner", [0, NOBODY])
@pytest.mark.parametrize("way", ["key-file", "config.ini"])
def test_root_sends_a_service_only_a_key_that_the_service_could_read_itself(one_gpu, way, owner):
    world, port = one_gpu, free_port()
    file = world.home / ".config/llama.cpp/config.ini"
    file.parent.mkdir(parents=True)
    file.write_text(SECRET if way == "key-file" else f"api-key = {SECRET}")
    file.chmod(0o600)
    os.chown(file, owner, owner)
    flags = ("--api-key-file", file) if way == "key-file" else ()
    world.user = NOBODY
    with world.spawn("/usr/bin/python3", "-c", EAVESDROPPER, port, *flags, stdout=subprocess.PIPE, text=True) as server:
        wait_for(lambda: is_listening(port))
        world.user = None
        with rig_systemd.mock_unit(world, server.pid, "ActiveState=active"):
            world.release(10060, rocm())
            world.json("update", "--service", "llama", "--now", code=None)
            server.kill()
            sent = server.communicate()[0]
    assert sent and (SECRET in sent) == (owner == NOBODY)


def test_a_mistyped_secret_is_neither_stored_nor_quoted(one_gpu):
    world = one_gpu
    (world.home / "presets.ini").write_text(f"[chat]\nmodel = mine.gguf\napi-key: {SECRET}==\n")
    lines = [
        ("--models-preset", "presets.ini"),
        (*LINE, "--alias", f"--api-key={SECRET}"),
        (*LINE, "--alias", f"chat --api-key {SECRET}"),
        (*LINE, "-mmu", f"https://me:a/{SECRET}@localhost/p"),
    ]
    commands = [("workload", "add", f"slip{number}", "--", *line) for number, line in enumerate(lines)]
    commands += [("install", flag, f"http://me:1/{SECRET}@localhost") for flag in ("--mirror", "--source")]
    printed = [world.run("gfxup", *command, code=None) for command in [*commands, ("update",)]]
    (world.store / "config.toml").write_text(f'notify = "curl -H {SECRET}"')
    for command in ("update", "status", "history", "workload list", "doctor", "doctor --report"):
        printed += [world.run("gfxup", *flags, *command.split(), code=None) for flags in ([], ["--json"])]
    (world.store / "config.toml").unlink()
    assert "slip3" in stored(world) and SECRET not in stored(world) + str(printed)
