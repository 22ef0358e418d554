"""A Markdown file as an item's value: the keys of its YAML front matter, and its body as `text`."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import yaml

from phase_memory.formats.plain import as_plain
from phase_memory.model.errors import InvalidInput

Value = dict[str, Any]

_OPENING = re.compile(r"[\s\ufeff\u200b]*---[^\S\r\n]*(?:yaml|#[^\r\n]*)?(?=[\r\n])")
_CLOSING = re.compile(r"[\r\n](?:---|\.\.\.)[^\S\r\n]*(?:\r\n?|\n|\Z)")
_TYPED = re.compile(r"|~|null|true|false|-?(0|[1-9]\d*)(\.0|\.\d*[1-9])?|<<", re.IGNORECASE)
_LONGEST = 1 << 16


class _Resolver(yaml.resolver.Resolver):
    """Leaves a word as it was typed, where YAML 1.1 would make `007` seven and `no` false."""

    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        if kind is yaml.ScalarNode and not _TYPED.fullmatch(value):
            return self.DEFAULT_SCALAR_TAG
        return super().resolve(kind, value, implicit)


class _Loader(_Resolver, yaml.SafeLoader):
    def compose_node(self, parent: Any, index: Any) -> Any:
        if self.check_event(yaml.AliasEvent):  # a few of them can stand for gigabytes
            raise InvalidInput("its front matter has an alias (*name); write the value out")
        return super().compose_node(parent, index)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        mapping = super().construct_mapping(node, deep)
        if len(mapping) < len(node.value):  # the last would win, and could undo a restriction
            raise InvalidInput("its front matter repeats a key; keep one of the two")
        return mapping


class _Dumper(_Resolver, yaml.SafeDumper):
    def represent_sequence(self, tag: str, sequence: Any, flow_style: Any = None) -> Any:
        return super().represent_sequence(tag, sequence, flow_style=True)


def parse(document: str) -> Value:
    """Raises `InvalidInput` for front matter in doubt, since it may have held a restriction."""
    _, source, body = _split(document)
    try:
        fields = yaml.load(source, _Loader)
    except InvalidInput:
        raise
    except Exception as error:  # PyYAML raises many kinds, and their messages quote the text
        mark = getattr(error, "problem_mark", None)
        place = f" near its line {mark.line}" if mark else ""
        remedy = "fix it, and put quotes around a value that has a colon"
        raise InvalidInput(f"its front matter is not YAML{place}; {remedy}") from None
    if not isinstance(fields, dict | None):
        raise InvalidInput("its front matter, between the lines of ---, must be `key: value` lines")
    if "text" in (fields or {}):
        raise InvalidInput("its front matter has the key `text`, which names the body; rename it")
    return _stated(fields or {}) | {"text": body}


def comments(document: str) -> list[str]:
    """Those of front matter that `parse` can read, which leaves them out."""
    header, source, _ = _split(document)
    if "#" not in header:
        return []
    start, outside = header.index(source), [*header]
    for token in yaml.scan(source, _Loader):
        if isinstance(token, yaml.ScalarToken) and token.start_mark and token.end_mark:
            span = slice(start + token.start_mark.index, start + token.end_mark.index)
            outside[span] = " " * len(outside[span])
    return re.findall(r"#[^\r\n]*", "".join(outside))


def render(value: Value) -> str:
    fields = _stated(value)
    if not isinstance(body := fields.pop("text", None), str):
        raise InvalidInput("must be a string, which becomes the file's body", field="text")
    return _with_header(fields, body) if fields or _OPENING.match(body) else body


def decode(data: bytes) -> tuple[str, str]:
    """A file's text, with LF if all its lines end alike, and the line ending that it had."""
    try:
        # It knows UTF-16 without a BOM, which would pass for UTF-8 with nothing to scrub.
        document = data.decode(json.detect_encoding(data))
    except UnicodeError:
        raise InvalidInput("it is not UTF-8 text; save it as that, or move it away") from None
    endings = set(re.findall(r"\r\n?|\n", document))
    ending = endings.pop() if len(endings) == 1 else "\n"
    return document.replace(ending, "\n"), ending


def encode(value: Value, old: bytes | None) -> bytes:
    """Bytes that read back as `value`, and keep as much of `old` as they can."""
    wanted = _stated(value)
    for data in _spellings(wanted, old):
        with suppress(InvalidInput):
            if parse(decode(data)[0]) == wanted:
                return data
    raise InvalidInput("cannot be written as front matter; make it smaller and simpler")


def _spellings(value: Value, old: bytes | None) -> Iterator[bytes]:
    document, body, ending = render(value), value["text"], "\n"
    if old is not None:
        yield old
        with suppress(InvalidInput):
            was, ending = decode(old)
            yield (_split(was)[0] + body).replace("\n", ending).encode()
    yield document.replace("\n", ending).encode()
    yield document.encode()
    yield _with_header({}, body).encode()


def _split(document: str) -> tuple[str, str, str]:
    """The front matter with its fences, the same without them, and the body."""
    if not (opening := _OPENING.match(document)):
        return "", "", document
    closing = _CLOSING.search(document, opening.end())
    if not closing or closing.end() > _LONGEST:
        raise InvalidInput("its front matter does not end within 64 KiB; end it with a line of ---")
    end = closing.end()
    return document[:end], document[opening.end() : closing.start() + 1], document[end:]


def _with_header(fields: Value, body: str) -> str:
    source = yaml.dump(fields, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=_LONGEST)
    return f"---\n{source if fields else ''}---\n{body}"


def _stated(fields: Value) -> Value:
    """A null states nothing, so writing one removes its key."""
    return {key: each for key, each in as_plain(fields).items() if each is not None}
