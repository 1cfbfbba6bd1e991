"""One simulated machine with its own home, GPUs and publishers."""

import contextlib
import fcntl
import gzip
import json
import os
import shutil
import socket
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from . import bundles
from .bundles import Bundle
from .github import GitHub, Release
from .parts import CACHE, FIXTURES, PROBE, made, probe_model
from .publishers import Publishers
from .tools import FOR_GFXUP

NOBODY = 65534
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def unpack_host(host: str, root: Path) -> None:
    tree = json.loads((FIXTURES / "hosts" / host / "tree.json").read_text(encoding="utf-8"))
    for name in [*tree["files"], *tree["links"]]:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
    for name, text in tree["files"].items():
        (root / name).write_bytes(text.encode())
    for name, target in tree["links"].items():
        (root / name).symlink_to(target)


def claim_ports() -> Iterator[int]:
    """Yields ports that are free and stay so, although their server may start seconds later or be stopped meanwhile.

    The ports lie below those that the kernel hands out. A lock on the byte of that number in a shared file keeps the
    rig's other processes from taking the same one."""
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / "ports.lock").open("w") as claims:
        for port in range(20000, 32768):
            try:
                fcntl.lockf(claims, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, port)
                socket.create_server(("127.0.0.1", port)).close()
            except OSError:
                continue
            yield port


PORTS = claim_ports()


def free_port() -> int:
    return next(PORTS)


def wait_for(condition: Callable[[], object], seconds: float = 120) -> None:
    deadline = time.monotonic() + seconds
    while True:
        began = time.monotonic()
        if condition():
            return
        if time.monotonic() > deadline:
            raise TimeoutError(condition)
        # A condition that starts programs would keep a core busy, so it gets a longer pause than a cheap one.
        cost = time.monotonic() - began
        time.sleep(min(0.01 + 3 * cost, 0.25))


def is_listening(port: int) -> bool:
    with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True
    return False


@dataclass
class Server:
    process: subprocess.Popen[bytes]
    port: int
    log_file: Path

    @property
    def log(self) -> str:
        return self.log_file.read_text(errors="replace")

    def is_ready(self) -> bool:
        if self.process.poll() is not None:
            raise RuntimeError(f"the server ended with {self.process.returncode}:\n{self.log[-3000:]}")
        with contextlib.suppress(OSError), DIRECT.open(f"http://127.0.0.1:{self.port}/health"):
            return True
        return False

    def wait_until_idle(self) -> None:
        """llama-server loses a signal that comes before its main loop runs, and hangs on one while the loop works."""
        with DIRECT.open(f"http://127.0.0.1:{self.port}/slots"):
            pass
        # A thread that has answered a request needs a moment more to get back to its wait.
        time.sleep(1)

    def answers(self) -> bool:
        body = json.dumps({"prompt": PROBE["prompt"], "n_predict": len(PROBE["expected"]), "temperature": 0})
        with DIRECT.open(f"http://127.0.0.1:{self.port}/completion", body.encode(), timeout=200) as response:
            return bool(json.load(response)["content"] == PROBE["expected"])


