"""A PostgreSQL store that is behind its log is refused, whichever sink keeps that log."""

import psycopg
import pytest

from phase_memory import ConfigError, Runtime, StoreError
from phase_memory.adapters.jsonl_sink import JsonlSink
from phase_memory.runtime.backup import back_up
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


@pytest.mark.parametrize("table", ["[store]", "[[sinks]]"])
def test_backup_refuses_what_is_in_postgres_and_names_the_remedy(postgres, tmp_path, table):
    key = f'signing_key = "{postgres.signing_key.secret}"' if table == "[[sinks]]" else ""
    (config := tmp_path / "phase-memory.toml").write_text(
        '[gateway]\nuse = "allow-all"\n[[sinks]]\nuse = "jsonl"\npath = "audit/events.jsonl"\n'
        f'{table}\nuse = "postgres"\nurl = "{postgres.url}"\n{key}\n'
    )
    with Runtime.from_config(config) as runtime:
        assert runtime.plan_activation([node("a")]).data["selected"]
    with pytest.raises(ConfigError, match=r"pg_dump.*--accept-store"):
        back_up(config, tmp_path / "backup.tar", with_keys=True)
    assert not (tmp_path / "backup.tar").exists()
