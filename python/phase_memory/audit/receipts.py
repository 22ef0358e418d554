"""Finding the recall that made a text, from the receipts in a log.

A receipt has only digests. So `find_excerpts` lists the texts that a prompt may have been made
from, and `match` looks for the digests of those.
"""

import ast
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice, permutations, product
from math import factorial, prod
from typing import Any, NamedTuple

from phase_memory.audit.query import Entry, entries
from phase_memory.formats.json_text import dump_json, parse_json
from phase_memory.formats.plain import as_plain
from phase_memory.model.errors import InvalidInput
from phase_memory.model.limits import MAX_DEPTH
from phase_memory.model.node import Record
from phase_memory.ports import AuditLog

_START = re.compile(r"""[\[{]\s*["']|\b[A-Z]\w{0,99}\(\w{1,99}=""")
_TOKEN = re.compile(
    r"""(?P<open>[\[{(]|\b[A-Z]\w{0,99}\()|(?P<close>[\]})])"""
    r"""|"(?:[^"\\\n]|\\.)*+"|'(?:[^'\\\n]|\\.)*+'|\\."""
)
_FENCE = re.compile(r'(<memory kind="[^"<\n]*">)[ \t]*(\r?)\n([^<]*)\n</memory>')
_PACKAGE = re.compile(rf"(?:{_FENCE.pattern}\s*)+")
_ESCAPE = re.compile(r"&lt;|&#([0-9]{1,6});")
_BULLET = re.compile(r"^\s*(?:[-*•>]|[0-9]+[.)])\s+")
_SPELLING_BUDGET = 4 << 20  # characters: each memory of several lines multiplies the spellings
_ORDER_BUDGET = 32 << 20  # characters: enough for one value of 8 keys, or for hundreds of 6
# Where langmem names the kind of a value of which it prints only the content.
_KIND = re.compile(r'schema_type="(\w+)"|\b([A-Z]\w{0,99})\(\w{1,99}=')
_MOST_KINDS = 20


class Match(NamedTuple):
    entry: Entry
    exact: bool
    """The text holds this recall's fenced memories, unchanged and in order."""
    found: list[str]
    """The ids of its memories that are in the text."""
    selected: int


def match(log: AuditLog, packages: Sequence[set[str]], memories: set[str]) -> list[Match]:
    """The recalls that fit a text best.

    `packages` has the possible digests of each compiled text in it, and `memories` those of its
    other pieces.
    """
    compiled = memories.union(*packages)  # a presented graph has no fences, and is one piece
    best: list[Match] = []
    best_fit = (False, 1, False)
    for entry in entries(log, compiled):
        receipt = entry.records("details", "selected")
        found = [str(each.get("id")) for each in receipt if str(each.get("digest")) in memories]
        exact = entry.text("details", "compiled_digest") in compiled
        fit = (True, 0, True) if exact else (False, len(found), len(found) == len(receipt))
        if fit > best_fit:
            best, best_fit = [], fit
        if fit == best_fit:
            best.append(Match(entry, exact, found, len(receipt)))
    return best


def accounts_for(matches: Sequence[Match], packages: Sequence[set[str]]) -> bool:
    """A compiled text that no recall made is never accounted for by its memories."""
    if not packages:
        return any(each.exact or len(each.found) == each.selected for each in matches)
    made = {each.entry.text("details", "compiled_digest") for each in matches}
    return all(made & package for package in packages)


class Excerpts(NamedTuple):
    packages: list[set[str]]
    """For each run of fenced memories, the compiled texts that it may have been saved from."""
    memories: set[str]
    """Each piece that may be the text of one memory."""
    guesses: set[str]
    """The texts of memories of which only a part may have been printed."""


