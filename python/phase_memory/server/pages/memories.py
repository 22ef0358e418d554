"""The memory browser: search, one memory with its past, and asking for changes to it."""

from typing import Annotated, Any, Literal

from fastapi import Form, Query
from pydantic import BaseModel, NonNegativeInt
from starlette.responses import Response

from phase_memory import results
from phase_memory.model.errors import Denied, NotFound
from phase_memory.model.operations import MemoryOperation
from phase_memory.server.pages.diffs import fields_of
from phase_memory.server.pages.visit import CurrentVisit, Visit, page_router

_PAGE, _MOST_ROWS = 50, 200
_PROMPTS = (MemoryOperation.GRAPH_ACTIVATION_PLAN, MemoryOperation.PACKAGE_COMPILE)

router = page_router()


class Address(BaseModel):
    graph: str
    id: str
    owner: str = ""
    """Its tenant, if the visitor looks at all of them."""


class ChangeForm(BaseModel):
    do: Literal["label", "unlabel", "forget", "restore"]
    label: str = ""
    revision: int = 0


At = Annotated[Address, Query()]


@router.get("/memories")
def memories(
    visit: CurrentVisit, graph: str = "", q: str = "", offset: NonNegativeInt = 0
) -> Response:
    graphs = visit.runtime.list_graphs(**visit.scope()).data["graphs"]
    graph = graph or next(iter(graphs), "")
    found = None
    if graph:
        found = visit.runtime.list_nodes(
            graph, query=q.strip() or None, limit=_PAGE, offset=offset, **visit.scope()
        ).data
    values = {"graphs": graphs, "graph": graph, "q": q, "offset": offset, "page": _PAGE}
    return visit.render("memories.html", found=found, labels_of=_labels_of, **values)


@router.get("/memory")
def memory(visit: CurrentVisit, at: At) -> Response:
    runtime, scope = visit.runtime, visit.scope(at.owner)
    read = runtime.read_node(at.graph, at.id, **scope).data
    try:
        history = runtime.read_events(at.graph, at.id, **scope).data["events"][::-1]
    except Denied:
        history = None
    node = read["node"] if read["allowed"] else {}
    hidden = ("text", "labels", "tags")
    return visit.render(
        "memory.html",
        at=at,
        read=read,
        labels=_labels_of(node),
        fields={name: value for name, value in fields_of(node).items() if name not in hidden},
        earlier=_earlier(visit, at, read),
        history=history,
    )


@router.get("/memory/prompts")
def prompts(visit: CurrentVisit, at: At) -> Response:
    trace = visit.runtime.trace_node(at.graph, at.id, **visit.scope(at.owner)).data
    given = [e for e in trace["events"][::-1] if any(p.startswith("recalled") for p in e["parts"])]
    return visit.render(
        "prompts.html",
        at=at,
        recalls=[each for each in given if each["operation_kind"] in _PROMPTS],
        reads=[each for each in given if each["operation_kind"] not in _PROMPTS],
        gaps=trace["gaps"],
        most=_MOST_ROWS,
    )


@router.post("/memory")
def change(visit: CurrentVisit, at: At, form: Annotated[ChangeForm, Form()]) -> Response:
    visit.attempt(lambda: _ask(visit, at, form))
    try:
        return memory(visit, at)
    except NotFound:
        return memories(visit, at.graph)


def _ask(visit: Visit, at: Address, form: ChangeForm) -> results.Changed:
    runtime, scope = visit.runtime, visit.scope(at.owner)
    match form.do:
        case "label":
            return runtime.label(at.graph, at.id, add=[form.label], **scope).data
        case "unlabel":
            return runtime.label(at.graph, at.id, remove=[form.label], **scope).data
        case "forget":
            return runtime.request_delete(at.graph, at.id, **scope).data
        case "restore":
            return runtime.refresh(at.graph, at.id, restore=form.revision, **scope).data


def _earlier(visit: Visit, at: Address, read: results.NodeRead) -> results.NodeRead | None:
    """The version before this one, if it is kept and may be shown."""
    if (revision := read.get("revision", 1) - 1) < 1:
        return None
    try:
        found = visit.runtime.read_node(at.graph, at.id, revision=revision, **visit.scope(at.owner))
    except NotFound:
        return None
    return found.data if found.data["allowed"] else None


def _labels_of(node: dict[str, Any]) -> list[str]:
    stated = (node.get(name) or [] for name in ("labels", "tags"))
    return [str(label) for each in stated for label in (each if type(each) is list else [each])]
