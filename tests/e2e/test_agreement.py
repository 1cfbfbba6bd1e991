"""The deep proof finds the faults that the probe never reaches, and no others."""

import json
import random
import re
import string

import gguf
import numpy
import pytest

from helpers import build_number, causes, check
from rig.bundles import Bundle
from rig.world import DIRECT

slow = pytest.mark.slow
SOUND = Bundle("gfx110X")


def faulty(fault):
    return Bundle("gfx110X", fault)


@pytest.fixture
def world(world):
    world.become("rx7900xtx-arch")
    world.prove_deeply()
    return world


def run_only(world, *cases):
    """A test of what follows from a flaw needs only the cases that its faults strike."""
    world.env["GFXUP_AGREEMENT_CASES"] = ",".join(cases)


def flaws(answer):
    return {flaw["case"]: flaw["workaround"] and " ".join(flaw["workaround"]) for flaw in answer["build"]["flaws"]}


def miniatures(world, *flags):
    """Copies of the files that a `verify` runs, by architecture."""
    copy = f'cp "$2" {world.root}/$(cksum <"$2" | tr -d " ").gguf'
    keep = f'case "$2" in *probe.gguf | */Q2_0* | */F8*) ;; *.gguf) {copy} ;; esac'
    answer = world.json("verify", SOUND.wrapped(world.root / "spy", keep), *flags)
    return answer, [gguf.GGUFReader(path) for path in world.root.glob("[0-9]*.gguf")]


@pytest.mark.parametrize(
    ("fault", "found"),
    [
        (
            "wrong:weights=Q5_K",
            dict.fromkeys(["dense", "dense-micro-batches", "dense-q8_0-cache", "hybrid", "dense-two-slots"]),
        ),
        ("wrong:quantised-cache", {"dense-q8_0-cache": "-ctk f16 -ctv f16"}),
        ("abort:op=MUL_MAT_ID", {"hybrid": None, "windowed": None}),
        ("wrong:op=GATED_DELTA_NET", {"hybrid": None}),
        ("wrong:two-slots", {"dense-two-slots": "-np 1"}),
        ("wrong:batch=512", {"dense": None}),
        # The tests below meet these three faults too.
        pytest.param("wrong:weights=MXFP4", {"windowed": None}, marks=slow),
        pytest.param("wrong:head=256", {"hybrid": "-fa off"}, marks=slow),
        pytest.param("abort:head=576", {"latent": "-fa off"}, marks=slow),
    ],
)
def test_each_kind_of_fault_is_a_flaw_with_its_workaround(world, fault, found):
    answer = world.json("verify", faulty(fault).folder())
    assert (flaws(answer), check(answer, "agreement")["status"]) == (found, "warning")


def test_install_takes_the_sound_release_before_a_flawed_one_and_update_stays_there(world):
    run_only(world, "hybrid", "latent")
    world.release(10050, SOUND)
    world.release(10069, faulty("wrong:head=256"), Bundle("vulkan"))
    answer = world.json("install")
    assert (build_number(answer), causes(answer), answer["build"]["flaws"]) == (10050, ["garbage-output"], [])
    assert answer["rejected"][0]["detail"].startswith("hybrid:") and not answer["degraded"]
    world.github.archive_bytes = 0
    again = world.json("install")
    assert (again["changed"], check(again, "agreement")["status"], world.github.archive_bytes) == (False, "skipped", 0)
    assert causes(world.json("update")) == ["new-flaw"]
    answer = world.json("update", "--accept", "new-flaw")
    assert (build_number(answer), answer["degraded"], answer["build"]["failure"]) == (10069, True, None)
    world.json("verify", "--require", "agreement", code=1)


def logits(world, model, *flags):
    prompt = "".join(random.Random(1).choices(string.ascii_letters, k=600))
    with world.serve("-m", model, "-c", 1024, "-ub", 128, *flags) as server:
        body = json.dumps({"prompt": prompt, "n_predict": 1, "n_probs": 259, "grammar": 'root ::= "a"'}).encode()
        with DIRECT.open(f"http://127.0.0.1:{server.port}/completion", body) as response:
            rows = json.load(response)["completion_probabilities"][0]["top_logprobs"]
    return numpy.array([row["logprob"] for row in sorted(rows, key=lambda row: row["id"])]), server.log


def test_with_only_a_flawed_build_the_printed_workaround_works(world):
    model = next(file for file in miniatures(world)[1] if file.fields["general.architecture"].contents() == "qwen3")
    world.release(10069, faulty("wrong:earlier-batch"))
    answer = world.json("install")
    workaround = flaws(answer)["dense-q8_0-cache"]
    assert answer["degraded"] and f"add `{workaround}`" in world.run("gfxup", "install").out
    right, _ = logits(world, model.data.filename, "--device", "none")
    wrong, warned = logits(world, model.data.filename)
    mended, _ = logits(world, model.data.filename, *workaround.split())
    assert numpy.std(mended - right) < 0.1 < 0.3 < numpy.std(wrong - right) and "has a flaw" in warned


