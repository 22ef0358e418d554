"""`undo`."""

from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any

from phase_memory.cli.audit_options import read_time
from phase_memory.cli.changes import show_pending
from phase_memory.cli.commands import Option
from phase_memory.cli.options import DryRun, Invocation
from phase_memory.cli.terminal import note, print_table, say

_MOST_ROWS = 50


def undo(
    cli: Invocation,
    source: Annotated[
        str | None, Option(metavar="PREFIX", help="The writes of runs that had read this.")
    ] = None,
    run: Annotated[str | None, Option(metavar="ID", help="The writes of this run.")] = None,
    by: Annotated[str | None, Option(metavar="ACTOR", help="This actor's writes.")] = None,
    since: Annotated[
        str | None, Option(metavar="TIME", help="For --by: a date, a time, or an age.")
    ] = None,
    archives: Annotated[
        list[Path] | None,
        Option("--archive", metavar="DIR", help="Has archived segments of the log."),
    ] = None,
    dry_run: DryRun = False,
) -> None:
    """Ask to undo planted writes and their spread, in every store.

    --source matches the beginning of a source, in any case and with or without `https://`. So
    `shop.example` also matches `shop.example.org`, and `shop.example/` does not. Runs that recalled
    a planted memory become untrusted.

    A restored revision keeps the restrictions that good writes have added since. A later edit that
    keeps a planted sentence is undone too. If two sources have written over each other, undo both,
    in any order.

    The actor needs `memory.undo`, and without --tenant also `memory.reveal`. Applying the action
    also needs the right to make each deletion and edit. A backend that has no table in the config
    can be reached only by calling `apply_lifecycle` in your application.

    Exits 1 if something could not be searched or reached. That includes a write that was
    interrupted inside a backend; look at that memory with `show`.
    """
    cli.default_to_all_tenants()
    time = read_time("--since", since, timedelta())
    envelope = cli.runtime.undo(
        source=source,
        run=run,
        by=by,
        since=time,
        archives=archives or (),
        dry_run=dry_run,
        **cli.caller,
    )

    def for_people(data: dict[str, Any]) -> None:
        def memory(each: dict[str, Any]) -> tuple[str, str, str]:
            return each["graph_id"], each["tenant"] or "", data["names"].get(each["id"], each["id"])

        state = "would leave" if dry_run else "have left"
        rows: list[Any] = [
            (each["effect"].replace("_", " "), *memory(each)) for each in data["memories"]
        ]
        _print(f"These memories {state} recall:", ("UNDO", "GRAPH", "TENANT", "MEMORY"), rows)
        columns = ("timestamp", "actor", "run", "operation_id")
        rows = [tuple(each[key] or "" for key in columns) for each in data["prompts"]]
        _print("These prompts were reached:", ("TIME", "ACTOR", "RUN", "OPERATION"), rows)
        rows = [*map(memory, data["erased"])]
        _print("These were erased, and cannot come back:", ("GRAPH", "TENANT", "MEMORY"), rows)
        rows = [*map(memory, data["covered"])]
        title = "These were overwritten from another source, whose undo will not bring them back:"
        _print(title, ("GRAPH", "TENANT", "MEMORY"), rows)
        if waiting := len(data["requests"]):
            say(f"It also withdraws {waiting:,} changes that wait for a review.")
        if data["transcripts"]:
            say(f"{data['transcripts']:,} messages stay in their sessions' transcripts.")
        if not data["actions"]:
            say(
                f"Nothing to undo was found{', in what could be searched' if data['gaps'] else ''}."
            )
        show_pending(cli, envelope)

    cli.show(envelope, for_people)
    for gap in envelope.data["gaps"]:
        note(f"error: {gap}")
    if envelope.data["gaps"]:
        raise SystemExit(1)


def _print(title: str, header: tuple[str, ...], rows: list[Any]) -> None:
    if rows:
        say(title)
        print_table(header, rows[:_MOST_ROWS])
        say(
            f"And {len(rows) - _MOST_ROWS:,} more; --json has them all."
            if rows[_MOST_ROWS:]
            else ""
        )
