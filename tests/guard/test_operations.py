"""The operations of a stored graph, on a backend."""

import json

import pytest

from dict_backend import DictBackend, at, ref
from phase_memory import ConfigError, Denied, InvalidInput, NotFound, Runtime, StoreError
from phase_memory.ports import Item, Ref
from stores import EVERYONE, approve, of, pending
from support import EMAIL

ANN = of("ann")
KEY = "AKIA" + "Q3ZT7RNW" + "5XK2M4VB"
PAST = "2001-01-01T00:00:00Z"


@pytest.fixture
def backend():
    backend = DictBackend(
        tea={"text": f"Likes tea, says {EMAIL}", "mood": "calm"},
        pay={"text": "Earns a lot", "labels": ["restricted"]},
        gist={"text": "Is paid well", "derived_from": ["pay"]},
        old={"text": "Had a cold", "expires_at": PAST},
    )
    backend.items[ref("tea", "bob")] = {"text": "Hates tea"}
    return backend


@pytest.fixture
def runtime(backend):
    runtime = Runtime(policy={"denied_labels": ["restricted"]})
    runtime.govern(backend)
    return runtime


def selected(runtime, **options):
    return [node["id"] for node in runtime.plan_activation("notes", **options).data["selected"]]


def test_a_recall_names_items_by_their_paths_and_the_log_by_their_ids(runtime, backend):
    found = runtime.compile_package("notes", query="tea", **ANN)
    assert [node["id"] for node in found.data["selected"]] == ["notes.ann/tea"]
    assert "[REDACTED:email]" in found.data["text"] and "Hates" not in str(found.data)
    assert {each["node_id"]: each["reasons"] for each in found.diagnostics} == {
        "notes.ann/pay": ["denied_label"],
        "notes.ann/gist": ["denied_source"],
    }
    ours = runtime.sinks[0].events[-1]["details"]
    runtime.govern(backend, **ANN).get("tea", **at())
    theirs = runtime.sinks[0].events[-1]["details"]
    assert (ours["selected"], ours["keys"]) == (theirs["selected"], theirs["keys"])
    assert "notes.ann" not in str(runtime.sinks[0].events)


def test_a_namespace_with_something_to_scrub_is_never_shown(runtime, backend):
    backend.items[Ref("k", "ann", (EMAIL, "ann"))] = {"text": "Is a friend"}
    outputs = [
        runtime.export_graph("notes", **ANN),
        runtime.label("notes", "k", add="restricted", **ANN),
        runtime.plan_activation("notes", **ANN),
        runtime.read_events("notes", **ANN),
    ]
    assert [*outputs[1].data["names"].values()] == ["[REDACTED:email].ann/k"]
    assert EMAIL.partition(".")[0] not in json.dumps([each.to_dict() for each in outputs])


def test_a_key_with_something_to_scrub_is_never_shown(runtime, backend):
    backend.items[ref(EMAIL)] = {"text": "Is a friend"}
    backend.items[ref(f"of {EMAIL}")] = {"text": "Is ill", "labels": ["restricted"]}
    asked = runtime.request_delete("notes", EMAIL, **ANN)
    assert [*asked.data["names"].values()] == ["notes.ann/[REDACTED:email]"]
    outputs = [
        asked,
        runtime.plan_activation("notes", **ANN),
        runtime.export_graph("notes", **ANN),
        runtime.read_node("notes", f"of {EMAIL}", **ANN),
        runtime.list_reviews(**ANN),
        runtime.show_review(pending(asked), **ANN),
    ]
    assert EMAIL not in json.dumps([*(each.to_dict() for each in outputs), runtime.sinks[0].events])


