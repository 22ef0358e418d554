"""The `audit` commands. They rest on access to the log's files: no gateway is asked.

`log`, `trace`, `match` and `report` are here, and the others are in `audit_proofs`.
"""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, timedelta
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

from phase_memory.audit import LogDamaged, receipts, run_tracing, tracing
from phase_memory.audit.listing import Filter, latest, search
from phase_memory.audit.query import VERDICTS, Entry
from phase_memory.cli import audit_proofs, terminal
from phase_memory.cli import options as o
from phase_memory.cli.audit_options import (
    TIME_FORMS,
    Kept,
    LogSource,
    OutputFile,
    read_names,
    read_text,
    read_time,
    save,
)
from phase_memory.cli.commands import Argument, Group, Option
from phase_memory.cli.terminal import note, print_json, say
from phase_memory.config.file import find_config, load_config, load_key
from phase_memory.digest import Key
from phase_memory.formats.values import read_field, read_name
from phase_memory.model.errors import AuditError, InvalidInput
from phase_memory.model.operations import MemoryOperation

_ROWS_SHOWN, _LINES_AT_ONCE = 50, 256
_ARCHIVED = "they are archived, and may hold what the later ones follow from; give --archive"
_MARKS = {
    "*": "no verified checkpoint covers it",
    "?": "a stray, left by a crash or added by hand: no writer vouches for it",
}

OneTenant = Annotated[str | None, Option("--tenant", help="Only the calls for this tenant.")]


