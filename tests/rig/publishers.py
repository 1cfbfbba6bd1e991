"""Releases in the shapes that each publisher gives them."""

import hashlib
import json
from collections.abc import Sequence
from pathlib import Path

from . import wheels
from .bundles import FAMILIES, Bundle
from .github import GitHub, Release
from .parts import sha256

UNSLOTH, LEMONADE, UPSTREAM = "unslothai/llama.cpp", "lemonade-sdk/llamacpp-rocm", "ggml-org/llama.cpp"
LEMONADE_LLAMA = "lemonade-sdk/llama.cpp"


def commit_of(tag: str) -> str:
    return hashlib.sha1(tag.encode()).hexdigest()


class Publishers:
    def __init__(self, hub: GitHub, folder: Path) -> None:
        self.hub, self.folder = hub, folder

    def unsloth(self, build: int, archives: dict[str, Path], source: Path | None = None) -> Release:
        """`archives` maps a gfx family, `vulkan` or `cpu` to a tar.gz."""
        tag = f"b{build}-mix-fb3d4ca"
        names = {kind: f"app-{tag}-linux-x64-{'rocm-' * (kind in FAMILIES)}{kind}.tar.gz" for kind in archives}
        files = {names[kind]: archive for kind, archive in archives.items()}
        if source:
            files[f"llama.cpp-source-commit-{commit_of(tag)}.tar.gz"] = source
        listed = [{"asset_name": name, "mapped_targets": FAMILIES.get(kind)} for kind, name in names.items()]
        files["llama-prebuilt-manifest.json"] = self.write(json.dumps({"schema_version": 1, "artifacts": listed}))
        hashes = {name: {"sha256": sha256(file)} for name, file in files.items()}
        index = {"schema_version": 1, "release_tag": tag, "source_commit": commit_of(tag), "artifacts": hashes}
        return self.publish(UNSLOTH, tag, {**files, "llama-prebuilt-sha256.json": self.write(json.dumps(index))})

    def lemonade(self, build: int, archives: dict[str, Path]) -> Release:
        """`archives` maps a gfx family to a zip."""
        tag = f"b{build}"
        files = {f"llama-{tag}-ubuntu-rocm-{family}-x64.zip": archive for family, archive in archives.items()}
        record = self.write(json.dumps({"build": {"upstream_sha": commit_of(tag)}}))
        records = {f"qualification-{name.removesuffix('.zip')}.json": record for name in files}
        return self.publish(LEMONADE, tag, {**files, **records, "checksums.txt": self.checksums(files)})

    def lemonade_llama(self, build: int, bundles: dict[str, Bundle]) -> Release:
        """`bundles` are by the version of ROCm that each was built with."""
        name = f"llama-b{build}-bin-ubuntu-rocm-{{}}-x64.tar.gz"
        files = {name.format(rocm): bundle.archive(top=f"llama-{build % 8}") for rocm, bundle in bundles.items()}
        return self.publish(LEMONADE_LLAMA, f"b{build}", {**files, "checksums.txt": self.checksums(files)})

    def amd(self, version: str, parts: dict[str, Path]) -> None:
        self.hub.files |= {f"/rocm{wheels.address(part, version)}": wheel for part, wheel in parts.items()}

    def checksums(self, files: dict[str, Path]) -> Path:
        return self.write("".join(f"{sha256(file)}  {name}\n" for name, file in files.items()))

    def upstream(self, build: int, bundles: Sequence[Bundle], rocm: str = "7.2") -> Release:
        """A prerelease, which a stable release without binaries points at."""
        tag, infix = f"b{build}", {"rocm": f"rocm-{rocm}-", "vulkan": "vulkan-", "cpu": ""}
        archives = {f"llama-{tag}-bin-ubuntu-{infix[b.backend]}x64.tar.gz": b.archive(top="llama") for b in bundles}
        release = self.publish(UPSTREAM, tag, archives)
        release.prerelease, release.commit = True, commit_of(tag)
        self.publish(UPSTREAM, f"v0.{build}.0", {"nightly-tag.txt": self.write(f"{tag}\n")})
        return release

    def publish(self, repo: str, tag: str, files: dict[str, Path]) -> Release:
        release = Release(tag, files, {name: f"sha256:{sha256(file)}" for name, file in files.items()})
        self.hub.releases[repo].insert(0, release)
        return release

    def write(self, text: str) -> Path:
        self.folder.mkdir(exist_ok=True)
        path = self.folder / hashlib.sha1(text.encode()).hexdigest()
        path.write_text(text)
        return path
