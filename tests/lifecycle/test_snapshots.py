"""A runtime that keeps an index answers as one that has just read the store."""

import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import pytest

from phase_memory import Denied, InvalidInput, Runtime
from phase_memory.adapters.match import MatchClassifier
from phase_memory.adapters.memory_store import InMemoryStore
from phase_memory.recall.presenting import Presentation, Scrubbed
from phase_memory.store import stamps
from stores import EVERYONE, STORES, carry_out, of, open_store, pending, recalled, rows, stocked
from support import node

READERS = [{}, of("t"), of("t", denied_labels=["a"]), of("t", denied_labels=["b"]), EVERYONE]


class WatchedStore(InMemoryStore):
    """Counts the nodes that it gives, and can let a write in before a read by id."""

    nodes_read = 0
    interruption = None

    def read(self, shelves, graph, tenants, ids=None, skip=()):
        if ids and "node" in shelves and (write := self.interruption):
            self.interruption = None
            write()
        found = super().read(shelves, graph, tenants, ids, skip)
        self.nodes_read += sum(row.shelf == "node" for row in found)
        return found


WORDS = ["tea", "teas", "coffee", "medical", "planning", "plan", "猫咪", "ann@mail.example.org"]
START = datetime(2030, 1, 1, tzinfo=UTC)


def answers(runtime, reader, query):
    ranked = runtime.plan_activation("g", query=query, **reader)
    shown = runtime.present_graph(
        "g",
        lambda visible: Presentation("", value=(visible.nodes, visible.edges)),
        scrubbed=vars(runtime).setdefault("scrubbed", Scrubbed()),
        **reader,
    )
    return [
        runtime.plan_activation("g", **reader).data,
        ranked.data,
        [*ranked.diagnostics],
        runtime.list_nodes("g", **reader).data,
        shown.data,
    ]


def change_something(runtime, chance, now):
    id, other = (f"n{chance.randrange(16)}" for _ in range(2))
    caller = chance.choice([{}, of("t"), of("t"), of("u")])
    marked = caller | {"approval_marker": "test"}
    text = " ".join([*chance.choices(WORDS, k=chance.randrange(1, 5)), str(chance.random())[:6]])
    expiry = now + timedelta(minutes=chance.randrange(-5, 30))
    fields = chance.choice(
        [
            {"labels": chance.sample(["a", "b", "c"], chance.randrange(3))},
            {"tags": chance.sample(["a", "b", "c"], chance.randrange(3))},
            {"score": chance.randrange(3)},
            {"expires_at": expiry.isoformat()},
            {"derived_from": [other]},
        ]
    )
    changes = [
        lambda: runtime.import_graph([node(id, text, **fields)], "g", **caller),
        lambda: runtime.import_graph([node(id, text, derived_from=[other])], "g", **caller),
        lambda: runtime.import_graph([{"source": id, "target": other}], "g", **caller),
        lambda: runtime.refresh("g", id, text, **marked),
        lambda: runtime.refresh("g", id, fields=fields, **chance.choice([caller, marked, marked])),
        lambda: runtime.archive("g", id, **marked),
        lambda: runtime.compact("g", [id, other], **marked),
        lambda: runtime.request_delete("g", id, **chance.choice([caller, marked])),
    ]
    with suppress(Denied, InvalidInput):
        chance.choices(changes, [6, 2, 2, 4, 4, 1, 1, 1])[0]()


@pytest.mark.parametrize("store", STORES)
@pytest.mark.parametrize("seed", range(4))
def test_a_kept_index_follows_the_changes_of_another_runtime(tmp_path, store, seed):
    chance, now = random.Random(seed), START
    classifiers = [MatchClassifier(label="a", terms=["medical"])] if seed % 2 else []
    options = {"classifiers": classifiers, "clock": lambda: now, "key": bytes(32)}
    with Runtime(store=open_store(store, tmp_path), **options) as writer:
        warm, reader = Runtime(store=writer.store, **options), {}
        for _ in range(120):
            now += timedelta(minutes=chance.choice([0, 0, 1, 3, -1]))
            for _ in range(chance.choice([1, 1, 3])):
                change_something(writer, chance, now)
            reader = chance.choice(READERS) if chance.random() < 0.2 else reader
            query, cold = " ".join(chance.sample(WORDS, 2)), Runtime(store=writer.store, **options)
            assert answers(warm, reader, query) == answers(cold, reader, query)


def test_diagnostics_that_are_read_later_are_those_of_their_own_call():
    runtime = stocked(node("a", secret=True), node("b"))
    earlier = runtime.plan_activation("g")
    runtime.import_graph([node("c", secret=True)], "g")
    assert [each["node_id"] for each in runtime.plan_activation("g").diagnostics] == ["a", "c"]
    assert [each["node_id"] for each in earlier.diagnostics] == ["a"]


