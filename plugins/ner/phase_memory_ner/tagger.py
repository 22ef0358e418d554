"""The probability of each kind for each word of a text, however long the text is."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from phase_memory_ner.encoder import Array, first_position
from phase_memory_ner.network import Network
from phase_memory_ner.words import Word, WordTokenizer

# In tokens. Models learn from single sentences, and miss more names in a longer window.
WINDOW = 96


class Tagger:
    """`membership` has a row for each label and a column for each kind, with 1 where they match."""

    def __init__(
        self, folder: Path, config: Mapping[str, Any], network: Network, membership: Array
    ) -> None:
        self._network, self._membership = network, membership
        self._tokenizer = WordTokenizer(folder)
        positions = config.get("max_position_embeddings", WINDOW) - first_position(config)
        frame = len(self._tokenizer.opening) + len(self._tokenizer.closing)
        self._width = min(WINDOW, positions) - frame
        if self._width < 1:
            raise ValueError("max_position_embeddings leaves no room for a text")

    def tag(self, texts: Sequence[str]) -> list[tuple[list[Word], Array]]:
        """For each text, its words and an array of those words by kinds."""
        words = [self._tokenizer.words(text) for text in texts]
        windows = [list(self._windows(own)) for own in words]
        rows = list({row: None for own in windows for row, _ in own})
        scores = dict(zip(rows, self._network.classify(rows), strict=True))
        return [
            (own, self._by_word(own, [scores[row][kept] for row, kept in parts]))
            for own, parts in zip(words, windows, strict=True)
        ]

    def _by_word(self, words: list[Word], parts: list[Array]) -> Array:
        """Some models learned to label each token of a word, and others only the first."""
        if not words:
            return self._membership[:0]
        tokens = np.einsum("tl,lk->tk", np.concatenate(parts), self._membership)
        lengths = np.array([len(word.ids) for word in words])
        starts = lengths.cumsum() - lengths
        means = np.add.reduceat(tokens, starts) / lengths[:, None]
        scores: Array = np.maximum(tokens[starts], means)
        return scores

    def _windows(self, words: list[Word]) -> Iterator[tuple[tuple[int, ...], slice]]:
        """Rows for the model, and the part of each that counts. These parts tile the text.

        Windows overlap, and a token counts in one where it has context on both sides.
        """
        opening, closing = self._tokenizer.opening, self._tokenizer.closing
        margin = self._width // 8
        ids = [token for word in words for token in word.ids]
        done = 0
        while done < len(ids):
            start = max(done - margin, 0)
            end = min(start + self._width, len(ids))
            until = end if end == len(ids) else end - margin
            shift = len(opening) - start
            yield (*opening, *ids[start:end], *closing), slice(done + shift, until + shift)
            done = until
