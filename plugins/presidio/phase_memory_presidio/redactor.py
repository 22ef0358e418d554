"""Finding names and places in a batch of texts. A model guesses, so it misses some."""

import threading
from collections.abc import Sequence
from pathlib import Path

from phase_memory import ConfigError
from phase_memory.ports import Span, find_in_passages, on_fork
from phase_memory_presidio.engine import LABELS, build_analyzer, load_model
from phase_memory_presidio.passages import passages

_BATCH = 64

# spaCy's vocabulary changes as it reads, so threads take turns, and a fork waits for its own.
_turn = threading.Lock()
on_fork(before=_turn.acquire, after_in_parent=_turn.release, after_in_child=_turn.release)


class PresidioRedactor:
    """Finds names and places with Presidio and a spaCy model. It never downloads anything.

    - `model` is an installed spaCy model, which also sets the language. Install the default with
      `python -m spacy download en_core_web_sm`.
    - `model_folder` is a model on disk, in place of that.
    - `kinds` is what to find. There are also `organization`, and `nrp` for national, religious and
      political groups.
    - `allow` lists values to leave alone, in any case. Keys are scrubbed like values, so list any
      key of yours that is taken for a name.

    The small model misses many names, above all in lower case or outside a sentence. A string that
    is just one id, such as a UUID, is skipped. Calls from several threads take turns.
    """

    name = "presidio"

    def __init__(
        self,
        *,
        model: str = "en_core_web_sm",
        model_folder: Path | None = None,
        kinds: Sequence[str] = ("person", "location"),
        allow: Sequence[str] = (),
    ) -> None:
        wanted = [kind.strip().lower() for kind in kinds]
        if not wanted or not set(wanted) <= LABELS.keys():
            raise ConfigError(f"kinds must list some of: {', '.join(LABELS)}")
        self._allowed = {value.strip().casefold() for value in allow}
        self._nlp = load_model(model_folder or model, wanted)
        self._analyzer = build_analyzer(self._nlp, wanted)

    def find(self, texts: Sequence[str]) -> list[list[Span]]:
        return find_in_passages(texts, passages, self._analyze, _BATCH)

    def _analyze(self, texts: list[str]) -> list[list[Span]]:
        language = str(self._nlp.lang)
        # Outside a memory zone, the vocabulary would keep every word of every memory.
        with _turn, self._nlp.memory_zone():
            parsed = self._analyzer.nlp_engine.process_batch(texts, language, len(texts))
            return [
                [
                    Span(result.start, result.end, result.entity_type.lower())
                    for result in self._analyzer.analyze(text, language, nlp_artifacts=artifacts)
                    if text[result.start : result.end].casefold() not in self._allowed
                ]
                for text, (_, artifacts) in zip(texts, parsed, strict=True)
            ]
