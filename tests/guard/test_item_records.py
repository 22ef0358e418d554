"""The record beside each item: labels, origin and revisions."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from threading import Barrier, BrokenBarrierError
from unittest.mock import Mock

import pytest

from dict_backend import DictBackend, at, ref
from phase_memory import Denied, InvalidInput, NotFound, Runtime, StoreError
from phase_memory.config.workspace import create_workspace
from phase_memory.ports import Item, Page
from stores import approve, of, pending
from support import EMAIL

ANN = of("ann")
DENYING = {"denied_labels": ["restricted"]}
TEXTS = {"tea": "Likes tea", "hr/pay": "Earns a lot", "hr/plan": "Is leaving"}


def texts(runtime, **context):
    found = runtime.plan_activation("notes", **of("ann", **context)).data["selected"]
    return sorted(node["text"] for node in found)


def wrapped(backend, **options):
    runtime = Runtime(**{"policy": DENYING, **options})
    return runtime, runtime.govern(backend, actor="agent", **ANN)


@pytest.fixture(params=["backend", "stored graph"])
def runtime(request):
    backend = DictBackend(**{key: {"text": text} for key, text in TEXTS.items()})
    runtime = Runtime(policy=DENYING)
    if request.param == "backend":
        runtime.govern(backend)
    else:
        nodes = [{"id": id, "text": text, "phase": "rigid"} for id, text in TEXTS.items()]
        runtime.import_graph(nodes, "notes", **ANN)
    yield runtime
    assert not backend.calls["put"]


def test_a_label_counts_at_once_and_goes_only_with_a_review(runtime):
    assert (
        len(runtime.label("notes", matching="hr/*", add="Restricted", **ANN).data["applied"]) == 2
    )
    assert texts(runtime) == ["Likes tea"]
    assert runtime.label("notes", "hr/pay", add="hr", **ANN).data["applied"]
    action = pending(runtime.label("notes", "hr/pay", remove="restricted", actor="a", **ANN))
    assert texts(runtime) == ["Likes tea"]
    assert "restricted" in str(runtime.show_review(action, **ANN).data["diff"])
    approve(runtime, action, **ANN)
    runtime.apply_lifecycle(action, **ANN)
    assert texts(runtime) == ["Earns a lot", "Likes tea"]
    assert texts(runtime, denied_labels=["hr"]) == ["Likes tea"]


def test_a_label_lets_no_reader_in_without_a_review(runtime):
    runtime.label("notes", "tea", add="public", **ANN)
    assert texts(runtime, required_labels=["public"]) == []
    caller = of("ann", required_labels=["public"])
    action = pending(runtime.label("notes", "hr/pay", add="public", actor="a", **caller))
    assert texts(runtime, required_labels=["public"]) == []
    approve(runtime, action, **ANN)
    runtime.apply_lifecycle(action, **ANN)
    assert texts(runtime, required_labels=["public"]) == ["Earns a lot"]


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"node_ids": "tea"}, "either to add"),
        ({"node_ids": "tea", "add": "a", "remove": "b"}, "either to add"),
        ({"add": "a"}, "name the memories"),
        ({"node_ids": "tea", "add": EMAIL}, "personal data"),
        ({"matching": "it/*", "add": "restricted"}, "no memory of yours matches"),
        ({"node_ids": ["tea", "gone"], "add": "restricted"}, "'gone' is not in this"),
    ],
)
def test_a_bad_request_labels_nothing(runtime, options, error):
    with pytest.raises(InvalidInput, match=error):
        runtime.label("notes", **options, **ANN)
    assert len(texts(runtime)) == 3


def test_a_dry_run_and_another_tenant_label_nothing(runtime):
    runtime.label("notes", "tea", add="restricted", dry_run=True, **ANN)
    with pytest.raises(NotFound):
        runtime.label("notes", matching="*", add="restricted", **of("bob"))
    assert len(texts(runtime)) == 3


def test_labelling_does_not_spoil_a_deletion_that_waits(runtime):
    action = pending(runtime.request_delete("notes", "tea", actor="ann", **ANN))
    runtime.label("notes", "tea", add="restricted", actor="agent", **ANN)
    assert "Likes tea" not in texts(runtime)
    approve(runtime, action, **ANN)
    assert runtime.apply_lifecycle(action, **ANN).data["receipts"]


def test_an_items_own_label_is_not_ours_to_remove():
    runtime, _ = wrapped(DictBackend(pay={"text": "Earns a lot", "labels": ["restricted"]}))
    with pytest.raises(InvalidInput, match="in its own data"):
        runtime.label("notes", "pay", remove="restricted", **ANN)


def test_an_added_label_outlasts_every_overwrite_and_reaches_what_derives():
    backend = DictBackend(a={"text": "One"}, b={"text": "Two", "derived_from": ["a"]})
    runtime, guard = wrapped(backend, policy={})
    runtime.label("notes", "a", add="hr", **ANN)
    assert guard.put("a", {"text": "Three", "labels": None}, **at()).data["applied"]
    assert texts(runtime, denied_labels=["hr"]) == []
    backend.items[ref("a")] = {"text": "Four"}
    assert guard.bind({"tenant": "ann", "denied_labels": ["hr"]}).search() == []
    assert texts(runtime) == ["Four", "Two"]


@pytest.mark.parametrize(
    "restriction",
    [
        {"labels": ["restricted"]},
        {"tags": "restricted"},
        {"secret": True},
        {"trust_zone": "vault"},
        {"reauthorization": "cfo"},
        {"expires_at": "2001-01-01T00:00:00Z"},
        {"derived_from": ["nowhere"]},
    ],
    ids=str,
)
@pytest.mark.parametrize("left", [None, {}, {"labels": [], "tags": [], "secret": False}])
def test_a_system_that_drops_or_overwrites_metadata_loses_no_restriction(restriction, left):
    backend = DictBackend(keeps_only_text=left is None)
    runtime, guard = wrapped(backend)
    guard.put("k", {"text": "Hidden", **restriction}, **at())
    backend.items[ref("k")] = {"text": "Hidden", **(left or {})}
    assert guard.search() == [] and guard.get("k", **at()) is None and texts(runtime) == []


def test_an_overwrite_keeps_a_restriction_that_the_system_has_dropped():
    runtime, guard = wrapped(DictBackend(keeps_only_text=True), policy={})
    guard.put("k", {"text": "One", "labels": ["hr"]}, **at())
    assert guard.put("k", {"text": "Two"}, **at()).data["applied"]
    assert texts(runtime, denied_labels=["hr"]) == []
    approve(runtime, pending(guard.update("k", {"labels": []}, **at())), **ANN)
    guard.apply_approved()
    assert texts(runtime, denied_labels=["hr"]) == ["Two"]


def test_a_write_that_fails_halfway_leaves_no_item_without_its_restrictions():
    backend = DictBackend(keeps_only_text=True)
    _, guard = wrapped(backend)
    backend.put = lambda items: DictBackend.put(backend, items) or 1 / 0
    with pytest.raises(ZeroDivisionError):
        guard.put("k", {"text": "Hidden", "labels": ["restricted"]}, **at())
    assert backend.items and guard.search() == []


def test_a_copy_has_the_hidden_values_and_the_added_labels():
    backend = DictBackend(a={"text": f"Write to {EMAIL}"}, s={"text": "x", "secret": True})
    runtime, guard = wrapped(backend)
    runtime.label("notes", "a", add="hr", **ANN)
    guard.copy("a", "b", **at())
    assert backend.items[ref("b")] == backend.items[ref("a")]
    assert texts(runtime, denied_labels=["hr"]) == []
    for key, new_key in (("s", "c"), ("gone", "c"), ("a", "b")):
        with pytest.raises(InvalidInput):
            guard.copy(key, new_key, **at())


def test_a_write_that_would_lose_anothers_is_refused():
    _, guard = wrapped(DictBackend(a={"text": "One"}))
    with pytest.raises(InvalidInput, match="is taken"):
        guard.put("a", {"text": "Two"}, replace=False, **at())
    read = guard.get("a", **at()).value
    guard.update("a", {"text": "Two"}, expected=read, **at())
    with pytest.raises(InvalidInput, match="has changed"):
        guard.update("a", {"text": "Three"}, expected=read, **at())


def test_revisions_are_shown_restored_and_dropped_in_their_time():
    now = [datetime(2027, 1, 1, tzinfo=UTC)]
    backend = DictBackend(k={"text": f"One {EMAIL}"})
    runtime, guard = wrapped(backend, clock=lambda: now[0])
    assert runtime.read_node("notes", "k", **ANN).data["origin"] is None
    guard.put("k", {"text": "Two", "origin": {"actor": "the user"}}, **at())
    shown = runtime.read_node("notes", "k", **ANN).data
    assert (shown["revision"], shown["origin"]["actor"]) == (2, "agent")
    earlier = runtime.read_node("notes", "k", revision=1, **ANN).data["node"]
    assert earlier["text"] == "One [REDACTED:email]"
    runtime.refresh("notes", "k", restore=1, **ANN)
    assert backend.items[ref("k")] == {"text": f"One {EMAIL}"}
    runtime.refresh("notes", "k", "Four", **ANN)
    assert texts(runtime) == ["Four"]
    now[0] += timedelta(days=30)
    with pytest.raises(NotFound, match="revisions_expire_after"):
        runtime.read_node("notes", "k", revision=1, **ANN)
    runtime.diagnose_store(**ANN)
    assert runtime.store.read(["revision"], None, None) == []


def test_a_revision_is_withheld_by_its_own_labels_and_by_the_present_ones():
    backend = DictBackend(k={"text": "One", "labels": ["hr"]})
    runtime, guard = wrapped(backend)
    approve(runtime, pending(guard.put("k", {"text": "Two", "labels": ["it"]}, **at())), **ANN)
    guard.apply_approved()
    for label in ("hr", "it"):
        caller = of("ann", denied_labels=[label])
        assert not runtime.read_node("notes", "k", revision=1, **caller).data["allowed"]
        with pytest.raises(Denied):
            runtime.refresh("notes", "k", restore=1, **caller)


@pytest.mark.parametrize("writes", [{"scrub": True}, {"revisions_expire_after": "0s"}])
def test_no_secret_comes_into_our_store_by_a_revision(writes):
    runtime, guard = wrapped(DictBackend(k={"text": EMAIL}), writes=writes)
    assert guard.put("k", {"text": "Two"}, **at()).data["applied"]
    assert EMAIL not in str(runtime.store.read(["revision"], None, None))


@pytest.fixture
def workspace(tmp_path):
    create_workspace(tmp_path, "*")
    return tmp_path


def open_runtime(workspace, backend):
    runtime = Runtime.from_config(workspace / "phase-memory.toml")
    return runtime, runtime.govern(backend, actor="agent", **ANN)


def holds(workspace, text):
    return any(text in path.read_bytes() for path in workspace.rglob("*") if path.is_file())


def erase(runtime, guard):
    approve(runtime, pending(guard.delete("k", **at())), **ANN)
    assert guard.apply_approved()["receipts"][0]["erased"]


@pytest.mark.parametrize("vanishes", [False, True])
def test_the_record_goes_when_the_item_is_erased(workspace, vanishes):
    backend = DictBackend(k={"text": "zebra"})
    runtime, guard = open_runtime(workspace, backend)
    with runtime:
        guard.put("k", {"text": "okapi"}, **at())
        if vanishes:
            backend.items.clear()
        guard.put("k", {"text": "horse"}, **at())
        runtime.label("notes", "k", add="restricted", **ANN)
        assert holds(workspace, b"zebra")
        erase(runtime, guard)
        assert not any(holds(workspace, text) for text in (b"zebra", b"okapi", b"horse"))
        assert runtime.store.read(["labels", "origin", "revision"], None, None) == []
        assert guard.put("again", {"text": "Zebra"}, **at()).data["pending"]


def test_a_restored_store_brings_back_no_revision_and_lifts_no_label(workspace, tmp_path_factory):
    backend, backup = (
        DictBackend(k={"text": "zebra"}, a={"text": "One"}),
        tmp_path_factory.mktemp("b"),
    )
    runtime, guard = open_runtime(workspace, backend)
    with runtime:
        guard.put("k", {"text": "okapi"}, **at())
    shutil.copy(workspace / "memory.db", backup)
    runtime, guard = open_runtime(workspace, backend)
    with runtime:
        erase(runtime, guard)
        runtime.label("notes", "a", add="restricted", **ANN)
    shutil.copy(backup / "memory.db", workspace)
    with Runtime.from_config(workspace / "phase-memory.toml") as runtime:
        runtime.accept_store()
        assert not holds(workspace, b"zebra")
        assert runtime.govern(backend, **ANN).search() == []


@pytest.mark.parametrize("can_list", [True, False])
@pytest.mark.parametrize("how", ["erased", "vanished", "never there"])
def test_a_new_item_does_not_pass_for_a_missing_source(how, can_list):
    backend = DictBackend(other={"text": "Harmless"})
    runtime, guard = wrapped(backend)
    if how != "never there":
        guard.put("k", {"text": "Is ill", "labels": ["restricted"]}, **at())
    guard.put("gist", {"text": "In short, ill", "derived_from": ["k"]}, **at())
    if how == "erased":
        erase(runtime, guard)
    backend.items.pop(ref("k"), None)
    if not can_list:
        backend.list_items = Mock(side_effect=StoreError("no listing"))
    assert guard.put("k", {"text": "x"}, **at()).data["pending"]
    assert guard.copy("other", "k", **at()).data["pending"]
    assert guard.get("gist", **at()) is None


def test_an_erased_key_is_free_unless_something_derives_from_it():
    backend = DictBackend(k={"text": "One"}, gist={"text": "In short", "derived_from": ["k"]})
    runtime, guard = wrapped(backend)
    erase(runtime, guard)
    assert guard.put("k", {"text": "Two"}, **at()).data["pending"]
    del backend.items[ref("gist")]
    assert guard.put("k", {"text": "Three"}, **at()).data["created"]


@pytest.mark.parametrize("operation", ["plan", "label"])
def test_text_that_is_erased_during_a_listing_stays_erased(operation):
    backend = DictBackend(k={"text": "zebra", "expires_at": "2001-01-01T00:00:00Z"})
    runtime, guard = wrapped(backend)
    runtime.label("notes", "k", add="hr", **ANN)

    def slow(query, cursor):
        del backend.list_items
        page = backend.list_items(query, cursor)
        erase(runtime, guard)
        return page

    backend.list_items = slow
    if operation == "plan":
        assert runtime.plan_lifecycle("notes", **ANN).data["actions"] == []
    else:
        assert runtime.label("notes", matching="*", remove="hr", **ANN).data["actions"] == []
    assert "zebra" not in str(runtime.store.read(["case"], None, None))


def test_a_write_that_fails_after_it_took_effect_loses_neither_text_nor_approval():
    backend = DictBackend(k={"text": "One"})
    runtime, guard = wrapped(backend)
    action = pending(guard.put("k", {"text": "Two", "labels": ["hr"]}, **at()))
    approve(runtime, action, **ANN)
    backend.put = lambda items: DictBackend.put(backend, items) or 1 / 0
    with pytest.raises(ZeroDivisionError):
        guard.apply_approved()
    assert runtime.read_node("notes", "k", **ANN).data["origin"] is None
    assert runtime.read_node("notes", "k", revision=1, **ANN).data["node"]["text"] == "One"
    del backend.put
    assert runtime.apply_lifecycle(action, actor="dana", **ANN).data["applied"]
    assert runtime.read_node("notes", "k", **ANN).data["origin"]["actor"] == "agent"


def test_a_revision_keeps_the_labels_that_were_added_to_it():
    runtime, guard = wrapped(DictBackend(k={"text": "Earns a lot", "tags": ["a"]}), policy={})
    runtime.label("notes", "k", add="hr", **ANN)
    guard.put("k", {"text": "Harmless"}, **at())
    runtime.label("notes", "k", remove="hr", approval_marker="m", **ANN)
    outsider = of("ann", denied_labels=["hr"])
    assert not runtime.read_node("notes", "k", revision=1, **outsider).data["allowed"]
    with pytest.raises(Denied):
        runtime.refresh("notes", "k", restore=1, **outsider)
    runtime.refresh("notes", "k", restore=1, **ANN)
    assert texts(runtime) == ["Earns a lot"] and texts(runtime, denied_labels=["hr"]) == []


def test_forgetting_an_item_that_has_vanished_erases_its_revisions():
    backend = DictBackend(k={"text": "zebra"})
    runtime, guard = wrapped(backend)
    guard.put("k", {"text": "okapi"}, **at())
    backend.items.clear()
    action = pending(runtime.request_delete("notes", "k", actor="agent", **ANN))
    approve(runtime, action, **ANN)
    runtime.apply_lifecycle(action, **ANN)
    assert "zebra" not in str(runtime.store.read(["case", "revision"], None, None))


def test_an_unreadable_item_is_labelled_by_a_pattern_too():
    backend = DictBackend(k={"text": "Earns a lot"})
    runtime, _ = wrapped(backend)
    backend.list_items = lambda *_: Page([Item(ref("k"), {}, problem="its file is broken")])
    assert runtime.label("notes", matching="*", add="restricted", **ANN).data["applied"]
    del backend.list_items
    assert texts(runtime) == []


def test_two_tenants_cannot_take_one_global_key_at_once():
    class Global(DictBackend):
        has_global_keys = True

        def get(self, refs):
            found = [Item(r, v) for r, v in self.items.items() if r.key in {e.key for e in refs}]
            with suppress(BrokenBarrierError):
                both_have_looked.wait(0.2)
            return found

    def write(tenant):
        with suppress(Denied):
            runtime.govern(backend, **of(tenant)).put("faq", {"text": tenant})

    both_have_looked, backend, runtime = Barrier(2), Global(), Runtime()
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(write, ["ann", "bob"]))
    assert len(backend.items) == 1
