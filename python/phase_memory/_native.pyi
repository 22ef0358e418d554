# The extension has the names and signatures of its pure twin; `make lint` checks that.
from phase_memory._kernels.pure import *  # noqa: F403
from phase_memory._kernels.pure import __all__ as __all__
