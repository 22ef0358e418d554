"""A query finds the forms of its words that a search library would find, and no others."""

import re
from pathlib import Path

import pytest
import snowballstemmer

from phase_memory import MemoryGraph, Runtime


def found(query, *texts):
    """The first query of a graph indexes only some terms, and the second all."""
    runtime, graph = Runtime(), MemoryGraph([{"text": each} for each in texts])
    first, second = (runtime.plan_activation(graph, query=query).data for _ in range(2))
    assert first == second
    return [node["text"] for node in first["selected"]]


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("plan", "planning"),
        ("stop", "Stopped"),
        ("go", "going"),
        ("die", "dying"),
        ("hope", "hoping"),
        ("allergy", "allergies"),
        ("possible", "possibility"),
        ("organize", "organization"),
        ("munchen", "München"),
        ("creme", "cre\u0300me"),
        ("izmir", "İzmir"),
        ("ISIK", "\u0131ş\u0131k"),
        ("lodz", "Łódź"),
        ("viet", "Việt"),
        ("strasse", "Straße"),
        ("cafes", "café"),
        ("αθηνα", "Αθήνα"),
        ("елка", "ёлка"),
        ("שלום", "שָׁלוֹם"),
        ("كتب", "كَتَبَ"),
        ("猫叫什么名字", "我养了一只猫"),
        ("犬の名前は", "犬を飼っている"),
        ("차는", "차를 샀다"),
        ("tea", "（tea，milk）"),
    ],
)
def test_forms_of_a_word_find_each_other(one, other):
    assert found(one, other, "zzz") == [other]
    assert found(other, one, "zzz") == [one]


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("note", "not"),
        ("car", "care"),
        ("plan", "plane"),
        ("hoping", "hopping"),
        ("new", "news"),
        ("мой", "мои"),
        ("कम", "काम"),
        ("ป่า", "ป้า"),
        ("かき", "かぎ"),
        ("가", "각"),
        ("我的猫", "他的书"),
    ],
)
def test_different_words_do_not_find_each_other(one, other):
    assert found(one, other) == found(other, one) == []


def test_single_characters_rank_below_any_longer_match():
    longer = ["名字" + "很长" * size for size in range(1, 30)]
    assert found("猫叫什么名字", "猫猫猫", *longer, "天气") == [*longer, "猫猫猫"]


def test_a_word_finds_just_the_words_that_have_its_stem():
    manual = (Path(__file__).parents[2] / "docs/guides/reviews.md").read_text(encoding="utf-8")
    words = sorted(set(re.findall("[a-z]+", manual.lower())))
    stems = snowballstemmer.stemmer("english").stemWords(words)
    runtime, graph = Runtime(), MemoryGraph([{"text": word} for word in words])
    for word, stem in list(zip(words, stems, strict=True))[::4]:
        selected = runtime.plan_activation(graph, query=word).data["selected"]
        alike = {other for other, each in zip(words, stems, strict=True) if each == stem}
        assert {node["text"] for node in selected} == alike
