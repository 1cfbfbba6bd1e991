"""With nothing typed but `install`, a launch and `update`, the owner's server is guarded."""

import os
import shutil
import stat
from pathlib import Path

import pytest

from helpers import LINE, WRONG, adding, check, on_model, rocm, update, workloads
from rig import systemd as rig_systemd
from rig.bundles import Bundle
from rig.stand_ins import stand_in
from rig.world import NOBODY, wait_for

slow = pytest.mark.slow
DEEP = ("-m", "mine.gguf", "-c", 3072, "-np", 1, "-t", 1)
VARIABLE = {"ROCBLAS_USE_HIPBLASLT": "1"}
FAULTS = {
    "chat": ({"swap": (b"/v1/chat/completions", b"/v1/chat/completionz")}, "missing-feature"),
    "tools": ({"script": adding("--no-jinja")}, "missing-feature"),
    "reuse": ({"script": adding("--no-cache-prompt")}, "missing-feature"),
    "variable": (
        {"script": '[ -z "$ROCBLAS_USE_HIPBLASLT" ] || [ "$1" = --help ] || kill -ABRT $$'},
        "inference-crash",
    ),
    "wrong-deep": ({"bundle": rocm("wrong:context=2048")}, "output-changed"),
    "slow-deep": ({"bundle": rocm("sleep-5000:context=2048")}, "slower"),
}


def launch(world, *command, **options):
    with world.launch(*command, **options):
        pass


def by_variables(world):
    settings = {"MODEL": str(world.home / "mine.gguf"), "CTX_SIZE": "3072", "N_PARALLEL": "1", "THREADS": "1"}
    launch(world, "llama-server", env=VARIABLE | {f"LLAMA_ARG_{name}": value for name, value in settings.items()})


def by_script(world):
    (world.home / "bin").mkdir()
    flags = " ".join(map(str, DEEP[2:]))
    script = world.tool("serve", f'cd ~/bin && ROCBLAS_USE_HIPBLASLT=1 exec llama-server -m ../mine.gguf {flags} "$@"')
    launch(world, script)


def by_presets(world):
    (world.home / "presets.ini").write_text("[*]\nt = 1\n[chat]\nmodel = mine.gguf\nc = 3072\nload-on-startup = true\n")
    launch(world, "llama-server", "--models-preset", "presets.ini", "-np", 1, env=VARIABLE)


def by_folder(world):
    (world.home / "models").mkdir()
    (world.home / "mine.gguf").rename(world.home / "models/mine.gguf")
    launch(world, "llama-server", "--models-dir", "models", *DEEP[2:], env=VARIABLE)


@pytest.mark.parametrize(
    ("set_up", "faults"),
    [
        (by_variables, ["variable"]),
        (by_presets, ["chat"]),
        *(pytest.param(way, list(FAULTS), marks=slow) for way in (by_variables, by_script, by_presets, by_folder)),
    ],
)
def test_each_fault_is_held_back_and_the_next_sound_release_is_taken(one_gpu, set_up, faults):
    set_up(one_gpu)
    for build, (change, cause) in enumerate((FAULTS[fault] for fault in faults), 10051):
        one_gpu.release_changed(build, **{"bundle": rocm(), **change})
        active, held = update(one_gpu, cwd="/")
        assert (active, held[0]) == (10050, cause)
    one_gpu.release(10069, rocm())
    assert update(one_gpu, cwd="/") == (10069, [])
    assert {(one["origin"], one["state"]) for one in workloads(one_gpu).values()} == {("learnt", "proven")}


@pytest.mark.parametrize(
    ("model", "flags", "fault", "question"),
    [
        ("hybrid", ("--mmproj", "projector.gguf", "-c", 256, "-ub", 32), "abort:shape=64x176", "image"),
        ("embed", ("--embedding",), "wrong:shape=64x208", "embeddings"),
        pytest.param(
            "hybrid", ("--mmproj", "projector.gguf", "-c", 256, "-ub", 32), "wrong:shape=64x256", "image", marks=slow
        ),
        pytest.param("rerank", ("--reranking",), "wrong:shape=64x208", "reranking", marks=slow),
    ],
)
def test_images_embeddings_and_reranking_are_asked_for(one_gpu, model, flags, fault, question):
    for name in (model, "projector"):
        shutil.copy(stand_in(name), one_gpu.home)
    if question != "image":
        # Vectors are timed by the wall clock. A fixed wait keeps the reference's speed the same under any load.
        one_gpu.release(10051, rocm("sleep-5000"))
        assert update(one_gpu, "--accept", "slower") == (10051, [])
    launch(one_gpu, "llama-server", "-m", f"{model}.gguf", "-t", 1, *flags)
    one_gpu.release(10060, rocm(fault))
    (held,) = one_gpu.json("update")["rejected"]
    assert (held["workload"], held["evidence"][0]["question"]) == (model, question)
    assert check(one_gpu.json("verify", "--workload", model), "model")["status"] == "ok"
    one_gpu.release(10069, rocm())
    assert update(one_gpu) == (10069, [])


