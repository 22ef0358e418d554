"""A runtime that keeps an index answers as one that has just read the store."""

import multiprocessing
import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from threading import Event, Thread

import pytest

from phase_memory import ClassifierError, Denied, InvalidInput, Runtime
from phase_memory.adapters.match import MatchClassifier
from phase_memory.adapters.memory_store import InMemoryStore
from phase_memory.integrations.mcp.tools import MemoryTools
from phase_memory.recall.presenting import Presentation, Scrubbed
from phase_memory.store import snapshots, stamps
from stores import (
    EVERYONE,
    STORES,
    approve,
    carry_out,
    of,
    open_store,
    pending,
    recalled,
    rows,
    stocked,
)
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
        lambda: runtime.label(
            "g", [id, other], **{chance.choice(["add", "remove"]): "a"}, **caller
        ),
        lambda: runtime.undo(run=f"run{chance.randrange(8)}"),
        lambda: runtime.erase_subject(chance.choice("tu"), mentions=chance.choice([[], "coffee"])),
        lambda: settle_something(runtime, chance),
    ]
    with suppress(Denied, InvalidInput), runtime.agent_run(f"run{chance.randrange(8)}"):
        chance.choices(changes, [12, 4, 4, 8, 8, 2, 2, 2, 2, 1, 0.5, 4])[0]()


def settle_something(runtime, chance):
    for action in runtime.list_reviews(**EVERYONE).data["actions"][-1:]:
        approve(runtime, action, approved=(approved := chance.random() < 0.7), **EVERYONE)
        if approved:
            runtime.apply_lifecycle([action], **EVERYONE)


@pytest.mark.parametrize(("seed", "store"), [*enumerate([*STORES, "memory", "memory"])])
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


def test_notices_that_are_read_later_are_not_about_later_records():
    runtime = stocked(node("a"))
    earlier = runtime.plan_activation("g")
    runtime.import_graph([{"source": "a", "target": "nowhere"}], "g")
    assert [each["code"] for each in runtime.plan_activation("g").diagnostics] == ["dangling_edge"]
    assert [*earlier.diagnostics] == []


def test_a_classifier_that_fails_on_a_write_does_not_uncover_a_kind():
    class Kinds:
        name, fails = "kinds", False

        def classify(self, memories):
            if self.fails:
                raise OSError
            return [["a"] if each.record["kind"] == "oncology" else [] for each in memories]

    reader = of("t", denied_labels=["a"])
    runtime = stocked(node("n", kind="oncology"), classifiers=[classifier := Kinds()])
    earlier = runtime.plan_activation("g", **reader)
    runtime.refresh("g", "n", "edited")
    classifier.fails = True
    with pytest.raises(ClassifierError):
        runtime.plan_activation("g", **reader)
    assert [each["record"]["kind"] for each in earlier.diagnostics] == ["note"]
    classifier.fails = False
    assert recalled(runtime, **reader) == []


@pytest.mark.parametrize("read", [Runtime.plan_activation, Runtime.export_graph])
def test_a_restriction_that_is_applied_during_a_read_holds(read):
    class Store(InMemoryStore):
        then = None

        def read(self, shelves, graph, tenants, ids=None, skip=()):
            found = super().read(shelves, graph, tenants, ids, skip)
            if "edge" in shelves and (write := self.then):
                self.then = None
                write()
            return found

    runtime = stocked(node("n", "zebra", labels=["b"]), store=(store := Store()))
    waiting = runtime.refresh("g", "n", fields={"labels": ["a"]})
    store.then = lambda: carry_out(runtime, waiting)
    assert "zebra" not in str(read(runtime, "g", policy_context={"denied_labels": ["a"]}).data)
    assert store.then is None


def test_a_writer_does_not_wait_for_a_reader_that_waits_for_the_store(monkeypatch):
    monkeypatch.setattr(snapshots, "_WRITERS_PATIENCE", 0.01)
    runtime, reading, writing = stocked(node("a")), Event(), Event()
    tools, view = MemoryTools(runtime, "g"), snapshots.Snapshots.view

    def presenter(visible):
        reading.set()
        runtime.import_graph([node("b")], "g")
        return Presentation("")

    reader = Thread(target=runtime.present_graph, args=("g", presenter), daemon=True)

    def view_after_the_reader(self, tx, *arguments, **options):
        if tx.request.operation == "graph.import":
            writing.set()
            reader.start()
            reading.wait()
        return view(self, tx, *arguments, **options)

    monkeypatch.setattr(snapshots.Snapshots, "view", view_after_the_reader)
    entities = {"entities": [{"name": "Ann", "entityType": "person", "observations": []}]}
    writer = Thread(target=tools.call, args=("create_entities", entities), daemon=True)
    writer.start()
    assert writing.wait(5)
    for each in (writer, reader):
        each.join(5)
        assert not each.is_alive()
    assert len(recalled(runtime)) == 3


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_fork_can_read_diagnostics_while_a_thread_of_its_parent_had_the_index():
    runtime = stocked(node("a", secret=True))
    earlier = runtime.plan_activation("g")
    child = multiprocessing.get_context("fork").Process(target=list, args=[earlier.diagnostics])

    def presenter(visible):
        forking = Thread(target=child.start)
        forking.start()
        forking.join()
        return Presentation("")

    runtime.present_graph("g", presenter)
    child.join(5)
    child.kill()
    assert child.exitcode == 0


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
    for _ in range(2):  # the second query's index is kept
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
