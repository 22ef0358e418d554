"""A LangChain retriever over a governed vector store. It runs offline."""

from langchain_core.documents import Document
from langchain_core.embeddings import DeterministicFakeEmbedding
from langchain_core.vectorstores import InMemoryVectorStore

from phase_memory import Runtime
from phase_memory.integrations.langchain import GovernedVectorStore

stored = InMemoryVectorStore(DeterministicFakeEmbedding(size=8))
stored.add_documents(
    [
        Document("Refunds take five days"),
        Document("Send invoices to ann@example.com", metadata={"customer": "acme"}),
        Document("Is about to be sold", metadata={"customer": "acme", "labels": ["restricted"]}),
        Document("Pays late", metadata={"customer": "globex"}),
    ]
)

runtime = Runtime(policy={"denied_labels": ["restricted"]})
store = GovernedVectorStore(stored, runtime, {"tenant": "acme"}, tenant_key="customer")
found = store.as_retriever().invoke("What do we know of this customer?")
print(*(document.page_content for document in found), sep="\n")
