import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from helpers import rocm
from rig import containers, models
from rig import systemd as rig_systemd
from rig.bundles import Bundle
from rig.hub import Hub, Repository
from rig.parts import REPO, sh
from rig.world import World
from serving import Chat

# A run in the background inherits an ignored SIGINT, and would pass that on to everything under test.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def binary():
    """A copy that an unprivileged user can reach. GFXUP_BINARY names another one to test."""
    built = Path(os.environ.get("CARGO_TARGET_DIR", REPO / "target"), "debug/gfxup")
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        yield Path(shutil.copy(os.environ.get("GFXUP_BINARY", built), Path(folder, "gfxup")))


@pytest.fixture
def world(binary):
    with World(binary) as world:
        yield world


@pytest.fixture(scope="session")
def install_copy(binary):
    """Gives a world a host with b10050 active. Each process really installs that once, and then copies the store."""
    originals = {}
    with contextlib.ExitStack() as worlds:

        def install_copy(world, host, bundle):
            if (host, bundle) not in originals:
                original = worlds.enter_context(World(binary, host))
                original.release(10050, bundle)
                original.json("install")
                originals[host, bundle] = original
            world.become(host)
            world.release(10050, bundle)
            world.copy_store(originals[host, bundle])

        yield install_copy


@pytest.fixture
def installed(world, install_copy):
    """Two R9700s and an iGPU, with a sound b10050 active."""
    install_copy(world, "dual-r9700-igpu", Bundle("gfx120X"))
    return world


@pytest.fixture
def one_gpu(world, install_copy):
    """One RX 7900 XTX, with a sound b10050 active and the model `mine.gguf` in the home folder."""
    install_copy(world, "rx7900xtx-arch", rocm())
    shutil.copyfile(models.random_model(), world.home / "mine.gguf")
    return world


@pytest.fixture
def systemd(one_gpu):
    if not rig_systemd.is_possible():
        pytest.skip("a user manager takes root, systemd and a control group")
    with rig_systemd.user_manager(one_gpu) as manager:
        yield manager


@pytest.fixture
def chat(systemd):
    return Chat(systemd)


@pytest.fixture
def hub(world):
    """It has the random model as `org/tiny`, in two quantisations."""
    content = models.random_model().read_bytes()
    hub = Hub({"org/tiny": Repository({"tiny-Q8_0.gguf": content + bytes(32), "tiny-Q4_K_M.gguf": content})})
    world.env["MODEL_ENDPOINT"] = hub.url
    yield hub
    hub.close()


@pytest.fixture
def mount(world):
    """Mounts a tmpfs, which takes root."""
    mounted = []

    def mount(folder, options):
        folder.mkdir(parents=True, exist_ok=True)
        if subprocess.run(
            ["mount", "-t", "tmpfs", "-o", f"mode=755,{options}", "tmpfs", folder], capture_output=True
        ).returncode:
            pytest.skip("a tmpfs cannot be mounted here")
        mounted.append(folder)

    yield mount
    for folder in mounted:
        subprocess.run(["umount", "-l", folder], check=True)


@pytest.fixture
def radeon(world):
    """Runs a command on a machine with these GPUs. Capital options are the emulator's variables."""
    sh(REPO / "scripts/sid", "true")
    shutil.copy(world.binary, world.tools)

    def run(gpus, *command, code=0, **emulation):
        variables = [f"GFXUP_HOME={world.store}", f"PATH={world.store}/bin:{world.tools}:/usr/bin"]
        settings = [f"RADEON_{name}={value}" for name, value in emulation.items()]
        words = ["env", *settings, sys.executable, REPO / "tests/radeon/radeon", gpus, "env", *variables, *command]
        done = subprocess.run(words, cwd=world.home, capture_output=True, text=True)
        assert code in (None, done.returncode), done.stdout + done.stderr
        return done

    return run


@pytest.fixture
def gfxup(radeon):
    """Runs gfxup on the emulator, with `agreement` only if it is to go `deep`."""

    def run(gpus, *words, deep=False, **options):
        return json.loads(
            radeon(gpus, *["GFXUP_NO_AGREEMENT=1"][deep:], "gfxup", "--offline", "--json", *words, **options).stdout
        )

    return run


@pytest.fixture
def podman(world):
    """One RX 7900 XTX, rootless podman and a registry, with the model `mine.gguf` in the home folder."""
    if not containers.is_possible():
        pytest.skip("podman, runc and docker-registry are not all installed")
    world.become("rx7900xtx-arch")
    shutil.copyfile(models.random_model(), world.home / "mine.gguf")
    with containers.podman(world) as engine:
        yield engine
