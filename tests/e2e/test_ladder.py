"""`install` ends on the best build that really generates, and says why it passed over the others."""

import shutil
from pathlib import Path

import pytest

from helpers import build_number, causes, check, leftovers
from rig import bundles
from rig.bundles import Bundle
from rig.publishers import commit_of

RDNA4 = Bundle("gfx120X")


def test_a_healthy_release_generates_with_the_igpu_hidden(world):
    world.prove_deeply()
    world.release(10069, RDNA4, Bundle("gfx110X"), Bundle("vulkan"), Bundle("cpu"))
    answer = world.json("install")
    expected = {"publisher": "unsloth", "backend": "rocm", "ordering": "bundled", "proof": "inference"}
    assert answer["build"].items() >= {**expected, "commit": commit_of("b10069-mix-fb3d4ca")}.items()
    assert (answer["changed"], answer["degraded"], answer["rejected"]) == (True, False, [])
    names = ["checksum", "elf", "kernels", "start", "devices", "inference", "features", "agreement"]
    assert [(row["name"], row["status"]) for row in answer["checks"]] == [(name, "ok") for name in names]
    assert world.generates_on("ROCm0")
    assert "gfx1036" not in world.run("llama-server", "--list-devices").out
    assert not [path for path, _ in world.github.requests if path.startswith("/api")]
    assert not world.processes() and not leftovers(world) and not list((world.root / "tmp").iterdir())

    fetched = world.github.archive_bytes
    assert world.json("install")["changed"] is False
    assert world.github.archive_bytes == fetched


def test_a_crashing_bundled_runtime_gives_way_to_the_systems(world):
    world.system_rocm()
    world.release(10069, Bundle("gfx120X", "crash-at-start"))
    answer = world.json("install")
    assert (answer["build"]["ordering"], answer["build"]["features"]) == ("system", ["mtp", "tls"])
    assert "SIGSEGV" in check(answer, "start", "bundled")["detail"]
    assert world.generates_on(env={"LD_LIBRARY_PATH": answer["build"]["path"]})


def test_a_crashing_system_runtime_is_kept_out(world):
    world.become("rx7900xtx-arch")
    prefix = world.system_rocm("crash-at-compute", "6.4.3")
    world.release(10069, Bundle("gfx110X"))
    hostile = {"LD_LIBRARY_PATH": f"{prefix}/lib"}
    assert world.json("install", env=hostile)["build"]["ordering"] == "bundled"
    assert world.generates_on(env=hostile)


def test_the_system_ordering_wins_against_an_rpath(world):
    world.system_rocm()
    folder = Bundle("gfx120X", "crash-at-start").copy(world.root / "build")
    for name in ("llama-server", "libggml-hip.so.0", "librocblas.so.5"):
        bundles.sh("patchelf", "--force-rpath", "--set-rpath", "$ORIGIN", folder / name)
    assert world.json("install", "--from", folder)["build"]["ordering"] == "system"
    assert world.generates_on()


def test_each_system_rocm_is_a_candidate(world):
    world.system_rocm("wrong-ROPE")
    world.system_rocm(version="7.1.0", prefix="opt/rocm-7.1.0")
    world.release(10069, Bundle("gfx120X", "crash-at-compute"))
    assert "rocm-7.1.0" in world.json("install")["checks"][-1]["variant"]
    assert world.generates_on()


def test_a_wrong_latest_release_gives_way_to_the_one_before(world):
    world.release(10050, RDNA4)
    world.release(10069, Bundle("gfx120X", "wrong-FLASH_ATTN_EXT"))
    answer = world.json("install")
    assert (build_number(answer), causes(answer)) == (10050, ["garbage-output"])
    assert world.generates_on()


def test_rocm_that_runs_on_the_cpu_gives_way_to_vulkan(world):
    world.release(10069, Bundle("gfx120X", "no-device"), Bundle("vulkan"), Bundle("cpu"))
    answer = world.json("install")
    assert (answer["build"]["backend"], answer["degraded"], causes(answer)) == ("vulkan", True, ["no-rocm-device"])
    assert answer["instructions"]
    assert world.generates_on("Vulkan0")


