"""The redactor with its default model, which these tests download."""

import json
import os
import shutil
import subprocess
import sys
import uuid
from pathlib import Path

import pytest

from phase_memory import ConfigError, Runtime
from phase_memory.testing import RedactorContract
from phase_memory_ner import NerRedactor
from phase_memory_ner.files import fetch_description, read_json
from phase_memory_ner.network import Network
from phase_memory_ner.redactor import DEFAULT_MODEL, DEFAULT_REVISION
from phase_memory_ner.tagger import WINDOW
from phase_memory_ner.words import WordTokenizer


@pytest.fixture(scope="module")
def redactor():
    try:
        return NerRedactor(threads=2)
    except ConfigError as error:
        if os.environ.get("CI") or "cannot be downloaded" not in str(error):
            raise
        pytest.skip(f"{DEFAULT_MODEL} cannot be downloaded")


@pytest.fixture(scope="module")
def folder(redactor):
    return fetch_description(DEFAULT_MODEL, DEFAULT_REVISION)


def values(redactor, text):
    return [text[span.start : span.end] for span in redactor.find([text])[0]]


class TestContract(RedactorContract):
    text = "Yesterday I spoke with Dana Reyes about the invoice."
    value = "Dana Reyes"


def test_names_go_as_well_as_patterns(redactor, tmp_path):
    (tmp_path / "config.toml").write_text("""
        gateway.use = "allow-all"
        sinks = [{ use = "memory" }]
        redactors = [{ use = "ner", kinds = ["person", "LOC"], allow = ["paris"] }]
    """)
    node = {
        "id": "n10",
        "text": "Dana Reyes moved from Paris to Lisbon. Write to dana@example.com on Monday.",
        "metadata": {"said_by": "Maria Garcia"},
    }
    envelope = Runtime.from_config(tmp_path / "config.toml").plan_activation([node])
    assert envelope.data["selected"] == [
        {
            "id": "n10",
            "text": "[REDACTED:person] moved from Paris to [REDACTED:location]. "
            "Write to [REDACTED:email] on Monday.",
            "metadata": {"said_by": "[REDACTED:person]"},
        }
    ]


@pytest.mark.parametrize(
    "name",
    [
        "Krisztián Szöllösy",
        "Jose\u0301 Nun\u0303ez",
        "Jean-Luc O'Brien",
        "Szabina J. Gelencsér",
        "Willemine ten Pas",
        "patricia jones",
        "DANA REYES",
    ],
)
def test_a_name_goes_whole(redactor, name):
    assert values(redactor, f"Please call {name} about the invoice.") == [name]


@pytest.mark.parametrize("layout", [{}, {"indent": 2}, {"separators": (",", ":")}])
def test_names_in_json_are_found_and_it_stays_json(redactor, layout):
    def record(who, other):
        return {"who": who, "n": [1, None], "note": f"Done.\n{other} agreed.", "ok": True}

    text = json.dumps(record("Dana Reyes", "José Núñez"), **layout)
    (plain, nested), _ = Runtime(redactors=[redactor]).scrubber.scrub([text, json.dumps([text])])
    expected = record("[REDACTED:person]", "[REDACTED:person]")
    assert json.loads(plain) == json.loads(json.loads(nested)[0]) == expected


def test_a_name_is_found_whole_wherever_a_window_ends(redactor):
    for words in range(WINDOW - 30, WINDOW, 2):
        text = f"{'so ' * words}I spoke with Krisztián Szöllösy about it. {'It rained. ' * 30}"
        assert values(redactor, text) == ["Krisztián Szöllösy"], words


def test_ids_are_not_taken_for_names(redactor):
    ids = [f"{prefix}{number}" for prefix in ("n", "mem-", "N", "dana-") for number in range(50)]
    assert not any(redactor.find([*ids, str(uuid.UUID(int=7**45)), "metadata"]))
    assert all(redactor.find(["Alice", "Dana Reyes, room 12"]))


@pytest.mark.parametrize(("quantize", "tolerance"), [(False, 1e-4), (True, 0.06)])
def test_the_network_agrees_with_transformers(folder, quantize, tolerance):
    """The figures are each token's highest probability, from transformers 5.27 on PyTorch."""
    row = [101, 155, 9435, 1899, 11422, 1120, 2117, 3856, 102]
    expected = [0.72356, 0.99738, 0.99787, 0.99931, 0.99762, 0.99857, 0.98346, 0.96415, 0.87316]
    network = Network(folder, read_json(folder / "config.json"), quantize=quantize, threads=1)
    (alone,) = network.classify([row])
    assert alone.max(axis=1) == pytest.approx(expected, abs=tolerance)
    padded, _ = network.classify([row, [*row[:-1], 1113, 6356, 102]])
    assert padded == pytest.approx(alone, abs=tolerance / 2)


def test_a_list_of_word_pieces_serves_as_a_tokenizer(folder, tmp_path):
    for name in ("vocab.txt", "tokenizer_config.json"):
        shutil.copy(folder / name, tmp_path)
    old, new = WordTokenizer(tmp_path), WordTokenizer(folder)
    text = "Krisztián's 記憶 [SEP] costs $3."
    assert (old.opening, old.words(text), old.closing) == ([101], new.words(text), [102])


def test_a_later_start_uses_no_network_and_telemetry_is_off_in_time(folder, tmp_path):
    program = """if True:
        import os, sys

        def watch(event, arguments):
            if event in ("socket.connect", "socket.getaddrinfo"):
                sys.exit(event)
            if event == "import" and arguments[0] == "onnxruntime":
                print(os.environ["ORT_DISABLE_TELEMETRY"])

        sys.addaudithook(watch)
        from phase_memory_ner import NerRedactor
        print(NerRedactor().find(["I spoke with Dana Reyes."])[0][0].kind)
    """
    settings = {"HOME": str(tmp_path), "HF_HUB_CACHE": str(folder.parents[2])}
    result = subprocess.run(
        [sys.executable, "-c", program], env=settings, capture_output=True, text=True, check=False
    )
    assert (result.stdout, result.stderr) == ("1\nperson\n", "")
    assert not list(tmp_path.iterdir())


def test_nine_in_ten_labelled_persons_are_found(redactor):
    path = Path(__file__).parents[4] / "shared/data/pii/presidio-synth.jsonl"
    if not path.is_file():
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop("there is no ../shared/data beside this checkout")
    records = [json.loads(line) for line in path.read_text("utf-8").splitlines()]
    scrubbed, _ = Runtime(redactors=[redactor]).scrubber.scrub([r["full_text"] for r in records])
    left = [
        any(word in text for word in span["entity_value"].split() if len(word) > 2)
        for record, text in zip(records, scrubbed, strict=True)
        for span in record["spans"]
        if span["entity_type"] == "PERSON"
    ]
    assert sum(left) / len(left) <= 0.1
