"""Real container engines and a real registry on loopback, with images that are made of the rig's bundles."""

import contextlib
import hashlib
import io
import json
import os
import shutil
import subprocess
import tempfile
import urllib.request
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .bundles import Bundle
from .parts import cached, conda, made, sh, sha256
from .tools import FOR_CONTAINERS
from .world import DIRECT, World, free_port, is_listening, wait_for

MANIFEST = "application/vnd.oci.image.manifest.v1+json"
SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
# This is what ggml-org's `full` image does with its first argument.
ENTRY_SCRIPT = '#!/bin/sh\nset -e\n[ "$1" = --server ]\nshift\nexec ./llama-server "$@"\n'


def is_possible() -> bool:
    return all(shutil.which(program) for program in FOR_CONTAINERS)


@dataclass(frozen=True)
class Image:
    """An image that holds a bundle and the system's libraries that it needs. It has no shell unless it needs one."""

    bundle: Bundle
    version: str | None = None
    """Its version label."""
    entry: str = "server"
    """`server` or `script` for a bundle in /app, or `none` for one in /usr/local/bin."""
    without: str = ""
    """A file of the bundle that is left out."""
    misplaced: str = ""
    """A library of the bundle that is moved to a folder where the server does not look."""
    script: str = ""
    """A shell script that runs before each start of the server."""
    user: str = ""
    variables: tuple[str, ...] = ("LLAMA_ARG_HOST=0.0.0.0",)
    is_musl: bool = False

    @property
    def folder(self) -> str:
        return "/usr/local/bin" if self.entry == "none" else "/app"

    def layers(self) -> list[Path]:
        key = (self.bundle, self.entry, self.without, self.misplaced, self.script, self.is_musl)
        shell = [made("shell layer", write_shell_layer)] if self.entry == "script" or self.script else []
        return [made("system layer", write_system_layer), *shell, made(("layer", key), self._write_layer)]

    def config(self) -> dict[str, Any]:
        entry_points = {"server": ["/app/llama-server"], "script": ["/app/tools.sh"], "none": None}
        return {
            "Entrypoint": entry_points[self.entry],
            "Env": [f"PATH={SYSTEM_PATH}", *self.variables],
            "WorkingDir": "/" if self.entry == "none" else self.folder,
            "User": self.user,
            "Labels": {"org.opencontainers.image.version": self.version} if self.version else {},
        }

    def _write_layer(self, layer: Path) -> None:
        with tempfile.TemporaryDirectory() as root:
            folder = Path(root + self.folder)
            folder.parent.mkdir(parents=True, exist_ok=True)
            self.bundle.wrapped(folder, self.script) if self.script else self.bundle.copy(folder)
            if self.without:
                (folder / self.without).unlink()
            if self.misplaced:
                (folder / "lib").mkdir()
                shutil.copy(folder / self.misplaced, folder / "lib")
                (folder / self.misplaced).unlink()
            if self.entry == "script":
                (folder / "tools.sh").write_text(ENTRY_SCRIPT)
                (folder / "tools.sh").chmod(0o755)
            if self.is_musl:
                sh("patchelf", "--set-interpreter", "/lib/ld-musl-x86_64.so.1", folder / "llama-server")
            pack(Path(root), layer)


def pack(root: Path, layer: Path) -> None:
    root.chmod(0o755)
    sh("tar", "-C", root, "--owner=0", "--group=0", "--numeric-owner", "-cf", layer, ".")


def copy_with_libraries(program: Path, root: Path) -> None:
    """Copies the system's libraries that a program loads to the same places below `root`."""
    for library in (word for word in sh("ldd", program).split() if word.startswith(("/lib", "/usr/lib"))):
        Path(f"{root}{library}").parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(library, f"{root}{library}")


def write_system_layer(layer: Path) -> None:
    with tempfile.TemporaryDirectory() as root:
        copy_with_libraries(Bundle("cpu").folder() / "llama-server", Path(root))
        Path(root, "etc").mkdir()
        Path(root, "etc/os-release").write_text('ID=ubuntu\nVERSION_ID="24.04"\n')
        pack(Path(root), layer)


def write_shell_layer(layer: Path) -> None:
    with tempfile.TemporaryDirectory() as root:
        Path(root, "bin").mkdir()
        shutil.copy("/bin/sh", Path(root, "bin/sh"))
        copy_with_libraries(Path("/bin/sh"), Path(root))
        pack(Path(root), layer)


