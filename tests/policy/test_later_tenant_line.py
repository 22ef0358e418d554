import pytest

from phase_memory import NotFound, Runtime
from phase_memory.adapters.memory_store import InMemoryStore
from stores import EVERYONE, of


def test_a_tenant_line_covers_what_was_stored_before_it():
    store = InMemoryStore()
    Runtime(store=store).import_graph([{"id": "a", "text": "plan", "customer_id": "ann"}], "g")
    runtime = Runtime(store=store, fields={"tenant": "customer_id"})
    assert runtime.export_graph("g", raw=True, **of("bob")).data["nodes"] == []
    for method in (runtime.read_node, runtime.explain_node):
        with pytest.raises(NotFound):
            method("g", "a", **of("bob"))
    assert runtime.read_node("g", "a", **of("ann")).data["node"]["text"] == "plan"
    assert len(runtime.export_graph("g", raw=True, **of("ann")).data["nodes"]) == 1
    assert runtime.request_delete("g", "a", **EVERYONE).data["pending"]
