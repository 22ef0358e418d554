"""What the terminal and the page both say of a scan: its verdict, its places and the next steps."""

import re
from collections.abc import Iterator, Mapping, Sequence
from shlex import quote
from typing import Any, NamedTuple

from phase_memory.results import Scan

GRAVE = ("credential", "personal", "unreadable", "near_label", "unclear_owner", "duplicate_id")
"""The findings that are cause for alarm. The others are normal in a healthy store."""

_DIGEST = re.compile(r"(id:[0-9a-f]{8})[0-9a-f]{16}")
_FEW_STEPS = 3


class Step(NamedTuple):
    text: str
    command: str = ""


def counted(count: int, one: str, many: str = "") -> str:
    return f"{count:,} {one if count == 1 else many or one + 's'}"


def is_alarming(scan: Scan) -> bool:
    return any(scan["counts"][finding] for finding in GRAVE)


def headline(scan: Scan) -> str:
    credentials, personal = (sum(each.values()) for each in (scan["credential"], scan["personal"]))
    found = [counted(credentials, "credential")] if credentials else []
    found += [counted(personal, "personal value")] if personal else []
    unreadable = scan["counts"]["unreadable"]
    unread = f" {counted(unreadable, 'record')} could not be read." if unreadable else ""
    if found:
        return f"Found {' and '.join(found)}.{unread}"
    if not scan["memories"]:
        return f"No memory was scanned.{unread}"
    where = " in what could be read" if unreadable else ""
    doubts = " Some labels, owners or ids are in doubt." if is_alarming(scan) else ""
    return f"Found no credential and no personal data{where}.{unread or doubts}"


def extent(scan: Scan) -> str:
    """What was looked at, and what was not."""
    tenants = sum(each["tenant"] is not None for each in scan["tenants"])
    parts = [
        f"Scanned {counted(scan['memories'], 'memory', 'memories')}",
        f" and {counted(scan['edges'], 'edge')}" if scan["edges"] else "",
        f" of {counted(tenants, 'tenant')}" if tenants else "",
        f" in {scan['source']}" if scan["source"] else "",
        ". Nothing was changed.",
        "" if scan["all_tenants"] else " Other tenants' memories were not scanned.",
    ]
    return "".join(parts)


def tenant(name: str | None) -> str:
    digest = _DIGEST.fullmatch(name or "")
    return f"{digest[1]}…" if digest else name or "(no tenant)"


def legend(scan: Scan) -> list[str]:
    if any(_DIGEST.fullmatch(each["tenant"] or "") for each in scan["tenants"]):
        return ["A tenant that starts with id: is a digest, because its name is sensitive itself."]
    return []


def by_kind(counts: Mapping[str, int], most: int | None = None) -> str:
    shown = [f"{kind} {count:,}" for kind, count in counts.items()][:most]
    others = sum([*counts.values()][len(shown) :])
    return ", ".join([*shown, f"other {others:,}"] if others else shown) or "none"


def table(
    scan: Scan, lists: Sequence[Mapping[str, Any]], most: int | None = None
) -> tuple[list[str], list[list[str]]]:
    """The headings and rows for the first `most` of each list, without the empty columns."""
    has_kinds = lists[0]["finding"] in ("credential", "personal")
    rows = [
        {
            "Kind": found["kind"] if has_kinds and most else "",
            "Place": each["place"].removeprefix(f"{scan['source']}, "),
            "Id": each["id"] or "",
            "Tenant": tenant(each["tenant"]) if each["tenant"] else "",
            "Field" if has_kinds else "Detail": each["detail"],
        }
        for found in lists
        for each in found["listed"][:most]
    ]
    headings = [heading for heading in rows[0] if any(row[heading] for row in rows)]
    return headings, [[row[heading] for heading in headings] for row in rows]


def next_steps(scan: Scan, *, is_file: bool, has_config: bool) -> list[Step]:
    name = scan["source"] or ""
    name = "FILE" if name.startswith("<") else quote(name)  # a pipe has no name to give again
    source = name if is_file else f"--graph {name}"
    steps = [*_remedies(scan, source, is_file, has_config)]
    if scan["memories"] and len(steps) <= _FEW_STEPS:
        command = f"phase-memory scan {source} --fail-on credential"
        steps.append(Step("Keep credentials out with a check in CI.", command))
    return steps


def _remedies(scan: Scan, source: str, is_file: bool, has_config: bool) -> Iterator[Step]:
    counts = scan["counts"]
    has_tenants = any(each["tenant"] is not None for each in scan["tenants"])
    scope = " --all-tenants" if has_tenants and scan["all_tenants"] else ""
    scope += " --tenant TENANT" if has_tenants and not scan["all_tenants"] else ""
    if counts["credential"]:
        yield Step("Revoke the credentials. Whoever could read this memory may have them.")
    if counts["unreadable"]:
        yield Step("Do what the detail says for each record that cannot be read, and scan again.")
    if not scan["memories"]:
        return
    if not has_config:
        yield Step("Make a config, with a read rule and an audit log.", "phase-memory init")
    if counts["unclear_owner"]:
        yield Step("Under [fields] in the config, give the owner's key as tenant or as not_tenant.")
    if counts["near_label"]:
        yield Step("Correct the misspelt labels, or add them to denied_labels under [policy].")
    if counts["duplicate_id"]:
        yield Step("Give each memory an id of its own. A recall refuses a repeated one.")
    if counts["credential"] or counts["personal"]:
        command = f"redact {source}" if is_file else f"export {source}"
        command += scope + (" --skip-invalid" if is_file and counts["unreadable"] else "")
        yield Step(
            "Write a copy with the values scrubbed.", f"phase-memory {command} -o clean.jsonl"
        )
    if counts["unlabelled"]:
        yield Step(
            "Label what is sensitive: add [[classifiers]] to the config, and deny the label."
        )
