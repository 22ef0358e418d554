"""The readable definition of every kernel. `phase_memory._native` does the same, faster."""

from phase_memory._kernels.pure.canonical import action_id, action_ids, canonical_json
from phase_memory._kernels.pure.columns import Names, between, look_up, rank, tally
from phase_memory._kernels.pure.digests import extend_tree, keyed_digests
from phase_memory._kernels.pure.directory import Directory
from phase_memory._kernels.pure.events import Needles, group_lines
from phase_memory._kernels.pure.fast_path import Chunk, FastPath
from phase_memory._kernels.pure.postings import Postings
from phase_memory._kernels.pure.scan import Scanner
from phase_memory._kernels.pure.survey import Repeats, fingerprints, survey
from phase_memory._kernels.pure.texts import leaves, rebuild, weigh

__all__ = [
    "Chunk",
    "Directory",
    "FastPath",
    "Names",
    "Needles",
    "Postings",
    "Repeats",
    "Scanner",
    "action_id",
    "action_ids",
    "between",
    "canonical_json",
    "extend_tree",
    "fingerprints",
    "group_lines",
    "keyed_digests",
    "leaves",
    "look_up",
    "rank",
    "rebuild",
    "survey",
    "tally",
    "weigh",
]