@dataclass
class Registry:
    """The reference registry, which Debian calls docker-registry."""

    folder: Path
    port: int = field(default_factory=free_port)
    process: subprocess.Popen[bytes] | None = None

    @property
    def address(self) -> str:
        return f"127.0.0.1:{self.port}"

    @property
    def reference(self) -> str:
        return f"{self.address}/llama/server:rocm"

    def start(self, needs_login: bool = False) -> None:
        self.folder.mkdir(exist_ok=True)
        config: dict[str, Any] = {
            "version": "0.1",
            "storage": {"filesystem": {"rootdirectory": str(self.folder / "data")}},
            "http": {"addr": self.address},
        }
        if needs_login:
            (self.folder / "passwords").write_text("")
            config["auth"] = {"htpasswd": {"realm": "rig", "path": str(self.folder / "passwords")}}
        (self.folder / "config.yml").write_text(json.dumps(config))
        with (self.folder / "log").open("ab") as log:
            command = ["docker-registry", "serve", str(self.folder / "config.yml")]
            self.process = subprocess.Popen(command, stdout=log, stderr=subprocess.DEVNULL)
        wait_for(lambda: is_listening(self.port), 30)

    def stop(self) -> None:
        if self.process:
            self.process.kill()
            self.process.wait()

    def push(self, image: Image) -> str:
        """Points the one tag at this image, and returns a reference to it by digest."""
        layers = [self._upload(layer, "layer.v1.tar") for layer in image.layers()]
        root = {"type": "layers", "diff_ids": [layer["digest"] for layer in layers]}
        file = self.folder / "image.json"
        file.write_text(json.dumps({"architecture": "amd64", "os": "linux", "config": image.config(), "rootfs": root}))
        config = self._upload(file, "config.v1+json")
        manifest = json.dumps({"schemaVersion": 2, "mediaType": MANIFEST, "config": config, "layers": layers}).encode()
        self._send("PUT", f"http://{self.address}/v2/llama/server/manifests/rocm", io.BytesIO(manifest), MANIFEST)
        return f"{self.address}/llama/server@sha256:{hashlib.sha256(manifest).hexdigest()}"

    def downloads(self, image: Image) -> int:
        """How often the layer with this image's bundle has been fetched."""
        return (
            (self.folder / "log").read_text().count(f"GET /v2/llama/server/blobs/sha256:{sha256(image.layers()[-1])}")
        )

    def _upload(self, file: Path, kind: str) -> dict[str, Any]:
        digest = f"sha256:{sha256(file)}"
        if not (self.folder / "data/docker/registry/v2/blobs/sha256" / digest[7:9] / digest[7:]).exists():
            place = self._send("POST", f"http://{self.address}/v2/llama/server/blobs/uploads/", io.BytesIO())
            self._send("PUT", f"{place}&digest={digest}", io.BytesIO(file.read_bytes()))
        return {"mediaType": f"application/vnd.oci.image.{kind}", "digest": digest, "size": file.stat().st_size}

    def _send(self, method: str, url: str, body: io.BytesIO, kind: str = "application/octet-stream") -> str:
        with DIRECT.open(urllib.request.Request(url, body.getvalue(), {"Content-Type": kind}, method=method)) as reply:
            return str(reply.headers["Location"])


class Engine:
    """An engine that a world's user can drive, and its registry."""

    def __init__(self, world: World, program: str) -> None:
        self.world, self.program = world, program
        self.registry = Registry(world.root / "registry")

    def run(self, *words: object, code: int | None = 0) -> str:
        return self.world.run(self.program, *words, code=code).out.strip()

    def containers(self) -> list[str]:
        return self.run("ps", "--all", "--format", "{{.Names}}").split()

    def images(self) -> set[str]:
        return {word.removeprefix("sha256:") for word in self.run("images", "--quiet", "--no-trunc").split()}

    def image_id(self, name: str) -> str:
        return self.run("image", "inspect", "--format", "{{.Id}}", name).removeprefix("sha256:")

    def build_locally(self, image: Image, name: str) -> None:
        """Makes an image that no registry has."""
        merged = self.world.root / "merged.tar"
        with tempfile.TemporaryDirectory() as root:
            for layer in image.layers():
                sh("tar", "-C", root, "-xf", layer)
            pack(Path(root), merged)
        changes = ['ENTRYPOINT ["/app/llama-server"]', f"LABEL org.opencontainers.image.version={image.version}"]
        self.run("import", *(f"--change={change}" for change in changes), merged, name)

    def gpu_flags(self) -> list[str]:
        """The simulated GPU is a folder, so this is what `--device` is to a real one."""
        sysroot = self.world.sysroot
        return ["-v", f"{sysroot}:{sysroot}", "-e", f"GFXUP_SYSROOT={sysroot}"]


