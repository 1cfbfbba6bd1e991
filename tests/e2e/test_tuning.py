"""Each setting that costs memory or speed has a host that shows it, and one that does not."""

import shutil

import pytest

from rig.bundles import Bundle

HALO, CARD = "sys/bus/pci/devices/0000:c5:00.0", "sys/bus/pci/devices/0000:0c:00.0"
ICD, LOADER = "usr/share/vulkan/icd.d", "lib64/ld-linux-x86-64.so.2"
UNIFIED = "GGML_CUDA_ENABLE_UNIFIED_MEMORY"


def apply(world, settings):
    """A name in capitals is a variable, and any other a file of the host."""
    for name, value in settings.items():
        if name.isupper():
            world.env[name] = value
        else:
            (world.sysroot / name).parent.mkdir(parents=True, exist_ok=True)
            (world.sysroot / name).write_text(f"{value}\n")


def said(world, cause):
    return " ".join(
        f"{row['detail']} {row['fix']}" for row in world.json("doctor")["findings"] if row["cause"] == cause
    )


@pytest.mark.parametrize(
    ("cause", "host", "bad", "words", "cure"),
    [
        (
            "gtt-limit",
            "strix-halo",
            {f"{HALO}/mem_info_gtt_total": 60 << 30},
            ["62 of 125 GiB", "`ttm.pages_limit=30146560"],
            {f"{HALO}/mem_info_gtt_total": 30146560 * 4096},
        ),
        (
            "small-bar",
            "rx7900xtx-arch",
            {f"{CARD}/mem_info_vis_vram_total": 256 << 20},
            ["256 MiB of the 24 GiB"],
            {f"{CARD}/mem_info_vis_vram_total": 24 << 30},
        ),
        (
            "amdvlk-selected",
            "strix-halo",
            {f"{ICD}/amd_icd64.json": "{}", f"{ICD}/radeon_icd.x86_64.json": "{}"},
            [f"=/{ICD}/radeon_icd.x86_64.json"],
            {"AMD_VULKAN_ICD": "RADV"},
        ),
        (
            "low-power-profile",
            "rx7900xtx-arch",
            {f"{CARD}/power_dpm_force_performance_level": "low"},
            [f"tee /{CARD}"],
            {f"{CARD}/power_dpm_force_performance_level": "auto"},
        ),
        (
            "low-power-profile",
            "strix-halo",
            {"sys/firmware/acpi/platform_profile": "quiet"},
            ["powerprofilesctl"],
            {"sys/firmware/acpi/platform_profile": "balanced"},
        ),
        (
            "nixos-loader",
            "cpu-only",
            {"etc/NIXOS": "", LOADER: "Could not start dynamically linked executable"},
            ["nix-ld"],
            {LOADER: "nix-ld"},
        ),
    ],
)
def test_a_finding_comes_with_its_numbers_and_goes_with_its_cure(world, cause, host, bad, words, cure):
    world.become(host)
    assert not said(world, cause)
    apply(world, bad)
    assert all(word in said(world, cause) for word in words), said(world, cause)
    apply(world, cure)
    assert not said(world, cause)


def test_the_unified_memory_variable_is_on_even_at_0_and_a_launcher_warns_on_an_apu(world):
    for host, kind, warns in (("rx7900xtx-arch", "gfx110X", False), ("strix-halo", "gfx1151", True)):
        shutil.rmtree(world.store, ignore_errors=True)
        world.become(host)
        world.json("install", "--from", Bundle(kind).folder())
        assert not said(world, "unified-memory-variable")
        world.env[UNIFIED] = "0"
        assert f"unset {UNIFIED}" in said(world, "unified-memory-variable")
        assert (UNIFIED in world.run("llama-server", "--version").err) == warns
        del world.env[UNIFIED]


def test_0_turns_unified_memory_off_for_a_recent_build(world):
    world.become("strix-halo")
    world.release(12649, Bundle("gfx1151"))
    world.json("install")
    for value, is_on in (("0", False), ("1", True)):
        world.env[UNIFIED] = value
        assert bool(said(world, "unified-memory-variable")) == is_on
        assert (UNIFIED in world.run("llama-server", "--version").err) == is_on


def test_vulkan_on_radv_is_told_of_spilling_to_gtt(world):
    world.become("rx7900xtx-arch")
    apply(world, {f"{ICD}/radeon_icd.x86_64.json": "{}", f"{CARD}/mem_info_gtt_used": 3 << 30, "RADV_PERFTEST": "a"})
    world.release(10050, Bundle("gfx110X"), Bundle("vulkan"))
    assert "nogttspill" not in world.run("gfxup", "install").err and not said(world, "gtt-spill")
    assert "nogttspill" in world.run("gfxup", "install", "--backend", "vulkan").err
    assert all(word in said(world, "gtt-spill") for word in ("3 GiB", "a,nogttspill"))
    apply(world, {"RADV_PERFTEST": "a,nogttspill"})
    assert not said(world, "gtt-spill")


def test_a_strix_halo_beside_a_smaller_card_is_not_hidden_without_a_word(world):
    assert not said(world, "hidden-large-gpu")
    for file in world.sysroot.rglob("properties"):
        file.write_text(file.read_text().replace("gfx_target_version 100306", "gfx_target_version 110501"))
    apply(world, {"sys/bus/pci/devices/0000:7a:00.0/mem_info_gtt_total": 110 << 30})
    assert "110 GiB are hidden" in said(world, "hidden-large-gpu")
    world.release(10050, Bundle("gfx120X"))
    assert "--gpu 2" in world.run("gfxup", "install").err
    world.json("install", "--gpu", "0,1")
    assert not said(world, "hidden-large-gpu")
