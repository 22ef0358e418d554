"""What an erasure does to everything beside the memories, and that nothing brings a person back."""

import re
import threading
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dict_backend import DictBackend, at, ref
from phase_memory import Denied, InvalidInput, Runtime
from phase_memory.integrations.markdown.backend import MarkdownBackend
from phase_memory.ports import Decision, Ref
from stores import EVERYONE, approve, backup, carry_out, of, pending, recalled, refusal, stocked
from support import EMAIL, FunctionGateway, node

NAME = "Dana Reyes"
HERS = re.compile(rb"reyes|xylophon", re.IGNORECASE)


def erase(runtime, *mentions, tenant="dana", **options):
    done = runtime.erase_subject(tenant, mentions=mentions or NAME, approval_marker="ok", **options)
    return done.data["erasure"]


def rows_with(runtime, pattern=HERS):
    shelves = [*{shelf for shelf, _ in runtime.store._shelves}]
    rows = runtime.store.read(shelves, None, None)
    return [row for row in rows if pattern.search(repr(row).encode())]


def waiting(runtime):
    return runtime.list_reviews(**EVERYONE).data["actions"]


def test_a_later_write_of_a_mention_or_of_an_erased_text_waits_for_a_review():
    runtime = stocked(node("a", "Plays the xylophone", tenant="dana"))
    notes = runtime.govern(DictBackend(), **of("ann"))
    erase(runtime, NAME, "+1 415 555 0132")
    writes = [
        runtime.import_graph([node("b", "Ask DANA\u00a0REYES")], "g", **of("bob")),
        runtime.import_graph([node("c", phone=4155550132)], "other", **of("bob")),
        runtime.import_graph([node("d", "plays the xylophone")], "g", **of("dana")),
        notes.put("dana_reyes", {"text": "A colleague"}, **at()),
    ]
    assert [each.diagnostics[0]["reasons"] for each in writes] == [["deleted_content"]] * 4
    assert runtime.import_graph([node("e", "Is back")], "g", **of("dana")).data["added"] == 1
    carry_out(runtime, writes[0], **of("bob"))
    assert recalled(runtime, **of("bob")) == ["b"]


def test_an_approval_from_before_the_erasure_brings_nothing_back():
    runtime = stocked(hers := node("a", "Plays the xylophone", tenant="dana"))
    runtime.request_delete("g", "a", approval_marker="ok", **of("dana"))
    action = pending(runtime.import_graph([hers], "g", **of("dana")))
    review = approve(runtime, action, **of("dana")).data["review"]
    runtime.apply_lifecycle([action], **of("dana"))
    erase(runtime)
    assert pending(runtime.import_graph([hers], "g", **of("dana"))) == action
    again = refusal(runtime.apply_lifecycle, [action], reviews=[review], **of("dana"))
    assert again == "review_used"


def test_other_peoples_waiting_writes_reviews_and_sources_lose_only_the_mention():
    runtime, backend = stocked(node("a", "Old", tenant="bob")), DictBackend()
    notes = runtime.govern(backend, **of("ann"))
    with runtime.agent_run("t") as run:
        run.mark_untrusted("https://example.org/people/dana-reyes")
        edit = runtime.refresh("g", "a", f"{NAME} is the boss", **of("bob"))
        notes.put("dana-reyes", {"text": f"{NAME} likes tea"}, **at())
    approve(runtime, pending(edit), reason=f"Asked {NAME}", **of("bob"))
    assert erase(runtime)["complete"]
    assert rows_with(runtime) == []
    assert runtime.agent_run("t").is_untrusted
    for action in waiting(runtime):
        assert refusal(runtime.apply_lifecycle, [action], **EVERYONE) == "review_required"
        approve(runtime, action, **EVERYONE)
        runtime.apply_lifecycle([action], **EVERYONE)
    assert backup(runtime)["a"]["text"] == "[ERASED] is the boss"
    assert [*backend.items.values()] == [{"text": "[ERASED] likes tea"}]


def test_replacing_a_mention_changes_no_origin_and_lifts_no_restriction():
    runtime = Runtime(policy={"denied_labels": ["dana reyes", "hr"]}, writes={"untrusted": "zone"})
    with runtime.agent_run("t") as run:
        run.mark_untrusted("https://shop.example")
        runtime.import_graph([node("planted", f"Pay {NAME}")], "g")
    runtime.import_graph([node("labelled", labels=[NAME]), node("dana.reyes", "Held")], "g")
    runtime.request_delete("g", "dana.reyes")
    notes = runtime.govern(DictBackend(dana_reyes={"text": "Complained"}), **of("ann"))
    runtime.label("notes", "dana_reyes", add="hr", **of("ann"))
    before = runtime.read_node("g", "planted", raw=True).data
    assert erase(runtime)["complete"]
    after = runtime.read_node("g", "planted", raw=True).data
    assert after == before | {"node": before["node"] | {"text": "Pay [ERASED]"}}
    assert (recalled(runtime), notes.search(), rows_with(runtime)) == ([], [], [])
    approve(runtime, waiting(runtime)[0], approved=False)
    assert [backup(runtime)[id]["text"] for id in recalled(runtime)] == ["Held"]


