"""Servers that stay in the owner's own containers."""

import contextlib
import json
import os
import re
import shutil
import signal
import time

import pytest

from helpers import LINE, WRONG, build_number, concerns, held, rocm, update, workloads
from rig import containers, models
from rig import systemd as rig_systemd
from rig.bundles import Bundle
from rig.containers import Image
from rig.parts import REPO, conda
from rig.world import wait_for
from serving import Chat

TAG = "localhost/gfxup/default"
KEY = "hush-hush"
BROKEN = [
    (Image(rocm(), "b101", without="libllama-common.so.0"), "missing-library"),
    (Image(Bundle("cpu", tools=("llama-server",)), "b102"), "silent-cpu-fallback"),
    (Image(rocm(WRONG), "b103"), "garbage-output"),
    (Image(rocm("slow-300"), "b104"), "slower"),
]


class Owner(Chat):
    """The owner of a server that runs in a container."""

    def __init__(self, systemd, engine):
        super().__init__(systemd)
        self.engine, self.key = engine, KEY
        self.models = self.world.home / "models"
        self.models.mkdir()
        shutil.copy(models.random_model(), self.models / "mine.gguf")
        self.world.drop_privileges()
        self.line = f"-m /models/mine.gguf {' '.join(LINE[2:])} --host 127.0.0.1 --port {self.port}"

    def install(self, image):
        self.engine.registry.push(image)
        self.world.json("install", "--image", self.engine.registry.reference)

    def start_unit(self, image=TAG, flags="", first_word=""):
        gpu = " ".join(self.engine.gpu_flags())
        run = f"run --rm {flags} --network host {gpu} -v {self.models}:/models -e LLAMA_API_KEY={KEY}"
        program = shutil.which(self.engine.program, path=self.world.env["PATH"])
        variables = f"Environment=DOCKER_HOST={self.world.env.get('DOCKER_HOST', '')}"
        self.write(f"{variables}\nRestart=on-failure\n", f"{program} {run} {image} {first_word} {self.line}")
        wait_for(self.answer)

    def serving(self):
        wait_for(self.answer, 60)
        (service,) = self.world.json("status", code=None)["services"]
        return [int(re.match(r"b(\d+)", build)[1]) for build in service["builds"]]

    def meets(self, broken):
        """Has the registry offer these images and then a sound one, and rolls back with the registry down."""
        world, registry = self.world, self.engine.registry
        expected = self.answer()
        for image, cause in broken:
            registry.push(image)
            assert update(world, "--now") == (100, [cause])
            assert (self.serving(), self.answer()) == ([100], expected)
        registry.push(Image(rocm(), "b105"))
        answer = world.json("update", "--now")
        assert build_number(answer) == 105 and any(event["event"] == "confirmed" for event in answer["events"])
        assert (self.serving(), self.answer()) == ([105], expected)
        registry.stop()
        world.json("rollback", "--now")
        assert (self.serving(), self.answer()) == ([100], expected)
        assert KEY not in "".join(file.read_text() for file in world.store.rglob("*.json*"))


@contextlib.contextmanager
def owner_with(world, start_engine):
    if not containers.is_possible() or not rig_systemd.is_possible():
        pytest.skip("this takes root, systemd, podman, runc and docker-registry")
    world.become("rx7900xtx-arch")
    with start_engine(world) as engine, rig_systemd.user_manager(world) as manager:
        yield Owner(manager, engine)


@pytest.fixture
def owner(world):
    with owner_with(world, containers.podman) as owner:
        owner.install(Image(rocm(), "b100"))
        yield owner


@pytest.fixture
def docker_owner(world):
    with owner_with(world, containers.docker) as owner:
        owner.install(Image(rocm(), "b100"))
        yield owner


def test_a_podman_unit_is_guarded_once_it_names_the_local_tag(owner):
    world = owner.world
    owner.start_unit(owner.engine.registry.reference)
    assert f"change its image to `{TAG}`" in world.run("gfxup", "service", "add", "chat", "--no-timer").err
    assert concerns(world) == ["no-workload"]

    owner.systemd.ctl("stop", "chat")
    owner.start_unit()
    assert world.json("service", "add", "chat", "--now", "--no-timer")["url"] == f"http://127.0.0.1:{owner.port}"
    assert workloads(world)["chat"]["state"] == "proven"
    assert world.json("status")["services"][0]["health"] == "healthy"
    owner.meets(BROKEN[2:3])


def test_an_image_that_fails_only_in_service_is_left_again(owner):
    world = owner.world
    owner.start_unit(flags="--name chat -e ONLY_IN_SERVICE=1")
    world.json("service", "add", "chat", "--now", "--no-timer")
    owner.engine.registry.push(Image(rocm(), "b101", script='[ -z "$ONLY_IN_SERVICE" ] || exit 1'))
    assert update(world, "--now") == (100, ["service-failed"])
    assert owner.serving() == [100] and held(world) == ["service-failed"]


