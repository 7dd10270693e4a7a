"""The proxy as a relay."""

import socket
from concurrent.futures import ThreadPoolExecutor

import anthropic
import httpx
import pytest

from tests.support.daemon import Daemon, free_port
from tests.support.simulator import HEADERS, KEY, MODEL, Conversation, Fault, Reply, Simulator


@pytest.fixture(scope="module")
def relay():
    with Simulator(speed=60) as provider, Daemon(provider, policy="fixed:0") as daemon:
        yield provider, daemon


@pytest.fixture
def client():
    with httpx.Client(trust_env=False, verify=False, timeout=30) as client:
        yield client


@pytest.mark.parametrize("encoding", [None, "gzip", "br", "zstd"])
@pytest.mark.parametrize("stream", [False, True])
def test_both_directions_pass_byte_for_byte_and_are_still_read(relay, client, encoding, stream):
    provider, daemon = relay
    provider.inject(Fault(encoding=encoding, headers={"set-cookie": "a=1"}), times=1)
    talk = Conversation(daemon.url, session=f"{encoding}{stream}")
    request = client.build_request(
        "POST", f"{daemon.url}/v1/messages?beta=true", json=talk.body(stream=stream), headers=talk.headers
    )
    response = client.send(request, stream=True)
    raw, seen = b"".join(response.iter_raw()), provider.requests[-1]
    assert (seen.body, seen.query, raw) == (request.content, "beta=true", seen.response)
    assert response.headers.get("content-encoding") == encoding
    sent = [
        (name.lower(), value) for name, value in request.headers.raw if name not in (b"Host", b"Connection")
    ]
    assert seen.raw_headers[1:] == sent
    assert {each["id"]: each["prefix_tokens"] for each in daemon.sessions()}[f"{encoding}{stream}"] == 50_005


def test_a_compressed_error_keeps_its_status_headers_and_bytes(relay):
    provider, daemon = relay
    provider.inject(Fault(status=429, encoding="gzip", headers={"retry-after": "7"}), times=1)
    response = Conversation(daemon.url).say()
    assert (response.status_code, response.headers["retry-after"]) == (429, "7")
    assert response.json()["error"]["message"] == "Injected fault"


def test_a_quiet_stream_arrives_as_it_is_sent_and_a_hang_up_reaches_the_provider(relay, client):
    provider, daemon = relay
    provider.script(Reply(duration=50_000))
    talk = Conversation(daemon.url, session="quiet")
    with client.stream(
        "POST", f"{daemon.url}/v1/messages", json=talk.body(stream=True), headers=talk.headers
    ) as reply:
        lines = reply.iter_lines()
        assert "event: ping" in lines
        assert provider.in_flight == 1
    daemon.wait_for(lambda: provider.requests[-1].aborted)
    # Its usage had arrived, so the entry is known to exist.
    daemon.wait_for(lambda: "quiet" in [each["id"] for each in daemon.sessions()])


def test_a_stream_that_the_provider_cuts_is_cut_for_the_client_too(relay):
    provider, daemon = relay
    provider.inject(Fault(reset="midstream"), times=1)
    with pytest.raises(httpx.TransportError):
        Conversation(daemon.url).say(stream=True)


@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"{not json",
        b"[]",
        b'{"model":"m","messages":[1]}',
        b"\xff\xfe",
        b'{"model":"m","messages":' + b"[" * 900,
    ],
    ids=lambda body: repr(body[:30]),
)
def test_what_cannot_be_parsed_is_forwarded_untouched(relay, body):
    provider, daemon = relay
    provider.inject(Fault(status=400), times=1)
    before = daemon.ask("/status")["untracked_requests"]
    assert daemon.post(body).status_code == 400
    assert provider.requests[-1].body == body
    assert daemon.ask("/status")["untracked_requests"] == before + 1