def test_an_image_that_leaves_no_room_for_the_whole_reply_is_still_compared(one_gpu):
    for name in ("hybrid", "projector"):
        shutil.copy(stand_in(name), one_gpu.home)
    template = "x" * 70 + "{% for message in messages %}{{ message.content }}{% endfor %}"
    flags = ("--mmproj", "projector.gguf", "-c", 256, "-ub", 32, "-t", 1, "--jinja", "--chat-template", template)
    one_gpu.json("workload", "add", "eyes", "--", "-m", "hybrid.gguf", *flags)
    one_gpu.release(10060, rocm("wrong:shape=64x256"))
    (held,) = one_gpu.json("update")["rejected"]
    assert (held["cause"], held["evidence"][0]["question"]) == ("output-changed", "image")


def test_an_afternoon_of_flags_leaves_one_workload_and_a_typo_displaces_nothing(one_gpu):
    def line():
        (only,) = workloads(one_gpu).values()
        return only["args"][len(LINE) : -2], only["state"]

    for flags in (["--help"], ["--version"], [*LINE, "--list-devices"], ["-m", "absent.gguf", "--port", 0]):
        one_gpu.run("llama-server", *flags, code=None)
    assert not workloads(one_gpu)
    for seed in "12":
        launch(one_gpu, "llama-server", *LINE, "-s", seed)
    one_gpu.run("llama-server", *LINE, "--tpyo", "--port", 1, code=1)
    assert line() == (["--tpyo"], "untried")
    one_gpu.json("update")
    assert line() == (["-s", "2"], "proven")
    one_gpu.run("llama-server", *LINE, "--tpyo2", "--port", 1, code=1)
    one_gpu.json("update")
    assert line() == (["-s", "2"], "proven")
    launch(one_gpu, "llama-server", *LINE, "-s", 3)
    assert line() == (["-s", "2"], "proven")
    one_gpu.json("update")
    assert line() == (["-s", "3"], "proven")


def test_notes_are_private_bounded_and_harmless_when_damaged(one_gpu):
    launches = [
        one_gpu.spawn("llama-server", *LINE, "-s", seed, "--api-key", "hunter2", "--tpyo") for seed in range(50)
    ]
    assert {process.wait() for process in launches} == {1}
    one_gpu.run("llama-server", *LINE, "--tpyo", code=1)
    notes = sorted((one_gpu.store / "gfxup-notes").iterdir())
    assert 0 < len(notes) <= 24 and {stat.S_IMODE(note.stat().st_mode) for note in notes} == {0o600}
    assert not any(b"hunter2" in note.read_bytes() for note in notes)
    notes[0].write_text("{")
    os.mkfifo(notes[0].with_name("pipe.json"))
    assert list(workloads(one_gpu)) == ["mine"]


def test_learning_can_be_turned_off_for_all_or_for_one_model(one_gpu):
    def learns(**env):
        one_gpu.run("llama-server", *LINE, "--tpyo", code=1, env=env)
        return bool(workloads(one_gpu))

    assert not learns(CI="true") and not learns(GFXUP_NO_LEARNING="1")
    (one_gpu.store / "config.toml").write_text("learn = false")
    assert not learns()
    (one_gpu.store / "config.toml").unlink()
    assert learns()
    one_gpu.json("workload", "remove", "mine")
    assert not learns()


def test_a_deleted_model_is_dropped_and_one_whose_disk_is_away_is_not(one_gpu, mount):
    disk = one_gpu.root / "disk"
    mount(disk, "size=8m")
    shutil.copy(one_gpu.home / "mine.gguf", disk / "other.gguf")
    for model in ("mine.gguf", disk / "other.gguf"):
        launch(one_gpu, "llama-server", "-m", model, *LINE[2:])
    (one_gpu.home / "mine.gguf").unlink()
    # A namespace of its own has the disk unmounted.
    away = ("unshare", "-m", "sh", "-c", f'umount {disk} && exec "$@"', "sh", one_gpu.binary)
    one_gpu.release(10060, rocm())
    assert "other.gguf` is not there" in one_gpu.run(*away, "update").err
    assert list(workloads(one_gpu)) == ["other"]


def test_the_owners_own_check_gates_an_update(one_gpu):
    ask = 'curl -fsS -H "Authorization: Bearer $GFXUP_API_KEY" "$GFXUP_URL/slots"'
    one_gpu.json("workload", "add", "chat", "--check", one_gpu.tool("no", "exit 1"), "--", *LINE, code=1)
    one_gpu.json("workload", "add", "chat", "--check", one_gpu.tool("mine", ask), "--", *LINE)
    one_gpu.release_changed(10060, rocm(), adding("--no-slots"))
    assert update(one_gpu) == (10050, ["check-failed"])


