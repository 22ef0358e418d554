"""The operations. Each method states its call and its work, and the pipeline runs them.

What only the store's operations need is imported by those, so that a recall starts quickly.
"""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from copy import copy
from datetime import UTC, datetime
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

from phase_memory import results
from phase_memory.audit import OptionalSink
from phase_memory.config.backends import Backends
from phase_memory.config.plugins import PORTS, activate, close_adapter
from phase_memory.digest import Key
from phase_memory.formats.input import File, file_name
from phase_memory.formats.jsonl import LineFile
from phase_memory.formats.layout import layout_for
from phase_memory.formats.output import Output, check_distinct, check_unowned
from phase_memory.formats.values import read_field, read_name, read_string
from phase_memory.model.envelope import Envelope, Outcome
from phase_memory.model.errors import ConfigError, InvalidInput
from phase_memory.model.node import Record
from phase_memory.model.operations import MemoryOperation as Op
from phase_memory.pipeline.current import RunFinder, open_runs
from phase_memory.pipeline.events import Call
from phase_memory.pipeline.run import OperationContext, Pipeline
from phase_memory.policy.classifiers import Classifiers
from phase_memory.policy.context import read_policy
from phase_memory.policy.gateway import all_of
from phase_memory.policy.release import Redactors
from phase_memory.policy.reveal import read_reveal
from phase_memory.ports import (
    AuditSink,
    Classifier,
    MemoryBackend,
    MemoryStore,
    PolicyGateway,
    Redactor,
    adapter_name,
    verify_adapter,
)
from phase_memory.recall import activation
from phase_memory.recall.activation import Budget
from phase_memory.recall.graph import Graph, Source, as_file, build_index, open_graph
from phase_memory.recall.tokens import estimate_tokens
from phase_memory.runtime import recall

if TYPE_CHECKING:
    from phase_memory import guard
    from phase_memory.changes.proposals import Proposal
    from phase_memory.changes.submitted import Actions, Reviews
    from phase_memory.config.file import Config
    from phase_memory.guard.graph import BackendGraph
    from phase_memory.pipeline.agent_run import AgentRun
    from phase_memory.pipeline.storage import Storage, Work
    from phase_memory.policy.profile import ProfileSource
    from phase_memory.policy.review_records import SigningKey
    from phase_memory.recall.presenting import Presenter, Scrubbed
    from phase_memory.runtime.aio import AsyncRuntime
    from phase_memory.runtime.batches import BatchRedactor, Totals
    from phase_memory.runtime.cross_store import CrossStore
    from phase_memory.store.transaction import Transaction

Context = Mapping[str, Any] | None
OnBackend = Callable[["BackendGraph"], Outcome]
_NOT_GIVEN: Any = object()