def test_a_container_that_a_stop_left_half_made_does_not_keep_its_name(owner):
    world = owner.world
    owner.start_unit(flags="--name chat")
    world.json("service", "add", "chat", "--now", "--no-timer")
    world.json("service", "stop", "chat")
    owner.engine.run("create", "--rm", "--name", "chat", "--network", "none", TAG)
    world.json("service", "start", "chat")
    assert owner.serving() == [100]


def kill_updates(owner, is_time_to_kill):
    """Kills an update each time that one of the conditions holds, and waits for all to be as it was."""
    world, engine = owner.world, owner.engine
    for number, condition in enumerate(is_time_to_kill, start=101):
        engine.registry.push(Image(rocm(), f"b{number}"))
        with world.spawn("gfxup", "--quiet", "update", "--now") as process:
            began = time.monotonic()
            wait_for(lambda: process.poll() is not None or condition(time.monotonic() - began))  # noqa: B023
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        wait_for(lambda: owner.answer() and not any(name.startswith("gfxup-") for name in engine.containers()), 60)
    assert build_number(world.json("update", "--now")) == number and owner.serving() == [number]
    assert len(engine.images()) <= 3


def test_a_killed_update_leaves_no_trial_and_the_server_comes_back(owner):
    owner.start_unit(flags="--name chat")
    owner.world.json("service", "add", "chat", "--now", "--no-timer")

    def is_in_a_trial(_):
        names = owner.engine.containers()
        return names and "chat" not in names

    kill_updates(owner, [is_in_a_trial])


@pytest.mark.slow
def test_an_update_may_be_killed_at_any_step(owner):
    owner.start_unit(flags="--name chat")
    owner.world.json("service", "add", "chat", "--now", "--no-timer")
    owner.engine.registry.push(Image(rocm(), "b99"))
    began = time.monotonic()
    owner.world.json("update", "--now")
    step = (time.monotonic() - began) / 12
    kill_updates(owner, [lambda seconds, count=count: seconds > count * step for count in range(1, 13)])


@pytest.mark.slow
def test_probation_goes_back_after_three_crashes_in_a_container(owner):
    world, engine = owner.world, owner.engine
    owner.start_unit(flags="--name chat")
    world.json("service", "add", "chat", "--now", "--no-timer")
    engine.registry.push(Image(rocm(), "b101"))
    assert update(world, "--now") == (101, [])
    for _ in range(3):
        wait_for(owner.answer)
        pid = int(engine.run("inspect", "--format", "{{.State.Pid}}", "chat"))
        owner.wait_until_watched(pid)
        os.kill(pid, signal.SIGKILL)
        wait_for(lambda: not os.path.exists(f"/proc/{pid}"))  # noqa: B023
    wait_for(lambda: owner.is_at_rest() and held(world) == ["service-failed"], 120)
    assert owner.serving() == [100]


@pytest.mark.slow
def test_gfxups_own_service_runs_an_image(owner):
    world = owner.world
    line = ["-m", owner.models / "mine.gguf", *LINE[2:], "--port", owner.port, "--api-key", KEY]
    world.json("service", "add", "chat", "--no-timer", "--", *line)
    owner.meets(BROKEN[2:3])


@pytest.mark.slow
def test_a_docker_unit_with_an_entry_script_is_guarded(world):
    with owner_with(world, containers.docker) as owner:
        owner.install(Image(rocm(), "b100", entry="script"))
        owner.start_unit(flags=f"--read-only --user {world.user}", first_word="--server")
        world.json("service", "add", "chat", "--now", "--no-timer")
        assert workloads(world)["chat"]["state"] == "proven"
        owner.engine.registry.push(Image(rocm(WRONG), "b101", entry="script"))
        assert update(world, "--now") == (100, ["garbage-output"])
        # The unit's first word is no flag of an image that has the server as its entry point.
        owner.engine.registry.push(Image(rocm(), "b102"))
        assert update(world, "--now") == (100, ["service-failed"])
        owner.engine.registry.push(Image(rocm(), "b103", entry="script"))
        assert update(world, "--now") == (103, []) and owner.serving() == [103]
        assert world.generates_on("ROCm0")
        stopped = {"DOCKER_HOST": f"unix://{world.root}/no.sock"}
        assert world.json("update", env=stopped, code=3)["error"]["cause"] == "container-engine"


