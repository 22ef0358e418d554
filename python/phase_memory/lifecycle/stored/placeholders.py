"""No write may store a redacted record, or a placeholder in place of the value that it hides."""

import re

from phase_memory.formats.json_text import dump_json
from phase_memory.formats.plain import take_apart
from phase_memory.model.errors import InvalidInput
from phase_memory.model.node import NodeClass, Record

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
