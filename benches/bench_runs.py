"""What an agent's run adds to a governed write or search, with the config that `init` writes.

Each call is timed inside and outside a run, in turns, and the run is opened anew for each call.
"""

from contextlib import chdir
from itertools import count
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter

from langgraph.store.sqlite import SqliteStore

from harness import met
from phase_memory import Runtime
from phase_memory.config.workspace import create_workspace
from phase_memory.integrations.langgraph import GovernedStore
from phase_memory.pipeline.events import login_name

ROUNDS, TARGET = 600, 0.10
TEXT = "Asked about the refund of an order, and likes green tea"
serial = count()


def note(n, every):
    """One in `every` holds an address, which a run gives a placeholder of its own."""
    return f"{TEXT}. Mail user{n}@gmail.com" if n % every == 0 else f"{TEXT}, note {n}"


def compare(runtime, title, call):
    def in_a_run():
        with runtime.agent_run("thread-1"):
            call()

    times = {call: [], in_a_run: []}
    for turn in range(ROUNDS):
        for work in [*times][:: 1 if turn % 2 else -1]:
            start = perf_counter()
            work()
            times[work].append(perf_counter() - start)
    outside, inside = (median(each) * 1e6 for each in times.values())
    added = inside / outside - 1
    verdict = met(added <= TARGET)
    print(f"{title:<44}{outside:>8,.0f} us{inside:>8,.0f} us{added:>+8.1%}  {verdict}")


def main(runtime, inner):
    store = GovernedStore(inner, runtime, {"tenant": "acme"}, tenant_position=1)
    acme = runtime.bind(tenant="acme")
    print(f"{f'median of {ROUNDS}':<44}{'no run':>11}{'in a run':>11}  (target +{TARGET:.0%})")
    for every in (10, 1):
        space, graph = ("memories", "acme", str(every)), f"graph-{every}"
        for n in range(50):
            store.put(space, str(n), {"text": note(n, every)})
        acme.import_graph([{"id": str(n), "text": note(n, every)} for n in range(50)], graph)
        found = f"of 10, {10 // every} with an address"
        compare(runtime, f"LangGraph search {found}", lambda s=space: store.search(s))
        compare(
            runtime, f"stored recall {found}", lambda g=graph: acme.plan_activation(g, max_items=10)
        )
    space = ("memories", "acme", "written")
    writes = {
        "LangGraph put": lambda n: store.put(space, str(n), {"text": f"{TEXT} {n}"}),
        "LangGraph overwrite": lambda n: store.put(space, "same", {"text": f"{TEXT} {n}"}),
        "stored import of one": lambda n: acme.import_graph([{"id": n, "text": TEXT}], "written"),
    }
    for title, write in writes.items():
        compare(runtime, title, lambda write=write: write(next(serial)))


if __name__ == "__main__":
    with TemporaryDirectory() as folder, chdir(folder):
        create_workspace(Path(), login_name())
        runtime = Runtime.from_config("phase-memory.toml")
        with runtime, SqliteStore.from_conn_string("langgraph.db") as inner:
            main(runtime, inner)
