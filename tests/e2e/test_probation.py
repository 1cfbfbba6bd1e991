"""Probation ends in a comparison: a build is held back only if an earlier one does better in service."""

import contextlib
import glob
import random
import shutil
import time
from pathlib import Path

import pytest

from helpers import LINE, WRONG, adding, build_number, events, held, rocm, update
from rig.world import wait_for
from serving import IN_SERVICE

slow = pytest.mark.slow


def switch(chat, build, script=":", *flags):
    chat.world.release_changed(build, rocm(), script)
    assert update(chat.world, "--now", *flags) == (build, [])


def crash_three_times(chat):
    for _ in range(3):
        chat.crash()


@contextlib.contextmanager
def without(path):
    away = path.rename(path.with_name("away"))
    yield
    away.rename(path)


@pytest.mark.parametrize("restart", ["always", pytest.param("no", marks=slow)])
def test_the_third_crash_sends_a_build_back_and_rollback_does_not_return_to_it(chat, restart):
    chat.write(f"Restart={restart}\n")
    wait_for(chat.answer)
    before = chat.systemd.ctl("cat", "chat")
    chat.world.json("service", "add", "chat", "--now", "--no-timer")
    switch(chat, 10060)
    assert chat.world.json("prune", "--keep", 1)["removed"] == []
    crash_three_times(chat)
    chat.settles_on(10050)
    wait_for(lambda: "switch-undone" in events(chat.world.json("history")["runs"][0]))
    assert chat.systemd.ctl("cat", "chat") == before and held(chat.world) == ["service-failed"]
    assert chat.world.json("rollback", "--now", code=1)["error"]["cause"] == "no-candidate"


def test_it_goes_back_past_a_build_that_fails_too_to_one_whose_answers_were_accepted(chat):
    world = chat.world
    world.json("workload", "add", "chat", "--", *LINE)
    other_answers = adding("--rope-freq-base 3")
    switch(chat, 10051, other_answers, "--accept", "output-changed")
    chat.add()
    switch(chat, 10052, f'{other_answers}\n{IN_SERVICE} [ ! -e "$HOME/broken" ] || exit 1')
    world.json("prune", "--keep", 1)
    (world.home / "broken").touch()
    world.release_changed(10053, rocm(), f"{other_answers}\n{IN_SERVICE} exit 1")
    assert update(world, "--now") == (10051, ["service-failed"] * 2) and chat.answer() == chat.expected


@slow
def test_if_the_old_build_crashes_as_often_the_new_one_returns_and_nothing_is_held(chat):
    chat.adopt("Restart=always\n")
    switch(chat, 10060)
    crash_three_times(chat)
    chat.settles_on(10050)
    crash_three_times(chat)
    chat.settles_on(10060)
    wait_for(lambda: not held(chat.world))


def test_clean_restarts_are_no_crashes(chat):
    chat.adopt("Restart=always\n")
    switch(chat, 10060)
    for stop in [lambda: chat.signal("TERM")] * 3 + [lambda: chat.systemd.ctl("restart", "chat")]:
        chat.wait_until_watched()
        before = chat.systemd.show("chat", "MainPID")
        stop()
        wait_for(lambda before=before: chat.systemd.show("chat", "MainPID") != before)
    chat.wait_until_watched()
    assert chat.build() == [10060] and not held(chat.world)


@pytest.mark.parametrize("late", ["sysroot/dev/kfd", pytest.param("home/mine.gguf", marks=slow)])
def test_a_gpu_or_a_disk_that_is_late_holds_nothing_back(chat, late):
    chat.adopt("Restart=on-failure\n")
    switch(chat, 10060)
    with without(chat.world.root / late):
        chat.systemd.ctl("restart", "chat", "gfxup-watch")
        wait_for(lambda: chat.systemd.show("chat", "ActiveState") == "failed")
        time.sleep(3)
    chat.settles_on(10060)
    assert not held(chat.world) and chat.systemd.ctl("is-enabled", "gfxup-watch") == "enabled"


def switch_a_router(chat):
    world = chat.world
    (world.home / "models").mkdir()
    shutil.copy(world.home / "mine.gguf", world.home / "models")
    world.json("service", "add", "chat", "--", "--models-dir", "models", *LINE[2:], "--port", chat.port)
    world.release(10060, rocm())
    assert update(world, "--now") == (10060, [])


@contextlib.contextmanager
def crashed_model(chat):
    """The router looks at a model only when its output ends. That is held open, so the crash is noticed afterwards."""
    wait_for(lambda: chat.answer(model="mine"))
    child = chat.world.run("pgrep", "-P", chat.systemd.show("chat", "MainPID")).out.strip()
    chat.wait_until_watched(child)
    with open(f"/proc/{child}/fd/1", "w"):
        chat.world.run("sh", "-c", f"kill -SEGV {child}")
        wait_for(lambda: not chat.is_watched(child) and not Path(f"/proc/{child}/cwd").exists())
        # The router can wait for the process only once its other threads have ended too.
        wait_for(lambda: len(glob.glob(f"/proc/{child}/task/*")) <= 1)
        yield
    wait_for(lambda: not Path(f"/proc/{child}").exists())


