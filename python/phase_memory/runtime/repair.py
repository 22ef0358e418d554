"""The work of `doctor`: checking a store and its backends, and going on from an older store."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from phase_memory.config.backends import Backends
from phase_memory.guard.graph import BackendGraph
from phase_memory.model.envelope import Diagnostic, Envelope, Outcome
from phase_memory.pipeline.run import OperationContext, Pipeline
from phase_memory.pipeline.storage import Storage
from phase_memory.runtime.cross_store import CrossStore
from phase_memory.store import erasures
from phase_memory.store.doctor import diagnose_store

Run = Callable[[Callable[[OperationContext], Outcome]], Envelope]
"""Runs some work as one operation."""


def diagnose(storage: Storage, backends: Backends, ctx: OperationContext) -> Outcome:
    def check(name: str) -> tuple[int, list[Diagnostic]]:
        return BackendGraph(backends.get(name), storage, ctx).diagnose()

    tx, graph = storage.tx(ctx), ctx.call.graph_id
    storage.journal.recover()
    storage.expire_revisions(ctx)
    names = [name for name in backends.names() if graph in (None, name)]
    checks = {n: partial(check, n) for n in names if backends.has_name(n, storage.has_nodes)}
    return diagnose_store(tx, graph, checks, backends.observing)


def accept(
    run: Run, pipeline: Pipeline, storage: Storage, backends: Backends, archives: Sequence[Path]
) -> Envelope:
    """The store comes first. Each erasure, and then the backends, get an operation of their own."""

    def replay(action_id: str, ctx: OperationContext) -> Outcome:
        return CrossStore(pipeline, storage, backends, ctx).replay(action_id)

    accepted = run(partial(storage.accept, archives))
    accepted.data["erasures"] = [
        run(partial(replay, each.action_id)).data["erasure"]
        for each in erasures.every(storage.store)
        if each.replay is not None
    ]
    accepted.data.update(backends=[], unreached=[])
    if names := sorted(backends.names()):
        mended = run(lambda ctx: CrossStore(pipeline, storage, backends, ctx).mend(names))
        accepted.data.update(mended.data)
    return accepted
