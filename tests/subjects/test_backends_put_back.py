"""An older copy of a backend's data brings back nothing that was erased."""

import shutil

from commands import run
from dict_backend import DictBackend, at, ref
from operations import create_shared_workspace
from people import EVERYONE, MENTIONS, OPS, TENANT, files_with, memories, of, reopen
from phase_memory import Runtime

BACKENDS = ("support", "notes", "assistant")


def texts(guard):
    return sorted(item.value["text"] for item in guard.search())


def approve(runtime, asked):
    (action,) = asked.data["actions"]
    runtime.record_review(action, approved=True, **of("ann", "reviewer"))
    runtime.apply_lifecycle([action], **of("ann"))


def deleted(**values):
    """A backend whose items were deleted through us, and what it held before."""
    runtime, backend = Runtime(), DictBackend(**values)
    notes, old = runtime.govern(backend, **of("ann")), dict(backend.items)
    for key in values:
        runtime.request_delete("notes", key, approval_marker="ok", **of("ann"))
    assert backend.items == {}
    return runtime, backend, notes, old


def test_a_deleted_item_stays_out_of_recall_and_is_deleted_again():
    runtime, backend, notes, old = deleted(a={"text": "Secret"}, b={"text": "Other"})
    backend.items = old | {ref("b"): {"text": "Written around us"}, ref("c"): {"text": "Secret"}}
    assert (texts(notes), notes.get("a", **at())) == (["Secret", "Written around us"], None)
    found = runtime.diagnose_store("notes", **EVERYONE)
    assert [each["code"] for each in found.diagnostics] == ["erased_items_returned"]
    (counts,) = runtime.accept_store().data["backends"]
    assert (counts["deleted"], counts["left"], [*backend.items]) == (1, 0, [ref("b"), ref("c")])
    assert runtime.diagnose_store(**EVERYONE).data["healthy"]


def test_so_it_is_with_an_earlier_text_and_under_a_key_that_was_used_again():
    runtime, backend = Runtime(), DictBackend(a={"text": "First"})
    notes, old = runtime.govern(backend, **of("ann")), dict(backend.items)
    notes.put("a", {"text": "Second"}, **at())
    runtime.request_delete("notes", "a", approval_marker="ok", **of("ann"))
    notes.put("a", {"text": "Third"}, **at())
    assert texts(notes) == ["Third"]
    backend.items = old
    assert texts(notes) == []


def test_writing_over_it_keeps_no_revision_and_its_own_text_needs_a_review():
    runtime, backend, notes, old = deleted(a={"text": "Secret"}, b={"text": "Other"})
    backend.items = old
    notes.put("b", {"text": "New"}, **at())
    assert runtime.store.read(["revision"], None, None) == []
    waiting = notes.put("a", {"text": "Secret", "seen": True}, **at())
    assert texts(notes) == ["New"]
    approve(runtime, waiting)
    runtime.accept_store()
    assert texts(notes) == ["New", "Secret"]


def test_what_a_review_let_back_in_outlasts_a_restore_of_our_store(tmp_path):
    config, backend = create_shared_workspace(tmp_path), DictBackend(a={"text": "Secret"})

    with Runtime.from_config(config) as runtime:
        runtime.govern(backend, **of("ann")).search()
    old = (tmp_path / "memory.db").read_bytes()
    with Runtime.from_config(config) as runtime:
        notes = runtime.govern(backend, **of("ann"))
        approve(runtime, runtime.request_delete("notes", "a", **of("ann")))
        approve(runtime, notes.put("a", {"text": "Secret"}, **at()))
    (tmp_path / "memory.db").write_bytes(old)
    with Runtime.from_config(config) as runtime:
        assert runtime.accept_store(**OPS).data["accepted"]
        assert texts(runtime.govern(backend, **of("ann"))) == ["Secret"]


def test_an_erased_person_stays_erased_in_real_backends(workspace, tmp_path):
    old = shutil.copytree(workspace, tmp_path / "old")
    with reopen(workspace) as runtime:
        (action,) = runtime.erase_subject(TENANT, mentions=MENTIONS, **OPS).data["actions"]
        runtime.record_review(action, approved=True, actor="reviewer", **EVERYONE)
        runtime.apply_lifecycle([action], **OPS, **EVERYONE)
        afterwards = memories(runtime)
    for name in ("store.db", "notes", "qdrant", "history.db"):
        (workspace / name).rename(tmp_path / name)
        (old / name).rename(workspace / name)
    before = (workspace / "audit/events.jsonl").read_bytes()
    with reopen(workspace) as runtime:
        for name in BACKENDS:
            assert runtime.plan_activation(name, **of(TENANT)).data["selected"] == []
            his = runtime.plan_activation(name, **of("bob")).data["selected"]
            assert {each["text"].strip() for each in his} - {"His boss is Ingrid"} == {
                "Prefers trains"
            }
        mended = runtime.accept_store(**OPS).data["backends"]
        assert [(each["deleted"], each["left"]) for each in mended] == [(1, 0)] * 3
        assert memories(runtime) == afterwards
    assert files_with(workspace) == ["audit/events.jsonl"]
    later = (workspace / "audit/events.jsonl").read_bytes().removeprefix(before)
    assert b"zorbek" not in later.lower()


def test_the_commands_find_and_mend_it(tmp_path):
    config = create_shared_workspace(tmp_path)
    config.write_text(config.read_text() + '[backends.notes]\nuse = "markdown"\npath = "notes"\n')
    (note := tmp_path / "notes/ann/a.md").parent.mkdir(parents=True)
    note.write_text("Secret\n")
    with Runtime.from_config(config) as runtime:
        approve(runtime, runtime.request_delete("notes", "a.md", **of("ann")))
    note.parent.mkdir(exist_ok=True)
    note.write_text("Secret\n")
    found = run("doctor", "--actor", "ops", cwd=tmp_path)
    assert (found.returncode, "doctor --accept-store" in found.stdout) == (1, True)
    done = run("doctor", "--accept-store", "--actor", "ops", cwd=tmp_path)
    assert (done.returncode, "deleted 1," in done.stdout, note.exists()) == (0, True, False)


def test_it_is_found_among_many():
    _, backend, notes, old = deleted(a={"text": "Secret"})
    backend.items = old | {ref(str(number)): {"text": "Other"} for number in range(150)}
    assert [item.value["text"] for item in notes.search(limit=200)] == ["Other"] * 150
