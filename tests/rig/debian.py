"""A throwaway Debian, with real apt and a real system manager. It takes root."""

import contextlib
import re
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

from .parts import HERE, cached, sh
from .world import World, wait_for


def root(world: World) -> Path:
    def bootstrap(folder: Path) -> None:
        sources = Path("/etc/apt/sources.list.d/debian.sources").read_text()
        mirror = re.findall(r"^URIs: (\S+)", sources, re.MULTILINE)[0]
        any_date = ['--aptopt=Acquire::Check-Valid-Until "false"', '--aptopt=Acquire::Check-Date "false"']
        packages = "--include=libgomp1,libssl3,systemd,dbus"
        sh("mmdebstrap", "--variant=apt", "--mode=root", packages, *any_date, "bookworm", folder, mirror)

    sh("cp", "-a", cached("debian-12", bootstrap), folder := world.root / "debian")
    return folder


@contextlib.contextmanager
def booted(world: World) -> Iterator[Path]:
    """Boots it as a container that shares the world's folder and loopback, and runs the world's commands in there."""
    folder = root(world)
    world.binary = Path(shutil.copy(world.binary, world.root))
    with (world.root / "boot.log").open("wb") as log:
        command = [str(HERE / "system-manager"), str(folder), str(world.root), f"GFXUP_SYSROOT={world.sysroot}"]
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
    try:
        first = world.root / "init"
        wait_for(lambda: first.exists() and first.read_text(), 30)
        world.entry = ["nsenter", "--all", f"--target={first.read_text().strip()}", f"--wdns={world.home}"]
        wait_for(lambda: world.run("systemctl", "is-active", "multi-user.target", code=None).code == 0, 60)
        yield folder
    finally:
        world.entry = []
        process.terminate()
        process.wait()