@pytest.mark.parametrize("raw", [False, True])
def test_an_export_carries_every_restriction_into_a_stored_graph(runtime, backend, raw):
    backend.items[ref("plan")] = {"text": "Is leaving"}
    backend.items[ref("held")] = {"text": "Has a twin"}
    runtime.label("notes", "plan", add="hr", **ANN)
    runtime.request_delete("notes", "held", **ANN)
    exported = runtime.export_graph("notes", raw=raw, **ANN).data["nodes"]
    assert (EMAIL in str(exported), "Earns" in str(exported)) == (raw, raw)
    other = Runtime(policy={"denied_labels": ["restricted", "hr"]})
    other.import_graph([node for node in exported if "reasons" not in node], "notes", **EVERYONE)
    assert selected(other, **ANN) == ["notes.ann/tea"] and selected(other, **of("bob")) == []
    assert other.read_node("notes", "notes.ann/tea", **ANN).data["node"]["value"] == {
        "mood": "calm"
    }


def test_a_key_in_a_label_is_exported_scrubbed(runtime, backend):
    backend.items[ref("odd")] = {"text": "Odd", "labels": [KEY], "tags": KEY}
    assert KEY.lower() not in str(runtime.export_graph("notes", **ANN).data).lower()


@pytest.mark.parametrize("value", [{"text": "x", "secret": "maybe"}, {"text": "x", "n": object()}])
def test_an_unreadable_item_is_withheld_and_named_and_fails_a_backup(runtime, backend, value):
    backend.items[ref("odd")] = value
    found = runtime.plan_activation("notes", **ANN)
    assert found.data["withheld_by_reason"]["invalid"] == 1
    assert any("'odd'" in each.get("message", "") for each in found.diagnostics)
    assert runtime.explain_node("notes", "odd", **ANN).data["reasons"] == ["invalid"]
    assert not runtime.diagnose_store(**ANN).data["healthy"]
    with pytest.raises(InvalidInput, match="cannot be exported"):
        runtime.export_graph("notes", raw=True, **ANN)


def test_an_item_is_found_by_its_key_its_path_or_its_id(runtime, backend):
    id = runtime.request_delete("notes", "tea", dry_run=True, **ANN).data["actions"][0]["nodes"][0]
    for name in ("tea", "notes.ann/tea", id):
        assert runtime.read_node("notes", name, **ANN).data["node"]["key"] == "tea"
    for name in ("nothing", "notes.bob/tea"):
        with pytest.raises(NotFound):
            runtime.read_node("notes", name, **ANN)
    backend.items[Ref("tea", "ann", ("a.b", "ann"))] = {"text": "Green"}
    with pytest.raises(InvalidInput, match=r"give its path, as in 'a%2Eb\.ann/tea'"):
        runtime.read_node("notes", "tea", **ANN)
    assert runtime.read_node("notes", "a%2Eb.ann/tea", **ANN).data["node"]["text"] == "Green"


@pytest.mark.parametrize(
    ("key", "why"),
    [("tea", []), ("pay", ["denied_label"]), ("gist", ["denied_source"]), ("old", ["expired"])],
)
def test_explain_says_what_keeps_an_item_out(runtime, key, why):
    assert [*runtime.explain_node("notes", key, **ANN).data["remedies"]] == why


def test_a_deletion_is_reviewed_applied_and_in_the_history(runtime, backend):
    action = pending(runtime.request_delete("notes", "tea", actor="agent", **ANN))
    assert selected(runtime, **ANN) == [] and ref("tea") in backend.items
    heading, _, *lines = runtime.show_review(action, **ANN).data["diff"]
    assert heading == "--- notes.ann/tea (before)"
    assert [line.partition(":")[0] for line in lines] == ["-id", "-item.value", "-tenant", "-text"]
    with pytest.raises(Denied, match="needs a review"):
        runtime.apply_lifecycle(action["id"], **ANN)
    approve(runtime, action, **ANN)
    assert runtime.apply_lifecycle(action, dry_run=True, **ANN) and ref("tea") in backend.items
    (receipt,) = runtime.apply_lifecycle(action["id"], **ANN).data["receipts"]
    assert receipt["erased"] and ref("tea") not in backend.items
    assert ref("tea", "bob") in backend.items
    for name in ("tea", "notes.ann/tea", None):
        (event,) = runtime.read_events("notes", name, **ANN).data["events"]
        assert (event["kind"], event["erased"]) == ("delete", True)
    assert runtime.read_events("notes", "pay", **ANN).data["events"] == []
    with pytest.raises(Denied, match="applied already"):
        runtime.apply_lifecycle(action, **ANN)


