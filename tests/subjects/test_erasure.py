"""An erasure leaves no byte of a person in any file, and of others changes only the mentions."""

import multiprocessing
import os
import re
import shutil
import signal
from itertools import count

import pytest

import people
from people import EVERYONE, MENTIONS, OPS, TENANT, files_with, memories, of, reopen
from phase_memory import Runtime
from phase_memory.audit import PublicKey, verify_certificate
from phase_memory.runtime.backup import back_up
from phase_memory.runtime.restore import restore
from stores import pending, refusal
from support import node

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
FORK = multiprocessing.get_context("fork")
LOG = "audit/events.jsonl"
AFTERWARDS = {
    "crm": [
        ("bob", "A colleague"),
        ("bob", "Everyone likes tea"),
        ("bob", "Five people"),
        ("bob", "Lunch with [ERASED] on Friday"),
        ("bob", "Prefers trains"),
        (None, "Escalate to [ERASED]"),
    ],
    "support": [
        ("bob", "Call [ERASED] at five"),
        ("bob", "His boss is Ingrid"),
        ("bob", "Owes him lunch"),
        ("bob", "Prefers trains"),
    ],
    "notes": [
        ("bob", "Prefers trains\n"),
        ("bob", "Ring [ERASED].\n"),
        ("bob", "Sits by the window\n"),
    ],
    "assistant": [("bob", "Met [ERASED] in Oslo"), ("bob", "Prefers trains")],
}


def approved(runtime, **options):
    asked = runtime.erase_subject(TENANT, mentions=MENTIONS, case="DSR-41", **OPS, **options)
    runtime.record_review(pending(asked), approved=True, actor="reviewer", **EVERYONE)
    return pending(asked)


def apply(runtime, action):
    return runtime.apply_lifecycle([action], **OPS, **EVERYONE).data


def check_erased(folder, log_before):
    """The log cannot be changed, and has the id of one of Bob's nodes from before."""
    with reopen(folder) as runtime:
        assert memories(runtime) == AFTERWARDS
        assert runtime.diagnose_store(**OPS, **EVERYONE).diagnostics == []
    assert files_with(folder) == [LOG]
    assert files_with(folder, re.compile(TENANT.encode())) == [LOG]
    later = (folder / LOG).read_bytes().removeprefix(log_before).lower()
    assert not re.search(rb"quilla|zorbek|xylophon|" + TENANT.encode(), later)


def counts(stated):
    return {each["name"]: (each["deleted"], each["rewritten"]) for each in stated["stores"]}


COUNTS = {"assistant": (1, 1), "crm": (4, 4), "notes": (1, 2), "support": (1, 2)}


def test_no_byte_is_left_in_any_store_and_an_outsider_can_verify_that(workspace):
    assert {"memory.db", "store.db", "history.db", "notes/bob/todo.md"} <= {*files_with(workspace)}
    before = (workspace / LOG).read_bytes()
    with reopen(workspace) as runtime:
        data = apply(runtime, approved(runtime))
    check_erased(workspace, before)
    key = PublicKey.parse((workspace / "keys/signing.pub").read_text())
    stated = verify_certificate(data["certificate"], key)
    assert stated == data["erasure"]
    assert (stated["case"], stated["reviewers"], stated["complete"]) == (
        "DSR-41",
        ["reviewer"],
        True,
    )
    assert counts(stated) == COUNTS
    assert [each["kept"] for each in stated["stores"]] == [[], [], ["free disk blocks"], []]
    assert stated["events_with_a_mention"] == 2
    assert not re.search(f"quilla|zorbek|7946.?0958|{TENANT}", str(data), re.IGNORECASE)


def test_recall_stops_at_the_request_and_a_rejection_brings_it_back(workspace):
    def recalled(tenant):
        names = ("crm", "support", "notes", "assistant")
        return [len(runtime.plan_activation(n, **of(tenant)).data["selected"]) for n in names]

    with reopen(workspace) as runtime:
        hers, his = recalled(TENANT), recalled("bob")
        action = pending(runtime.erase_subject(TENANT, **OPS))
        runtime.import_graph([node("late", "A new xylophone")], "crm", **of(TENANT))
        assert (recalled(TENANT), recalled("bob")) == ([1, 0, 0, 0], his)  # the shared one
        why = runtime.explain_node("crm", "late", **of(TENANT)).data["reasons"]
        assert why == ["erasure_pending"]
        runtime.record_review(action, approved=False, actor="reviewer", **EVERYONE)
        assert recalled(TENANT) == [hers[0] + 1, 1, 1, 1]


