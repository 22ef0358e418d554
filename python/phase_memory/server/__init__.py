"""The HTTP service, as an ASGI application. It needs the extra `server`.

To run it under your own ASGI server, call `create_app(runtime, read_settings(config))`. If you use
`[server.proxy]`, turn off that server's handling of `X-Forwarded-For`.
"""

from phase_memory.server.app import create_app
from phase_memory.server.settings import Settings, read_settings

__all__ = ["Settings", "create_app", "read_settings"]
