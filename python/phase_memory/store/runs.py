"""The untrusted sources that each run has read. They are stored, since a run's context still holds
them in a later turn or another process."""

from collections.abc import Collection, Iterable, Sequence

from phase_memory.formats.json_text import dump_json
from phase_memory.model.origin import MORE_SOURCES
from phase_memory.model.review import Case, short
from phase_memory.policy.review import counts_while_waiting
from phase_memory.ports import Row
from phase_memory.store import ledger
from phase_memory.store.rows import EVERY_GRAPH, RUN, SHARED, Store, body_of
from phase_memory.store.transaction import Transaction

MOST_SOURCES = 500


def sources_of(store: Store, runs: Collection[str]) -> dict[str, list[str]]:
    return {row.id: body_of(row) for row in store.read([RUN], ids=runs)}


def marked(store: Store, runs: Collection[str], sources: Sequence[str]) -> list[Row]:
    """The rows that add these sources to the runs that lack some."""
    known = sources_of(store, runs)
    merged = {run: _limited([*known.get(run, ()), *sources]) for run in runs}
    return [row_of(run, each) for run, each in merged.items() if each != known.get(run, [])]


def row_of(run: str, sources: list[str]) -> Row:
    return Row(RUN, EVERY_GRAPH, SHARED, run, dump_json(sources))


def _limited(sources: Iterable[str]) -> list[str]:
    distinct = [*dict.fromkeys(sources)]
    return distinct if len(distinct) <= MOST_SOURCES else [*distinct[:MOST_SOURCES], MORE_SOURCES]


def note_reach(case: Case, held: Iterable[Sequence[str]], runs: Iterable[str]) -> None:
    """Keep with an undo the memories that it takes out of recall, and the runs that had them."""
    known = (case.links or {}).get("runs", ())
    case.links = {"held": [[*place] for place in held], "runs": sorted({*runs, *known})}


def contain(tx: Transaction, case: Case) -> None:
    """While an undo is open, its memories are out of recall and its runs are untrusted."""
    if case.links and counts_while_waiting(case):
        ledger.hold_at(tx, case, case.links["held"])
        mark_reached(tx, case)


def mark_reached(tx: Transaction, case: Case) -> None:
    """They still have what was planted in their context."""
    for row in marked(tx.store, (case.links or {}).get("runs", ()), [_source(case)]):
        tx.writes.put(row)


def unmark_for(tx: Transaction, case: Case) -> None:
    for run, sources in sources_of(tx.store, (case.links or {}).get("runs", ())).items():
        tx.writes.put(row_of(run, [each for each in sources if each != _source(case)]))


def _source(case: Case) -> str:
    return f"undo:{short(case.id)}"
