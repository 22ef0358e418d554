import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
RUNNABLE = [
    "docs/audit.md",
    "README.md",
    "docs/recall.md",
    "docs/policy.md",
    "docs/scaling.md",
    "docs/lifecycle.md",
    "docs/stores.md",
    "docs/integrations.md",
    "docs/mcp.md",
    "docs/digests.md",
    "docs/scrubbing.md",
    "docs/tokens.md",
]


@pytest.mark.parametrize("page", RUNNABLE)
def test_the_examples_run(page):
    examples = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    assert examples
    exec("\n".join(examples), {})


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *ROOT.glob("docs/*.md")], ids=lambda p: p.name
)
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\(([\w./-]+)(?:#[\w-]+)?\)", page.read_text()):
        assert (page.parent / target).exists(), target
