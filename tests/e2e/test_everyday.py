"""From no model to a chat in one command, and the changes that an owner makes afterwards."""

import json
import shutil
import urllib.request

import pytest

from helpers import LINE, WRONG, build_number, concerns, on_model, rocm, update, workloads
from rig import models
from rig.bundles import Bundle
from rig.hub import TOKEN, Repository
from rig.world import DIRECT

FLAGS = LINE[2:]
RENAMED = (b"--swa-full\0", b"--swa-most\0")


def add_from_hub(chat, name="org/tiny", **options):
    return chat.world.json("service", "add", "chat", "--now", "--", "-hf", name, *FLAGS, "--port", chat.port, **options)


def served_file(chat):
    return chat.get("props")["model_path"]


def line(world):
    return " ".join(workloads(world)["chat"]["args"])


def test_two_commands_lead_from_an_empty_home_to_an_openai_client(systemd, hub):
    world = systemd.world
    for entry in (world.store, world.home / "mine.gguf"):
        shutil.rmtree(entry) if entry.is_dir() else entry.unlink()
    world.run("gfxup", "install")
    # The random model would not end a reply by itself, nor keep to whole characters.
    said = world.run(
        "gfxup", "service", "add", "chat", "--", "-hf", "org/tiny", "-n", 8, "--grammar", "root ::= [a-z]*"
    )
    base_url = said.out.split("base URL ")[1].split(",")[0]
    request = {"model": "org/tiny", "messages": [{"role": "user", "content": "Hello"}]}
    with DIRECT.open(urllib.request.Request(f"{base_url}/chat/completions", json.dumps(request).encode())) as reply:
        assert json.load(reply)["choices"][0]["message"]["content"]
    (curl,) = [row for row in said.out.splitlines() if "curl" in row]
    assert "choices" in world.run("sh", "-c", curl).out
    assert list(world.home.glob(".cache/huggingface/hub/models--org--tiny/snapshots/*/tiny-Q4_K_M.gguf"))


def test_a_service_stays_on_the_files_that_were_tried_until_it_is_added_again(chat, hub):
    world, repository = chat.world, hub.repositories["org/tiny"]
    add_from_hub(chat)
    first, answer = served_file(chat), chat.answer()
    models.write_random(world.root / "new.gguf", hidden=192)
    repository.files = dict.fromkeys(repository.files, (world.root / "new.gguf").read_bytes())
    # Another quantisation of the new upload moves the cache's `refs/main`.
    with world.launch("llama-server", "-hf", "org/tiny:Q8_0", *FLAGS, env={"GFXUP_NO_LEARNING": "1"}):
        pass
    hub.requests.clear()
    world.release(10060, rocm())
    assert update(world, "--now") == (10060, [])
    world.json("service", "set", "chat", "--now", "--", "-c", 256)
    assert (served_file(chat), chat.answer(), hub.requests) == (first, answer, [])
    add_from_hub(chat)
    assert repository.commit in served_file(chat) and len(list(world.store.glob("gfxup-models/*/*"))) == 1

    for blob in world.home.glob(".cache/huggingface/hub/*/blobs/*"):
        blob.unlink()
    assert concerns(world) == ["missing-model"]
    world.json("service", "remove", "chat")
    assert not (world.store / "gfxup-models").exists()


def test_each_reason_for_a_failed_download_is_named_and_a_broken_one_resumes(chat, hub):
    def said(name, code):
        return add_from_hub(chat, name, code=code)["error"]["message"]

    files = hub.repositories["org/tiny"].files
    hub.repositories |= {
        "org/gated": Repository(files, is_gated=True),
        "org/huge": Repository(files, claimed_size=1 << 50),
    }
    assert "no repository `org/tpyo`" in said("org/tpyo", 2)
    assert "it has tiny-Q8_0.gguf, tiny-Q4_K_M.gguf" in said("org/tiny:Q2_K", 2)
    assert "is gated" in said("org/gated", 3)
    assert "free" in said("org/huge", 3) and hub.bytes_sent == 0

    hub.breaks_at = 100_000
    assert "could not download" in add_from_hub(chat, "org/gated", env={"HF_TOKEN": TOKEN}, code=3)["error"]["message"]
    hub.breaks_at = None
    add_from_hub(chat, "org/gated", env={"HF_TOKEN": TOKEN})
    assert hub.bytes_sent == len(files["tiny-Q4_K_M.gguf"])
    assert TOKEN not in (chat.systemd.folder / "chat.service.env").read_text()


def test_a_release_that_loses_tls_is_held_back_only_for_a_line_that_downloads(chat, hub):
    world = chat.world
    add_from_hub(chat)
    # The script holds the text that only a build without TLS has, and prints it as such a build would.
    refusal = 'case "$*" in *-hff*) echo "error: HTTPS is not supported." >&2; exit 1 ;; esac'
    world.release_changed(10060, rocm(), refusal)
    assert update(world, "--now") == (10050, ["missing-feature"])
    world.json("service", "set", "chat", "--now", "--", "-m", "mine.gguf")
    assert update(world, "--now") == (10060, []) and list(workloads(world)) == ["chat"]
    assert "without TLS" in add_from_hub(chat, "org/tiny:Q8_0", code=3)["error"]["message"]


