"""Undoing what a conversation or a source planted: a preview, and then the request."""

from starlette.responses import Response

from phase_memory.results import UndoAsked
from phase_memory.server.pages.visit import CurrentVisit, Visit, page_router

_MOST_ROWS = 200

router = page_router()


@router.get("/undo")
def preview(visit: CurrentVisit, source: str = "", run: str = "") -> Response:
    found = _ask(visit, source, run, dry_run=True) if source.strip() or run.strip() else None
    return visit.render("undo.html", source=source, run=run, found=found, most=_MOST_ROWS)


@router.post("/undo")
def request(visit: CurrentVisit, source: str = "", run: str = "") -> Response:
    visit.attempt(lambda: _ask(visit, source, run, dry_run=False))
    return preview(visit)


def _ask(visit: Visit, source: str, run: str, *, dry_run: bool) -> UndoAsked:
    return visit.runtime.undo(
        source=source.strip() or None, run=run.strip() or None, dry_run=dry_run, **visit.scope()
    ).data
