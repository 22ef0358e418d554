"""`redact` as a picklable function of a batch of JSON lines, for engines that spread work out."""

import io
import pickle
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, NamedTuple, Self

from phase_memory.config.plugins import activate, recipe
from phase_memory.digest import Key
from phase_memory.formats.jsonl import LineFile, Workers
from phase_memory.formats.layout import Layout, layout_for
from phase_memory.formats.parser import RecordParser
from phase_memory.model.errors import ConfigError, InvalidInput
from phase_memory.pipeline.run import Pipeline
from phase_memory.policy.classifiers import Classifiers, ClassifyingReader
from phase_memory.policy.read import Link
from phase_memory.policy.release import Redactors, Release
from phase_memory.ports import PolicyGateway, Request
from phase_memory.recall.classified import classify_wanted
from phase_memory.recall.index import GraphIndex
from phase_memory.recall.stream import StreamRedaction

Totals = dict[str, Any]
"""The counts that `redact` reports."""


class Redacted(NamedTuple):
    lines: bytes
    totals: Totals


@dataclass(frozen=True)
class BatchRedactor:
    """Each process starts the plugins anew, and asks the gateway for each batch.

    Its pickle holds the workspace's key and those plugins' options. `first_row` is the number
    of a batch's first record in the whole input, which is the id of a record that has none.
    """

    adapters: bytes = field(repr=False)
    request: Request
    key: Key
    fields: tuple[tuple[str, str], ...]
    links: tuple[Link, ...] | None = field(default=None, repr=False)

    @classmethod
    def of(cls, pipeline: Pipeline, request: Request, layout: Layout) -> Self:
        adapters = io.BytesIO()
        redactors, classifiers = pipeline.scrubbers.strict.redactors, pipeline.classifiers.adapters
        try:
            _RecipePickler(adapters).dump((pipeline.gateway, redactors, classifiers))
        except (pickle.PicklingError, TypeError, AttributeError) as error:
            remedy = "activate it through the config, or make it picklable"
            problem = f"a classifier, gateway or redactor cannot travel ({error})"
            raise ConfigError(f"{problem}; {remedy}") from None
        return cls(adapters.getvalue(), request, pipeline.scrubbers.key, layout.options)

    def __call__(self, lines: bytes, first_row: int = 1) -> Redacted:
        file, layout, output = _file(lines, first_row), layout_for(self.fields), io.BytesIO()
        gateway, scrubbers, classifiers = _start(self.adapters, self.key, layout)
        reader = ClassifyingReader(gateway, self.request, layout, classifiers)
        release = Release(scrubbers, secrets_allowed=self.request.context.secrets_allowed)
        redaction = StreamRedaction(file, layout, reader, release, self._known_links)
        outcome = redaction.run(output, None)
        return Redacted(output.getvalue(), outcome.details)

    def survey(self, lines: bytes, first_row: int = 1) -> tuple[int, set[str]]:
        """How many records a batch has, and the ids that its edges and derived nodes refer to."""
        index = self._index(lines, first_row)
        return len(index.ids), index.references()

    def find(self, lines: bytes, wanted: Collection[str], first_row: int = 1) -> list[Link]:
        """What the read rule must know of a batch's nodes among the `wanted` ids."""
        index = self._index(lines, first_row)
        *_, classifiers = _start(self.adapters, self.key, layout_for(self.fields))
        classify_wanted(index, classifiers, wanted)
        return list(index.find_links(wanted))

    def knowing(self, links: Iterable[Link]) -> Self:
        """The same function, given what `find` returned for the whole input."""
        return replace(self, links=tuple(links))

    def _known_links(self) -> tuple[Link, ...]:
        if self.links is None:
            raise InvalidInput(
                "an edge or a derived node cannot be judged from one batch; "
                "first run `survey` and `find` over all batches, then use `knowing`"
            )
        return self.links

    def _index(self, lines: bytes, first_row: int) -> GraphIndex:
        layout = layout_for(self.fields)
        index = GraphIndex(RecordParser(layout, self.key.opaque_ids))
        index.add_lines(next(_file(lines, first_row).scan(layout, Workers())))
        return index


def add_totals(parts: Iterable[Totals]) -> Totals:
    total: Totals = {}
    for part in parts:
        for name, count in part.items():
            if isinstance(count, dict):
                total[name] = add_totals([total.get(name, {}), count])
            else:
                total[name] = total.get(name, 0) + count
    return total


def _file(lines: bytes, first_row: int) -> LineFile:
    return LineFile("<batch>", lambda: iter([lines]), first_row)


class _RecipePickler(pickle.Pickler):
    """Sends how a configured plugin was made, since the plugin may hold locks and connections."""

    def reducer_override(self, value: Any) -> Any:
        return (activate, made) if (made := recipe(value)) else NotImplemented


@lru_cache(maxsize=4)
def _start(
    adapters: bytes, key: Key, layout: Layout
) -> tuple[PolicyGateway, Redactors, Classifiers]:
    gateway, redactors, classifiers = pickle.loads(adapters)
    return gateway, Redactors(redactors, key, layout), Classifiers(classifiers)
