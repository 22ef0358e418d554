import re
from pathlib import Path

import pytest

from phase_memory import Runtime

ROOT = Path(__file__).parents[1]
RUNNABLE = [
    "docs/audit.md",
    "README.md",
    "docs/recall.md",
    "docs/scan.md",
    "docs/policy.md",
    "docs/classifiers.md",
    "docs/scaling.md",
    "docs/lifecycle.md",
    "docs/importing.md",
    "docs/poisoning.md",
    "docs/stores.md",
    "docs/backends.md",
    "docs/mcp.md",
    "docs/digests.md",
    "docs/scrubbing.md",
    "docs/tokens.md",
    "docs/rollout.md",
]
WRAPPERS = ("integrations", "langgraph", "mem0", "markdown", "openai-agents", "vector-stores")
RUNNABLE += [
    f"docs/{page.name}"
    for page in sorted(ROOT.glob("docs/*.md"))
    if page.stem in WRAPPERS and "```python" in page.read_text()
]


@pytest.mark.parametrize("page", RUNNABLE)
def test_the_examples_run(page):
    examples = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    assert examples
    exec("\n".join(examples), {})


@pytest.mark.parametrize(
    ("page", "record", "shown"),
    [
        ("scrubbing", {"text": "Blue Falcon at 10.1.2.3"}, r"\[REDACTED:project:\w+] at 10.1.2.3"),
        ("nodes", {"payload": {"body": "Likes tea"}}, "Likes tea"),
    ],
)
def test_the_config_tables_work(tmp_path, page, record, shown):
    table = (ROOT / f"docs/{page}.md").read_text().split("```toml\n")[1].split("```")[0]
    config = tmp_path / "phase-memory.toml"
    config.write_text('gateway.use = "allow-all"\nsinks = [{ use = "memory" }]\n' + table)
    with Runtime.from_config(config) as runtime:
        assert re.fullmatch(shown, runtime.plan_activation([record]).data["selected"][0]["text"])


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *ROOT.glob("docs/*.md")], ids=lambda p: p.name
)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]
