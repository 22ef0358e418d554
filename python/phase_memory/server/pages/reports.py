"""The scan and the audit report, within our pages or as files to keep."""

from datetime import UTC, datetime

from starlette.responses import Response

from phase_memory.scan import page as scan_page
from phase_memory.scan.wording import next_steps
from phase_memory.server.pages.rendering import download, embedded
from phase_memory.server.pages.visit import CurrentVisit, page_router

router = page_router()


@router.get("/scan")
def scan(visit: CurrentVisit, graph: str = "", save: bool = False) -> Response:
    report = None
    if graph:
        found = visit.runtime.scan(graph, policy_context=visit.scope()["policy_context"]).data
        steps = next_steps(found, is_file=False, has_config=True)
        report = scan_page.render(found, steps, datetime.now(UTC))
        if save:
            return download(report, "scan.html", "text/html")
    graphs = visit.runtime.list_graphs(**visit.scope()).data["graphs"]
    return visit.render("scan.html", graphs=graphs, graph=graph, report=report and embedded(report))


@router.get("/audit")
def audit(visit: CurrentVisit, save: bool = False) -> Response:
    report = visit.runtime.audit_report(**visit.scope()).data["html"]
    if save:
        return download(report, "audit-report.html", "text/html")
    return visit.render("audit.html", report=embedded(report))
