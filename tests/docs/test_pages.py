import re
import subprocess
import tomllib
from pathlib import Path

import pytest

from manual import PAGES, ROOT, blocks, follow

# A page that needs a server, or more checks, has a test file of its own name.
OWN = {path.stem.removeprefix("test_") for path in Path(__file__).parent.glob("test_*.py")}
# These hold signatures and help texts, and no examples to run.
GENERATED = {ROOT / f"docs/reference/{name}.md" for name in ("python", "cli", "config", "http")}
WRITTEN = sorted({*PAGES} - GENERATED)
PLAIN = [page for page in WRITTEN if page.stem.replace("-", "_") not in OWN and blocks(page)]
# MkDocs checks the links within the site.
OUTSIDE_THE_SITE = sorted(
    [*ROOT.glob("*.md"), *ROOT.glob("*/DATA.md"), *ROOT.glob("plugins/*/*.md")]
)


def name(page):
    return page.relative_to(ROOT).as_posix()


@pytest.mark.parametrize("page", PLAIN, ids=name)
def test_a_reader_can_follow_the_page(page, tmp_path):
    follow(page, tmp_path)


@pytest.mark.parametrize("page", OUTSIDE_THE_SITE, ids=name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]


def test_what_the_manual_installs_and_makes_exists():
    text = "".join(page.read_text() for page in {*PAGES, *OUTSIDE_THE_SITE})
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = ",".join(re.findall(r'pip install "\.\[(.*?)\]"', text)).split(",")
    assert {*extras} <= {*project["optional-dependencies"]}
    for plugin in re.findall(r"pip install .*?(plugins/\w+)", text):
        assert (ROOT / plugin / "pyproject.toml").exists()
    targets = re.findall(r"(?:^|`)make ([\w-]+)(?:`| +#|$)", text, re.MULTILINE)
    subprocess.run(["make", "--dry-run", *targets], cwd=ROOT, check=True, capture_output=True)
