"""An export as a page, worded for the person whom it is about."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from json import dumps
from typing import Any

from phase_memory.formats.page import Markup, page, section, table, tag

Record = Mapping[str, Any]

_TITLE = "What our assistant remembers about you"
_STYLE = """
main { max-width: 820px; }
article { padding: 10px 0; border-top: 1px solid #e8ebef; break-inside: avoid; }
.text p { min-height: 1.45em; margin: 0; font-size: 15px; white-space: pre-wrap; }
summary { color: #566173; cursor: pointer; }
details code { display: block; white-space: pre-wrap; }
"""
_HEADINGS = {
    "memory": "Memories",
    "pending": "Proposed, and not stored",
    "revision": "Earlier versions",
    "relation": "Links between memories",
}
_STATES = {
    "archived": "It is archived.",
    "expired": "It has expired.",
    "deletion_requested": "Its deletion has been requested.",
}


def render(records: Sequence[Record]) -> str:
    """`records` are the lines of the export."""
    head, *rest = records
    by_type = defaultdict(list)
    for each in rest:
        by_type[each["type"]].append(each)
    intro = f"Account {head['tenant']}, as of {_minute(head['exported_at'])}."
    searched = f"Searched: {', '.join(head['stores']) or 'nothing'}."
    parts = [tag("h1", _TITLE), tag("p.quiet", intro, " ", searched)]
    if head["unreached"]:
        # The reasons are for the operator, and may name a server's files.
        names = ", ".join(dict.fromkeys(each["store"] for each in head["unreached"]))
        warning = tag("p", f"We could not search all of: {names}.")
        parts.append(tag("section.status.bad", tag("h2", "This export is incomplete"), warning))
    for kind, heading in _HEADINGS.items():
        if (found := by_type[kind]) or kind == "memory":
            listed = tag("div", *map(_article, found)) if found else tag("p", "We found none.")
            parts.append(section(f"{heading} ({len(found):,})", listed))
    if places := Counter(each["graph"] for each in by_type["mention"]):
        why = tag("p", "These belong to other people, so their text is not shown.")
        counts = table(("Where", "Records that mention you"), sorted(places.items()))
        parts.append(section("Mentions of you elsewhere", tag("div", why, counts)))
    return page(_TITLE, tag("main", *parts), _STYLE)


def _article(record: Record) -> Markup:
    lines = str(record["text"] or "").replace("\t", "    ").splitlines()
    stored = dumps(record["record"], indent=2, ensure_ascii=False).splitlines()
    return tag(
        "article",
        tag("div.text", *(tag("p", line) for line in lines)),
        tag("p.quiet", " ".join(_facts(record))),
        tag("details", tag("summary", "The whole record"), *(tag("code", each) for each in stored)),
    )


def _facts(record: Record) -> list[str]:
    facts = [f"In {record['graph']}, as {record.get('name', record['id'])}."]
    if "revision" in record:
        facts.append(f"This was version {record['revision']}.")
    if origin := record.get("origin"):
        facts.append(f"Written by {origin['actor']} on {_minute(origin['at'])}.")
        if sources := origin.get("sources"):
            facts.append(f"The writer had read {', '.join(sources)}.")
    elif record["type"] == "memory":
        facts.append("We have no record of who wrote it.")
    if times := record.get("recalled"):
        often = "once," if times == 1 else f"{times:,} times, last"
        facts.append(f"Recalled {often} on {_minute(record['last_recalled'])}.")
    elif "recalled" in record:
        facts.append("We have no record of a recall.")
    if labels := record.get("restrictions", {}).get("labels"):
        facts.append(f"Labelled {', '.join(labels)}.")
    return facts + [_STATES.get(state, "") for state in record.get("inactive", ())]


def _minute(time: str) -> str:
    return f"{time[:10]} at {time[11:16]} UTC"
