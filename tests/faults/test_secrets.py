"""A key goes to its own upstream alone, over verified TLS, and neither it nor a prompt is ever repeated."""

import socket
import stat

import httpx
import pytest
import trustme

from tests.faults.endpoints import exchange, read_head, serving, splice
from tests.faults.rig import running
from tests.support.daemon import Daemon, free_port
from tests.support.simulator import KEY, MARKER, Conversation, Fault, Simulator, filler, is_ping

NAME = "provider.test"  # reserved, and known only to the tunnel below


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    """The path of a CA's certificate, and of certificates with their keys."""
    folder, authority = tmp_path_factory.mktemp("tls"), trustme.CA()
    issued = {
        "good": authority.issue_cert("127.0.0.1", NAME),
        "another name": authority.issue_cert("other.test"),
        "another authority": trustme.CA().issue_cert("127.0.0.1", NAME),
    }
    authority.cert_pem.write_to_path(folder / "ca")
    for name, certificate in issued.items():
        certificate.private_key_and_cert_chain_pem.write_to_path(folder / name)
    return str(folder / "ca"), {name: (str(folder / name),) * 2 for name in issued}


class Switchboard:
    """Passes each new connection to `port`. As an HTTP proxy, it first takes a CONNECT."""

    def __init__(self, tunnel):
        self.port, self.heads, self._tunnel, self._open = 0, [], tunnel, []

    def __call__(self, connection):
        if self._tunnel:
            self.heads.append(read_head(connection))
            connection.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
        with socket.create_connection(("127.0.0.1", self.port)) as onward:
            self._open.append(connection)
            splice(connection, onward)
            self._open.remove(connection)

    def switch(self, port):
        self.port = port
        for connection in list(self._open):
            connection.shutdown(socket.SHUT_RDWR)


@pytest.mark.parametrize(("tunnel", "wrong"), [(False, "another name"), (True, "another authority")])
def test_requests_and_pings_verify_tls_directly_and_through_https_proxy(certificates, tunnel, wrong):
    (authority, issued), board = certificates, Switchboard(tunnel)
    with serving(board) as port:
        env = {"SSL_CERT_FILE": authority, "HTTPS_PROXY": f"http://me:proxy-password@127.0.0.1:{port}"}
        upstream = f"https://{NAME}" if tunnel else f"https://127.0.0.1:{port}"
        with (
            running(speed=1, tls=issued["good"], env=env, anthropic_upstream=upstream) as (provider, daemon),
            Simulator(tls=issued[wrong]) as impostor,
        ):
            daemon.secrets.append("proxy-password")
            board.switch(provider.port)
            assert Conversation(daemon.url, session="s").say().is_success
            daemon.ping("s")
            assert not any("proxy-authorization" in each.headers for each in provider.requests)

            board.switch(impostor.port)
            daemon.skip_to_ping("s")
            daemon.wait_for(lambda: "ping failed" in daemon.session("s")["reason"])
            refused = Conversation(daemon.url).say()
            assert (refused.status_code, "CERTIFICATE_VERIFY_FAILED" in refused.text) == (502, True)
            assert not impostor.requests
            assert daemon.ask("/status")["spent_24h_usd"] == pytest.approx(provider.pings[0].cost)
    assert {head.split(b"\r\n")[0] for head in board.heads} == (
        {b"CONNECT provider.test:443 HTTP/1.1"} if tunnel else set()
    )
    assert KEY.encode() not in b"".join(board.heads)


@pytest.mark.parametrize("scheme", ["socks5", "ftp"])
def test_a_proxy_that_cannot_be_used_is_a_502_without_its_password(scheme):
    env = {"ALL_PROXY": f"{scheme}://me:proxy-password@127.0.0.1:{free_port()}"}
    with Simulator() as provider, Daemon(provider, env=env, anthropic_upstream=f"https://{NAME}") as daemon:
        daemon.secrets.append("proxy-password")
        response = Conversation(daemon.url).say()
        assert (response.status_code, "proxy-password" in response.text) == (502, False)


@pytest.fixture(scope="module")
def pair():
    """Anthropic's upstream, the other providers' upstream, and the daemon."""
    with (
        Simulator(60) as anthropic,
        Simulator(60) as others,
        Daemon(
            others, anthropic_upstream=anthropic.url, fireworks_upstream=f"http://127.0.0.1:{free_port()}"
        ) as daemon,
    ):
        yield anthropic, others, daemon


def post(url, **options):
    return httpx.post(url, trust_env=False, verify=False, timeout=30, **options)