def test_writes_between_request_and_approval_are_neither_missed_nor_in_its_way(workspace):
    with reopen(workspace) as runtime:
        action = approved(runtime)
        runtime.import_graph([node("late", "A new xylophone")], "new", **of(TENANT))
        runtime.import_graph([node("late", "Quilla Zorbek has left")], "new", **of("bob"))
        notes = runtime.govern(runtime.backend("notes"), **of(TENANT))
        notes.put("late.md", {"text": "A xylophone case"})
        assert apply(runtime, action)["erasure"]["complete"]
        (late,) = runtime.export_graph("new", raw=True, **OPS).data["nodes"]
    assert late["text"] == "[ERASED] has left"
    assert files_with(workspace) == [LOG]


def test_the_reviewer_sees_the_person_and_each_change(workspace):
    with reopen(workspace) as runtime:
        action = pending(runtime.erase_subject(TENANT, mentions=MENTIONS, **OPS))
        diff = "\n".join(runtime.show_review(action, raw=True, **OPS).data["diff"])
        scrubbed = "\n".join(runtime.show_review(action, **OPS, **EVERYONE).data["diff"])
    for line in (TENANT, "quilla@example.org", '+text: "Met [ERASED] in Oslo"', "red xylophone"):
        assert line in diff
    assert not re.search("quilla@|xylophon", scrubbed, re.IGNORECASE)


def test_it_resumes_after_an_outage_and_certifies_what_it_could_not_reach(workspace):
    away = (workspace / "store.db").rename(workspace.parent / "away.db")
    with reopen(workspace) as runtime:
        data = apply(runtime, action := approved(runtime))
        stated = data["erasure"]
        assert (stated["complete"], stated["open"], stated["unreached"]) == (
            False,
            True,
            ["support"],
        )
        assert data["pending"] == [action["id"]]
        assert not files_with(workspace, re.compile(b"(?i)xylophon"))
        away.rename(workspace / "store.db")
        assert runtime.plan_activation("support", **of(TENANT)).data["selected"] == []
        before = (workspace / LOG).read_bytes()
        stated = apply(runtime, action)["erasure"]
    assert (stated["complete"], counts(stated)) == (True, COUNTS)
    check_erased(workspace, before)


def apply_and_die(folder, action, step):
    """Dies after the `step`th write to the store or to a backend."""
    runtime, points = reopen(folder), count()

    def watched(method):
        def call(*arguments, **options):
            result = method(*arguments, **options)
            if next(points) == step:
                os.kill(os.getpid(), signal.SIGKILL)
            return result

        return call

    backends = [*map(runtime.backend, ("support", "notes", "assistant"))]
    writers = [(each, name) for each in backends for name in ("put", "delete", "purge")]
    vectors = backends[-1]._memory.vector_store  # which is changed before mem0's history
    for owner, name in [*writers, (vectors, "delete"), (runtime.store, "commit")]:
        setattr(owner, name, watched(getattr(owner, name)))
    apply(runtime, action)


def test_a_kill_at_any_step_is_resumed_with_the_same_result(workspace, tmp_path):
    before = (workspace / LOG).read_bytes()
    with reopen(workspace) as runtime:
        action = approved(runtime)
    for step in count():
        folder = shutil.copytree(workspace, tmp_path / str(step))
        (child := FORK.Process(target=apply_and_die, args=(folder, action, step))).start()
        child.join()
        if child.exitcode == 0:
            break
        assert child.exitcode == -signal.SIGKILL
        with reopen(folder) as runtime:
            if runtime.count_reviews(**OPS, **EVERYONE).data["open"]:
                apply(runtime, action)
            stated = runtime.erasure_certificate(action["id"], **OPS).data["erasure"]
        assert (stated["complete"], counts(stated)) == (True, COUNTS), step
        check_erased(folder, before)
    assert step > 50