@pytest.mark.parametrize(
    ("method", "target", "body"),
    [
        ("GET", "/v1/models?limit=2&x=%2F", None),
        ("HEAD", "/api/hello", None),
        ("DELETE", "/v1/files/a%20b", None),
        ("POST", "/v1/files", iter([b"sent ", b"in chunks"])),
    ],
)
def test_every_other_path_and_method_passes_through(relay, client, method, target, body):
    provider, daemon = relay
    response = client.request(method, daemon.url + target, content=body, headers=HEADERS)
    seen = provider.requests[-1]
    assert (seen.method, seen.query, response.status_code) == (method, target.partition("?")[2], seen.status)
    assert seen.body == (b"sent in chunks" if body else b"")


def test_an_offer_to_upgrade_to_http_2_does_not_lose_the_body(relay):
    _, daemon = relay
    offer = {"connection": "Upgrade, HTTP2-Settings", "upgrade": "h2c", "http2-settings": "AAMAAABk"}
    assert Conversation(daemon.url, headers=offer).say().status_code == 200


@pytest.mark.parametrize(
    ("path", "headers", "status"),
    [
        ("/v1/messages", {"host": "rebound.example"}, 403),
        ("/v1/messages", {"host": "localhost.example:80"}, 403),
        ("/v1/messages", {"origin": "https://example.com"}, 403),
        ("/v1/messages", {"origin": "null"}, 403),
        ("/route/removed/v1/messages", {}, 404),
    ],
)
def test_web_pages_and_unknown_routes_reach_no_upstream(relay, client, path, headers, status):
    provider, daemon = relay
    before = len(provider.requests)
    response = client.post(daemon.url + path, headers=HEADERS | headers, content=b"{}")
    assert (response.status_code, response.json()["type"], len(provider.requests)) == (
        status,
        "error",
        before,
    )


def test_no_credential_is_added_and_only_the_owner_can_reach_the_files(relay, client):
    provider, daemon = relay
    Conversation(daemon.url).say()
    assert client.post(f"{daemon.url}/v1/messages", json=Conversation("").body()).status_code == 401
    assert "x-api-key" not in provider.requests[-1].headers
    assert {path.stat().st_mode & 0o077 for path in daemon.state.iterdir()} == {0}
    with pytest.raises(ConnectionRefusedError), socket.create_connection(("127.0.0.2", daemon.port), 5):
        pass


def test_an_unreachable_upstream_is_an_error_in_the_providers_own_shape(provider):
    with (
        Daemon(provider, anthropic_upstream=f"http://127.0.0.1:{free_port()}") as daemon,
        anthropic.Anthropic(base_url=daemon.url, api_key=KEY, max_retries=0) as sdk,
        pytest.raises(anthropic.InternalServerError, match="keepwarm cannot reach") as caught,
    ):
        sdk.messages.create(model=MODEL, max_tokens=5, messages=[{"role": "user", "content": "Hello"}])
    assert caught.value.body["error"]["type"] == "api_error"


def test_aborted_requests_leave_no_body_or_socket_behind(client):
    with (
        Simulator(speed=60, keep_bodies=False) as provider,
        Daemon(provider, policy="fixed:0", held_mib=4) as daemon,
    ):
        provider.inject(Fault(stall=float("inf")), when=lambda request: "x-abort" in request.headers)

        def send(number):
            talk = Conversation(daemon.url, 250_000, topic=str(number))
            if number % 2:
                assert talk.say().is_success
                return
            with pytest.raises(httpx.TimeoutException):
                client.post(
                    f"{daemon.url}/v1/messages",
                    json=talk.body(),
                    headers=HEADERS | {"x-abort": "1"},
                    timeout=0.3,
                )
            assert daemon.ask("/status")["held_bytes"] <= 4 << 20

        with ThreadPoolExecutor(8) as pool:
            list(pool.map(send, range(60)))
        daemon.wait_for(lambda: daemon.ask("/status")["held_bytes"] == 0)
        daemon.wait_for(lambda: provider.in_flight == 0 and provider.connections <= 5)
