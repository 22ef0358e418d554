"""The fuzzers run only on request, so the suite checks each target on its seeds."""

from importlib import import_module
from pathlib import Path


def test_every_fuzz_target_holds_for_its_seeds(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "fuzz")
    for check, seeds in import_module("targets").TARGETS.values():
        assert seeds
        for seed in seeds:
            check(seed)
