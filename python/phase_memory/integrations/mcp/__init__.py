"""The MCP memory server, on a stored graph. It needs the extra `mcp`.

Each entity, observation and relation is one node:

- An entity's `kind` is its type, and its `text` and `name` are its name.
- An `observation` derives from its entity. Its text is the entity's name, then `- ` and the
  observation on the next line.
- A `relation` derives from both ends. Its text reads `Ada knows Bob`, with the parts in `relation`.
- An `open end` stands for a name that only a relation has. The entity takes its id when it is
  created.

The graph's other nodes reach the model only through `recall`. Entities from `phase-memory import`
are served too, but their observations and relations are deleted only with the entity.
"""

from phase_memory.integrations.mcp.server import create_server
from phase_memory.integrations.mcp.tools import MemoryTools

__all__ = ["MemoryTools", "create_server"]
