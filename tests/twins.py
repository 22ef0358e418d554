"""Running one piece of work on both twins."""

from phase_memory import PhaseMemoryError, _kernels


def outcome(backend, work):
    """What `work()` returns on one twin, or the type and message of what it raises."""
    with _kernels.using(backend):
        try:
            return work()
        except PhaseMemoryError as error:
            return type(error), str(error)


def assert_twins_agree(work):
    expected = outcome("python", work)
    assert outcome("rust", work) == expected
    return expected
