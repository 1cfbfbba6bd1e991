"""A stand-in for llama-swap, written from its documentation. It starts one model's `cmd` at a time, on demand.

usage: swap.py -config FILE -listen HOST:PORT   FILE is JSON, which is also YAML.
"""

import json
import shlex
import socket
import subprocess
import sys
import time
import urllib.error
import urllib.request
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import Any

DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Swap(HTTPServer):
    def __init__(self, config: dict[str, Any], port: int) -> None:
        super().__init__(("127.0.0.1", port), Handler)
        self.config = config
        self.running: tuple[str, subprocess.Popen[bytes], int] | None = None

    def loaded(self) -> str | None:
        return self.running[0] if self.running and self.running[1].poll() is None else None

    def load(self, model: str) -> int:
        """Returns the port of the model's server, and raises OSError if that does not come up."""
        if self.running and self.loaded() == model:
            return self.running[2]
        if self.running:
            self.running[1].terminate()
            self.running[1].wait()
        with socket.create_server(("127.0.0.1", 0)) as listener:
            port = int(listener.getsockname()[1])
        process = subprocess.Popen(shlex.split(self.config["models"][model]["cmd"].replace("${PORT}", str(port))))
        self.running = (model, process, port)
        while process.poll() is None:
            try:
                DIRECT.open(f"http://127.0.0.1:{port}/health").close()
                return port
            except OSError:
                time.sleep(0.05)
        raise OSError("the model's server has ended")


class Handler(BaseHTTPRequestHandler):
    server: Swap

    def reply(self, status: int, body: object) -> None:
        self.send_response(status)
        self.end_headers()
        self.wfile.write(body if isinstance(body, bytes) else json.dumps(body).encode())

    def has_key(self) -> bool:
        keys = self.server.config.get("apiKeys")
        return not keys or self.headers.get("Authorization", "").removeprefix("Bearer ") in keys

    def do_GET(self) -> None:
        if self.path != "/health" and not self.has_key():
            return self.reply(401, {})
        peers = [model for peer in self.server.config.get("peers", {}).values() for model in peer["models"]]
        offered = [{"id": model} for model in sorted([*peers, *self.server.config["models"]])]
        running = [{"model": model} for model in [self.server.loaded()] if model]
        self.reply(200, {"running": running} if self.path == "/running" else {"data": offered})

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["content-length"]))
        if not self.has_key():
            return self.reply(401, {})
        try:
            port = self.server.load(json.loads(body)["model"])
            with DIRECT.open(f"http://127.0.0.1:{port}{self.path}", body) as response:
                self.reply(200, response.read())
        except urllib.error.HTTPError as error:
            self.reply(error.code, {})
        except (OSError, KeyError):
            self.reply(502, {})


if __name__ == "__main__":
    Swap(json.loads(Path(sys.argv[2]).read_text()), int(sys.argv[4].split(":")[1])).serve_forever()
