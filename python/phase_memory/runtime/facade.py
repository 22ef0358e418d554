"""`Runtime`: the operations as methods, gathered from one module for each subject."""

from phase_memory.runtime.changes import Changes
from phase_memory.runtime.graphs import Graphs
from phase_memory.runtime.reviews import Reviews
from phase_memory.runtime.trials import Trials
from phase_memory.runtime.wrapping import Wrapping


class Runtime(Graphs, Changes, Reviews, Trials, Wrapping):
    """The checkpoint between an agent and its memory. Safe to share among threads and forks.

    With no arguments it allows every operation, scrubs with `patterns`, keeps its events and
    graphs in memory, accepts approval markers and uses a public key for digests: that is for
    tests and local work. `policy`, `fields`, `review` and `writes` are as the config's tables of
    those names, and `store=False` leaves it without a store.
    """
