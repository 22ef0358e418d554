"""Cutting a text into words, and each word into a model's tokens.

These models are trained on texts that were split into words beforehand, and they label words.
Reading a text the same way means that no span can start or end inside a word.
"""

import json
from pathlib import Path
from typing import Any, NamedTuple

import regex
from tokenizers import Tokenizer

from phase_memory import ConfigError
from phase_memory_ner.files import read_json

_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}]"
_LETTER = rf"[[\p{{L}}\p{{N}}\p{{M}}\p{{Cf}}]--{_UNSPACED}]"

# Memories often hold JSON, and JSON within that, so an escape counts as what it stands for.
_SLASHES = r"\\{1,8}"
_ESCAPE = regex.compile(rf"{_SLASHES}u([0-9a-fA-F]{{4}})")
_ESCAPED_LETTER = rf"{_SLASHES}u(?i:00[c-f][0-9a-f]|(?:0[1-6]|1e)[0-9a-f]{{2}})"
_ESCAPED_SPACE = rf"{_SLASHES}[nrt](?!\p{{Ll}})"  # but not the start of C:\tom
_WORD = regex.compile(
    rf'{_ESCAPED_SPACE}|(?P<word>(?:{_LETTER}|{_ESCAPED_LETTER})++|{_ESCAPE.pattern}|{_SLASHES}"|\S)',
    regex.V1,
)


class Word(NamedTuple):
    start: int
    end: int
    ids: list[int]


class WordTokenizer:
    def __init__(self, folder: Path) -> None:
        # Many tokenizers are saved with truncation on.
        spec = _specification(folder) | {"truncation": None, "padding": None}
        tokenizer: Any = Tokenizer.from_str(json.dumps(spec))
        # Since release 1.0, only a compiled tokenizer encodes.
        self._tokenizer = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer
        framed, bare = self._tokenizer.encode(" a").ids, self._encode("a")
        at = framed.index(bare[0])
        self.opening: list[int] = framed[:at]
        self.closing: list[int] = framed[at + len(bare) :]

    def words(self, text: str) -> list[Word]:
        """All but those that the tokenizer drops, such as control characters."""
        found = [each for each in _WORD.finditer(text) if each["word"]]
        ids = {word: self._ids(_unescaped(word)) for word in {each[0] for each in found}}
        return [Word(each.start(), each.end(), ids[each[0]]) for each in found if ids[each[0]]]

    def _ids(self, word: str) -> list[int]:
        """A cased model overlooks "dana" and "DANA". It gets "Dana" if it knows that better."""
        ids = self._encode(word)
        if len(ids) > 1 and word.isalpha() and (word.islower() or word.isupper()):
            return min(ids, self._encode(word.capitalize()), key=len)
        return ids

    def _encode(self, word: str) -> list[int]:
        return list(self._tokenizer.encode(f" {word}", add_special_tokens=False).ids)


def _unescaped(word: str) -> str:
    plain = _ESCAPE.sub(lambda escape: chr(int(escape[1], 16)), word).lstrip("\\") or word
    return plain.encode(errors="replace").decode()  # tokenizers refuse half of a surrogate pair


def _specification(folder: Path) -> dict[str, Any]:
    if (folder / "tokenizer.json").is_file():
        return read_json(folder / "tokenizer.json")
    if not (folder / "vocab.txt").is_file():
        raise ConfigError(
            f"{folder} has neither tokenizer.json nor vocab.txt; save the model's tokenizer there "
            "with `save_pretrained`"
        )
    # Older BERT models have only the list of their word pieces.
    settings = read_json(folder / "tokenizer_config.json")
    pieces = (folder / "vocab.txt").read_text("utf-8").removesuffix("\n").split("\n")
    vocabulary = {piece: number for number, piece in enumerate(pieces)}
    return {
        "version": "1.0",
        "added_tokens": [],
        "normalizer": {
            "type": "BertNormalizer",
            "clean_text": True,
            "handle_chinese_chars": settings.get("tokenize_chinese_chars", True),
            "strip_accents": settings.get("strip_accents"),
            "lowercase": settings.get("do_lower_case", True),
        },
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "model": {
            "type": "WordPiece",
            "vocab": vocabulary,
            "unk_token": "[UNK]",
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
        },
        "post_processor": {
            "type": "BertProcessing",
            "cls": ["[CLS]", vocabulary["[CLS]"]],
            "sep": ["[SEP]", vocabulary["[SEP]"]],
        },
    }
