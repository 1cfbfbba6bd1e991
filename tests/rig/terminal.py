"""A real pseudo-terminal of 80 columns, with a command as its foreground process."""

import contextlib
import fcntl
import os
import struct
import termios
import threading
from typing import Any

from .world import World, wait_for


class Terminal:
    def __init__(self, world: World, *command: object, env: dict[str, str] | None = None, **options: Any) -> None:
        self.master, self.slave = os.openpty()
        fcntl.ioctl(self.slave, termios.TIOCSWINSZ, struct.pack("HHHH", 24, 80, 0, 0))
        os.fchmod(self.slave, 0o666)
        self.modes = termios.tcgetattr(self.slave)
        self.received = b""
        streams = {**dict.fromkeys(("stdin", "stdout", "stderr"), self.slave), **options}
        environment = {"TERM": "xterm", **(env or {})}
        self.process = world.spawn(*command, env=environment, preexec_fn=self.adopt, **streams)
        self.reader = threading.Thread(target=self.read, daemon=True)
        self.reader.start()

    def adopt(self) -> None:
        fcntl.ioctl(2, termios.TIOCSCTTY, 0)

    def read(self) -> None:
        with contextlib.suppress(OSError):
            while chunk := os.read(self.master, 4096):
                self.received += chunk

    @property
    def screen(self) -> str:
        return self.received.decode(errors="replace")

    def answer(self, question: str, keys: str) -> None:
        wait_for(lambda: question in self.screen or self.process.poll() is not None)
        wait_for(lambda: not termios.tcgetattr(self.slave)[3] & termios.ICANON or self.process.poll() is not None)
        self.type(keys)

    def type(self, keys: str) -> None:
        os.write(self.master, keys.encode())

    def finish(self) -> int:
        """The exit status, once the terminal has been found to be as it was."""
        code: int = self.process.wait(timeout=300)
        is_sane = termios.tcgetattr(self.master) == self.modes
        os.close(self.slave)
        self.reader.join(10)
        os.close(self.master)
        if not is_sane or self.screen.rfind("\x1b[?25l") > self.screen.rfind("\x1b[?25h"):
            raise AssertionError(f"the terminal was left raw or without its cursor:\n{self.screen}")
        return code
