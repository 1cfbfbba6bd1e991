"""Downloads survive a bad network, and nothing runs that does not have its published hash."""

import ssl

import pytest

from helpers import build_number, causes, leftovers
from rig.bundles import Bundle, pack
from rig.github import GitHub
from rig.parts import sh
from rig.publishers import UNSLOTH, UPSTREAM, Publishers
from rig.world import wait_for

RDNA4 = Bundle("gfx120X")


def archive_of(release):
    return next(file for name, file in release.files.items() if name.endswith(".tar.gz"))


def test_dropped_connections_resume_with_the_api_rate_limited(world):
    release = world.release(10069, RDNA4)
    world.github.is_rate_limited, world.github.cut_after = True, [2_000_000] * 3
    world.json("install")
    assert world.github.archive_bytes < 1.2 * archive_of(release).stat().st_size
    assert world.generates_on()


def test_a_server_without_ranges_still_works(world):
    world.release(10069, RDNA4)
    world.github.honours_range, world.github.cut_after = False, [2_000_000]
    assert world.json("install")["rejected"] == []


def test_a_killed_download_resumes_in_the_next_run(world):
    size = archive_of(world.release(10069, RDNA4)).stat().st_size
    world.github.bytes_per_second = 4 << 20
    process = world.spawn("gfxup", "-q", "install")
    wait_for(lambda: any(part.stat().st_size > size / 2 for part in world.store.glob("downloads/*.part")))
    process.kill()
    process.wait()
    world.github.bytes_per_second = 0
    world.json("install")
    assert world.github.archive_bytes < 1.4 * size and not leftovers(world)


def test_the_earlier_release_is_found_through_the_api_without_a_feed(world):
    world.release(10050, RDNA4)
    world.release(10069, Bundle("gfx110X"), Bundle("gfx120X", "crash-at-start"))
    world.github.has_feed = False
    assert build_number(world.json("install")) == 10050


def test_a_half_published_release_is_stepped_over(world):
    world.release(10050, RDNA4)
    del world.release(10069, RDNA4).files["llama-prebuilt-sha256.json"]
    assert build_number(world.json("install")) == 10050


def test_other_bytes_than_the_published_ones_are_never_run(world):
    release = world.release(10069, RDNA4)
    trap = world.root / "trap"
    trap.mkdir()
    (trap / "llama-server").write_text(f"#!/bin/sh\ntouch {world.root}/ran\n")
    sh("tar", "-C", trap, "-czf", world.root / "trap.tar.gz", ".")
    release.files["app-b10069-mix-fb3d4ca-linux-x64-rocm-gfx120X.tar.gz"] = world.root / "trap.tar.gz"
    assert causes(world.json("install", code=1)) == ["checksum-mismatch"]
    assert not (world.root / "ran").exists() and not leftovers(world)


def test_no_hash_means_no_install(world):
    world.publishers.upstream(12500, [RDNA4]).digests.clear()
    assert causes(world.json("install", code=1)) == ["no-checksum"]
    assert world.github.archive_bytes == 0


def test_an_unreachable_github_is_given_up_on_once(world):
    world.github.is_down = True
    answer = world.json("install", code=3)
    assert (answer["error"]["cause"], answer["rejected"]) == ("network", [])
    assert len(world.github.requests) <= 4


def test_offline_contacts_nothing(world):
    world.release(10069, RDNA4)
    world.json("install", "--offline", code=3)
    assert not world.github.requests


def test_the_token_goes_to_the_api_alone_and_is_never_stored(world):
    spy = pack(RDNA4.wrapped(world.root / "build", f"env >>{world.root}/seen"), world.root / "spy.tar.gz")
    world.publishers.publish(UPSTREAM, "b12500", {"llama-b12500-bin-ubuntu-rocm-7.2-x64.tar.gz": spy})
    done = world.run("gfxup", "-v", "install", env={"GITHUB_TOKEN": "ghp_planted"})
    with_token = {path.split("/")[1] for path, headers in world.github.requests if "authorization" in headers}
    assert with_token == {"api"}
    written = [world.root / "seen", *world.store.rglob("*.json")]
    assert not any("ghp_planted" in text for text in [done.out, done.err, *(file.read_text() for file in written)])


def test_plain_http_is_refused_off_loopback(world):
    answer = world.json("install", "--offline", env={"GFXUP_GITHUB_URL": "http://proxy.invalid"}, code=2)
    assert "https" in answer["error"]["message"]


def test_a_proxy_is_used_for_downloads_and_not_for_the_probe(world):
    world.release(10069, RDNA4)
    # Nothing listens at the address itself; the stand-in answers for it as a proxy.
    variables = {"GFXUP_GITHUB_URL": "http://127.0.0.1:1", "http_proxy": world.github.url}
    world.json("install", env=variables)
    assert world.github.requests[0][0].startswith(f"http://127.0.0.1:1/{UNSLOTH}")
    assert not [path for path, _ in world.github.requests if "health" in path]


def test_https_needs_a_trusted_certificate(world):
    key, certificate = world.root / "key.pem", world.root / "certificate.pem"
    extensions = ["-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=critical,CA:FALSE"]
    request = ["req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=rig"]
    sh("openssl", *request, *extensions, "-keyout", key, "-out", certificate)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    world.github.close()
    world.github = GitHub(tls=context)
    world.publishers = Publishers(world.github, world.root / "releases")
    world.env |= {"GFXUP_GITHUB_URL": world.github.url, "GFXUP_GITHUB_API_URL": f"{world.github.url}/api"}
    world.release(10069, RDNA4)
    assert "SSL_CERT_FILE" in world.json("install", code=3)["instructions"][0]
    world.json("install", env={"SSL_CERT_FILE": str(certificate)})


@pytest.mark.parametrize(("options", "cause"), [("size=20m", "disk-full"), ("noexec", "noexec")])
def test_an_unfit_store_is_reported_before_the_download(world, mount, options, cause):
    size = archive_of(world.release(10069, RDNA4)).stat().st_size
    world.github.bytes_per_second = 1 << 20
    mount(world.store, options)
    assert world.json("install", code=3)["error"]["cause"] == cause
    assert world.github.archive_bytes < size / 2
    assert cause in [finding["cause"] for finding in world.json("doctor", code=1)["findings"]]
