"""Trying a candidate config on real memories, before it is enforced."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from typing import Any

from phase_memory.config.file import Config
from phase_memory.config.plugins import activate, close_adapter
from phase_memory.formats.layout import Layout, layout_for
from phase_memory.model.envelope import Outcome
from phase_memory.model.errors import ConfigError, InvalidInput
from phase_memory.model.operations import MemoryOperation
from phase_memory.pipeline.run import OperationContext, Pipeline
from phase_memory.policy.classifiers import Classifiers, ClassifyingReader
from phase_memory.policy.context import Policy, read_policy, tighten
from phase_memory.policy.gateway import all_of, ask
from phase_memory.policy.release import Redactors, Release
from phase_memory.ports import PolicyGateway, Redactor
from phase_memory.recall.diff import Side, compare
from phase_memory.recall.index import GraphIndex
from phase_memory.recall.view import View

_WIDER_SCOPE = {
    "code": "wider_scope",
    "message": "the candidate reaches tenants that the present config keeps from you, "
    "so it may expose more than is listed",
}


def diff_policy(
    pipeline: Pipeline,
    config: Config,
    reader: str | None,
    index_for: Callable[[Layout], GraphIndex],
    ctx: OperationContext,
) -> Outcome:
    actor = reader or ctx.request.actor
    asked = read_policy(ctx.call.policy_context, "policy_context")

    def side(
        gateway: PolicyGateway,
        redactors: Sequence[Redactor],
        classifiers: Classifiers,
        floor: Policy,
        layout: Layout,
    ) -> tuple[Side, set[str]]:
        """The reader's view under one config, and the operations that its gateway allows them."""
        request = ctx.request._replace(actor=actor, context=tighten(floor, asked))
        scrubbers = Redactors(redactors, ctx.release.key, layout)
        release = Release(scrubbers, secrets_allowed=request.context.secrets_allowed)
        answers = ask(gateway, [request._replace(operation=each) for each in MemoryOperation])
        allowed = {each.value for each, yes in zip(MemoryOperation, answers, strict=True) if yes}
        view = View(index_for(layout), ClassifyingReader(gateway, request, layout, classifiers))
        return Side(view, release), allowed

    index, floor = index_for(pipeline.layout), read_policy(config.policy, "[policy]")
    if not any(index.class_sizes):
        raise InvalidInput("there are no memories in scope to try it on; check the graph")
    with ExitStack() as stack:
        redactors = pipeline.scrubbers.strict.redactors
        present, may_now = side(
            pipeline.gateway, redactors, pipeline.classifiers, pipeline.floor, pipeline.layout
        )
        scope = View(index, ctx.reader)
        tried, may_then = side(*_start(config, stack), floor, layout_for((*config.fields.items(),)))
        data = compare(present, tried, scope)
    data["operations_newly_refused"] = sorted(may_now - may_then)
    data["operations_newly_allowed"] = sorted(may_then - may_now)
    counts = {name: len(each) if isinstance(each, list) else each for name, each in data.items()}
    notices = tried.view.index.parser.unmatched_paths()
    own, wanted = ctx.request.context, tighten(floor, asked)
    if not own.all_tenants and (wanted.all_tenants or wanted.tenant not in (None, own.tenant)):
        notices = [*notices, _WIDER_SCOPE]
    return Outcome({"reader": actor, **data}, notices, {"policy_diff": counts, "reader": actor})


def _start(config: Config, stack: ExitStack) -> tuple[PolicyGateway, list[Redactor], Classifiers]:
    def start(port: str) -> Iterator[Any]:
        for name, options in config.plugins[port]:
            try:
                adapter = activate(port, name, options, config.path.parent)
            except ConfigError as error:
                raise ConfigError(f"{config.path}: {error}") from error.__cause__
            stack.callback(close_adapter, adapter)
            yield adapter

    return all_of([*start("gateways")]), [*start("redactors")], Classifiers(start("classifiers"))
