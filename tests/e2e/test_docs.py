"""The manual's `sh` examples are run, each page in order on one machine, and its links lead somewhere."""

import re
import shutil

import pytest

from rig.bundles import Bundle
from rig.parts import FIXTURES, REPO

PAGES = {page.name: page for page in [REPO / "README.md", *sorted(REPO.glob("docs/*.md"))]}


def examples(page):
    return "".join(re.findall(r"^```sh\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL))


@pytest.mark.parametrize("name", [name for name, page in PAGES.items() if examples(page)])
def test_the_examples_run(world, name):
    del world.env["GFXUP_HOME"]
    world.env["PATH"] = f"{world.home}/.local/bin:{world.env['PATH']}"
    bundles = [Bundle("gfx120X"), Bundle("gfx110X")]
    world.release(10050, *bundles)
    if name == "README.md":
        # The binary under test is what cargo would build.
        world.tool("cargo", f'shift 3; exec {world.binary} "$@"')
    else:
        world.json("install")
    world.release(10069, *bundles)
    bundles[0].copy(world.home / "llama.cpp/build/bin")
    log = FIXTURES / "logs/r9700-igpu-hip-fault/log.txt"
    for source, copy in {world.model: "model.gguf", bundles[0].archive(): "bundle.tar.gz", log: "server.log"}.items():
        shutil.copyfile(source, world.home / copy)
    assert world.run("bash", "-euxo", "pipefail", "-c", examples(PAGES[name])).out


@pytest.mark.parametrize("page", PAGES.values(), ids=PAGES)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or f"# {anchor.replace('-', ' ')}\n" in target.read_text().lower().replace(",", ""), anchor
