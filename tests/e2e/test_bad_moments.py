"""A bad night, a missing GPU or gfxup's own trouble is no verdict on a build."""

import resource
import signal
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from helpers import LINE, build_number, causes, on_model, rocm, update
from rig import source_tree
from rig.bundles import Bundle, library
from rig.world import wait_for

RDNA4, VULKAN = Bundle("gfx120X"), Bundle("vulkan")
DAY = 24 * 3600


@pytest.fixture
def tempted(installed):
    """A sound b10050, with lesser builds on offer."""
    installed.release(10051, VULKAN, Bundle("cpu"))
    installed.github.archive_bytes = 0
    return installed


def assert_unmoved(world):
    assert [(build["backend"], build["failure"]) for build in world.json("list")["builds"]] == [("rocm", None)]
    assert world.json("update", "--verify")["changed"] is False and world.github.archive_bytes == 0


def limited(kind, value):
    return {"preexec_fn": lambda: resource.setrlimit(kind, (value, value))}


@pytest.mark.parametrize(
    ("fault", "cause"), [("no-memory", "out-of-vram"), ("reset", "gpu-hang"), ("killed", "oom-killed")]
)
def test_one_bad_night_changes_nothing(tempted, fault, cause):
    tempted.system_rocm()
    with tempted.bad_night(fault):
        for command in (["update", "--verify"], ["update"], ["install"], ["verify"]):
            answer = tempted.json(*command, code=3)
            assert (answer["error"]["cause"], answer["changed"], answer["rejected"]) == (cause, False, [])
    assert_unmoved(tempted)


