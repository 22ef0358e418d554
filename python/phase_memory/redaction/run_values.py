"""The scrubbed values that an agent's run was shown, each under a placeholder of its own.

They are kept in memory alone. A placeholder's name is a keyed digest of the run and the value, so
it is the same in each turn and process, and tells nothing about another run's.
"""

import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from phase_memory import _kernels
from phase_memory.digest import Key
from phase_memory.formats.plain import take_apart
from phase_memory.model.errors import InvalidInput
from phase_memory.redaction.placeholders import NAMED, count_placeholders, hidden_in
from phase_memory.redaction.scrubber import Scrubber

_UNKNOWN = (
    "has a [REDACTED] placeholder that this run was not shown; "
    "read the memory again, and copy its placeholder whole"
)


class RunValue(NamedTuple):
    kind: str
    text: str
    placeholder: str


Values = dict[str, RunValue]
"""By the name in the placeholder."""


def name_values(
    key: Key, run: str, scrubber: Scrubber, texts: list[str], keys: list[str], clean: list[str]
) -> tuple[list[str], Values]:
    """`clean` with a name in each placeholder that has none, and what the names stand for."""
    changed = [at for at, text in enumerate(texts) if text is not clean[at]]
    hidden = [hidden_in(clean[at], texts[at], keys[at], scrubber) for at in changed]
    digests = iter(key.opaque_ids([f"{run}\0{value}" for _, own in hidden for value in own]))
    named, values = clean.copy(), {}
    for at, (parts, own) in zip(changed, hidden, strict=True):
        for number, value in enumerate(own):
            placeholder, name = parts[2 * number + 1], next(digests)[-12:]
            if value != placeholder:  # or else it was stored as one
                kind, _, pseudonym = placeholder[len("[REDACTED:") : -1].partition(":")
                name = pseudonym or name
                parts[2 * number + 1] = placeholder = f"[REDACTED:{kind}:{name}]"
                values[name] = RunValue(kind, value, placeholder)
        named[at] = "".join(parts)
    return named, values


def has_names(content: Any) -> bool:
    _, texts, _ = take_apart([content], str)
    return any(each["name"] for text in texts for each in NAMED.finditer(text))


def with_values(content: Any, known: Mapping[str, RunValue]) -> tuple[Any, list[RunValue]]:
    """`content` with the values in place of their placeholders, and those values."""
    used = []

    def value_of(placeholder: re.Match[str]) -> str:
        if (value := known.get((placeholder["name"] or "").lower())) is None:
            raise InvalidInput(_UNKNOWN, field="arguments")
        used.append(value)
        return value.text

    revealed = _rewritten(content, lambda text: NAMED.sub(value_of, text))
    if count_placeholders(revealed):
        raise InvalidInput(_UNKNOWN, field="arguments")
    return revealed, used


def without_values(content: Any, values: Mapping[str, RunValue]) -> Any:
    """`content` with the placeholders of these values wherever it has them, in any case."""
    longest_first = sorted(values.values(), key=lambda each: -len(each.text))
    if not longest_first:
        return content
    pattern = re.compile("|".join(f"({re.escape(each.text)})" for each in longest_first), re.I)

    def placeholder(found: re.Match[str]) -> str:
        return longest_first[(found.lastindex or 1) - 1].placeholder

    return _rewritten(content, lambda text: pattern.sub(placeholder, text))


def _rewritten(content: Any, rewrite: Callable[[str], str]) -> Any:
    plain, texts, _ = take_apart([content], lambda _: "arguments")
    return _kernels.active.rebuild(plain, [*map(rewrite, texts)])[0]
