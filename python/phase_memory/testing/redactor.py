"""What the runtime relies on in a redactor."""

from collections.abc import Sequence

from phase_memory import Runtime
from phase_memory.ports import Redactor, verify_adapter
from phase_memory.redaction.plugins import spans_of
from phase_memory.testing._trials import AWKWARD, across_a_fork, in_threads

_HARMLESS = "nothing to see here"


class RedactorContract:
    """Give it a fixture `redactor`, a `text`, and the one `value` in it that must be found."""

    text: str
    value: str

    def test_it_has_the_shape_of_the_port(self, redactor: Redactor) -> None:
        verify_adapter(redactor, Redactor)

    def test_the_value_does_not_leave_the_runtime(self, redactor: Redactor) -> None:
        envelope = Runtime(redactors=[redactor]).plan_activation([{"id": "1", "text": self.text}])
        (node,) = envelope.data["selected"]
        assert "[REDACTED:" in node["text"] and self.value not in node["text"], "it was not found"

    def test_an_empty_batch_has_no_results(self, redactor: Redactor) -> None:
        assert _values(redactor, []) == []

    def test_results_keep_the_order_of_the_texts(self, redactor: Redactor) -> None:
        self._check_batch(redactor, 0)

    def test_every_occurrence_is_found(self, redactor: Redactor) -> None:
        found = _values(redactor, [f"{self.text}\n\n{self.text}"])
        assert found == [[self.value] * 2], "a value that occurs twice needs two spans"

    def test_offsets_count_code_points(self, redactor: Redactor) -> None:
        (found,) = _values(redactor, [f"naïve café 🙂🙂.\n\n{self.text}"])
        assert self.value in found, "offsets must count code points, not bytes or UTF-16 units"

    def test_the_end_of_a_long_text_is_read(self, redactor: Redactor) -> None:
        (found,) = _values(redactor, [f"{_HARMLESS}.\n" * 1500 + self.text])
        assert self.value in found, "a long text was cut short"

    def test_any_text_gets_sound_spans(self, redactor: Redactor) -> None:
        assert _values(redactor, ["", *AWKWARD, self.text])[-1] == [self.value]

    def test_threads_get_their_own_results(self, redactor: Redactor) -> None:
        in_threads(lambda number: self._check_batch(redactor, number))

    def test_it_works_on_both_sides_of_a_fork(self, redactor: Redactor) -> None:
        across_a_fork(lambda number: self._check_batch(redactor, number))

    def _check_batch(self, redactor: Redactor, number: int) -> None:
        holds = [at % (number + 3) == 0 for at in range(20)]
        found = _values(redactor, [self.text if each else _HARMLESS for each in holds])
        expected = [[self.value] if each else [] for each in holds]
        assert found == expected, "spans must cover `value` exactly, in the texts that hold it"


def _values(redactor: Redactor, texts: Sequence[str]) -> list[list[str]]:
    """Asked as the runtime asks, which raises on an unsound span. Equal spans count once."""
    return [
        [text[start:end] for start, end in sorted({span[:2] for span in spans})]
        for text, spans in zip(texts, spans_of(redactor, texts), strict=True)
    ]
