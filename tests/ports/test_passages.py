import re

from phase_memory.ports import Span, find_in_passages, split_passages


def split(text):
    return split_passages(text, re.compile(r"\|"))


def test_ids_and_keys_are_no_passages():
    assert [*split("n10|Ask Dana|metadata|--|Dana")] == [(4, "Ask Dana"), (25, "Dana")]


def test_a_passage_is_read_once_and_its_spans_are_moved_to_each_place():
    batches = []

    def find(passages):
        batches.append(passages)
        return [[Span(0, 4, "person")] if each == "Dana" else [] for each in passages]

    found = find_in_passages(["Hi|Dana|Dana", "", "Dana|Bye"], split, find, 2)
    assert [[span[:2] for span in spans] for spans in found] == [[(3, 7), (8, 12)], [], [(0, 4)]]
    assert batches == [["Hi", "Dana"], ["Bye"]]
