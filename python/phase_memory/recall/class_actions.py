"""What the fast path is to do with the records of each policy key."""

from itertools import compress, filterfalse
from typing import TYPE_CHECKING

from phase_memory.formats.fast_path import blurrer, read_policy_key, simplifier
from phase_memory.formats.jsonl import Lines
from phase_memory.formats.outline import is_outline
from phase_memory.formats.parser import RecordParser
from phase_memory.model.node import NodeClass
from phase_memory.policy.classifiers import ClassifyingReader
from phase_memory.policy.gateway import ignores_labels, ignores_tenants
from phase_memory.policy.read import INVALID, OUT_OF_SCOPE
from phase_memory.policy.release import Release
from phase_memory.recall.index import MOST_IN_A_STREAM
from phase_memory.recall.view import relevant_tags

if TYPE_CHECKING:
    from phase_memory._kernels.pure.fast_path import Naming

# An action is a verdict, or one of these.
DROP, SLOW_PATH = 254, 255


class ClassActions:
    def __init__(self, parser: RecordParser, reader: ClassifyingReader, release: Release) -> None:
        self._parser = parser
        self._reader = reader
        self._id_key = release.key.id_key
        self._known: dict[bytes, int] = {}
        self._named: dict[bytes, tuple[str, bytes]] = {}
        self.has_entities = False
        """Whether any of the records so far was one."""
        minds_owners = reader.context.tenant is not None or bool(reader.layout.tenant_keys)
        self._simplify = simplifier(relevant_tags(reader), owners=minds_owners)
        context, gateway = reader.context, reader.gateway
        labels = context.required_labels | context.denied_labels
        tells_apart = context.all_tenants and not ignores_tenants(gateway)
        self._blurred_keys = blurrer(
            labels if ignores_labels(gateway) else None,
            context.tenant,
            others_are_alike=not (tells_apart or reader.is_being_erased),
        )
        # The fast path can scrub only with redactors that gave it their rules.
        self.fast_path_scrubs = (
            release.scrubber.scanner is not None or not release.scrubber.redactors
        )
        fast_path_labels = reader.classifiers.kernel_rules or not reader.classifiers
        self._fast_path_settles = self.fast_path_scrubs and fast_path_labels
        self.reads_alone = self.fast_path_scrubs and not reader.classifiers
        """Whether no plugin or classifier has to see the records."""

    def of(self, lines: Lines) -> tuple[bytes, "Naming"]:
        """By a chunk's policy keys, their actions and how their records are named."""
        if max(len(self._reader.decided), len(self._known)) > MOST_IN_A_STREAM:
            self._known.clear()
            self._named.clear()
            self._reader.decided.clear()
        policy_keys = self._blurred_keys(lines)
        try:
            actions = bytes(map(self._known.__getitem__, policy_keys))
        except KeyError:
            policy_keys = [*map(self._simplify, policy_keys)]
            self._learn([*filterfalse(self._known.__contains__, dict.fromkeys(policy_keys))])
            actions = bytes(map(self._known.__getitem__, policy_keys))
        named = [*map(self._named.get, policy_keys)] if self._named else []
        return actions, (self._id_key, named)

    def node_class(self, policy_key: bytes) -> NodeClass | None:
        if not is_outline(policy_key):
            return read_policy_key(self._simplify(policy_key))
        if not (outlined := self._parser.outlined(policy_key)):
            return None
        self._named[policy_key] = outlined.kind, outlined.path
        self.has_entities |= not outlined.path
        return outlined.node_class

    def action(self, verdict: int) -> int:
        if verdict & INVALID:
            return SLOW_PATH
        if verdict == OUT_OF_SCOPE:
            return DROP
        return verdict if self._fast_path_settles else SLOW_PATH

    def _learn(self, policy_keys: list[bytes]) -> None:
        classes = [*map(self.node_class, policy_keys)]
        self._known |= dict.fromkeys(policy_keys, SLOW_PATH)
        verdicts = self._reader.class_verdicts([*filter(None, classes)])
        actions = map(self.action, verdicts)
        self._known.update(zip(compress(policy_keys, classes), actions, strict=True))
