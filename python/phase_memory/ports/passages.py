"""What redactors with a language model share: they read a text in passages, and a batch once."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence

from phase_memory.ports.adapter import Span

Passage = tuple[int, str]

# With no sentence to go by, a model takes "metadata" and one in twenty ids such as "n10" for a
# person, which would break the node.
_ID = re.compile(
    r"(?=.*\d)([a-z\d_:.-]+|[A-Z\d_:.-]+)|(entity|observation|relation)-[a-z]{16}", re.ASCII
)
_NODE_WORDS = re.compile(
    "id|text|content|memory|kind|score|phase|labels|trust_zone|tenant|user_id|secret|policy"
    "|reauthorization|derived_from|source_classes|created_at|updated_at|expires_at|source|target"
    "|metadata|note|local|ephemeral|fluid|stabilized|rigid"
)


def split_passages(text: str, breaks: re.Pattern[str]) -> Iterator[Passage]:
    """The parts of `text` between the matches of `breaks`, each after its offset.

    A redactor is given keys and ids too, which a model may take for names. So a part is left out if
    it is just an id or a word such as `metadata`, or has no letter or digit.
    """
    start = 0
    for end, after in [*(each.span() for each in breaks.finditer(text)), (len(text), 0)]:
        part = text[start:end]
        if any(map(str.isalnum, part)) and not (_ID.fullmatch(part) or _NODE_WORDS.fullmatch(part)):
            yield start, part
        start = after


def find_in_passages(
    texts: Sequence[str],
    split: Callable[[str], Iterable[Passage]],
    find: Callable[[list[str]], Iterable[Sequence[Span]]],
    batch_size: int,
) -> list[list[Span]]:
    """What `Redactor.find` returns for `texts`, given a `find` for the passages from `split`.

    `find` gets each distinct passage once, in lists of up to `batch_size`.
    """
    passages = {text: [*split(text)] for text in texts}
    distinct = [*{part: None for parts in passages.values() for _, part in parts}]
    found: dict[str, Sequence[Span]] = {}
    for first in range(0, len(distinct), batch_size):
        batch = distinct[first : first + batch_size]
        found.update(zip(batch, find(batch), strict=True))

    def spans(text: str) -> Iterator[Span]:
        for offset, part in passages[text]:
            for span in found[part]:
                yield span._replace(start=offset + span.start, end=offset + span.end)

    return [sorted({*spans(text)}) for text in texts]
