"""The MCP memory server's tools, on our store. It needs the extra `mcp`.

`shapes` are the tools' arguments and results; `nodes` and `graph` translate them to nodes and back;
`tools` puts each call to the runtime; `server` speaks the protocol.
"""

from phase_memory.integrations.mcp.server import create_server
from phase_memory.integrations.mcp.tools import MemoryTools

__all__ = ["MemoryTools", "create_server"]
