"""The report's charts and tables, in plain HTML."""

from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime

from phase_memory.audit.query import VERDICTS
from phase_memory.audit.report.markup import Markup, tag

_MOST_COLUMNS, _FEWEST_COLUMNS, _MOST_ROWS = 48, 12, 25
_STEPS = {1: "hour", 6: "6 hours", 24: "day", 168: "week", 720: "30 days", 8760: "365 days"}
_NONE = tag("p.quiet", "None.")


def timeline(by_hour: Mapping[int, Counter[str]]) -> Markup:
    if not by_hour:
        return _NONE
    first, last = min(by_hour), max(by_hour)
    step = next((step for step in _STEPS if (last - first) // step < _MOST_COLUMNS), max(_STEPS))
    start = min(first // step, last // step - _FEWEST_COLUMNS + 1)
    columns: dict[int, Counter[str]] = {at: Counter() for at in range(start, last // step + 1)}
    for hour, counts in by_hour.items():
        columns[hour // step].update(counts)
    tallest = max(counts.total() for counts in columns.values())

    def label(at: int) -> str:
        time = datetime.fromtimestamp(max(at, 0) * step * 3600, UTC)
        return f"{time:%Y-%m-%d %H:%M}" if step < 24 else f"{time:%Y-%m-%d}"

    def column(at: int, counts: Counter[str]) -> Markup:
        shown = [verdict for verdict in VERDICTS if counts[verdict]]
        parts = (tag(f"i.{v}", style=f"height:{counts[v] / tallest:.2%}") for v in shown)
        return tag(
            "div", *parts, title=", ".join([label(at), *(f"{counts[v]} {v}" for v in shown)])
        )

    marks = (start, (start + max(columns)) // 2, max(columns))
    return tag(
        "div",
        tag(
            "p.legend",
            tag("span.quiet", f"Per {_STEPS[step]}, UTC. The tallest column is {tallest:,}."),
            *(tag("span", tag(f"i.{verdict}"), verdict) for verdict in VERDICTS),
        ),
        tag("div.columns", *(column(*each) for each in columns.items())),
        tag("p.axis.quiet", *(tag("span", label(at)) for at in marks)),
    )


def bars(counts: Counter[str], colour: str) -> Markup:
    most = max(counts.values(), default=0)
    rows = [
        (name, count, tag(f"i.bar.{colour}", style=f"width:{count / most:.1%}"))
        for name, count in counts.most_common(_MOST_ROWS)
    ]
    return tag("div.bars", table((), rows, len(counts)))


def verdict_table(heading: str, by_name: Mapping[str, Counter[str]]) -> Markup:
    busiest = sorted(by_name.items(), key=lambda item: -item[1].total())[:_MOST_ROWS]
    rows = [(name, *(counts[verdict] for verdict in VERDICTS)) for name, counts in busiest]
    return table((heading, *map(str.title, VERDICTS)), rows, len(by_name))


def table(headings: Sequence[str], rows: Sequence[Sequence[object]], total: int) -> Markup:
    if not rows:
        return _NONE
    styles = [".number" if isinstance(cell, int) else "" for cell in rows[0]]

    def row(name: str, cells: Sequence[object]) -> Markup:
        return tag("tr", *map(tag, (name + style for style in styles), cells))

    head = [row("th", headings)] if headings else []
    more = f"And {total - len(rows):,} more; “phase-memory audit log” lists every event."
    return tag(
        "div.scrolls",
        tag("table", *head, *(row("td", cells) for cells in rows)),
        tag("p.quiet", more) if total > len(rows) else "",
    )
