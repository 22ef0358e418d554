"""A model's files, from a folder or the hub. Only data is fetched and read: no code, no pickle."""

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from phase_memory import ConfigError

_SMALL_FILES = ["config.json", "tokenizer.json", "tokenizer_config.json", "vocab.txt"]


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError):
        content = None
    if not isinstance(content, dict):
        raise ConfigError(
            f"{path} is missing or damaged; give a folder that `save_pretrained` wrote, "
            "or download the model again"
        )
    return content


def fetch_description(name: str, revision: str | None) -> Path:
    """The model's folder in the hub's cache, with its config and its tokenizer."""
    return _fetch(name, revision, _SMALL_FILES, "config.json")


def fetch_weights(name: str, folder: Path, usable: Sequence[str]) -> None:
    """Add the first of these files that the model has. The folder is named for their commit."""
    cached = [file for file in usable if (folder / file).is_file()]
    for file in cached or usable:
        # A large ONNX model has its weights beside it, as in model.onnx_data.
        _fetch(name, folder.name, [file, f"{file}?data*"], file)
        if (folder / file).is_file():
            return


def _fetch(name: str, revision: str | None, patterns: list[str], needed: str) -> Path:
    """The cache comes first, so a model stays as it is and a later start needs no network."""
    from huggingface_hub import constants, snapshot_download

    constants.HF_HUB_DISABLE_TELEMETRY = True  # the program may have imported the client before us

    def snapshot(*, cached: bool) -> Path:
        return Path(
            snapshot_download(
                name, revision=revision, allow_patterns=patterns, local_files_only=cached
            )
        )

    try:
        with suppress(OSError):
            folder = snapshot(cached=True)
            if (folder / needed).is_file():
                return folder
        return snapshot(cached=False)
    except Exception as error:  # the client raises errors of many families
        raise ConfigError(
            f"the model {name!r} cannot be downloaded ({type(error).__name__}); check its name, "
            "its revision, the network and HF_TOKEN, or give a folder as model_folder"
        ) from None
