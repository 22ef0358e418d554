import pytest

from wrapping import offline

# isort: split
from langgraph.store.memory import InMemoryStore

from example_backend import FolderBackend
from phase_memory import Runtime
from phase_memory.integrations.langgraph.backend import LangGraphBackend
from phase_memory.integrations.mem0.backend import Mem0Backend
from phase_memory.ports import Page, Ref
from phase_memory.testing import MemoryBackendContract


class TestTheExample(MemoryBackendContract):
    @pytest.fixture
    def backend(self, tmp_path):
        return FolderBackend(tmp_path)


class TestLangGraph(MemoryBackendContract):
    def ref(self, name, tenant):
        return Ref(name, tenant, ("memories", tenant))

    @pytest.fixture
    def backend(self):
        return LangGraphBackend(InMemoryStore(), "langgraph", 1, [])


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


def test_a_listing_that_ends_early_fails_the_contract(tmp_path):
    class Capped(FolderBackend):
        def list_items(self, query, cursor):
            return Page(super().list_items(query, cursor).items[:100])

    with pytest.raises(AssertionError):
        MemoryBackendContract().test_a_listing_goes_to_its_end(Capped(tmp_path))