@pytest.mark.parametrize(
    ("path", "headers"),
    [
        ("/v1/chat/completions", {"authorization": "Bearer sk-proj-dummy"}),
        ("/v1/responses", {"authorization": "Bearer sk-proj-dummy"}),
        ("/v1/embeddings", {"authorization": "Bearer sk-proj-dummy"}),
        ("/opnai/v1/responses", {"authorization": "Bearer sk-proj-dummy"}),
        ("/v1beta/models/gemini-3-pro:generateContent", {"x-goog-api-key": "dummy"}),
        ("/v1beta/models/gemini-3-pro:generateContent?key=dummy", {}),
    ],
)
def test_a_base_url_without_its_provider_sends_no_other_key_to_anthropic(pair, path, headers):
    anthropic, _, daemon = pair
    before = len(anthropic.requests)
    response = post(daemon.url + path, headers=headers, json={})
    assert (len(anthropic.requests), response.status_code) == (before, 404)
    assert "base URL" in response.text


def test_a_redirect_is_handed_to_the_client_and_not_followed(pair):
    anthropic, others, daemon = pair
    anthropic.inject(Fault(status=307, headers={"location": f"{others.url}/v1/messages"}), times=1)
    before = len(others.requests)
    assert (Conversation(daemon.url).say().status_code, len(others.requests)) == (307, before)


def test_conversations_under_two_keys_in_the_query_are_not_taken_for_one(pair):
    _, _, daemon = pair
    body = {"contents": [{"role": "user", "parts": [{"text": filler(5000)}]}]}
    for key in (KEY, f"{KEY}-2"):
        assert post(
            f"{daemon.url}/gemini/v1beta/models/gemini-2.5-pro:generateContent?key={key}", json=body
        ).is_success
    assert len([each for each in daemon.sessions() if each["model"].startswith("gemini")]) == 2


@pytest.mark.parametrize(
    "head",
    [
        f"POST /fireworks/v1/chat/completions?key={KEY} HTTP/1.1\r\nauthorization: Bearer {KEY}",
        f"POST /route/unknown/v1/messages?key={KEY} HTTP/1.1",
        f"POST /v1/messages HTTP/1.1\r\nx-api-key: {KEY} ",
        f"POST /v1/messages HTTP/1.1\r\nx-api-key: {KEY}\x0b",
        f"POST /v1/messages HTTP/1.1\r\nx-api-key: {KEY}\r\ntransfer-encoding: gzip, chunked",
        f"POST /v1/messages?key={KEY}\xe9 HTTP/1.1",
    ],
    ids=["unreachable", "no route", "trailing space", "control character", "unknown coding", "raw accent"],
)
def test_no_error_repeats_the_key(pair, head):
    _, _, daemon = pair
    rest = f"\r\nhost: localhost\r\nconnection: close\r\ncontent-length: {len(MARKER)}\r\n\r\n{MARKER}"
    answer = exchange(daemon.port, (head + rest).encode("latin-1"))
    assert answer[9:12] in (b"400", b"401", b"404", b"502")
    assert KEY.encode() not in answer
    assert not daemon.leaks()


def test_an_error_that_quotes_the_request_stays_out_of_every_reason_and_file():
    with running() as (provider, daemon):
        provider.inject(Fault(status=400, message=f"{KEY} sent {MARKER}"), when=is_ping)
        Conversation(daemon.url, session="s").say()
        daemon.skip_to_ping("s")
        daemon.wait_for(lambda: "HTTP 400" in daemon.session("s")["reason"])
        for command in (["status"], ["why", "s"], ["export"]):
            assert daemon.cli(*command).returncode == 0
        daemon.wait_for(lambda: daemon.rows("SELECT 1 FROM pings WHERE outcome = 'failed'"))
        assert not daemon.leaks()


def test_a_new_state_folder_and_all_in_it_are_the_owners_alone(tmp_path):
    with Simulator() as provider:
        daemon = Daemon(
            provider,
            env={"KEEPWARM_HOME": str(tmp_path / "é t")},
            args=["--log-file", str(tmp_path / "é t.log")],
        )
        daemon.state.rmdir()
        assert daemon.cli("export").returncode == 0  # a command, under the user's umask, makes the store
        with daemon:
            found = {path.name: stat.S_IMODE(path.stat().st_mode) for path in tmp_path.rglob("*")}
    assert {"é t", "é t.log", "keepwarm.db", "keepwarm.db-wal", "control.sock"} <= found.keys()
    assert not {name: oct(mode) for name, mode in found.items() if mode & 0o077}
