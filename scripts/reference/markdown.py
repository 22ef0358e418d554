"""The pieces that the pages are made of. Each is one block of Markdown."""

import re
import textwrap
from collections.abc import Iterable

WIDTH = 100
_GENERATED = "*This page is generated from the code by `make docs`. Do not edit it.*"


def page(title: str, blocks: Iterable[str]) -> str:
    """A title, a table of contents and the blocks that are not empty."""
    body = "\n\n".join(filter(None, blocks))
    sections = re.findall(r"^## (.+)", re.sub(r"(?ms)^```.*?^```", "", body), re.MULTILINE)
    contents = "\n".join(f"- {link(section)}" for section in sections)
    return f"# {title}\n\n{_GENERATED}\n\n{contents}\n\n{body}\n"


def link(heading: str, page: str = "") -> str:
    """GitHub and MkDocs make the same anchor of a heading, as long as no other heading has it."""
    anchor = re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")
    return f"[{heading}]({page}#{anchor})"


def links(headings: Iterable[str]) -> str:
    return ",\n".join(map(link, headings))


def code(language: str, text: str) -> str:
    return f"```{language}\n{text.rstrip()}\n```" if text else ""


def entry(name: str, facts: Iterable[str], description: str = "") -> str:
    """A list item for one field or option, as in "- `port` (default `8340`): Where to listen."."""
    stated = ", ".join(filter(None, facts))
    text = f"`{name}`" + (f" ({stated})" if stated else "")
    text += f": {' '.join(description.split())}" if description else ""
    return textwrap.fill(
        text,
        WIDTH,
        initial_indent="- ",
        subsequent_indent="  ",
        break_long_words=False,
        break_on_hyphens=False,
    )
