"""The parts of the audit report's and a scan's pages, which have no script and load nothing."""

from collections import Counter
from collections.abc import Sequence
from datetime import datetime
from html import escape
from importlib.resources import files

from phase_memory.formats.printable import printable

MOST_ROWS = 25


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


NONE = tag("p.quiet", "None.")
_HEAD = Markup(
    '<meta charset="utf-8"><meta name="viewport" content="width=device-width">'
    '<meta http-equiv="Content-Security-Policy" '
    "content=\"default-src 'none'; style-src 'unsafe-inline'\">"
)


def page(title: str, body: Markup, more_style: str = "") -> str:
    style = (files(__package__) / "page.css").read_text(encoding="utf-8") + more_style
    head = tag("head", _HEAD, tag("title", title), tag("style", Markup(style)))
    return f"<!doctype html>\n{tag('html', head, tag('body', body), lang='en')}\n"


def section(title: str, content: Markup) -> Markup:
    return tag("section", tag("h2", title), content)


def minute(time: datetime | None) -> str:
    return f"{time:%Y-%m-%d %H:%M}" if time else ""


def bars(counts: Counter[str], colour: str) -> Markup:
    most = max(counts.values(), default=0)
    rows = [
        (name, count, tag(f"i.bar.{colour}", style=f"width:{count / most:.1%}"))
        for name, count in counts.most_common(MOST_ROWS)
    ]
    return tag("div.bars", table((), rows, len(counts)))


def table(headings: Sequence[str], rows: Sequence[Sequence[object]], total: int = 0) -> Markup:
    """`total` counts the rows that were left out too."""
    if not rows:
        return NONE
    styles = [".number" if isinstance(cell, int) else "" for cell in rows[0]]

    def row(name: str, cells: Sequence[object]) -> Markup:
        return tag("tr", *map(tag, (name + style for style in styles), cells))

    head = [row("th", headings)] if headings else []
    return tag(
        "div.scrolls",
        tag("table", *head, *(row("td", cells) for cells in rows)),
        tag("p.quiet", f"And {total - len(rows):,} more.") if total > len(rows) else "",
    )
