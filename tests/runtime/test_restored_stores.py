"""A store that is behind its log is refused, and accepting it undoes no erasure, hold or review."""

import json
import multiprocessing
import os
import shutil
import sqlite3
from contextlib import closing
from types import SimpleNamespace

import pytest
from langgraph.store.memory import InMemoryStore as LangGraphStore

from commands import run
from phase_memory import AuditError, InvalidInput, Runtime, StoreError
from phase_memory.adapters.jsonl_files import JsonlLog
from phase_memory.adapters.jsonl_sink import JsonlSink
from phase_memory.adapters.memory_store import InMemoryStore
from phase_memory.adapters.sqlite_store import SqliteStore
from phase_memory.audit import SigningKey
from phase_memory.config.workspace import create_workspace
from phase_memory.integrations.langgraph import GovernedStore
from stores import EVERYONE, approve, backup, carry_out, of, pending, recalled, refusal
from support import node

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
KEY = SigningKey("example.com/restored", bytes(32)).secret
BEHIND = "doctor --accept-store"


def copy_database(source, target):
    with closing(sqlite3.connect(source)) as old, closing(sqlite3.connect(target)) as new:
        old.backup(new)


class Workspace:
    def __init__(self, folder):
        self.folder, self.file = folder, folder / "memory.db"

    def open(self, *, early=False, store=None, **options):
        """With `early`, it writes as 0.2.0 did, whose sink kept no bookmarks."""
        sink = JsonlSink(self.folder / "audit" / "events.jsonl", signing_key=KEY, **options)
        sink = SimpleNamespace(write=sink.write, close=sink.close) if early else sink
        return Runtime(store=store or SqliteStore(self.file), sinks=[sink], review={})

    def back_up(self):
        copy_database(self.file, self.folder / "backup.db")

    def overwrite(self):
        shutil.copyfile(self.folder / "backup.db", self.file)

    def rename_over(self):
        shutil.copyfile(self.folder / "backup.db", self.folder / "next.db")
        (self.folder / "next.db").replace(self.file)

    def restore_through_sqlite(self):
        copy_database(self.folder / "backup.db", self.file)

    def holds(self, text):
        return any(text in file.read_bytes() for file in self.folder.glob("memory.db*"))


@pytest.fixture
def workspace(tmp_path):
    return Workspace(tmp_path / "workspace")


@pytest.fixture(params=[False, True], ids=["now", "0.2.0"])
def early(request):
    return request.param


def stock(workspace, runtime):
    nodes = [node("a", "zebra"), node("b", "zebras", derived_from=["a"]), node("c", "otter")]
    runtime.import_graph(nodes, "g")
    workspace.back_up()


def governed(inner, runtime):
    return GovernedStore(inner, runtime, **of("notes"))


def erase(runtime, id="a", **caller):
    return carry_out(runtime, runtime.request_delete("g", id, **caller), **caller)


def assert_refused(runtime):
    for operation in (
        lambda: runtime.plan_activation("g"),
        lambda: runtime.compile_package("g"),
        lambda: runtime.read_node("g", "a"),
        lambda: runtime.export_graph("g", raw=True),
        lambda: runtime.import_graph([node("new")], "g"),
        lambda: governed(LangGraphStore(), runtime).search(("notes",)),
        lambda: governed(LangGraphStore(), runtime).apply_approved(),
        runtime.list_reviews,
        runtime.diagnose_store,
    ):
        with pytest.raises(StoreError, match=BEHIND):
            operation()


def test_a_restored_store_is_refused_until_its_erasures_are_applied(workspace, early):
    with workspace.open(early=early) as runtime:
        stock(workspace, runtime)
        erase(runtime)
    for _ in range(2):
        workspace.overwrite()
        with workspace.open() as runtime:
            assert_refused(runtime)
            accepted = runtime.accept_store().data
            assert accepted["deleted"] == ["a", "b"]
            assert accepted["receipts"][0]["erased"]
            assert not workspace.holds(b"zebra")
            assert recalled(runtime) == ["c"]
            assert runtime.list_reviews().data["actions"] == []
            assert runtime.import_graph([node("z", "zebra")], "g").data["pending"]
            assert runtime.diagnose_store().data["healthy"]
            assert not runtime.accept_store().data["accepted"]


