"""A runtime on a store, with short ways to ask it things."""

import pytest

from phase_memory import Denied, Runtime
from phase_memory.adapters.memory_store import InMemoryStore
from phase_memory.adapters.sqlite_store import SqliteStore

STORES = ["memory", "sqlite"]
EVERYONE = {"policy_context": {"all_tenants": True}}
_MEMORY = ("node", "edge", "version", "profile", "event", "tombstone", "link")


def open_store(name, folder):
    return InMemoryStore() if name == "memory" else SqliteStore(folder / "memory.db")


def of(tenant, **context):
    return {"policy_context": {"tenant": tenant, **context}}


def stocked(*nodes, edges=(), **options):
    runtime = Runtime(**options)
    runtime.import_graph({"nodes": nodes, "edges": edges}, "g", **EVERYONE)
    return runtime


def recalled(runtime, **caller):
    return [each["id"] for each in runtime.plan_activation("g", **caller).data["selected"]]


def backup(runtime):
    return {each["id"]: each for each in runtime.export_graph("g", raw=True).data["nodes"]}


def rows(runtime, *also):
    """All the memory that is stored."""
    return sorted(runtime.store.read([*_MEMORY, *also], None, None))


def pending(envelope):
    (action,) = (a for a in envelope.data["actions"] if a["id"] in envelope.data["pending"])
    return action


def approve(runtime, action, **options):
    return runtime.record_review(action, **{"approved": True, "actor": "reviewer", **options})


def carry_out(runtime, envelope, **caller):
    approve(runtime, action := pending(envelope), **caller)
    return runtime.apply_lifecycle([action], **caller)


def refusal(method, *arguments, **options):
    with pytest.raises(Denied) as caught:
        method(*arguments, **options)
    return caught.value.code
