"""Upstreams and clients that stall, vanish or answer nonsense."""

import json
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from unittest.mock import patch

import psutil
import pytest

from tests.faults.endpoints import exchange, read_head, serving
from tests.faults.rig import running
from tests.support.daemon import Daemon
from tests.support.simulator import MODEL, Conversation, Fault, Simulator, is_ping


def request(length, path="/v1/messages"):
    return f"POST {path} HTTP/1.1\r\nhost: localhost\r\ncontent-length: {length}\r\n\r\n".encode()


@pytest.mark.parametrize("size", [1000, 20 << 20], ids=["small", "past the socket buffers"])
def test_a_client_that_gives_up_on_a_deaf_upstream_leaves_no_connection_behind(size):
    done = threading.Event()
    with (
        serving(lambda _: done.wait()) as port,
        Simulator(60) as provider,
        Daemon(provider, anthropic_upstream=f"http://127.0.0.1:{port}") as daemon,
    ):

        def upstream_connections():
            found = psutil.Process(daemon.process.pid).net_connections()
            return [each for each in found if each.raddr and each.raddr.port == port]

        try:
            with socket.create_connection(("127.0.0.1", daemon.port), 1) as client:
                with suppress(TimeoutError):
                    client.sendall(request(size) + b" " * size)
                daemon.wait_for(upstream_connections)
            daemon.wait_for(lambda: not upstream_connections(), timeout=10)
        finally:
            done.set()


ODD_REPLIES = {
    b"": (b"502", b"cannot reach"),
    b"not HTTP at all\r\n\r\n": (b"502", b"cannot reach"),
    b"HTTP/1.1 200 OK\r\ncontent-le": (b"502", b"cannot reach"),
    b"HTTP/1.0 200 OK\r\n\r\nuntil the end": (b"200", b"until the end"),
    b"HTTP/1.1 103 Hints\r\n\r\nHTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nok": (b"200", b"\r\n\r\nok"),
    b"HTTP/1.1 204 No Content\r\n\r\n": (b"204", b""),
    b"HTTP/1.1 999 Denied\r\ncontent-length: 2\r\n\r\nno": (b"502", b"999"),
    b"HTTP/1.1 200 OK\r\nx-name: caf\xc3\xa9\r\ncontent-length: 0\r\n\r\n": (b"200", b"caf\xc3\xa9"),
    b"HTTP/1.1 200 OK\r\ncontent-encoding: gzip\r\ncontent-length: 5\r\n\r\nplain": (b"200", b"plain"),
    b"HTTP/1.1 200 OK\r\ncontent-length: 1\r\ntransfer-encoding: chunked\r\n\r\n5\r\nwhole\r\n0\r\n\r\n": (
        b"200",
        b"whole",
    ),
}


def test_odd_replies_reach_the_client_or_become_a_502():
    replies = iter(ODD_REPLIES)

    def answer(connection):
        read_head(connection)
        connection.sendall(next(replies).replace(b"\r\n", b"\r\nconnection: close\r\n", 1))

    with (
        serving(answer) as port,
        Simulator(60) as provider,
        Daemon(provider, anthropic_upstream=f"http://127.0.0.1:{port}") as daemon,
    ):
        asked = request(0).replace(b"\r\n", b"\r\nconnection: close\r\n", 1)
        got = {sent: exchange(daemon.port, asked) for sent in ODD_REPLIES}
        wrong = {
            sent: got[sent]
            for sent, (status, part) in ODD_REPLIES.items()
            if got[sent][9:12] != status or part not in got[sent]
        }
        assert not wrong
        assert "Traceback" not in daemon.output


def reply(**usage):
    counts = {"input_tokens": 3, "cache_read_input_tokens": 50_005, "output_tokens": 1} | usage
    return Fault(status=200, body=json.dumps({"id": "msg", "model": MODEL, "usage": counts}).encode())


@pytest.mark.parametrize("tokens", [-(10**9), 2**70], ids=["negative", "huge"])
def test_an_impossible_token_count_neither_moves_the_budget_nor_jams_the_store(tokens):
    with running() as (provider, daemon):
        provider.inject(reply(output_tokens=tokens), times=1)
        assert Conversation(daemon.url, session="call", topic="a").say().is_success
        provider.inject(reply(output_tokens=tokens), when=is_ping, times=1)
        Conversation(daemon.url, session="ping", topic="b").say()
        daemon.skip_to_ping("ping")
        daemon.wait_for(lambda: provider.pings and not provider.in_flight)
        daemon.wait_for(lambda: "unconfirmed" in daemon.session("ping")["reason"], timeout=5)
        assert daemon.ask("/status")["spent_24h_usd"] == pytest.approx(0.25, abs=0.01)

        Conversation(daemon.url, session="next", topic="c").say()
        daemon.ping("next")
        daemon.wait_for(lambda: daemon.rows("SELECT 1 FROM calls WHERE session = 'next'"))


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can shrink a pipe")
def test_a_log_that_nobody_reads_does_not_hold_up_requests():
    """As with `keepwarm run | less`, or a terminal stopped by Ctrl-S."""
    popen = subprocess.Popen

    def piped(*args, **options):
        return popen(*args, **options | {"stdout": subprocess.PIPE, "pipesize": 4096})

    with (
        Simulator(60) as provider,
        patch("subprocess.Popen", piped),
        Daemon(provider) as daemon,
        daemon.process.stdout,
    ):
        asked = request(1).replace(b"\r\n", b"\r\nconnection: close\r\n", 1) + b"?"
        for _ in range(200):
            assert exchange(daemon.port, asked).startswith(b"HTTP/1.1 400")
        assert daemon.ask("/status")["untracked_requests"] == 200