def test_an_approval_does_not_fit_an_item_that_has_changed(runtime, backend):
    action = pending(runtime.request_delete("notes", "tea", actor="agent", **ANN))
    approve(runtime, action, **ANN)
    backend.items[ref("tea")] = {"text": "Likes coffee"}
    with pytest.raises(Denied, match="has since changed"):
        runtime.apply_lifecycle(action, **ANN)
    assert ref("tea") in backend.items


def test_a_deletion_that_the_backend_ignores_is_no_deletion(runtime, backend):
    action = pending(runtime.request_delete("notes", "tea", actor="agent", **ANN))
    approve(runtime, action, **ANN)
    backend.delete = lambda items: []
    with pytest.raises(StoreError, match="still returns an item"):
        runtime.apply_lifecycle(action, **ANN)
    assert selected(runtime, **ANN) == []
    del backend.delete
    assert runtime.apply_lifecycle(action, **ANN).data["receipts"][0]["erased"]


@pytest.mark.parametrize("reviewed", [["delete"], []])
def test_the_lifecycle_deletes_what_has_expired(runtime, backend, reviewed):
    runtime.import_profile({"id": "p", "review": {"required": reviewed}}, approval_marker="m")
    plan = runtime.plan_lifecycle("notes", actor="planner", **ANN)
    assert [*plan.data["names"].values()] == ["notes.ann/old"]
    assert [each["code"] for each in plan.diagnostics] == ["not_planned"]
    if reviewed:
        approve(runtime, plan.data["actions"][0], **ANN)
    runtime.apply_lifecycle(plan.data["actions"], **ANN)
    assert ref("old") not in backend.items and len(backend.items) == 4


def test_a_policy_is_tried_on_the_items(runtime, backend, tmp_path):
    backend.items[ref("plan")] = {"text": "Is leaving", "access": ["hr"]}
    candidate = tmp_path / "candidate.toml"
    candidate.write_text(
        'gateway.use = "allow-all"\nsinks = [{use = "memory"}]\npolicy.denied_labels = ["hr"]\n'
        'fields.labels = "value.access"'
    )
    data = runtime.diff_policy(candidate, "notes", **ANN).data
    assert [each["id"] for each in data["newly_withheld"]] == ["notes.ann/plan"]
    assert [each["id"] for each in data["newly_exposed"]] == ["notes.ann/pay", "notes.ann/gist"]


def test_a_backend_that_cannot_list_says_so_and_is_not_sound(runtime, backend):
    assert runtime.diagnose_store(**ANN).data["checked"] == 4

    def cannot(query, cursor):
        raise StoreError("this system has no listing")

    backend.list_items = cannot
    for operation in (runtime.export_graph, runtime.plan_activation, runtime.plan_lifecycle):
        with pytest.raises(StoreError, match="no listing"):
            operation("notes", **ANN)
    assert runtime.read_node("notes", "notes.ann/tea", **ANN).data["allowed"]
    checked = runtime.diagnose_store(**ANN)
    assert not checked.data["healthy"] and "no listing" in checked.diagnostics[0]["message"]


def test_what_a_backend_has_not_got_is_refused(runtime):
    for operation in (runtime.stabilize, runtime.archive):
        with pytest.raises(InvalidInput, match="is a backend, whose items have no phases"):
            operation("notes", "tea", **ANN)


