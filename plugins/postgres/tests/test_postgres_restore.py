"""A PostgreSQL store that is behind its log is refused, whichever sink keeps that log."""

import psycopg
import pytest

from phase_memory import Runtime, StoreError
from phase_memory.adapters.jsonl_sink import JsonlSink
from phase_memory_postgres import PostgresSink, PostgresStore
from stores import carry_out, recalled
from support import node


@pytest.mark.parametrize("log", ["jsonl", "postgres"])
def test_a_restored_store_is_refused_until_it_is_accepted(postgres, tmp_path, log):
    key = postgres.signing_key.secret
    if log == "jsonl":
        sink = JsonlSink(tmp_path / "events.jsonl", signing_key=key)
    else:
        sink = PostgresSink(postgres.url, signing_key=key)
    with (
        Runtime(store=PostgresStore(postgres.url), sinks=[sink]) as runtime,
        psycopg.connect(postgres.url, autocommit=True) as admin,
    ):
        runtime.import_graph([node("a", "zebra"), node("b")], "g")
        admin.execute("CREATE TEMP TABLE backup AS TABLE phase_memory.rows")
        carry_out(runtime, runtime.request_delete("g", "a"))
        admin.execute("TRUNCATE phase_memory.rows; INSERT INTO phase_memory.rows TABLE backup")
        with pytest.raises(StoreError, match="--accept-store"):
            recalled(runtime)
        assert runtime.accept_store().data["deleted"] == ["a"]
        assert recalled(runtime) == ["b"]
