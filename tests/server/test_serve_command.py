import re
import shutil
import signal
import socket
import ssl
import subprocess
import time
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from itertools import count
from os import environ
from pathlib import Path

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from commands import run
from loopback import Certificates, Loopback, reply
from service import Service, as_command, bearer, clients, events, in_thread, token_of, workspace
from support import node

EXAMPLE = Path(__file__).parents[2] / "examples" / "node"


def test_with_no_credentials_it_prints_a_link_and_can_use_tls(tmp_path):
    certificates = Certificates(tmp_path)
    config = workspace(tmp_path, '[server]\ntls_cert_file = "srv.pem"')
    with as_command(config, "--link-as", "ops") as served:
        assert "sign in as ops" in served.process.stderr.readline()
        link = served.process.stderr.readline().strip()
        with Service(served.url, verify=ssl.create_default_context(cafile=certificates.ca)) as it:
            assert link.startswith("https://127.0.0.1:")
            assert "Secure" in it.get(link).headers["Set-Cookie"]
            assert it.post("/v1/activate", json={"nodes": []}).status_code == 200
        served.process.send_signal(signal.SIGINT)
        assert (served.process.stderr.read(), served.process.wait()) == ("", 0)


def test_headers_without_end_are_refused(tmp_path):
    with (
        as_command(workspace(tmp_path)) as served,
        socket.create_connection(("127.0.0.1", served.base_url.port), timeout=30) as client,
    ):
        client.sendall(b"GET /healthz HTTP/1.1\r\nHost: localhost\r\nLong: " + b"a" * 70_000)
        assert client.recv(100).startswith(b"HTTP/1.1 4")


def test_it_says_why_it_cannot_listen(tmp_path):
    workspace(tmp_path, "")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = run("serve", "--port", taken.getsockname()[1], cwd=tmp_path)
    assert result.returncode == 2
    assert re.fullmatch(r"error: cannot listen .* change --host or --port\n", result.stderr)


def test_a_shutdown_under_load_loses_no_event(tmp_path):
    def slowly(seen):
        time.sleep(0.05)
        return reply()

    with Loopback(slowly) as receiver:
        secret = b64encode(bytes(32)).decode()
        hook = f'use = "webhook"\nurl = "{receiver.url}"\nsecret = "{secret}"\n'
        config = workspace(tmp_path, f'{clients()}[[sinks]]\n{hook}events = ["audit.event"]')
        answered, numbers = [], count()

        def write(served):
            with suppress(httpx.TransportError):
                for number in numbers:
                    if number == 40:
                        served.process.terminate()
                    answer = served.send_as("ops", "import", nodes=[node(number)], graph_id="g")
                    answered.append(answer.json()["operation_id"])

        with as_command(config) as served:
            with ThreadPoolExecutor(4) as pool:
                [*pool.map(write, [served] * 4)]
            assert served.process.wait() == 0
    logged = events(tmp_path)
    assert len(answered) >= 37
    assert {each["operation_id"] for each in logged if each["stage"] == "done"} == {*answered}
    assert len(receiver.seen) == len(logged) == 2 * len(answered)
    verified = run("audit", "verify", "--json", cwd=tmp_path)
    assert verified.returncode == 0 and '"unsealed":0' in verified.stdout


def test_the_metrics_tell_how_long_the_oldest_review_has_waited(tmp_path):
    tables = f'[server]\nmetrics_token = "{token_of("scraper")}"\n{clients()}'
    allow = '"server:metrics" = ["event.read", "queue.all_tenants", "review.record"]'
    an_hour_ago = datetime.now(UTC) - timedelta(hours=1)
    with in_thread(workspace(tmp_path, tables, allow), clock=lambda: an_hour_ago) as service:

        def scrape():
            text = service.get("/metrics", headers=bearer("scraper")).text
            assert "acme" not in text
            samples = (s for each in text_string_to_metric_families(text) for s in each.samples)
            return {
                (s.name.removeprefix("phase_memory_"), *s.labels.values()): s.value for s in samples
            }

        assert scrape()[("oldest_pending_review_age_seconds",)] == 0
        for who in ("agent:acme", "agent:globex"):
            service.data(who, "import", nodes=[node("a")], graph_id="g")
            service.data(who, "forget", graph_id="g", node_id="a")
        service.get("/acme")
        found = scrape()
    assert found[("pending_reviews",)] == 2
    assert 3600 <= found[("oldest_pending_review_age_seconds",)] < 3900
    assert found["request_duration_seconds_count", "/v1/forget", "200"] == 2
    assert found["request_duration_seconds_count", "other", "404"] == 1


def test_the_node_example_recalls_through_fetch(tmp_path):
    if not shutil.which("node"):
        (pytest.fail if environ.get("CI") else pytest.skip)("Node is not installed")
    with in_thread(workspace(tmp_path)) as service:
        given = {"PHASE_MEMORY_URL": service.url, "SUPPORT_TOKEN": token_of("agent:acme")}
        command = ["node", EXAMPLE / "recall.mjs"]
        printed = subprocess.check_output(command, env=environ | given, text=True)
    assert "Refunds go to [REDACTED:email" in printed
    assert "disputed" not in printed and "attacker" not in printed
    assert "Waiting for a review: 1" in printed
