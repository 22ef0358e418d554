"""One page about a scan, in the style of the audit report. It has no script, and loads nothing."""

from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

from phase_memory.formats.page import Markup, bars, minute, page, section, table, tag
from phase_memory.results import Scan
from phase_memory.scan import wording
from phase_memory.scan.findings import FINDINGS

_TITLE = "Memory scan"
_MOST_BARS, _MOST_TENANTS, _LONGEST_OPEN = 12, 100, 15
STYLE = """
ol { margin: 0; padding-left: 20px; }
li + li, details + details { margin-top: 6px; }
summary { cursor: pointer; }
details .scrolls { margin: 4px 0 12px; }
.alarm b { color: #b3261e; }
.grave { background: #b3261e; }
@media (max-width: 600px) { table { font-size: 12px; } th, td { padding-right: 6px; } }
"""


def render(scan: Scan, steps: Sequence[wording.Step], now: datetime) -> str:
    counts = scan["counts"]
    body = tag(
        "main",
        tag("h1", _TITLE),
        tag("p.quiet", f"Written {minute(now)} UTC. It names places and kinds, but no value."),
        tag(
            "section.status.bad" if wording.is_alarming(scan) else "section.status.good",
            tag("h2", wording.headline(scan)),
            tag("p", wording.extent(scan)),
        ),
        _figures(scan),
        tag(
            "div.row",
            section("Credentials, by kind", _chart(scan["credential"], "grave")),
            section("Personal data, by kind", _chart(scan["personal"], "denied")),
            section(
                "Records that…", _chart({FINDINGS[k]: n for k, n in counts.items()}, "allowed")
            ),
        ),
        section("Tenants", _tenants(scan)),
        *(_finding(scan, finding) for finding in FINDINGS if counts[finding]),
        section("Next steps", tag("ol", *map(_step, steps))),
    )
    return page(_TITLE, body, STYLE)


def _figures(scan: Scan) -> Markup:
    figures = [
        ("memories", scan["memories"], False),
        ("credentials", sum(scan["credential"].values()), True),
        ("personal values", sum(scan["personal"].values()), True),
        ("unreadable", scan["counts"]["unreadable"], True),
        ("unlabelled", scan["counts"]["unlabelled"], False),
        ("shared by all", scan["counts"]["shared"], False),
    ]
    cards = (
        tag("p.alarm" if count and is_grave else "p", tag("b", count), " ", what)
        for what, count, is_grave in figures
    )
    return tag("div.figures", *cards)


def _chart(counts: Mapping[str, int], colour: str) -> Markup:
    ranked = (+Counter(counts)).most_common()
    drawn = bars(Counter(dict(ranked[:_MOST_BARS])), colour)
    return tag("div", drawn, _more(len(ranked) - _MOST_BARS, "are below"))


def _tenants(scan: Scan) -> Markup:
    rows = [
        (
            wording.tenant(each["tenant"]),
            each["memories"],
            wording.by_kind(each["credential"]),
            wording.by_kind(each["personal"]),
        )
        for each in scan["tenants"][:_MOST_TENANTS]
    ]
    listed = table(("Tenant", "Memories", "Credentials", "Personal data"), rows)
    return tag(
        "div",
        listed,
        _more(len(scan["tenants"]) - len(rows), "are in “scan --json”"),
        *(tag("p.quiet", each) for each in wording.legend(scan)),
    )


def _finding(scan: Scan, finding: str) -> Markup:
    lists = [_list(scan, each) for each in scan["findings"] if each["finding"] == finding]
    title = f"Records that {FINDINGS[finding]}: {scan['counts'][finding]:,}"
    return section(title, tag("div", *lists))


def _list(scan: Scan, found: Mapping[str, Any]) -> Markup:
    headings, rows = wording.table(scan, [found])
    is_open = found["finding"] in wording.GRAVE and len(rows) <= _LONGEST_OPEN
    return tag(
        "details",
        tag(
            "summary", tag("code", found["kind"]), " ", wording.counted(found["records"], "record")
        ),
        table(headings, rows),
        _more(found["unlisted"], "are counted, and not listed"),
        **({"open": ""} if is_open else {}),
    )


def _more(count: int, fate: str) -> Markup | str:
    return tag("p.quiet", f"{count:,} more {fate}.") if count > 0 else ""


def _step(step: wording.Step) -> Markup:
    return tag("li", step.text, tag("code.below", step.command) if step.command else "")
