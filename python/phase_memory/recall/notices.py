"""Diagnostics about an input that is odd, but did not stop the operation."""

from phase_memory.model.envelope import Diagnostic
from phase_memory.model.errors import InvalidInput

MOST = 1000
"""Of one bulk job."""


def repeated_name(place: str) -> Diagnostic:
    message = "an earlier entity has the same name; each is kept as a node of its own"
    return {"code": "repeated_name", "place": place, "message": message}


def dangling_edge(place: str) -> Diagnostic:
    message = "this edge has an end that is not in the graph; exports keep it"
    return {"code": "dangling_edge", "place": place, "message": message}


def skipped_line(error: InvalidInput) -> Diagnostic:
    message = f"skipped: {InvalidInput(error.problem, field=error.field)}"
    return {"code": "skipped_line", "place": error.place, "message": message}
