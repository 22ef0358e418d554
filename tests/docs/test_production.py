"""The page needs a database, a collector and something that receives webhooks."""

import json
import os
from base64 import b64encode

import pytest

from loopback import Loopback
from manual import follow

pytest.importorskip("phase_memory_postgres")
pytest.importorskip("phase_memory_otlp")

from postgres_server import PostgresServer, find_postgres
from servers import OtlpReceiver


def test_a_reader_can_follow_the_page(tmp_path):
    if not find_postgres():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("PostgreSQL is not installed")
    with PostgresServer() as postgres, OtlpReceiver() as collector, Loopback() as webhook:
        follow(
            "docs/guides/production.md",
            tmp_path,
            DATABASE_URL=postgres.url,
            COLLECTOR_URL=collector.url,
            COLLECTOR_TOKEN="t" * 32,
            WEBHOOK_URL=webhook.url,
            WEBHOOK_SECRET="whsec_" + b64encode(bytes(32)).decode(),
        )
        assert {event["actor"] for event in postgres.events()} == {"ops"}
    assert [json.loads(each.body)["type"] for each in webhook.seen] == ["review.pending"]
    assert {each["api"]["operation"] for each in collector.records()} == {"memory.delete_request"}
