"""MkDocs hooks for the files of the repository that are outside docs/.

Links to them work on GitHub, but the site does not have the files, so it shows their paths instead.
A link to a file that does not exist is left alone, and so fails the build.
"""

import re
import shutil
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
_LINK = re.compile(r"\[([^\[\]]+)\]\((\.\./[^)#\s]+)[^)]*\)")


def on_page_markdown(markdown: str, page: Any, **_: Any) -> str:
    def replace(link: re.Match[str]) -> str:
        target = (Path(page.file.abs_src_path).parent / link[2]).resolve()
        if target.is_relative_to(ROOT / "docs") or not target.exists():
            return link[0]
        path = target.relative_to(ROOT).as_posix()
        return f"`{path}`" if link[1].strip("`/") == path else f"{link[1]} (`{path}`)"

    return _LINK.sub(replace, markdown)


def on_post_build(config: Any) -> None:
    """The guides' commands read these, and a reader of the site may have no clone."""
    target = Path(config["site_dir"], "examples")
    shutil.copytree(ROOT / "examples", target, ignore=shutil.ignore_patterns("__pycache__"))