def test_three_days_running_are_a_verdict_and_the_better_build_is_kept_and_returned_to(tempted):
    # The nights are counted from a noon, so that midnight cannot fall between two runs of one day.
    to_noon = (DAY // 2 - int(time.time())) % DAY

    def night(day, code):
        with tempted.bad_night("no-memory"):
            return tempted.json("update", code=code, env=tempted.later(to_noon + day * DAY))

    night(0, 3), night(1, 3), tempted.json("update"), night(2, 3), night(3, 3), night(3, 3)
    assert night(4, 0)["build"]["backend"] == "vulkan"
    for build in (10060, 10061):
        tempted.release(build, VULKAN)
        assert build_number(night(5, 0)) == build
    assert tempted.json("prune")["removed"] == []
    answer = tempted.json("update", "--verify", "--offline")
    assert (build_number(answer), answer["build"]["failure"], answer["degraded"]) == (10050, None, False)


def test_a_full_gpu_never_becomes_a_verdict(tempted):
    tempted.fill_gpus()
    with tempted.bad_night("no-memory"):
        for day in range(4):
            tempted.json("update", code=3, env=tempted.later(day * DAY))
    assert_unmoved(tempted)


def test_a_build_that_hung_the_gpu_waits_for_a_changed_host(tempted):
    with tempted.bad_night("reset"):
        for day in range(3):
            tempted.json("update", code=None, env=tempted.later(day * DAY))
    assert tempted.json("update")["build"]["backend"] == "vulkan"
    tempted.change_kernel()
    assert tempted.json("update")["build"]["backend"] == "rocm"


@pytest.mark.parametrize("gone", ["everything", "dev/kfd", "dev/dri/renderD12[89]", "dev/dri/renderD129"])
def test_an_absent_gpu_changes_nothing(tempted, gone):
    if gone == "everything":
        tempted.become("cpu-only")
    for device in tempted.sysroot.glob(gone):
        device.unlink()
    for command in (["update", "--verify"], ["update", "--check"], ["verify"]):
        assert "gone" in tempted.json(*command, code=3)["error"]["message"]
    if not gone.endswith("D129"):
        assert "is gone" in tempted.run("llama-server", "--version").err
        tempted.json("install", code=3)
    tempted.become("dual-r9700-igpu")
    assert_unmoved(tempted)


def test_a_gpu_that_is_gone_for_good_is_given_up_on_request(tempted):
    tempted.become("cpu-only")
    assert tempted.json("install", "--backend", "cpu")["build"]["backend"] == "cpu"


def test_ctrl_z_uses_up_no_deadline(world):
    pause = 'touch "$HOME/probing"; until [ -e "$HOME/go" ]; do sleep 0.05; done'
    slow = RDNA4.wrapped(world.root / "build", f'case "$*" in *gguf*) {pause} ;; esac')
    env = {"GFXUP_PROBE_TIMEOUT": "8", "GFXUP_NO_AGREEMENT": "1"}
    process = world.spawn("gfxup", "-q", "install", "--gpu", "0", "--from", slow, env=env)
    wait_for((world.home / "probing").exists)
    process.send_signal(signal.SIGSTOP)
    time.sleep(8.5)
    (world.home / "go").touch()
    process.send_signal(signal.SIGCONT)
    assert process.wait() == 0


def test_a_short_timeout_is_not_remembered(world):
    archive = world.root / "slow.tar.gz"
    folder = RDNA4.wrapped(world.root / "build", f"[ ! -e {world.root}/slow ] || sleep 9")
    subprocess.run(["tar", "-C", folder, "-I", "gzip -1", "-cf", archive, "."], check=True)
    world.publishers.unsloth(10069, {"gfx120X": archive, "vulkan": VULKAN.archive()})
    (world.root / "slow").touch()
    assert world.json("install", code=3, env={"GFXUP_PROBE_TIMEOUT": "1"})["error"]["cause"] == "probe-timeout"
    (world.root / "slow").unlink()
    assert world.json("install")["build"]["backend"] == "rocm"


@pytest.mark.parametrize(
    ("kind", "values"),
    [(resource.RLIMIT_AS, [60 << 20, 150 << 20, 300 << 20]), (resource.RLIMIT_NOFILE, [6, 12, 16, 20])],
)
def test_a_ulimit_is_never_the_builds_fault(tempted, kind, values):
    for value in values:
        answer = tempted.json("update", "--verify", code=None, **limited(kind, value))
        assert answer["ok"] or answer["error"]["cause"] == "resource-limit", value
        assert (answer["changed"], answer["rejected"]) == (False, [])
    assert_unmoved(tempted)


@pytest.mark.parametrize("name", ["libllama.so.0", ".json"])
def test_running_out_of_descriptors_is_not_damage(tempted, name):
    source = tempted.root / "full.c"
    source.write_text(
        "#include <errno.h>\n#include <string.h>\nlong syscall();\n"
        "int open64(const char *path, int flags, int mode) {\n"
        f'  if (strstr(path, "{name}")) return errno = EMFILE, -1;\n'
        "  return syscall(257, -100, path, flags, mode);\n}"
    )
    library(tempted.root, "libfull.so.1", source)
    answer = tempted.json("update", "--verify", code=3, env={"LD_PRELOAD": f"{tempted.root}/libfull.so.1"})
    assert (answer["error"]["cause"], answer["repairs"]) == ("resource-limit", [])
    assert_unmoved(tempted)


def test_a_compile_that_was_killed_is_not_remembered(world):
    tree = source_tree.write(world.root / "source")
    subprocess.run(["tar", "-C", tree, "-cf", world.root / "source.tar", "."], check=True)
    install = ("install", "--backend", "cpu", "--source", world.root / "source.tar")
    killed = "echo 'c++: fatal error: Killed signal terminated program cc1plus'; exit 1"
    assert "--jobs" in world.json(*install, code=3, env={"LAST_BUILD_STEP": killed})["instructions"][0]
    assert world.json(*install, "--jobs", 1)["rejected"] == []


def test_a_release_that_alone_runs_out_of_memory_gives_way_to_the_one_before(world):
    world.release(10050, RDNA4)
    world.release(10069, Bundle("gfx120X", "no-memory"))
    world.fill_gpus()
    assert world.json("install", code=3)["error"]["cause"] == "out-of-vram"
    world.fill_gpus(0)
    answer = world.json("install")
    assert (build_number(answer), causes(answer)) == (10050, ["out-of-vram"])

    # Only with the active build as its witness is that remembered.
    assert ["found earlier" in world.run("gfxup", "update").err for _ in range(2)] == [False, True]


def test_a_witness_that_fails_too_leaves_a_candidate_undecided(installed):
    installed.release(10069, RDNA4)
    with installed.bad_night("reset"):
        assert installed.json("install", code=3)["rejected"] == []
    assert build_number(installed.json("update")) == 10069


def test_every_decided_proof_is_recorded_and_no_record_refuses_a_build_untried(installed):
    installed.release(10069, RDNA4)
    installed.json("update")
    with installed.bad_night("wrong-ROPE"):
        installed.json("update", "--verify", code=1)
    assert all("wrongly" in build["failure"] for build in installed.json("list")["builds"])
    assert installed.json("doctor", code=1)["error"]["cause"] == "unproven"
    assert "does not pass" in installed.run("llama-server", "--version").err
    answer = installed.json("rollback")
    assert (build_number(answer), answer["build"]["failure"]) == (10050, None)


def test_an_ignored_sigchld_does_no_harm(world):
    world.release(10069, RDNA4)
    ignoring = {
        "preexec_fn": lambda: signal.signal(signal.SIGCHLD, signal.SIG_IGN),
        "env": {"GFXUP_PROBE_TIMEOUT": "20"},
    }
    assert world.json("install", **ignoring)["rejected"] == []
    world.change_kernel()
    assert "warning" not in world.run("llama-server", "--version", **ignoring).err
    world.run("gfxup", "run", "llama-server", "--nonsense", code=1, **ignoring)


def test_a_server_that_drips_is_given_up_on(world):
    world.release(10069, RDNA4)
    runs = []
    for suffix, name in ((".json", "documents"), (".tar.gz", "archives")):
        world.github.drips, variables = suffix, {"GFXUP_HOME": str(world.home / name)}
        runs.append(world.spawn("gfxup", "--json", "install", env=variables, stdout=subprocess.PIPE, text=True))
        wait_for(lambda: world.github.dripping == len(runs))
    for run in runs:
        assert "too slowly" in run.communicate(timeout=90)[0] and run.returncode == 3


@pytest.mark.parametrize(("status", "stays"), [(401, False), (404, True), (200, True)])
def test_a_stranger_that_takes_a_trials_port_does_not_answer_for_the_build(installed, status, stays):
    world, asked = installed, []
    port = world.home / "port"
    # The first server tells its port, and is then so slow to start that its log says nothing of it.
    script = """case "$*" in *--port*) if [ ! -e "$HOME/port" ]; then
        all="$*"; echo "${all##* }" >"$HOME/port"; sleep 60
    fi; esac"""
    world.release_changed(10069, RDNA4, script)

    class Stranger(BaseHTTPRequestHandler):
        def do_GET(self):
            self.rfile.read(int(self.headers.get("content-length", 0)))
            asked.append(self.path)
            self.send_response(200 if self.path == "/health" else status)
            self.end_headers()
            self.wfile.write(b"{}")

        do_POST = do_GET

    def take_port():
        wait_for(lambda: port.exists() and port.read_text())
        with HTTPServer(("127.0.0.1", int(port.read_text())), Stranger) as server:
            server.timeout = 0.1
            while not is_over.is_set() and (stays or set(asked) <= {"/health"}):
                server.handle_request()

    is_over, stranger = threading.Event(), threading.Thread(target=take_port)
    stranger.start()
    try:
        answer = world.json("update")
    finally:
        is_over.set()
        stranger.join()
    assert set(asked) > {"/health"}
    assert (build_number(answer), answer["build"]["ordering"], answer["rejected"]) == (10069, "bundled", [])


def test_a_log_that_lags_behind_the_answers_is_waited_for(one_gpu):
    world = one_gpu
    world.json("workload", "add", "chat", "--", *LINE)
    # Each server's log is held up for longer than the probe takes, and is lost if the server is stopped first.
    script = """case "$*" in *--port*) mkfifo "$HOME/log$$"
        { sleep 1; cat >&2; } <"$HOME/log$$" &
        exec 2>"$HOME/log$$"; esac"""
    world.release_changed(10069, rocm(), script)
    answer = world.json("update")
    assert (build_number(answer), answer["rejected"], answer["build"]["flaws"]) == (10069, [], [])


def test_a_log_that_lags_after_the_first_model_is_waited_for(one_gpu):
    world = one_gpu
    world.json("workload", "add", "chat", "--", *LINE, "-md", "mine.gguf")
    # The draft model's lines come only after the last answer. Without them, half of the weights seem to be gone.
    (world.home / "lag").write_text("""
        while IFS= read -r line && [[ $line != *"loading draft model"* ]]; do printf '%s\\n' "$line"; done
        held=$HOME/held$1
        cat <&0 >"$held" &
        until sleep 0.5 && [[ $(stat -c %s "$held") == "$size" ]]; do size=$(stat -c %s "$held"); done
        if [[ -s $held ]] && kill -0 "$1"; then touch "$HOME/lagged"; exec tail -c +1 -f --pid="$1" "$held"; fi""")
    script = 'mkfifo "$HOME/log$$"; bash "$HOME/lag" $$ <"$HOME/log$$" >&2 & exec 2>"$HOME/log$$"'
    world.release_changed(10069, rocm(), on_model(script))
    assert update(world) == (10069, [])
    assert (world.home / "lagged").exists()