@pytest.mark.skipif(os.geteuid() != 0, reason="it takes root")
def test_root_runs_a_line_as_the_owner_of_its_note(one_gpu):
    (one_gpu.store / "gfxup-notes").mkdir()
    (one_gpu.store / "gfxup-notes").chmod(0o1777)
    (one_gpu.home / "who").touch()
    (one_gpu.home / "who").chmod(0o666)
    one_gpu.user = NOBODY
    launch(one_gpu, "llama-server", *LINE)
    one_gpu.user = None
    one_gpu.release_changed(10060, rocm(), on_model('id -u >>"$HOME/who"'))
    assert update(one_gpu, env={"HOME": str(one_gpu.root / "tmp")}) == (10060, [])
    assert set((one_gpu.home / "who").read_text().split()) == {str(NOBODY)}


@pytest.mark.skipif(not rig_systemd.is_possible(), reason="it takes root and a control group")
def test_what_a_services_user_notes_in_their_cache_runs_as_that_user(one_gpu):
    world = one_gpu
    (world.home / ".cache").mkdir()
    (world.home / "who").touch()
    for name in (".cache", "who"):
        os.chown(world.home / name, NOBODY, NOBODY)
    world.user = NOBODY
    launch(world, "llama-server", *LINE)
    world.user = None
    assert not workloads(world)
    world.release_changed(10060, rocm(), on_model('id -u >>"$HOME/who"'))
    # The unit's process shows gfxup where the user's cache is.
    with world.spawn("sleep", "infinity") as process, rig_systemd.mock_unit(world, process.pid, "User=nobody"):
        assert update(world, "--service", "llama") == (10060, [])
    assert set((world.home / "who").read_text().split()) == {str(NOBODY)}


def test_a_running_server_that_could_note_its_line_nowhere_is_guarded(one_gpu):
    (one_gpu.store / "gfxup-notes").touch()
    with one_gpu.launch("llama-server", *LINE, "--api-key", "my-key", env={"XDG_CACHE_HOME": "/dev/null"}) as server:
        (one_gpu.store / "gfxup-notes").unlink()
        assert not workloads(one_gpu) and b"my-key" not in Path(f"/proc/{server.process.pid}/environ").read_bytes()
        one_gpu.release(10060, rocm(WRONG))
        assert update(one_gpu) == (10050, ["garbage-output"])


def test_a_moved_default_only_warns_for_a_line_that_was_typed_into_a_shell(one_gpu):
    with one_gpu.spawn("llama-server", *LINE, "--host", one_gpu.root / "own.sock") as server:
        wait_for((one_gpu.root / "own.sock").exists)
        server.kill()
    one_gpu.release_changed(10060, rocm(), '[ "$1" != --help ] || { "${0%/*}/real" --help | sed s/8080/9931/; exit; }')
    done = one_gpu.run("gfxup", "update")
    assert "b10060" in done.out and "from 8080 to 9931" in done.err


def test_llama_serve_and_a_routers_presets_get_the_guards(world):
    world.become("rx7900xtx-arch")
    folder = Bundle("gfx110X").copy(world.root / "build")
    (folder / "llama").write_text('#!/bin/sh\necho "$@"\n')
    (folder / "llama").chmod(0o755)
    world.json("install", "--from", folder)
    flags = ("-m", world.model, "-fa", "off", "-ctv", "q8_0")
    warned = world.run("llama-server", *flags, "--tpyo", code=1).err.splitlines()[0]
    assert warned.startswith("gfxup") and warned in world.run("llama", "serve", *flags).err
    (world.home / "presets.ini").write_text(f"[fast]\nmodel = {world.model}\nfa = off\nctv = q8_0\n")
    assert "the preset `fast`" in world.run("llama", "serve", "--models-preset", "presets.ini").err


def test_a_router_whose_folder_is_empty_tonight_vouches_for_nothing(one_gpu):
    (one_gpu.home / "models").mkdir()
    model = (one_gpu.home / "mine.gguf").rename(one_gpu.home / "models/mine.gguf")
    launch(one_gpu, "llama-server", "--models-dir", "models", *LINE[2:])
    update(one_gpu)
    assert workloads(one_gpu)["mine"]["router"] == "router"
    model.rename(one_gpu.root / "away")
    one_gpu.release(10060, rocm())
    left = [event for event in one_gpu.json("update")["events"] if event["event"] == "left-behind"]
    assert [(event["workload"], event["cause"]) for event in left] == [("router", "missing-model")]
