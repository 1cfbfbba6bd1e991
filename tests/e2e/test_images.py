"""An image as a build, with real rootless podman and a real registry."""

import json
import os
import shutil
import signal
import subprocess

import pytest
import yaml

from helpers import LINE, WRONG, build_number, causes, check, held, rocm, update, workloads
from rig import containers
from rig.bundles import Bundle
from rig.containers import Image
from rig.parts import REPO
from rig.world import free_port, is_listening, wait_for

TAG = "localhost/gfxup/default"
SOUND = Image(rocm(), "b100")


def install(engine, image=SOUND, *flags, **options):
    engine.registry.push(image)
    return engine.world.json("install", "--image", engine.registry.reference, *flags, **options)


def verify(engine, image, *flags, **options):
    engine.registry.push(image)
    return engine.world.json("verify", "--image", engine.registry.reference, *flags, **options)


def test_verify_finds_the_server_in_each_layout(podman):
    for image, folder in [
        (Image(rocm(), "b100", user="1234"), "/app"),
        (Image(rocm(), "b101", entry="script"), "/app"),
        # This label is the one that every image inherits from Ubuntu.
        (Image(rocm(), "24.04", entry="none"), "/usr/local/bin"),
    ]:
        answer = verify(podman, image)
        assert (answer["build"]["path"], answer["build"]["backend"]) == (folder, "rocm")
        assert answer["build"]["tag"] == (None if image.entry == "none" else image.version)
        assert [check(answer, name)["status"] for name in ("kernels", "inference", "agreement")] == ["ok"] * 3
    assert podman.containers() == [] and not podman.world.store.exists()


def test_verify_fails_a_broken_image_and_removes_it(podman):
    sound = verify(podman, SOUND)["build"]["image"]["id"]
    for image, cause in [
        (Image(rocm(), without="libllama-common.so.0"), "missing-library"),
        # gfxup could find this library, but the image's own script does not.
        (Image(rocm(), entry="script", misplaced="libllama-common.so.0"), "missing-library"),
        (Image(rocm("no-device")), "no-rocm-device"),
        (Image(rocm(), without="llama-server"), "bad-archive"),
    ]:
        assert verify(podman, image, code=1)["error"]["cause"] == cause
        assert podman.images() == {sound} == {podman.image_id(podman.registry.reference)}
    answer = verify(podman, Image(rocm(WRONG)), "--model", *LINE[1:2], "--", *LINE[2:], code=1)
    assert answer["error"]["cause"] == "garbage-output"


def test_the_ci_template_gates_an_image_on_a_machine_without_a_gpu(podman):
    world = podman.world
    steps = yaml.safe_load((REPO / "assets/ci/verify-bundle.yml").read_text())["jobs"]["verify"]["steps"]
    (script,) = [step["run"] for step in steps if step.get("name") == "Check the image"]
    world.become("cpu-only")
    shutil.copyfile(world.binary, world.home / "gfxup")
    world.drop_privileges()
    for bundle, code in [(Bundle("gfx120X"), 0), (Bundle("gfx120X", targets=("gfx1200",)), 1)]:
        podman.registry.push(Image(bundle))
        world.run("bash", "-ec", script, env={"IMAGE": podman.registry.reference}, code=code)


def test_trouble_that_is_no_builds_fault_gets_its_own_error(podman):
    world, registry = podman.world, podman.registry

    def cause(*command, code=3, **options):
        error = world.json(*command, code=code, **options)["error"]
        return error["cause"]

    assert cause("install", "--image", "no-such-name", code=1) == "no-candidate"
    assert cause("install", "--image", registry.reference, code=1) == "no-candidate"
    assert cause("install", "--image", "me:secret@example.org/a", code=2) == "bad-input"
    assert install(podman, Image(rocm(), is_musl=True), code=3)["error"]["cause"] == "musl-image"
    assert podman.images() == set()
    install(podman)
    assert cause("update", env={"GFXUP_ENGINE": "docker"}) == "container-engine"
    registry.stop()
    registry.start(needs_login=True)
    assert cause("update") == "registry-login"
    registry.stop()
    assert cause("update") == "network"
    assert world.active()["failure"] is None and held(world) == []
    for command in (("lock",), ("pack",), ("mirror", "folder")):
        assert "is the image" in world.run("gfxup", *command, code=2).err


def test_an_update_keeps_each_broken_image_out_and_takes_the_next_sound_one(podman):
    world, registry = podman.world, podman.registry
    assert install(podman)["build"]["origin"] == "image"
    world.json("workload", "add", "mine", "--", *LINE)
    first = podman.image_id(TAG)
    assert not world.json("update")["changed"]

    for image, cause in [
        (Image(rocm(), "b101", without="libllama-common.so.0"), "missing-library"),
        (Image(Bundle("cpu", tools=("llama-server",)), "b102"), "silent-cpu-fallback"),
        (Image(rocm(WRONG), "b103"), "garbage-output"),
        (Image(rocm("slow-300"), "b104"), "slower"),
    ]:
        registry.push(image)
        assert update(world) == (100, [cause])
        assert podman.images() == {first} == {podman.image_id(TAG)}
    # The next night remembers the verdict, and pulls nothing.
    assert update(world) == (100, ["slower"]) and registry.downloads(image) == 1
    assert len(held(world)) == 4

    registry.push(Image(rocm(), "b105"))
    assert update(world) == (105, []) and podman.image_id(TAG) != first
    podman.run("image", "prune", "--force")
    registry.stop()
    assert build_number(world.json("rollback")) == 100 and podman.image_id(TAG) == first
    registry.start()
    assert update(world) == (100, []) and podman.containers() == []