class Runtime:
    """The checkpoint between an agent and its memory. Safe to share among threads and forks.

    With no arguments it allows every operation, scrubs with `patterns`, keeps its events and graphs
    in memory, accepts approval markers and uses a public key for digests. That is for tests and
    local work. Otherwise use `from_config`, or pass 32 secret bytes as `key`. The keywords match
    the config's tables, and `store=False` leaves it without a store. It runs exactly the redactors
    that it is given, and all of its gateways must allow a call.

    The operations share these keywords:

    - `actor` is who asks, by default the login name.
    - `policy_context` is a mapping with the keys of `PolicyContext`.
    - `source_ref` tells the audit log where the input came from, by default its path.
    - `dry_run` checks everything and stores nothing.
    - `raw` withholds and scrubs nothing, and covers every tenant unless one is named. It needs
      `memory.reveal`.
    - `approval_marker` approves a change in the caller's name, if `allow_marker` is set. It does
      not lift a rejection, and an untrusted run cannot use one.

    A change is applied if it needs no review, or has one. Otherwise no memory changes, and its
    action is named in `data["pending"]`. Another tenant's memory or action is `NotFound`. A call
    with a wrong argument reaches no gateway, and is not logged.
    """

    def __init__(
        self,
        *,
        gateway: PolicyGateway | list[PolicyGateway] | tuple[PolicyGateway, ...] | None = None,
        sinks: Iterable[AuditSink] | None = None,
        redactors: Iterable[Redactor] | None = None,
        classifiers: Iterable[Classifier] = (),
        store: MemoryStore | Literal[False] | None = None,
        key: Key | bytes | None = None,
        policy: Context = None,
        fields: Mapping[str, str] | None = None,
        review: Mapping[str, Any] | None = None,
        writes: Mapping[str, Any] | None = None,
        reveal: Mapping[str, Any] | None = None,
        count_tokens: Callable[[str], int] = estimate_tokens,
        clock: Callable[[], datetime] = partial(datetime.now, UTC),  # noqa: B008 - holds no state
    ) -> None:
        named = activate("gateways", "allow-all") if gateway is None else gateway
        self.gateways = tuple(named) if isinstance(named, list | tuple) else (named,)
        self.gateway = all_of(self.gateways)
        self.sinks = tuple([activate("sinks", "memory")] if sinks is None else sinks)
        self.redactors = tuple(
            [activate("redactors", "patterns")] if redactors is None else redactors
        )
        if all(isinstance(sink, OptionalSink) for sink in self.sinks):
            raise ConfigError("a runtime needs at least one sink that is not optional")
        given = {"gateways": self.gateways, "sinks": self.sinks, "redactors": self.redactors}
        self.classifiers = tuple(classifiers)
        for port, adapters in (*given.items(), ("classifiers", self.classifiers)):
            for adapter in adapters:
                verify_adapter(adapter, PORTS[port])
        self._key = key if isinstance(key, Key) else Key.fixed() if key is None else Key(key)
        self.fields = dict(fields or {})
        layout = layout_for(tuple(self.fields.items()))
        self.count_tokens = count_tokens
        scrubs_writes = isinstance(writes, Mapping) and writes.get("scrub") is True
        scrubbers = Redactors(self.redactors, self._key, layout, scrubs_writes=scrubs_writes)
        self.scrubber = scrubbers.strict
        floor = read_policy(policy, "policy")
        self._pipeline = Pipeline(
            self.gateway, self.sinks, scrubbers, floor, clock, layout, Classifiers(self.classifiers)
        )
        is_local = gateway is None and review is None
        self._tables = ({"allow_marker": True} if is_local else review or {}, writes or {})
        self._reveal = read_reveal(reveal)
        self._backends = Backends()
        self._has_store, self._is_bound = store is not False, False
        self._opened: dict[str, Any] = {}
        """The store and its storage, which bound runtimes share."""
        if store is not None and store is not False:
            verify_adapter(store, MemoryStore)
            self._opened["store"] = store
        if self._opened or (self._has_store and (review or writes)):
            _ = self._storage  # a wrong key or table stops start-up, and a crash is settled

    @classmethod
    def from_config(cls, path: "str | os.PathLike[str] | Config", **others: Any) -> Self:
        """A runtime with the adapters that a TOML file names. `others` go to the constructor.

        They cannot replace the config's gateway, sinks, redactors, policy or fields.
        """
        from phase_memory.config.file import Config, load_config
        from phase_memory.config.keys import open_key

        config = path if isinstance(path, Config) else load_config(path)
        folder = config.path.parent
        try:
            key = others.pop("key", None) or open_key(config)
            adapters = {
                port: [activate(port, name, options, folder) for name, options in tables]
                for port, tables in config.plugins.items()
            }
        except ConfigError as error:
            name = config.path if path is config else path
            raise ConfigError(f"{name}: {error}") from error.__cause__
        runtime = cls(
            gateway=adapters["gateways"],
            sinks=adapters["sinks"],
            redactors=adapters["redactors"],
            key=key,
            policy=config.policy,
            fields=config.fields,
            **{
                "store": adapters["stores"][0] if adapters["stores"] else False,
                "classifiers": adapters["classifiers"],
                "review": config.review,
                "writes": config.writes,
                "reveal": config.reveal,
                **others,
            },
        )
        runtime._backends = Backends(config)
        return runtime

    @property
    def store(self) -> MemoryStore:
        if not self._has_store:
            raise ConfigError(
                'stored graphs need a store; add [store] with use = "sqlite" and a path to the '
                "config, or to read a file, pass a pathlib.Path"
            )
        # `setdefault` is atomic, so threads that race to open the default one agree on it.
        if "store" not in self._opened:
            self._opened.setdefault("store", activate("stores", "memory"))
        store: MemoryStore = self._opened["store"]
        return store

    @property
    def aio(self) -> "AsyncRuntime":
        """The same operations, to be awaited. Each runs on a worker thread."""
        from phase_memory.runtime.aio import AsyncRuntime

        return AsyncRuntime(self)

    def bind(
        self, *, actor: str | None = None, tenant: str | None = None, policy_context: Context = None
    ) -> Self:
        """This runtime for one actor and one context, to hand to code that you trust less.

        Its calls may tighten the context, and are refused if they name another tenant or actor.
        """
        asked = read_policy(policy_context, "policy_context")
        if tenant is not None:
            named = read_field(read_name, tenant, "tenant")
            if asked.setdefault("tenant", named) != named:
                raise InvalidInput("differs from the tenant in policy_context", field="tenant")
        actor = None if actor is None else read_field(read_name, actor, "actor")
        bound = copy(self)
        bound._pipeline, bound._is_bound = self._pipeline.bind(actor, asked), True
        return bound

    def agent_run(self, id: str | None = None) -> "AgentRun":
        """An agent's conversation or job, for `with`. Give each of its turns the same id.

        Writes within it are stamped with it, and wait for a review once it is marked untrusted.
        """
        from phase_memory.pipeline.agent_run import AgentRuns

        if "runs" not in self._opened:
            store = self._storage.store if self._has_store else None
            self._opened.setdefault("runs", AgentRuns(store, self._reveal))
        runs: AgentRuns = self._opened["runs"]
        return runs.get(id, self._pipeline)

    def find_runs_with(self, find: RunFinder) -> None:
        """Put each operation in the run whose id `find()` returns at that moment, if any.

        This is for a framework that has no place for a `with` around all of an agent's steps.
        """
        self._pipeline.run_finders.setdefault(find, self.agent_run)

    def govern(
        self,
        backend: MemoryBackend,
        *,
        policy_context: "guard.Context" = None,
        actor: "guard.Actor" = None,
    ) -> "guard.Guard":
        """The guard of another system's memory. A function is asked anew on each of its calls."""
        from phase_memory.guard import Guard

        verify_adapter(backend, MemoryBackend)
        storage = self._storage if self._has_store else None
        guard = Guard(backend, self._pipeline, storage, policy_context, actor)
        self._backends.add(backend)
        return guard

    def observe(
        self,
        backend: MemoryBackend,
        mode: str | None,
        *,
        policy_context: "guard.Context" = None,
        actor: "guard.Actor" = None,
    ) -> "guard.Observer | None":
        """For a wrapper: its observer, or None if its keyword `mode` and its table say enforce."""
        from phase_memory.guard import Observer

        verify_adapter(backend, MemoryBackend)
        if not self._backends.observes(adapter_name(backend), mode):
            return None
        storage = self._storage if self._has_store else None
        self._backends.add(backend)
        return Observer(backend, self._pipeline, storage, policy_context, actor)

    def backend(self, name: str) -> MemoryBackend:
        """The backend of `[backends.NAME]`, to pass to `govern`. By itself it is not governed.

        Its name works wherever a graph's id does, as does that of any backend that was wrapped.
        """
        return self._backends.get(name)

    def backend_options(self, name: str, use: str) -> dict[str, Any]:
        """For a wrapper of the kind `use`: the options in `[backends.NAME]`, if there is one."""
        return self._backends.options(name, use)

    def close(self) -> None:
        """Close each adapter that has a `close` method. A bound runtime leaves them open."""
        if self._is_bound:
            return
        with ExitStack() as stack:
            for adapter in (
                *self.sinks,
                *self.redactors,
                *self.classifiers,
                *self.gateways,
                self._opened.get("store"),
                *self._backends.opened.values(),
            ):
                stack.callback(close_adapter, adapter)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def plan_activation(
        self,
        graph: Graph | str,
        *,
        max_items: int | None = None,
        max_tokens: int | None = None,
        query: str | None = None,
        count_tokens: Callable[[str], int] | None = None,
        policy_context: Context = None,
        actor: str | None = None,
        source_ref: str | None = None,
    ) -> Envelope[results.Activation]:
        """Select the memories that may enter a prompt: `data["selected"]`, scrubbed, best first.

        `graph` is a list of records, a mapping with `nodes` and `edges`, a `Path`, a binary stream
        or a `MemoryGraph`. A string names a stored graph or a backend. If there is no such graph,
        the result is empty and a diagnostic says so.

        Memories are taken by `score`, and then in input order. One that does not fit what is left
        of `max_tokens` is skipped, and selection stops after 1,000 of those in a row.

        With a `query` of up to 10,000 characters, keyword relevance (BM25) comes before `score`,
        and memories with none of its words are left out. Only the scrubbed text of allowed memories
        is searched. Case and accents are ignored. English words match by their stems, and Chinese,
        Japanese, Korean and Thai by pairs of characters.
        """
        budget = Budget(max_items, max_tokens, count_tokens or self.count_tokens, query)
        return self._recall(
            Call(Op.GRAPH_ACTIVATION_PLAN, actor, source_ref, policy_context, dry_run=True),
            graph,
            budget,
        )

    def compile_package(
        self,
        graph: Graph | str,
        *,
        max_items: int | None = None,
        max_tokens: int | None = None,
        query: str | None = None,
        count_tokens: Callable[[str], int] | None = None,
        policy_context: Context = None,
        actor: str | None = None,
        source_ref: str | None = None,
    ) -> Envelope[results.Package]:
        """Select as `plan_activation` does, and render the selection in `data["text"]`.

        The text holds no ids, and `<` and control characters are escaped so that no memory can
        close its fence. `max_tokens` counts the memories without their fences.
        """
        budget = Budget(max_items, max_tokens, count_tokens or self.count_tokens, query)
        return self._recall(
            Call(Op.PACKAGE_COMPILE, actor, source_ref, policy_context), graph, budget
        )

    def present_graph(
        self,
        graph_id: str,
        presenter: "Presenter",
        *,
        scrubbed: "Scrubbed | None" = None,
        policy_context: Context = None,
        actor: str | None = None,
        source_ref: str | None = None,
    ) -> Envelope[results.Presented]:
        """As `compile_package`, where `presenter` does the selecting and the rendering.

        It gets a `Visible`, with `nodes`, `edges` and `scrub(texts)`, and returns a `Presentation`
        of its text and the nodes that it shows. Pass the same `scrubbed` to each call, and only
        what has changed is scrubbed again.
        """
        from phase_memory.recall.presenting import Scrubbed, present

        def work(tx: "Transaction") -> Outcome:
            context, kept = tx.request.context, scrubbed or Scrubbed()
            with self._storage.snapshots.view(tx, graph_id) as view:
                return present(view, tx.release, context, tx.now, presenter, kept)

        call = _call(Op.PACKAGE_COMPILE, actor, source_ref, policy_context, graph_id)
        return self._read(call, work, lambda it: it.refuse("and only a stored graph is served"))

    def redact(
        self,
        graph: Graph | str,
        output: File | None = None,
        *,
        skip_invalid: bool = False,
        progress: Callable[[int], None] | None = None,
        policy_context: Context = None,
        actor: str | None = None,
        source_ref: str | None = None,
    ) -> Envelope[results.Export]:
        """Copy every memory in scope, in order: scrubbed if allowed, else as a redacted record.

        The copy is in `data["nodes"]` and `data["edges"]`, or is written to `output` as JSONL. A
        string is a path. A file appears whole or not at all, and only its owner can read it. It
        never replaces the input, a log, a store, a key or a config. An id in which the scrubber
        finds something becomes a keyed digest.

        From JSONL to an output, the work is streamed, and `progress` gets the size of each piece
        that is done. Repeated ids are then not looked for. Memory use stays flat unless there are
        edges, derived records or MCP entities, which take another pass to collect the ids. Those
        may take 128 MiB, which holds over a million, and past that the work is several times
        slower. A pipe is kept in an encrypted temporary file for that.

        A bad record stops the job. With `skip_invalid` it is left out, along with the lines that
        could be parts of it, and whatever refers to an absent record is withheld. Only the first
        1,000 notices are kept. Even then, compressed or binary input is refused, and so is a JSON
        array or graph with a syntax error.
        """
        graph = Path(graph) if isinstance(graph, str) else graph
        check_distinct(as_file(graph), output)
        with ExitStack() as stack:

            def work(source: Source, ctx: OperationContext) -> Outcome:
                target = self._open_output(output, stack)
                return _published(
                    recall.redact(source, ctx, target, skip_invalid, progress), target
                )

            call = Call(
                Op.GRAPH_EXPORT, actor, source_ref, policy_context, announced=output is not None
            )
            return self._run_on(graph, call, work)

    def redact_job(
        self,
        job: Callable[["BatchRedactor"], Iterable["Totals"]],
        *,
        policy_context: Context = None,
        actor: str | None = None,
        source_ref: str | None = None,
    ) -> Envelope[results.Export]:
        """Redact on other processes or machines, as one audited operation.

        `job` gets a picklable `redactor`, runs it wherever it likes, and returns the totals of each
        batch once. `redactor(lines, first_row=1)` takes JSONL as bytes, and returns the redacted
        lines and their totals. Edges and derived records need three steps first:

        1. `redactor.survey(lines)` returns a batch's number of records and the ids it refers to.
        2. `redactor.find(lines, ids, first_row)` returns what a batch says about those ids.
        3. `redactor.knowing(found)` takes all of that, and returns the redactor to use.

        Each process starts the configured plugins anew, so their files must be at the same paths
        there. The pickle holds the workspace's key and the plugins' options, so send it only where
        those may go. Notices are not collected.
        """
        from phase_memory.runtime.batches import BatchRedactor, add_totals

        def work(ctx: OperationContext) -> Outcome:
            redactor = BatchRedactor.of(self._pipeline, ctx.request, self._pipeline.layout)
            totals = add_totals([redactor(b"").totals, *job(redactor)])
            return Outcome(totals, [], totals)

        return self._pipeline.run(
            Call(Op.GRAPH_EXPORT, actor, source_ref, policy_context, announced=True), work
        )

    def scan(
        self,
        graph: Graph | str,
        *,
        fail_on: Iterable[str] | str = (),
        progress: Callable[[int], None] | None = None,
        policy_context: Context = None,
        actor: str | None = None,
        source_ref: str | None = None,
    ) -> Envelope[results.Scan]:
        """Report the credentials, personal data and gaps in labels that some memories hold.

        Pass a `Path` for a file, and a string for a stored graph or a backend. A scan covers
        withheld memories and every tenant, so it needs `graph.export` and `memory.reveal`.
        `data["failed"]` has the kinds in `fail_on` that it found or could not rule out.
        """
        from phase_memory.scan.operation import Scan

        scan, looking = Scan(self._pipeline, fail_on), copy(self)
        looking._pipeline = scan.pipeline
        call = Call(Op.GRAPH_EXPORT, actor, source_ref, policy_context, dry_run=True, raw=True)

        def on_stored(ctx: OperationContext) -> Outcome:
            tx, name = self._storage.tx(ctx), ctx.call.graph_id or ""
            if self._is_backend(name):
                return scan.of_backend(self._backends.get(name), ctx, tx)
            return scan.of_store(ctx, tx)

        with scan.safe_errors():
            if isinstance(graph, str):
                return looking._run(call._replace(graph_id=_name(graph, "graph_id")), on_stored)
            return looking._run_on(graph, call, partial(scan.of_source, progress=progress))

    def diff_policy(
        self,
        candidate: str | os.PathLike[str],
        graph: Graph | str,
        *,
        reader: str | None = None,
        policy_context: Context = None,
        actor: str | None = None,
        source_ref: str | None = None,
    ) -> Envelope[results.PolicyDiff]:
        """What `reader`, by default the actor, would gain and lose under another config file.

        A string names a stored graph or a backend. The candidate's sinks, store and keys are never
        opened. A candidate could probe withheld content, so this needs `graph.export` and
        `memory.reveal`.
        """
        from phase_memory.config.file import load_config
        from phase_memory.runtime.policy_diff import diff_policy
        from phase_memory.store.snapshots import whole_index

        reader = None if reader is None else read_field(read_name, reader, "reader")
        diff = partial(diff_policy, self._pipeline, load_config(candidate), reader)

        def on_source(source: Source, ctx: OperationContext) -> Outcome:
            return diff(cache(partial(build_index, source, key=self._key)), ctx)

        def on_store(ctx: OperationContext) -> Outcome:
            index = whole_index(self._storage.tx(ctx), ctx.call.graph_id or "")
            return diff(lambda layout: index, ctx)

        call = Call(Op.GRAPH_EXPORT, actor, source_ref, policy_context, dry_run=True, raw=True)
        if isinstance(graph, str):
            call = call._replace(graph_id=_name(graph, "graph_id"))
            return self._run(call, on_store, lambda it: diff(cache(it.index_under), it.ctx))
        return self._run_on(graph, call, on_source)

    def import_graph(
        self,
        graph: Graph | str,
        graph_id: str | None = None,
        *,
        once: str | None = None,
        skip_invalid: bool = False,
        policy_context: Context = None,
        actor: str | None = None,
        source_ref: str | None = None,
    ) -> Envelope[results.Imported]:
        """Add nodes and edges under the caller's tenant, all or nothing.

        A string is the path of a file. A node that is stored already is replaced, and its earlier
        version kept. If the tenant's graph has had an import of the name `once`, nothing is added
        and `data["repeated"]` is true. With `skip_invalid`, bad records are left out, with those
        that may refer to them.
        """
        from phase_memory.runtime.importing import import_source

        def work(source: Source, ctx: OperationContext) -> Outcome:
            return import_source(self._storage, self._backends, source, ctx, once, skip_invalid)

        call = _call(Op.GRAPH_IMPORT, actor, source_ref, policy_context, _optional(graph_id))
        return self._run_on(Path(graph) if isinstance(graph, str) else graph, call, work)

    def export_graph(
        self,
        graph_id: str,
        output: File | None = None,
        *,
        raw: bool = False,
        policy_context: Context = None,
        actor: str | None = None,
        source_ref: str | None = None,
    ) -> Envelope[results.Export]:
        """Copy a stored graph's or a backend's memories, scrubbed or withheld as in `redact`."""
        from phase_memory.changes.inspection import export_graph

        with ExitStack() as stack:

            def work(tx: "Transaction") -> Outcome:
                target = self._open_output(output, stack)
                outcome = export_graph(tx, graph_id, target.stream if target else None)
                return _published(outcome, target)

            def on_backend(graph: "BackendGraph") -> Outcome:
                target = self._open_output(output, stack)
                return _published(graph.export(target.stream if target else None), target)

            call = _call(Op.GRAPH_EXPORT, actor, source_ref, policy_context, graph_id)
            return self._read(
                call._replace(raw=raw, announced=output is not None), work, on_backend
            )

    def list_graphs(
        self,
        *,
        policy_context: Context = None,
        actor: str | None = None,
        source_ref: str | None = None,
    ) -> Envelope[results.GraphList]:
        """The names of the stored graphs in scope, and of the backends."""
        from phase_memory.changes.inspection import list_graphs

        call = Call(Op.NODE_READ, actor, source_ref, policy_context)
        return self._read(call, lambda tx: list_graphs(tx, self._backends.names()))

    def list_nodes(
        self,
        graph_id: str,
        *,
        query: str | None = None,
        limit: int = 50,
        offset: int = 0,
        policy_context: Context = None,
        actor: str | None = None,
        source_ref: str | None = None,
    ) -> Envelope[results.NodeList]:
        """A page of the nodes in scope, withheld and inactive ones too. It is not for prompts.

        With `query`, those whose id or scrubbed text holds each of its words.
        """
        from phase_memory.recall.browse import Page, browse

        def work(tx: "Transaction") -> Outcome:
            with self._storage.snapshots.view(tx, graph_id) as view:
                return browse(view, tx.release, page, tx.now)[0]

        page = Page(query, limit, offset)
        call = _call(Op.NODE_READ, actor, source_ref, policy_context, graph_id)
        return self._read(call, work, lambda it: it.browse(page))

    def read_node(
        self,
        graph_id: str,
        node_id: str,
        *,
        revision: int | None = None,
        raw: bool = False,
        policy_context: Context = None,
        actor: str | None = None,
        source_ref: str | None = None,
    ) -> Envelope[results.NodeRead]:
        """`data["node"]` is the scrubbed node or, if it is withheld, its redacted record."""
        from phase_memory.changes.inspection import read_node

        call = _call(Op.NODE_READ, actor, source_ref, policy_context, graph_id, node_id)._replace(
            raw=raw
        )
        return self._read(
            call,
            lambda tx: read_node(tx, graph_id, node_id, revision),
            lambda it: it.read(call.subject_id or "", revision),
        )

    def explain_node(
        self,
        graph_id: str,
        node_id: str,
        *,
        policy_context: Context = None,
        actor: str | None = None,
        source_ref: str | None = None,
    ) -> Envelope[results.Explanation]:
        """Whether a recall could select the node, and in `data["remedies"]` what stops it."""
        from phase_memory.changes.inspection import explain_node

        call = _call(Op.NODE_READ, actor, source_ref, policy_context, graph_id, node_id)
        return self._read(
            call,
            lambda tx: explain_node(tx, graph_id, node_id),
            lambda it: it.explain(call.subject_id or ""),
        )

    def read_events(
        self,
        graph_id: str,
        node_id: str | None = None,
        *,
        policy_context: Context = None,
        actor: str | None = None,
        source_ref: str | None = None,
    ) -> Envelope[results.Events]:
        """`data["events"]`: the graph's changes, oldest first, receipts of deletions included."""
        from phase_memory.changes.inspection import read_events

        call = _call(Op.EVENT_READ, actor, source_ref, policy_context, graph_id, _optional(node_id))
        return self._read(
            call,
            lambda tx: read_events(tx, graph_id, call.subject_id),
            lambda it: it.events(call.subject_id),
        )

    def trace_node(
        self,
        graph_id: str,
        node_id: str,
        *,
        policy_context: Context = None,
        actor: str | None = None,
        source_ref: str | None = None,
    ) -> Envelope[results.Trace]:
        """The logged calls in scope that a node was part of. `data["gaps"]`: what was not seen."""
        from phase_memory.runtime.log_reading import trace_node

        call = _call(Op.EVENT_READ, actor, source_ref, policy_context, graph_id)
        id = _name(node_id, "node_id")
        return self._read(call, lambda tx: trace_node(tx, self._pipeline, graph_id, id))

    def audit_report(
        self,
        *,
        policy_context: Context = None,
        actor: str | None = None,
        source_ref: str | None = None,
    ) -> Envelope[results.AuditReport]:
        """The page of `audit report` in `data["html"]`, for the caller's tenant or for all.

        Like `trace_node`, it verifies and reads the whole log, and leaves out archived events.
        """
        from phase_memory.runtime.log_reading import audit_report

        ports = ("gateways", "redactors", "classifiers")
        plugins = {port: [*map(adapter_name, getattr(self, port))] for port in ports}
        call = Call(Op.EVENT_READ, actor, source_ref, policy_context)
        return self._read(call, lambda tx: audit_report(tx, self._pipeline, plugins))

    def import_profile(
        self,
        profile: "ProfileSource",
        graph_id: str | None = None,
        *,
        approval_marker: str | None = None,
        dry_run: bool = False,
        policy_context: Context = None,
        actor: str | None = None,
        source_ref: str | None = None,
    ) -> Envelope[results.Changed]:
        """Put a profile in force for one graph, or for all that have none of their own."""
        from phase_memory.changes.proposals import set_profile
        from phase_memory.policy.profile import read_profile

        new = read_profile(profile)
        call = _call(
            Op.PROFILE_IMPORT,
            actor,
            source_ref,
            policy_context,
            _optional(graph_id),
            new.id,
            dry_run,
        )
        return self._submit(
            call, lambda tx: set_profile(tx, graph_id or "", new.stated), approval_marker
        )

    def plan_profile(
        self,
        profile: "ProfileSource | None" = None,
        graph_id: str | None = None,
        *,
        policy_context: Context = None,
        actor: str | None = None,
        source_ref: str | None = None,
    ) -> Envelope[results.ProfilePlan]:
        """What this profile, or the one in force, enforces, and which adapters it lacks."""
        from phase_memory.changes.planning import plan_profile
        from phase_memory.policy.profile import read_profile

        given = None if profile is None else read_profile(profile)

        def work(tx: "Transaction") -> Outcome:
            adapters = {
                "gateways": self.gateways,
                "sinks": [each for each in self.sinks if not isinstance(each, OptionalSink)],
                "redactors": self.redactors,
                "stores": [self.store],
            }
            active = {port: [*map(adapter_name, each)] for port, each in adapters.items()}
            planned = given or tx.profile(graph_id or "")
            tx.about["subject_id"] = planned.id
            return plan_profile(planned, active)

        return self._read(
            _call(
                Op.PROFILE_PLAN,
                actor,
                source_ref,
                policy_context,
                _optional(graph_id),
                dry_run=True,
            ),
            work,
        )

    def plan_lifecycle(
        self,
        graph_id: str,
        *,
        policy_context: Context = None,
        actor: str | None = None,
        source_ref: str | None = None,
    ) -> Envelope[results.LifecyclePlan]:
        """`data["actions"]`: what the profile calls for now. It changes no memory."""
        from phase_memory.changes.planning import plan_lifecycle

        call = _call(
            Op.GRAPH_LIFECYCLE_PLAN, actor, source_ref, policy_context, graph_id, dry_run=True
        )

        def work(ctx: OperationContext) -> Outcome:
            storage = self._storage
            return plan_lifecycle(storage.tx(ctx), graph_id, partial(storage.filing, ctx))

        return self._run(call, work, lambda it: it.plan())

    def apply_lifecycle(
        self,
        actions: "Actions",
        *,
        reviews: "Reviews" = (),
        approval_marker: str | None = None,
        dry_run: bool = False,
        policy_context: Context = None,
        actor: str | None = None,
        source_ref: str | None = None,
    ) -> Envelope[results.Changed]:
        """Apply all of the actions, or raise `Denied` and apply none.

        An action in the queue may be given by its id, and its recorded reviews count without being
        passed. A backend's actions need a call of their own, and so do an undo and an erasure. If
        an approval does not count, `Denied.code` says why:

        - `review_required`: there is none, or the action was altered.
        - `review_stale`: the memories have changed since.
        - `review_rejected`, `review_expired`, `review_used`: it no longer holds.
        - `review_mismatch`, `review_by_requester`, `review_unsigned`: it is another action's, is
          the requester's own, or lacks a listed reviewer's signature.
        - `deletion_pending`: someone else's deletion of that memory must be decided first.
        """
        from phase_memory.changes import applying, proposals, submitted

        call = _call(Op.LIFECYCLE_APPLY, actor, source_ref, policy_context, dry_run=dry_run)

        def work(ctx: OperationContext) -> Outcome:
            listed = submitted.read_actions(self._storage.tx(ctx), actions)
            if (backend := submitted.backend_of(listed)) is not None:
                return self._backend_graph(backend, ctx).apply(listed, reviews, approval_marker)
            if listed and listed[0]["kind"] in proposals.CROSS_STORE:
                return self._cross_store(ctx).apply(listed[0], reviews, approval_marker)
            return self._storage.change(
                lambda tx: applying.conclude(
                    tx, submitted.decide(tx, listed, reviews, approval_marker)
                ),
                ctx,
            )

        return self._pipeline.run(call._replace(on_queue=True), work)

    def stabilize(
        self,
        graph_id: str,
        node_id: str,
        *,
        approval_marker: str | None = None,
        dry_run: bool = False,
        policy_context: Context = None,
        actor: str | None = None,
        source_ref: str | None = None,
    ) -> Envelope[results.Changed]:
        """Move a node up one phase. A withheld node cannot be stabilized or compacted.

        A backend's items have no phases, so they cannot be stabilized, compacted or archived.
        """
        from phase_memory.changes import requests

        call = _call(
            Op.MEMORY_STABILIZE, actor, source_ref, policy_context, graph_id, node_id, dry_run
        )
        return self._submit(
            call, lambda tx: requests.stabilize(tx, graph_id, node_id), approval_marker, _no_phases
        )

    def compact(
        self,
        graph_id: str,
        node_ids: Iterable[str],
        summary: str | None = None,
        *,
        approval_marker: str | None = None,
        dry_run: bool = False,
        policy_context: Context = None,
        actor: str | None = None,
        source_ref: str | None = None,
    ) -> Envelope[results.Changed]:
        """Archive nodes with the same restrictions, and derive one node from them.

        Its text is `summary`, or else their texts merged. `data["created"]` names it.
        """
        from phase_memory.changes import requests

        call = _call(
            Op.MEMORY_COMPACT, actor, source_ref, policy_context, graph_id, dry_run=dry_run
        )
        return self._submit(
            call,
            lambda tx: requests.compact(tx, graph_id, node_ids, summary),
            approval_marker,
            _no_phases,
        )

    def refresh(
        self,
        graph_id: str,
        node_id: str,
        text: str | None = None,
        *,
        fields: Record | None = None,
        restore: int | None = None,
        approval_marker: str | None = None,
        dry_run: bool = False,
        policy_context: Context = None,
        actor: str | None = None,
        source_ref: str | None = None,
    ) -> Envelope[results.Changed]:
        """Renew a node, and edit its text or fields (None removes one), or restore a revision.

        An edit erases nothing. A stored graph keeps every earlier revision until the memory is
        deleted, so to get rid of a secret, delete the memory.
        """
        from phase_memory.changes import requests

        call = _call(
            Op.MEMORY_REFRESH, actor, source_ref, policy_context, graph_id, node_id, dry_run
        )
        return self._submit(
            call,
            lambda tx: requests.refresh(tx, graph_id, node_id, text, fields, restore),
            approval_marker,
            lambda it: it.refresh(call.subject_id or "", text, fields, restore, approval_marker),
        )

    def archive(
        self,
        graph_id: str,
        node_id: str,
        *,
        approval_marker: str | None = None,
        dry_run: bool = False,
        policy_context: Context = None,
        actor: str | None = None,
        source_ref: str | None = None,
    ) -> Envelope[results.Changed]:
        """Take a node out of recall. `refresh` with `fields={"archived": False}` brings it back."""
        from phase_memory.changes import requests

        call = _call(
            Op.MEMORY_ARCHIVE, actor, source_ref, policy_context, graph_id, node_id, dry_run
        )
        return self._submit(
            call, lambda tx: requests.archive(tx, graph_id, node_id), approval_marker, _no_phases
        )

    def request_delete(
        self,
        graph_id: str,
        node_id: str,
        *,
        review: bool = False,
        approval_marker: str | None = None,
        dry_run: bool = False,
        policy_context: Context = None,
        actor: str | None = None,
        source_ref: str | None = None,
    ) -> Envelope[results.Changed]:
        """Erase a node and what derives from it. With `review`, it waits for one in any case.

        Afterwards, writing the same text waits for a review in any graph of that tenant, whatever
        its case and spacing. Another tenant can still store it, and so can an import of shared
        memories, because holding those up would reveal the deletion. While such a write waits, its
        text is in the store again, and rejecting it erases that.
        """
        from phase_memory.changes import requests

        call = _call(
            Op.MEMORY_DELETE_REQUEST, actor, source_ref, policy_context, graph_id, node_id, dry_run
        )
        return self._submit(
            call,
            lambda tx: requests.delete(tx, graph_id, node_id, review),
            approval_marker,
            lambda it: it.delete(call.subject_id or "", review, approval_marker),
        )

    def label(
        self,
        graph_id: str,
        node_ids: Iterable[str] | str = (),
        *,
        matching: str | None = None,
        add: Iterable[str] | str = (),
        remove: Iterable[str] | str = (),
        approval_marker: str | None = None,
        dry_run: bool = False,
        policy_context: Context = None,
        actor: str | None = None,
        source_ref: str | None = None,
    ) -> Envelope[results.Changed]:
        """Add or remove labels, on the memories that are named or match a pattern such as `hr/*`.

        A new restriction counts at once, and the removal of one waits for a review.
        """
        from phase_memory.changes import labelling, requests

        names = labelling.read_names(node_ids, matching)

        def work(tx: "Transaction") -> Outcome:
            change = labelling.read_change(tx, add, remove)
            proposed = labelling.label_nodes(tx, graph_id, names, matching, change)
            return requests.submit(tx, proposed, approval_marker)

        call = _call(
            Op.MEMORY_REFRESH, actor, source_ref, policy_context, graph_id, dry_run=dry_run
        )
        return self._change(
            call, work, lambda it: it.label(names, matching, add, remove, approval_marker)
        )

    def undo(
        self,
        *,
        source: str | None = None,
        run: str | None = None,
        by: str | None = None,
        since: datetime | str | None = None,
        archives: Sequence[str | os.PathLike[str]] = (),
        dry_run: bool = False,
        policy_context: Context = None,
        actor: str | None = None,
        source_ref: str | None = None,
    ) -> Envelope[results.UndoAsked]:
        """Ask to undo the writes from a `source` or a `run`, or `by` an actor `since` a time.

        It is one action for all stores, and follows what other runs wrote after recalling those
        writes. The memories leave recall at once. Unless a tenant is named, it acts for all.

        A later edit that keeps a planted sentence is undone too. Fields other than the text count
        only if they have four words or more.
        """
        everyone = _for_all_tenants(policy_context)
        call = Call(Op.MEMORY_UNDO, actor, source_ref, everyone, dry_run=bool(dry_run))
        return self._pipeline.run(
            call, lambda ctx: self._cross_store(ctx, archives).request_undo(source, run, by, since)
        )

    def export_subject(
        self,
        tenant: str,
        output: File | None = None,
        *,
        mentions: Iterable[str] | str = (),
        html: File | None = None,
        archives: Sequence[str | os.PathLike[str]] = (),
        policy_context: Context = None,
        actor: str | None = None,
        source_ref: str | None = None,
    ) -> Envelope[results.SubjectExport]:
        """All that every graph and backend keeps of a tenant, unscrubbed, as JSONL and as a page.

        Other people's memories with one of the `mentions` are listed by place. Unless
        `data["complete"]`, `data["unreached"]` names what could not be searched.
        """
        from phase_memory.subjects.export import write_files
        from phase_memory.subjects.search import Subject

        subject = Subject.named(self._key, tenant, mentions)
        call = Call(Op.SUBJECT_EXPORT, actor, source_ref, policy_context, raw=True)
        with ExitStack() as stack:

            def work(ctx: OperationContext) -> Outcome:
                files = [self._open_output(each, stack) for each in (output, html)]
                return write_files(self._cross_store(ctx, archives).export(subject), *files)

            return self._run(call._replace(announced=bool(output or html)), work)

    def erase_subject(
        self,
        tenant: str,
        *,
        mentions: Iterable[str] | str = (),
        case: str | None = None,
        without: Iterable[str] | str = (),
        approval_marker: str | None = None,
        policy_context: Context = None,
        actor: str | None = None,
        source_ref: str | None = None,
    ) -> Envelope[results.Changed]:
        """Ask to erase a tenant from every graph and backend, and `mentions` from all others.

        The tenant's memories leave recall at once. Once the action is approved, this call or
        `apply_lifecycle` applies it, and `data["erasure"]` and `data["certificate"]` say what was
        done. `case` is your reference for it. `without` names backends that cannot be reached.
        """
        everyone = _for_all_tenants(policy_context)
        asked = self._run(
            Call(Op.SUBJECT_ERASE, actor, source_ref, everyone),
            lambda ctx: self._cross_store(ctx).request_erasure(tenant, mentions, case, without),
        )
        if not asked.data.pop("is_approved") and approval_marker is None:
            return asked
        return self.apply_lifecycle(
            asked.data["actions"],
            approval_marker=approval_marker,
            policy_context=everyone,
            actor=actor,
            source_ref=source_ref,
        )

    def erasure_certificate(
        self,
        action_id: str,
        *,
        policy_context: Context = None,
        actor: str | None = None,
        source_ref: str | None = None,
    ) -> Envelope[results.Certificate]:
        """The latest certificate of an erasure, which may be named by the start of its id."""
        everyone = _for_all_tenants(policy_context)
        call = Call(Op.EVENT_READ, actor, source_ref, everyone)
        return self._run(call, lambda ctx: self._cross_store(ctx).certificate(action_id))

    def list_reviews(
        self,
        graph_id: str | None = None,
        *,
        settled: bool = False,
        kind: str | None = None,
        requester: str | None = None,
        reason: str | None = None,
        limit: int | None = None,
        after: str | None = None,
        changes: bool = False,
        policy_context: Context = None,
        actor: str | None = None,
        source_ref: str | None = None,
    ) -> Envelope[results.ReviewList]:
        """The open actions in scope, oldest first. With `settled`, also the closed ones.

        With `limit`, pass `data["next"]` as `after` for the next page. With `changes`, each case
        has what it would change, as in `show_review`.
        """
        from phase_memory.changes.queue import Wanted, list_reviews

        wanted = Wanted(graph_id, settled, kind, requester, reason, limit, after)
        call = _call(Op.EVENT_READ, actor, source_ref, policy_context, _optional(graph_id))
        return self._read(
            call._replace(on_queue=True), lambda tx: list_reviews(tx, wanted, changes)
        )

    def count_reviews(
        self,
        *,
        at_most: int | None = None,
        policy_context: Context = None,
        actor: str | None = None,
        source_ref: str | None = None,
    ) -> Envelope[results.ReviewCount]:
        """How many actions are open in scope, and since when. Counting stops at `at_most`."""
        from phase_memory.changes.queue import count_reviews

        call = Call(Op.EVENT_READ, actor, source_ref, policy_context, on_queue=True)
        return self._read(call, lambda tx: count_reviews(tx, at_most))

    def show_review(
        self,
        action: Mapping[str, Any] | str,
        *,
        raw: bool = False,
        policy_context: Context = None,
        actor: str | None = None,
        source_ref: str | None = None,
    ) -> Envelope[results.ReviewShown]:
        """What an action in the ledger would change. It may be named by the start of its id."""
        from phase_memory.changes.reviews import show_review

        call = Call(Op.EVENT_READ, actor, source_ref, policy_context, raw=raw, on_queue=True)

        def work(ctx: OperationContext) -> Outcome:
            return show_review(
                self._storage.tx(ctx), action, lambda case: self._cross_store(ctx).preview(case)
            )

        return self._run(call, work)

    def record_review(
        self,
        action: Mapping[str, Any] | str,
        *,
        approved: bool,
        reason: str = "",
        obligations: Sequence[str] = (),
        signing_key: "SigningKey | None" = None,
        policy_context: Context = None,
        actor: str | None = None,
        source_ref: str | None = None,
    ) -> Envelope[results.ReviewRecorded]:
        """Approve or reject an action, as the actor. The record is in `data["review"]`.

        The reason and the obligations may have 1 MiB together.
        """
        from phase_memory.changes.reviews import record_review

        verdict = approved, reason, obligations, signing_key
        call = Call(Op.REVIEW_RECORD, actor, source_ref, policy_context, on_queue=True)
        return self._change(call, lambda tx: record_review(tx, action, *verdict))

    def diagnose_store(
        self,
        graph_id: str | None = None,
        *,
        policy_context: Context = None,
        actor: str | None = None,
        source_ref: str | None = None,
    ) -> Envelope[results.Diagnosis]:
        """Finish what a dead writer left, then list the damage in scope, each with its remedy."""
        from phase_memory.runtime import repair

        call = _call(
            Op.STORE_REPAIR_DIAGNOSTICS, actor, source_ref, policy_context, _optional(graph_id)
        )
        return self._pipeline.run(
            call, lambda ctx: repair.diagnose(self._storage, self._backends, ctx)
        )

    def accept_store(
        self,
        *,
        archives: Sequence[str | os.PathLike[str]] = (),
        policy_context: Context = None,
        actor: str | None = None,
        source_ref: str | None = None,
    ) -> Envelope[results.Acceptance]:
        """Go on from a store that is behind its log, or start afresh with an empty one.

        What the log has erased since is erased again, what waits for deletion is held, and the
        approvals that were given or used since count as spent. `archives` are the folders of the
        log's archived segments. It acts for all tenants. People are erased again in the backends
        too, and `data["erasures"]` has the statement of each; call it again for any that is open.
        Erased items that a backend has again are erased again too, and `data["backends"]` counts
        them.
        """
        from phase_memory.runtime import repair

        everyone = read_policy(policy_context, "policy_context") | {"all_tenants": True}
        run = partial(self._run, Call(Op.STORE_REPAIR_DIAGNOSTICS, actor, source_ref, everyone))
        return repair.accept(run, self._pipeline, self._storage, self._backends, _folders(archives))

    @property
    def _storage(self) -> "Storage":
        from phase_memory.pipeline.storage import Storage

        if "storage" not in self._opened:
            self._opened.setdefault("storage", Storage(self.store, self._pipeline, *self._tables))
        storage: Storage = self._opened["storage"]
        return storage

    def _is_backend(self, name: str) -> bool:
        is_possible = self._has_store and name in self._backends
        return is_possible and self._backends.has_name(name, self._storage.has_nodes)

    def _cross_store(
        self, ctx: OperationContext, archives: Sequence[str | os.PathLike[str]] = ()
    ) -> "CrossStore":
        from phase_memory.runtime.cross_store import CrossStore

        return CrossStore(self._pipeline, self._storage, self._backends, ctx, _folders(archives))

    def _backend_graph(self, name: str, ctx: OperationContext) -> "BackendGraph":
        from phase_memory.guard.graph import BackendGraph

        return BackendGraph(self._backends.get(name), self._storage, ctx)

    def _run(
        self,
        call: Call,
        work: Callable[[OperationContext], Outcome],
        on_backend: OnBackend | None = None,
    ) -> Envelope:
        """An item's key is no id, so on a backend the work tells the log which item was meant."""
        name = call.graph_id or ""
        if on_backend and self._is_backend(name):
            call = call._replace(subject_id=None)
            return self._run(call, lambda ctx: on_backend(self._backend_graph(name, ctx)))
        if not open_runs() and not self._pipeline.run_finders:
            return self._pipeline.run(call, work)
        from phase_memory.pipeline.untrusted import mark_runs

        def within_runs(ctx: OperationContext) -> Outcome:
            outcome = work(ctx)
            if open_runs():
                mark_runs(ctx, outcome, self._storage if self._has_store else None)
            return outcome

        return self._pipeline.run(call, within_runs)

    def _read(self, call: Call, work: "Work", on_backend: OnBackend | None = None) -> Envelope:
        return self._run(call, lambda ctx: work(self._storage.tx(ctx)), on_backend)

    def _change(self, call: Call, work: "Work", on_backend: OnBackend | None = None) -> Envelope:
        return self._run(call, lambda ctx: self._storage.change(work, ctx), on_backend)

    def _submit(
        self,
        call: Call,
        propose: Callable[["Transaction"], "Proposal"],
        marker: str | None,
        on_backend: OnBackend | None = None,
    ) -> Envelope:
        from phase_memory.changes.requests import submit

        return self._change(call, lambda tx: submit(tx, [propose(tx)], marker), on_backend)

    def _run_on(
        self, graph: Graph, call: Call, work: Callable[[Source, OperationContext], Outcome]
    ) -> Envelope:
        if call.source_ref is None and (file := as_file(graph)) is not None:
            call = call._replace(source_ref=file_name(file))
        with open_graph(graph, self._pipeline.layout) as source:
            if call.graph_id is None and not isinstance(source, LineFile) and source.id:
                call = call._replace(graph_id=source.id)
            return self._run(call, partial(work, source))

    def _recall(self, call: Call, graph: Graph | str, budget: Budget) -> Envelope:
        def finish(outcome: Outcome) -> Outcome:
            compiles = call.operation == Op.PACKAGE_COMPILE
            return activation.compile_package(outcome, budget, self._key) if compiles else outcome

        if not isinstance(graph, str):
            return self._run_on(
                graph, call, lambda source, ctx: finish(recall.from_source(source, ctx, budget))
            )
        return self._run(
            call._replace(graph_id=_name(graph, "graph")),
            lambda ctx: finish(recall.from_store(self._storage, graph, ctx, budget)),
            lambda it: finish(it.activate(budget)),
        )

    def _open_output(self, target: File | None, stack: ExitStack) -> Output | None:
        if target is None:
            return None
        paths = (getattr(each, "path", None) for each in (*self.sinks, self._opened.get("store")))
        check_unowned(target, [path for path in paths if isinstance(path, Path)])
        return stack.enter_context(Output(target))