def test_readers_and_a_writer_can_share_an_index():
    runtime = stocked(node("open", "tea"), node("closed", "tea", secret=True))

    def write():
        for at in range(150):
            source = "closed" if at % 2 else "open"
            runtime.import_graph([node(f"{source}{at}", "tea", derived_from=[source])], "g")

    def read():
        while not written.done():
            envelope = runtime.plan_activation("g", query="tea")
            assert all(each["id"].startswith("open") for each in envelope.data["selected"])
            assert len(envelope.data["selected"]) == envelope.data["allowed"]
            assert len([*envelope.diagnostics]) == envelope.data["withheld"]

    with ThreadPoolExecutor(3) as pool:
        written = pool.submit(write)
        for each in [pool.submit(read), pool.submit(read), written]:
            each.result()
    assert len(recalled(runtime)) == 76


def test_a_request_for_a_deletion_and_many_writes_read_only_their_nodes():
    runtime = stocked(*(node(f"n{at}") for at in range(500)), store=(store := WatchedStore()))
    recalled(runtime)
    runtime.request_delete("g", "n0")
    for at in range(200):
        runtime.import_graph([node(f"new{at}")], "g")
    store.nodes_read = 0
    assert recalled(runtime)[::698] == ["n1", "new199"]
    assert store.nodes_read == 201


def test_a_text_that_is_no_longer_shown_does_not_change_the_order():
    texts = {"a": "tea", "b": "coffee"} | {f"n{at}": "tea" for at in range(5)}
    runtime = stocked(*(node(id, text, labels=[id[0]]) for id, text in texts.items()))
    assert recalled(runtime, query="tea coffee")[:2] == ["b", "a"]
    for at in range(5):
        runtime.request_delete("g", f"n{at}")
    assert recalled(runtime, query="tea coffee") == ["a", "b"]


def test_a_recall_after_a_few_changes_reads_only_their_nodes():
    runtime = stocked(*(node(f"n{at}") for at in range(200)), store=(store := WatchedStore()))
    recalled(runtime)
    runtime.refresh("g", "n7", "edited")
    runtime.import_graph([node("new")], "g")
    store.nodes_read = 0
    selected = runtime.plan_activation("g").data["selected"]
    assert (store.nodes_read, selected[7]["text"], selected[-1]["id"]) == (2, "edited", "new")


def test_an_import_with_a_plain_edge_reads_only_its_ends():
    runtime = stocked(*(node(f"n{at}") for at in range(200)), store=(store := WatchedStore()))
    store.nodes_read = 0
    runtime.import_graph([node("new"), {"source": "new", "target": "n7"}], "g")
    assert store.nodes_read < 5


def test_more_changes_than_a_stamp_lists_are_not_missed(monkeypatch):
    monkeypatch.setitem(stamps._MOST_BYTES, stamps.EARLIER, 4000)
    recalled(runtime := stocked(node("first")))
    ids = [f"n{at}" for at in range(stamps.MOST_IDS)] + ["x" * 5000]
    for batch in (ids[:-1], ids[-1:]):
        for id in batch:
            runtime.import_graph([node(id)], "g")
        assert recalled(runtime)[-len(batch) :] == batch


def test_a_commit_during_the_catching_up_is_seen_whole():
    runtime = stocked(node("a"), node("b"), store=(store := WatchedStore()))
    recalled(runtime)
    runtime.refresh("g", "a", "one")
    store.interruption = lambda: runtime.import_graph([node("a", "two"), node("b", "two")], "g")
    assert [each["text"] for each in runtime.plan_activation("g").data["selected"]] == ["two"] * 2


def test_an_edge_that_was_imported_while_it_waited_stands_once():
    edge = {"source": "child", "target": "late"}
    runtime = stocked(node("child", derived_from=["late"]))
    waiting = runtime.import_graph([node("late"), edge], "g")
    assert pending(waiting)["kind"] == "add"
    runtime.import_graph([edge], "g")
    recalled(runtime)
    carry_out(runtime, waiting)
    assert runtime.export_graph("g").data["edges"] == [edge]


def test_no_stamp_keeps_a_deleted_id():
    runtime = stocked(node("zebra"), node("b"))
    for at in range(80):  # more than the stamp's first row takes
        runtime.refresh("g", "zebra", f"edit {at}")
    carry_out(runtime, runtime.request_delete("g", "zebra"))
    assert "zebra" not in str([row for row in rows(runtime, "stamp") if row.shelf == "stamp"])
