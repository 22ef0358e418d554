"""Diagnostics about an input that is odd, but did not stop the operation."""

from phase_memory.model.envelope import Diagnostic
from phase_memory.model.errors import InvalidInput

MOST = 1000
"""The most notices that one bulk job keeps."""


def repeated_name(place: str) -> Diagnostic:
    message = "an earlier entity has the same name; each is kept as a node of its own"
    return {"code": "repeated_name", "place": place, "message": message}


def dangling_edge(place: str) -> Diagnostic:
    message = "this edge has an end that is not in the graph; exports keep it"
    return {"code": "dangling_edge", "place": place, "message": message}


def mended_text(place: str) -> Diagnostic:
    message = "half of a surrogate pair, as of a cut emoji, was replaced by U+FFFD"
    return {"code": "mended_text", "place": place, "message": message}


def unread_section(key: str) -> Diagnostic:
    message = f"'{key}' stands beside the nodes and edges, and was not read"
    return {"code": "unread_section", "field": key, "message": message}


def skipped_line(error: InvalidInput) -> Diagnostic:
    message = f"skipped: {InvalidInput(error.problem, field=error.field)}"
    return {"code": "skipped_line", "place": error.place, "message": message}
