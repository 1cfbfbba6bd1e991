"""A candidate is blamed for what the reference does better in the same run, and for nothing else."""

import os
import shutil

import pytest

from helpers import LINE, WRONG, adding, build_number, causes, events, on_model, rocm, update, workloads
from rig import models
from rig.stand_ins import stand_in

# Counts the starts on the owner's model, in `$n`.
COUNT = 'echo >>"$HOME/starts"; n=$(wc -l <"$HOME/starts")'
NO_MEMORY_FOR_CPU = "MemTotal: 8000000 kB\nMemAvailable: 100000 kB\n"


def add(world, *flags, code=0):
    return world.json("workload", "add", "chat", "--", *LINE, *flags, code=code)


@pytest.fixture
def guarded(one_gpu):
    add(one_gpu)
    return one_gpu


@pytest.mark.parametrize("size", [*(pytest.param(size, marks=pytest.mark.slow) for size in (4, 8)), 16])
def test_a_kernel_that_is_wrong_for_one_batch_size_is_held_back(guarded, size):
    guarded.release(10060, rocm(f"{WRONG}x{size}-{size}"))
    (held,) = guarded.json("update")["rejected"]
    # The line's micro-batch of 32 ends a batch of 48 with one of 16.
    assert {evidence["batch_size"] % 32 for evidence in held["evidence"] if evidence.get("batch_size")} == {size}


def test_other_answers_are_held_back_even_if_they_come_only_once(guarded):
    every_third = f'{COUNT}; [ $((n % 3)) != 1 ] || set -- "$@" --rope-freq-base 3'
    guarded.release_changed(10060, rocm(), on_model(every_third))
    assert [update(guarded) for _ in "12"] == [(10050, ["garbage-output"])] * 2


def test_a_sound_candidate_is_started_once(guarded):
    guarded.release_changed(10060, rocm(), on_model(COUNT))
    assert update(guarded) == (10060, []) and (guarded.home / "starts").read_text() == "\n"


@pytest.mark.parametrize(("crashes", "ending"), [("1", (10060, [])), ("[14]", (10050, ["inference-crash"]))])
def test_one_crash_is_undecided_and_one_more_on_another_night_is_a_hold(guarded, crashes, ending):
    guarded.release_changed(10060, rocm(), on_model(f"{COUNT}; case $n in {crashes}) kill -SEGV $$ ;; esac"))
    answer = guarded.json("update", "--accept", "untried", code=3)
    assert (build_number(answer), answer["error"]["cause"]) == (10050, "inference-crash")
    assert update(guarded) == ending


def test_a_baseline_from_a_busy_night_excuses_no_slow_build(one_gpu):
    with one_gpu.bad_night("slow-300"):
        add(one_gpu)
    one_gpu.release(10060, rocm("slow-250"))
    assert update(one_gpu) == (10050, ["slower"])


def test_a_lucky_timing_of_the_reference_holds_nothing_back(one_gpu):
    with one_gpu.bad_night("slow-70"):
        add(one_gpu)
    one_gpu.release(10060, rocm())
    assert update(one_gpu) == (10060, [])


def test_a_reference_far_below_its_usual_speed_leaves_the_night_undecided(guarded):
    guarded.release(10060, rocm())
    with guarded.bad_night("slow-300"):
        answer = guarded.json("update", code=3)
    assert (answer["error"]["cause"], causes(answer)) == ("slower", [])
    assert update(guarded) == (10060, [])


def test_the_speeds_that_are_reported_are_those_that_were_measured(guarded):
    before = workloads(guarded)["chat"]["speeds"]["generation"]
    guarded.release(10060, rocm("slow-25"))
    (passed,) = [event for event in guarded.json("update")["events"] if event["event"] == "passed"]
    (timing,) = [evidence for evidence in passed["evidence"] if evidence["metric"] == "generation"]
    assert timing["baseline"] == pytest.approx(before, rel=0.01)
    assert timing["now"] == workloads(guarded)["chat"]["speeds"]["generation"] > 3 * before


def test_wrong_answers_on_a_shared_gpu_are_not_waived_as_untried(guarded):
    guarded.fill_gpus(0.1)
    guarded.release(10060, rocm(WRONG))
    assert update(guarded, "--accept", "untried") == (10050, ["garbage-output"])


def test_a_context_that_a_browser_has_cut_loses_no_night(one_gpu):
    # The simulated GPU is too large for `--fit` to cut this model's context, so a script does what it would.
    fit = on_model('[ ! -e "$GFXUP_SYSROOT/run/gpu-share" ] || set -- "$@" -c 1024')
    one_gpu.release_changed(10051, rocm(), fit)
    one_gpu.json("update")
    add(one_gpu, "-c", 2048)
    one_gpu.fill_gpus(0.03)
    one_gpu.release_changed(10060, rocm(), fit)
    assert update(one_gpu) == (10060, [])


def touch(world):
    os.utime(world.home / "mine.gguf")


def roll_back(world):
    world.release(10060, rocm())
    world.json("update")
    world.json("rollback")


def add_with_typo(world):
    add(world, "--tpyo", code=1)


@pytest.mark.parametrize("mishap", [touch, roll_back, add_with_typo])
def test_the_known_answers_outlast_everyday_events(guarded, mishap):
    mishap(guarded)
    assert workloads(guarded)["chat"]["state"] == "proven"
    # From here on every build is wrong and no CPU can say so. Only the known answers show it.
    (guarded.sysroot / "proc/meminfo").write_text(NO_MEMORY_FOR_CPU)
    guarded.release(10069, rocm())
    with guarded.bad_night(WRONG):
        answer = guarded.json("update", code=3)
    assert (build_number(answer), answer["error"]["cause"]) == (10050, "output-changed")


