import pytest
from langgraph.store.memory import InMemoryStore

from example_backend import FolderBackend
from phase_memory.integrations.langgraph.backend import LangGraphBackend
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


def test_a_listing_that_ends_early_fails_the_contract(tmp_path):
    class Capped(FolderBackend):
        def list_items(self, query, cursor):
            return Page(super().list_items(query, cursor).items[:100])

    with pytest.raises(AssertionError):
        MemoryBackendContract().test_a_listing_goes_to_its_end(Capped(tmp_path))
