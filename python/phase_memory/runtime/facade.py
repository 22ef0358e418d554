"""`Runtime`: the operations as methods. Each states a call and its work, and no more."""

import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any, Self

from phase_memory.config.file import load_config
from phase_memory.config.keys import load_key
from phase_memory.config.plugins import PORTS, activate
from phase_memory.digest import Key
from phase_memory.formats.input import File, file_name
from phase_memory.formats.jsonl import LineFile
from phase_memory.formats.layout import layout_for
from phase_memory.formats.output import Output, verify_distinct
from phase_memory.model.envelope import Envelope, Outcome
from phase_memory.model.errors import ConfigError
from phase_memory.model.operations import MemoryOperation
from phase_memory.policy.context import read_policy
from phase_memory.ports import AuditSink, PolicyGateway, Redactor, verify_adapter
from phase_memory.recall import activation, package
from phase_memory.recall.export import export
from phase_memory.recall.graph import Graph, Source, as_file, build_index, open_graph
from phase_memory.recall.selection import Budget
from phase_memory.recall.stream import StreamRedaction
from phase_memory.recall.tokens import estimate_tokens
from phase_memory.recall.view import View
from phase_memory.redaction import Scrubber
from phase_memory.runtime.call import Call
from phase_memory.runtime.pipeline import Permit, Pipeline

Context = Mapping[str, Any] | None


class Runtime:
    """The checkpoint between an agent and its memory. Safe to share among threads and forks.

    With no arguments it allows every operation, scrubs with `patterns`, keeps its events in
    memory and uses a public key for digests: that is for tests and local work. `policy` and
    `fields` are as the config's tables of those names.
    """

    def __init__(
        self,
        *,
        gateway: PolicyGateway | None = None,
        sinks: Iterable[AuditSink] | None = None,
        redactors: Iterable[Redactor] | None = None,
        key: Key | bytes | None = None,
        policy: Context = None,
        fields: Mapping[str, str] | None = None,
        count_tokens: Callable[[str], int] = estimate_tokens,
        clock: Callable[[], datetime] = partial(datetime.now, UTC),  # noqa: B008 - holds no state
    ) -> None:
        self.gateway = activate("gateways", "allow-all") if gateway is None else gateway
        self.sinks = tuple([activate("sinks", "memory")] if sinks is None else sinks)
        self.redactors = tuple(
            [activate("redactors", "patterns")] if redactors is None else redactors
        )
        if not self.sinks:
            raise ConfigError("a runtime needs at least one sink")
        given = {"gateways": [self.gateway], "sinks": self.sinks, "redactors": self.redactors}
        for port, adapters in given.items():
            for adapter in adapters:
                verify_adapter(adapter, PORTS[port])
        self._key = key if isinstance(key, Key) else Key.fixed() if key is None else Key(key)
        self._layout = layout_for(tuple((fields or {}).items()))
        self._count_tokens = count_tokens
        self.scrubber = Scrubber(self.redactors, self._key.secret)
        self._pipeline = Pipeline(
            self.gateway,
            self.sinks,
            self.scrubber,
            Scrubber(self.redactors, self._key.secret, keep_credentials=True),
            self._key,
            read_policy(policy, "policy"),
            clock,
        )

    @classmethod
    def from_config(cls, path: str | os.PathLike[str], **others: Any) -> Self:
        """A runtime with the adapters that a TOML file names. `others` go to the constructor."""
        config = load_config(path)
        folder = config.path.parent
        try:
            key = load_key(config.keys, folder)
            adapters = {
                port: [activate(port, name, options, folder) for name, options in tables]
                for port, tables in config.plugins.items()
            }
        except ConfigError as error:
            raise ConfigError(f"{path}: {error}") from error.__cause__
        return cls(
            gateway=adapters["gateways"][0],
            sinks=adapters["sinks"],
            redactors=adapters["redactors"],
            key=key,
            policy=config.policy,
            fields=config.fields,
            **others,
        )

    def plan_activation(
        self,
        graph: Graph,
        *,
        max_items: int | None = None,
        max_tokens: int | None = None,
        count_tokens: Callable[[str], int] | None = None,
        policy_context: Context = None,
        actor: str | None = None,
        source_ref: str | None = None,
    ) -> Envelope:
        """Select the memories that may enter a prompt: `data["selected"]`, scrubbed, best first."""
        budget = Budget(max_items, max_tokens, count_tokens or self._count_tokens)
        operation = MemoryOperation.GRAPH_ACTIVATION_PLAN
        call = Call(operation, actor, source_ref, policy_context, dry_run=True)
        return self._run(call, graph, partial(self._activate, budget))

    def compile_package(
        self,
        graph: Graph,
        *,
        max_items: int | None = None,
        max_tokens: int | None = None,
        count_tokens: Callable[[str], int] | None = None,
        policy_context: Context = None,
        actor: str | None = None,
        source_ref: str | None = None,
    ) -> Envelope:
        """Select as `plan_activation` does, and render the selection in `data["text"]`."""
        budget = Budget(max_items, max_tokens, count_tokens or self._count_tokens)

        def work(source: Source, permit: Permit) -> Outcome:
            selection = self._activate(budget, source, permit)
            return package.compile_package(selection, budget, self._key)

        call = Call(MemoryOperation.PACKAGE_COMPILE, actor, source_ref, policy_context)
        return self._run(call, graph, work)

    def redact(
        self,
        graph: Graph | str,
        output: File | None = None,
        *,
        policy_context: Context = None,
        actor: str | None = None,
        source_ref: str | None = None,
        progress: Callable[[int], None] | None = None,
    ) -> Envelope:
        """Every node in scope, in order: scrubbed if allowed, else as a redacted record.

        They are in `data["nodes"]`, or are written to `output` as JSONL; from a JSONL file that
        streams. A string is a path. `progress` gets the size of each piece of input that is done.
        """
        graph = Path(graph) if isinstance(graph, str) else graph
        verify_distinct(as_file(graph), output)

        with ExitStack() as stack:

            def work(source: Source, permit: Permit) -> Outcome:
                if output is None:
                    return export(self._view(source, permit), permit.outlet, None)
                target = stack.enter_context(Output(output))
                if isinstance(source, LineFile):
                    redaction = StreamRedaction(source, self._layout, permit.rule, permit.outlet)
                    outcome = redaction.run(target.stream, progress)
                else:
                    outcome = export(self._view(source, permit), permit.outlet, target.stream)
                target.sync()
                return outcome._replace(publish=target.publish)

            call = Call(MemoryOperation.GRAPH_EXPORT, actor, source_ref, policy_context)
            return self._run(call._replace(announced=output is not None), graph, work)

    def close(self) -> None:
        """Close each adapter that has a `close` method."""
        with ExitStack() as stack:
            for adapter in (*self.sinks, *self.redactors, self.gateway):
                if close := getattr(adapter, "close", None):
                    stack.callback(close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _run(self, call: Call, graph: Graph, work: Callable[[Source, Permit], Outcome]) -> Envelope:
        if call.source_ref is None and (file := as_file(graph)) is not None:
            call = call._replace(source_ref=file_name(file))
        with open_graph(graph) as source:
            if not isinstance(source, LineFile):
                call = call._replace(graph_id=source.id)
            return self._pipeline.run(call, partial(work, source))

    def _view(self, source: Source, permit: Permit) -> View:
        return View(build_index(source, self._layout, self._key), permit.rule)

    def _activate(self, budget: Budget, source: Source, permit: Permit) -> Outcome:
        return activation.activate(self._view(source, permit), permit.outlet, budget, permit.now)
