"""`tune` finds the fastest build and settings that give the same answers."""

import shutil
import signal
import subprocess

import pytest

from helpers import LINE, WRONG, adding, leftovers, on_model, rocm, update, workloads
from rig.bundles import Bundle
from rig.stand_ins import stand_in
from rig.world import wait_for

FORK = "someone/llama.cpp"
# With the whole prompt in one micro-batch, no setting is left that could gain anything.
TUNED = ("-ub", 2048, "-fa", "on")
# Each setting takes `tune` seconds. It tries no micro-batch above the batch, and no variable that the line has.
TUNED_IN_ONE_BATCH = ("-b", 512, "-ub", 512, "-fa", "on")
WITH_ROCM_VARIABLE = ("ROCBLAS_USE_HIPBLASLT=0", "llama-server")
WITH_VULKAN_VARIABLE = ("RADV_PERFTEST=nogttspill", "llama-server")


def vulkan(fault):
    return Bundle("vulkan", fault, tools=("llama-server",))


def publish_fork(world, tag, bundle):
    world.publishers.publish(FORK, tag, {"llama-ubuntu-rocm-multiarch-x64.tar.gz": bundle.archive(top=tag)})
    (world.store / "config.toml").write_text(f'[[publisher]]\nname = "fork"\nrepo = "{FORK}"\n')


def test_apply_takes_a_faster_backend_and_micro_batch_and_the_next_update_keeps_them(chat):
    world = chat.world
    chat.add(before=WITH_VULKAN_VARIABLE)
    world.release(10051, rocm(), vulkan("slow-60"))
    answer = world.json("tune", "--apply", "--now")
    assert (answer["best"]["build"]["backend"], answer["best"]["args"], answer["changed"]) == (
        "vulkan",
        ["-ub", "2048"],
        True,
    )
    assert answer["best"]["speedup"] > 1.7 and chat.answer() == chat.expected and not workloads(world)

    world.release(10060, rocm(), vulkan("slow-60"))
    world.json("update", "--all", "--now")
    (service,) = world.json("status")["services"]
    (workload,) = world.json("workload", "list", "--profile", "chat")["workloads"]
    assert service["builds"][0].startswith("b10060") and "-vulkan-" in service["builds"][0]
    assert (workload["args"][-2:], workload["state"]) == (["-ub", "2048"], "proven")


def test_a_faster_fork_is_found_and_the_printed_command_applies_it(chat):
    world = chat.world
    chat.add(*TUNED_IN_ONE_BATCH, before=WITH_ROCM_VARIABLE)
    publish_fork(world, "v1", rocm("slow-70"))
    before = world.json("list")["builds"]
    done = world.run("gfxup", "tune", "chat", "--now")
    assert "this downloads" in done.err and "the service is down" in done.err
    assert [row.split("|")[1].split()[-1] for row in done.out.splitlines() if "**best**" in row] == ["fork"]
    assert world.json("list")["builds"] == before and not leftovers(world) and chat.build() == [10050]
    world.run("sh", "-c", done.out.splitlines()[-1].replace("set chat", "set chat --now"))
    assert world.json("status")["services"][0]["builds"][0].startswith("v1-") and chat.answer() == chat.expected


def test_a_contender_that_is_wrong_crashes_or_costs_context_is_a_row_with_its_reason(one_gpu):
    world = one_gpu
    costs = 'case "$*" in *"-ub 2048"*) set -- "$@" -c 256 ;; *"-ub 1024"*) kill -SEGV $$ ;; esac'
    world.release_changed(10051, rocm(), on_model(costs))
    world.json("update")
    world.json("workload", "add", "chat", "--", *WITH_ROCM_VARIABLE, *LINE)
    world.release_changed(10052, vulkan("slow-50"), adding("--rope-freq-base 3"))
    publish_fork(world, "v1", rocm(WRONG))
    answer = world.json("tune")
    assert [row["cause"] for row in answer["results"][1:3]] == ["output-changed"] * 2
    found = {" ".join(row["args"]): row["cause"] for row in answer["results"]}
    assert (found["-ub 2048"], found["-ub 1024"]) == ("needs-more-memory", "inference-crash")
    assert (answer["best"]["args"], answer["changed"], workloads(world)["chat"]["args"]) == (
        ["-ub", "512"],
        False,
        list(LINE),
    )
    world.json("tune", "--apply", code=2)


def test_drafting_is_tried_on_a_model_that_has_the_layers(one_gpu):
    shutil.copyfile(stand_in("hybrid"), one_gpu.home / "mine.gguf")
    line = (*WITH_ROCM_VARIABLE, *LINE, *TUNED_IN_ONE_BATCH, "-c", 256, "--grammar", "root ::= [a-z ]*")
    one_gpu.json("workload", "add", "chat", "--", *line)
    drafting = one_gpu.json("tune", "--job", "64,32")["results"][1]
    # The random model's drafts are hardly ever accepted.
    assert (drafting["args"], drafting["cause"]) == (["--spec-type", "draft-mtp"], "slower")


def test_the_service_comes_back_when_tune_is_killed(chat):
    chat.add()
    process = chat.world.spawn("gfxup", "-q", "tune", "--now")
    wait_for(lambda: chat.systemd.show("chat", "ActiveState") == "inactive")
    process.send_signal(signal.SIGKILL)
    assert process.wait() == -signal.SIGKILL
    wait_for(chat.answer, 30)


@pytest.mark.slow
def test_ten_runs_with_equally_fast_contenders_on_a_loaded_machine_change_nothing(chat):
    world = chat.world
    world.use_real_clock()
    # Most of each token's time is a fixed wait, so that the settings make no difference either.
    world.release(10051, rocm("sleep-1000"), vulkan("sleep-1000"))
    assert update(world, "--accept", "slower") == (10051, [])
    chat.add(*TUNED)
    with subprocess.Popen(["sh", "-c", "while :; do :; done"]) as load:
        try:
            changes = [world.json("tune", "--apply", "--now", "--job", "256,64")["changed"] for _ in range(10)]
        finally:
            load.kill()
    assert changes == [False] * 10
