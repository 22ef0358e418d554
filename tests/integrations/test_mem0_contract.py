import pytest

from wrapping import offline

# isort: split
from phase_memory import Runtime
from phase_memory.integrations.mem0.backend import Mem0Backend
from phase_memory.testing import MemoryBackendContract


class TestMem0(MemoryBackendContract):
    text_key = "data"
    test_threads_lose_no_write = None  # local Qdrant is not safe across threads

    @pytest.fixture
    def backend(self, tmp_path):
        inner = offline.open_memory(tmp_path)
        backend = Mem0Backend(inner, "mem0")
        backend.restrictions = Runtime().govern(backend).restrictions
        yield backend
        offline.close(inner)
