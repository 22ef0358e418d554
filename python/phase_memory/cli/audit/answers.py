"""`audit log`, `trace`, `match` and `report`."""

from collections import deque
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated, Any

import typer

from phase_memory.audit import LogDamaged, receipts, tracing
from phase_memory.audit.query import VERDICTS, Entry, Filter, entries, search
from phase_memory.cli import options as o
from phase_memory.cli import terminal
from phase_memory.cli.audit import source as s
from phase_memory.cli.audit.saving import OutputFile, save
from phase_memory.cli.audit.table import print_events
from phase_memory.cli.audit.typed import TIME_FORMS, read_names, read_text, read_time
from phase_memory.cli.terminal import note, print_json, say
from phase_memory.config.file import find_config
from phase_memory.config.keys import load_key
from phase_memory.digest import Key
from phase_memory.model.errors import AuditError
from phase_memory.model.operations import MemoryOperation

_ROWS_SHOWN = 50


def log(
    actor: Annotated[list[str] | None, typer.Option(help="Only this actor's events.")] = None,
    operation: Annotated[
        list[str] | None, typer.Option(help="Only this operation, as in memory.archive or memory.*")
    ] = None,
    verdict: Annotated[list[str] | None, typer.Option(help="allowed, denied or failed.")] = None,
    since: Annotated[str | None, typer.Option(help=f"From this time: {TIME_FORMS}.")] = None,
    until: Annotated[str | None, typer.Option(help="Up to this time, or through this day.")] = None,
    limit: Annotated[
        int | None, typer.Option(min=1, help=f"The latest N. Default: {_ROWS_SHOWN}; --json: all.")
    ] = None,
    key: s.Key = None,
    path: s.Log = None,
    archives: s.Archives = None,
    config: o.ConfigFile = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the events, one a line.")] = False,
) -> None:
    """List events, oldest first."""
    wanted = Filter(
        actor or (),
        read_names("--operation", operation, MemoryOperation),
        read_names("--verdict", verdict, VERDICTS),
        read_time("--since", since, timedelta()),
        read_time("--until", until, timedelta(days=1)),
    )
    opened = s.find_log(config, path, archives)
    with s.answering(opened, key) as sealed:
        found = search(opened, wanted)
        if as_json:
            for entry in deque(found, limit) if limit else found:
                if entry.event and not entry.stray:
                    terminal.write(entry.line + b"\n")
                else:
                    note(f"note: left out line {entry.number:,} of the log, a stray or no event")
            return
        latest = deque(enumerate(found, 1), limit or _ROWS_SHOWN)
        print_events("GRAPH", [(entry, entry.text("graph_id")) for _, entry in latest], sealed)
        if latest and (total := latest[-1][0]) > len(latest):
            say(f"These are the latest {len(latest):,} of {total:,}; --limit shows more.")


def trace(
    node: Annotated[
        str,
        typer.Argument(metavar="NODE", help="A memory's id, a LangGraph key or an entity's name."),
    ],
    graph: Annotated[str | None, typer.Option(help="Only in this graph.")] = None,
    tenant: Annotated[
        str | None, typer.Option(help="Only calls for this tenant, or for all tenants.")
    ] = None,
    namespace: Annotated[
        list[str] | None,
        typer.Option(metavar="PART", help="The LangGraph key's namespace, once for each part."),
    ] = None,
    key: s.Key = None,
    path: s.Log = None,
    archives: s.Archives = None,
    config: o.ConfigFile = None,
    as_json: o.AsJson = False,
) -> None:
    """List every recall and change that a memory was part of. Exits 1 if it could not look."""
    opened = s.find_log(config, path, archives)
    with s.answering(opened, key) as sealed:
        digests = _digest_key(config) if config or find_config() else None
        question = tracing.Question(node, graph, tenant, namespace or ())
        found, gap = tracing.trace(opened, question, digests, sealed)
        if as_json:
            events = [_record(e, sealed, parts=parts) for e, parts in found]
            print_json({"events": events, "complete": gap is None})
        elif found or gap is None:
            print_events("PART", [(entry, _where(entry, parts)) for entry, parts in found], sealed)
    if gap:
        raise AuditError(f"some events could not be searched, since {gap}")
    if digests is None:
        note("note: with no config, a name or id that the log holds as a digest is not found")


def match(
    file: Annotated[
        str, typer.Argument(metavar="[FILE]", help="Memory text, or a prompt that holds it.")
    ] = "-",
    key: s.Key = None,
    path: s.Log = None,
    archives: s.Archives = None,
    config: o.ConfigFile = None,
    as_json: o.AsJson = False,
) -> None:
    """Name the recorded recall that produced a prompt's memory text. Exits 1 if none did."""
    from phase_memory.recall.activation import PREAMBLE

    digest = _digest_key(config).text_digest
    excerpts = receipts.find_excerpts(read_text(file), PREAMBLE)
    packages = [set(map(digest, spellings)) for spellings in excerpts.packages]
    opened = s.find_log(config, path, archives)
    with s.answering(opened, key) as sealed:
        memories = set(map(digest, excerpts.memories))
        found = receipts.match(opened, packages, memories)
        if not packages and not receipts.accounts_for(found, packages):
            found = receipts.match(opened, packages, memories.union(map(digest, excerpts.guesses)))
        matched = receipts.accounts_for(found, packages)
        proven = receipts.accounts_for([m for m in found if m.entry.is_proven(sealed)], packages)
        if as_json:
            records = [_record(m.entry, sealed, exact=m.exact, found=m.found) for m in found]
            print_json({"matched": matched, "proven": proven, "recalls": records})
        elif not found:
            say("No recorded recall produced this text.")
        else:
            say("Recalls that fit the text:" if matched else "No recall made all of it. Nearest:")
            print_events("FIT", [(each.entry, _fit(each)) for each in found], sealed)
    if matched and not proven:
        note("note: no sealed event proves it; if the recall is new, try again in a moment")
    if not proven:
        raise typer.Exit(1)


def report(
    output: OutputFile = "report.html",
    key: s.Key = None,
    kept: s.Kept = None,
    path: s.Log = None,
    archives: s.Archives = None,
    config: o.ConfigFile = None,
) -> None:
    """Write one self-contained page for a security review. Exits 1 if the log is damaged."""
    from phase_memory.audit.report import Summary, render

    with closing(s.find_log(config, path, archives)) as opened:
        status = s.check(opened, key, kept)
        with terminal.progress("Reading"):
            summary = Summary(entries(opened))
    save(output, render(summary, status, datetime.now(UTC)).encode())
    if isinstance(status, LogDamaged):
        raise LogDamaged(f"the report is written, and says that verification failed: {status}")
    if output != "-":
        say(f"wrote {output}")


def _digest_key(config: Path | None) -> Key:
    loaded = s.configured(config, "this needs the workspace's digest key, so give --config")
    return load_key(loaded.keys, loaded.path.parent, create=False)


def _where(entry: Entry, parts: list[str]) -> str:
    graph = entry.text("graph_id")
    return ", ".join(parts) + (f" ({graph})" if graph else "")


def _fit(found: receipts.Match) -> str:
    some = f"{len(found.found):,} of its {found.selected:,} memories: {', '.join(found.found)}"
    return "its compiled memories, unchanged" if found.exact else some


def _record(entry: Entry, sealed: int, **more: Any) -> dict[str, Any]:
    return {"number": entry.number, "sealed": entry.is_proven(sealed), **more, "event": entry.event}
