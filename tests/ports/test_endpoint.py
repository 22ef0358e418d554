import socket
import threading
import time
import traceback
from contextlib import ExitStack, closing

import pytest

from loopback import Certificates, Loopback, reply
from phase_memory import ConfigError
from phase_memory.ports import Endpoint, EndpointError
from phase_memory.testing._trials import across_a_fork

TOKEN = "open-" + "sesame"


@pytest.fixture(params=["http", "https"])
def connect(request, tmp_path):
    """Makes a server, and a function that posts to it with a token."""
    certificates = Certificates(tmp_path) if request.param == "https" else None
    with ExitStack() as stack:

        def connect(*answer, timeout=10):
            server = stack.enter_context(Loopback(*answer, certificates=certificates))
            trusted = certificates and certificates.ca
            endpoint = Endpoint(server.url, timeout=timeout, token=f"{TOKEN}\n", ca_file=trusted)
            stack.enter_context(closing(endpoint))
            return server, lambda body=b"hello": endpoint.post("/x", body, "text/plain").body

        yield connect


def test_a_connection_is_kept_but_not_across_a_fork(connect):
    server, post = connect()
    across_a_fork(lambda number: post(b"%d" % number))
    post(b"3")
    ports = {seen.body: seen.client_port for seen in server.seen}
    assert ports[b"0"] == ports[b"1"] == ports[b"3"] != ports[b"2"]
    assert server.seen[0].headers["Authorization"] == f"Bearer {TOKEN}"


def test_a_connection_that_the_server_dropped_is_replaced(connect):
    server, post = connect()
    server.hangs_up = True
    assert [post(b"1"), post(b"2"), post(b"3")] == [b"1", b"2", b"3"]


@pytest.mark.parametrize("at_once", [0, len(reply(b"x" * 99)) - 99], ids=["head", "body"])
def test_a_trickle_does_not_outlast_the_timeout(connect, at_once):
    hung_up = threading.Event()

    def trickle(_):
        whole = reply(b"x" * 99)
        try:
            yield whole[:at_once]
            for byte in whole[at_once:]:
                time.sleep(0.1)
                yield bytes([byte])
        finally:
            hung_up.set()

    server, post = connect(trickle, timeout=0.5)
    start = time.monotonic()
    with pytest.raises(EndpointError, match=r"did not answer within 0\.5 s"):
        post()
    assert time.monotonic() - start < 2
    assert hung_up.wait(4), "the abandoned exchange still holds its connection"
    server.answer = lambda seen: reply(seen.body)
    assert post(b"next") == b"next"


def test_a_slow_look_up_does_not_outlast_the_timeout_or_send_late(connect, monkeypatch):
    server, post = connect(timeout=0.1)
    look_up, answer = socket.getaddrinfo, threading.Event()
    monkeypatch.setattr(socket, "getaddrinfo", lambda *name: answer.wait(5) and look_up(*name))
    with pytest.raises(EndpointError, match="did not answer"):
        post()
    answer.set()
    time.sleep(0.2)
    assert server.seen == []


def test_neither_a_redirect_nor_a_proxy_is_followed(connect, monkeypatch):
    with Loopback() as elsewhere:
        for name in ("http_proxy", "https_proxy"):
            monkeypatch.setenv(name, elsewhere.url)
        _, post = connect(lambda _: reply(status=307, headers=f"Location: {elsewhere.url}\r\n"))
        with pytest.raises(EndpointError, match="redirects are not followed"):
            post()
    assert elsewhere.seen == []


@pytest.mark.parametrize(
    "answer",
    [reply(TOKEN.encode(), 401), f"{TOKEN}\r\n\r\n".encode(), reply(TOKEN.encode() * 2)[:-3], b""],
    ids=["refusal", "no HTTP", "cut short", "nothing"],
)
def test_a_bad_reply_is_an_error_that_does_not_echo_the_token(connect, answer):
    server, post = connect(lambda _: answer)
    server.hangs_up = True
    with pytest.raises(EndpointError) as failure:
        post()
    assert TOKEN not in "".join(traceback.format_exception(failure.value))


def test_a_malformed_header_is_not_logged(connect, caplog):
    _, post = connect(lambda _: reply(headers=f"Content-Length: 0\r\n{TOKEN}\r\n"))
    post()
    assert TOKEN not in caplog.text


def test_only_a_kept_connection_that_breaks_is_tried_again(connect):
    def answer(seen):
        server.hangs_up = len(server.seen) in (1, 3)
        return b"" if server.hangs_up else reply(seen.body)

    server, post = connect(answer)
    with pytest.raises(EndpointError) as failure:
        post(b"1")
    assert failure.value.transient
    assert [post(b"2"), post(b"3")] == [b"2", b"3"]
    assert [seen.body for seen in server.seen] == [b"1", b"2", b"3", b"3"]


@pytest.fixture
def offline(monkeypatch):
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_: pytest.fail("start-up must not connect"))


@pytest.mark.parametrize(
    ("url", "options", "message"),
    [
        ("http://a.invalid", {"token": TOKEN}, "unencrypted"),
        ("http://localhost.invalid", {"headers": {"X-Key": TOKEN}}, "unencrypted"),
        ("http://127.0.0.1.invalid", {"token": TOKEN}, "unencrypted"),
        (f"https://me:{TOKEN}@a.invalid", {}, "no password"),
        (f"https://a.invalid?key={TOKEN}", {}, "no password"),
        (f"https://a.invalid:{TOKEN}", {}, "url must be like"),
        ("localhost:8181", {}, "url must be like"),
        ("https://a.invalid", {"token": f"{TOKEN}\r\nX: y"}, "one line"),
        ("https://a.invalid", {"token": " "}, "not empty"),
        ("https://a.invalid", {"token": "a", "headers": {"authorization": TOKEN}}, "either"),
        ("https://a.invalid", {"ca_file": __file__}, "PEM"),
        ("https://a.invalid", {"client_cert_file": __file__}, "PEM"),
        ("http://a.invalid", {"ca_file": __file__}, "no TLS"),
        ("https://a.invalid", {"timeout": 0}, "timeout"),
        ("https://a.invalid", {"timeout": float("nan")}, "timeout"),
    ],
)
def test_unsafe_options_stop_start_up(offline, url, options, message):
    with pytest.raises(ConfigError, match=message) as failure:
        Endpoint(url, **{"timeout": 1} | options)
    assert TOKEN not in str(failure.value)


@pytest.mark.parametrize("host", ["localhost", "127.0.0.1", "[::1]", "a.invalid"])
def test_a_token_may_travel_in_clear_on_loopback_or_when_allowed(offline, host):
    url = f"http://{host}:1"
    assert Endpoint(url, timeout=1, token=TOKEN, allow_cleartext=host == "a.invalid").origin == url