def test_a_local_image_follows_its_tag_and_is_never_removed(podman):
    world = podman.world
    for number in (1, 2, 3):
        podman.build_locally(Image(rocm(), f"b{number}"), "my-llama")
        command = ("install", "--image", "my-llama") if number == 1 else ("update",)
        assert build_number(world.json("--offline", *command)) == number
    assert len(world.json("list")["builds"]) == 2 and len(podman.images()) == 3


def test_a_pin_and_a_digest_each_stop_updates_and_prune_spares_an_image_in_use(podman):
    world, registry = podman.world, podman.registry
    digest = registry.push(SOUND)
    world.json("install", "--image", digest)
    first = podman.image_id(TAG)
    registry.push(Image(rocm(), "b101"))
    assert update(world) == (100, [])

    assert build_number(world.json("install", "--image", registry.reference)) == 101
    world.json("pin")
    registry.push(Image(rocm(), "b102"))
    assert update(world) == (101, [])
    world.json("pin", "--off")
    podman.run("create", "--name", "owners", "--network", "none", first)
    assert update(world) == (102, [])
    assert len(world.json("prune", "--keep", "1")["in_use"]) == 1 and len(podman.images()) == 2
    podman.run("rm", "owners")
    world.json("prune", "--keep", "1")
    assert podman.images() == {podman.image_id(TAG)}

    podman.run("rmi", "--all", "--force")
    assert build_number(world.json("update")) == 102 and podman.image_id(TAG)


def test_a_launcher_runs_the_tool_in_the_image_like_a_program_of_this_machine(podman):
    world = podman.world
    install(podman, Image(Bundle("gfx110X"), "b100"))
    assert world.generates_on("ROCm0")
    with world.launch("llama-server", *LINE) as server:
        # The image would have the server listen on every address.
        wait_for(lambda: f"127.0.0.1:{server.port}" in server.log, 30)
        server.wait_until_idle()
    assert server.process.returncode == 0 and list(workloads(world)) == ["mine"]

    (world.home / "a, b").mkdir()
    world.drop_privileges()
    world.run("llama-quantize", "--allow-requantize", "mine.gguf", "a, b/small.gguf", "Q4_0")
    assert (world.home / "a, b/small.gguf").stat().st_uid == (world.user or os.getuid())
    world.run("llama-server", "--no-such-flag", code=1)
    assert "unknown-flag" in world.run("gfxup", "run", "llama-server", "--no-such-flag", code=1).err
    with world.bad_night("crash-at-compute"):
        world.run("llama-server", *LINE, "--port", free_port(), code=128 + signal.SIGSEGV)
    with world.bad_night("no-device"):
        assert "strict serving" in world.run("llama-server", *LINE, env={"GFXUP_STRICT": "1"}, code=127).err

    with world.launch("llama-server", *LINE) as server:
        os.killpg(server.process.pid, signal.SIGKILL)
        wait_for(lambda: not is_listening(server.port) and podman.containers() == [], 30)


def test_a_trial_is_no_more_exposed_than_the_owners_container_and_runs_the_owners_check(podman):
    world = podman.world
    install(podman)
    seen = world.home / "seen.json"
    ask = 'curl -fsS -H "Authorization: Bearer $GFXUP_API_KEY" "$GFXUP_URL/props" >/dev/null'
    own_check = world.tool("check", f"podman inspect $(podman ps -q) >{seen} && {ask}")
    socket = world.root / "run/podman/podman.sock"
    socket.parent.mkdir(exist_ok=True)
    socket.touch()
    run = ["podman", "run", "--rm", "--privileged", "-p", "8080:8080", "--pids-limit", "500", "-e", "HF_TOKEN=hush1"]
    run += ["-v", f"{world.home}/mine.gguf:/models/m.gguf:Z", "-v", f"{socket.parent}:/run/podman", TAG]
    line = ["-m", "/models/m.gguf", *LINE[2:], "--api-key", "hush2"]
    assert (
        world.json("workload", "add", "mine", "--check", own_check, "--", *run, *line)["workload"]["state"] == "proven"
    )

    (trial,) = json.loads(seen.read_text())
    host = trial["HostConfig"]
    assert (host["Privileged"], host["NetworkMode"], host["PortBindings"]) == (False, "none", {})
    mounts = {mount["Destination"]: mount for mount in trial["Mounts"]}
    assert not mounts["/models/m.gguf"]["RW"] and "/run/podman" not in mounts
    assert "--pids-limit=500" in trial["Config"]["CreateCommand"] and "hush" not in seen.read_text()
    assert subprocess.run(["grep", "-rq", "hush", world.store / "gfxup-workloads.json"]).returncode == 1

    podman.registry.push(Image(rocm(WRONG), "b101"))
    assert update(world) == (100, ["garbage-output"])
    (world.home / "mine.gguf").rename(world.home / "away.gguf")
    podman.registry.push(Image(rocm(), "b102"))
    assert world.json("update", code=3)["error"]["cause"] == "missing-model"


def test_a_pull_stops_before_it_fills_the_disk(world, mount):
    if not containers.is_possible():
        pytest.skip("podman, runc and docker-registry are not all installed")
    mount(world.home / ".local/share/containers", "size=200m")
    with containers.podman(world) as engine:
        answer = install(engine, code=3)
        assert answer["error"]["cause"] == "disk-full" and causes(answer) == []
