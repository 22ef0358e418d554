"""Trying a candidate config on real memories, before it is enforced."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import Any, Unpack

from phase_memory.config.file import Config, load_config
from phase_memory.config.plugins import activate
from phase_memory.formats.layout import Layout, layout_for
from phase_memory.formats.values import read_field, read_name
from phase_memory.model.envelope import Envelope, Outcome
from phase_memory.model.errors import ConfigError, InvalidInput
from phase_memory.model.operations import MemoryOperation
from phase_memory.policy.context import read_policy, tighten
from phase_memory.policy.gateway import all_of, ask
from phase_memory.policy.read import Reader
from phase_memory.policy.release import Redactors, Release
from phase_memory.ports import PolicyGateway, Redactor, Request
from phase_memory.recall.diff import Side, compare
from phase_memory.recall.graph import Graph, Source, build_index
from phase_memory.recall.index import GraphIndex
from phase_memory.recall.view import View
from phase_memory.runtime.call import Caller, stored_call
from phase_memory.runtime.pipeline import OperationContext
from phase_memory.runtime.recall import Recall
from phase_memory.store import snapshots

_WIDER_SCOPE = {
    "code": "wider_scope",
    "message": "the candidate reaches tenants that the present config keeps from you, "
    "so it may expose more than is listed",
}


class Trials(Recall):
    def diff_policy(
        self,
        candidate: str | os.PathLike[str],
        graph: Graph | str,
        *,
        reader: str | None = None,
        **caller: Unpack[Caller],
    ) -> Envelope:
        """What `reader`, by default the actor, would gain and lose under another config file.

        A string is a stored graph's id. A candidate can be written to probe withheld content, so
        the present gateway is asked as for a raw export. The candidate's sinks, store and keys are
        never opened.
        """
        config = load_config(candidate)
        asked = read_policy(caller.get("policy_context"), "policy_context")
        named = None if reader is None else read_field(read_name, reader, "reader")

        def trial(ctx: OperationContext, index: GraphIndex, candidate_index: GraphIndex) -> Outcome:
            if not any(index.class_sizes):
                raise InvalidInput("there are no memories in scope to try it on; check the graph")
            actor = named or ctx.request.actor
            now, then = (
                ctx.request._replace(actor=actor, context=tighten(floor, asked))
                for floor in (self._pipeline.floor, read_policy(config.policy, "[policy]"))
            )
            with ExitStack() as stack:
                gateway, redactors = _start(config, stack)
                present, may_now = self._side(
                    self.gateway, self.redactors, now, index, self._layout
                )
                layout = layout_for(tuple(config.fields.items()))
                tried, may_then = self._side(gateway, redactors, then, candidate_index, layout)
                data = compare(present, tried, View(index, ctx.reader))
            data["operations_newly_refused"] = sorted(may_now - may_then)
            data["operations_newly_allowed"] = sorted(may_then - may_now)
            counts = {name: len(v) if isinstance(v, list) else v for name, v in data.items()}
            details = {"policy_diff": counts, "reader": actor}
            notices = candidate_index.parser.unmatched_paths()
            own, wanted = ctx.request.context, then.context
            if not own.all_tenants and (
                wanted.all_tenants or wanted.tenant not in (None, own.tenant)
            ):
                notices = [*notices, _WIDER_SCOPE]
            return Outcome({"reader": actor, **data}, notices, details)

        def from_source(source: Source, ctx: OperationContext) -> Outcome:
            layouts = [self._layout, layout_for(tuple(config.fields.items()))]
            indexes = {each: build_index(source, each, self._key) for each in set(layouts)}
            return trial(ctx, *map(indexes.__getitem__, layouts))

        def from_store(ctx: OperationContext) -> Outcome:
            tx = self._storage.tx(ctx)
            index = snapshots.whole_index(tx, ctx.call.graph_id or "")
            return trial(ctx, index, index)

        ids = {"graph_id": graph} if isinstance(graph, str) else {}
        call = stored_call(MemoryOperation.GRAPH_EXPORT, caller, **ids)
        call = call._replace(raw=True, dry_run=True)
        if isinstance(graph, str):
            return self._pipeline.run(call, from_store)
        return self._run(call, graph, from_source)

    def _side(
        self,
        gateway: PolicyGateway,
        redactors: Sequence[Redactor],
        request: Request,
        index: GraphIndex,
        layout: Layout,
    ) -> tuple[Side, set[str]]:
        """The reader's view under one config, and the operations that its gateway allows them."""
        release = Release(
            Redactors(redactors, self._key, self._layout),
            secrets_allowed=request.context.secrets_allowed,
        )
        answers = ask(gateway, [request._replace(operation=each) for each in MemoryOperation])
        allowed = {each.value for each, yes in zip(MemoryOperation, answers, strict=True) if yes}
        return Side(View(index, Reader(gateway, request, layout)), release), allowed


def _start(config: Config, stack: ExitStack) -> tuple[PolicyGateway, list[Redactor]]:
    def start(port: str) -> Iterator[Any]:
        for name, options in config.plugins[port]:
            try:
                adapter = activate(port, name, options, config.path.parent)
            except ConfigError as error:
                raise ConfigError(f"{config.path}: {error}") from error.__cause__
            stack.callback(getattr(adapter, "close", lambda: None))
            yield adapter

    return all_of([*start("gateways")]), [*start("redactors")]