@pytest.mark.slow
def test_docker_keeps_no_tag_of_gfxups_on_an_old_local_image(world):
    with owner_with(world, containers.docker) as owner:
        engine = owner.engine
        for number in (1, 2):
            engine.build_locally(Image(rocm(), f"b{number}"), "my-llama")
            world.json("install", "--image", "my-llama")
        world.json("prune", "--keep", "1")
        assert len(engine.images()) == 2
        engine.run("image", "prune", "--force")
        assert engine.images() == {engine.image_id(TAG)}


def test_a_variable_that_a_script_in_the_container_sets_belongs_to_the_line(owner):
    owner.install(Image(rocm(), "b101", script="export GGML_CUDA_DISABLE_GRAPHS=1"))
    owner.start_unit()
    owner.world.json("service", "add", "chat", "--now", "--no-timer")
    assert workloads(owner.world)["chat"]["environment"]["GGML_CUDA_DISABLE_GRAPHS"] == "1"


def manual_example(language):
    return re.search(rf"```{language}\n(.*?)```", (REPO / "docs/containers.md").read_text(), re.DOTALL)[1]


def start_compose_example(owner):
    """Runs the manual's compose file, with the simulated GPU for the real one and this machine's network for a port."""
    world = owner.world
    example = manual_example("yaml").replace("/models/chat.gguf", owner.line.removeprefix("-m "))
    example = re.sub(r"    devices:.*\n", f"    environment: [GFXUP_SYSROOT={world.sysroot}]\n", example)
    example = re.sub(r"    ports:.*\n", "    network_mode: host\n", example)
    example = example.replace("volumes: [", f'volumes: ["{world.sysroot}:{world.sysroot}", ')
    (world.home / "compose.yaml").write_text(example)
    (world.home / ".env").write_text(f"API_KEY={KEY}\n")
    for command in manual_example("console").splitlines():
        command = command.removeprefix("$ ").replace("REGISTRY/llama.cpp:server-rocm", owner.engine.registry.reference)
        world.run("sh", "-c", command.replace("gfxup ", f"{world.binary} "))
        if " up " in command:
            wait_for(owner.answer)


@pytest.mark.slow
def test_the_manuals_compose_example_is_guarded(docker_owner):
    owner, world = docker_owner, docker_owner.world
    start_compose_example(owner)
    assert workloads(world)["llama"]["state"] == "proven"
    assert "llama" in world.run("gfxup", "service", "logs").out
    owner.meets(BROKEN)

    owner.engine.registry.start()
    world.json("service", "stop", "llama")
    assert not owner.answer() and world.json("status")["services"][0]["state"] == "stopped"
    world.json("service", "start", "llama")
    # Made again without its key, the server would be open to anyone.
    (world.home / ".env").write_text("")
    owner.engine.registry.push(Image(rocm(), "b106"))
    assert "API_KEY" in world.json("update", "--now", code=3)["error"]["message"] and owner.serving() == [100]
    (world.home / ".env").write_text("API_KEY=another\n")
    message = world.json("update", "--now", code=3)["error"]["message"]
    assert "--api-key" in message and KEY not in message and owner.serving() == [100]
    assert owner.systemd.ctl("is-enabled", "gfxup-settle.timer") == "enabled"
    world.json("service", "remove", "llama")
    assert not list(owner.systemd.folder.glob("gfxup-*"))


@pytest.mark.slow
def test_a_killed_update_leaves_a_compose_service_running(docker_owner):
    start_compose_example(docker_owner)
    kill_updates(docker_owner, [lambda _: not docker_owner.answer()])


@pytest.mark.slow
def test_a_quadlet_is_guarded(owner):
    world = owner.world
    quadlet = manual_example("ini").replace("/models/chat.gguf", owner.line.removeprefix("-m "))
    quadlet = re.sub(r"AddDevice=.*\n|PublishPort=.*\n", "", quadlet)
    rig = f"Network=host\nVolume={world.sysroot}:{world.sysroot}\nEnvironment=GFXUP_SYSROOT={world.sysroot}\n"
    # The rig's manager has no control groups to hand out.
    rig += f"Environment=LLAMA_API_KEY={KEY}\nCgroupsMode=enabled\n"
    folder = world.home / ".config/containers/systemd"
    folder.mkdir()
    (folder / "chat.container").write_text(quadlet.replace("[Container]\n", f"[Container]\n{rig}"))
    generator = shutil.copy(conda("podman", "podman") / "libexec/podman/quadlet", world.tools)
    owner.systemd.folder.mkdir(parents=True, exist_ok=True)
    world.drop_privileges()
    world.run(generator, "-user", owner.systemd.folder, env={"PODMAN": shutil.which("podman")})
    owner.systemd.ctl("daemon-reload")
    owner.systemd.ctl("start", "chat")
    wait_for(owner.answer)
    world.json("service", "add", "chat", "--now", "--no-timer")
    assert json.dumps(workloads(world)["chat"]).count("/models/mine.gguf") == 1
    owner.meets(BROKEN)
