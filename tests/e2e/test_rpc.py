"""`verify --rpc` against ggml's real RPC backend on loopback."""

import contextlib
import signal
import socket
import subprocess
import threading

import pytest

from rig.bundles import Bundle
from rig.world import free_port, is_listening, wait_for


@pytest.fixture
def workers(world):
    world.become("cpu-only")
    world.release(10069, Bundle("cpu", rpc=True))
    assert "rpc" in world.json("install", "--require", "rpc")["build"]["features"]
    started = {}
    for _ in range(2):
        port = free_port()
        started[f"127.0.0.1:{port}"] = world.spawn("rpc-server", f"127.0.0.1:{port}", stdout=subprocess.DEVNULL)
        wait_for(lambda: is_listening(port))  # noqa: B023
    yield started
    for worker in started.values():
        worker.kill()
        worker.wait()


def verdicts(world, addresses, code):
    answer = world.json("verify", "--rpc", ",".join(addresses), code=code)
    return [row for row in answer["checks"] if row["name"] == "rpc"]


def assert_only_the_second_fails(world, addresses, cause):
    good, bad = verdicts(world, addresses, 1)
    assert (good["status"], bad["cause"]) == ("ok", cause) and addresses[1] in bad["detail"]


@contextlib.contextmanager
def relay(address, to_client=lambda data: data, on_traffic=lambda total: None):
    """An address that leads to a worker, with a say in what passes."""
    listener, (host, port) = socket.create_server(("127.0.0.1", 0)), address.split(":")

    def pump(source, sink, change):
        total = 0
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                total += len(data)
                on_traffic(total)
                sink.sendall(change(data))
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)

    def accept():
        with contextlib.suppress(OSError), listener:
            while True:
                client, worker = listener.accept()[0], socket.create_connection((host, int(port)))
                for end in (client, worker):
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                for ends in ((client, worker, bytes), (worker, client, to_client)):
                    threading.Thread(target=pump, args=ends, daemon=True).start()

    threading.Thread(target=accept, daemon=True).start()
    with listener:
        yield f"127.0.0.1:{listener.getsockname()[1]}", listener


def test_two_workers_pass_alone_and_together(world, workers):
    assert [row["status"] for row in verdicts(world, workers, 0)] == ["ok"] * 3


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGSTOP])
def test_a_stopped_worker_is_named(world, workers, stop):
    [*workers.values()][1].send_signal(stop)
    assert_only_the_second_fails(world, [*workers], "rpc-unreachable")


def test_a_worker_killed_while_it_takes_the_weights_is_named(world, workers):
    good, bad = workers

    def kill(total):
        if total > 200_000:
            workers[bad].kill()
            listener.shutdown(socket.SHUT_RDWR)

    with relay(bad, on_traffic=kill) as (address, listener):
        assert_only_the_second_fails(world, [good, address], "rpc-peer-crashed")


def test_a_worker_that_computes_wrongly_is_named(world, workers):
    good, bad = workers
    # Only the logits come back in pieces this large.
    with relay(bad, lambda data: data[:8] + bytes(len(data) - 8) if len(data) > 1000 else data) as (address, _):
        assert_only_the_second_fails(world, [good, address], "garbage-output")


def test_a_worker_of_another_protocol_version_is_named(world, workers):
    good, bad = workers

    def next_major(data):
        at = {28: 0, 36: 8}.get(len(data))
        return data if at is None else data[:at] + bytes([data[at] + 1]) + data[at + 1 :]

    with relay(bad, next_major) as (address, _):
        assert_only_the_second_fails(world, [good, address], "rpc-version-mismatch")
