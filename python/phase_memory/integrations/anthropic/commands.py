"""The memory tool's commands, worded as the SDK's own tool words them.

Every answer is made from what the guard shows and what the model sent. So a right guess at a
scrubbed value is like a wrong one, and a withheld file like a missing one, but for its taken path.
"""

import posixpath
import re
from collections import Counter
from collections.abc import Iterable
from typing import Any

from anthropic.lib.tools import ToolError

from phase_memory import Envelope, PhaseMemoryError
from phase_memory.formats import folder as files
from phase_memory.formats.front_matter import parse, render
from phase_memory.guard import Guard, for_model
from phase_memory.integrations.markdown import MarkdownBackend
from phase_memory.ports import Item, Ref


class Commands:
    """Serves one command, with a guard that is bound to its caller."""

    def __init__(self, guard: Guard, backend: MarkdownBackend) -> None:
        self._guard, self._backend = guard, backend

    def view(self, command: Any) -> str:
        key = key_of(command.path)
        found = self._at(key)
        if key and not found:
            raise _missing(command.path)
        if not found or found[0].ref.key != key:
            return _listing(command.path, key, found)
        lines = render(found[0].value).split("\n")
        span = command.view_range or []
        if not isinstance(span, list) or not all(isinstance(each, int) for each in span):
            raise ToolError("The `view_range` parameter must be two line numbers.")
        first, last = span if len(span) == 2 else (1, -1)
        shown = _numbered(lines, max(first, 1) - 1, None if last == -1 else last)
        return f"Here's the content of {command.path} with line numbers:\n{shown}"

    def create(self, command: Any) -> str:
        self._check_untaken([key := self._free(command.path)])
        _require(self._guard.put(key, parse(_string(command, "file_text")), replace=False))
        return f"File created successfully at: {command.path}"

    def str_replace(self, command: Any) -> str:
        item, old = self._file(command.path), _string(command, "old_str")
        document = render(item.value)
        starts = (each.start() for each in re.finditer(f"(?={re.escape(old)})", document))
        lines = [document.count("\n", 0, start) + 1 for start in starts]
        if not lines:
            problem = f"old_str `{old}` did not appear verbatim in {command.path}."
            raise ToolError(f"No replacement was performed, {problem}")
        if document.count(old) > 1:
            places = f"old_str `{old}` in lines: {', '.join(map(str, lines))}"
            problem = f"Multiple occurrences of {places}. Please ensure it is unique"
            raise ToolError(f"No replacement was performed. {problem}")
        edited = document.replace(old, _string(command, "new_str"))
        self._edit(item, edited)
        snippet = _numbered(edited.split("\n"), max(lines[0] - 3, 0), lines[0] + 2)
        return (
            "The memory file has been edited. Here is the snippet showing the change "
            f"(with line numbers):\n{snippet}"
        )

    def insert(self, command: Any) -> str:
        item, at = self._file(command.path), command.insert_line
        document = render(item.value)
        lines = document.removesuffix("\n").split("\n") if document else []
        if not isinstance(at, int) or not 0 <= at <= len(lines):
            remedy = f"It should be within the range [0, {len(lines)}]."
            raise ToolError(f"Invalid `insert_line` parameter: {at}. {remedy}")
        lines.insert(at, _string(command, "insert_text").rstrip("\n"))
        self._edit(item, "\n".join(lines).removesuffix("\n") + "\n")
        return f"The file {command.path} has been edited."

    def delete(self, command: Any) -> str:
        if not (found := self._at(key_of(command.path, may_be_root=False))):
            raise ToolError(f"The path {command.path} does not exist")
        _require(self._delete(found))
        return f"Successfully deleted {command.path}"

    def rename(self, command: Any) -> str:
        old = key_of(command.old_path, may_be_root=False)
        if not (found := self._at(old)):
            raise ToolError(f'memory: no such file or directory: "{old}"')
        new = self._free(command.new_path)
        if new.startswith(f"{old}/"):
            raise ToolError(f'memory: cannot be moved into itself: "{old}"')
        moves = {item.ref.key: new + item.ref.key.removeprefix(old) for item in found}
        self._check_untaken(moves.values())
        copied = 0
        try:
            for key, new_key in moves.items():
                _require(self._guard.copy(key, new_key))
                copied += 1
            notice = for_model(self._delete(found))
        except (PhaseMemoryError, ToolError) as error:
            if not copied:
                raise
            done = f"Copied {copied} of {len(moves)} files to {command.new_path} and removed none."
            reason = error if isinstance(error, ToolError) else for_model(error)
            raise ToolError(f"{done} As for the rest: {reason}") from error
        if notice:
            original = "kept" if self._at(old) else "hid"  # as an untrusted request hides nothing
            done = f"Copied {command.old_path} to {command.new_path} and {original} the original."
            return f"{done} {notice}"
        return f"Successfully renamed {command.old_path} to {command.new_path}"

    def clear(self) -> str:
        _require(self._delete(self._at("")))
        return "All memory that may be read is cleared"

    def _at(self, key: str) -> list[Item]:
        """The file with that key, or else the files in that folder, that may be read."""
        if key and (item := self._guard.get(key)):
            return [item]
        prefix, tenant = key and f"{key}/", self._guard.scope.tenant
        return self._guard.search(tenant=tenant, matches=lambda i: i.ref.key.startswith(prefix))

    def _file(self, path: str) -> Item:
        if not (item := self._guard.get(key_of(path))):
            raise _missing(path)
        return item

    def _free(self, path: str) -> str:
        if not (key := key_of(path)) or self._at(key):
            raise ToolError(f'memory: already exists: "{key}"')
        return key

    def _check_untaken(self, keys: Iterable[str]) -> None:
        """A file that is archived or withheld must not be overwritten by one that is new."""
        self._guard.catch_up()
        if taken := self._backend.get([Ref(key, self._guard.scope.tenant) for key in keys]):
            reason = "It is out of use, or its deletion waits for a review. Choose another path."
            raise ToolError(f'memory: already exists: "{taken[0].ref.key}". {reason}')

    def _edit(self, item: Item, document: str) -> None:
        """A line that was taken out is sent as a null, so the guard sees a restriction go."""
        changes = dict.fromkeys(item.value) | parse(document)
        _require(self._guard.update(item.ref.key, changes, expected=item.value))

    def _delete(self, items: list[Item]) -> Envelope[Any]:
        return self._guard.delete_many([item.ref for item in items])


