"""A runtime that keeps an index answers as one that has just read the store."""

import random
from contextlib import suppress

import pytest

from phase_memory import Denied, InvalidInput, Runtime
from phase_memory.adapters.memory_store import InMemoryStore
from phase_memory.store import write_set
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


def answers(runtime, reader):
    exported = runtime.export_graph("g", **reader)
    return exported.data, [*exported.diagnostics], recalled(runtime, **reader)


def change_something(runtime, chance):
    id, other = (f"n{chance.randrange(12)}" for _ in range(2))
    caller = chance.choice([{}, of("t"), of("u")])
    marked, text = caller | {"approval_marker": "test"}, f"text {chance.random()}"
    labels = {"labels": chance.sample(["a", "b", "c"], chance.randrange(3))}
    changes = [
        lambda: runtime.import_graph([node(id, text, **labels)], "g", **caller),
        lambda: runtime.import_graph([node(id, text, derived_from=[other])], "g", **caller),
        lambda: runtime.import_graph([{"source": id, "target": other}], "g", **caller),
        lambda: runtime.refresh("g", id, text, **marked),
        lambda: runtime.refresh("g", id, fields=labels, **marked),
        lambda: runtime.archive("g", id, **marked),
        lambda: runtime.compact("g", [id, other], **marked),
        lambda: runtime.request_delete("g", id, **chance.choice([caller, marked])),
    ]
    with suppress(Denied, InvalidInput):
        chance.choices(changes, [6, 2, 2, 4, 4, 1, 2, 1])[0]()


@pytest.mark.parametrize("store", STORES)
@pytest.mark.parametrize("seed", range(3))
def test_a_kept_index_follows_the_changes_of_another_runtime(tmp_path, store, seed):
    chance = random.Random(seed)
    with Runtime(store=open_store(store, tmp_path)) as writer:
        warm = Runtime(store=writer.store)
        for _ in range(120):
            change_something(writer, chance)
            reader = chance.choice(READERS)
            assert answers(warm, reader) == answers(Runtime(store=writer.store), reader)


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


def test_more_changes_than_a_stamp_lists_are_not_missed():
    recalled(runtime := stocked(node("first")))
    ids = [f"n{at}" for at in range(write_set.MOST_IDS)] + ["x" * 5000]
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
    runtime.refresh("g", "zebra", "edited")
    carry_out(runtime, runtime.request_delete("g", "zebra"))
    assert "zebra" not in str([row for row in rows(runtime, "stamp") if row.shelf == "stamp"])
