import pytest

from agent_runs import LAX, InBackend, InGraph
from phase_memory import Runtime


@pytest.fixture(params=[InBackend, InGraph])
def make(request):
    def make(**options):
        runtime = Runtime(**{"policy": {"denied_labels": ["hidden"]}, **options})
        runtime.import_profile(LAX, approval_marker="for the test")
        return request.param(runtime)

    return make