def key_of(path: object, *, may_be_root: bool = True) -> str:
    if not isinstance(path, str) or not path.startswith("/memories"):
        raise ToolError(f"Path must start with /memories, got: {path}")
    given = path.removeprefix("/memories").lstrip("/")
    key = posixpath.normpath(given)
    if key.split("/")[0] == "..":
        raise ToolError(f'memory: path leads outside the root: "{given}"')
    if key == "." and may_be_root:
        return ""
    files.check(key.split("/"))
    return key


def _string(command: Any, field: str) -> str:
    """The SDK does not check a model's arguments."""
    if not isinstance(text := getattr(command, field), str):
        raise ToolError(f"The `{field}` parameter must be a string.")
    return text


def _require(result: Envelope[Any]) -> None:
    if notice := for_model(result):
        raise ToolError(notice)


def _missing(path: str) -> ToolError:
    return ToolError(f"The path {path} does not exist. Please provide a valid path.")


def _numbered(lines: list[str], start: int, end: int | None) -> str:
    return "\n".join(f"{at:6}\t{line}" for at, line in enumerate(lines[start:end], start + 1))


def _listing(path: str, key: str, items: list[Item]) -> str:
    """A size is that of the scrubbed text, or it would give away a hidden value's length."""
    depth, total = len(key.split("/")) if key else 0, 0
    sizes: Counter[str] = Counter()
    for item in sorted(items, key=lambda item: item.ref.key.split("/")):
        names, size = item.ref.key.split("/"), len(render(item.value).encode())
        total += size
        for end in range(depth + 1, min(depth + 2, len(names)) + 1):
            sizes["/".join(["/memories", *names[:end]]) + "/" * (end < len(names))] += size
    lines = (f"{_size(size)}\t{name}" for name, size in [(path, total), *sizes.items()])
    heading = f"Here're the files and directories up to 2 levels deep in {path}"
    return "\n".join([f"{heading}, excluding hidden items:", *lines])


def _size(size: int) -> str:
    power = min(max(size.bit_length() - 1, 0) // 10, 3)
    scaled = size / 1024**power
    return f"{scaled:.{0 if scaled.is_integer() else 1}f}{'BKMG'[power]}"