def _call(
    operation: Op,
    actor: str | None,
    source_ref: str | None,
    policy_context: Context,
    graph_id: str = _NOT_GIVEN,
    node_id: str = _NOT_GIVEN,
    dry_run: bool = False,
) -> Call:
    """With its ids checked. A None is an error, unless it has been through `_optional`."""
    graph = (
        None
        if graph_id is _NOT_GIVEN
        else _name(read_field(read_string, graph_id, "graph_id"), "graph_id")
    )
    node = None if node_id is _NOT_GIVEN else _name(node_id, "node_id")
    return Call(operation, actor, source_ref, policy_context, graph, node, bool(dry_run))


def _for_all_tenants(policy_context: Context) -> Context:
    """Unless it says otherwise, as by naming a tenant."""
    return {"all_tenants": True, **read_policy(policy_context, "policy_context")}


def _folders(archives: Sequence[str | os.PathLike[str]]) -> list[Path]:
    if isinstance(archives, str | os.PathLike):
        raise InvalidInput("must be a list of folders", field="archives")
    return [*map(Path, archives)]


def _no_phases(graph: "BackendGraph") -> Outcome:
    return graph.refuse("whose items have no phases; label, edit or delete them instead")


def _optional(id: str | None) -> Any:
    return _NOT_GIVEN if id is None else id


def _name(value: object, field: str) -> str:
    return read_field(read_name, value, field)


def _published(outcome: Outcome, target: Output | None) -> Outcome:
    if target is None:
        return outcome
    target.sync()
    return outcome._replace(publish=target.publish)
