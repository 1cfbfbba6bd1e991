"""A strict launcher refuses a quiet run on the CPU, and a publisher's gate lets only its own bundle count."""

import shutil

from helpers import check
from rig.bundles import Bundle

STRICT = {"GFXUP_STRICT": "1"}


def starts(world, *flags, env=STRICT):
    """The tool itself refuses the last flag, with exit 1."""
    done = world.run("llama-server", "-m", world.model, *flags, "--nonsense", env=env, code=None)
    assert (done.code, "strict serving refuses" in done.err) in ((1, False), (127, True)), done.err
    return done.code == 1


def test_a_missing_gpu_is_refused_unless_none_was_wanted(installed):
    assert starts(installed) and not starts(installed, env={**STRICT, "HIP_VISIBLE_DEVICES": "-1"})
    installed.become("cpu-only")
    assert not starts(installed) and starts(installed, env={})
    assert starts(installed, "-ngl", 0) and starts(installed, "--device", "none")
    installed.run("llama-server", "--version", env=STRICT)
    (installed.store / "config.toml").write_text("strict = true")
    assert not starts(installed, env={}) and starts(installed, env={"GFXUP_STRICT": "0"})
    (installed.store / "config.toml").write_text("strict = tru")
    assert starts(installed, env={})


def test_an_image_that_never_saw_a_gpu_is_refused_and_a_cpu_build_is_not(world):
    world.become("cpu-only")
    world.release(10050, Bundle("gfx120X"), Bundle("cpu"))
    world.json("install", "--gfx", "gfx1201")
    assert not starts(world)
    world.json("install")
    assert starts(world)


def test_a_recorded_failure_counts_only_if_a_fresh_probe_confirms_it(installed):
    with installed.bad_night("no-device"):
        installed.json("update", "--offline", code=None)
        assert installed.active()["failure"] and not starts(installed)
    with installed.bad_night("no-memory"):
        assert starts(installed)
    assert starts(installed) and not installed.active()["failure"]


def test_only_the_named_ordering_may_pass_and_the_table_goes_to_the_step_summary(world):
    world.system_rocm()
    crashing, summary = Bundle("gfx120X", "crash-at-start").folder(), world.home / "summary.md"
    world.json("verify", crashing, "--ordering", "system")
    world.json("verify", crashing, "--ordering", "managed", code=1)
    world.json("verify", crashing, "--ordering", "bundled", code=1, env={"GITHUB_STEP_SUMMARY": str(summary)})
    assert "| start | bundled | failed (startup-crash) |" in summary.read_text()


def test_require_works_without_running_anything(world):
    def features(bundle, wanted, code):
        return check(world.json("verify", "--static", bundle.folder(), "--require", wanted, code=code), "features")

    assert features(Bundle("gfx120X", rpc=True), "mtp,rpc,llama-bench", 0)["status"] == "ok"
    assert features(Bundle("gfx120X", mtp=False), "mtp,rpc,llama-tts", 1)["detail"] == "it lacks mtp, rpc, llama-tts"


def test_a_runtime_that_finds_no_device_stops_a_start_whatever_else_is_in_config(installed):
    (installed.store / "config.toml").write_text("strict = true\nservise = 'typo'\n")
    with installed.bad_night("no-device"):
        done = installed.run("llama-server", "-m", installed.model, code=127)
    assert "silent-cpu-fallback" in done.err


def test_only_the_words_of_llama_that_load_a_model_are_refused(world):
    folder = Bundle("gfx120X").copy(world.root / "build")
    shutil.copy(world.tool("words", 'echo "$@"'), folder / "llama")
    world.json("install", "--from", folder)
    world.become("cpu-only")
    assert world.run("llama", "version", env=STRICT).out == "version\n"
    world.run("llama", "serve", "-m", world.model, env=STRICT, code=127)
