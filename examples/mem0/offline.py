"""mem0 with a fake model, a fake embedder and local Qdrant. Import this before mem0."""

import os
import tempfile
import zlib

_HOME = tempfile.TemporaryDirectory(prefix="mem0-")
os.environ.update(
    MEM0_TELEMETRY="False",
    MEM0_DIR=_HOME.name,
    LANGSMITH_TRACING="false",
    LANGCHAIN_TRACING_V2="false",
)

from langchain_core.embeddings import Embeddings  # noqa: E402 - these read the environment
from langchain_core.language_models import SimpleChatModel  # noqa: E402
from mem0 import Memory  # noqa: E402
from mem0.utils import spacy_models  # noqa: E402

# Where spaCy is installed, mem0 would download a model for it.
spacy_models._load_failed_full = spacy_models._load_failed_lemma = True


class Model(SimpleChatModel):
    """Always gives `answer`, and keeps what it was sent."""

    answer: str = '{"memory": []}'
    prompts: list[str] = []  # noqa: RUF012 - pydantic copies it

    @property
    def _llm_type(self):
        return "fake"

    def _call(self, messages, *_, **__):
        self.prompts.append("\n".join(message.content for message in messages))
        return self.answer


class Words(Embeddings):
    """Texts are closer if they share words. All are close enough for a search to return them."""

    size = 384

    def embed_query(self, text):
        vector = [0.1] * self.size
        for word in text.lower().split():
            vector[zlib.crc32(word.encode()) % self.size] += 1
        return vector

    def embed_documents(self, texts):
        return list(map(self.embed_query, texts))


def open_memory(folder, model=None, kind=Memory, store=None):
    """`store` is mem0's config of another vector store."""
    store = store or {"provider": "qdrant", "config": {"path": f"{folder}/qdrant"}}
    sized = store["config"] | {"embedding_model_dims": Words.size}
    return kind.from_config(
        {
            "llm": {"provider": "langchain", "config": {"model": model or Model()}},
            "embedder": {"provider": "langchain", "config": {"model": Words()}},
            "vector_store": store | {"config": sized},
            "history_db_path": f"{folder}/history.db",
        }
    )


def close(memory):
    """mem0's own `close` leaves its vector stores open."""
    for store in (memory.vector_store, memory._entity_store):
        if connection := getattr(store, "client", getattr(store, "connection_pool", None)):
            connection.close()
    memory.close()
