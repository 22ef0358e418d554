"""The pages for people. They have no script, load nothing from elsewhere, and hold no state.

Each request is a `Visit`, and calls only the public operations of its caller's bound runtime.
"""

from fastapi import APIRouter

from phase_memory.server.pages import inbox, memories, people, rendering, reports, undo

router = APIRouter(include_in_schema=False)
for _each in (inbox, memories, undo, people, reports, rendering):
    router.include_router(_each.router)

__all__ = ["router"]
