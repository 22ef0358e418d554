"""The guard that every wrapper puts around its memory system, and the tools for writing a wrapper.

All wrappers take these options:

- `policy_context` is a mapping, or a function that returns one on each call. The call fails if the
  function raises, or gives neither a tenant nor `all_tenants`.
- `actor` is the caller's name for the gateway and the log, or a function that returns it.
- `name` identifies the store in events, profiles and commands. If the config has `[backends.NAME]`,
  the wrapper takes its options from there, and refuses a keyword that disagrees.
- `mode` is `"enforce"` by default. With `"observe"`, the wrapper behaves like the bare system, and
  logs what enforcing would have done. It opens no review and applies no approved action.

Async methods run on worker threads, with the caller's context variables.
"""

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
