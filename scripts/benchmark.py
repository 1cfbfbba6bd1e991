"""Runs gfxup and its baselines side by side, and prints the figures of docs/performance.md. Takes about 15 minutes.

usage: scripts/with-tools python scripts/benchmark.py GFXUP [PART...]   as root; PART is a name in `PARTS`
"""

import contextlib
import itertools
import os
import random
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from rig import containers, models, newest, systemd, trained
from rig.bundles import Bundle, pack, pad, wrap_server
from rig.parts import FIXTURES, made, sh
from rig.publishers import UNSLOTH
from rig.world import DIRECT, World, free_port

Row = tuple[str, str, str, str]
RUNS = 3
# For commands under a second, where one busy moment would move a median of three.
SHORT_RUNS = 15
SMALL = Bundle("gfx120X")


def padded(megabytes: int, suffix: str = ".tar.gz") -> Path:
    def write(archive: Path) -> None:
        pack(pad(SMALL.copy(archive.with_name("tree")), megabytes), archive, suffix)

    return made(("padded", megabytes, suffix), write)


def seconds(world: World, *command: object, code: int = 0) -> float:
    began = time.perf_counter()
    process = world.spawn(*command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    if process.wait() != code:
        sys.exit(f"error: {command} failed")
    return time.perf_counter() - began


def side_by_side(*contenders: Callable[[], float], runs: int = RUNS) -> list[float]:
    """The median of each, taken in turns so that a busy moment hits all alike."""
    rounds = [[contender() for contender in contenders] for _ in range(runs)]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def peak_megabytes(world: World, *command: object) -> float:
    """Of gfxup itself: its probes are other processes."""
    process, peak = world.spawn(*command, stdout=subprocess.DEVNULL), 0
    while process.poll() is None:
        with contextlib.suppress(OSError, IndexError):
            peak = int(Path(f"/proc/{process.pid}/status").read_text().split("VmHWM:")[1].split()[0])
        time.sleep(0.005)
    if process.returncode:
        sys.exit(f"error: {command} failed")
    return peak * 1024 / 1e6


def is_healthy(port: int) -> bool:
    with contextlib.suppress(OSError), DIRECT.open(f"http://127.0.0.1:{port}/health"):
        return True
    return False


def clear(world: World) -> None:
    shutil.rmtree(world.store, ignore_errors=True)
    os.sync()


def cold_install(world: World, megabytes_per_second: int) -> Iterator[Row]:
    release = world.publishers.unsloth(10069, {"gfx120X": padded(2000)})
    url = f"{world.github.url}/{UNSLOTH}/releases/download/{release.tag}/{next(iter(release.files))}"
    world.github.bytes_per_second = megabytes_per_second * 10**6
    world.prove_deeply()

    def cold(*command: object) -> Callable[[], float]:
        def run() -> float:
            clear(world)
            return seconds(world, *command)

        return run

    unchecked = f"mkdir {world.store} && curl -fsSL {url} | tar xz -C {world.store} && sync"
    ours, theirs = side_by_side(cold("gfxup", "install"), cold("sh", "-c", unchecked))
    work = f"The same at {megabytes_per_second} MB/s a connection" if megabytes_per_second else "Cold `install`, 2 GB"
    yield work, f"{ours:.1f} s", f"{theirs:.1f} s, `curl \\| tar xz; sync`", f"{ours / theirs:.2f} x"


def verify(world: World) -> Iterator[Row]:
    world.json("install", "--from", SMALL.archive())
    (probes,) = side_by_side(lambda: seconds(world, "gfxup", "verify"))
    folder = world.json("install", "--from", padded(2000))["build"]["path"]
    digest = ("find", folder, "-type", "f", "-exec", "openssl", "dgst", "-sha256", "{}", "+")
    ours, theirs = side_by_side(lambda: seconds(world, "gfxup", "verify"), lambda: seconds(world, *digest))
    measured = f"{ours:.2f} s, of which {probes:.2f} s probes"
    yield (
        "`verify` of the installed 2 GB",
        measured,
        f"{theirs:.2f} s, `openssl dgst`",
        f"{(ours - probes) / theirs:.2f} x",
    )


def quick_commands(world: World) -> Iterator[Row]:
    world.prove_deeply()
    world.release(10069, Bundle("gfx120X", "abort:head=576"))
    world.json("install")
    folder = world.json("install", "--profile", "other")["build"]["path"]
    (world.store / "config.toml").write_text('learn = true\n[[publisher]]\nrepo = "someone/llama.cpp"\n')
    # It fails at its last flag, so the launcher has done all that it does before a model is loaded.
    flags = ("-m", world.model, "--nonsense")
    seeds = itertools.count()
    new, launched, bare, detect, nothing = side_by_side(
        lambda: seconds(world, world.store / "bin/llama-server", "+other", "-s", next(seeds), *flags, code=1),
        lambda: seconds(world, world.store / "bin/llama-server", "+other", *flags, code=1),
        lambda: seconds(world, f"{folder}/llama-server", *flags, code=1),
        lambda: seconds(world, "gfxup", "detect"),
        lambda: seconds(world, "true"),
        runs=300,
    )
    yield (
        "Launcher, with a profile, a flaw and `config.toml`",
        f"{launched * 1e3:.1f} ms",
        f"{bare * 1e3:.1f} ms, the bare tool",
        f"{(launched - bare) * 1e3:+.1f} ms",
    )
    yield "The same with a line that it must note", f"{new * 1e3:.1f} ms", "", f"{(new - bare) * 1e3:+.1f} ms"

    def crowd(*command: object) -> float:
        began = time.perf_counter()
        for process in [world.spawn(*command, "-s", next(seeds), *flags, stderr=subprocess.DEVNULL) for _ in range(50)]:
            process.wait()
        return (time.perf_counter() - began) / 50

    new, bare = side_by_side(
        partial(crowd, world.store / "bin/llama-server", "+other"),
        partial(crowd, f"{folder}/llama-server"),
        runs=SHORT_RUNS,
    )
    yield "The same, 50 at once", f"{new * 1e3:.1f} ms each", f"{bare * 1e3:.1f} ms", f"{(new - bare) * 1e3:+.1f} ms"
    strict = ("env", "GFXUP_STRICT=1", world.store / "bin/llama-server", "+other", *flags)
    new, bare = side_by_side(
        lambda: seconds(world, *strict, code=1),
        lambda: seconds(world, f"{folder}/llama-server", *flags, code=1),
        runs=SHORT_RUNS,
    )
    yield "Launcher, serving strictly", f"{new * 1e3:.1f} ms", f"{bare * 1e3:.1f} ms", f"{(new - bare) * 1e3:+.1f} ms"
    yield "`detect`", f"{detect * 1e3:.1f} ms", f"{nothing * 1e3:.1f} ms, `true`", ""
    world.github.requests.clear()
    world.github.archive_bytes = 0
    world.json("update")
    traffic = f"{len(world.github.requests)} request, {world.github.archive_bytes} archive bytes"
    update, probe = side_by_side(
        lambda: seconds(world, "gfxup", "update"), lambda: seconds(world, "gfxup", "verify"), runs=SHORT_RUNS
    )
    yield "`update` with nothing new", f"{update:.2f} s, {traffic}", f"{probe:.2f} s, `verify` with the deep proof", ""


def image(world: World) -> Iterator[Row]:
    with containers.podman(world) as engine:
        engine.registry.push(containers.Image(SMALL, "b100"))
        world.json("install", "--image", engine.registry.reference)
        by_hand = ("podman", "run", "--rm", "--network", "host", *engine.gpu_flags(), "localhost/gfxup/default")
        launched, bare, update, pull = side_by_side(
            lambda: seconds(world, world.store / "bin/llama-server", "--version"),
            lambda: seconds(world, *by_hand, "--version"),
            lambda: seconds(world, "gfxup", "update"),
            lambda: seconds(world, "podman", "pull", engine.registry.reference),
            runs=SHORT_RUNS,
        )
    added = f"{(launched - bare) * 1e3:+.0f} ms"
    yield "An image's launcher", f"{launched * 1e3:.0f} ms", f"{bare * 1e3:.0f} ms, `podman run`", added
    yield "`update` of an image with nothing new", f"{update:.2f} s", f"{pull:.2f} s, `podman pull`", ""


def downtime(world: World, name: str, model: Path, kind: str, build: Path) -> Iterator[Row]:
    """The baseline is two servers that are started, asked a workload's questions and stopped, and one restart."""
    builds, port, mark = itertools.count(10050), free_port(), world.home / "trial"
    note_trial = f'case "$*" in *"--device none"*) ;; *mine.gguf*) [ -e {mark} ] || echo $$ >{mark} ;; esac'

    def release() -> None:
        number = next(builds)
        tree = shutil.copytree(build, world.root / f"b{number}", symlinks=True)
        archive = pack(wrap_server(tree, f"{note_trial} # {number}"), world.root / f"b{number}.tar.gz")
        world.release_archive(number, kind, archive)

    def seconds_down(*command: object) -> float:
        process = world.spawn(*command, stdout=subprocess.DEVNULL)
        down, last = 0.0, time.perf_counter()
        while not (is_up := is_healthy(port)) or process.poll() is None:
            time.sleep(0.02)
            down, last = down + (time.perf_counter() - last) * (not is_up), time.perf_counter()
        if process.returncode:
            sys.exit(f"error: {command} failed")
        return down

    def update() -> float:
        release()
        down = seconds_down("gfxup", "-q", "update", "--now")
        if not down:
            sys.exit("error: the update did not switch")
        return down

    def plain() -> float:
        mark.unlink()
        process = world.spawn("gfxup", "-q", "verify", "--workload", "chat", stdout=subprocess.DEVNULL)
        while not (mark.exists() and (pid := mark.read_text().strip())):
            time.sleep(0.01)
        began = time.perf_counter()
        while Path("/proc", pid).exists():
            time.sleep(0.01)
        lasted = time.perf_counter() - began
        process.wait()
        return 2 * lasted + seconds_down("systemctl", "--user", "restart", "chat")

    world.prove_deeply()
    release()
    world.json("install", *(["--backend", "cpu"] if kind == "cpu" else []))
    shutil.copy(model, world.home / "mine.gguf")
    with systemd.user_manager(world) as manager:
        world.json("service", "add", "chat", "--", "-m", "mine.gguf", *models.FLAGS, "--port", port)
        ours, theirs = side_by_side(update, plain)
        manager.ctl("stop", "chat")
    baseline = f"{theirs:.1f} s, two starts with the same questions and one restart"
    yield f"The service's downtime in an `update`, {name}", f"{ours:.1f} s", baseline, f"{ours / theirs:.2f} x"


def status(world: World) -> Iterator[Row]:
    world.release(10050, SMALL)
    world.json("install")
    shutil.copy(models.random_model(), world.home / "mine.gguf")
    with systemd.user_manager(world) as manager:
        world.json("service", "add", "chat", "--", "-m", "mine.gguf", *models.FLAGS, "--port", free_port())
        world.json("update")
        history = world.store / "gfxup-history.jsonl"
        history.write_text(history.read_text().splitlines(keepends=True)[-1] * 3650)
        ours, asking = side_by_side(
            lambda: seconds(world, "gfxup", "status"),
            lambda: seconds(world, "systemctl", "--user", "show", "chat"),
            runs=SHORT_RUNS,
        )
        manager.ctl("stop", "chat")
    yield "`status`, ten years of history", f"{ours * 1e3:.0f} ms", f"{asking * 1e3:.0f} ms, `systemctl show`", ""


def growth(
    world: World, fill: Callable[[World, int], None], sizes: tuple[int, int], things: str, *commands: str
) -> Iterator[Row]:
    """Each command in a world that `fill` gave many things, beside one with few."""
    size, fewer = sizes
    with World(world.binary) as small:
        fill(world, size)
        fill(small, fewer)
        for command in commands:
            words = ("gfxup", "-q", *command.split())
            runs = SHORT_RUNS if seconds(world, *words) < 1 else RUNS
            many, few = side_by_side(partial(seconds, world, *words), partial(seconds, small, *words), runs=runs)
            measured = f"{many:.3f} s, {peak_megabytes(world, *words):.0f} MB"
            yield f"`{command}`, {size:,} {things}", measured, f"{few:.3f} s with {fewer}", f"{many / few:.1f} x"


def many_profiles(world: World) -> Iterator[Row]:
    def fill(world: World, count: int) -> None:
        world.release(10069, SMALL)
        for number in range(count):
            world.json("install", "--profile", f"p{number}")

    return growth(world, fill, (100, 1), "profiles", "list", "update --all")


def many_releases(world: World) -> Iterator[Row]:
    def fill(world: World, count: int) -> None:
        world.release(20000, SMALL)
        world.json("mirror", "mirror", "--backend", "rocm")
        index = world.home / "mirror/index.toml"
        head, row = index.read_text().split("[[asset]]")
        index.write_text(head + "".join(f"[[asset]]{row.replace('b20000', f'b{20000 - age}')}" for age in range(count)))

    commands = ("releases --limit 3000 --mirror mirror", "install --dry-run --tag 19701 --mirror mirror")
    return growth(world, fill, (3000, 300), "releases", *commands)


def memory(world: World) -> Iterator[Row]:
    for suffix, publish in ((".tar.gz", world.publishers.unsloth), (".zip", world.publishers.lemonade)):
        peaks = []
        for megabytes in (150, 2000):
            clear(world)
            world.github.releases.clear()
            publish(10069, {"gfx120X": padded(megabytes, suffix)})
            peaks.append(peak_megabytes(world, "gfxup", "-q", "install"))
        yield f"Peak memory, 2 GB {suffix[1:]}", f"{peaks[1]:.0f} MB", f"{peaks[0]:.0f} MB, a 200 MB bundle", ""


def one_large_library(world: World) -> Iterator[Row]:
    def write(archive: Path) -> None:
        tree = Bundle("gfx120X", plugin=True).copy(archive.with_name("tree"))
        code = archive.with_name("code")
        code.write_bytes(os.urandom(1700) * 10**6)
        sh("objcopy", f"--add-section=.padding={code}", tree / "libggml-hip.so")
        pack(tree, archive)

    peaks = []
    for archive in (SMALL.archive(), made("one large library", write)):
        clear(world)
        peaks.append(peak_megabytes(world, "gfxup", "-q", "install", "--from", archive))
    yield "Peak memory, a 1.7 GB `libggml-hip.so`", f"{peaks[1]:.0f} MB", f"{peaks[0]:.0f} MB, a 25 MB bundle", ""


def disk(world: World) -> Iterator[Row]:
    def megabytes(folder: object) -> int:
        return int(sh("du", "-sm", folder).split()[0])

    folder = SMALL.copy(world.root / "thrice")
    for library in folder.glob("*.so.?"):
        for suffix in (".1", ".1.2"):
            shutil.copy(library, f"{library}{suffix}")
    ours = megabytes(world.json("install", "--from", pack(folder, world.root / "thrice.tar.gz"))["build"]["path"])
    yield "Disk, each library under three names", f"{ours} MiB", f"{megabytes(folder)} MiB, as `tar` leaves it", ""


def healthy_requests(count: int) -> bytes:
    """What a server logs for so many requests. The numbers vary as in a real log, so that no two lines are the same."""
    dice, lines, clock = random.Random(0), [], 0
    for task in range(count):
        slot = f"id {dice.randrange(4):2} | task {task * 211} |"
        prompt, reply = int(10 ** dice.uniform(1, 5)), int(10 ** dice.uniform(0, 3.5))
        reading, writing = prompt * dice.uniform(0.3, 4), reply * dice.uniform(7, 40)
        messages = [
            "srv  params_from_: Chat format: peg-native",
            f"slot get_availabl: {slot} selected slot by LCP similarity, sim_best = {dice.random():.3f}",
            f"slot launch_slot_: {slot} processing task, is_child = 0",
            f"slot update_slots: {slot} new prompt, n_ctx_slot = 131072, n_keep = 0, task.n_tokens = {prompt}",
            f"slot update_slots: {slot} prompt processing progress, n_tokens = {prompt}, progress = {dice.random():f}",
            f"slot create_check: {slot} created context checkpoint (pos_max = {prompt}, size = {prompt / 97:.3f} MiB)",
        ]
        for name, time_taken, tokens in (("prompt eval", reading, prompt), ("eval", writing, reply)):
            speed = f"{time_taken / tokens:8.2f} ms per token, {1000 * tokens / time_taken:8.2f} tokens per second"
            messages.append(f"slot print_timing: {slot} {name:>11} time = {time_taken:10.2f} ms / {tokens:5} ({speed})")
        messages += [
            f"slot      release: {slot} stop processing: n_tokens = {prompt + reply}, truncated = 0",
            "srv  update_slots: all slots are idle",
            f"srv  log_server_r: done request: POST /v1/chat/completions 10.0.0.{dice.randrange(255)} 200",
        ]
        for message in messages:
            clock += dice.randrange(10**6)
            stamp = f"{clock // 60_000_000}.{clock // 10**6 % 60:02}.{clock // 1000 % 1000:03}.{clock % 1000:03}"
            lines.append(f"{stamp} I {message}\n")
    return "".join(lines).encode()


def explain(world: World) -> Iterator[Row]:
    log = world.root / "log"
    failures = b"".join(case.read_bytes() for case in sorted(FIXTURES.glob("logs/*/log.txt")))
    crash = (FIXTURES / "logs/memory-access-fault/log.txt").read_bytes()
    for name, unit, megabytes in (
        ("1 GB healthy log that ends in a crash", healthy_requests(50_000), 1000),
        ("100 MB log of failures", failures, 100),
        ("1 GB log of failures", failures, 1000),
        ("100 MB line", failures.replace(b"\n", b" "), 100),
    ):
        with log.open("wb") as file:
            for start in range(0, megabytes * 10**6, len(unit)):
                file.write(unit[: megabytes * 10**6 - start])
            file.write(b"\n" + crash)
        began = time.perf_counter()
        peak = peak_megabytes(world, "gfxup", "explain", log)
        ours = time.perf_counter() - began
        theirs = seconds(world, "sh", "-c", f"grep -ciE 'error|fault|failed' {log} | cat")
        baseline = f"{theirs:.2f} s, `grep` for three words"
        yield f"`explain`, {name}", f"{ours:.1f} s, {peak:.0f} MB", baseline, f"{ours / theirs:.1f} x"


PARTS: dict[str, Callable[[World], Iterator[Row]]] = {
    "install": lambda world: cold_install(world, 0),
    "throttled": lambda world: cold_install(world, 20),
    "verify": verify,
    "quick": quick_commands,
    "image": image,
    "downtime": lambda world: downtime(world, "Granite 1B MoE", trained.granite(), "cpu", newest.cpu_bundle()),
    "least-downtime": lambda world: downtime(world, "a tiny model", models.random_model(), SMALL.kind, SMALL.folder()),
    "status": status,
    "memory": memory,
    "library": one_large_library,
    "disk": disk,
    "profiles": many_profiles,
    "releases": many_releases,
    "explain": explain,
}


def main() -> None:
    if len(sys.argv) < 2 or not set(sys.argv[2:]) <= set(PARTS):
        sys.exit(__doc__)
    print("| Work | gfxup | Baseline | Compared |\n|---|---|---|---|")
    for part in sys.argv[2:] or PARTS:
        with World(Path(sys.argv[1]).resolve()) as world:
            for row in PARTS[part](world):
                print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
