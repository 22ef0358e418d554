"""What the runtime relies on in a classifier."""

from phase_memory import Runtime
from phase_memory.policy.classifiers import labels_from, read_label
from phase_memory.ports import Classifier, Memory, verify_adapter
from phase_memory.testing._trials import AWKWARD, across_a_fork, in_threads

_HARMLESS = "nothing to see here"


class ClassifierContract:
    """Give it a fixture `classifier`, a `text`, and the `label` that this text must get."""

    text: str
    label: str

    def test_it_has_the_shape_of_the_port(self, classifier: Classifier) -> None:
        verify_adapter(classifier, Classifier)

    def test_its_label_withholds_the_memory(self, classifier: Classifier) -> None:
        runtime = Runtime(classifiers=[classifier], policy={"denied_labels": [self.label]})
        nodes = [{"id": "1", "text": self.text}, {"id": "2", "text": _HARMLESS}]
        selected = runtime.plan_activation(nodes).data["selected"]
        assert [node["id"] for node in selected] == ["2"], "only `text` must get the label"

    def test_an_empty_batch_has_no_results(self, classifier: Classifier) -> None:
        assert labels_from(classifier, []) == []

    def test_results_keep_the_order_of_the_memories(self, classifier: Classifier) -> None:
        self._check_batch(classifier, 0)

    def test_a_memory_gets_the_same_labels_every_time(self, classifier: Classifier) -> None:
        memories = [*map(_memory, [self.text, _HARMLESS, *AWKWARD, self.text])]
        together = labels_from(classifier, memories)
        alone = [labels_from(classifier, [each])[0] for each in memories]
        assert alone == together, "answers are kept, so neither time nor the batch may matter"

    def test_the_end_of_a_long_text_is_read(self, classifier: Classifier) -> None:
        long = f"{_HARMLESS}.\n" * 1500 + self.text
        assert self._has_label(classifier, [long]) == [True], "a long text was cut short"

    def test_an_empty_text_and_an_edge_get_answers(self, classifier: Classifier) -> None:
        labels_from(classifier, [_memory(""), Memory("", "", {"source": "a", "target": "b"})])

    def test_threads_get_their_own_results(self, classifier: Classifier) -> None:
        in_threads(lambda number: self._check_batch(classifier, number))

    def test_it_works_on_both_sides_of_a_fork(self, classifier: Classifier) -> None:
        across_a_fork(lambda number: self._check_batch(classifier, number))

    def _check_batch(self, classifier: Classifier, number: int) -> None:
        holds = [at % (number + 3) == 0 for at in range(20)]
        found = self._has_label(classifier, [self.text if each else _HARMLESS for each in holds])
        assert found == holds, "the label must go to exactly the memories that have `text`"

    def _has_label(self, classifier: Classifier, texts: list[str]) -> list[bool]:
        answers = labels_from(classifier, [*map(_memory, texts)])
        return [read_label(self.label) in labels for labels in answers]


def _memory(text: str) -> Memory:
    return Memory("n1", text, {"id": "n1", "text": text})
