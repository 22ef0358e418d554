"""Building HTML. A plain string is always escaped; only what `tag` made is left as it is."""

import re
from html import escape

_UNSEEN = re.compile("[\0-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


class Markup(str):
    """Text that is HTML already."""


def tag(name: str, *children: object, **attributes: object) -> Markup:
    """`name` may end in classes, as in `div.card`."""
    name, *classes = name.split(".")
    attributes |= {"class": " ".join(classes)} if classes else {}
    opening = "".join(f' {key}="{_text(value)}"' for key, value in attributes.items())
    inner = "".join(child if isinstance(child, Markup) else _text(child) for child in children)
    return Markup(f"<{name}{opening}>{inner}</{name}>")


def _text(value: object) -> str:
    text = f"{value:,}" if isinstance(value, int) else str(value)
    return escape(_UNSEEN.sub(lambda found: ascii(found[0])[1:-1], text))
