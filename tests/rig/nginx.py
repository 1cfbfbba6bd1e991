"""Real nginx on loopback, serving one folder."""

import contextlib
import grp
import pwd
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from .world import free_port, is_listening, wait_for


@contextlib.contextmanager
def serving(folder: Path, port: int = 0) -> Iterator[str]:
    port = port or free_port()
    buffers = " ".join(f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    site = f"access_log off; sendfile on; {buffers} server {{ listen 127.0.0.1:{port}; root {folder}; }}"
    # Under root its workers change user, and the default group's name differs between distributions.
    group = grp.getgrgid(pwd.getpwnam("nobody").pw_gid).gr_name
    with tempfile.TemporaryDirectory() as prefix:
        process = f"daemon off; pid pid; error_log stderr; user nobody {group};"
        Path(prefix, "nginx.conf").write_text(f"{process} events {{}} http {{ {site} }}")
        with subprocess.Popen(["nginx", "-e", "stderr", "-p", prefix, "-c", "nginx.conf"]) as nginx:
            try:
                wait_for(lambda: is_listening(port), 20)
                yield f"http://127.0.0.1:{port}"
            finally:
                nginx.terminate()
