"""Events as a table, with a mark on each that is not proven."""

from collections.abc import Sequence

from phase_memory.audit.query import Entry
from phase_memory.cli import terminal
from phase_memory.cli.terminal import say

_MARKS = {
    "*": "no verified checkpoint covers it",
    "?": "a stray, left by a crash or added by hand: no writer vouches for it",
}


def print_events(heading: str, rows: Sequence[tuple[Entry, str]], sealed: int) -> None:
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