def test_a_launcher_warns_only_when_the_model_and_flags_meet_a_flaw(world):
    def warns(*flags):
        return "has a flaw" in world.run("llama-server", "-m", world.model, *flags, "--nonsense", code=1).err

    run_only(world, "dense", "dense-q8_0-cache", "hybrid")
    world.json("install", "--from", faulty("abort:quantised-cache").folder())
    assert [warns(), warns("-ctk", "q8_0"), warns("-ctk", "q8_0", "-ngl", "0")] == [False, True, False]
    world.json("install", "--from", faulty("abort:head=256").folder())
    assert not warns()
    file = gguf.GGUFWriter(world.model, "invented-next-year")
    file.add_ssm_conv_kernel(4)
    file.add_kv_lora_rank(512)
    file.write_header_to_file()
    file.write_kv_data_to_file()
    file.close()
    assert [warns(), warns("-fa", "off")] == [True, False]


@pytest.mark.parametrize(("fault", "backend"), [("wrong:head=576", "vulkan"), ("abort:head=576", "rocm")])
def test_a_flaw_that_two_builds_share_ends_the_search_and_only_wrong_output_leads_to_vulkan(world, fault, backend):
    run_only(world, "latent")
    world.release(10050, faulty(fault))
    world.release(10069, faulty(fault), Bundle("vulkan"))
    world.publishers.lemonade(1384, {"gfx110X": SOUND.archive(".zip")})
    assert world.json("install")["build"]["backend"] == backend
    assert not [path for path, _ in world.github.requests if path.endswith(".zip")]


def test_an_ordering_without_the_flaw_wins(world):
    run_only(world, "latent")
    world.system_rocm()
    answer = world.json("install", "--from", faulty("wrong:head=576").folder())
    assert (answer["build"]["ordering"], answer["build"]["flaws"]) == ("system", [])
    assert [check(answer, "agreement", ordering)["status"] for ordering in ("bundled", "system")] == ["warning", "ok"]


def test_a_launcher_only_probes_and_the_next_update_does_the_rest(world):
    run_only(world, "latent")
    world.system_rocm()
    world.release(10069, faulty("crash-at-start"))
    assert world.json("install", env={"GFXUP_NO_AGREEMENT": "1"})["build"]["flaws"] is None
    assert world.json("update")["build"]["flaws"] == []
    world.system_rocm("wrong:head=576")
    world.run("llama-server", "--version")
    assert world.active()["flaws"] == []
    assert flaws(world.json("update")) == {"latent": "-fa off"}
    assert check(world.json("update"), "agreement")["status"] == "skipped"


def test_a_fault_on_the_second_gpu_shows_across_them(world):
    world.become("dual-r9700-igpu")
    answer = world.json("verify", Bundle("gfx120X", "wrong:weights=MXFP4@129").folder())
    assert "ROCm0 and ROCm1" in answer["build"]["flaws"][0]["detail"]


def test_a_reset_is_tried_twice_and_running_out_of_memory_is_no_flaw(world):
    count = f'case "$*" in *probe.gguf*) ;; *.gguf*ROCm0*) echo >>{world.root}/starts ;; esac'
    answer = world.json("verify", faulty("reset:head=128").wrapped(world.root / "build", count))
    assert (flaws(answer), (world.root / "starts").read_text()) == ({"dense": None}, "\n\n")
    world.fill_gpus()
    answer = world.json("verify", faulty("no-memory:head=128").folder(), code=3)
    assert (answer["error"]["cause"], answer["build"]["flaws"]) == ("out-of-vram", None)


def test_a_case_that_the_build_cannot_load_is_unknown(world):
    folder = SOUND.copy(world.root / "build")
    library = folder / "libllama.so.0"
    library.write_bytes(library.read_bytes().replace(b"qwen35moe\0", b"qwen35mXe\0"))
    row = check(world.json("verify", folder), "agreement")
    assert row["status"] == "ok" and "hybrid is unknown" in row["detail"]


@slow
def test_deep_runs_every_type_and_each_has_the_spread_that_the_manifest_says(world):
    answer, files = miniatures(world, "--deep")
    # The rig's llama.cpp is older than these two types; test_rocm7.py runs them.
    assert re.findall(r"(\S+) is unknown", check(answer, "agreement")["detail"]) == ["F8_E4M3-weights", "Q2_0-weights"]
    matrices = [tensor for file in files for tensor in file.tensors if tensor.name == "blk.0.ffn_up.weight"]
    readable = {tensor.tensor_type: tensor for tensor in matrices if tensor.tensor_type.name != "Q1_0"}
    spreads = [16 * gguf.dequantize(tensor.data, kind).std() for kind, tensor in readable.items()]
    assert len(spreads) > 24 and min(spreads) > 0.7 and max(spreads) < 1.4


def test_a_reported_build_ranks_lower_and_is_never_rejected(world):
    world.become("strix-halo")
    world.env["GFXUP_NO_AGREEMENT"] = "1"
    world.release(10069, Bundle("gfx1151"), Bundle("vulkan"))
    assert "others report" in world.run("gfxup", "install").err and world.active()["backend"] == "rocm"
    assert "reported-build" in [finding["cause"] for finding in world.json("doctor")["findings"]]
    world.json("self", "uninstall")
    world.release(10038, Bundle("gfx1151"))
    world.release(10070, Bundle("gfx1151"))
    world.github.releases["unslothai/llama.cpp"].pop()
    assert [build_number(world.json(command)) for command in ("install", "update")] == [10038, 10038]
