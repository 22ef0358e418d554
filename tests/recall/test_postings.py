"""The twins of the search index."""

from array import array

from hypothesis import given
from hypothesis import strategies as st

from phase_memory import _kernels

texts = st.text("ab1 _é猫咪\0", max_size=12)
terms = st.lists(st.lists(st.text("ab1é猫咪", min_size=1, max_size=2), max_size=3), max_size=3)
steps = st.lists(st.tuples(st.integers(0, 5), st.none() | texts), max_size=12)
column = st.lists(st.integers(0, 1), max_size=7)


@given(steps, st.tuples(terms, terms), column, st.integers(0, 7), st.text("aé猫", max_size=2))
def test_twins_rank_alike(steps, terms, hidden, count, initials):
    def outcome(twin):
        postings = _kernels.load(twin).Postings([("\u3400", "\u9fff")], 1.2, 0.75, initials)
        for at, text in steps:
            postings.forget([at]) if text is None else postings.add([at], [text])
        flags, scores = array("i", hidden), array("d", [at % 2 for at in range(len(hidden))])
        best = postings.best(terms, flags, scores, count)
        return best, postings.missing(flags), postings.words("a")

    assert outcome("rust") == outcome("python")
