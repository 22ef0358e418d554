"""From a model's labels, such as `B-PER`, to the kinds in placeholders, such as `person`."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from phase_memory import ConfigError
from phase_memory_ner.encoder import Array

_ALIASES = {"per": "person", "loc": "location", "org": "organization"}
_NO_KIND = re.compile(r"o|label_\d+")


def kind_of(label: str) -> str:
    name = re.sub(r"^[BIESLU]-", "", label.strip()).lower().removeprefix("private_")
    return re.sub(r"[^a-z0-9_-]", "_", _ALIASES.get(name, name))[:32]


def membership(config: Mapping[str, Any], kinds: Sequence[str]) -> Array:
    """A row for each of the model's labels and a column for each kind, with 1 where they match."""
    labels = config.get("id2label") or {}
    own = [kind_of(labels[number]) for number in sorted(labels, key=int)]
    offered = {kind for kind in own if kind[:1].isalpha() and not _NO_KIND.fullmatch(kind)}
    architectures = config.get("architectures") or ["ForTokenClassification"]
    if not offered or not any(name.endswith("ForTokenClassification") for name in architectures):
        raise ConfigError(
            "the model is no token classifier with named labels; choose one that is, such as "
            "dslim/distilbert-NER"
        )
    if not kinds or not set(kinds) <= offered:
        raise ConfigError(f"for this model, kinds must list some of: {', '.join(sorted(offered))}")
    return np.array([[label == kind for kind in kinds] for label in own], np.float32)
