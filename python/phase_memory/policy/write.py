"""The checks of a write."""

import re
from collections.abc import Mapping
from datetime import datetime
from typing import Any

from phase_memory.formats.fields import read_class, read_expiry, read_sources
from phase_memory.formats.json_text import dump_json
from phase_memory.formats.layout import RESTRICTIONS, Found, layout_for
from phase_memory.formats.plain import take_apart
from phase_memory.formats.values import write_time
from phase_memory.model.errors import InvalidInput
from phase_memory.model.node import NodeClass, Record
from phase_memory.policy.release import Release

_PLACEHOLDER = re.compile(rb"\[REDACTED\]|(?i:\[REDACTED:)")
_FOR_A_VALUE = re.compile(rb'(?i)\[REDACTED:[\w:-]+\]|(?<!\\)"\[REDACTED\]"')
HAS_PLACEHOLDER = (
    "has a [REDACTED] placeholder, which is not the value that it stood for; "
    "give the real value, or leave it out"
)
IS_REDACTED = (
    "is a redacted record, or has a placeholder for a policy field; "
    "import the original, or a raw export (export --raw)"
)


def is_redacted(node_class: NodeClass) -> bool:
    labels, zone, tenant, _, approval = node_class[:5]
    # Reading a label takes off its brackets.
    words = "".join(
        [f"{zone} {tenant} {approval}", *[f" [{each}" for each in labels if ":" in each]]
    )
    return "[" in words and bool(_PLACEHOLDER.search(words.upper().encode()))


def verify_class(node_class: NodeClass) -> None:
    if is_redacted(node_class):
        raise InvalidInput(IS_REDACTED)


def verify_new(value: Record) -> None:
    """For what replaces nothing that its writer has read."""
    if _FOR_A_VALUE.search(dump_json(value)):
        raise InvalidInput(HAS_PLACEHOLDER)


def verify_no_new_placeholder(old: Record, new: Record) -> None:
    """Writing back what was read scrubbed would destroy the value that is stored."""
    if len(_PLACEHOLDER.findall(dump_json(new))) > len(_PLACEHOLDER.findall(dump_json(old))):
        raise InvalidInput(
            "would put a [REDACTED] placeholder in place of a stored value; "
            "give the real value, or leave that field out of the change"
        )


def verify_no_placeholder_in_new_text(old: Record, new: Record) -> None:
    """For a record that is read scrubbed: dropping an old placeholder must not hide a new one."""
    before, after = ({*take_apart([each], lambda _: "value")[1]} for each in (old, new))
    verify_no_new_placeholder({}, {"": [*after - before]})


_SPELLINGS = {
    "labels": ("labels", "label"),
    "derived_from": ("derived_from", "one_source"),
}


def omitted(old: Found, new: Found, written: Mapping[str, Any], now: datetime) -> dict[str, Any]:
    """The restrictions of `old` that `written`, in which `new` was found, does not mention.

    A null mentions one. An expiry that has passed is not among them, or the write would be lost.
    """
    nulls = layout_for().find({key: "" for key, value in written.items() if value is None})
    read = read_class(old).to_dict()
    del read["tenant"]
    sources = read_sources(old)
    read["derived_from"] = [source.id for source in sources if source.id]
    kept = {}
    for field, value in read.items():
        names = _SPELLINGS.get(field, (field,))
        stated = [each for name in names for _, each in old.get(name, ())]
        if value and stated and not any(name in new or name in nulls for name in names):
            kept[field] = stated[0] if len(stated) == 1 and field in old else value
    is_dated = any(name in new or name in nulls for name in ("expires_at", "ends_at"))
    if (expiry := read_expiry(old)) and expiry > now and not is_dated:
        kept["expires_at"] = write_time(expiry)
    if "source_classes" in old and ("derived_from" in kept or "derived_from" not in old):
        is_mentioned = any("source_classes" in each for each in (new, nulls))
        kept |= {} if is_mentioned else {"source_classes": old["source_classes"][0][1]}
    return kept


def scrub_all_but_restrictions(
    value: dict[str, Any], found: Found, release: Release
) -> dict[str, Any]:
    """Scrubbing a tenant, a label or a source's id would change who may read the value."""
    stated = [each for field in RESTRICTIONS for _, each in found.get(field, ())]

    def spare(original: Any, scrubbed: Any) -> Any:
        if any(original is each for each in stated):
            return original
        if isinstance(original, dict):
            members = zip(original.values(), scrubbed.items(), strict=True)
            return {key: spare(was, clean) for was, (key, clean) in members}
        if isinstance(original, list):
            return [*map(spare, original, scrubbed)]
        return scrubbed

    spared: dict[str, Any] = spare(value, release.uncounted(strict=True).scrub([value], str)[0])
    return spared
