"""The one guard around every `MemoryBackend`, and what a wrapper of another system may use."""

from phase_memory.formats.layout import RESTRICTIONS, is_derived_key
from phase_memory.formats.plain import as_plain
from phase_memory.guard.guard import Actor, Context, Guard
from phase_memory.guard.items import tenant_in_namespace
from phase_memory.guard.notices import collect_notices, for_model
from phase_memory.guard.observing import Observation, Observer
from phase_memory.pipeline.threads import awaitable, run_in_thread
from phase_memory.policy.write import HiddenValues

__all__ = [
    "RESTRICTIONS",
    "Actor",
    "Context",
    "Guard",
    "HiddenValues",
    "Observation",
    "Observer",
    "as_plain",
    "awaitable",
    "collect_notices",
    "for_model",
    "is_derived_key",
    "run_in_thread",
    "tenant_in_namespace",
]
