import asyncio
import hashlib
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from multiprocessing import get_context

import pytest

from example_backend import FolderBackend
from phase_memory import InvalidInput, Runtime
from phase_memory.ports import Ref
from stores import open_store

ANN = {"tenant": "ann"}


def texts(guard):
    return sorted(item.value["text"] for item in guard.search())


def approve(runtime, envelope):
    (action,) = envelope.data["actions"]
    runtime.record_review(action, approved=True, actor="reviewer", policy_context=ANN)
    return action


@pytest.fixture
def backend(tmp_path):
    return FolderBackend(tmp_path / "items")


@pytest.mark.parametrize("store", ["memory", "sqlite"])
def test_eight_tenants_are_in_their_backend_at_once(tmp_path, store):
    everyone = threading.Barrier(8)

    class Slow(FolderBackend):
        def put(self, items):
            everyone.wait(20)
            return super().put(items)

    with Runtime(store=open_store(store, tmp_path)) as runtime:
        guards = [
            runtime.govern(Slow(tmp_path / "items"), policy_context={"tenant": tenant})
            for tenant in "abcdefgh"
        ]
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(lambda guard: guard.put("k", {"text": guard.scope.tenant}), guards))
        assert [texts(guard) for guard in guards] == [[tenant] for tenant in "abcdefgh"]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("has_deleted", [False, True])
def test_a_crash_inside_the_backend_loses_no_approved_deletion(tmp_path, backend, has_deleted):
    class Crashing(FolderBackend):
        def delete(self, items):
            if has_deleted:
                super().delete(items)
            os._exit(7)

    def crash():
        runtime = Runtime(store=open_store("sqlite", tmp_path))
        guard = runtime.govern(Crashing(backend.root), policy_context=ANN)
        guard.put("k", {"text": "tea"})
        approve(runtime, guard.delete("k"))
        guard.apply_approved()

    child = get_context("fork").Process(target=crash)
    child.start()
    child.join(60)
    assert child.exitcode == 7
    with Runtime(store=open_store("sqlite", tmp_path)) as runtime:
        guard = runtime.govern(backend, policy_context=ANN)
        assert texts(guard) == []
        guard.apply_approved()
        assert backend.get([Ref("k", "ann")]) == []
        assert runtime.list_reviews(policy_context=ANN).data["actions"] == []
        assert guard.put("other", {"text": "coffee"}).data["created"]


def test_an_approval_is_for_the_content_that_the_reviewer_saw(backend):
    runtime = Runtime()
    guard = runtime.govern(backend, policy_context=ANN)
    guard.put("k", {"text": "zebra"})
    action = approve(runtime, guard.delete("k"))
    assert "zebra" in str(runtime.show_review(action, policy_context=ANN).data["diff"])
    backend.put([backend.get([Ref("k", "ann")])[0]._replace(value={"text": "horse"})])
    assert guard.apply_approved()["applied"] == [] and texts(guard) == ["horse"]


def test_what_derives_from_an_item_is_hidden_while_its_deletion_waits(backend):
    runtime = Runtime()
    guard = runtime.govern(backend, policy_context=ANN, actor="agent")
    guard.put("k", {"text": "is ill"})
    guard.put("s", {"text": "in short, ill", "derived_from": ["k"]})
    guard.bind(actor="dpo").delete("k")
    guard.put("t", {"text": "still ill", "derived_from": ["k"]})
    assert guard.put("copy", {"text": "Is ill"}).data["pending"]
    assert texts(guard) == []


def test_an_update_keeps_other_fields_but_no_digest_of_the_secret_that_it_removes(backend):
    text = "my pin is 4821"
    digest = hashlib.sha256(text.encode()).hexdigest()
    before = {"text": text, "about": {"commit": "9fceb02d0ae5", "seen": digest}}
    after = {"commit": "9fceb02d0ae5", "seen": "[REDACTED]"}
    runtime = Runtime()
    guard = runtime.govern(backend, policy_context=ANN)
    guard.put("k", before)
    guard.update("k", {"text": "ask Bob"})
    assert guard.get("k").value["about"] == after
    runtime.import_graph([{"id": "k", **before}], "g")
    runtime.refresh("g", "k", "ask Bob")
    assert runtime.read_node("g", "k").data["node"]["about"] == after


@pytest.mark.parametrize("key", [None, 1, Ref("k")])
def test_a_key_must_be_a_string(backend, key):
    guard = Runtime().govern(backend, policy_context=ANN)
    for call in (guard.get, guard.delete, lambda key: guard.put(key, {})):
        with pytest.raises(InvalidInput, match="'key': must be a string"):
            call(key)


def test_it_can_be_awaited(backend):
    guard = Runtime().govern(backend, policy_context=ANN)
    asyncio.run(guard.aio.put("k", {"text": "ann@example.com"}))
    assert asyncio.run(guard.aio.get("k")).value == {"text": "[REDACTED:email]"}
