"""`pin` changes one choice and leaves the rest, and no choice is dropped without a word."""

from helpers import build_number, rocm, update


def choices(world):
    return world.json("status")["choices"]


def test_a_pin_comes_and_goes_and_the_other_choices_stay(one_gpu):
    one_gpu.json("install", "--require", "mtp", "--no-source")
    assert [one_gpu.json("pin", "--offline")["changed"] for _ in "12"] == [True, False]
    one_gpu.release(10060, rocm())
    one_gpu.release(10069, rocm())
    assert "gfxup pin --off" in one_gpu.run("gfxup", "update").err and update(one_gpu) == (10050, [])
    assert build_number(one_gpu.json("pin", 10060)) == 10060
    assert choices(one_gpu) == ["--tag b10060-mix-fb3d4ca", "--require mtp", "--no-source"]
    one_gpu.json("pin", "b1", code=1)
    assert build_number(one_gpu.json("pin", "--off")) == 10060 and update(one_gpu) == (10069, [])
    assert choices(one_gpu) == ["--require mtp", "--no-source"]


def test_a_release_that_fails_is_not_pinned(one_gpu):
    one_gpu.release(10060, rocm("crash-at-start"))
    answer = one_gpu.json("pin", 10060, code=1)
    assert (build_number(answer), answer["pin"]) == (10050, None)


def test_a_rollback_and_a_lock_file_are_lifted_too(one_gpu):
    one_gpu.release(10060, rocm())
    one_gpu.json("update")
    assert "gfxup pin --off" in one_gpu.run("gfxup", "rollback").out and update(one_gpu) == (10050, [])
    assert one_gpu.json("status")["rolled_back_from"].startswith("b10060")
    one_gpu.json("pin", "--off")
    assert update(one_gpu) == (10060, [])
    one_gpu.json("lock")
    one_gpu.json("install", "--locked")
    one_gpu.json("pin", 10050, code=2)
    one_gpu.json("pin", "--off")
    assert choices(one_gpu) == []


def test_install_names_the_choices_that_it_drops(one_gpu):
    one_gpu.json("install", "--require", "mtp", "--backend", "rocm", "--no-source")
    assert one_gpu.json("install", "--require", "mtp", "--backend", "rocm")["dropped"] == ["--no-source"]
    assert "`--backend rocm --require mtp`" in one_gpu.run("gfxup", "install").err
    assert "no longer in force" not in one_gpu.run("gfxup", "install").err
