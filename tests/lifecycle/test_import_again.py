"""What an export keeps when it is imported: the deletions that wait, and each edge once."""

import json
from io import BytesIO

import pytest

from phase_memory import Denied, InvalidInput, Runtime

ALL = {"policy_context": {"all_tenants": True}}
T, U = ({"policy_context": {"tenant": name}} for name in "tu")
NODES = [
    {"id": "a", "text": "Stays"},
    {"id": "b", "text": "Goes"},
    {"id": "c", "text": "Made from it", "derived_from": ["b"]},
]


def backup(runtime):
    file = BytesIO()
    runtime.export_graph("g", file, raw=True)
    return file.getvalue()


def recalled(runtime, graph="g", caller=ALL):
    return sorted(node["id"] for node in runtime.plan_activation(graph, **caller).data["selected"])


def waiting_for_deletion(nodes=NODES, caller=T):
    runtime = Runtime()
    runtime.import_graph(nodes, "g", **caller)
    (action,) = runtime.request_delete("g", "b", actor="agent", **caller).data["actions"]
    return runtime, action


def restored(saved):
    runtime = Runtime()
    return runtime, runtime.import_graph(BytesIO(saved), "g", actor="admin", **ALL).data


@pytest.mark.parametrize("stated", [{}, {"archived": False}, {"Archived": "no"}])
def test_a_held_node_stays_held_wherever_a_backup_goes(stated):
    runtime, action = waiting_for_deletion([NODES[0], NODES[1] | stated, NODES[2]])
    saved = backup(runtime)
    assert recalled(Runtime(), BytesIO(saved)) == ["a"]
    assert recalled(Runtime(), runtime.export_graph("g", raw=True).data["nodes"]) == ["a"]

    new, data = restored(saved)
    assert recalled(new) == ["a"]
    assert [(each["kind"], each["nodes"]) for each in data["actions"]] == [("delete", ["b", "c"])]
    assert data["pending"] == [data["actions"][0]["id"]]

    runtime.record_review(action, approved=True, actor="admin", **T)
    again = runtime.import_graph(BytesIO(saved), "g", actor="admin", **ALL).data
    assert (again["unchanged"], again["pending"], recalled(runtime)) == (3, [], ["a"])
    assert runtime.apply_lifecycle([action], **T).data["receipts"][0]["deleted"] == ["b", "c"]


def test_a_held_node_stays_held_where_the_config_maps_archived():
    runtime, new = (Runtime(fields={"archived": "flags.old"}) for _ in range(2))
    runtime.import_graph([each | {"flags": {"old": False}} for each in NODES], "g")
    runtime.request_delete("g", "b", actor="agent")
    saved = backup(runtime)
    assert recalled(runtime, BytesIO(saved)) == ["a"]
    assert runtime.import_graph(BytesIO(saved), "g").data["unchanged"] == 3
    (action,) = new.import_graph(BytesIO(saved), "g").data["actions"]
    assert recalled(new) == ["a"]
    new.record_review(action, approved=False, actor="dana")
    assert recalled(new) == ["a", "b", "c"]


@pytest.mark.parametrize("padding", [0, 3000])
def test_a_restored_deletion_is_approved_by_a_third_person(padding):
    others = [{"id": f"n{at}", "text": "x"} for at in range(padding)]
    new, data = restored(backup(waiting_for_deletion(NODES + others)[0]))
    for requester in ("agent", "admin"):
        with pytest.raises(Denied, match="cannot approve"):
            new.record_review(data["actions"][0], approved=True, actor=requester, **T)
    new.record_review(data["actions"][0], approved=True, actor="dana", **T)
    assert new.apply_lifecycle(data["actions"], **T).data["receipts"][0]["deleted"] == ["b", "c"]


def test_rejecting_a_restored_deletion_gives_the_nodes_back_as_they_were():
    runtime, action = waiting_for_deletion([*NODES[:2], NODES[2] | {"archived": True}])
    saved = backup(runtime)
    new, data = restored(saved)
    new.record_review(data["actions"][0], approved=False, actor="dana", **T)
    runtime.record_review(action, approved=False, actor="dana", **T)
    assert (recalled(new), backup(new)) == (["a", "b"], backup(runtime))
    new.import_graph(BytesIO(saved), "g", **ALL)
    assert recalled(new) == ["a", "b"]


def test_a_node_is_held_even_if_the_importer_may_not_read_it():
    trusted = {"policy_context": {"secrets_allowed": True}}
    runtime, _ = waiting_for_deletion([NODES[1] | {"secret": True}], trusted)
    assert recalled(restored(backup(runtime))[0], caller=trusted) == []


def test_the_deletion_of_a_stable_node_waits_on_and_holds_only_what_it_held():
    runtime, _ = waiting_for_deletion([NODES[1] | {"phase": "rigid"}, NODES[2]])
    new, data = restored(backup(runtime))
    assert [each["nodes"] for each in data["actions"]] == [["b", "c"]]
    assert recalled(new) == recalled(runtime) == ["b"]


