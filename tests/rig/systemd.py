"""A real `systemd --user` for a world's unprivileged user. It takes root."""

import contextlib
import os
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from .parts import HERE
from .world import NOBODY, World, wait_for


def control_groups() -> list[str]:
    return subprocess.run(["findmnt", "-nt", "cgroup2", "-o", "TARGET"], capture_output=True, text=True).stdout.split()


def is_possible() -> bool:
    if os.geteuid() != 0 or not Path("/lib/systemd/systemd").exists():
        return False
    groups = control_groups()
    return bool(groups) and os.access(groups[0], os.W_OK) and not subprocess.run(["unshare", "-m", "true"]).returncode


@contextlib.contextmanager
def mock_unit(world: World, pid: int, *properties: str) -> Iterator[None]:
    """Has a mock `systemctl` show a unit that holds one process, which is killed at the end of the block.

    The process gets a control group of its own, because gfxup sends requests to every listener in a unit's group."""
    folder = Path(tempfile.mkdtemp(prefix="gfxup-rig-", dir=control_groups()[0]))
    (folder / "cgroup.procs").write_text(str(pid))
    shown = ["LoadState=loaded", f"ControlGroup=/{folder.name}", *properties]
    world.tool("systemctl", f"printf '%s\\n' {' '.join(shown)}")
    try:
        yield
    finally:
        (folder / "cgroup.kill").write_text("1")
        wait_for(lambda: not (folder / "cgroup.procs").read_text())
        folder.rmdir()


class Manager:
    def __init__(self, world: World) -> None:
        self.world, self.folder = world, world.home / ".config/systemd/user"

    def ctl(self, *words: object, code: int | None = 0) -> str:
        return self.world.run("systemctl", "--user", *words, code=code).out.strip()

    def show(self, unit: str, name: str) -> str:
        return self.ctl("show", unit, "--value", "-p", name)

    def write(self, unit: str, text: str) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        (self.folder / unit).write_text(text)
        self.world.drop_privileges()
        self.ctl("daemon-reload")

    def is_quiet(self) -> bool:
        """Whether none of gfxup's own units is at work."""
        return "gfxup" not in self.ctl("list-jobs")


@contextlib.contextmanager
def user_manager(world: World) -> Iterator[Manager]:
    world.drop_privileges()
    world.env["XDG_RUNTIME_DIR"] = str(world.root / "run")
    # Units get from it only what they would on any machine, besides the rig's own facts.
    env = {name: world.env[name] for name in ("HOME", "XDG_RUNTIME_DIR", "GFXUP_SYSROOT")} | {
        "PATH": os.environ["PATH"]
    }
    with (world.root / "systemd.log").open("wb") as log:
        process = subprocess.Popen([HERE / "user-manager", str(NOBODY)], env=env, stdout=log, stderr=log)
    try:
        manager = Manager(world)
        wait_for(lambda: manager.ctl("is-active", "default.target", code=None) == "active", 30)
        yield manager
    finally:
        process.terminate()
        process.wait()
