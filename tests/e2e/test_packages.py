"""System packages are installed only when needed and only with consent."""

import subprocess

import pytest

from rig.bundles import Bundle, library
from rig.terminal import Terminal

# No machine has this release of it, and every distribution has a package for its name.
ABSENT = "libatomic.so.99"
NEEDY = Bundle("gfx120X", needs=ABSENT)


@pytest.fixture
def calls(world):
    """Leaves an unprivileged user with a bare `PATH` and a package manager that supplies the library."""
    supply, system, log = world.root / "supply", world.root / "system", world.root / "calls"
    for folder in (supply, system):
        folder.mkdir()
    log.touch()
    library(supply, ABSENT, "-xc", "/dev/null")
    supplying = f'case "$*" in *install*) /bin/cp {supply}/{ABSENT} {system} ;; esac'
    world.tool("apt-get", f'echo "apt-get $*" >>{log}; echo noise; {supplying}')
    world.env |= {"PATH": str(world.tools), "LD_LIBRARY_PATH": str(system)}
    world.drop_privileges()
    return lambda: log.read_text().splitlines()


def give_sudo(world):
    world.tool("sudo", f'echo "sudo $1" >>{world.root}/calls; [ "$1" != -n ] || shift; exec "$@"')


def test_a_sound_prebuilt_needs_no_sudo_terminal_or_compiler(world, calls):
    world.release(10069, Bundle("gfx120X"))
    world.json("install", "--yes")
    assert calls() == [] and world.generates_on()


@pytest.mark.parametrize(
    ("release", "step"),
    [
        ("ID=debian", "sudo apt-get install libatomic1"),
        ('\ufeffID="LinuxMint"\r\n\r\nID_LIKE="ubuntu debian"\r\n', "sudo apt-get install libatomic1"),
        ('ID=rocky\nID_LIKE="rhel centos fedora"', "sudo dnf install libatomic"),
        ("ID=cachyos\nID_LIKE=arch", "sudo pacman -S --needed gcc-libs"),
        ("ID=opensuse-tumbleweed", "sudo zypper install libatomic1"),
        ("ID=fedora\nVARIANT_ID=silverblue", "rpm-ostree install libatomic"),
        ("ID=nixos", "nix-ld"),
    ],
)
def test_a_missing_library_exits_3_with_this_distributions_step(world, calls, release, step):
    (world.sysroot / "etc/os-release").write_text(release)
    world.release(10069, NEEDY)
    assert step in world.json("install", code=3)["instructions"][0]
    assert calls() == []


def test_without_consent_a_lower_rung_is_taken(world, calls):
    give_sudo(world)
    world.release(10069, NEEDY, Bundle("vulkan"))
    answer = world.json("install")
    assert answer["degraded"] and answer["instructions"] == ["sudo apt-get install libatomic1"]
    assert calls() == []


def test_yes_consents_without_a_password_prompt_or_a_second_download(world, calls):
    give_sudo(world)
    world.release(10069, NEEDY)
    world.json("install", code=3)
    world.json("install", "--yes")
    assert calls() == ["sudo -n", "apt-get update", "sudo -n", "apt-get install -y libatomic1"]
    assert world.github.archive_bytes == NEEDY.archive(top="b5").stat().st_size


@pytest.mark.parametrize(("keys", "code"), [("y", 0), ("n", 3), ("\r", 3), ("\x03", -2)])
def test_a_terminal_is_asked_even_when_input_is_a_pipe(world, calls, keys, code):
    give_sudo(world)
    world.release(10069, NEEDY)
    terminal = Terminal(world, "gfxup", "install", stdin=subprocess.PIPE)
    terminal.answer("Run it now?", keys)
    assert terminal.finish() == code
    assert "sudo apt-get install -y libatomic1" in terminal.screen
    assert ("apt-get install -y libatomic1" in calls()) == (keys == "y")


def test_non_interactive_never_asks(world, calls):
    give_sudo(world)
    world.release(10069, NEEDY)
    terminal = Terminal(world, "gfxup", "install", "--non-interactive")
    assert terminal.finish() == 3 and "Run it now" not in terminal.screen


def test_a_missing_vulkan_driver_is_named(world, calls):
    world.release(10069, Bundle("vulkan", "no-device"))
    assert "mesa-vulkan-drivers" in world.json("install", "--backend", "vulkan", code=3)["instructions"][0]


@pytest.mark.parametrize(
    ("release", "file", "content", "packages"),
    [
        ("ID=debian", "etc/apt/sources.list.d/amdrocm-stable.sources", "", "amdrocm-blas-gfx1201"),
        ("ID=ubuntu", "opt/rocm/core-10.1/.info/version", "10.1.0", "amdrocm-blas10.1-gfx1201"),
        ("ID=rhel", "etc/yum.repos.d/gpu.repo", "baseurl=https://stable.repo.amd.com/rocm/", "amdrocm-blas-gfx1201"),
        ("ID=ubuntu", "etc/apt/sources.list.d/rocm.list", "", "hipblas"),
    ],
)
def test_rocm_is_named_as_this_machines_repository_names_it(world, calls, release, file, content, packages):
    (world.sysroot / "etc/os-release").write_text(release)
    (world.sysroot / file).parent.mkdir(parents=True, exist_ok=True)
    (world.sysroot / file).write_text(content)
    build = Bundle("gfx120X").copy(world.root / "build")
    (build / "libhipblas.so.3").unlink()
    assert world.json("verify", "--static", build, code=1)["instructions"][-1].endswith(f"install {packages}")