@pytest.mark.parametrize("lost", ["import", "edit", "request", "review"])
def test_any_lost_change_is_noticed(workspace, early, lost):
    with workspace.open(early=early) as runtime:
        stock(workspace, runtime)
        action = pending(runtime.request_delete("g", "a"))
        workspace.back_up()
        {
            "import": lambda: runtime.import_graph([node("d")], "g"),
            "edit": lambda: runtime.refresh("g", "c", text="otters"),
            "request": lambda: runtime.request_delete("g", "c"),
            "review": lambda: approve(runtime, action, approved=False),
        }[lost]()
    workspace.overwrite()
    with workspace.open() as runtime:
        assert_refused(runtime)


@pytest.mark.parametrize("restore", ["overwrite", "rename_over", "restore_through_sqlite"])
@pytest.mark.parametrize("later_nodes", [0, 300])
def test_a_store_that_is_put_back_under_a_process_is_refused(workspace, restore, later_nodes):
    with workspace.open() as runtime:
        stock(workspace, runtime)
        erase(runtime)
        runtime.import_graph([node(f"n{n}", f"note {n}") for n in range(later_nodes)], "h")
        assert recalled(runtime) == ["c"]
        getattr(workspace, restore)()
        with pytest.raises(StoreError):
            recalled(runtime)
        with pytest.raises(StoreError):
            runtime.import_graph([node("new")], "g")
        with pytest.raises(StoreError), workspace.open() as another:
            recalled(another)


def test_a_deletion_that_waited_holds_its_nodes_again(workspace, early):
    with workspace.open(early=early) as runtime:
        stock(workspace, runtime)
        action = pending(runtime.request_delete("g", "a", actor="agent"))
        approve(runtime, action)
        approve(runtime, pending(runtime.request_delete("g", "c")), approved=False)
    workspace.overwrite()
    with workspace.open() as runtime:
        assert runtime.accept_store().data["held"] == ["a", "b"]
        assert recalled(runtime) == ["c"]
        assert runtime.list_reviews().data["status"] == {action["id"]: "pending"}
        assert runtime.list_reviews(settled=True).data["actions"]
        assert refusal(approve, runtime, action, actor="agent") == "review_by_requester"
        approve(runtime, action)
        assert runtime.apply_lifecycle([action]).data["receipts"][0]["deleted"] == ["a", "b"]


@pytest.mark.parametrize("in_backup", [True, False])
def test_a_spent_approval_stays_spent(workspace, early, in_backup):
    with workspace.open(early=early) as runtime:
        stock(workspace, runtime)
        action = pending(runtime.stabilize("g", "c"))
        review = approve(runtime, action).data["review"]
        if in_backup:
            workspace.back_up()
        runtime.apply_lifecycle([action])
    workspace.overwrite()
    with workspace.open() as runtime:
        runtime.accept_store()
        assert refusal(runtime.apply_lifecycle, [action], reviews=[review]) == "review_used"
        assert carry_out(runtime, runtime.stabilize("g", "c")).data["applied"] == [action["id"]]


@pytest.mark.parametrize("caller", [of("acme"), EVERYONE])
def test_accepting_erases_no_namesake(workspace, early, caller):
    with workspace.open(early=early) as runtime:
        for graph in "gh":
            nodes = [node("a", f"{graph} of {t}", tenant=t) for t in ("acme", "globex")]
            runtime.import_graph(nodes, graph, **EVERYONE)
        workspace.back_up()
        carry_out(runtime, runtime.request_delete("g", "a", **of("acme")), **caller)
    workspace.overwrite()
    with workspace.open() as runtime:
        assert runtime.accept_store().data["held"] == []
        assert not workspace.holds(b"g of acme")
        assert recalled(runtime, **of("globex")) == ["a"]
        assert workspace.holds(b"h of acme")


@pytest.mark.parametrize("applied", [False, True])
def test_a_node_that_was_restricted_since_is_withheld_until_a_review(workspace, applied):
    restricted = [node("c", "otter", labels=["hr"])]
    with workspace.open() as runtime:
        stock(workspace, runtime)
        asked = runtime.import_graph(restricted, "g")
        if applied:
            carry_out(runtime, asked)
    workspace.overwrite()
    with workspace.open() as runtime:
        assert runtime.accept_store().data["held"] == ["c"]
        assert recalled(runtime) == ["a", "b"]
        carry_out(runtime, runtime.import_graph(restricted, "g"))
        assert recalled(runtime) == ["a", "b", "c"]
        assert recalled(runtime, policy_context={"denied_labels": ["hr"]}) == ["a", "b"]


