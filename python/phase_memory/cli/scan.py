"""`scan`."""

import os
import sys
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

from phase_memory import Runtime
from phase_memory.cli import options as o
from phase_memory.cli import terminal
from phase_memory.cli.commands import Argument, Option
from phase_memory.cli.options import Invocation
from phase_memory.cli.terminal import note, say
from phase_memory.formats.output import check_distinct
from phase_memory.formats.printable import printable
from phase_memory.model.errors import InvalidInput
from phase_memory.results import Scan
from phase_memory.scan import wording
from phase_memory.scan.findings import FINDINGS, MOST_LISTED

_TENANTS_SHOWN, _KINDS_SHOWN, _ROWS_SHOWN, _IDS_SHOWN = 8, 10, 6, 3
_BOLD, _RED, _GREEN = "1", "1;31", "1;32"


def scan(
    cli: Invocation,
    file: Annotated[
        str | None, Argument(metavar="[FILE]", help="A file of memories; - for a pipe.")
    ] = None,
    graph: Annotated[
        str | None, Option("--graph", metavar="ID", help="A stored graph or a backend.")
    ] = None,
    html: Annotated[
        str | None, Option(metavar="FILE", help="Also write one page, with charts.")
    ] = None,
    fail_on: Annotated[
        list[str] | None,
        Option(
            metavar="KIND",
            help=f"Exit 1 on any of: {', '.join(FINDINGS)}; or on a kind of value, such as card.",
        ),
    ] = None,
) -> None:
    """Find credentials, personal data and gaps in labels.

    It changes nothing, and shows no value that it finds. It uses the config's redactors, and adds
    the built-in rules if they are not among them. Without a config, the digest that stands for a
    sensitive id differs on each run, so find such a record by its place.

    What a plugin finds counts as `credential` or `personal`. If the policy denies no label,
    `near_label` compares labels with `restricted`. The log records a scan as a dry run of a raw
    `graph.export`.

    It exits with 1 if it finds what --fail-on names, if an unreadable record could hold that, or if
    a backend fails. It exits with 2 if no record can be read, or if a kind is mistyped.

    JSONL is streamed. To find duplicates, it writes 32 bytes of salted hashes for each line to
    nameless temporary files.
    """
    if (file is None) == (graph is None):
        raise InvalidInput("give either a FILE or --graph ID")
    if html == "-":
        raise InvalidInput("--html needs the name of a file")
    source = o.input_file(file) if file is not None else graph or ""
    if not isinstance(source, str):
        check_distinct(source, html)
    # Under the public key of a runtime without a config, the digest of an id could be guessed.
    is_bare = file is not None and not cli.config
    runtime = cli.enter_context(Runtime(key=os.urandom(32))) if is_bare else cli.runtime
    size = source.stat().st_size if isinstance(source, Path) and source.is_file() else None
    kinds = [kind.strip() for each in fail_on or () for kind in each.split(",")]
    with terminal.progress("Scanning", size) as advance:
        envelope = runtime.scan(source, fail_on=kinds, progress=advance, **cli.caller)
    data = envelope.data
    steps = wording.next_steps(data, is_file=file is not None, has_config=not is_bare)
    terminal.note_diagnostics(envelope.diagnostics)
    if html is not None:
        _write_page(html, data, steps)
    cli.show(envelope, lambda _: _show(data, steps, html))
    _conclude(data)


def _write_page(name: str, data: Scan, steps: list[wording.Step]) -> None:
    from phase_memory.cli.audit_options import save
    from phase_memory.scan.page import render

    save(name, render(data, steps, datetime.now(UTC)).encode())


def _conclude(data: Scan) -> None:
    if not data["memories"] and not data["edges"]:
        raise InvalidInput("no record of this input can be read")
    found = {each[name] for each in data["findings"] for name in ("finding", "kind")}
    for kind in data["failed"]:
        why = "it was found" if kind in found else "the unreadable records could hold it"
        note(f"failed on {kind}: {why}")
    if data["failed"]:
        raise SystemExit(1)


def _show(data: Scan, steps: list[wording.Step], html: str | None) -> None:
    _say_in_style(wording.headline(data), _RED if wording.is_alarming(data) else _GREEN)
    say(wording.extent(data))
    _show_tenants(data)
    for finding in wording.GRAVE:
        if data["counts"][finding]:
            _show_finding(data, finding)
    _show_others(data)
    say()
    for line in wording.legend(data):
        say(line)
    more = "--html FILE and --json list" if html is None else f"{html} lists"
    say(f"{more} the first {MOST_LISTED} records of each kind.")
    say()
    _say_in_style("Next steps", _BOLD)
    for number, step in enumerate(steps, 1):
        say(f"  {number}. {step.text}")
        if step.command:
            say(f"       {step.command}")


def _show_tenants(data: Scan) -> None:
    rows = [
        (
            wording.tenant(each["tenant"]),
            f"{each['memories']:,}",
            wording.by_kind(each["credential"], 2),
            wording.by_kind(each["personal"], 4),
        )
        for each in data["tenants"][:_TENANTS_SHOWN]
    ]
    if rows:
        say()
        terminal.print_some(
            ("TENANT", "MEMORIES", "CREDENTIALS", "PERSONAL DATA"), rows, len(data["tenants"])
        )


def _show_finding(data: Scan, finding: str) -> None:
    lists = [each for each in data["findings"] if each["finding"] == finding]
    shown = lists[:_KINDS_SHOWN]
    most = max(1, _ROWS_SHOWN // len(shown))
    headings, rows = wording.table(data, shown, most)
    say()
    _say_in_style(f"Records that {FINDINGS[finding]}: {data['counts'][finding]:,}", _RED)
    terminal.print_table([*map(str.upper, headings)], rows, whole=True)
    # A record with values of two kinds has two rows.
    records = {
        (it["place"], it["id"], it["tenant"]) for each in shown for it in each["listed"][:most]
    }
    if (more := data["counts"][finding] - len(records)) > 0:
        say(f"  and {more:,} more")


def _show_others(data: Scan) -> None:
    rows = []
    for found in data["findings"]:
        if found["finding"] not in wording.GRAVE:
            ids = [each["id"] for each in found["listed"][:_IDS_SHOWN]]
            more = ", …" if found["records"] > len(ids) else ""
            rows.append(
                (FINDINGS[found["finding"]], f"{found['records']:,}", ", ".join(ids) + more)
            )
    if rows:
        say()
        terminal.print_table(("MEMORIES THAT", "COUNT", "IDS"), rows)


def _say_in_style(text: str, style: str) -> None:
    """`say` lets no escape code through, so these are written around it."""
    if sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb":
        sys.stdout.buffer.write(f"\x1b[{style}m{printable(text)}\x1b[0m\n".encode())
    else:
        say(text)
