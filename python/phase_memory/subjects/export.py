"""All that is kept of one person, as records that can be handed to them."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from phase_memory.audit import LogDamaged, verify_log
from phase_memory.audit.query import Entry, entries
from phase_memory.cross_store.applying import why_failed
from phase_memory.cross_store.memories import Stores
from phase_memory.formats.json_text import dump_json
from phase_memory.formats.langgraph import item_path
from phase_memory.formats.output import Output
from phase_memory.formats.plain import as_plain
from phase_memory.formats.values import write_time
from phase_memory.model.envelope import Outcome
from phase_memory.model.errors import InvalidInput, Refusal
from phase_memory.model.node import Node
from phase_memory.model.operations import MemoryOperation
from phase_memory.model.review import Case
from phase_memory.pipeline.run import OperationContext
from phase_memory.policy.read import inactive
from phase_memory.ports import Address, AuditSink, BookmarkingSink, Item, Row
from phase_memory.store import origins, records
from phase_memory.store.item_records import ItemRecords
from phase_memory.store.nodes import Stored
from phase_memory.store.rows import CASE, EDGE, HOLD, NODE, REVISION, VERSION, body_of
from phase_memory.subjects import search
from phase_memory.subjects.page import render
from phase_memory.subjects.search import Subject

Record = dict[str, Any]

_LOG = "the audit log"
_KINDS = {
    NODE: "memory",
    EDGE: "relation",
    VERSION: "revision",
    REVISION: "revision",
    CASE: "pending",
}


class Export:
    """Collects the records of one export."""

    def __init__(self, stores: Stores, ctx: OperationContext, subject: Subject) -> None:
        assert subject.tenant is not None
        self._stores, self._ctx, self._subject = stores, ctx, subject
        self._tx = stores.storage.tx(ctx)
        self._tenant = subject.tenant
        self._records: list[Record] = []
        self._mentions: list[Record] = []
        self._unreached: list[dict[str, str]] = []
        self._refused: set[str] = set()
        self._own: set[Address] = set()

    def run(self, sinks: Sequence[AuditSink], archives: Sequence[Path]) -> Outcome:
        tx, subject = self._tx, self._subject
        search.check_scope(tx)
        tx.about["subject_id"] = subject.id
        graphs = search.stored_graphs(tx)
        backends = self._stores.backends()
        for name in (stores := sorted({*graphs, *backends})):
            try:
                for operation in (tx.request.operation, MemoryOperation.MEMORY_REVEAL):
                    tx.authorize(operation, name)
            except Refusal:
                self._refused.add(name)
                self._note_unreached(name, "the gateway does not let this actor export it")
                continue
            if name in graphs:
                self._add_graph(name)
            if name in backends:
                self._add_backend(name)
        self._add_waiting()
        for row in subject.rows_mentioning(tx, [*_KINDS]):
            self._add_mention(row)
        self._count_recalls(sinks, archives)
        counts = Counter(each["type"] for each in self._records)
        counts["mention"] = len(self._mentions)
        summary = {
            "tenant": self._tenant,
            "exported_at": write_time(tx.now),
            "stores": stores,
            "counts": dict(counts),
            "complete": not self._unreached,
            "unreached": self._unreached,
        }
        # The person is not told whose memories mention them.
        places = [{k: v for k, v in each.items() if k != "tenant"} for each in self._mentions]
        found = [{"type": "export", **summary}, *self._records, *places]
        details = {"exported": dict(counts), "complete": not self._unreached}
        return Outcome(summary | {"mentions": self._mentions, "records": found}, [], details)

    def _add_graph(self, graph: str) -> None:
        tx = self._tx
        rows = tx.store.read([NODE, VERSION, EDGE, HOLD], graph, [self._tenant])
        rows += search.shared_nodes_of(tx, self._subject, graph)
        self._own.update(row.address for row in rows)
        held = {row.id for row in rows if row.shelf == HOLD}
        present = [row for row in rows if row.shelf == NODE]
        for row, origin in zip(present, origins.of_nodes(tx, graph, present), strict=True):
            _, record, node = Stored.of(row)
            facts = self._facts(node, row.id in held, origin)
            self._add("memory", graph, row.id, records.text_of(record), record, **facts)
        for row in rows:
            if row.shelf == VERSION:
                record, id = body_of(row), row.id.partition(":")[2]
                text = records.text_of(record)
                self._add("revision", graph, id, text, record, revision=row.revision)
            elif row.shelf == EDGE:
                self._add("relation", graph, row.id, None, body_of(row))

    def _add_backend(self, name: str) -> None:
        tx = self._tx
        for row in tx.store.read([REVISION], name, [self._tenant]):
            kept, (number, _, id) = body_of(row), row.id.partition(":")
            facts = {"name": item_path(kept["namespace"], kept["key"]), "revision": int(number)}
            self._add("revision", name, id, kept["text"], kept["value"], **facts)
        try:
            items = self._stores.backend(name).items(self._ctx)
            listed = search.list_backend(tx, items, self._subject)
        except Exception as error:
            return self._note_unreached(name, why_failed(error))
        places = items.places([item.ref for item in (*listed.own, *listed.mentioning)])
        ours = ItemRecords(tx, name, [places[item.ref] for item in listed.own])
        held = {row.id for row in tx.store.read([HOLD], name, [self._tenant])}
        for item in listed.own:
            place = places[item.ref]
            record = items.present_record(item, ours.added(place))
            facts = self._facts(records.read_node(record), place[2] in held, ours.origin(place))
            facts["name"] = item_path(item.ref.namespace, item.ref.key)
            text = item.value.get("text") if item.problem else record["text"]
            self._add("memory", name, place[2], text, _content(item), **facts)
        for item in listed.mentioning:
            self._add_place("memory", *places[item.ref])
        if misfiled := [*filter(self._subject.names_a_namespace_of, listed.mentioning)]:
            problem = f"{len(misfiled):,} items of other tenants have this one in their namespace"
            self._note_unreached(name, f"{problem}; move any that are the person's")
        if unread := len(listed.unreadable) + sum(bool(item.problem) for item in listed.own):
            problem = f"{unread:,} of its items cannot be read, or have no clear owner"
            self._note_unreached(name, f"{problem}; `phase-memory doctor --all-tenants` names them")
        return None

    def _add_waiting(self) -> None:
        """What was proposed and never stored, while the ledger has it."""
        for row in self._tx.store.read([CASE], tenants=[self._tenant]):
            case = Case(**body_of(row))
            for id, content in _proposed(case):
                text = content if isinstance(content, str) else _text_of(content)
                facts = {"state": case.state, "action_id": case.id, "origin": case.origin}
                self._add("pending", case.action["graph_id"], id, text, content, **facts)

    def _add_mention(self, row: Row) -> None:
        graph, id = row.graph, row.id
        if row.shelf == CASE:
            if not (graph := body_of(row)["action"]["graph_id"]):
                return  # such as the erasure that waits for this person
        elif row.shelf in (VERSION, REVISION):
            id = id.partition(":")[2]
        if row.address not in self._own:
            self._add_place(_KINDS[row.shelf], graph, row.tenant, id)

    def _count_recalls(self, sinks: Sequence[AuditSink], archives: Sequence[Path]) -> None:
        """A recall across all tenants counts too, though another tenant may have the same id."""
        memories = [each for each in self._records if each["type"] == "memory"]
        graphs, ids = (self._tx.pseudonymize(m[key] for m in memories) for key in ("graph", "id"))
        times: dict[tuple[str, str], list[str]] = defaultdict(list)
        for entry in self._receipts(sinks, archives, ids):
            is_theirs = entry.tenant == self._tenant
            is_everyones = entry.get("policy_decision", "context", "all_tenants")
            if (is_theirs or is_everyones) and entry.text("stage") == "done" and not entry.stray:
                for each in entry.records("details", "selected"):
                    place = entry.text("graph_id"), str(each.get("id"))
                    times[place].append(entry.text("timestamp"))
        for memory, place in zip(memories, zip(graphs, ids, strict=True), strict=True):
            recalls = times.get(place, [])
            memory.update(recalled=len(recalls), last_recalled=recalls[-1] if recalls else None)

    def _receipts(
        self, sinks: Sequence[AuditSink], archives: Sequence[Path], ids: Sequence[str]
    ) -> Iterator[Entry]:
        if sink := next((each for each in sinks if isinstance(each, BookmarkingSink)), None):
            with closing(sink.read_log(archives)) as log:
                try:
                    if verify_log(log).archived:
                        self._note_unreached(
                            _LOG, "its archived recalls were not counted; give --archive"
                        )
                except LogDamaged:
                    self._note_unreached(
                        _LOG, "it is damaged; `phase-memory audit verify` says where"
                    )
                yield from entries(log, ids)
        elif kept := [each.events for each in sinks if hasattr(each, "events")]:
            yield from (Entry(0, b"", event) for event in kept[0])
        else:
            self._note_unreached(_LOG, "no sink keeps a readable log, so no recall was counted")

    def _facts(self, node: Node, is_held: bool, origin: Any) -> Record:
        restrictions = {k: v for k, v in node.node_class.to_dict().items() if v and k != "tenant"}
        return {
            "restrictions": restrictions,
            "inactive": inactive(self._tx.now, node.expires_at, node.archived, is_held),
            "origin": origin and origin.to_dict(),
        }

    def _add(self, kind: str, graph: str, id: str, text: Any, record: Any, **facts: Any) -> None:
        if graph not in self._refused:
            head = {"type": kind, "graph": graph, "id": id, "text": text}
            self._records.append(head | facts | {"record": record})

    def _add_place(self, kind: str, graph: str, tenant: str, id: str) -> None:
        if graph not in self._refused:
            (name,) = self._tx.pseudonymize([id])
            place = {"graph": graph, "tenant": tenant or None, "id": name, "in": kind}
            self._mentions.append({"type": "mention", **place})

    def _note_unreached(self, store: str, reason: str) -> None:
        self._unreached.append({"store": store, "reason": reason})


def write_files(found: Outcome, lines: Output | None, page: Output | None) -> Outcome:
    """The files appear under their names only once the export's event is in the log."""
    if not (files := [each for each in (lines, page) if each]):
        return found
    exported = found.data.pop("records")
    if lines:
        lines.stream.writelines(dump_json(each) + b"\n" for each in exported)
    if page:
        page.stream.write(render(exported).encode())
    for each in files:
        each.sync()

    def publish() -> None:
        for each in files:
            each.publish()

    return found._replace(publish=publish)


def _content(item: Item) -> Any:
    try:
        return as_plain({**item.options, **item.value})
    except InvalidInput:
        return repr(item.value)


def _proposed(case: Case) -> Iterator[tuple[str, Any]]:
    kind, content = case.action["kind"], case.content
    if content is not None and kind == "add":
        yield from ((str(node["id"]), node) for node in content["nodes"])
        yield from content["edges"].items()
    elif content is not None and kind in ("refresh", "compact"):
        yield case.action["nodes"][0], content


def _text_of(record: Record) -> str | None:
    try:
        return records.text_of(record)
    except (InvalidInput, KeyError):  # a relation
        return None
