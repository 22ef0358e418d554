"""The inbox: what waits, and verdicts on it.

A form names an action by its whole id, which is a digest of its content and of all that it
replaces. So a verdict fits what was on the screen, or nothing.
"""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, NamedTuple

from fastapi import Form, Query
from pydantic import BaseModel, Field
from starlette.responses import Response

from phase_memory.changes.proposals import CROSS_STORE
from phase_memory.model.errors import PhaseMemoryError
from phase_memory.server.pages import wording
from phase_memory.server.pages.diffs import Diff, diff
from phase_memory.server.pages.visit import CurrentVisit, Notice, Visit, page_router

PAGE = 25
_MOST_COUNTED = 200
_MOST_DIFFS, _MOST_CHARACTERS = 4, 1500

router = page_router()


class Filters(BaseModel):
    kind: str = ""
    reason: str = ""
    requester: str = ""
    graph: str = ""
    after: str = ""
    select: str = ""


class Verdict(BaseModel):
    verdict: Literal["approve", "reject"]
    comment: Annotated[str, Field(max_length=2000)] = ""
    seen: Annotated[
        list[Annotated[str, Field(pattern="^[a-z]+ action:[0-9a-f]{64}$")]], Field(max_length=PAGE)
    ] = []
    """The status that each action had on the screen, and its id."""


class Item(NamedTuple):
    action: Mapping[str, Any]
    case: Mapping[str, Any]
    names: list[str]
    diffs: list[Diff]

    @classmethod
    def of(
        cls, action: Mapping[str, Any], case: Mapping[str, Any], names: Mapping[str, str]
    ) -> "Item":
        diffs = [*map(diff, case["changes"])]
        person = names.get(action["parameters"].get("subject"))
        named = [person] if person else [names.get(id, id) for id in action["nodes"]]
        return cls(action, case, named, diffs)

    @property
    def seen(self) -> str:
        return f"{self.case['status']} {self.action['id']}"

    @property
    def is_short(self) -> bool:
        """A longer one is not shown in the list, and so cannot be decided from there."""
        if self.action["kind"] in CROSS_STORE:  # a listing does not ask the other stores
            return False
        size = sum(each.size for each in self.diffs)
        return len(self.diffs) <= _MOST_DIFFS and size <= _MOST_CHARACTERS


@router.get("/")
def inbox(visit: CurrentVisit, filters: Annotated[Filters, Query()]) -> Response:
    listed = visit.runtime.list_reviews(
        filters.graph.strip() or None,
        kind=filters.kind or None,
        reason=filters.reason or None,
        requester=filters.requester.strip() or None,
        after=filters.after or None,
        limit=PAGE,
        changes=True,
        **visit.scope(),
    ).data
    count = visit.runtime.count_reviews(at_most=_MOST_COUNTED + 1, **visit.scope()).data
    return visit.render(
        "inbox.html",
        items=[Item.of(a, listed["cases"][a["id"]], listed["names"]) for a in listed["actions"]],
        listed=listed,
        count=count,
        most=_MOST_COUNTED,
        filters=filters,
    )


@router.get("/review/{id}")
def review(visit: CurrentVisit, id: str) -> Response:
    shown = visit.runtime.show_review(id, **visit.scope()).data
    return visit.render("review.html", item=Item.of(shown["action"], shown, shown["names"]))


@router.post("/")
def decide(
    visit: CurrentVisit, filters: Annotated[Filters, Query()], form: Annotated[Verdict, Form()]
) -> Response:
    if not form.seen:
        visit.notices.append(Notice("warn", "Nothing was selected, so nothing was done."))
    elif form.verdict == "reject" and not form.comment.strip():
        visit.notices.append(Notice("warn", "A rejection needs a reason, so nothing was done."))
    else:
        visit.notices += (_decide(visit, form, *each.split()) for each in dict.fromkeys(form.seen))
    return inbox(visit, filters.model_copy(update={"select": ""}))


def _decide(visit: Visit, form: Verdict, seen_status: str, id: str) -> Notice:
    """One failure does not stop the others."""
    runtime, scope, link = visit.runtime, visit.scope(), visit.url(f"/review/{id}")
    what, so_far = "A request", "Not decided:"
    try:
        shown = runtime.show_review(id, **scope).data
        names = [shown["names"].get(each, each) for each in shown["action"]["nodes"][:1]]
        what = "".join([wording.title(shown["action"]), *(f" ({name})" for name in names)])
        # Or an approval would lift a rejection that its reviewer never saw.
        if (status := shown["status"]) != seen_status:
            now = (
                f"It has changed since you saw it, and is now: {wording.STATUSES[status].lower()}."
            )
            return Notice("warn", so_far, f"{what}. {now}", link)
        if form.verdict == "reject":
            runtime.record_review(id, approved=False, reason=form.comment, **scope)
            return Notice("good", "Rejected:", f"{what}.", link)
        if status != "approved":
            runtime.record_review(id, approved=True, reason=form.comment, **scope)
        so_far = "Approved, but not applied:"
        applied = runtime.apply_lifecycle([id], **scope).data
        if "erasure" in applied:
            return Notice.of_erasure(applied["erasure"])
        said = [f"{what}.", *dict.fromkeys(map(wording.receipt, applied["receipts"]))]
        if left := applied.get("left"):
            said.append(f"More such memories were found ({len(left):,}), so ask for it again.")
        gaps = applied.get("unsearched", ())
        said += (f"The search afterwards was not complete: {gap}." for gap in gaps)
        if left or gaps:
            return Notice("warn", "Applied in part:", " ".join(said), link)
        return Notice("good", "Applied:", " ".join(said), link)
    except PhaseMemoryError as error:
        return Notice("bad", so_far, f"{what}. {wording.failure(error)}", link)
