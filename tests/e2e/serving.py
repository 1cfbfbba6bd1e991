"""A service under real systemd, as its owner and its clients see it."""

import contextlib
import glob
import json
import urllib.request
from pathlib import Path

from helpers import LINE
from rig.world import DIRECT, free_port, wait_for

# Only a unit's own environment has this.
IN_SERVICE = '[ -z "$GFXUP_STRICT" ] || [ "$1" = --list-devices ] ||'


class Chat:
    """A service on the model `mine.gguf`."""

    def __init__(self, systemd, unit="chat"):
        self.systemd, self.world, self.unit, self.port, self.key = systemd, systemd.world, unit, free_port(), "none"

    def add(self, *flags, own=(), before=()):
        answer = self.world.json("service", "add", self.unit, *own, "--", *before, *LINE, "--port", self.port, *flags)
        self.expected = self.answer()
        return answer

    def write(self, more="", command=None):
        """A unit of the owner's own."""
        command = command or f"{self.world.store}/bin/llama-server {' '.join(LINE)} --port {self.port}"
        self.systemd.write(
            f"{self.unit}.service", f"[Service]\nEnvironment=GFXUP_STRICT=1\nExecStart={command}\n{more}"
        )
        self.systemd.ctl("start", self.unit)

    def post(self, **request):
        request = {"prompt": "Hello", "n_predict": 8, "temperature": 0, "grammar": "root ::= [a-z]*", **request}
        url, headers = f"http://127.0.0.1:{self.port}/completion", {"Authorization": f"Bearer {self.key}"}
        with DIRECT.open(urllib.request.Request(url, json.dumps(request).encode(), headers), timeout=60) as reply:
            return json.load(reply)

    def get(self, path):
        with DIRECT.open(f"http://127.0.0.1:{self.port}/{path}") as reply:
            return json.load(reply)

    def answer(self, **request):
        with contextlib.suppress(OSError):
            return self.post(**request)["content"]

    def build(self):
        (service,) = self.world.json("status", code=None)["services"]
        return [int(build[1:6]) for build in service["builds"]]

    def signal(self, name):
        self.systemd.ctl("kill", f"--signal={name}", self.unit)

    def is_at_rest(self):
        """Whether gfxup has nothing in hand."""
        is_unlocked = self.world.run("flock", "-sn", self.world.store / "gfxup-store.lock", "true", code=None).code == 0
        return self.systemd.is_quiet() and is_unlocked

    def is_watched(self, pid=None):
        """The watcher holds a descriptor for each server that it has seen healthy."""
        watcher, server = (self.systemd.show(unit, "MainPID") for unit in ("gfxup-watch", self.unit))
        for file in glob.glob(f"/proc/{watcher}/fdinfo/*"):
            with contextlib.suppress(OSError):
                if f"\nPid:\t{pid or server}\n" in Path(file).read_text():
                    return True
        return False

    def wait_until_watched(self, pid=None):
        wait_for(lambda: self.is_at_rest() and self.is_watched(pid), 60)

    def crash(self):
        self.wait_until_watched()
        before = self.systemd.show(self.unit, "MainPID")
        self.signal("SEGV")
        wait_for(lambda: self.systemd.show(self.unit, "MainPID") != before)

    def settles_on(self, build):
        wait_for(lambda: self.is_at_rest() and self.build() == [build] and self.answer() and self.is_at_rest(), 150)

    def adopt(self, more=""):
        self.write(more)
        wait_for(self.answer)
        return self.world.json("service", "add", self.unit, "--now")