def test_depth_is_still_judged_after_less_context_was_accepted(one_gpu):
    add(one_gpu, "-c", 4096, "-ub", 512)
    smaller = on_model('case "$*" in *4096*) set -- "$@" -c 3072 ;; esac')
    one_gpu.release_changed(10060, rocm(), smaller)
    assert update(one_gpu, "--accept", "needs-more-memory") == (10060, [])
    one_gpu.release_changed(10069, rocm("wrong:context=1536"), smaller)
    assert update(one_gpu) == (10060, ["output-changed"])


def test_a_template_that_drops_the_users_message_is_held_back(guarded):
    (guarded.home / "drops.jinja").write_text(
        "{% for message in messages if message.role != 'user' %}{{ message.content }}\n{% endfor %}assistant:"
    )
    guarded.release_changed(10060, rocm(), adding('--chat-template-file "$HOME/drops.jinja"'))
    (held,) = guarded.json("update")["rejected"]
    assert held["cause"] == "missing-feature" and "the user's message" in held["detail"]


def test_a_build_that_drops_the_tools_of_a_template_that_knows_them_is_held_back(one_gpu):
    messages = "{% for message in messages %}{{ message.content }}\n{% endfor %}assistant:"
    (one_gpu.home / "plain.jinja").write_text(messages)
    (one_gpu.home / "tools.jinja").write_text("{% if tools %}{{ tools | tojson }}{% endif %}" + messages)
    one_gpu.json("workload", "add", "chat", "--", *LINE, "--chat-template-file", "tools.jinja")
    one_gpu.release_changed(10060, rocm(), adding('--chat-template-file "$HOME/plain.jinja"'))
    (held,) = one_gpu.json("update")["rejected"]
    assert held["cause"] == "missing-feature" and "the tool" in held["detail"]


def test_a_replaced_model_that_the_active_build_gets_wrong_is_told_and_lets_the_fix_in(one_gpu):
    one_gpu.release(10051, rocm(WRONG))
    one_gpu.json("update")
    models.write_random(one_gpu.home / "mine.gguf", hidden=192)
    add(one_gpu)
    shutil.copyfile(models.random_model(), one_gpu.home / "mine.gguf")
    assert "failing" in events(one_gpu.json("update"))
    assert one_gpu.json("status", code=1)["concerns"][0]["cause"] == "garbage-output"
    one_gpu.release(10060, rocm())
    assert update(one_gpu) == (10060, []) and workloads(one_gpu)["chat"]["state"] == "proven"
    one_gpu.json("status")


def test_with_drafting_the_verification_steps_are_timed(one_gpu):
    add(one_gpu, "-md", "mine.gguf", "--grammar", "root ::= [a-z ]*")
    one_gpu.release(10060, rocm())
    one_gpu.release(10069, rocm("slow-200"))
    answer = one_gpu.json("update")
    metrics = {evidence["metric"] for evidence in answer["rejected"][0]["evidence"]}
    assert build_number(answer) == 10060 and "verification" in metrics and "generation" not in metrics


def test_a_trial_makes_no_context_checkpoints(one_gpu):
    shutil.copyfile(stand_in("hybrid"), one_gpu.home / "mine.gguf")
    one_gpu.release_changed(10060, rocm(), adding('--log-file "$HOME/trial-$$.log"'))
    one_gpu.json("update")
    add(one_gpu)
    logs = b"".join(log.read_bytes() for log in one_gpu.home.glob("trial-*.log"))
    assert b"prompt eval time" in logs and b"created context checkpoint" not in logs


def does_not_fit(world):
    (world.home / "too-big").touch()


def half_download(world):
    os.truncate(world.home / "mine.gguf", 100_000)


@pytest.mark.parametrize("mishap", [does_not_fit, half_download])
def test_one_try_of_a_model_that_never_ran_blocks_nothing(one_gpu, mishap):
    too_big = on_model('[ ! -e "$HOME/too-big" ] || { echo "cudaMalloc failed: out of memory" >&2; exit 1; }')
    one_gpu.release_changed(10051, rocm(), too_big)
    one_gpu.json("update")
    mishap(one_gpu)
    one_gpu.run("llama-server", *LINE, "--port", 0, code=1)
    assert workloads(one_gpu)["mine"]["state"] == "untried"
    one_gpu.release_changed(10060, rocm(), too_big)
    assert update(one_gpu) == (10060, [])


@pytest.mark.parametrize(("fault", "ends_on"), [("none", "b10060"), (WRONG, "b10050")])
def test_a_model_on_an_unplugged_disk_stays_on_its_old_build_until_it_has_passed(one_gpu, mount, fault, ends_on):
    def served_by():
        with one_gpu.launch("llama-server", *line) as server:
            return os.readlink(f"/proc/{server.process.pid}/exe").split("/builds/")[1][:6]

    disk = one_gpu.root / "disk"
    mount(disk, "size=8m")
    line = ("-m", shutil.copy(one_gpu.home / "mine.gguf", disk), *LINE[2:])
    assert served_by() == "b10050"
    one_gpu.json("update")
    # A namespace of its own has the disk unmounted.
    unplugged = ("unshare", "-m", "sh", "-c", f'umount {disk} && exec "$@"', "sh", one_gpu.binary)
    one_gpu.release(10060, rocm(fault))
    assert "b10060" in one_gpu.run(*unplugged, "update").out
    one_gpu.json("prune", "--keep", 1)
    assert served_by() == "b10050"
    one_gpu.json("update")
    assert served_by() == ends_on
