"""Fetches the programs that the tests need and this machine lacks. scripts/with-tools runs it."""

import asyncio
import os
import shutil
import subprocess
from collections.abc import Collection
from pathlib import Path

from .parts import CACHE

PREFIX = CACHE / "tools"
LINKED = PREFIX / "linked"
FOR_GFXUP = PREFIX / "for-gfxup"
PACKAGES = {
    name: name
    for name in ("cmake", "curl", "git", "micromamba", "nginx", "ninja", "openssl", "shellcheck", "wget", "zip", "zstd")
}
PACKAGES |= {"g++": "gxx", "objcopy": "binutils", "strip": "binutils"}
# gfxup runs these, with only the system's folders and `FOR_GFXUP` on its PATH. It must not find micromamba there.
RUN_BY_GFXUP = ("cmake", "curl", "git", "ninja")

# The tests of containers need these, which only root can install. Each has the name of its Debian package.
FOR_CONTAINERS = ("podman", "runc", "docker-registry")


def is_there(program: str) -> bool:
    return bool(shutil.which(program, path=f"/usr/bin:/bin:{FOR_GFXUP}" if program in RUN_BY_GFXUP else None))


async def install(packages: Collection[str]) -> None:
    import rattler  # It is slow to load, and seldom needed.

    gateway = rattler.Gateway(cache_dir=CACHE / "conda/index")
    records = await rattler.solve(
        ["conda-forge"], sorted(packages), gateway=gateway, virtual_packages=rattler.VirtualPackage.detect()
    )
    await rattler.install(records, PREFIX, cache_dir=CACHE / "conda/packages", show_progress=False)


def install_for_containers() -> None:
    missing = [program for program in FOR_CONTAINERS if not shutil.which(program)]
    if not missing or os.geteuid() != 0 or not shutil.which("apt-get"):
        return
    print(f"installing {', '.join(missing)} with apt")
    env = os.environ | {"DEBIAN_FRONTEND": "noninteractive"}
    subprocess.run(["apt-get", "update", "-qq"], check=True, env=env)
    packages = [*missing, "uidmap", "catatonit"]
    subprocess.run(["apt-get", "install", "-qq", "--no-install-recommends", *packages], check=True, env=env)


def main() -> None:
    install_for_containers()
    if not (missing := [program for program in PACKAGES if not is_there(program)]):
        return
    print(f"fetching {', '.join(missing)} from conda-forge into {PREFIX}")
    had = os.listdir(LINKED) if LINKED.exists() else []
    asyncio.run(install({PACKAGES[program] for program in [*had, *missing]}))
    links = [LINKED / program for program in missing]
    for link in links + [FOR_GFXUP / program for program in missing if program in RUN_BY_GFXUP]:
        link.parent.mkdir(exist_ok=True)
        link.unlink(missing_ok=True)
        # conda-forge's bin/nginx is a wrapper that adds a prefix of its own.
        link.symlink_to(Path("../sbin" if link.name == "nginx" else "../bin", link.name))


if __name__ == "__main__":
    main()
