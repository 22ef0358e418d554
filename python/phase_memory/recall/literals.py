"""The objects that were printed into a text, as JSON or as Python writes them."""

import ast
import re
import warnings
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from phase_memory.formats.json_text import parse_json
from phase_memory.formats.plain import as_plain
from phase_memory.model.errors import InvalidInput
from phase_memory.model.limits import MAX_DEPTH

_START = re.compile(r"""[\[{]\s*["']|\b[A-Z]\w{0,99}\(\w{1,99}=""")
_TOKEN = re.compile(
    r"""(?P<open>[\[{(]|\b[A-Z]\w{0,99}\()|(?P<close>[\]})])"""
    r"""|"(?:[^"\\\n]|\\.)*+"|'(?:[^'\\\n]|\\.)*+'|\\."""
)


def find_literals(text: str) -> Iterator[Any]:
    """The outermost ones that can be read, as JSON values. Nothing is evaluated.

    A Pydantic model, `Profile(name='Ada')`, is given as the dict of its fields.
    """
    read_to = 0
    for start, end in sorted(_bracketed(text)):
        if start >= read_to and (value := _read(text[start:end])) is not None:
            read_to = end
            yield value


def _bracketed(text: str) -> Iterator[tuple[int, int]]:
    """Quotes count only within brackets, since prose has apostrophes."""
    position = 0
    while first := _START.search(text, position):
        opened: list[int] = []
        for token in _TOKEN.finditer(text, first.start()):
            position = token.end()
            if token["open"]:
                opened.append(token.start())
            elif token["close"]:
                yield opened.pop(), position
            if not 0 < len(opened) <= MAX_DEPTH:
                break


def _read(source: str) -> Any:
    with suppress(InvalidInput):
        return parse_json(source.encode(errors="replace"), "")
    unreadable = (InvalidInput, SyntaxError, ValueError, TypeError, RecursionError, MemoryError)
    with suppress(*unreadable), warnings.catch_warnings(action="ignore"):
        return as_plain(ast.literal_eval(_Models().visit(ast.parse(source, mode="eval"))))
    return None


class _Models(ast.NodeTransformer):
    """Rewrites each model as the dict of its fields."""

    def visit_Call(self, node: ast.Call) -> ast.expr:
        if node.args or not isinstance(node.func, ast.Name):
            return node
        return ast.Dict(
            [ast.Constant(each.arg) for each in node.keywords],
            [self.visit(each.value) for each in node.keywords],
        )
