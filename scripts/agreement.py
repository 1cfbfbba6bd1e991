"""Times the `agreement` check on this machine's own GPU, and prints how far each case lies from the CPU.

usage: python3 scripts/agreement.py GFXUP BUILD [VERIFY-FLAGS...]   Each run has an empty home, so a cold shader cache.
"""

import json
import os
import subprocess
import sys
import tempfile
import time


def verify(**variables: str) -> tuple[float, str]:
    gfxup, *arguments = sys.argv[1:]
    with tempfile.TemporaryDirectory() as home:
        environment = {**os.environ, "HOME": home, "XDG_CACHE_HOME": home, **variables}
        command, began = [gfxup, "--offline", "--json", "-v", "verify", *arguments], time.monotonic()
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
    answer = json.loads(done.stdout)
    if not answer["ok"]:
        sys.exit(f"error: the build does not pass:\n{done.stdout}")
    lines = [line for line in done.stderr.splitlines() if line.endswith("from the CPU")]
    lines += [f"{row['name']}: {row['detail']}" for row in answer["checks"] if row["name"] in ("devices", "agreement")]
    return time.monotonic() - began, "\n".join(lines)


if __name__ == "__main__":
    baseline, _ = verify(GFXUP_NO_AGREEMENT="1")
    whole, report = verify()
    print(
        f"{report}\nverify takes {whole:.1f} s, and {baseline:.1f} s without agreement: {whole - baseline:.1f} s more"
    )