def find_excerpts(saved: str, preamble: str) -> Excerpts:
    """`saved` is a compiled text, a prompt, or JSON that holds one, as a model's request does.

    `preamble` is the line with which a compiled text starts.
    """
    found = Excerpts([], set(), set())
    texts, values = _texts_and_values(saved)
    for text in texts:
        text = re.sub(r"\r(?!\n)", "\n", text.replace("\r\r\n", "\r\n"))
        for package in _PACKAGE.finditer(text):
            found.packages.append(set(_spellings(package[0], preamble)))
        for fence in _FENCE.finditer(text):
            for body in _bodies(fence):
                found.memories.update((body, _ESCAPE.sub(_unescape, body)))
        plain = text.replace("\r\n", "\n")
        for piece in (text, plain, *plain.split("\n\n"), *plain.split("\n")):
            bare = piece.strip()
            found.memories.update((piece, piece.removesuffix("\n"), bare, _BULLET.sub("", bare)))
    found.memories.discard("")
    kinds = dict.fromkeys(each[1] or each[2] for text in texts for each in _KIND.finditer(text))
    values += [{"kind": k, "content": v} for k in islice(kinds, _MOST_KINDS) for v in values]
    # A prompt may have just the words of langmem's default kind, or just its content.
    contents = [*values, *({"content": piece} for piece in found.memories)]
    found.guesses.update(dump_json({"kind": "Memory", "content": c}).decode() for c in contents)
    found.memories.update(_value_texts(values))
    return found


def _texts_and_values(saved: str) -> tuple[list[str], list[Record]]:
    """The text with every string in it, and the objects that may be the values of stored items.

    A string may hold objects in its turn, as a tool's result does within a request.
    """
    texts: dict[str, None] = {}
    values: list[Record] = []
    waiting: list[Any] = [saved]
    while waiting:
        match part := waiting.pop():
            case str() if part not in texts:
                texts[part] = None
                waiting += _objects_in(part)
            case list():
                waiting += part
            case {"kind": str(), "content": dict(), **others} if not others:
                values.append(part)  # langmem's layout, whose receipt is for the whole value
            case dict():
                values.append(part)
                waiting += (*part, *part.values())
    return list(texts), values


def _objects_in(text: str) -> list[Any]:
    with suppress(InvalidInput):
        return [parse_json(text.encode(errors="replace"), "")]
    return list(_find_literals(text))


def _find_literals(text: str) -> Iterator[Any]:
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


def _value_texts(values: list[Record]) -> Iterator[str]:
    """The text of an item without a text field is its value as JSON, in the stored key order.

    Printing may have sorted the keys, so other orders are tried, the cheapest values first.
    """
    by_text = {dump_json(value).decode(): value for value in values}
    yield from by_text
    budget = _ORDER_BUDGET
    costs = {text: len(text) * _count_orders(value) for text, value in by_text.items()}
    for text in sorted(costs, key=costs.__getitem__):
        if (budget := budget - costs[text]) < 0:
            return
        yield from _key_orders(by_text[text])


def _count_orders(value: Any) -> int:
    if isinstance(value, dict):
        return factorial(min(len(value), 20)) * _count_orders(list(value.values()))
    return min(prod(map(_count_orders, value)), _ORDER_BUDGET) if isinstance(value, list) else 1


def _key_orders(value: Any) -> list[str]:
    if isinstance(value, list):
        return ["[" + ",".join(items) + "]" for items in product(*map(_key_orders, value))]
    if not isinstance(value, dict):
        return [dump_json(value).decode()]
    members = [
        [f"{dump_json(key).decode()}:{each}" for each in _key_orders(member)]
        for key, member in value.items()
    ]
    orders = (each for order in permutations(members) for each in product(*order))
    return ["{" + ",".join(each) + "}" for each in orders]


def _bodies(fence: re.Match[str]) -> list[str]:
    """Saving may have changed the line ends, and a memory may have had either kind."""
    body = fence[3].removesuffix(fence[2])
    with_lf = body.replace("\r\n", "\n")
    unpadded = "\n".join(line.rstrip(" \t") for line in with_lf.split("\n"))
    return list(dict.fromkeys([with_lf, body, with_lf.replace("\n", "\r\n"), unpadded]))


def _spellings(package: str, preamble: str) -> Iterator[str]:
    fences = [
        [f"{fence[1]}\n{body}\n</memory>" for body in _bodies(fence)]
        for fence in _FENCE.finditer(package)
    ]
    alike = ([each[min(way, len(each) - 1)] for each in fences] for way in range(4))
    for choice in chain(alike, islice(product(*fences), _SPELLING_BUDGET // len(package))):
        yield "\n".join([preamble, *choice])


def _unescape(escape: re.Match[str]) -> str:
    code = int(escape[1] or ord("<"))
    # A prompt never escapes a surrogate, so that one is the memory's own text.
    return escape[0] if 0xD800 <= code <= 0xDFFF else chr(code)