def test_a_wrapped_item_stays_held(workspace, early):
    inner = LangGraphStore()
    with workspace.open(early=early) as runtime:
        (store := governed(inner, runtime)).put(("notes",), "k", {"text": "zebra"})
        workspace.back_up()
        store.delete(("notes",), "k")
    workspace.overwrite()
    with workspace.open() as runtime:
        runtime.accept_store()
        assert governed(inner, runtime).get(("notes",), "k") is None
        (action,) = runtime.list_reviews(**EVERYONE).data["actions"]
        approve(runtime, action["id"], approved=False, **EVERYONE)
        assert governed(inner, runtime).get(("notes",), "k").value == {"text": "zebra"}


def test_a_wrapped_item_whose_restriction_waited_stays_withheld(workspace):
    inner = LangGraphStore()
    with workspace.open() as runtime:
        (store := governed(inner, runtime)).put(("notes",), "k", {"text": "zebra"})
        workspace.back_up()
        store.put(("notes",), "k", {"text": "zebra", "labels": ["hr"]})
    workspace.overwrite()
    with workspace.open() as runtime:
        runtime.accept_store()
        assert governed(inner, runtime).search(("notes",)) == []


def test_archiving_the_log_hides_no_erasure(workspace, early, tmp_path):
    with workspace.open(early=early, max_bytes=1) as runtime:
        stock(workspace, runtime)
        erase(runtime)
    with workspace.open() as runtime:
        runtime.sinks[0].archive(tmp_path / "archive")
    workspace.overwrite()
    with workspace.open() as runtime:
        assert_refused(runtime)
        with pytest.raises(InvalidInput, match="--archive"):
            runtime.accept_store()
        with pytest.raises(InvalidInput, match="list of folders"):
            runtime.accept_store(archives=tmp_path / "archive")
        with pytest.raises(InvalidInput, match="policy_context"):
            runtime.accept_store(policy_context="acme")
        assert runtime.accept_store(archives=[tmp_path / "archive"]).data["deleted"] == ["a", "b"]


@pytest.mark.parametrize("trick", ["move the store", "lose the bookmarks"])
def test_a_restored_store_is_refused_without_its_bookmark(workspace, trick):
    with workspace.open() as runtime:
        stock(workspace, runtime)
        erase(runtime)
    if trick == "move the store":
        workspace.file = workspace.folder / "backup.db"
    else:
        (workspace.folder / "audit/events.jsonl.stores").write_bytes(b"{")
        workspace.open().close()
        workspace.overwrite()
    with workspace.open() as runtime:
        assert_refused(runtime)


@pytest.mark.parametrize("loss", [os.unlink, lambda file: file.write_bytes(b"")])
def test_a_lost_store_is_an_error_until_one_starts_afresh(workspace, early, loss):
    with workspace.open(early=early) as runtime:
        stock(workspace, runtime)
        erase(runtime)
    loss(workspace.file)
    with workspace.open() as runtime:
        assert_refused(runtime)
        runtime.accept_store()
        assert runtime.import_graph([node("a", "zebra"), node("d")], "g").data["added"] == 1


@pytest.mark.parametrize("name", ["memory.db", "memory.db-wal", "memory.db-shm"])
def test_no_write_to_an_unlinked_file_is_acknowledged(tmp_path, name):
    with Runtime(store=SqliteStore(tmp_path / "memory.db")) as runtime:
        runtime.import_graph([node("a")], "g")
        (tmp_path / name).unlink()
        with pytest.raises(StoreError, match="was removed"):
            runtime.import_graph([node("b")], "g")


def test_a_writer_whose_lock_was_removed_cannot_commit(tmp_path):
    with closing(SqliteStore(tmp_path / "memory.db")) as store, store.lock():
        (tmp_path / "memory.db-lock").unlink()
        with pytest.raises(StoreError, match="was removed"):
            store.commit([])


def test_once_a_store_has_its_bookmark_the_log_is_not_read(workspace, early, monkeypatch):
    with workspace.open(early=early) as runtime:
        stock(workspace, runtime)
    workspace.open().close()
    monkeypatch.delattr(JsonlLog, "lines")
    with workspace.open() as runtime:
        erase(runtime)
        assert recalled(runtime) == ["c"]