class World:
    def __init__(self, binary: Path, host: str | None = "dual-r9700-igpu") -> None:
        """With no `host`, the machine's own facts are read."""
        self.binary, self.root = binary, Path(tempfile.mkdtemp(prefix="gfxup-rig-"))
        self.root.chmod(0o755)
        self.sysroot, self.home, self.tools = self.root / "sysroot", self.root / "home", self.root / "tools"
        self.store = self.home / "gfxup"
        for folder in (self.home, self.tools, self.root / "tmp"):
            folder.mkdir()
        self.model = Path(shutil.copyfile(probe_model(), self.root / "probe.gguf"))
        self.user: int | None = None
        # The words that take a command into a container.
        self.entry: list[str] = []
        self.github = GitHub()
        self.publishers = Publishers(self.github, self.root / "releases")
        self.env = {
            "PATH": f"{self.tools}:{self.store}/bin:/usr/bin:/bin:{FOR_GFXUP}",
            "HOME": str(self.home),
            "TMPDIR": str(self.root / "tmp"),
            "LANG": "C.UTF-8",
            "GFXUP_HOME": str(self.store),
            # All the cases take seconds, so tests that are about something else run one; see `prove_deeply`.
            "GFXUP_AGREEMENT_CASES": "latent",
            "GFXUP_ROCM_URL": f"{self.github.url}/rocm",
            "MODEL_ENDPOINT": f"{self.github.url}/hub/",
            "GFXUP_GITHUB_URL": self.github.url,
            "GFXUP_GITHUB_API_URL": f"{self.github.url}/api",
        }
        if host:
            self.become(host)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.github.close()
        shutil.rmtree(self.root, ignore_errors=True)

    def become(self, host: str) -> None:
        shutil.rmtree(self.sysroot, ignore_errors=True)
        unpack_host(host, self.sysroot)
        # A fixture's ROCm is only empty files; `system_rocm` puts a working one there.
        shutil.rmtree(self.sysroot / "opt", ignore_errors=True)
        self.env["GFXUP_SYSROOT"] = str(self.sysroot)

    def copy_store(self, other: Self) -> None:
        """Takes the store that one `install` left in a world with the same GPUs, as if that had just run here.

        Such a store names no path of its world. One with a workload, a service or a system ROCm does."""
        subprocess.run(["cp", "-RP", "--preserve=mode,links", other.store, self.store], check=True)
        history = self.store / "gfxup-history.jsonl"
        run = json.loads(history.read_text())
        history.write_text(json.dumps({**run, "time": int(time.time())}, separators=(",", ":")) + "\n")

    def prove_deeply(self) -> None:
        """Has `agreement` run all its cases, as it does for users."""
        del self.env["GFXUP_AGREEMENT_CASES"]

    def system_rocm(self, fault: str = "none", version: str = "7.2.3", prefix: str = "opt/rocm") -> Path:
        """Installs or replaces a ROCm, and returns its prefix."""
        root = self.sysroot / prefix
        shutil.rmtree(root / "lib", ignore_errors=True)
        shutil.copytree(bundles.rocm(bundles.ALL_TARGETS, fault), root / "lib", symlinks=True)
        (root / ".info").mkdir(exist_ok=True)
        (root / ".info/version").write_text(version + "\n")
        return root

    @contextlib.contextmanager
    def bad_night(self, fault: str) -> Iterator[None]:
        """Gives every ROCm runtime on the machine a fault of `Bundle`'s, for a while."""
        switch = self.sysroot / "run/bad-night"
        switch.parent.mkdir(exist_ok=True)
        switch.write_text(fault)
        yield
        switch.unlink()

    def fill_gpus(self, share: float = 1) -> None:
        """Has sysfs and the runtime say that this much of each GPU's memory is in use."""
        (self.sysroot / "run").mkdir(exist_ok=True)
        (self.sysroot / "run/gpu-share").write_text(str(min(share, 0.9999)))
        for total in self.sysroot.glob("sys/bus/pci/devices/*/mem_info_*_total"):
            total.with_name(total.name.replace("total", "used")).write_text(str(int(int(total.read_text()) * share)))

    def use_real_clock(self) -> None:
        """Has servers time themselves as they do for users, so that whatever else the machine does shows in speeds."""
        (self.sysroot / "run").mkdir(exist_ok=True)
        (self.sysroot / "run/real-clock").touch()

    def later(self, seconds: int) -> dict[str, str]:
        """The variables under which a program's wall clock is that far ahead."""
        # The loader skips a library that the world's user cannot read, so the world has a copy of its own.
        shim = self.root / "clock.so"
        if not shim.exists():
            shutil.copy(bundles.clock_shim(), shim)
        return {"LD_PRELOAD": str(shim), "SECONDS_LATER": str(seconds)}

    def change_kernel(self, release: str = "7.0.1") -> None:
        (self.sysroot / "proc/sys/kernel").mkdir(parents=True, exist_ok=True)
        (self.sysroot / "proc/sys/kernel/osrelease").write_text(f"{release}\n")

    def release(self, build: int, *contents: Bundle, source: Path | None = None) -> Release:
        """Publishes an Unsloth release. Each build number gives other bytes."""
        archives = {bundle.kind: bundle.archive(top=f"b{build % 8}") for bundle in contents}
        return self.publishers.unsloth(build, archives, source)

    def release_changed(
        self, build: int, bundle: Bundle, script: str = "", swap: tuple[bytes, bytes] | None = None
    ) -> None:
        """Publishes a bundle whose `llama-server` runs a shell script first, and in whose files one text is another."""

        def write(archive: Path) -> None:
            tree = archive.with_name("tree")
            bundle.wrapped(tree, script) if script else bundle.copy(tree)
            for file in tree.glob("*llama*") if swap else ():
                file.write_bytes(file.read_bytes().replace(*swap or (b"", b"")))
            bundles.pack(tree, archive)

        self.release_archive(build, bundle.kind, made((bundle, script, swap), write))

    def release_archive(self, build: int, kind: str, archive: Path) -> None:
        """One more gzip member, which is empty, gives each build number other bytes."""
        copy = self.root / f"{build}.tar.gz"
        copy.write_bytes(archive.read_bytes() + gzip.compress(b"", mtime=build))
        self.publishers.unsloth(build, {kind: copy})

    def tool(self, name: str, script: str) -> Path:
        """Puts a shell script first on `PATH`."""
        path = self.tools / name
        path.write_text(f"#!/bin/sh\n{script}\n")
        path.chmod(0o755)
        return path

    def drop_privileges(self) -> None:
        if os.geteuid() == 0:
            self.user = NOBODY
            subprocess.run(["chown", "-hR", f"{NOBODY}:{NOBODY}", self.root], check=True)

    def spawn(self, *command: object, env: dict[str, str] | None = None, **options: Any) -> subprocess.Popen[Any]:
        words = [str(self.binary) if command[0] == "gfxup" else str(command[0]), *map(str, command[1:])]
        defaults = {"stdin": subprocess.DEVNULL, "cwd": self.home, "start_new_session": True}
        identity = {"user": self.user, "group": self.user, "extra_groups": []} if self.user else {}
        settings: dict[str, Any] = {**defaults, **identity, **options}
        return subprocess.Popen([*self.entry, *words], env={**self.env, **(env or {})}, **settings)

    def run(self, *command: object, code: int | None = 0, stdin: bytes = b"", **options: Any) -> "Finished":
        pipes: dict[str, Any] = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        with self.spawn(*command, **pipes, **options) as process:
            try:
                out, err = (stream.decode(errors="replace") for stream in process.communicate(stdin, timeout=1800))
            finally:
                process.kill()
        if code not in (None, process.returncode):
            # A JSON document ends with its error, which must not be lost when a CI log is cut short.
            raise AssertionError(f"{command} exited {process.returncode}, not {code}:\n{out[-1200:]}\n{err[-4000:]}")
        return Finished(process.returncode, out, err)

    def json(self, *arguments: object, code: int | None = 0, **options: Any) -> Any:
        done = self.run("gfxup", "--json", *arguments, code=code, **options)
        document = json.loads(done.out)
        if document["schema"] != 1 or document["ok"] != (done.code == 0):
            raise AssertionError(f"exit {done.code} with {document}")
        return document

    @contextlib.contextmanager
    def serve(self, *flags: object, command: tuple[object, ...] = (), **options: Any) -> Iterator[Server]:
        """Starts the `llama-server` launcher on the probe model. That is the test's doing, so it is not learnt."""
        words = [*(command or [self.store / "bin/llama-server"]), "-m", self.model, "-c", 256, "-np", 1, "-t", 1]
        options["env"] = {"GFXUP_NO_LEARNING": "1", **(options.get("env") or {})}
        with self.launch(*words, "-lv", 4, *flags, **options) as server:
            yield server

    @contextlib.contextmanager
    def launch(self, *command: object, **options: Any) -> Iterator[Server]:
        """Starts a server as its owner would, on a free port."""
        port = free_port()
        log = self.root / f"server-{port}.log"
        with log.open("wb") as file:
            process = self.spawn(*command, "--port", port, stdout=file, stderr=file, **options)
        try:
            server = Server(process, port, log)
            wait_for(server.is_ready, 240)
            yield server
        finally:
            process.terminate()
            # llama-server's signal handler takes a lock, so it hangs if the signal comes while that is held.
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(20)
            process.kill()
            process.wait()

    def generates_on(self, device: str = "ROCm0", **options: Any) -> bool:
        """Whether the launcher gives the probe's answer with weights on `device`."""
        with self.serve(**options) as server:
            is_right = server.answers()
        sizes = [line.split()[-2] for line in server.log.splitlines() if f"{device} model buffer size" in line]
        return is_right and any(float(size) > 0 for size in sizes)

    def active(self) -> Any:
        return next((build for build in self.json("list")["builds"] if build["active"]), None)

    def processes(self) -> list[int]:
        """Those that were started in this world and still run."""
        mark, found = f"HOME={self.home}\0".encode(), []
        for entry in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                found += [int(entry.name)] * (mark in (entry / "environ").read_bytes())
        return found


@dataclass
class Finished:
    code: int
    out: str
    err: str
