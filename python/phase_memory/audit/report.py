"""One page about a log, for a security review. It has no script, and loads nothing."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple

from phase_memory.audit.query import VERDICTS, Entry, entries
from phase_memory.audit.tree import LogDamaged
from phase_memory.audit.verify import Verified
from phase_memory.audit.waiting import Waiting, note_outcomes, note_requests
from phase_memory.formats.page import (
    MOST_ROWS,
    NONE,
    Markup,
    bars,
    minute,
    page,
    section,
    table,
    tag,
)
from phase_memory.model.review import short
from phase_memory.ports import AuditLog

_ROWS_KEPT = 200
_MOST_COLUMNS, _FEWEST_COLUMNS = 48, 12
_STEPS = {1: "hour", 6: "6 hours", 24: "day", 168: "week", 720: "30 days", 8760: "365 days"}
_TITLE = "Memory audit report"
_IDS_SHOWN = 12


class Workspace(NamedTuple):
    """What a config and its store add to the log."""

    policy: Mapping[str, Any]
    waiting: Sequence[Waiting] | None
    """None if there is no ledger to read."""


class Observed:
    """What enforcing would have changed in the calls that wrappers only observed."""

    def __init__(self) -> None:
        self.by_backend: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self.withheld: Counter[str] = Counter()
        self.scrubbed: Counter[str] = Counter()
        self.held: Counter[str] = Counter()
        self.refused: Counter[str] = Counter()

    def count(self, entry: Entry) -> None:
        totals = self.by_backend[entry.text("graph_id")]
        totals["calls"] += 1
        would = entry._replace(event=entry.get("details", "would"))
        if entry.text("stage") != "done":  # the system itself failed, so there was nothing to stop
            return
        left_out = {name: would.get(name) for name in ("out_of_scope", "inactive")}
        _add(self.withheld, would.get("withheld_by_reason"))
        _add(self.withheld, left_out)
        for count in (would.get("withheld"), *left_out.values()):
            _add(totals, {"withheld": count})
        scrubbed: Counter[str] = Counter()
        _add(scrubbed, would.get("scrubbed"))
        _add(scrubbed, would.get("scrubbed_from_query"))
        self.scrubbed += scrubbed
        self.held.update(str(action.get("kind")) for action in would.records("held"))
        self.refused.update(filter(None, [would.text("refused")]))
        totals.update(scrubbed=scrubbed.total(), held=len(would.records("held")))
        totals.update(refused=bool(would.text("refused")), unknown=bool(would.text("failed")))


class Summary:
    """An operation counts once, by its last event. An intent with none after it is unfinished.

    With `tenant`, only its own calls count, since one for all tenants may name another's memories.
    """

    def __init__(self, entries: Iterable[Entry], tenant: str | None = None) -> None:
        self.tenant = tenant
        self.observed = Observed()
        self.waiting: dict[str, Waiting] = {}
        self.latest: Entry | None = None
        """Of the calls that a gateway allowed."""
        self.verdicts: Counter[str] = Counter()
        self.by_hour: defaultdict[int, Counter[str]] = defaultdict(Counter)
        """By hours since 1970."""
        self.by_operation: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self.by_actor: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self.refusals: Counter[str] = Counter()
        self.withheld: Counter[str] = Counter()
        self.scrubbed: Counter[str] = Counter()
        self.totals: Counter[str] = Counter()
        self.reviews: deque[Entry] = deque(maxlen=_ROWS_KEPT)
        self.deletions: deque[Entry] = deque(maxlen=_ROWS_KEPT)
        self.erased_later: set[str] = set()
        """The deletions whose erasure a later operation finished."""
        self.unfinished: set[str] = set()
        self.first: datetime | None = None
        self.last: datetime | None = None
        for entry in entries:
            if entry.stray:
                continue  # the verification's remarks name it
            self._note_outcomes(entry)
            if tenant not in (None, entry.tenant):
                continue
            if not entry.event:
                self.totals["unreadable"] += 1
            elif entry.text("stage") == "intent":
                self.unfinished.add(entry.text("operation_id"))
            else:
                self.unfinished.discard(entry.text("operation_id"))
                self._count(entry)

    def _note_outcomes(self, entry: Entry) -> None:
        """From anyone's call, since an operator may finish what a tenant began."""
        note_outcomes(self.waiting, entry)
        if entry.get("details", "erased") is True and (id := entry.text("details", "completes")):
            self.erased_later.add(id)

    def _count(self, entry: Entry) -> None:
        verdict = entry.verdict
        self.verdicts[verdict] += 1
        self.by_operation[entry.text("operation_kind")][verdict] += 1
        self.by_actor[entry.text("actor")][verdict] += 1
        if (time := entry.time) and 1970 < time.year < 9999:
            time = time.astimezone(UTC)
            self.first, self.last = min(self.first or time, time), max(self.last or time, time)
            self.by_hour[int(time.timestamp()) // 3600][verdict] += 1
        if verdict == "denied":
            self.refusals[entry.text("details", "code")] += 1
        if verdict == "observed":
            self.observed.count(entry)
        if verdict != "allowed":
            return
        note_requests(self.waiting, entry)
        self.latest = entry
        _add(self.withheld, entry.get("details", "withheld_by_reason"))
        _add(self.scrubbed, entry.get("details", "scrubbed"))
        _add(self.totals, {"withheld": entry.get("details", "withheld")})
        if entry.text("details", "review_id"):
            self.totals["reviews"] += 1
            self.reviews.append(entry)
        if deleted := entry.items("details", "deleted"):
            self.totals["deletions"] += 1
            self.totals["deleted"] += len(deleted)
            self.deletions.append(entry)


def reported_entries(log: AuditLog, tenant: str | None) -> Iterator[Entry]:
    """Those that a `Summary` reads: the tenant's own, and anyone's that may settle an action."""
    outcomes = ("applied", "withdrawn", "cases", "approved", "completes")
    return entries(log, [tenant, *outcomes] if tenant else None)


def _add(counts: Counter[str], more: object) -> None:
    if not isinstance(more, dict):
        return
    for name, count in more.items():
        if isinstance(count, int) and count > 0:
            counts[name] += count


_ONE_TENANT = (
    "This covers the calls that were made for this tenant. Calls for all tenants are left out, "
    "since they may name another tenant's memories."
)


def render(
    summary: Summary,
    status: Verified | LogDamaged,
    now: datetime,
    workspace: Workspace | None = None,
) -> str:
    span = f"Events from {minute(summary.first)} to {minute(summary.last)} UTC. "
    reviews = [_review(entry) for entry in reversed(summary.reviews)]
    deletions = [_deletion(entry, summary) for entry in reversed(summary.deletions)]
    body = tag(
        "main",
        tag("h1", _TITLE if summary.tenant is None else f"{_TITLE} for {summary.tenant}"),
        tag("p.quiet", span if summary.first else "", f"Written {minute(now)} UTC."),
        "" if summary.tenant is None else tag("p.quiet", _ONE_TENANT),
        _status(status, summary),
        _figures(summary),
        _observed(summary.observed) if summary.observed.by_backend else "",
        section("Operations over time", _timeline(summary.by_hour)),
        tag(
            "div.row",
            section("Operations denied, by reason", bars(summary.refusals, "denied")),
            section("Memories withheld, by reason", bars(summary.withheld, "denied")),
            section("Values scrubbed, by kind", bars(summary.scrubbed, "allowed")),
        ),
        tag(
            "div.row",
            section("Operations", _verdict_table("Operation", summary.by_operation)),
            section("Actors", _verdict_table("Actor", summary.by_actor)),
        ),
        section("Policy in force", _policy(summary, workspace)),
        section("Waiting for a review", _waiting(summary, workspace)),
        section(
            "Reviews",
            table(("Time", "Reviewer", "Decision", "Action"), reviews, summary.totals["reviews"]),
        ),
        section(
            "Deletions",
            table(
                ("Time", "Actor", "Graph", "Memories", "Erased"),
                deletions,
                summary.totals["deletions"],
            ),
        ),
        tag("p.quiet", "Withheld memories and scrubbed values count once for each operation."),
        tag("p.quiet", "“phase-memory audit log” lists every event."),
    )
    return page(_TITLE, body)


def _status(status: Verified | LogDamaged, summary: Summary) -> Markup:
    if isinstance(status, LogDamaged):
        warning = "The figures below come from the damaged log. Do not rely on them."
        heading = tag("h2", "Verification failed")
        return tag("section.status.bad", heading, tag("p", status), tag("p", warning))
    if summary.tenant is not None:  # how many events the log has would tell of the others
        return _status_without_counts(status)
    oddities = [
        (summary.totals["unreadable"], "Lines that are not events"),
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


def _status_without_counts(status: Verified) -> Markup:
    remarks = [
        (status.strays, "The log has stray lines, which no writer vouches for. They are left out."),
        (status.unsealed, "Its latest events are not yet sealed, and so not verified."),
        (status.archived, "Its archived events were not read."),
        (status.trusted_own_key, "This trusted the folder's own key; --key takes another copy."),
    ]
    return tag(
        "section.status.good",
        tag("h2", "Verified: the log's sealed events are intact."),
        *(tag("p", remark) for applies, remark in remarks if applies),
        tag("p.quiet", "Key ", tag("code", status.key)),
    )


def _observed(observed: Observed) -> Markup:
    columns = ("calls", "withheld", "scrubbed", "held", "refused", "unknown")
    backends = sorted(observed.by_backend.items())[:MOST_ROWS]
    rows = [(name, *(totals[each] for each in columns)) for name, totals in backends]
    headings = ("Backend", "Calls", "Would withhold", "Would scrub", "Would hold", "Would refuse")
    charts = {
        "Memories it would withhold": observed.withheld,
        "Values it would scrub": observed.scrubbed,
        "Changes it would hold for review": observed.held,
        "Calls it would refuse": observed.refused,
    }
    figures = (tag("div", tag("h3", name), bars(n, "observed")) for name, n in charts.items())
    return tag(
        "section.status.warning",
        tag("h2", "Only observed: what enforcing would have changed"),
        tag("p", "These calls were not protected, and no other figure counts them as protected."),
        table((*headings, "Could not tell"), rows, len(observed.by_backend)),
        tag("div.row.apart", *figures),
    )


def _policy(summary: Summary, workspace: Workspace | None) -> Markup:
    if workspace:
        policy = workspace.policy
        source = "From the config as it is now. A call can tighten these keys, and sets the others."
    elif latest := summary.latest:
        context = latest.get("policy_decision", "context")
        policy = {"gateway": latest.text("policy_decision", "gateway")}
        policy |= context if isinstance(context, dict) else {}
        source = (
            f"With no config, this is the context of the last enforced call ({minute(latest.time)}"
            " UTC). The log cannot tell which part of it the config set, or which redactors ran."
        )
    else:
        return tag("p.quiet", "Unknown: there is no config, and the log has no enforced call.")
    rows = [(name.replace("_", " ").capitalize(), _setting(each)) for name, each in policy.items()]
    return tag("div.settings", tag("p.quiet", source), table((), rows))


def _setting(value: object) -> str:
    if isinstance(value, list | frozenset):
        return ", ".join(sorted(map(str, value))) or "none"
    return {"True": "yes", "False": "no", "None": "none"}.get(str(value), str(value))


def _waiting(summary: Summary, workspace: Workspace | None) -> Markup:
    waiting = workspace.waiting if workspace else None
    source = "From the store as it is now, oldest first."
    if waiting is None:
        waiting = [*summary.waiting.values()]
        source = (
            "From the log alone, oldest first. It cannot tell what a lifecycle plan has proposed, "
            "what was asked for in an archived part, or every withdrawal; “review list” can."
        )
    rows = [
        (
            each.since[:16].replace("T", " "),
            ", ".join(each.requesters) or "the lifecycle",
            each.graph,
            f"{each.kind} {_some(each.nodes)}",
            tag("code", short(each.id)),
            "approved, not applied" if each.has_approval else "pending",
        )
        for each in sorted(waiting, key=lambda each: each.since)[:_ROWS_KEPT]
    ]
    headings = ("Since", "Asked by", "Graph", "Change", "Action", "State")
    return tag("div", tag("p.quiet", source), table(headings, rows, len(waiting)))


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


def _review(entry: Entry) -> tuple[object, ...]:
    decision = "approved" if entry.get("details", "approved") is True else "rejected"
    decision += ", by a marker" if entry.get("details", "marker") else ""
    kinds = [each.get("kind") for each in entry.records("details", "actions")]
    action = tag(
        "span",
        f"{_some(kinds)} {_some(entry.items('details', 'nodes'))}",
        tag("code.quiet.below", entry.text("planned_action_id")),
    )
    return minute(entry.time), entry.text("details", "reviewer"), decision, action


def _deletion(entry: Entry, summary: Summary) -> tuple[object, ...]:
    erased = "yes" if entry.get("details", "erased") is True else "no"
    erased = "later" if entry.text("operation_id") in summary.erased_later else erased
    ids = _some(entry.items("details", "deleted"))
    return minute(entry.time), entry.text("actor"), entry.text("graph_id"), ids, erased


def _some(ids: list[object]) -> str:
    more = f" and {len(ids) - _IDS_SHOWN:,} more" if len(ids) > _IDS_SHOWN else ""
    return ", ".join(map(str, ids[:_IDS_SHOWN])) + more


def _timeline(by_hour: Mapping[int, Counter[str]]) -> Markup:
    if not by_hour:
        return NONE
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


def _verdict_table(heading: str, by_name: Mapping[str, Counter[str]]) -> Markup:
    busiest = sorted(by_name.items(), key=lambda item: -item[1].total())[:MOST_ROWS]
    rows = [(name, *(counts[verdict] for verdict in VERDICTS)) for name, counts in busiest]
    return table((heading, *map(str.title, VERDICTS)), rows, len(by_name))