def test_set_changes_only_what_it_is_given_and_keeps_the_old_line_if_the_new_one_fails(chat):
    world, chat.key = chat.world, "secret"
    chat.add("--api-key", "secret", "--swa-full")
    (world.home / "elsewhere").mkdir()
    shutil.copy(world.home / "mine.gguf", world.home / "elsewhere/other.gguf")
    flags = ("--unset=--swa-full", "--", "--ctx-size", 256, "-m", "other.gguf")
    world.json("service", "set", "chat", "--now", *flags, cwd=world.home / "elsewhere")
    changed = f"-ub 32 -t 1 --port {chat.port} --ctx-size 256 -m {world.home}/elsewhere/other.gguf"
    assert (line(world), list(workloads(world))) == (changed, ["chat"])
    for failing in (("--tpyo",), ("--host", world.home / "absent/a.sock")):
        world.json("service", "set", "chat", "--now", "--", *failing, code=1)
        assert (line(world), list(workloads(world)), chat.answer()) == (changed, ["chat"], chat.expected)
    first = chat.systemd.show("chat", "InvocationID")
    world.json("service", "set", "chat", "--max-slowdown", 40)
    assert (workloads(world)["chat"]["max_slowdown"], chat.systemd.show("chat", "InvocationID")) == (40, first)
    chat.key = "none"
    assert chat.answer() is None


def test_a_stopped_service_is_no_problem_and_start_waits_for_its_answer(chat):
    world = chat.world
    chat.add()
    assert [world.json("service", "stop")["changed"] for _ in "12"] == [True, False]
    world.json("service", "set", "chat", "--", "-c", 256)
    assert world.json("status")["services"][0]["state"] == "stopped"
    assert world.json("service", "start", "chat")["url"] and chat.answer() == chat.expected
    # The rig's manager has no journal.
    world.tool("journalctl", 'echo "$@"')
    assert (
        world.run("gfxup", "service", "logs", "-fn", 5).out
        == "--user-unit chat.service --no-pager --lines 5 --follow\n"
    )
    assert "chat.service" in world.run("gfxup", "self", "uninstall", "--yes").out


def test_a_flag_that_a_release_renames_takes_one_command(chat):
    world = chat.world
    chat.add("--swa-full")
    world.release_changed(10060, rocm(), swap=RENAMED)
    assert update(world, "--now") == (10050, ["unknown-flag"])
    said = world.run("gfxup", "service", "set", "chat", "--now", "--unset=--swa-full", "--", "--swa-most")
    assert "updated llama.cpp b10050" in said.out and (chat.build(), chat.answer()) == ([10060], chat.expected)
    assert [one["state"] for one in workloads(world).values()] == ["proven"]


def test_a_model_that_needs_a_release_which_another_workload_holds_back_gets_a_profile(chat):
    world = chat.world
    refusal = (
        """case "$*" in *new.gguf*) echo "error loading model: unknown model architecture: 'x'" >&2; exit 1 ;; esac"""
    )
    world.release_changed(10051, rocm(), refusal)
    world.json("update")
    world.json("workload", "add", "old", "--", *LINE)
    models.write_random(world.home / "new.gguf", hidden=192)
    world.release(10060, rocm(WRONG))
    answer = world.json("service", "add", "chat", "--", "-m", "new.gguf", *FLAGS, "--port", chat.port, code=1)
    assert "`old` holds back" in answer["error"]["message"]
    world.run("sh", "-c", answer["instructions"][0].split("`")[1])
    assert chat.answer() and chat.build() == [10060] and build_number(world.json("status")) == 10051


def test_no_timer_turns_the_nightly_update_off_and_own_files_promise_none(chat):
    world = chat.world
    chat.add()
    assert (
        "moves to the published"
        in world.run("gfxup", "install", "--now", "--from", rocm().copy(world.root / "own")).err
    )
    said = world.run("gfxup", "service", "add", "chat", "--no-timer", "--now", "--", *LINE, "--host", "0.0.0.0")
    assert "gets no updates" in said.out and "0.0.0.0" not in said.out
    assert not world.json("status")["timer"] and chat.systemd.show("gfxup-update.timer", "LoadState") == "not-found"


def test_a_failing_check_shows_the_end_of_its_output_and_stores_none_of_it(one_gpu):
    check = one_gpu.tool("mine", "seq 100; echo planted; exit 1")
    said = one_gpu.run("gfxup", "workload", "add", "chat", "--check", check, "--", *LINE, code=1).err
    assert "100\n  planted" in said and "  50\n" not in said
    assert not any(b"planted" in file.read_bytes() for file in one_gpu.store.glob("*.json*"))


@pytest.mark.parametrize("command", ["service add chat", "workload add chat"])
def test_forgotten_dashes_get_the_corrected_command(world, command):
    said = world.run("gfxup", *command.split(), "-hf", "org/tiny", code=2)
    assert f"gfxup {command} -- -hf org/tiny" in said.err and not said.out


def test_lock_verify_pin_and_releases_say_what_is_so(one_gpu):
    world = one_gpu
    world.json("workload", "add", "chat", "--", *LINE)
    world.release_changed(10060, rocm(), on_model("kill -SEGV $$"))
    assert "b10060" in world.run("gfxup", "lock", "--tag", "latest", "--backend", "rocm").out
    assert "no publisher has a release" in world.run("gfxup", "lock", "--tag", "b7", code=1).err
    world.json("update")
    assert "held back" in world.run("gfxup", "releases").out
    assert "is not used" in world.run("gfxup", "verify", Bundle("cpu").folder()).out
    world.release(10061, Bundle("vulkan"))
    (hint,) = world.json("pin", "b10061")["instructions"]
    assert "pin --off" in hint and world.json("history")["runs"][0]["command"] == "pin"
