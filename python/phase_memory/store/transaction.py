"""One operation's dealings with the store: who asks, in what scope, and what it would change."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from phase_memory.formats.layout import Layout
from phase_memory.formats.values import write_time
from phase_memory.model.cached import cached
from phase_memory.model.node import NodeClass
from phase_memory.model.operations import MemoryOperation
from phase_memory.model.origin import Origin
from phase_memory.policy.classifiers import ClassifyingReader
from phase_memory.policy.gateway import ask, require
from phase_memory.policy.profile import BUILT_IN, Profile, WriteRules, stored_profile
from phase_memory.policy.read import Reader
from phase_memory.policy.release import Release
from phase_memory.policy.review import ReviewContext, ReviewRules
from phase_memory.policy.write import check_tenant
from phase_memory.ports import Decision, PolicyGateway, Request, Row
from phase_memory.store.erasures import OVERVIEW, Overview
from phase_memory.store.rows import ERASURE, EVENT, EVERY_GRAPH, PROFILE, SHARED, TOMBSTONE, Store
from phase_memory.store.write_set import WriteSet

Subject = tuple[str | None, NodeClass | None]

MOST_IDS = 1000
"""An import's events name up to this many nodes, and past it give only their number."""


@dataclass
class Transaction:
    store: Store
    writes: WriteSet
    gateway: PolicyGateway
    request: Request
    reader: ClassifyingReader
    release: Release
    layout: Layout
    review_rules: ReviewRules
    write_rules: WriteRules
    operation_id: str
    now: datetime
    raw: bool
    dry_run: bool
    granted: Sequence[str]
    """The obligations under which the gateway allowed the operation itself."""
    about: dict[str, Any]
    """What the audit event says of the operation, even if it is refused."""
    obligations: list[str] = field(default_factory=list)
    """Those that reviews and further answers of the gateway have added."""
    reviews: list[dict[str, Any]] = field(default_factory=list)
    """The details of each review that is recorded on the way, and needs an event of its own."""
    unlocked: Callable[[Sequence[Row]], AbstractContextManager[Any]] = nullcontext
    """Commits these rows, logs the intent, and lets others write while a backend is called."""
    read_sources: Callable[[], list[str]] = list
    """Gives the untrusted sources of the agents' runs that are open."""
    histories: dict[tuple[str, str], Any] = field(default_factory=dict)
    """For `origins.of_revision`, which reads each only once."""
    _readers: dict[str, Reader] = field(default_factory=dict)
    _profiles: dict[str, Profile] = field(default_factory=dict)
    _overview: Overview | None = None

    @property
    def actor(self) -> str:
        return self.request.actor

    @cached
    def origin(self) -> Origin:
        """Of what this operation asks to write."""
        if sources := self.read_sources():
            self.about["sources"] = sources
        when = self.operation_id, write_time(self.now)
        return Origin(self.actor, *when, self.about.get("run"), tuple(sources))

    @property
    def tenant(self) -> str:
        return self.request.context.tenant or SHARED

    @property
    def all_tenants(self) -> bool:
        return self.request.context.all_tenants

    @property
    def readable(self) -> list[str] | None:
        """The tenants in scope, or None for all."""
        return None if self.all_tenants else with_shared(self.tenant)

    @property
    def writable(self) -> list[str] | None:
        return None if self.all_tenants else [self.tenant]

    def check_writable(self, tenant: str, what: str) -> None:
        check_tenant(self.request.context, tenant, what)

    @property
    def review_context(self) -> ReviewContext:
        return ReviewContext(self.review_rules, self.now, self.actor, self.operation_id)

    def profile(self, graph: str) -> Profile:
        """The graph's own, else the store's, else the built-in one."""
        if graph not in self._profiles:
            rows = self.store.read([PROFILE, ERASURE], ids={graph, EVERY_GRAPH, OVERVIEW})
            profiles = (row for row in rows if row.shelf == PROFILE)
            nearest = max(profiles, key=lambda row: row.id, default=None)
            self._profiles[graph] = stored_profile(nearest.body) if nearest else BUILT_IN
            overview = next((r for r in rows if (r.shelf, r.id) == (ERASURE, OVERVIEW)), None)
            self._overview = Overview(self.store, self.release.key, overview)
        return self._profiles[graph]

    @property
    def erasures(self) -> Overview:
        if self._overview is None:
            self.profile(EVERY_GRAPH)
        assert self._overview is not None
        return self._overview

    def reader_in(self, graph: str) -> Reader:
        """A call that names an action, and no graph, still asks the gateway about that graph."""
        if graph == self.request.graph_id:
            return self.reader
        if graph not in self._readers:
            request = self.request._replace(graph_id=graph)
            self._readers[graph] = Reader(self.gateway, request, self.layout)
            self._readers[graph].is_being_erased = self.reader.is_being_erased
        return self._readers[graph]

    def authorize(
        self,
        operation: MemoryOperation,
        graph: str,
        subjects: Iterable[Subject] = ((None, None),),
        actor: str | None = None,
    ) -> bool:
        """Raise unless the gateway allows it on each subject. True if it asks for a review."""
        answers = require(self.gateway, self._requests(operation, graph, subjects, actor))
        names = {name: None for answer in answers for name in answer.obligations}
        self.obligations += names
        return "review" in names or "review" in self.granted

    def ask(
        self,
        operation: MemoryOperation,
        graph: str,
        subjects: Iterable[Subject] = ((None, None),),
        actor: str | None = None,
    ) -> list[Decision]:
        requests = self._requests(operation, graph, subjects, actor)
        return ask(self.gateway, requests) if requests else []

    def _requests(
        self, operation: MemoryOperation, graph: str, subjects: Iterable[Subject], actor: str | None
    ) -> list[Request]:
        who, context = actor or self.actor, self.request.context
        return [Request(operation, who, context, graph or None, *each) for each in subjects]

    def pseudonymize(self, ids: Iterable[str]) -> list[str]:
        return self.release.pseudonymize(list(ids))

    def name(self, id: str) -> str:
        """A node, for a message."""
        return f"node {self.pseudonymize([id])[0]!r}"

    def add_tombstone(self, tenant: str, digest: str) -> None:
        """Those of an erased person are kept under the opaque id of their tenant."""
        if self.release.hides and self.release.hides(tenant):
            tenant = self.release.key.opaque_id(tenant)
        self.writes.put(Row(TOMBSTONE, EVERY_GRAPH, tenant, digest, b""))

    def with_erased(self, tenants: Sequence[str]) -> list[str]:
        """With the names under which an erasure has kept their tombstones."""
        erased = self.release.key.opaque_ids(tenants) if self.erasures.version else ()
        return [*tenants, *erased]

    def remember(self, graph: str, tenant: str, kind: str, **facts: Any) -> None:
        """Add to the graph's history of changes, which holds no memory text."""
        event = {
            "kind": kind,
            "operation_id": self.operation_id,
            "timestamp": write_time(self.now),
            "actor": self.actor,
            **facts,
        }
        position = self.writes.positions()
        self.writes.save((EVENT, graph, tenant, str(position)), event, position)


def with_shared(tenant: str) -> list[str]:
    """Whose nodes an id can mean to a tenant, the nearest first."""
    return [tenant, SHARED] if tenant else [SHARED]