def test_a_newer_backup_holds_the_node_in_a_store_that_had_it_live():
    saved = backup(waiting_for_deletion([NODES[1] | {"text": "Edited since"}])[0])
    other = Runtime()
    other.import_graph(NODES[:2], "g", **T)
    data = other.import_graph(BytesIO(saved), "g", **T).data
    assert (data["updated"], recalled(other)) == (1, ["a"])
    other.record_review(data["actions"][-1], approved=True, actor="dana", **T)
    assert other.apply_lifecycle(data["actions"][-1:], **T).data["receipts"]


def test_a_held_node_that_comes_in_through_a_review_stays_out_of_recall():
    runtime, action = waiting_for_deletion()
    saved = backup(runtime)
    runtime.record_review(action, approved=True, actor="dana", **T)
    runtime.apply_lifecycle([action], **T)
    (addition,) = runtime.import_graph(BytesIO(saved), "g", **T).data["actions"]
    runtime.record_review(addition, approved=True, actor="dana", **T)
    runtime.apply_lifecycle([addition], **T)
    assert recalled(runtime) == ["a"]


def test_a_redacted_export_keeps_a_node_held_and_names_no_requester():
    file = BytesIO()
    waiting_for_deletion()[0].export_graph("g", file, **T)
    assert b"agent" not in file.getvalue()
    assert recalled(Runtime(), BytesIO(file.getvalue())) == ["a"]
    new, data = restored(file.getvalue())
    assert (recalled(new), [each["nodes"] for each in data["actions"]]) == (["a"], [["b", "c"]])


def test_an_edge_that_waited_twice_is_stored_once():
    runtime, action = waiting_for_deletion()
    runtime.record_review(action, approved=True, actor="dana", **T)
    runtime.apply_lifecycle([action], **T)
    edges = [*EDGE, EDGE[0] | {"tenant": "t"}]
    asked = [
        runtime.import_graph([edges[0]], "g", **ALL),
        runtime.import_graph([edges[1]], "g", **T),
    ]
    for (addition,) in (each.data["actions"] for each in asked):
        runtime.record_review(addition, approved=True, actor="dana", **T)
        runtime.apply_lifecycle([addition], **T)
    assert len(runtime.export_graph("g", raw=True).data["edges"]) == 1


def test_a_damaged_note_of_a_deletion_is_refused():
    with pytest.raises(InvalidInput, match="phase_memory_deletion"):
        Runtime().import_graph([{"text": "x", "phase_memory_deletion": True}], "g")


EDGE = [{"source": "a", "target": "b"}]
ENDS = NODES[:2]
RELATION = [{"from": "Ann", "to": "Bo", "relationType": "knows"}]
ENTITIES = [
    {"id": name.lower(), "name": name, "entityType": "person", "observations": ["Is here"]}
    for name in ("Ann", "Bo")
]
NAMED = [{"source": "Ann", "target": "Bo"}]


def edges_after(imports):
    runtime = Runtime()
    for records, caller in imports:
        lines = "\n".join(map(json.dumps, records)).encode()
        runtime.import_graph(BytesIO(lines), "g", **caller)
    before = runtime.export_graph("g", raw=True).data["edges"]
    assert runtime.import_graph(BytesIO(backup(runtime)), "g", **ALL).data["edges_added"] == 0
    return len(before)


@pytest.mark.parametrize(
    "imports",
    [
        [(EDGE, {}), (ENDS, T)],
        [(EDGE, {}), (EDGE, T), (EDGE, U)],
        [(ENDS + EDGE, T), (EDGE, ALL)],
        [(ENDS, T), (EDGE, ALL), (EDGE, T)],
        [(ENDS, T), (EDGE, ALL), (ENDS, U)],
        [(ENDS, T), (EDGE, ALL), (ENDS, {})],
        [(ENDS[:1], T), (ENDS[1:], U), (EDGE, ALL), (ENDS[1:], T)],
        [(RELATION, T), (ENTITIES, T), (RELATION + ENTITIES, T)],
        [(NAMED, T), (ENTITIES, T), (NAMED + ENTITIES, T)],
        [(NAMED, T), (NAMED + ENTITIES, T)],
        [(NAMED + ENTITIES, T), (NAMED, T)],
    ],
)
def test_an_edge_is_stored_once_however_it_comes_again(imports):
    assert edges_after(imports) == 1


@pytest.mark.parametrize(
    "imports",
    [
        [(EDGE, T), (EDGE, U)],
        [(EDGE, {}), ([EDGE[0] | {"labels": ["hr"]}], T)],
        [(EDGE, {}), ([EDGE[0] | {"derived_from": ["c"]}], {})],
        [(EDGE, {}), (EDGE * 2, T)],
        [(ENDS, {}), (EDGE, T), (EDGE, ALL)],
    ],
)
def test_edges_that_differ_are_both_kept(imports):
    assert edges_after(imports) == 2
