"""A view that knows what was left out of its index."""

from collections.abc import Iterable
from functools import cache

from phase_memory.model.envelope import Diagnostic
from phase_memory.policy.read import OUT_OF_SCOPE, Lineage
from phase_memory.recall.bad_records import Skips
from phase_memory.recall.index import GraphIndex as InputIndex
from phase_memory.recall.view import View

__all__ = ["InputIndex", "InputView", "Skips"]


class InputView(View):
    """A view that knows what was left out of its index, or mended in it."""

    def notices(self) -> list[Diagnostic]:
        edges = cache(lambda: set(self.edges))

        def is_in_scope(at: int) -> bool:
            return at in edges() if at in self.index.edges else self.verdict(at) != OUT_OF_SCOPE

        index = self.index
        return [*index.skips.notices, *index.input_notices(is_in_scope), *super().notices()]

    def _lineage(self, ids: Iterable[str]) -> Lineage:
        if self.index.skips.complete:
            return super()._lineage(ids)
        return self._reader.lineage(self.index.links, self._look_up, complete=False)
