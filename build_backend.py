"""Builds with maturin or, given PHASE_MEMORY_PURE=1, with hatchling and no Rust at all."""

import os

os.environ.setdefault("MATURIN_NO_MISSING_BUILD_BACKEND_WARNING", "1")

if os.environ.get("PHASE_MEMORY_PURE") == "1":
    from hatchling.build import *  # noqa: F403
else:
    from maturin import *  # noqa: F403