@slow
def test_a_router_that_overlooks_a_crash_has_hung(chat):
    switch_a_router(chat)
    with crashed_model(chat):
        wait_for(lambda: held(chat.world) == ["service-failed"], 300)
    assert chat.answer(model="mine") and chat.build() == [10050]


def test_a_routers_model_counts_as_a_server(chat):
    world = chat.world
    switch_a_router(chat)
    for _ in range(3):
        assert not held(world)
        with crashed_model(chat):
            pass
    wait_for(lambda: held(world) == ["service-failed"])
    assert chat.answer(model="mine") and chat.build() == [10050]


@slow
def test_a_hang_sends_a_build_back(chat):
    chat.add()
    switch(chat, 10060)
    chat.wait_until_watched()
    chat.signal("STOP")
    wait_for(lambda: build_number({"build": chat.world.active()}) == 10050, 200)
    chat.settles_on(10050)


@slow
def test_with_no_probation_a_hung_server_is_told_and_the_next_update_restarts_it(chat):
    chat.add()
    chat.signal("STOP")
    assert chat.world.json("status", code=1)["services"][0]["health"] == "hung"
    assert "confirmed" in events(chat.world.json("update")) and chat.answer() == chat.expected


@slow
def test_the_watcher_lets_a_server_fall_asleep_and_does_not_wake_it(chat):
    chat.add("--sleep-idle-seconds", 4)
    switch(chat, 10060)
    wait_for(lambda: chat.get("props")["is_sleeping"], 30)
    time.sleep(5)
    assert chat.get("props")["is_sleeping"]


RELEASES = {
    "sound": {"bundle": rocm()},
    "wrong": {"bundle": rocm(WRONG)},
    "dead": {"bundle": rocm("crash-at-start")},
    "in service": {"bundle": rocm(), "script": f"{IN_SERVICE} kill -SEGV $$"},
    "crashes later": {"bundle": rocm(), "script": ":"},
    "hangs later": {"bundle": rocm(), "script": "true"},
}
MISHAPS = ["late GPU", "stopped", "deleted model", "prune", "shell run", "killed"]


def night(chat, mishap, dice):
    """Runs the timer's own unit around a mishap, and checks what `status` says meanwhile."""
    world, systemd = chat.world, chat.systemd

    def run_timer():
        systemd.ctl("start", "--no-block", "gfxup-update.service")
        if mishap == "killed":
            # The first ten seconds only wait for an idle server.
            time.sleep(dice.choice([0.5, 11 + dice.random() * 6]))
            systemd.ctl("kill", "--signal=KILL", "gfxup-update.service", code=None)
        wait_for(lambda: chat.is_at_rest() and chat.is_at_rest(), 300)

    if mishap == "late GPU":
        with without(world.sysroot / "dev/kfd"):
            systemd.ctl("restart", "chat")
            time.sleep(7)
        wait_for(lambda: chat.is_at_rest() and chat.answer())
    elif mishap == "prune":
        world.json("prune", "--keep", 1)
    elif mishap == "shell run":
        with world.launch("llama-server", *LINE, "-ngl", 0):
            pass
    elif mishap == "deleted model":
        with without(world.home / "mine.gguf"):
            run_timer()
            assert chat.answer() == chat.expected and world.json("status", code=1)["error"]["cause"] == "missing-model"
        return
    elif mishap == "stopped":
        systemd.ctl("stop", "chat")
        run_timer()
        assert world.json("status")["services"][0]["state"] == "stopped"
        systemd.ctl("start", "chat")
        return
    run_timer()


@slow
def test_thirty_nights_by_the_timers_own_unit(chat):
    world, dice = chat.world, random.Random(24)
    chat.add()
    faulty = [kind for kind in RELEASES if kind != "sound"]
    kinds = dice.sample([*faulty, *faulty, *["sound"] * 10, *[None] * 9], 29)
    mishaps = dice.sample([*MISHAPS * 3, *[None] * 11], 29)
    published = {10050: "sound"}

    def active():
        return published[build_number({"build": world.active()})]

    for build, kind, mishap in zip(range(10051, 10081), [*kinds, "sound"], [*mishaps, None], strict=True):
        if kind:
            world.release_changed(build, **RELEASES[kind])
            published[build] = kind
        night(chat, mishap, dice)
        if active() == "crashes later":
            crash_three_times(chat)
        elif active() == "hangs later":
            chat.wait_until_watched()
            chat.signal("STOP")
        wait_for(lambda: active() == "sound" and chat.is_at_rest() and chat.answer(), 300)
        status = world.json("status")
        assert chat.answer() == chat.expected and chat.build() == [build_number(status)], (build, kind, mishap)
    runs = world.json("history", "--limit", 100)["runs"]
    assert chat.build() == [10080], world.run("gfxup", "history", "--limit", 5).out
    told = [event for run in runs for event in run["events"]]
    causes = {event["rejection"]["cause"] for event in told if event["event"] == "not-taken"}
    assert {"garbage-output", "startup-crash", "service-failed"} <= causes
