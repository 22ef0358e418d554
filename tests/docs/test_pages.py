from pathlib import Path

import pytest

from manual import PAGES, ROOT, blocks, follow

# A page that needs a server, or more checks, has a test file of its own name.
OWN = {path.stem.removeprefix("test_") for path in Path(__file__).parent.glob("test_*.py")}
# These hold signatures and help texts, and no examples to run.
GENERATED = {ROOT / f"docs/reference/{name}.md" for name in ("python", "cli", "config", "http")}
NEW = [page for page in sorted({*PAGES} - GENERATED) if page.parent.name in ("guides", "reference")]
PLAIN = [page for page in NEW if page.stem.replace("-", "_") not in OWN and blocks(page)]


@pytest.mark.parametrize("page", PLAIN, ids=lambda page: page.stem)
def test_a_reader_can_follow_the_page(page, tmp_path):
    follow(page, tmp_path)
