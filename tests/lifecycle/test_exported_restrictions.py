"""An export shows a node to no one from whom a waiting restriction withholds it."""

import pytest

from phase_memory import Runtime
from stores import EVERYONE, pending, recalled, stocked
from support import node

STRICT = {"policy_context": {"denied_labels": ["restricted"]}}
LAX = {
    "policy_context": {
        "secrets_allowed": True,
        "trust_zone": ["local", "vault"],
        "approved_reauthorizations": ["legal"],
    }
}


@pytest.mark.parametrize("raw", [False, True])
@pytest.mark.parametrize(
    "fields",
    [
        {"labels": ["restricted"]},
        {"labels": [], "tags": ["restricted"]},
        {"secret": True},
        {"trust_zone": "vault"},
        {"reauthorization": "legal"},
        {"derived_from": ["hidden"]},
    ],
)
def test_an_export_carries_a_waiting_restriction(fields, raw):
    nodes = node("a", labels=["work"]), node("b", derived_from=["a"]), node("c")
    runtime = stocked(*nodes, node("hidden", labels=["restricted"]))
    pending(runtime.refresh("g", "a", fields=fields))
    exported = runtime.export_graph("g", raw=raw, **LAX).data
    selected = Runtime().plan_activation(exported["nodes"], **STRICT).data["selected"]
    assert [each["id"] for each in selected] == ["c"]
    (imported := Runtime()).import_graph(exported, **EVERYONE)
    assert recalled(imported, **STRICT) == ["c"]
    assert recalled(imported, **LAX) == ["a", "b", "c", "hidden"]


@pytest.mark.parametrize("raw", [False, True])
@pytest.mark.parametrize("fields", [{"labels": []}, {"secret": False}, {"phase": "rigid"}])
def test_a_waiting_change_that_tightens_nothing_leaves_an_export_alone(fields, raw):
    runtime = stocked(node("a", labels=["work"], secret=True))
    before = runtime.export_graph("g", raw=raw, **LAX).data
    pending(runtime.refresh("g", "a", fields=fields, **LAX))
    assert runtime.export_graph("g", raw=raw, **LAX).data == before