def test_restoring_an_older_backup_erases_the_person_again(workspace, tmp_path):
    back_up(workspace / "phase-memory.toml", tmp_path / "backup", with_keys=True, **OPS)
    old = shutil.copytree(workspace, tmp_path / "old")
    before = (workspace / LOG).read_bytes()
    with reopen(workspace) as runtime:
        apply(runtime, approved(runtime))
    new = tmp_path / "new"
    people.opening.append(new)
    restored = restore(tmp_path / "backup", new, log=workspace / "audit", **OPS).data
    (stated,) = restored["accepted"]["erasures"]
    assert (stated["unreached"], stated["reviewers"]) == (
        ["assistant", "notes", "support"],
        ["reviewer"],
    )
    assert files_with(new) == [LOG]
    for name in ("store.db", "notes", "qdrant", "history.db"):  # the backends go back too
        (old / name).rename(new / name)
    with reopen(new) as runtime:
        (stated,) = runtime.accept_store(**OPS).data["erasures"]
        assert (stated["complete"], counts(stated)) == (True, COUNTS)
        assert runtime.import_graph([node("x", "quilla zorbek")], "crm", **OPS).data["pending"]
        (action,) = runtime.list_reviews(**OPS).data["actions"]
        runtime.record_review(action, approved=False, actor="reviewer")
    check_erased(new, before)


def test_a_store_that_was_put_back_by_hand_spares_what_the_person_has_stored_since(workspace):
    old = (workspace / "memory.db").read_bytes()
    with reopen(workspace) as runtime:
        apply(runtime, approved(runtime))
        notes = runtime.govern(runtime.backend("notes"), **of(TENANT))
        notes.put("new.md", {"text": "Is back"})
    (workspace / "memory.db").write_bytes(old)
    with reopen(workspace) as runtime:
        (stated,) = runtime.accept_store(**OPS).data["erasures"]
        assert (stated["complete"], stated["replayed"]) == (True, True)
        assert memories(runtime) == AFTERWARDS | {
            "notes": [*AFTERWARDS["notes"], (TENANT, "Is back")]
        }
    assert files_with(workspace) == [LOG]


def test_an_erasure_that_was_only_requested_waits_again_in_a_restored_store(workspace):
    old = (workspace / "memory.db").read_bytes()
    with reopen(workspace) as runtime:
        action = approved(runtime)
    (workspace / "memory.db").write_bytes(old)
    before = (workspace / LOG).read_bytes()
    with reopen(workspace) as runtime:
        assert runtime.accept_store(**OPS).data["erasures"] == []
        assert runtime.export_subject(TENANT, **OPS).data["counts"]["memory"] == 7
        assert refusal(apply, runtime, action) == "review_required"
        listed = runtime.list_nodes("support", **OPS, **EVERYONE).data
        assert "erasure_pending" in str(listed)
        before = (workspace / LOG).read_bytes()
        runtime.record_review(action, approved=True, actor="reviewer", **EVERYONE)
        assert counts(apply(runtime, action)["erasure"]) == COUNTS
    check_erased(workspace, before)


@pytest.mark.parametrize("waits", [False, True])
@pytest.mark.parametrize(
    "item", [5, None, "a value pack", ["value"], {"namespace": ["shop"], "key": "k", "value": {}}]
)
def test_a_memorys_own_field_called_item_is_just_a_field(item, waits):
    runtime = Runtime()
    with runtime.agent_run() as run:
        if waits:
            run.mark_untrusted("https://shop.example")
        runtime.import_graph([node("order", "Sold to Quilla Zorbek", item=item)], "g", **of("bob"))
    assert apply(runtime, approved(runtime))["erasure"]["complete"]
    for action in runtime.list_reviews(**of("bob")).data["actions"]:
        runtime.record_review(action, approved=True, **of("bob", "reviewer"))
        runtime.apply_lifecycle([action], **of("bob"))
    (stored,) = runtime.export_graph("g", raw=True).data["nodes"]
    assert stored == node("order", "Sold to [ERASED]", item=item, tenant="bob")
