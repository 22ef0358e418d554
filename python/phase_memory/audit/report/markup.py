"""Building HTML. A plain string is always escaped; only what `tag` made is left as it is."""

from html import escape

from phase_memory.formats.printable import printable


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
    return escape(printable(text))