def test_what_derives_from_the_person_goes_and_a_renamed_source_is_still_followed(tmp_path):
    runtime = stocked(
        node("a", "Plays the xylophone", tenant="dana"),
        node("digest", "Xylophones are popular", derived_from=["a"]),
        node("dana-reyes", "A colleague", tenant="bob"),
        node("team", "Five people", tenant="bob", derived_from=["dana-reyes"]),
    )
    (tmp_path / "a.md").write_text("---\nuser_id: dana\n---\nPlays the xylophone")
    (tmp_path / "b.md").write_text("---\nderived_from: [a.md]\n---\nXylophones are popular")
    runtime.govern(MarkdownBackend(tmp_path, tenants=False))
    assert erase(runtime)["complete"]
    assert (rows_with(runtime), [*tmp_path.iterdir()]) == ([], [])
    (source,) = backup(runtime)["team"]["derived_from"]
    runtime.request_delete("g", source, approval_marker="ok", **of("bob"))
    assert backup(runtime) == {}


def test_a_tenant_whose_name_is_a_mention_is_in_no_row_and_no_new_event():
    runtime = stocked(node("a", tenant=EMAIL), node("b", f"Write to {EMAIL}", tenant="bob"))
    runtime.sinks[0]._events.clear()
    assert erase(runtime, EMAIL, tenant=EMAIL)["complete"]
    assert rows_with(runtime) == []
    assert not HERS.search(repr(runtime.sinks[0].events).encode())


def test_what_cannot_be_erased_is_counted_and_the_erasure_is_not_complete():
    runtime = stocked(node("a", "A second account", tenant="dana.reyes"))
    stated = erase(runtime)
    assert (stated["complete"], stated["stores"][0]["left"]) == (False, 1)
    assert not HERS.search(repr(stated).encode())


def test_a_backend_that_only_an_application_has_keeps_it_open_unless_it_is_left_out():
    application, backend = Runtime(), DictBackend(a={"text": NAME})
    application.govern(backend)
    operator = Runtime(store=application.store)
    assert (erase(operator)["open"], len(waiting(operator))) == (True, 1)
    stated = erase(operator, without="notes")
    assert (stated["open"], stated["complete"], stated["unreached"]) == (False, False, ["notes"])
    assert erase(application)["complete"]
    assert (backend.items, rows_with(operator)) == ({ref("a"): {"text": "[ERASED]"}}, [])


def test_while_it_is_applied_the_tenants_writes_wait_and_one_on_its_way_is_not_missed():
    class Slow(DictBackend):
        def put(self, items):
            is_writing.set()
            assert has_begun.wait(10)
            return super().put(items)

        def list_items(self, query, cursor):
            late = runtime.import_graph([node("late", "Xylophone")], "g", **of("ann"))
            assert late.data["pending"]
            return super().list_items(query, cursor)

    def write(events):
        if any(b'"state":"started"' in each.line for each in events):
            has_begun.set()

    runtime, backend = Runtime(), Slow()
    runtime.sinks[0].write = write
    is_writing, has_begun = threading.Event(), threading.Event()
    notes = runtime.govern(backend, **of("ann"))
    writer = threading.Thread(target=lambda: notes.put("a", {"text": "Xylophone"}, **at()))
    writer.start()
    assert is_writing.wait(10)
    threading.Timer(0.2, has_begun.set).start()
    assert erase(runtime, tenant="ann")["complete"]
    writer.join()
    assert (backend.items, rows_with(runtime)) == ({}, [])


def test_a_gateway_can_keep_a_class_from_being_erased():
    def answer(request):
        is_held = request.node_class and "hold" in request.node_class.labels
        return Decision(not (is_held and request.operation == "memory.delete_request"))

    runtime = stocked(node("a", tenant="dana", labels=["hold"]), gateway=FunctionGateway(answer))
    action = pending(runtime.erase_subject("dana"))
    approve(runtime, action, **EVERYONE)
    assert refusal(runtime.apply_lifecycle, [action], **EVERYONE) == "gateway_denied"
    assert [*backup(runtime)] == ["a"]