def test_a_stored_graph_keeps_its_name_from_a_wrapper(runtime):
    other = Runtime()
    other.import_graph([{"id": "n", "text": "Ours"}], "notes")
    other.govern(DictBackend(tea={"text": "Theirs"}))
    assert selected(other, **ANN) == ["n"]


def test_a_batch_is_one_operation_and_one_call(runtime, backend):
    guard = runtime.govern(backend, actor="agent", **ANN)
    new = [Item(ref(f"n{n}"), {"text": f"Note {n}"}) for n in range(300)]
    changed = [Item(ref("tea"), {"text": "Likes tea"}), Item(ref("pay"), {"text": "Earns less"})]
    data = guard.put_many([*new, *changed]).data
    assert [len(data[each]) for each in ("created", "applied", "pending")] == [300, 1, 1]
    assert backend.calls["put"] == 1 and backend.items[ref("pay")]["text"] == "Earns a lot"
    assert len({event["operation_id"] for event in runtime.sinks[0].events}) == 1
    for action in guard.delete_many(item.ref for item in new[:5]).data["actions"]:
        approve(runtime, action, **ANN)
    assert len(guard.apply_approved()["receipts"]) == 5 and backend.calls["delete"] == 1
    assert [bool(each) for each in guard.get_many([ref("n4"), ref("n5"), ref("pay")])] == [0, 1, 0]


def test_one_bad_item_stops_its_batch_before_any_is_written(runtime, backend):
    items = [Item(ref("a"), {"text": "Fine"}), Item(ref("b"), {"text": "[REDACTED:email]"})]
    with pytest.raises(InvalidInput, match="placeholder"):
        runtime.govern(backend, **ANN).put_many(items)
    assert not backend.calls["put"]


def test_a_batch_for_very_many_tenants_is_written_whole(runtime, backend):
    items = [Item(ref("k", f"t{n}"), {"text": "Hello"}) for n in range(600)]
    assert len(runtime.govern(backend, **EVERYONE).put_many(items).data["created"]) == 600


def test_namespaces_take_one_listing(runtime, backend):
    places = [Ref("k", "ann", ("notes", "ann", f"{n:02}")) for n in range(30)]
    backend.items = {p: {"text": "x", "secret": n % 2 == 1} for n, p in enumerate(places)}
    found = runtime.govern(backend, **ANN).namespaces(places, depth=None, offset=1, limit=3)
    assert [each[-1] for each in found] == ["02", "04", "06"]
    assert backend.calls["list_items"] == 1


@pytest.mark.parametrize(
    ("table", "problem"),
    [
        ('[[backends]]\nuse = "mem0"', "a table with its name"),
        ('[backends]\nuse = "mem0"', "a table with its name"),
        ('[backends.notes]\npath = "x"', "must name its plugin"),
        ('[backends.notes]\nuse = "markdwn"', "did you mean 'markdown'"),
    ],
)
def test_a_mistyped_table_names_its_remedy(tmp_path, table, problem):
    config = tmp_path / "phase-memory.toml"
    start = 'gateway.use = "allow-all"\nsinks = [{use = "memory"}]\nstore.use = "memory"\n'
    config.write_text(start + table)
    with pytest.raises(ConfigError, match=problem):
        Runtime.from_config(config).export_graph("notes")


def test_a_key_without_a_namespace_is_scrubbed_in_lists_too(runtime, backend):
    backend.items = {Ref(f"{EMAIL}.md", "ann"): {"text": "Is a friend"}}
    (name,) = selected(runtime, **ANN)
    shown = runtime.read_node("notes", name, **ANN).data
    assert shown["node"]["text"] == "Is a friend" and EMAIL not in f"{name}{shown}"


def test_a_check_of_the_shared_items_alone_is_no_all_clear(runtime):
    checked = runtime.diagnose_store()
    assert not checked.data["healthy"] and "--all-tenants" in checked.diagnostics[0]["message"]
