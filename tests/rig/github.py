"""A loopback stand-in for GitHub's release pages, feed, API and download host."""

import contextlib
import json
import re
import ssl
import threading
import time
from collections import defaultdict
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

JULY_2026 = 1_782_864_000


@dataclass
class Release:
    tag: str
    files: dict[str, Path]
    digests: dict[str, str]
    prerelease: bool = False
    commit: str = "master"


@dataclass
class GitHub:
    """Serves `releases`, newest first. The other fields inject faults or record traffic."""

    releases: dict[str, list[Release]] = field(default_factory=lambda: defaultdict(list))
    files: dict[str, Path] = field(default_factory=dict)
    """Served by their path, as AMD's wheels are."""
    throttled: str | None = None
    """Paths that hold this are answered with 429."""
    is_down: bool = False
    is_rate_limited: bool = False
    has_feed: bool = True
    bare_tags: list[str] = field(default_factory=list)
    """Git tags without a release, which only the feed shows."""
    honours_range: bool = True
    cut_after: list[int] = field(default_factory=list)
    """Each archive request in turn is dropped after this many bytes."""
    bytes_per_second: int = 0
    """For each connection; 0 is unthrottled."""
    drips: str | None = None
    """Files whose names end so are sent at a byte a second."""
    dripping: int = 0
    requests: list[tuple[str, dict[str, str]]] = field(default_factory=list)
    archive_bytes: int = 0
    tls: ssl.SSLContext | None = None

    def __post_init__(self) -> None:
        self.server = ThreadingHTTPServer(("127.0.0.1", 0), type("Bound", (Handler,), {"hub": self}))
        if self.tls:
            self.server.socket = self.tls.wrap_socket(self.server.socket, server_side=True)
        self.url = f"http{'s' if self.tls else ''}://127.0.0.1:{self.server.server_port}"
        threading.Thread(target=self.server.serve_forever, args=(0.02,), daemon=True).start()

    def close(self) -> None:
        self.server.shutdown()
        self.server.server_close()

    def describe(self, repo: str, release: Release) -> dict[str, Any]:
        hours = len(self.releases[repo]) - self.releases[repo].index(release)
        published = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(JULY_2026 + hours * 3600))
        assets = [
            {"name": name, "state": "uploaded", "size": file.stat().st_size, "digest": release.digests.get(name)}
            for name, file in release.files.items()
        ]
        flags = {"draft": False, "prerelease": release.prerelease, "target_commitish": release.commit}
        return {"tag_name": release.tag, "published_at": published, "assets": assets, **flags}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    hub: GitHub

    def log_message(self, *_: object) -> None:
        pass

    def handle(self) -> None:
        with contextlib.suppress(OSError):
            super().handle()

    def do_GET(self) -> None:
        hub, path = self.hub, unquote(urlsplit(self.path).path)
        hub.requests.append((self.path, {name.lower(): value for name, value in self.headers.items()}))
        found = re.fullmatch(r"/(api/repos/|objects/)?([^/]+/[^/]+)/releases/?(.*)", path)
        if hub.throttled and hub.throttled in path:
            return self.reply(429, **{"Retry-After": "3000"})
        if path in hub.files and not hub.is_down:
            return self.send_file(path, hub.files[path])
        if hub.is_down or not found:
            return self.reply(503 if hub.is_down else 404)
        area, repo, rest = found[1], found[2], found[3].split("/")
        if area == "api/repos/":
            return self.api(repo, rest)
        by_tag, page = {release.tag: release for release in hub.releases[repo]}, f"{hub.url}/{repo}/releases"
        stable = [release.tag for release in hub.releases[repo] if not release.prerelease]
        match rest:
            case ["latest"] if stable:
                self.reply(302, Location=f"{page}/tag/{stable[0]}")
            case [".atom"] if hub.has_feed:
                tags = [*hub.bare_tags, *by_tag][:10]
                self.reply(200, "".join(f'<entry><link href="{page}/tag/{tag}"/></entry>' for tag in tags))
            case ["download", tag, name] if tag in by_tag and name in by_tag[tag].files:
                if area:
                    self.send_file(name, by_tag[tag].files[name])
                else:
                    self.reply(302, Location=f"{hub.url}/objects{path}")
            case _:
                self.reply(404)

    do_HEAD = do_GET

    def api(self, repo: str, rest: list[str]) -> None:
        if self.hub.is_rate_limited:
            quota = {"x-ratelimit-remaining": "0", "x-ratelimit-reset": str(int(time.time()) + 3000)}
            return self.reply(403, '{"message": "API rate limit exceeded"}', **quota)
        releases, query = self.hub.releases[repo], dict(parse_qsl(urlsplit(self.path).query))
        size, page = min(int(query.get("per_page", 30)), 100), int(query.get("page", 1))
        if size * (page - 1) >= 1000:
            return self.reply(422, '{"message": "Only the first 1000 results are available."}')
        listed = [self.hub.describe(repo, release) for release in releases[size * (page - 1) : size * page]]
        named = [self.hub.describe(repo, release) for release in releases if rest == ["tags", release.tag]]
        if rest == [""] or named:
            return self.reply(200, json.dumps(named[0] if named else listed))
        self.reply(404)

    def reply(self, status: int, body: str = "", length: int | None = None, /, **headers: str) -> None:
        self.send_response(status)
        for name, value in {"Content-Length": str(len(body) if length is None else length), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body.encode())

    def send_file(self, name: str, path: Path) -> None:
        hub, size = self.hub, path.stat().st_size
        etag, start, end = f'"{path.stat().st_mtime_ns:x}"', 0, size
        span = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        if span and hub.honours_range and self.headers.get("If-Range", etag) == etag:
            start, end = int(span[1]), min(int(span[2] or size) + 1, size)
            if start >= end:
                return self.reply(416, **{"Content-Range": f"bytes */{size}"})
            self.reply(206, "", end - start, ETag=etag, **{"Content-Range": f"bytes {start}-{end - 1}/{size}"})
        else:
            self.reply(200, "", size, ETag=etag)
        if self.command == "HEAD":
            return
        if hub.drips and name.endswith(hub.drips):
            hub.dripping += 1
            for byte in path.read_bytes()[start:end]:
                self.wfile.write(bytes([byte]))
                time.sleep(1)
        is_archive = not name.endswith((".json", ".txt"))
        if is_archive and hub.cut_after and (stop := start + hub.cut_after.pop(0)) < end:
            end, self.close_connection = stop, True
        began = time.monotonic()
        with path.open("rb") as file:
            for offset in range(start, end, 1 << 19):
                file.seek(offset)
                sent = self.connection.sendfile(file, offset, min(1 << 19, end - offset))
                hub.archive_bytes += sent if is_archive else 0
                if hub.bytes_per_second:
                    time.sleep(max(0.0, began + (offset + sent - start) / hub.bytes_per_second - time.monotonic()))