def test_a_gpu_host_never_falls_to_the_cpu(world):
    world.release(10069, Bundle("gfx120X", "no-device"), Bundle("vulkan", "no-device"), Bundle("cpu"))
    assert world.json("install", code=None)["ok"] is False
    assert world.active() is None
    assert world.json("install", "--backend", "cpu")["degraded"] is False


def test_a_required_feature_picks_the_release_that_has_it(world):
    world.release(10050, RDNA4)
    world.release(10069, Bundle("gfx120X", mtp=False, tools=("llama-server",)))
    answer = world.json("install", "--require", "mtp")
    assert (build_number(answer), causes(answer)) == (10050, ["missing-feature"])
    assert world.generates_on()


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("crash-at-start", "startup-crash"),
        ("crash-at-compute", "inference-crash"),
        ("crash-at-compute@129", "inference-crash"),
        ("hang", "gpu-hang"),
        ("no-device", "no-rocm-device"),
        ("wrong-MUL_MAT@128", "garbage-output"),
        ("wrong-RMS_NORM@129", "garbage-output"),
    ],
)
def test_a_broken_build_is_never_activated(world, fault, cause):
    world.release(10069, Bundle("gfx120X", fault), Bundle("vulkan"))
    patience = {"GFXUP_PROBE_TIMEOUT": "15"} if fault == "hang" else {}
    answer = world.json("install", "--backend", "rocm", code=1, env=patience)
    assert (causes(answer), answer["build"]) == ([cause], None)
    assert not (world.store / "bin/llama-server").exists() and not world.processes() and not leftovers(world)


def test_the_ladder_goes_through_every_publisher(world):
    world.release(10069, Bundle("gfx120X", targets=("gfx1200",)))
    world.publishers.lemonade(1384, {"gfx120X": Bundle("gfx120X", "crash-at-start").archive(".zip")})
    world.publishers.upstream(12500, [RDNA4])
    answer = world.json("install")
    assert [rejection["publisher"] for rejection in answer["rejected"]] == ["unsloth", "lemonade"]
    assert causes(answer) == ["missing-gfx-kernels", "startup-crash"]
    assert (answer["build"]["publisher"], answer["build"]["commit"]) == ("ggml-org", commit_of("b12500"))


def test_a_named_publisher_or_tag_is_never_widened(world):
    world.release(10050, RDNA4)
    world.release(10069, Bundle("gfx120X", "crash-at-start"))
    world.json("install", "--tag", "b10069-mix-fb3d4ca", code=1)
    world.json("install", "--from", "lemonade", code=1)
    world.publishers.lemonade(1384, {"gfx120X": RDNA4.archive(".zip")})
    build = world.json("install", "--from", "Lemonade")["build"]
    assert (build["tag"], build["commit"]) == ("b1384", commit_of("b1384"))
    assert world.generates_on()


def test_a_same_family_override_is_tried_and_proven(world):
    world.become("rx6700xt")
    world.release(10069, Bundle("gfx1030"))
    assert world.json("install")["build"]["gfx_override"] == "gfx1030"
    assert world.generates_on(env={"HSA_OVERRIDE_GFX_VERSION": "11.0.0"})


@pytest.mark.parametrize(
    ("host", "kind", "device"),
    [("igpu-first", "gfx120X", "ROCm0"), ("strix-halo", "gfx1151", "ROCm0"), ("no-kfd", "vulkan", "Vulkan0")],
)
def test_each_kind_of_host_gets_its_build(world, host, kind, device):
    world.become(host)
    world.release(10069, Bundle("gfx110X"), Bundle(kind), Bundle("cpu"))
    answer = world.json("install")
    assert (answer["rejected"], answer["degraded"]) == ([], kind == "vulkan")
    assert world.generates_on(device)