def log(
    source: LogSource,
    actor: Annotated[list[str] | None, Option(help="Only this actor's events.")] = None,
    operation: Annotated[
        list[str] | None, Option(help="Only this operation, as in memory.archive or memory.*")
    ] = None,
    verdict: Annotated[
        list[str] | None, Option(help="allowed, denied, failed or observed.")
    ] = None,
    since: Annotated[str | None, Option(help=f"From this time: {TIME_FORMS}.")] = None,
    until: Annotated[str | None, Option(help="Up to this time, or through this day.")] = None,
    tenant: OneTenant = None,
    limit: Annotated[
        int | None, Option(min=1, help=f"The latest N. Default: {_ROWS_SHOWN}; --json: all.")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print the events, one a line.")] = False,
) -> None:
    """List events, oldest first.

    An event's verdict is `allowed`, `denied`, `failed` (allowed, and then aborted) or `observed` (a
    wrapper only watched). --tenant leaves out the calls that were made for all tenants.

    A `*` marks an event that is not sealed yet. A `?` marks a stray, which no writer vouches for
    and which --json leaves out.
    """
    wanted = Filter(
        actor or (),
        read_names("--operation", operation, MemoryOperation),
        read_names("--verdict", verdict, VERDICTS),
        read_time("--since", since, timedelta()),
        read_time("--until", until, timedelta(days=1)),
        _tenant(tenant),
    )
    with source.answering() as sealed:
        if as_json:
            _print_lines(
                latest(source.log, wanted, limit, sealed)[0]
                if limit
                else search(source.log, wanted)
            )
            return
        found, total = latest(source.log, wanted, limit or _ROWS_SHOWN, sealed)
        _print_events("GRAPH", [(entry, entry.text("graph_id")) for entry in found], sealed)
        if total > len(found):
            say(f"These are the latest {len(found):,} of {total:,}; --limit shows more.")


def trace(
    source: LogSource,
    node: Annotated[
        str | None,
        Argument(metavar="[NODE]", help="A memory's id, a LangGraph key or an entity's name."),
    ] = None,
    prefix: Annotated[
        str | None,
        Option("--source", metavar="PREFIX", help="Trace the runs that had read this."),
    ] = None,
    run: Annotated[str | None, Option(metavar="ID", help="Trace this run.")] = None,
    graph: Annotated[str | None, Option(help="Only in this graph.")] = None,
    tenant: Annotated[
        str | None, Option(help="Only calls for this tenant, or for all tenants.")
    ] = None,
    namespace: Annotated[
        list[str] | None,
        Option(metavar="PART", help="The LangGraph key's namespace, once for each part."),
    ] = None,
    as_json: o.AsJson = False,
) -> None:
    """List what became of a memory, a source or a run.

    Name a memory by its id, its LangGraph key or its MCP entity's name. The log holds keys and
    names as digests, so those need the workspace's digest key. For events of release 0.2.0 or
    earlier, give a LangGraph key its --namespace, and name an MCP observation by its id.

    --source and --run cover every graph and tenant. They list the operations of those runs, what
    became of their writes, and in turn every run that recalled one of them. They cannot show a run
    that read the source and wrote nothing, or a memory that was derived from a planted one without
    recalling it. `undo --dry-run` finds the latter.

    Exits 1 if some events could not be searched, and says why. With --json, `complete` is then
    false. That happens with archived events unless you give --archive, and with a run that imported
    more than 1,000 memories at a time.
    """
    given = {"NODE": node, "--source": prefix, "--run": run}
    if sum(each is not None for each in given.values()) != 1:
        raise InvalidInput("give one of a memory's name, --source and --run")
    if node is None:
        read_field(read_name, run or prefix or "", "--source" if run is None else "--run")
        if graph or tenant or namespace:
            raise InvalidInput("--graph, --tenant and --namespace go only with a memory's name")
    with source.answering() as sealed:
        digests = _digest_key(source.config) if source.config or find_config() else None
        if node is None:
            asked = run_tracing.RunQuestion(prefix, run)
            found, gap = run_tracing.trace_runs(source.log, asked, digests, sealed)
            gap = gap or (_ARCHIVED if source.unsearched else None)
        else:
            question = tracing.Question(node, graph, tenant, namespace or ())
            found, gap = tracing.trace(source.log, question, digests, sealed)
        if as_json:
            events = [_record(e, sealed, parts=parts) for e, parts in found]
            print_json({"events": events, "complete": gap is None})
        elif found or gap is None:
            _print_events("PART", [(entry, _where(entry, parts)) for entry, parts in found], sealed)
    if gap:
        raise AuditError(f"some events could not be searched, since {gap}")
    if prefix is not None:
        note("note: a run that read this and wrote nothing is not listed; only writes log sources")
    elif digests is None:
        note("note: with no config, a name or id that the log holds as a digest is not found")


def match(
    source: LogSource,
    file: Annotated[
        str, Argument(metavar="[FILE]", help="Memory text, or a prompt that holds it.")
    ] = "-",
    as_json: o.AsJson = False,
) -> None:
    """Name the recall that produced a prompt's memory text.

    Give it the memory text, a whole prompt, or a model request in JSON. It needs the workspace's
    digest key.

    Memories from `compile` match if none was edited, added, dropped or moved. Memories in your own
    layout match if each is a line, a bullet, a paragraph or a JSON string. LangGraph items match if
    each value is there, as JSON or as Python prints it. A value of up to about eight keys may have
    them in another order.

    If nothing matches, the nearest recalls are shown. Exits 1 unless a sealed recall that was
    enforced, and not only observed, produced the text.
    """
    from phase_memory.recall.activation import PREAMBLE

    keys = _digest_key(source.config).history

    def digests(texts: set[str]) -> set[str]:
        return {digest for key in keys for digest in key.text_digests(texts)}

    excerpts = receipts.find_excerpts(read_text(file), PREAMBLE)
    packages = [*map(digests, excerpts.packages)]
    with source.answering() as sealed:
        memories = digests(excerpts.memories)
        found = receipts.match(source.log, packages, memories)
        if not packages and not receipts.accounts_for(found, packages):
            found = receipts.match(source.log, packages, memories | digests(excerpts.guesses))
        matched = receipts.accounts_for(found, packages)
        governed = [each for each in found if not each.entry.is_observed]
        observed = matched and not receipts.accounts_for(governed, packages)
        proven = receipts.accounts_for([m for m in governed if m.entry.is_proven(sealed)], packages)
        if as_json:
            records = [_record(m.entry, sealed, exact=m.exact, found=m.found) for m in found]
            print_json(
                {"matched": matched, "proven": proven, "observed": observed, "recalls": records}
            )
        elif not found:
            say("No recorded recall produced this text.")
        else:
            say("Recalls that fit the text:" if matched else "No recall made all of it. Nearest:")
            _print_events("FIT", [(each.entry, _fit(each)) for each in found], sealed)
    if observed:
        note("note: that recall was only observed, so nothing in it was withheld or scrubbed")
    elif matched and not proven:
        note("note: no sealed event proves it; if the recall is new, try again in a moment")
    if not proven:
        raise SystemExit(1)


def report(
    source: LogSource,
    output: OutputFile = "report.html",
    kept: Kept = None,
    tenant: OneTenant = None,
) -> None:
    """Write one self-contained page for a security review.

    The page lists the latest 200 reviews and deletions, and the oldest 200 open actions. Calls that
    were only observed have their own section, and do not count in the other figures. With --tenant,
    such calls may name another tenant's items.

    With --log and no --config, the policy and the open actions are worked out from the log. That
    misses a lifecycle plan's proposals, archived requests and some withdrawals.

    Exits 1 if the log is damaged.
    """
    from phase_memory.audit.report import Summary, render, reported_entries
    from phase_memory.cli.audit_workspace import read_workspace

    tenant = _tenant(tenant)
    # A log that is named by itself may be another workspace's than the nearest config's.
    config = source.config or (None if source.path else find_config())
    status = source.verify(kept)
    with terminal.progress("Reading"):
        summary = Summary(reported_entries(source.log, tenant), tenant)
        workspace = read_workspace(load_config(config), tenant) if config else None
    save(output, render(summary, status, datetime.now(UTC), workspace).encode())
    if isinstance(status, LogDamaged):
        raise LogDamaged(f"the report is written, and says that verification failed: {status}")
    if output != "-":
        say(f"wrote {output}")


def _tenant(typed: str | None) -> str | None:
    """An empty one is an error, since it would select the calls for all tenants."""
    return None if typed is None else read_field(read_name, typed, "--tenant")


def _digest_key(config: Path | None) -> Key:
    loaded = load_config(
        o.require_config(config, "this needs the workspace's digest key, so give --config")
    )
    return load_key(loaded.keys, loaded.path.parent, create=False)


def _where(entry: Entry, parts: list[str]) -> str:
    graph = entry.text("graph_id")
    return ", ".join(parts) + (f" ({graph})" if graph else "")


def _fit(found: receipts.Match) -> str:
    some = f"{len(found.found):,} of its {found.selected:,} memories: {', '.join(found.found)}"
    return "its compiled memories, unchanged" if found.exact else some


def _record(entry: Entry, sealed: int, **more: Any) -> dict[str, Any]:
    return {"number": entry.number, "sealed": entry.is_proven(sealed), **more, "event": entry.event}


def _print_lines(found: Iterable[Entry]) -> None:
    def is_event(entry: Entry) -> bool:
        if entry.stray or not entry.event:
            note(f"note: left out line {entry.number:,} of the log, a stray or no event")
            return False
        return True

    lines = (entry.line + b"\n" for entry in found if is_event(entry))
    while some := b"".join(islice(lines, _LINES_AT_ONCE)):
        terminal.write(some)


def _print_events(heading: str, rows: Sequence[tuple[Entry, str]], sealed: int) -> None:
    def mark(entry: Entry) -> str:
        return "" if entry.is_proven(sealed) else "?" if entry.stray else "*"

    def cells(entry: Entry, last: str) -> tuple[str, ...]:
        number = f"{entry.number}{mark(entry)}"
        if not entry.event:
            return number, "", "", "(no event)", "", "", ""
        outcome = "intent" if entry.text("stage") == "intent" else entry.verdict
        outcome += f": {code}" if (code := entry.text("details", "code")) else ""
        actor, kind, id = map(entry.text, ("actor", "operation_kind", "operation_id"))
        return number, entry.text("timestamp")[:19], actor, kind, outcome, id, last

    if not rows:
        say("No events were found.")
        return
    headings = ("EVENT", "TIME (UTC)", "ACTOR", "OPERATION", "VERDICT", "OPERATION ID", heading)
    terminal.print_table(headings, (cells(*row) for row in rows))
    for used in sorted({mark(entry) for entry, _ in rows} - {""}):
        say(f"  {used} {_MARKS[used]}")


app = Group(
    help="""Verify the audit log, and answer questions from it.

    These commands read the log of the first sink that keeps one, or --log, and verify it first. On
    a damaged log, `log`, `trace`, `match` and `report` still answer, and then exit 1.
    """
)
app.add()(log)
app.add()(audit_proofs.verify)
app.add()(audit_proofs.checkpoint)
app.add()(audit_proofs.prove)
app.add()(trace)
app.add()(match)
app.add()(audit_proofs.archive)
app.add()(report)
