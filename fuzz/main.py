"""Runs one target under atheris. The arguments are its name, its corpus and libFuzzer's options."""

import sys
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["phase_memory"]):
    from targets import TARGETS

    name, corpus = sys.argv.pop(1), Path(sys.argv[1])
    check, seeds = TARGETS[name]
    for number, seed in enumerate(seeds):
        (corpus / f"seed-{number}").write_bytes(seed)
        check(seed)  # which also loads what is imported lazily

atheris.Setup(sys.argv, check)
atheris.Fuzz()
