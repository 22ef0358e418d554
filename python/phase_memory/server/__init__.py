"""The HTTP service, a thin layer over `Runtime`. It needs the extra `server`.

A request passes the `gate`, gets its `Caller` from `credentials`, and becomes an ordinary operation
of that caller's bound runtime. `app` puts the routes together, and `serving` runs them.
"""

from phase_memory.server.app import create_app
from phase_memory.server.settings import Settings, read_settings

__all__ = ["Settings", "create_app", "read_settings"]
