"""A workspace in which one made-up person is in a stored graph, LangGraph, mem0 and Markdown."""

import json
import re
from pathlib import Path

from wrapping import offline

# isort: split
from langgraph.store.sqlite import SqliteStore

from operations import create_shared_workspace
from phase_memory import Runtime
from phase_memory.ports import Query
from support import node

TENANT = "cust-7731"
MENTIONS = ["Quilla Zorbek", "+44 20 7946 0958", "quilla@example.org"]
HERS = re.compile(rb"quilla|zorbek|7946.?0958|xylophon", re.IGNORECASE)
"""Each of her own memories has the word xylophone."""
OPS = {"actor": "ops"}
EVERYONE = {"policy_context": {"all_tenants": True}}
_BACKENDS = """
[backends.support]
use = "langgraph"
url = "sqlite:///store.db"
tenant_position = 1

[backends.notes]
use = "markdown"
path = "notes"

[backends.assistant]
use = "mem0"
factory = "people:open_mem0"
"""
opening = []
"""The last one is the folder of the mem0 that `open_mem0` opens."""


def open_mem0():
    return offline.open_memory(opening[-1])


def reopen(folder):
    opening.append(folder)
    return Runtime.from_config(Path(folder) / "phase-memory.toml")


def of(tenant, actor="ops"):
    return {"actor": actor, "policy_context": {"tenant": tenant}}


def plant(folder):
    config = create_shared_workspace(folder)
    config.write_text(config.read_text() + _BACKENDS)
    _plant_backends(folder)
    with reopen(folder) as runtime:
        _plant_graph(runtime)
        hers, his = (runtime.govern(runtime.backend("support"), **of(t)) for t in (TENANT, "bob"))
        hers.put("seat", {"text": "Xylophone in the hold"}, **_place(TENANT))
        his.put("boss", {"text": "His boss is Ingrid"}, **_place("bob"))
        hers.search()
    return folder


def _place(tenant):
    return {"namespace": ("memories", tenant), "tenant": tenant}


def _plant_graph(runtime):
    hers = [
        node("hobby", "Plays the xylophone"),
        node("health", "Xylophone elbow", labels=["restricted"]),
        node("old", "Sold a xylophone", archived=True),
        node("summary", "Likes xylophones", derived_from=["hobby"]),
        {"source": "hobby", "target": "old", "kind": "xylophone"},
    ]
    runtime.import_graph(hers, "crm", **of(TENANT))
    runtime.refresh("crm", "hobby", "Plays the bass xylophone", **of(TENANT))
    runtime.refresh("crm", "health", "Xylophone wrist", **of(TENANT, "agent:x"))  # which waits
    his = [
        node("lunch", "Lunch with QUILLA  ZORBEK on Friday", metadata={"phone": 2079460958}),
        node("tea", "Quilla Zorbek likes tea"),
        node("quilla-zorbek", "A colleague"),
        node("team", "Five people", derived_from=["quilla-zorbek"]),
        node("plain", "Prefers trains"),
        {"source": "quilla-zorbek", "target": "plain", "kind": "knows"},
    ]
    runtime.import_graph(his, "crm", **of("bob"))
    runtime.refresh("crm", "tea", "Everyone likes tea", **of("bob"))
    runtime.import_graph([node("rule", "Escalate to quilla@example.org")], "crm", **OPS)
    for _ in range(2):
        runtime.compile_package("crm", query="bass", **of(TENANT))


def _plant_backends(folder):
    with SqliteStore.from_conn_string(str(folder / "store.db")) as store:
        store.setup()
        store.put(("memories", TENANT), "seat", {"text": "Needs a seat for her xylophone"})
        store.put(("memories", "bob"), "call", {"text": "Call (020) 7946-0958 at five", "n": 1})
        store.put(("memories", "bob"), "boss", {"text": "His boss is Quilla Zorbek"})
        store.put(("memories", "bob"), "quilla_zorbek", {"text": "Owes him lunch"})
        store.put(("memories", "bob"), "plain", {"text": "Prefers trains"})
    files = {
        f"{TENANT}/music.md": "Tunes her xylophone\n",
        "bob/people/Quilla Zorbek.md": "---\nlabels: [work]\n---\nSits by the window\n",
        "bob/todo.md": "---\n# ask Quilla Zorbek\ntitle: Todo\n---\nRing +442079460958.\n",
        "bob/plain.md": "Prefers trains\n",
    }
    for name, text in files.items():
        (folder / "notes" / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / "notes" / name).write_text(text)
    memory = offline.open_memory(folder)
    for user, said, kept in [
        (TENANT, "My xylophone is red", ["Has a red xylophone"]),
        ("bob", "I met Quilla Zorbek", ["Met Quilla Zorbek in Oslo"]),
        ("bob", "Quilla Zorbek says that I prefer trains", ["Prefers trains"]),
    ]:
        memory.llm.langchain_model.answer = json.dumps({"memory": [{"text": t} for t in kept]})
        memory.add(said, user_id=user)
    memory.llm.langchain_model.answer = json.dumps({"memory": []})
    memory.add("I polish the xylophone", user_id=TENANT, run_id="chat-2")
    offline.close(memory)


def files_with(folder, pattern=HERS):
    """The files that have it in their bytes or in their name."""
    return sorted(
        name
        for path in folder.rglob("*")
        if pattern.search((name := path.relative_to(folder).as_posix()).encode())
        or (path.is_file() and pattern.search(path.read_bytes()))
    )


def memories(runtime):
    """Every memory's tenant and text, by store."""
    found = {"crm": [(n.get("tenant"), n["text"]) for n in _nodes(runtime)]}
    for name in ("support", "notes", "assistant"):
        items = runtime.backend(name).list_items(Query(all_tenants=True), None).items
        found[name] = [(i.ref.tenant, i.value.get("text", i.value.get("data"))) for i in items]
    return {name: sorted(each, key=str) for name, each in found.items()}


def _nodes(runtime):
    return runtime.export_graph("crm", raw=True, **OPS).data["nodes"]
