"""The port of classifiers, which give labels to memories as they are read."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, runtime_checkable


class Memory(NamedTuple):
    """A node, an edge or a backend's item, before anything is scrubbed from it."""

    id: str
    """Empty for an edge."""
    text: str
    record: Mapping[str, Any]
    """All of it, as JSON values."""
    aliases: tuple[str, ...] = ()
    """What else people call it: an item's key and path, or an entity's name."""


@runtime_checkable
class Classifier(Protocol):
    """Gives labels to memories as they are read.

    It gets batches of up to 1,024 memories. Nothing has been scrubbed yet, and a list or a file may
    hold other tenants' records, so trust a classifier as you do the store. A label has at most 64
    letters, digits, spaces and `_ - . : /`. Never make one from the text.

    With the attribute `review = True`, a write that it gives any label waits for a review.
    """

    def classify(self, memories: Sequence[Memory]) -> Sequence[Collection[str]]:
        """The labels of each memory, in order. They can only deny.

        Answers are kept, so a memory must get the same labels every time and in any batch.
        Several threads may call at once. Raising stops the operation, and only the exception's
        type is reported.
        """
        ...
