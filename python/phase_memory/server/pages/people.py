"""One person: asking to erase them, what came of that, and a copy of what is held about them.

These look among all tenants, so they do not follow the tenant that the visitor has chosen.
"""

from typing import Annotated, Literal

from fastapi import Form
from pydantic import BaseModel
from starlette.responses import Response

from phase_memory.model.errors import InvalidInput
from phase_memory.model.review import ERASE_SUBJECT, short
from phase_memory.server.pages.rendering import download
from phase_memory.server.pages.visit import SOURCE, CurrentVisit, Visit, page_router
from phase_memory.subjects import page as export_page

_MOST_ROWS = 200

router = page_router()


class Person(BaseModel):
    do: Literal["erase", "export"] = "erase"
    person: str = ""
    mentions: str = ""
    """One on each line."""
    case: str = ""


@router.get("/erase")
def erasures(visit: CurrentVisit) -> Response:
    return _page(visit, Person())


@router.post("/erase")
def ask(visit: CurrentVisit, form: Annotated[Person, Form()]) -> Response:
    runtime, tenant, case = visit.runtime, form.person.strip(), form.case.strip() or None
    mentions = [line.strip() for line in form.mentions.splitlines() if line.strip()]
    if form.do == "export":
        found = runtime.export_subject(tenant, mentions=mentions, source_ref=SOURCE).data
        return download(export_page.render(found["records"]), "personal-data.html", "text/html")
    is_asked = visit.attempt(
        lambda: runtime.erase_subject(tenant, mentions=mentions, case=case, source_ref=SOURCE).data
    )
    return _page(visit, Person() if is_asked else form)


@router.get("/erasure/{id}")
def certificate(visit: CurrentVisit, id: str, save: bool = False) -> Response:
    found = visit.runtime.erasure_certificate(id, source_ref=SOURCE).data
    stated, signed = found["erasure"], found["certificate"]
    if not save:
        return visit.render("erasure.html", stated=stated, is_signed=signed is not None)
    if signed is None:
        raise InvalidInput("there is no certificate, since no audit log here has a signing key")
    return download(signed, f"erasure-{short(stated['action_id'])}.txt", "text/plain")


def _page(visit: Visit, typed: Person) -> Response:
    everyone = {"all_tenants": True}
    listed = visit.runtime.list_reviews(
        kind=ERASE_SUBJECT, settled=True, policy_context=everyone, source_ref=SOURCE
    ).data
    return visit.render("erase.html", typed=typed, listed=listed, most=_MOST_ROWS)
