"""Owner keys and tags in streams, imports, stores and wrapped systems."""

import io
import json
import sqlite3
from contextlib import closing

import pytest
from langgraph.store.memory import InMemoryStore

from wrapping import offline

# isort: split
from phase_memory import Denied, InvalidInput, MemoryGraph, Runtime
from phase_memory.adapters.sqlite_store import SqliteStore
from phase_memory.integrations.langgraph import GovernedStore
from phase_memory.integrations.mem0 import GovernedMemory

ALICES = {"id": "n", "text": "a memory", "metadata": {"owner": "alice"}}
IN_DOUBT = r'tenant = "(metadata\.)?owner" if .* not_tenant = "owner"'
PAST = "2020-01-01T00:00:00Z"


def ids(runtime, graph, **context):
    data = runtime.plan_activation(graph, policy_context=context).data
    return [each["id"] for each in data["selected"]]


def in_a_stream(runtime, tenant):
    line, output = io.BytesIO(json.dumps(ALICES).encode() + b"\n"), io.BytesIO()
    runtime.redact(line, output=output, policy_context={"tenant": tenant})
    return b"a memory" in output.getvalue()


def in_a_graph(runtime, tenant):
    return bool(ids(runtime, MemoryGraph([ALICES]), tenant=tenant))


@pytest.mark.parametrize("shows", [in_a_stream, in_a_graph])
def test_an_owner_is_refused_until_the_config_settles_it(shows):
    with pytest.raises(InvalidInput, match=IN_DOUBT):
        shows(Runtime(), "bob")
    assert shows(Runtime(), None)
    assert shows(Runtime(fields={"not_tenant": ["owner"]}), "bob")
    for path in ("owner", "metadata.owner"):
        runtime = Runtime(fields={"tenant": path})
        assert (shows(runtime, "alice"), shows(runtime, "bob")) == (True, False)


def test_an_import_gives_no_tenant_what_may_be_anothers():
    def imported(tenant, /, **fields):
        runtime = Runtime(fields=fields)
        runtime.import_graph([ALICES], "g", policy_context={"tenant": tenant})
        return ids(runtime, "g", tenant=tenant)

    with pytest.raises(InvalidInput, match=IN_DOUBT):
        imported("bob")
    with pytest.raises(Denied, match="out of scope"):
        imported("bob", tenant="owner")
    assert imported("alice", tenant="owner") == imported("bob", not_tenant="owner") == ["n"]


def test_nodes_that_were_stored_unread_are_read_now(tmp_path):
    def opened(**fields):
        return Runtime(store=SqliteStore(tmp_path / "m.db"), key=bytes(32), fields=fields)

    opened().import_graph([ALICES, {"id": "t", "text": "x", "tags": ["hr"]}], "g")
    with closing(sqlite3.connect(tmp_path / "m.db")) as database:
        # They are filed as by a release that did not know these keys.
        assert sum('{"tags":' in line for line in database.iterdump()) == 0
    assert opened().diagnose_store().data["healthy"]
    assert ids(opened(), "g", denied_labels=["hr"]) == ["n"]
    with pytest.raises(InvalidInput, match=IN_DOUBT):
        ids(opened(), "g", tenant="bob")
    assert ids(opened(not_tenant="owner"), "g", tenant="bob") == ["n", "t"]
    assert ids(opened(tenant="owner"), "g", tenant="bob") == ["t"]
    assert ids(opened(tenant="owner"), "g", tenant="alice") == ["n", "t"]


def test_a_wrapped_store_names_the_key_for_which_it_withholds(caplog):
    inner = InMemoryStore()
    inner.put(("facts",), "k", {"text": "a memory", "owner": "alice"})

    def count(tenant, /, **fields):
        return len(GovernedStore(inner, Runtime(fields=fields), {"tenant": tenant}).search(()))

    assert count("bob") == 0
    assert 'not_tenant = "owner"' in caplog.text
    assert (count("bob", tenant="owner"), count("alice", tenant="owner")) == (0, 1)
    assert count("bob", not_tenant="owner") == 1


def test_mem0_recalls_nothing_that_its_metadata_restricts(tmp_path):
    inner = offline.open_memory(tmp_path, offline.Model())
    restrictions = [{"tags": ["hr"]}, {"expires_at": PAST}, {"state": "deleted"}, {"org_id": "x"}]
    for at, metadata in enumerate([{"state": "Texas"}, *restrictions]):
        inner.add(f"memory {at}", agent_id="bot", metadata=metadata, infer=False)
    memory = GovernedMemory(inner, Runtime(), {"tenant": "bob", "denied_labels": ["hr"]})
    found = memory.get_all(filters={"agent_id": "bot"})["results"]
    offline.close(inner)
    assert [each["memory"] for each in found] == ["memory 0"]


def test_a_new_tag_needs_no_review_and_a_summary_has_all_its_sources_tags():
    runtime = Runtime()
    runtime.import_graph([{"id": id, "text": id, "tags": [id]} for id in "ab"], "g")
    assert runtime.refresh("g", "a", fields={"tags": ["a", "c"]}).data["applied"]
    runtime.compact("g", ["a", "b"], approval_marker="ops")
    (summary,) = runtime.plan_activation("g").data["selected"]
    assert summary["tags"] == ["a", "b", "c"]


def test_a_tag_is_scrubbed_on_a_write_like_other_text():
    inner, runtime = InMemoryStore(), Runtime(writes={"scrub": True})
    store = GovernedStore(inner, runtime, {"tenant": "bob"}, tenant_position=1)
    store.put(("memories", "bob"), "k", {"text": "x", "tags": ["ann@example.com"]})
    assert inner.get(("memories", "bob"), "k").value["tags"] == ["[REDACTED:email]"]


def test_an_invalidated_edge_is_not_recalled():
    edges = [{"source": "a", "target": "b", "invalid_at": at} for at in (PAST, None)]
    graph = {"nodes": [{"id": id, "text": id} for id in "ab"], "edges": edges}
    assert Runtime().plan_activation(graph).data["edges"] == edges[1:]
