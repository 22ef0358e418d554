"""Markdown files as records, with the tenants and restrictions that the backend gives them."""

import os
from collections.abc import Iterable
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

from phase_memory.formats import fields, front_matter, langgraph
from phase_memory.formats.document import MARKDOWN_SUFFIXES, Document
from phase_memory.formats.layout import Layout
from phase_memory.formats.plain import Place, Unreadable
from phase_memory.model.envelope import Diagnostic
from phase_memory.model.errors import InvalidInput

_EVER = datetime.min.replace(tzinfo=UTC)  # so that an expiry counts after it has passed
_SUFFIXES = (*MARKDOWN_SUFFIXES, ".txt")
_DOUBT = (
    "has files beside its subfolders, so it is unclear whether those are tenants. Each was read "
    "as one, and the other files as shared; under [fields] in the config, add "
    'tenant = "folder" if that is right, or not_tenant = "folder" if all of it is shared'
)


def read_file(data: bytes, file: str, layout: Layout) -> Document:
    place = [f"{file}, line 1"].__getitem__
    record = _record(data, Path(file).name, None, layout)
    rest = partial(_comments, [data], [record], place)
    return Document(None, [record], [], place, place, rest=rest)


def read_folder(root: Path, name: str, layout: Layout) -> Document:
    """Each subfolder is a tenant's, and an id is a file's path within it."""
    files, notices = _files(root, name)
    if not files:
        raise InvalidInput("cannot be read: it is a folder with no Markdown file in it", name)
    has_tenants = ("not_tenant", "folder") not in layout.options
    is_mixed = len({len(names) > 1 for names in files}) > 1
    if has_tenants and is_mixed and ("tenant", "folder") not in layout.options:
        notices.insert(0, {"code": "unclear_tenants", "message": f"{name} {_DOUBT}"})
    records = []
    for names, data in files.items():
        tenant = names[0] if has_tenants and names[1:] else None
        records.append(_record(data, "/".join(names[bool(tenant) :]), tenant, layout))
    place = [f"{Path(name, *names)}, line 1" for names in files].__getitem__
    rest = partial(_comments, files.values(), records, place)
    return Document(None, records, [], place, place, notices=tuple(notices), rest=rest)


def _comments(files: Iterable[bytes], records: list[Any], place: Place) -> list[tuple[str, Any]]:
    return [
        (place(at), {"comments": found})
        for at, data in enumerate(files)
        if not isinstance(records[at], Unreadable)
        and (found := front_matter.comments(front_matter.decode(data)[0]))
    ]


def _files(root: Path, name: str) -> tuple[dict[tuple[str, ...], bytes], list[Diagnostic]]:
    """The content of each Markdown file, and a notice for every other entry."""
    from phase_memory.formats import folder  # Windows lacks what it imports

    files: dict[tuple[str, ...], bytes] = {}
    notices: list[Diagnostic] = []
    try:
        with folder.parents(root, []) as [top]:
            for names, parent in folder.walk(top):
                try:
                    folder.check(names)
                    # Any other file may hold records, whose restrictions would be lost in a text.
                    if not names[-1].lower().endswith(_SUFFIXES):
                        raise InvalidInput("it is not a Markdown file, or cannot be entered")
                    files[tuple(names)] = folder.read(names[-1], parent)
                except (InvalidInput, OSError) as error:
                    notices.append(_unread(Path(name, *names), error))
    except OSError as error:
        raise InvalidInput(f"cannot be read ({error.strerror})", name) from None
    return files, notices


def _unread(path: Path, error: InvalidInput | OSError) -> Diagnostic:
    shown = os.fsencode(path).decode(errors="replace")
    if isinstance(error, OSError):
        reason = error.strerror
    else:
        reason = "its name is hidden or not printable" if error.field else error.problem
    return {"code": "unread_section", "field": shown, "message": f"{shown} was not read: {reason}"}


def _record(data: bytes, key: str, tenant: str | None, layout: Layout) -> dict[str, Any]:
    """The front matter stays under `value`, since its `id` or its `phase` is not ours."""
    record: dict[str, Any] = {layout.key_for("id"): key}
    try:
        value = front_matter.parse(front_matter.decode(data)[0])
        item = {"namespace": (), "key": key, "value": value}
        found = langgraph.value_fields(item, layout.find(item), layout)
        if tenant:
            found["tenant"] = [("its folder", tenant), *found.get("tenant", ())]
        stated = fields.omitted_restrictions(found, {}, {}, _EVER)
        stated |= {
            "tenant": fields.read_class(found).tenant,
            "archived": fields.read_archived(found),
        }
    except InvalidInput as error:
        return Unreadable(record, error)
    record[layout.key_for("text")] = value.pop("text")
    if tenant and layout.key_for("tenant") == "folder":
        record["folder"] = tenant
    return record | {key: each for key, each in (stated | {"value": value}).items() if each}
