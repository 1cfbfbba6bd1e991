"""The templates in `assets/`, each run as far as this machine allows."""

import contextlib
import json
import re
import shlex
import shutil
import subprocess
import sys

import pytest
import yaml

from helpers import require
from rig.bundles import Bundle
from rig.parts import REPO, conda, probe_model, sh
from rig.world import World

ASSETS = REPO / "assets"


@pytest.mark.slow
def test_ansible_brings_three_hosts_to_one_lock_and_stops_at_a_failure(world, binary):
    world.release(10050, Bundle("gfx120X"), Bundle("gfx110X"), Bundle("vulkan"))
    world.json("lock", "--gfx", "gfx1201,gfx1100")
    world.json("mirror", "../mirror", "--locked", "gfxup.lock")
    with contextlib.ExitStack() as stack:
        names = ("dual-r9700-igpu", "rx7900xtx-arch", "no-kfd")
        hosts = {name: stack.enter_context(World(binary, name)) for name in names}
        own = {name: {"gfxup_home": str(host.store), "gfxup_environment": host.env} for name, host in hosts.items()}
        shared = {"ansible_connection": "local", "ansible_python_interpreter": sys.executable}
        shared |= {"gfxup_binary": str(binary), "gfxup_lock": f"{world.home}/gfxup.lock", "ansible_pipelining": True}
        shared |= {"gfxup_mirror": f"{world.root}/mirror", "ansible_remote_tmp": str(world.root / "tmp")}
        (world.home / "hosts.json").write_text(json.dumps({"all": {"hosts": own, "vars": shared}}))

        def play(code):
            playbook = [shutil.which("ansible-playbook"), "-i", "hosts.json", ASSETS / "ansible/site.yml"]
            recap = re.findall(r"(\S+) +: ok=\d+ +changed=(\d+)", world.run(*playbook, code=code).out)
            return {name: int(changed) > 0 for name, changed in recap}

        assert play(0) == dict.fromkeys(names, True)
        assert [host.active()["backend"] for host in hosts.values()] == ["rocm", "rocm", "vulkan"]
        assert play(0) == dict.fromkeys(names, False)
        hosts[names[0]].become("strix-halo")
        assert list(play(2)) == [names[0]]


def test_the_systemd_units_verify_and_their_commands_work(world):
    require("systemd-analyze")
    del world.env["GFXUP_HOME"]
    world.release(10050, Bundle("gfx120X"))
    world.json("install")
    units = sorted(ASSETS.glob("systemd/*"))
    checked = world.run("systemd-analyze", "--user", "verify", *units, env={"XDG_RUNTIME_DIR": str(world.home)})
    assert not [line for line in checked.err.splitlines() if any(unit.name in line for unit in units)]

    def command(unit):
        line = re.search(r"^ExecStart=(.*)", (ASSETS / "systemd" / unit).read_text(), re.MULTILINE)[1]
        return line.replace("%h", str(world.home)).split()

    world.release(10069, Bundle("gfx120X"))
    world.tool("systemctl", "echo LoadState=loaded")
    assert "b10069" in world.run(*command("gfxup-update.service")).out
    assert world.generates_on(command=command("llama-server.service"))

    # As systemd would, after it has killed gfxup and all its children.
    clean_up = shlex.split(
        re.search(r"^ExecStopPost=(.*)", units[0].read_text(), re.MULTILINE)[1].replace("%h", str(world.home))
    )
    world.tool("systemctl", 'echo "$@"')
    (world.home / ".local/share/gfxup/gfxup-stopped-service").touch()
    assert ["start llama-server" in world.run(*clean_up).out for _ in "12"] == [True, False]


def test_the_dockerfiles_steps_give_a_build_that_proves_at_first_launch(world):
    steps = dict(line.split(" ", 1) for line in (ASSETS / "Dockerfile").read_text().splitlines() if line[0] != "#")
    steps = {keyword: rest.replace("/opt/gfxup", str(world.store)) for keyword, rest in steps.items()}
    world.release(10069, Bundle("gfx120X"))
    world.become("cpu-only")
    world.env["PATH"] = "/usr/bin:/bin"
    copy, variables = f"install -D {world.binary} {steps['COPY'].split()[1]}", f"export {steps['ENV']}"
    world.run("sh", "-ec", f"{copy}; {variables}; {steps['RUN']}", env={"GFX": "gfx1201"})
    world.become("dual-r9700-igpu")
    entry = f'{variables} LLAMA_ARG_HOST=127.0.0.1; exec "$0" "$@"'
    assert world.generates_on(command=("sh", "-c", entry, *json.loads(steps["ENTRYPOINT"])))


def test_the_ci_snippet_gates_a_bundle(world):
    script = yaml.safe_load((ASSETS / "ci/verify-bundle.yml").read_text())["jobs"]["verify"]["steps"][-1]["run"]
    world.become("cpu-only")
    world.system_rocm()
    shutil.copyfile(world.binary, world.home / "gfxup")
    for bundle, code in (
        (Bundle("gfx120X"), 0),
        (Bundle("gfx120X", targets=("gfx1200",)), 1),
        (Bundle("gfx120X", "crash-at-start"), 1),
    ):
        shutil.copyfile(bundle.archive(), world.home / "bundle.tar.gz")
        world.run("bash", "-ec", script, code=code)
    world.become("dual-r9700-igpu")
    shutil.copyfile(Bundle("gfx120X", "wrong:head=576").archive(), world.home / "bundle.tar.gz")
    assert "garbage-output" in world.run("bash", "-ec", script, code=1).err


def test_the_generator_writes_the_embedded_probe(tmp_path):
    sh(sys.executable, REPO / "scripts/probe_model.py", tmp_path)
    model = subprocess.run(["zstd", "-dc", tmp_path / "probe.gguf.zst"], capture_output=True, check=True).stdout
    assert model == probe_model().read_bytes()
    assert json.loads((tmp_path / "probe.json").read_text()) == json.loads((ASSETS / "probe.json").read_text())


def test_the_workflows_pass_actionlint():
    workflows = [*REPO.glob(".github/workflows/*.yml"), *ASSETS.glob("ci/*.yml")]
    done = subprocess.run([conda("actionlint", "actionlint") / "bin/actionlint", *workflows], capture_output=True)
    assert (done.returncode, done.stdout, len(workflows)) == (0, b"", 2)
