"""An OpenAI Agents session and a LangChain vector store, bare and with the config from `init`."""

import asyncio
from contextlib import chdir, closing
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from agents import Agent, Runner, SQLiteSession, set_tracing_disabled
from agents.testing import ScriptedModel, assistant_message
from langchain_core.embeddings import DeterministicFakeEmbedding
from langchain_core.vectorstores import InMemoryVectorStore

from harness import race
from phase_memory import Runtime
from phase_memory.config.workspace import create_workspace
from phase_memory.integrations.langchain import GovernedVectorStore
from phase_memory.integrations.openai_agents import GovernedSession
from phase_memory.pipeline.events import login_name

ANN = {"tenant": "ann"}
NOTES = [f"Note {n}: asked about the refund of an order, and likes green tea" for n in range(2000)]


def compare(title, work, bare, governed):
    seconds = race({"bare": partial(work, bare), "governed": partial(work, governed)}, rounds=15)
    plain, ours = seconds["bare"] * 1000, seconds["governed"] * 1000
    print(f"{title:<52}{plain:>9.2f} ms{ours:>9.2f} ms{ours / plain:>7.1f}x")


def sessions(runtime, run, size):
    messages = [{"role": "user", "content": note} for note in NOTES[:size]]

    def turn(session):
        agent = Agent(name="a", model=ScriptedModel([[assistant_message("ok")]]))
        run(Runner.run(agent, "Hello", session=session))

    bare, inner = (SQLiteSession(str(size), f"{name}.db") for name in ("bare", "inner"))
    with closing(bare), closing(inner):
        both = bare, GovernedSession(inner, runtime, ANN)
        for each in both:
            run(each.add_items(messages))
        compare(f"session of {size:,}: get all", lambda s: run(s.get_items()), *both)
        compare(f"session of {size:,}: get the last 20", lambda s: run(s.get_items(20)), *both)
        compare(f"session of {size:,}: add 2", lambda s: run(s.add_items(messages[:2])), *both)
        compare(f"session of {size:,}: a run with a scripted model", turn, *both)


def vector_stores(runtime):
    bare, inner = (InMemoryVectorStore(DeterministicFakeEmbedding(size=384)) for _ in range(2))
    both = bare, GovernedVectorStore(inner, runtime, ANN)
    ids = [*map(str, range(len(NOTES)))]
    for each in (bare, inner):
        each.add_texts(NOTES, [ANN] * len(NOTES), ids=ids)
    compare("2,000 documents: get 4", lambda s: s.get_by_ids(ids[:4]), *both)
    compare("2,000 documents: search", lambda s: s.similarity_search("tea"), *both)
    compare("2,000 documents: MMR", lambda s: s.max_marginal_relevance_search("tea"), *both)
    for each in (bare, inner):
        each.add_texts(NOTES, [{"tenant": f"other-{n % 50}"} for n in range(2000)], ids=ids)
        each.add_texts(NOTES[:40], [ANN] * 40, ids=ids[:40])
    compare("2,000 documents: search, 2% in scope", lambda s: s.similarity_search("tea"), *both)
    compare("add 1 document", lambda s: s.add_texts(NOTES[:1]), *both)
    compare("add 200 documents", lambda s: s.add_texts(NOTES[:200]), *both)


if __name__ == "__main__":
    set_tracing_disabled(True)
    with TemporaryDirectory() as folder, chdir(folder), asyncio.Runner() as loop:
        create_workspace(Path(), login_name())
        with Runtime.from_config("phase-memory.toml") as runtime:
            print(f"{'best of 15':<52}{'bare':>12}{'governed':>12}")
            for size in (50, 2000):
                sessions(runtime, loop.run, size)
            vector_stores(runtime)
