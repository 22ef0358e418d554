"""Templates, the style sheet, and the headers that keep a page's text from being anything else."""

import re
from functools import cache
from importlib.resources import files
from typing import Any

from fastapi import APIRouter
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from starlette.responses import HTMLResponse, Response

from phase_memory.model.invisible import INVISIBLE
from phase_memory.model.review import age, short
from phase_memory.scan import page as scan_page
from phase_memory.scan.wording import counted
from phase_memory.server.pages import wording

HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; img-src 'self'; form-action 'self'; "
        "base-uri 'none'; frame-ancestors 'none'"
    ),
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
}

_INVISIBLE = "".join(f"{chr(first)}-{chr(last)}" for first, last in INVISIBLE)
_UNSEEN = re.compile(
    # One joiner after a character outside ASCII is ordinary, in emoji and in several scripts.
    f"(?P<plain>\r\n|[^\0-\x9f\ud800-\udfff\u2028\u2029{_INVISIBLE}]\ufe0f?[\u200c\u200d]?)"
    f"|[\0-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\u2028\u2029{_INVISIBLE}]"
)
# Text in a report is escaped, quotes included, so only the report's own markup can match.
_SIZE = re.compile(r' style="(width|height):([\d.]+)%"')

router = APIRouter()


def _spelled_out(value: Any) -> Any:
    """A model reads the characters that a browser hides, so a reviewer must see them too."""
    if type(value) is not str:
        return value
    return _UNSEEN.sub(lambda found: found["plain"] or f"⟨U+{ord(found[0]):04X}⟩", value)


_TEMPLATES = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    finalize=_spelled_out,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_TEMPLATES.filters.update(age=age, short=short, counted=counted, minute=wording.minute)
_TEMPLATES.globals["wording"] = wording


def render(template: str, status: int = 200, **values: Any) -> HTMLResponse:
    return HTMLResponse(_TEMPLATES.get_template(template).render(values), status, HEADERS)


def embedded(report: str) -> Markup:
    """The body of a self-contained report, without the inline styles that our policy forbids."""
    body = report.partition("<main>")[2].rpartition("</main>")[0]
    return Markup(_SIZE.sub(lambda size: f' data-{size[1]}="{float(size[2]):.0f}"', body))


def download(content: str | bytes, name: str, media_type: str) -> Response:
    attachment = {"Content-Disposition": f'attachment; filename="{name}"'}
    return Response(content, headers=HEADERS | attachment, media_type=media_type)


@router.get("/static/pages.css")
async def style_sheet() -> Response:
    return Response(_style(), headers={"Cache-Control": "max-age=300"}, media_type="text/css")


@router.get("/static/icon.svg")
async def icon() -> Response:
    drawing = (files(__package__) / "icon.svg").read_bytes()
    return Response(drawing, headers={"Cache-Control": "max-age=300"}, media_type="image/svg+xml")


@cache
def _style() -> str:
    reports = (files("phase_memory.formats") / "page.css").read_text("utf-8") + scan_page.STYLE
    sizes = (f'[data-{s}="{n}"] {{ {s}: {n}%; }}' for s in ("width", "height") for n in range(101))
    own = (files(__package__) / "pages.css").read_text("utf-8")
    return "\n".join([".report {", reports, *sizes, "}", own])
