"""The `match` classifier: one label for the memories that hold certain words or values."""

from collections.abc import Iterator, Sequence
from typing import final

from phase_memory.model.errors import choices
from phase_memory.model.scan import Rule
from phase_memory.policy.classifiers import LABEL_FORM, read_label
from phase_memory.policy.matching import Match, Matcher
from phase_memory.ports import Memory
from phase_memory.redaction import pattern_rule, term_rule
from phase_memory.redaction.rulebook import builtin_rules

# A scanner passes over the placeholders of its own kinds, so all rules have this one.
_KIND = "match"


@final  # a runtime tries all its matches at once, so overriding `classify` would do nothing
class MatchClassifier:
    """Gives `label` to each memory that matches any of these options.

    - `terms` are words or phrases. They match in any case, and with up to eight spaces or line
      breaks between words, but not inside a word. Accents count, and so does the dot of a Turkish
      capital I.
    - `patterns` are regular expressions, within the limits of the `patterns` redactor. Start one
      with `(?i)` to ignore case.
    - `finds` lists built-in kinds of value, such as `card`. It also matches their placeholders, and
      ignores a redactor's `off` and `allow`.
    - `ids` are shell patterns for the id, an item's key or path, an entity's name, or a record's
      `entry_key` or `original_id`. Case counts, and `*` also matches `/`.

    The first three look at every string of a record or an edge, including its own keys. With
    `review`, writing a memory that matches waits for a review.

    On JSONL files and stored graphs, matching runs in Rust. It is many times slower on lists and
    backends, beside a classifier plugin, with more than 64 rules, or with a `[` in `ids`. So is a
    record with a key that matches and, under `ids`, a file with the key `name`, `namespace`,
    `entry_key` or `original_id`.
    """

    name = "match"

    def __init__(
        self,
        *,
        label: str,
        terms: Sequence[str] = (),
        patterns: Sequence[str] = (),
        finds: Sequence[str] = (),
        ids: Sequence[str] = (),
        review: bool = False,
    ) -> None:
        if any(isinstance(each, str) for each in (terms, patterns, finds, ids)):
            raise ValueError("terms, patterns, finds and ids take lists, not single strings")
        if not (terms or patterns or finds or ids) or not all(ids):
            raise ValueError("it would match nothing; give terms, patterns, finds or ids")
        if (word := read_label(label)) is None:
            raise ValueError(f"the label must be {LABEL_FORM}")
        rules = [term_rule(_KIND, term) for term in terms]
        rules += (pattern_rule(_KIND, pattern) for pattern in patterns)
        rules += (rule for kind in finds for rule in _rules_for(kind))
        self.match = Match(word, tuple(rules), tuple(ids))
        self.review = review

    def classify(self, memories: Sequence[Memory]) -> list[list[str]]:
        found = Matcher([self.match]).find(memories)
        return [[self.match.label] if (at, 0) in found else [] for at in range(len(memories))]


def _rules_for(kind: str) -> Iterator[Rule]:
    """A value that was scrubbed before it was stored still counts, by its placeholder."""
    if kind not in (kinds := {rule.kind for rule in builtin_rules()}):
        raise ValueError(f"finds names {kind!r}, which is no built-in kind; {choices(kind, kinds)}")
    yield from (rule._replace(kind=_KIND) for rule in builtin_rules() if rule.kind == kind)
    yield pattern_rule(_KIND, rf"\[REDACTED:{kind}[\]:]")
