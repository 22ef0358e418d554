"""Diagnostics about an input that is odd, but from which nothing was lost."""

from phase_memory.model.envelope import Diagnostic


def repeated_name(place: str) -> Diagnostic:
    message = "an earlier entity has the same name; each is kept as a node of its own"
    return {"code": "repeated_name", "place": place, "message": message}


def dangling_edge(place: str) -> Diagnostic:
    message = "this edge has an end that is not in the graph; exports keep it"
    return {"code": "dangling_edge", "place": place, "message": message}
