"""Third-party texts, which are no part of a clone. benches/DATA.md says where to get them."""

from functools import cache
from pathlib import Path

DATA = Path(__file__).parents[2] / "shared" / "data"
MEMORIES = (
    "memory/bfcl-memory.jsonl",
    "memory/mcp-graph-dmetrics.jsonl",
    "memory/mcp-graph-vi.jsonl",
    "memory/memorybank-en.json",
    "memory/memorybank-zh.json",
    "memory/tau-airline.jsonl",
)


@cache
def has_data(*names: str, otherwise: str) -> bool:
    """Whether all these files are there. If not, this prints, once, what happens `otherwise`."""
    missing = [name for name in names if not (DATA / name).is_file()]
    if missing:
        print(f"\n{otherwise}: ../shared/data lacks {', '.join(missing)}; see benches/DATA.md")
    return not missing
