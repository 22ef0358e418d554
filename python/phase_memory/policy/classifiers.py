"""Asking classifiers for labels, and validating their answers.

Their labels join a class as tags just before the read rule is applied, so they can only deny. No
record, stored row or action has them. An exception may quote a memory, so only its type is shown.
"""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from phase_memory.formats import langgraph, mcp
from phase_memory.formats.json_text import mend_text
from phase_memory.formats.layout import Layout
from phase_memory.formats.plain import as_plain, copy_records, is_plain
from phase_memory.formats.values import read_tags
from phase_memory.model.errors import ClassifierError, InvalidInput
from phase_memory.model.node import NodeClass, Record
from phase_memory.policy.matching import FORMER_ID_KEYS, Match, Matcher
from phase_memory.policy.read import Link, Reader
from phase_memory.ports import Classifier, Memory, PolicyGateway, Request, adapter_name

LABEL_FORM = "a name of at most 64 letters, digits, spaces and _ - . : /"
_LABEL = re.compile(r"\w[\w .:/-]{0,63}")
_BATCH = 1024

Labels = dict[int, frozenset[str]]
"""By position, for the memories that have any."""


class AssignedLabel(NamedTuple):
    """A label, and the classifier that gave it. They are numbered from 1, as in the config."""

    number: int
    classifier: str
    label: str


class Classifiers:
    """A runtime's classifiers, ready to run."""

    def __init__(self, adapters: Iterable[Classifier] = ()) -> None:
        self.adapters = tuple(adapters)
        self._plugins: dict[int, Classifier] = {}
        self._matches: list[AssignedLabel] = []
        matches = []
        for number, each in enumerate(self.adapters, 1):
            if isinstance(match := getattr(each, "match", None), Match):
                matches.append(match)
                self._matches.append(AssignedLabel(number, adapter_name(each), match.label))
            else:
                self._plugins[number] = each
        self.ask_for_reviews = {
            number
            for number, each in enumerate(self.adapters, 1)
            if getattr(each, "review", False) is True
        }
        self._matcher = Matcher(matches) if matches else None
        self.kernel_rules = (
            self._matcher.kernel_rules if self._matcher and not self._plugins else None
        )
        """For the fast path, if it can do the whole job."""

    def __bool__(self) -> bool:
        return bool(self.adapters)

    def labels(
        self, memories: Mapping[int, Memory], log: set[AssignedLabel] | None = None
    ) -> Labels:
        """Each label is also added to `log`, with the classifier that gave it."""
        labels: Labels = {}
        for at, given in self._given(memories):
            labels[at] = labels.get(at, frozenset()) | {given.label}
            if log is not None:
                log.add(given)
        return labels

    def to_review(self, memories: Mapping[int, Memory]) -> set[int]:
        """Those that get a label from a classifier which asks for a review."""
        return {at for at, given in self._given(memories) if given.number in self.ask_for_reviews}

    def matched(self, bits: int) -> frozenset[str]:
        """The labels of the matches that the fast path has found."""
        return frozenset(each.label for n, each in enumerate(self._matches) if bits >> n & 1)

    def _given(self, memories: Mapping[int, Memory]) -> Iterator[tuple[int, AssignedLabel]]:
        positions = [*memories] if self else []
        for start in range(0, len(positions), _BATCH):
            batch = positions[start : start + _BATCH]
            yield from ((batch[at], each) for at, each in self._ask([memories[at] for at in batch]))

    def _ask(self, memories: list[Memory]) -> list[tuple[int, AssignedLabel]]:
        if not is_plain([each.record for each in memories] + [each.text for each in memories]):
            memories = [*map(_plain, memories)]
        matched = self._matcher.find(memories) if self._matcher else ()
        found = [(at, self._matches[number]) for at, number in matched]
        for number, plugin in self._plugins.items():
            name, answers = adapter_name(plugin), enumerate(labels_from(plugin, memories))
            found += (
                (at, AssignedLabel(number, name, label)) for at, own in answers for label in own
            )
        return found


NO_CLASSIFIERS = Classifiers()


class ClassifyingReader(Reader):
    """A reader, and the classifiers whose labels a class must have before it is asked about."""

    def __init__(
        self, gateway: PolicyGateway, request: Request, layout: Layout, classifiers: Classifiers
    ) -> None:
        super().__init__(gateway, request, layout)
        self.classifiers = classifiers
        self.given: set[AssignedLabel] = set()
        """The labels of the memories that were judged one by one, for `explain`."""

    def labelled(self, links: list[Link], memory: Callable[[int], Memory | None]) -> list[Link]:
        """`links` with their labels. `memory` gives each by position, unless it cannot be read."""
        if not self.classifiers:
            return links
        memories = {at: each for at in range(len(links)) if (each := memory(at))}
        labels = self.classifiers.labels(memories, self.given)
        return [
            link._replace(node_class=with_labels(link.node_class, labels.get(at)))
            for at, link in enumerate(links)
        ]


def labels_from(classifier: Classifier, memories: Sequence[Memory]) -> list[set[str]]:
    """It gets copies, so that it cannot change what is shown or what the next one sees."""
    records = copy_records([each.record for each in memories], str)
    copies = [each._replace(record=own) for each, own in zip(memories, records, strict=True)]
    try:
        answers = [*map(_read_answer, classifier.classify(copies))]
    except Exception as error:
        problem = f"failed with {type(error).__name__}"
    else:
        sound = [each for each in answers if each is not None]
        if len(sound) == len(answers) == len(memories):
            return sound
        problem = f"did not give each memory one list of labels, of which each is {LABEL_FORM}"
    name = adapter_name(classifier)
    raise ClassifierError(f"the classifier {name} {problem}; fix it, or take it out of the config")


def _read_answer(answer: object) -> set[str] | None:
    if not isinstance(answer, list | tuple | set | frozenset):
        return None
    labels = [*map(read_label, answer)]
    return None if None in labels else set(filter(None, labels))


def read_label(label: object) -> str | None:
    """In the form in which labels are compared. None if it is not a valid label."""
    if isinstance(label, str) and _LABEL.fullmatch(label) and len(read := read_tags([label])) == 1:
        return next(iter(read))
    return None


def as_memory(id: str, text: str, record: Record) -> Memory:
    aliases = mcp.names_of(id, record)
    if "namespace" in record and "key" in record:
        aliases.append(key := str(record["key"]))
        with suppress(InvalidInput):
            aliases.append(langgraph.item_path(langgraph.read_namespace(record["namespace"]), key))
    # The id of an entity or an item is made from its name, whatever id it states.
    for key in ("id", *FORMER_ID_KEYS) if aliases else FORMER_ID_KEYS:
        if isinstance(name := record.get(key), str | int) and str(name) not in (id, *aliases):
            aliases.append(str(name))
    return Memory(id, text, record, tuple(aliases))


def _plain(memory: Memory) -> Memory:
    text = mend_text(memory.text)
    try:
        return memory._replace(text=text, record=as_plain(memory.record, read_text=mend_text))
    except InvalidInput:  # it can never be shown, but what derives from it can
        return memory._replace(text=text, record={"text": text})


def with_labels(node_class: NodeClass, labels: frozenset[str] | None) -> NodeClass:
    if not labels:
        return node_class
    return node_class._replace(tags=node_class.tags | (labels - node_class.labels))


def with_stated_labels(copy: Any, labels: Collection[str]) -> Any:
    """Add the labels to an exported copy as tags, since scrubbing may have removed the match."""
    own = copy.get("tags") or []
    return copy | {"tags": [*(own if isinstance(own, list) else [own]), *sorted(labels)]}
