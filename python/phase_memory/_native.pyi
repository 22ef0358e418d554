# The extension has the names and signatures of its pure twin; tests/test_twins.py checks that.
from phase_memory._kernels.pure import *  # noqa: F403
