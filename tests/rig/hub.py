"""A stand-in for Hugging Face's hub on loopback, with the three addresses that llama.cpp asks."""

import hashlib
import json
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

TOKEN = "hf_" + "a" * 34


@dataclass
class Repository:
    files: dict[str, bytes]
    is_gated: bool = False
    claimed_size: int | None = None

    @property
    def commit(self) -> str:
        return hashlib.sha1(repr(self.files).encode()).hexdigest()

    def tree(self) -> list[dict[str, object]]:
        return [
            {
                "type": "file",
                "path": path,
                "size": self.claimed_size or len(content),
                "lfs": {"oid": hashlib.sha256(content).hexdigest()},
            }
            for path, content in self.files.items()
        ]


@dataclass
class Hub:
    repositories: dict[str, Repository] = field(default_factory=dict)
    requests: list[str] = field(default_factory=list)
    bytes_sent: int = 0
    breaks_at: int | None = None
    """Each download ends at this byte of its file."""

    def __post_init__(self) -> None:
        self.server = ThreadingHTTPServer(("127.0.0.1", 0), type("Bound", (Handler,), {"hub": self}))
        self.url = f"http://127.0.0.1:{self.server.server_port}/"
        threading.Thread(target=self.server.serve_forever, daemon=True).start()

    def close(self) -> None:
        self.server.shutdown()
        self.server.server_close()


class Handler(BaseHTTPRequestHandler):
    hub: Hub

    def log_message(self, *_: object) -> None:
        pass

    def start(self, status: int, length: int) -> None:
        self.send_response(status)
        self.send_header("Content-Length", str(length))
        self.send_header("Accept-Ranges", "bytes")
        self.end_headers()

    def reply(self, status: int, document: object) -> None:
        body = json.dumps(document).encode()
        self.start(status, len(body))
        if self.command == "GET":
            self.wfile.write(body)

    def do_GET(self) -> None:
        self.hub.requests.append(self.path)
        owner, model, kind, *rest = urlsplit(self.path).path.removeprefix("/api/models").strip("/").split("/")
        repository = self.hub.repositories.get(f"{owner}/{model}")
        if not repository:
            self.reply(401, {"error": "Invalid username or password."})
        elif kind == "refs":
            self.reply(200, {"branches": [{"name": "main", "targetCommit": repository.commit}]})
        elif kind == "tree":
            self.reply(200, repository.tree())
        elif repository.is_gated and self.headers.get("Authorization") != f"Bearer {TOKEN}":
            self.reply(401, {"error": "Access to this model is restricted."})
        elif "/".join(rest[1:]) not in repository.files:
            self.reply(404, {"error": "Entry not found"})
        else:
            self.send_file(repository.files["/".join(rest[1:])])

    do_HEAD = do_GET

    def send_file(self, content: bytes) -> None:
        first = int(self.headers.get("Range", "bytes=0-").removeprefix("bytes=").split("-")[0])
        self.start(206 if first else 200, len(content) - first)
        if self.command == "GET":
            self.hub.bytes_sent += self.wfile.write(content[first : self.hub.breaks_at])
