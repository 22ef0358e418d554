"""Finding names and places in a batch of texts. A model guesses, so it misses some."""

import re
import threading
from collections.abc import Sequence
from pathlib import Path

from phase_memory import ConfigError
from phase_memory.ports import Span, on_fork
from phase_memory_presidio.engine import LABELS, build_analyzer, load_model

# spaCy refuses a long text, and Presidio is quadratic in its findings. A name that the end of
# one window cuts lies whole in the next.
WINDOW = 10_000
_OVERLAP = 300

# Keys and ids come here too. With no sentence to go by, the model takes "metadata" and one in
# twenty ids such as "n10" for a person, which would break the node.
_HANDLE = re.compile(r"(?=.*\d)([a-z\d_:.-]+|[A-Z\d_:.-]+)", re.ASCII)
_NODE_WORDS = re.compile(
    "id|text|content|memory|kind|score|phase|labels|trust_zone|tenant|user_id|secret|policy"
    "|reauthorization|derived_from|source_classes|created_at|updated_at|expires_at|source|target"
    "|metadata|note|local|ephemeral|fluid|stabilized|rigid"
)

# spaCy's vocabulary changes as it reads, so threads take turns, and a fork waits for its own.
_turn = threading.Lock()
on_fork(before=_turn.acquire, after_in_parent=_turn.release, after_in_child=_turn.release)


class PresidioRedactor:
    """`model` is an installed spaCy model, unless `model_folder` is given.

    `kinds` is what to find, and `allow` lists values to leave alone, in any case.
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
        spans: dict[str, set[Span]] = {text: set() for text in texts}  # keys and labels repeat
        windows = [
            (text, start)
            for text in spans
            if not (_HANDLE.fullmatch(text) or _NODE_WORDS.fullmatch(text))
            for start in range(0, max(len(text) - _OVERLAP, 1), WINDOW - _OVERLAP)
        ]
        for first in range(0, len(windows), 64):
            batch = windows[first : first + 64]
            found = self._analyze([text[start : start + WINDOW] for text, start in batch])
            for (text, start), own in zip(batch, found, strict=True):
                spans[text].update(Span(start + s.start, start + s.end, s.kind) for s in own)
        return [sorted(spans[text]) for text in texts]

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
