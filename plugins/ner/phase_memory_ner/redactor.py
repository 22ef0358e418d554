"""Finding names in a batch of texts with a model. A model guesses, so it misses some."""

import os
from collections.abc import Sequence
from pathlib import Path

from phase_memory import ConfigError
from phase_memory.ports import Span
from phase_memory_ner.encoder import Array
from phase_memory_ner.files import fetch_description, fetch_weights, read_json
from phase_memory_ner.labels import kind_of, membership
from phase_memory_ner.names import names
from phase_memory_ner.network import Network, weight_files
from phase_memory_ner.passages import passages
from phase_memory_ner.tagger import WINDOW, Tagger
from phase_memory_ner.words import Word

DEFAULT_MODEL = "dslim/distilbert-NER"
DEFAULT_REVISION = "dfa2838a127384aabb82ed7719e16dab84c42a2a"

_PASSAGES_AT_ONCE = 1024


class NerRedactor:
    """`model` is a name on the Hugging Face hub, and `model_folder` is a model on disk.

    `kinds` is what to find, and `allow` lists values to leave alone, in any case. A word goes if
    the model gives one of the kinds a probability of `threshold` or more.
    """

    name = "ner"

    def __init__(
        self,
        *,
        model: str | None = None,
        revision: str | None = None,
        model_folder: Path | None = None,
        kinds: Sequence[str] = ("person",),
        allow: Sequence[str] = (),
        threshold: float = 0.6,
        quantize: bool = True,
        threads: int = min(os.cpu_count() or 1, 4),
    ) -> None:
        if model_folder is not None and (model, revision) != (None, None):
            raise ConfigError("model_folder replaces model and revision; give it or them")
        if not 0 < threshold < 1:
            raise ConfigError("threshold must lie between 0 and 1, as in 0.6")
        if threads < 1:
            raise ConfigError("threads must be 1 or more")
        self._threshold = threshold
        self._allowed = {value.strip().casefold() for value in allow}
        self._kinds = list(dict.fromkeys(map(kind_of, kinds)))

        name = DEFAULT_MODEL if model is None else model
        if name == DEFAULT_MODEL:
            revision = revision or DEFAULT_REVISION
        try:
            folder = Path(model_folder or fetch_description(name, revision))
            config = read_json(folder / "config.json")
            labels = membership(config, self._kinds)  # before the large download
            if model_folder is None:
                fetch_weights(name, folder, weight_files(config))
            network = Network(folder, config, quantize=quantize, threads=threads)
            self._tagger = Tagger(folder, config, network, labels)
            self.find(["a " * WINDOW])  # some faults show only when the model runs
        except ConfigError:
            raise
        except Exception as error:  # each library has its own
            raise ConfigError(
                f"the model {str(model_folder or name)!r} cannot be run ({type(error).__name__}: "
                f"{error}); check that its config, tokenizer and weights are whole and belong "
                "together, or choose another"
            ) from error

    def find(self, texts: Sequence[str]) -> list[list[Span]]:
        cut = {text: list(passages(text)) for text in texts}
        distinct = list({part: None for parts in cut.values() for _, part in parts})  # keys repeat
        found: dict[str, list[Span]] = {}
        for first in range(0, len(distinct), _PASSAGES_AT_ONCE):
            batch = distinct[first : first + _PASSAGES_AT_ONCE]
            for part, (words, scores) in zip(batch, self._tagger.tag(batch), strict=True):
                found[part] = self._spans(part, words, scores)
        return [
            [
                Span(at + span.start, at + span.end, span.kind)
                for at, part in cut[text]
                for span in found[part]
            ]
            for text in texts
        ]

    def _spans(self, text: str, words: list[Word], scores: Array) -> list[Span]:
        return sorted(
            Span(start, end, kind)
            for kind, own in zip(self._kinds, scores.T.tolist(), strict=True)
            for start, end in names(text, words, own, self._threshold)
            if text[start:end].casefold() not in self._allowed
        )
