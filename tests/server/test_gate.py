import socket
from types import SimpleNamespace

import pytest

from phase_memory.server.errors import HttpError
from phase_memory.server.rates import Rate
from service import Service, bearer, clients, events, in_thread, refusal, workspace

TABLES = """
[server]
allowed_hosts = ["Memory.example.com"]
max_request_bytes = 2000
[server.proxy]
header = "X-User"
addresses = ["127.0.0.1"]
any_tenant = true
actor_prefix = ""
"""
PING = b'{"jsonrpc": "2.0", "id": 1, "method": "ping"}'
BODIES = {"/v1/activate": b'{"nodes": []}', "/mcp": PING}
JSON = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    config = workspace(tmp_path_factory.mktemp("gate"), TABLES + clients())
    with in_thread(config, "ops") as service:
        service.get(service.app.state.link.path)
        yield service


@pytest.mark.parametrize(
    ("host", "status"),
    [
        *((each, 200) for each in ("localhost:1", "[::1]:80", "10.1.2.3", "memory.example.com")),
        *((each, 421) for each in ("another.example", "localhost.example", "[", "")),
    ],
)
def test_only_known_names_and_addresses_are_served(service, host, status):
    assert service.get("/healthz", headers={"Host": host}).status_code == status


@pytest.mark.parametrize("path", BODIES)
@pytest.mark.parametrize("credential", [{}, {"X-User": "reviewer"}], ids=["cookie", "proxy"])
def test_another_site_cannot_use_what_the_browser_adds(service, path, credential):
    def send(headers):
        return service.post(path, content=BODIES[path], headers=JSON | credential | headers)

    for own in ({}, {"Sec-Fetch-Site": "same-origin"}, {"Origin": service.url}):
        assert send(own).status_code == 200
    before = events(service.folder)
    for site in ("cross-site", "same-site"):
        assert refusal(send({"Sec-Fetch-Site": site})) == (403, "cross_site")
    for origin in ("https://another.example", "http://127.0.0.1:1", "null"):
        assert refusal(send({"Origin": origin})) == (403, "cross_site")
    for form in ("text/plain", "text/plain; application/json", "multipart/form-data"):
        assert refusal(send({"Content-Type": form})) == (415, "not_json")
    assert "access-control-allow-origin" not in service.options(path).headers
    assert refusal(service.get(path)) == (405, "method_not_allowed")
    assert events(service.folder) == before


@pytest.mark.parametrize("path", BODIES)
def test_a_request_past_the_limit_is_refused_however_it_is_sent(service, path):
    fits = BODIES[path].ljust(2000)
    assert service.post(path, content=fits, headers=JSON).status_code == 200
    for content in (fits + b" ", iter([fits, b" "])):
        answer = service.post(path, content=content, headers=JSON)
        assert refusal(answer) == (413, "too_large")
        assert "max_request_bytes" in answer.text


def test_a_request_that_never_ends_is_given_up(service, monkeypatch):
    monkeypatch.setattr("phase_memory.server.gate.BODY_SECONDS", 0.1)
    head = "POST /v1/activate HTTP/1.1\r\nHost: localhost\r\nX-User: ops\r\nContent-Length: 9\r\n"
    with socket.create_connection(("127.0.0.1", service.base_url.port), timeout=30) as slow:
        slow.sendall(f"{head}Content-Type: application/json\r\n\r\n{{".encode())
        assert slow.recv(100).startswith(b"HTTP/1.1 408")


def test_one_caller_past_its_rate_does_not_stop_another(tmp_path):
    with in_thread(workspace(tmp_path, "[server]\nrequests_per_minute = 3\n" + clients())) as it:
        answers = [it.send_as("agent:acme", "activate", nodes=[]) for _ in range(4)]
        assert [each.status_code for each in answers] == [200, 200, 200, 429]
        assert 1 <= int(answers[-1].headers["Retry-After"]) <= 60
        assert it.post("/mcp", content=PING, headers=JSON | bearer("agent:acme")).status_code == 429
        assert it.send_as("agent:other", "activate", nodes=[]).status_code == 200


def test_no_answer_is_kept_by_a_cache(service):
    for answer in (service.send_as("ops", "activate", nodes=[]), service.get("/nowhere")):
        assert answer.headers["Cache-Control"] == "no-store"


@pytest.mark.parametrize("path", ["/", "/metrics", "/login?token=wrong"])
def test_strangers_are_limited_and_shut_nobody_out(tmp_path, monkeypatch, path):
    monkeypatch.setattr("phase_memory.server.credentials._UNAUTHORIZED_PER_MINUTE", 2)
    with in_thread(workspace(tmp_path), "ops") as it:
        assert [it.get(path).status_code for _ in range(3)] == [401, 401, 429]
        assert refusal(it.send_as("nobody", "activate", nodes=[])) == (429, "too_many_requests")
        assert it.send_as("agent:acme", "activate", nodes=[]).status_code == 200
        assert it.get(it.app.state.link.path).status_code == 303


def test_a_rate_starts_afresh_each_minute(monkeypatch):
    clock, rate = SimpleNamespace(monotonic=lambda: 0), Rate(1, "from here", "stop")
    monkeypatch.setattr("phase_memory.server.rates.time", clock)
    rate.count("a")
    clock.monotonic = lambda: 45
    with pytest.raises(HttpError, match="wait 15 seconds"):
        rate.count("a")
    clock.monotonic = lambda: 60
    rate.count("a")


@pytest.mark.parametrize(
    ("path", "host", "words"),
    [
        ("/nowhere", "localhost", "no page at this address"),
        ("/login?token=used", "localhost", "link is used or wrong"),
        ("/", "another.example", "allowed_hosts"),
    ],
)
def test_a_browser_is_refused_with_a_page(service, path, host, words):
    with Service(service.url) as browser:
        answer = browser.get(path, headers={"Accept": "text/html,*/*;q=0.8", "Host": host})
    assert answer.is_client_error and "<h1>" in answer.text and words in answer.text
    assert "default-src 'none'" in answer.headers["Content-Security-Policy"]