@contextlib.contextmanager
def podman(world: World) -> Iterator[Engine]:
    """Rootless podman for the world's user, with a storage of its own."""
    engine = Engine(world, "podman")
    folder = world.home / ".config/containers"
    folder.mkdir(parents=True, exist_ok=True)
    # crun refuses hybrid control groups, and podman's own limits may be above this machine's.
    (folder / "containers.conf").write_text(
        '[containers]\ndefault_ulimits = ["nofile=4096:4096", "nproc=4096:4096"]\n'
        '[engine]\nruntime = "runc"\ncgroup_manager = "cgroupfs"\nevents_logger = "none"\n'
    )
    # The user has no subordinate ids, so every file of an image becomes that user's.
    (folder / "storage.conf").write_text(
        '[storage]\ndriver = "overlay"\n[storage.options.overlay]\nignore_chown_errors = "true"\n'
    )
    (folder / "registries.conf").write_text(f'[[registry]]\nlocation = "{engine.registry.address}"\ninsecure = true\n')
    world.env["XDG_RUNTIME_DIR"] = str(world.root / "run")
    (world.root / "run").mkdir(mode=0o700, exist_ok=True)
    engine.registry.start()
    world.drop_privileges()
    try:
        yield engine
    finally:
        engine.registry.stop()
        engine.run("rm", "--all", "--force", "--time=0", code=None)
        # This ends the process that holds the user's namespace open.
        engine.run("system", "migrate", code=None)


@contextlib.contextmanager
def docker(world: World) -> Iterator[Engine]:
    """A Docker daemon of the world's own, whose socket the world's user may open. It takes root."""

    def unpack(folder: Path) -> None:
        sh("apt-get", "download", "docker.io", "containerd", cwd=folder.parent)
        for package in folder.parent.glob("*.deb"):
            sh("dpkg", "-x", package, folder)

    programs = cached("docker", unpack)
    engine = Engine(world, "docker")
    shutil.copy(programs / "usr/bin/docker", world.tools)
    plugins = world.home / ".docker/cli-plugins"
    plugins.mkdir(parents=True)
    shutil.copy(conda("compose", "docker-compose") / "bin/docker-compose", plugins)
    world.drop_privileges()
    folder = Path(tempfile.mkdtemp(prefix="gfxup-rig-docker-"))
    folder.chmod(0o755)
    world.env |= {"DOCKER_HOST": f"unix://{folder}/docker.sock", "GFXUP_ENGINE": "docker"}
    flags = ["--iptables=false", "--ip6tables=false", "--ip-forward=false", "--bridge=none", "--group=nogroup"]
    flags += [f"--data-root={folder}/data", f"--exec-root={folder}/run", f"--pidfile={folder}/pid"]
    flags += ["--default-ulimit=nofile=4096:4096", "--host", world.env["DOCKER_HOST"]]
    env = {"PATH": f"{programs}/usr/sbin:{programs}/usr/bin:{os.environ['PATH']}"}
    with (world.root / "dockerd.log").open("wb") as log:
        daemon = subprocess.Popen([programs / "usr/sbin/dockerd", *flags], env=env, stdout=log, stderr=log)
    engine.registry.start()
    try:
        wait_for(lambda: world.run("docker", "info", code=None).code == 0, 60)
        yield engine
    finally:
        engine.registry.stop()
        engine.run("rm", "--force", *engine.containers(), code=None)
        daemon.terminate()
        daemon.wait()
        # The daemon leaves the host's network mounted here once a container has used it.
        subprocess.run(["umount", folder / "run/netns/default"], capture_output=True)
        shutil.rmtree(folder, ignore_errors=True)
