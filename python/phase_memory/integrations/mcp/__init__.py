"""The MCP memory server's tools, on our store. It needs the extra `mcp`.

`server` speaks the protocol, and `tools` puts each call to the runtime. `catalog` lists the tools,
with their arguments in `shapes` and their work in `answers` and `edits`. `pages` keeps answers
within a client's limit. `nodes` makes nodes of entities and relations, `additions` readies them for
the store, and `graph` is the way back.
"""

from phase_memory.integrations.mcp.server import create_server
from phase_memory.integrations.mcp.tools import MemoryTools

__all__ = ["MemoryTools", "create_server"]