def test_stores_that_are_not_behind_are_not_refused(workspace, early, tmp_path):
    with workspace.open(early=early) as runtime:
        stock(workspace, runtime)
    shutil.copytree(workspace.folder, tmp_path / "whole")
    with workspace.open(early=early) as runtime:
        erase(runtime)
        wrapped = governed(LangGraphStore(), runtime)
        wrapped.put(("notes",), "k", {"text": "one"})
        wrapped.put(("notes",), "k", {"text": "two"})
        runtime.request_delete("g", "c", dry_run=True)
        workspace.back_up()
    workspace.open().close()
    workspace.overwrite()  # a backup that lacks nothing
    for _ in range(2):
        with workspace.open(store=InMemoryStore()) as runtime:
            assert runtime.import_graph([node("m")], "g").data["added"] == 1
    with workspace.open() as runtime:
        runtime.import_graph([node("e")], "g")
    with Workspace(shutil.copytree(workspace.folder, tmp_path / "copy")).open() as runtime:
        assert recalled(runtime) == ["c", "e"]
    shutil.rmtree(tmp_path / "copy" / "audit")
    with Workspace(tmp_path / "copy").open() as runtime:
        assert recalled(runtime) == ["c", "e"]
    shutil.copytree(tmp_path / "whole", workspace.folder, dirs_exist_ok=True)
    with workspace.open() as runtime:
        assert [*backup(runtime)] == ["a", "b", "c"]


@pytest.mark.parametrize("failing", ["set_bookmarks", "write"])
def test_an_acceptance_that_is_cut_short_can_be_finished(workspace, failing):
    with workspace.open() as runtime:
        stock(workspace, runtime)
        erase(runtime)
    workspace.overwrite()
    with workspace.open() as runtime, pytest.raises(AuditError):
        setattr(runtime.sinks[0], failing, None)
        runtime.accept_store()
    with workspace.open() as runtime:
        runtime.accept_store()
        assert recalled(runtime) == ["c"]
        assert not workspace.holds(b"zebra")


def test_a_backup_from_the_middle_of_a_change_is_refused_too(workspace):
    with workspace.open() as runtime:
        write = runtime.sinks[0].write
        runtime.sinks[0].write = lambda events: workspace.back_up() or write(events)
        runtime.import_graph([node("a", "zebra")], "g")
        runtime.sinks[0].write = write
        erase(runtime)
    for _ in range(2):
        workspace.overwrite()
        with workspace.open() as runtime:
            assert_refused(runtime)
            assert runtime.accept_store().data["deleted"] == ["a"]


def test_two_stores_may_share_a_log(workspace):
    for round in range(2):
        for name in ("one.db", "two.db"):
            with workspace.open(store=SqliteStore(workspace.folder / name)) as runtime:
                runtime.import_graph([node(f"n{round}")], "g")
                assert len(recalled(runtime)) == round + 1


def work_beside_others(workspace, name):
    for number in range(4):
        with workspace.open() as runtime:
            runtime.import_graph([node(f"{name}{number}", f"{name} {number}")], "g")
            if number % 2:
                erase(runtime, f"{name}{number}")
            recalled(runtime)


def test_writers_that_race_raise_no_alarm(workspace):
    fork = multiprocessing.get_context("fork")
    writers = [fork.Process(target=work_beside_others, args=(workspace, name)) for name in "wxyz"]
    for writer in writers:
        writer.start()
    for writer in writers:
        writer.join()
    assert [writer.exitcode for writer in writers] == [0] * 4


def test_the_command_line_gives_the_way_on_to_those_who_may_take_it(tmp_path):
    create_workspace(tmp_path, "ops")
    workspace = Workspace(tmp_path)
    with Runtime.from_config(tmp_path / "phase-memory.toml") as runtime:
        runtime.import_graph([node("a", "zebra")], "g", actor="ops")
        workspace.back_up()
        action = pending(runtime.request_delete("g", "a", actor="agent:x"))
        approve(runtime, action, actor="ops")
        runtime.apply_lifecycle([action], actor="ops")
    workspace.overwrite()
    refused = run("doctor", "--actor", "ops", "--json", cwd=tmp_path)
    assert refused.returncode == 1
    assert BEHIND in json.loads(refused.stdout)["problem"]
    assert run("doctor", "--accept-store", "--actor", "agent:x", cwd=tmp_path).returncode == 3
    accepted = run("doctor", "--accept-store", "--actor", "ops", cwd=tmp_path)
    assert "Nodes erased again: 1." in accepted.stdout
    assert "is sound" in accepted.stdout
    events = map(json.loads, (tmp_path / "audit/events.jsonl").read_text().splitlines())
    (event,) = (each for each in events if each["details"].get("accepted"))
    assert (event["actor"], event["details"]["erased"]) == ("ops", True)