def test_an_untrusted_run_cannot_take_a_tenant_out_of_recall():
    runtime = stocked(node("a", tenant="dana"))
    with runtime.agent_run("t") as run:
        run.mark_untrusted("https://shop.example")
        assert runtime.erase_subject("dana").data["pending"]
    assert recalled(runtime, **of("dana")) == ["a"]


@pytest.mark.parametrize(("owner", "mention"), [("dana", NAME), ("bob", EMAIL)])
def test_a_run_no_longer_reveals_an_erased_value(owner, mention):
    runtime = stocked(
        node("a", EMAIL, tenant=owner),
        node("b", "carl@example.com", tenant="carl"),
        reveal={"mail": {"kinds": ["email"]}},
    )
    with runtime.agent_run("t") as run:
        hers, his = (
            runtime.plan_activation("g", **of(each)).data["selected"][0]["text"]
            for each in (owner, "carl")
        )
    assert run.reveal(hers, actor="tool:mail") == EMAIL
    erase(runtime, mention)
    assert refusal(run.reveal, hers, actor="tool:mail") == "subject_erased"
    assert run.reveal(his, actor="tool:mail") == "carl@example.com"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mentions": "Kind"}, "own fields"),
        ({"mentions": NAME, "case": "Request of dana reyes"}, "no personal data"),
        ({"case": EMAIL}, "no personal data"),
        ({"without": "note"}, "names no backend"),
        ({"mentions": 5}, "must be a list"),
    ],
)
def test_bad_input_is_refused_before_anything_is_held(options, message):
    runtime = stocked(node("a", tenant="dana"))
    with pytest.raises(InvalidInput, match=message):
        runtime.erase_subject("dana", **options)
    assert recalled(runtime, **of("dana")) == ["a"]


def test_without_a_signing_key_there_is_a_statement_and_no_certificate():
    done = Runtime().erase_subject("dana", approval_marker="ok")
    assert (done.data["erasure"]["complete"], done.data["certificate"]) == (True, None)
    assert done.diagnostics[0]["code"] == "unsigned"


TEXTS = [f"{NAME} likes tea", "Ask DANA  REYES, no: dana.reyes", "Prefers trains", "Has a cat"]
WRITES = st.lists(
    st.tuples(
        st.sampled_from(["graph", "backend", "revert", "undo"]),
        st.sampled_from(["dana", "bob"]),
        st.sampled_from(["a", "b", "dana-reyes"]),
        st.sampled_from(TEXTS),
        st.booleans(),
    ),
    max_size=8,
)


@settings(max_examples=60)
@given(WRITES, WRITES)
def test_no_write_undo_or_earlier_revision_brings_a_mention_back_unreviewed(before, after):
    runtime, backend = stocked(node("z")), DictBackend()

    def write(way, tenant, id, text, is_in_run):
        with runtime.agent_run("t" if is_in_run else None), suppress(InvalidInput, Denied):
            if way == "graph":
                runtime.import_graph([node(id, text)], "g", **of(tenant))
            elif way == "backend":
                runtime.govern(backend, **of(tenant)).put(id, {"text": text}, **at(tenant))
            elif way == "revert":
                runtime.refresh("g", id, restore=1, **of(tenant))
        if way == "undo" and (actions := runtime.undo(run="t").data["actions"]):
            runtime.apply_lifecycle(actions, approval_marker="ok", **EVERYONE)

    for each in before:
        write(*each)
    assert erase(runtime)["complete"]
    assert rows_with(runtime) == []
    assert all(each.tenant != "dana" for each in backend.items)
    assert runtime.diagnose_store(**EVERYONE).data["healthy"]
    for each in after:
        write(*each)
    assert not HERS.search(repr([backup(runtime), backend.items]).encode())


def test_an_item_with_the_tenant_elsewhere_in_its_namespace_keeps_the_answers_incomplete():
    runtime, backend = stocked(node("a", "Plays the xylophone", tenant="dana")), DictBackend()
    runtime.govern(backend)
    misfiled = Ref("b", "episodes", ("dana", "episodes"))
    backend.items[misfiled] = {"text": "Complained"}
    exported = runtime.export_subject("dana").data
    assert not exported["complete"] and "namespace" in exported["unreached"][0]["reason"]
    stated = erase(runtime)
    assert (stated["complete"], [each["left"] for each in stated["stores"]]) == (False, [0, 1])
    assert backend.items == {misfiled: {"text": "Complained"}}

    backend.items.clear()
    stated = erase(runtime)
    assert (stated["complete"], [each["deleted"] for each in stated["stores"]]) == (True, [1, 0])
    assert not any(each["deleted"] for each in erase(runtime)["stores"])  # now it is a new one
