"""`status` and `history` say what happened, and the notifier is told once."""

import json

from helpers import LINE, rocm, update

WEEK = 7 * 24 * 3600


def age_history(world, seconds):
    file = world.store / "gfxup-history.jsonl"
    runs = [json.loads(line) for line in file.read_text().splitlines()]
    for run in runs:
        run["time"] -= seconds
        for hold in run["held"]:
            hold["since"] -= seconds
    file.write_text("".join(json.dumps(run) + "\n" for run in runs) + '{"half a li')


def test_a_week_of_holds_needs_the_owner_who_is_told_once(one_gpu):
    world, told = one_gpu, one_gpu.home / "told"
    world.tool("tell", f"grep '\"event\"' >>{told}")
    (world.store / "config.toml").write_text('notify = ["tell"]')
    world.release(10060, rocm("crash-at-start"))
    update(world)
    assert world.json("status")["held"][0]["cause"] == "startup-crash" and not told.exists()
    age_history(world, WEEK)
    for _ in "12":
        update(world)
        assert world.json("status", code=1)["error"]["cause"] == "behind"
    assert "behind" in [finding["cause"] for finding in world.json("doctor")["findings"]]
    world.release(10069, rocm())
    update(world)
    assert world.json("status")["held"] == []
    assert [line.split('"')[3] for line in told.read_text().splitlines()] == ["needs-owner", "switched"]
    assert [run["command"] for run in world.json("history")["runs"]] == ["update"] * 4 + ["install"]


def test_a_failing_line_needs_the_owner_only_if_it_was_typed(one_gpu):
    one_gpu.run("llama-server", *LINE, "--tpyo", code=1)
    update(one_gpu)
    assert one_gpu.json("status")["workloads"][0]["state"] == "failing"
    one_gpu.json("workload", "add", "chat", "--", *LINE, "--tpyo2", code=1)
    assert one_gpu.json("status", code=1)["error"]["cause"] == "unknown-flag"


def test_the_history_is_bounded(one_gpu):
    file = one_gpu.store / "gfxup-history.jsonl"
    file.write_text(file.read_text() * 20_000)
    update(one_gpu)
    assert file.stat().st_size < 2 << 20 and one_gpu.json("history")["runs"][0]["command"] == "update"
