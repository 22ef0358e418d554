"""Operations on a backend within runs, checked by the model that the suite's state machine has."""

from inspect import signature

from agent_runs import ZONES, InBackend
from phase_memory import _kernels
from runs.test_state_machine import FORGERIES, SOURCES, Runs

STEPS = (
    *(Runs.mark, Runs.recall, Runs.write, Runs.add, Runs.pass_on, Runs.edit, Runs.summarize),
    *(Runs.restore, Runs.label, Runs.repeat, Runs.erase, Runs.review, Runs.undo),
)
RUNS = ("first", "second", "third")
CHOICES = {
    **dict.fromkeys(["graph", "read", "written"], (InBackend.graph,)),
    "run": RUNS,
    "writer": (None, *RUNS),
    "source": SOURCES,
    "context": (None, ZONES),
    "key": "abc",
    "fields": FORGERIES,
    "n": range(12),
    "how": ("edit", "put", "free"),
    "revision": (1, 2, 3),
    "approved": (True, False),
}
MOST_STEPS = 24


def arguments(step):
    return [*signature(step).parameters][1:]


def runs(data):
    """The first byte picks the twin and the mode. A step is a byte, and one for each argument."""
    stream = iter(data)

    def pick(choices):
        return choices[next(stream, 0) % len(choices)]

    twin, mode = pick([(twin, mode) for twin in ("rust", "python") for mode in ("review", "zone")])
    with _kernels.using(twin):
        model = Runs(mode)
        for _, byte in zip(range(MOST_STEPS), stream, strict=False):
            step = STEPS[byte % len(STEPS)]
            step(model, **{name: pick(CHOICES[name]) for name in arguments(step)})
            model.nothing_unapproved_is_recalled()
            model.a_run_knows_what_it_has_read()
        model.teardown()


def spell(step, **picks):
    """Each argument is given by its place among its choices, and is the first by default."""
    return bytes([STEPS.index(step), *(picks.get(name, 0) for name in arguments(step))])


PLANTED = spell(Runs.write) + spell(Runs.mark) + spell(Runs.write, writer=1)
APPROVED = PLANTED + spell(Runs.review)
STORIES = [
    PLANTED + spell(Runs.write, writer=1, key=1) + spell(Runs.pass_on, run=1, context=1),
    APPROVED + spell(Runs.pass_on, run=1) + spell(Runs.edit) + spell(Runs.summarize),
    APPROVED + spell(Runs.label) + spell(Runs.undo, approved=1) + spell(Runs.restore),
    APPROVED + spell(Runs.mark, run=1, source=1) + spell(Runs.write, writer=2) + spell(Runs.review),
    spell(Runs.add) + spell(Runs.erase) + spell(Runs.review) + spell(Runs.repeat),
]
TARGETS = {"runs": (runs, [bytes([start]) + story for start in (0, 3) for story in STORIES])}
