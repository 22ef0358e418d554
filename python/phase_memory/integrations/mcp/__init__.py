"""The MCP memory server's tools, on our store. It needs the extra `mcp`.

`server` speaks the protocol, `tools` puts each call to the runtime, and `catalog` says what each
tool does. `nodes` makes nodes of entities and relations, `graph` is the way back, and `pages` keeps
answers within a client's limit.
"""

from phase_memory.integrations.mcp.server import create_server
from phase_memory.integrations.mcp.tools import MemoryTools

__all__ = ["MemoryTools", "create_server"]
