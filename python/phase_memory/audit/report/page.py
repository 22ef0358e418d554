"""The report's sections. The page has no script, and loads nothing."""

from datetime import datetime
from importlib.resources import files

from phase_memory.audit.errors import LogDamaged
from phase_memory.audit.query import Entry
from phase_memory.audit.report.charts import bars, table, timeline, verdict_table
from phase_memory.audit.report.markup import Markup, tag
from phase_memory.audit.report.summary import Summary
from phase_memory.audit.verify import Verified

_HEAD = Markup(
    '<meta charset="utf-8"><meta name="viewport" content="width=device-width">'
    '<meta http-equiv="Content-Security-Policy" '
    "content=\"default-src 'none'; style-src 'unsafe-inline'\">"
)
_TITLE = "Memory audit report"
_IDS_SHOWN = 12


def render(summary: Summary, status: Verified | LogDamaged, now: datetime) -> str:
    style = Markup((files(__package__) / "page.css").read_text(encoding="utf-8"))
    span = f"Events from {_time(summary.first)} to {_time(summary.last)} UTC. "
    reviews = [_review(entry) for entry in reversed(summary.reviews)]
    deletions = [_deletion(entry, summary) for entry in reversed(summary.deletions)]
    body = tag(
        "main",
        tag("h1", _TITLE),
        tag("p.quiet", span if summary.first else "", f"Written {_time(now)} UTC."),
        _status(status, summary),
        _figures(summary),
        _section("Operations over time", timeline(summary.by_hour)),
        tag(
            "div.row",
            _section("Operations denied, by reason", bars(summary.refusals, "denied")),
            _section("Memories withheld, by reason", bars(summary.withheld, "denied")),
            _section("Values scrubbed, by kind", bars(summary.scrubbed, "allowed")),
        ),
        tag(
            "div.row",
            _section("Operations", verdict_table("Operation", summary.by_operation)),
            _section("Actors", verdict_table("Actor", summary.by_actor)),
        ),
        _section(
            "Reviews",
            table(("Time", "Reviewer", "Decision", "Action"), reviews, summary.totals["reviews"]),
        ),
        _section(
            "Deletions",
            table(
                ("Time", "Actor", "Graph", "Memories", "Erased"),
                deletions,
                summary.totals["deletions"],
            ),
        ),
        tag("p.quiet", "Withheld memories and scrubbed values count once for each operation."),
    )
    head = tag("head", _HEAD, tag("title", _TITLE), tag("style", style))
    return f"<!doctype html>\n{tag('html', head, tag('body', body), lang='en')}\n"


def _status(status: Verified | LogDamaged, summary: Summary) -> Markup:
    if isinstance(status, LogDamaged):
        warning = "The figures below come from the damaged log. Do not rely on them."
        heading = tag("h2", "Verification failed")
        return tag("section.status.bad", heading, tag("p", status), tag("p", warning))
    oddities = [
        (summary.totals["unreadable"], "Lines that are no event"),
        (len(summary.unfinished), "Operations that began and have no recorded end"),
    ]
    remarks = [*status.remarks(), *(f"{what}: {count:,}." for count, what in oddities if count)]
    return tag(
        "section.status.good",
        tag("h2", status.headline()),
        *(tag("p", remark) for remark in remarks),
        tag("p.quiet", "Key ", tag("code", status.key)),
        tag("p.quiet", "Root ", tag("code", status.checkpoint.decode().split("\n")[2])),
    )


def _figures(summary: Summary) -> Markup:
    figures = {
        "operations": summary.verdicts.total(),
        "denied": summary.verdicts["denied"],
        "memories withheld": summary.totals["withheld"],
        "values scrubbed": summary.scrubbed.total(),
        "reviews": summary.totals["reviews"],
        "memories deleted": summary.totals["deleted"],
    }
    return tag("div.figures", *(tag("p", tag("b", n), " ", what) for what, n in figures.items()))


def _section(title: str, content: Markup) -> Markup:
    return tag("section", tag("h2", title), content)


def _review(entry: Entry) -> tuple[object, ...]:
    decision = "approved" if entry.get("details", "approved") is True else "rejected"
    decision += ", by a marker" if entry.get("details", "marker") else ""
    kinds = [each.get("kind") for each in entry.items("details", "actions") if type(each) is dict]
    action = tag(
        "span",
        f"{_some(kinds)} {_some(entry.items('details', 'nodes'))}",
        tag("code.quiet.below", entry.text("planned_action_id")),
    )
    return _time(entry.time), entry.text("details", "reviewer"), decision, action


def _deletion(entry: Entry, summary: Summary) -> tuple[object, ...]:
    erased = "yes" if entry.get("details", "erased") is True else "no"
    erased = "later" if entry.text("operation_id") in summary.erased_later else erased
    ids = _some(entry.items("details", "deleted"))
    return _time(entry.time), entry.text("actor"), entry.text("graph_id"), ids, erased


def _some(ids: list[object]) -> str:
    more = f" and {len(ids) - _IDS_SHOWN:,} more" if len(ids) > _IDS_SHOWN else ""
    return ", ".join(map(str, ids[:_IDS_SHOWN])) + more


def _time(time: datetime | None) -> str:
    return f"{time:%Y-%m-%d %H:%M}" if time else ""