def test_a_host_without_a_gpu_gets_the_cpu_build(world):
    world.become("cpu-only")
    world.release(10069, RDNA4, Bundle("vulkan"), Bundle("cpu"))
    answer = world.json("install")
    assert (answer["build"]["backend"], answer["degraded"]) == ("cpu", False)
    assert world.generates_on("CPU_Mapped")


def test_gpu_leaves_a_faulty_card_out(world):
    world.release(10069, Bundle("gfx120X", "wrong-GLU@128"))
    world.json("install", "--gpu", "7", code=2)
    world.json("install", "--gpu", "1")
    assert world.run("llama-server", "--list-devices").out.count("ROCm") == 1
    assert world.generates_on()


def test_a_gpu_out_of_this_users_reach_costs_no_download(world):
    world.release(10069, RDNA4, Bundle("vulkan"), Bundle("cpu"))
    world.drop_privileges()
    for node in [world.sysroot / "dev/kfd", *world.sysroot.glob("dev/dri/renderD*")]:
        node.chmod(0)
    answer = world.json("install", code=3)
    assert "usermod -aG" in answer["instructions"][0]
    assert not world.github.requests


def test_the_probe_splits_evenly_and_apart_from_the_users_settings(world):
    spy = f'echo "$* config=$XDG_CONFIG_HOME key=$LLAMA_API_KEY" >>{world.root}/seen'
    settings = {"XDG_CONFIG_HOME": "/mine", "LLAMA_API_KEY": "mine", "LLAMA_ARG_SPLIT_MODE": "tensor"}
    world.json("install", "--from", RDNA4.wrapped(world.root / "build", spy), env=settings)
    seen = (world.root / "seen").read_text()
    assert "--device ROCm0,ROCm1" in seen and "-ts 1,1" in seen and "mine" not in seen


def test_dry_run_ranks_the_candidates_and_changes_nothing(world):
    world.release(10050, RDNA4)
    world.release(10069, RDNA4, Bundle("vulkan"))
    world.publishers.lemonade(1384, {"gfx120X": RDNA4.archive(".zip")})
    candidates = world.json("install", "--dry-run")["candidates"]
    order = [("b10069", "rocm"), ("b10050", "rocm"), ("b1384", "rocm"), ("b10069", "vulkan")]
    assert [(row["tag"].split("-")[0], row["backend"]) for row in candidates] == order
    assert candidates[2]["size"] == RDNA4.archive(".zip").stat().st_size
    assert "the newest release of unsloth" in world.run("gfxup", "install", "--dry-run").out
    assert not world.store.exists() and world.github.archive_bytes == 0


def test_a_build_that_refuses_the_probe_is_unknown_and_stops_the_ladder(world):
    world.release(10050, RDNA4)
    folder = RDNA4.copy(world.root / "build")
    library = folder / "libllama.so.0"
    library.write_bytes(library.read_bytes().replace(b"%s.block_count", b"%s.block_cXunt"))
    archive = bundles.pack(folder, world.root / "build.tar.gz")
    world.publishers.unsloth(10069, {"gfx120X": archive})
    answer = world.json("install", code=1)
    assert (check(answer, "inference")["status"], answer["rejected"]) == ("unknown", [])
    assert world.json("install", "--proof", "start")["build"]["proof"] == "start"
    assert world.github.archive_bytes == archive.stat().st_size


@pytest.mark.parametrize(("suffix", "top"), [(".tar.zst", "a/build/bin"), (".zip", "build/bin"), (None, None)])
def test_an_archive_or_folder_is_adopted(world, suffix, top):
    given = RDNA4.copy(world.root / "my build") if suffix is None else RDNA4.archive(suffix, top)
    build = world.json("install", "--from", given, "--offline")["build"]
    assert (build["origin"], len(build["tools"])) == ("adopted", 4)
    shutil.rmtree(world.root / "my build", ignore_errors=True)
    assert (Path(build["path"]) / "llama-server").is_file() and world.generates_on()
