"""An inferring `add` stores real values, which its model never sees."""

import base64
import json
import re
from random import Random
from typing import Any

import pytest

from wrapping import KEY, last_event, offline

# isort: split
from phase_memory import Runtime
from phase_memory.adapters.patterns import PatternsRedactor
from phase_memory.digest import Key
from phase_memory.integrations.mem0 import GovernedMemory
from phase_memory.ports import Span

OLD, NEW = "first@harbour.example", "second@meadow.example"
PHONE, OTHER_PHONE = "+44 20 7946 0958", "+44 20 7946 0123"
PASSWORD = "Zx9" + "qw77!k"


class Writer(offline.Model):
    """Writes `drafts`, in which {0} is the first placeholder of its prompt, and so on."""

    drafts: Any = ()

    def _call(self, messages, *_, **__):
        super()._call(messages)
        found = re.findall(r"\[REDACTED:[\w:-]+\]", self.prompts[-1])
        texts = [each.format(*found) for each in self.drafts]
        is_procedure = "Create procedural memory" in self.prompts[-1]
        return texts[0] if is_procedure else json.dumps({"memory": [{"text": t} for t in texts]})


@pytest.fixture
def model():
    return Writer()


@pytest.fixture
def inner(tmp_path, model):
    memory = offline.open_memory(tmp_path, model)
    yield memory
    offline.close(memory)


@pytest.fixture
def embedded(inner, monkeypatch):
    """Each text that the embedder got, with what it was for."""
    calls, embed = [], inner.embedding_model.embed

    def record(text, memory_action=None):
        calls.append((memory_action, text))
        return embed(text, memory_action)

    monkeypatch.setattr(inner.embedding_model, "embed", record)
    return calls


def governed(inner, **options):
    return GovernedMemory(inner, Runtime(**options), {"tenant": "a"})


def stored(inner):
    return sorted(each["memory"] for each in inner.get_all(filters={"user_id": "a"})["results"])


def events(answer):
    return [each["event"] for each in answer["results"]]


@pytest.mark.parametrize("pseudonyms", [False, True])
def test_a_changed_value_is_stored_and_the_same_one_is_a_duplicate(inner, model, pseudonyms):
    inner.add(f"Email is {OLD}", user_id="a", infer=False)
    memory = governed(inner, redactors=[PatternsRedactor(pseudonyms=pseudonyms)])
    model.drafts = ["Email is {1}"]
    (added,) = memory.add(f"I moved to {NEW}")["results"]
    assert added["memory"] == memory.get(added["id"])["memory"] and NEW not in added["memory"]
    model.drafts = ["Email is {2}"]
    assert events(memory.add(f"It is {NEW}")) == events(memory.add(f"Or {OLD}")) == []
    assert stored(inner) == [f"Email is {OLD}", f"Email is {NEW}"]


@pytest.mark.parametrize(
    ("message", "draft", "expected"),
    [
        (f"call {PHONE}", "Phone is {0}", f"Phone is {PHONE}"),
        (f"{OLD} {NEW}", "Work {1}, home {0}", f"Work {NEW}, home {OLD}"),
        (f"{PHONE} or {OTHER_PHONE}", "{1}, then {0}", f"{OTHER_PHONE}, then {PHONE}"),
        (f"é😀 {KEY}\n{NEW}", "Uses {0} as {1}", f"Uses {KEY} as {NEW}"),
        ('{"pin": 4821}', "PIN is {0}", "PIN is 4821"),
        ([{"role": "user", "content": [{"type": "text", "text": NEW}]}], "At {0}", f"At {NEW}"),
    ],
)
def test_values_keep_their_places(inner, model, embedded, message, draft, expected):
    model.drafts = [draft]
    (added,) = governed(inner).add(message)["results"]
    assert stored(inner) == [expected] and ("add", expected) in embedded
    seen = str([model.prompts, added["memory"], [t for use, t in embedded if use == "search"]])
    assert not any(each in seen for each in (OLD, NEW, PHONE, OTHER_PHONE, KEY, "4821"))


def test_a_procedure_keeps_a_value_that_only_its_key_gave_away(inner, model):
    model.drafts = ["Log in with password: {0}"]
    messages = [{"role": "user", "content": "go", "arguments": {"password": PASSWORD}}]
    inner.llm.generate_response = lambda messages: (
        model.invoke(json.dumps(messages)).content
    )  # which passes on every key
    governed(inner).add(messages, agent_id="bot", memory_type="procedural_memory")
    assert stored(inner) == [f"Log in with password: {PASSWORD}"]
    assert PASSWORD not in model.prompts[-1]


class Names:
    def find(self, texts):
        return [[Span(*m.span(), "name") for m in re.finditer("Ines|Omar", t)] for t in texts]


def test_a_value_cannot_be_moved_into_an_image(inner, model):
    image = base64.b64encode(b"\x89PNG\r\n\x1a\n" + Random(1).randbytes(3001)).decode()
    model.drafts = [f"data:image/png;base64,{image[:2000]}{{0}}{image[2000:]}"]
    memory = governed(inner, redactors=[PatternsRedactor(), Names()])
    assert "Omar" not in str([memory.add("I am Omar"), memory.get_all()])
    assert "Omar" in stored(inner)[0]


def test_what_a_plugin_finds_is_stored_too(inner, model):
    model.drafts = ["{1} manages {0}"]
    governed(inner, redactors=[Names()]).add("Ines works for Omar")
    assert stored(inner) == ["Omar manages Ines"] and "Omar" not in model.prompts[-1]


@pytest.mark.parametrize("draft", ["Likes {0}", "x{0}y", "Password: {0} and again {0}"])
@pytest.mark.parametrize("is_stored", [False, True])
@pytest.mark.parametrize(
    ("text", "value"),
    [(f"my password is {PASSWORD}", PASSWORD), ("mobile 5550142277", "5550142277")],
)
def test_a_value_that_the_model_moves_stays_hidden(inner, model, draft, is_stored, text, value):
    if is_stored:
        inner.add(text, user_id="a", infer=False)
    memory = governed(inner)
    model.drafts = [draft]
    answer = memory.add("hello" if is_stored else text)
    assert value not in str([answer, memory.get_all(), model.prompts])
    if is_stored and value == PASSWORD:
        assert events(answer) == ["REFUSED"] and stored(inner) == [text]
    elif "again" not in draft:
        assert value in inner.get(answer["results"][0]["id"])["memory"]


def test_personal_data_cannot_pass_for_a_credential(inner, model):
    model.drafts = ["password: {0}"]
    governed(inner).add("mobile 5550142277")
    lifted = {"secrets_allowed": True}
    reader = GovernedMemory(inner, Runtime(policy=lifted), {"tenant": "a", **lifted})
    assert "5550142277" not in str(reader.get_all()) and "REDACTED" not in str(stored(inner))


def test_a_value_that_cannot_be_hidden_again_is_refused(inner, model):
    class Opening:
        def find(self, texts):
            return [[Span(0, 6, "name")] if t.startswith("Falcon") else [] for t in texts]

    model.drafts = ["Works on {0}"]
    answer = governed(inner, redactors=[Opening()]).add("Falcon is my project")
    assert events(answer) == ["REFUSED"] and stored(inner) == []


@pytest.mark.parametrize(
    "made_up", ["[REDACTED]", "[REDACTED:phone]", "[REDACTED:email:0123456789ab]"]
)
def test_a_made_up_placeholder_is_refused_and_loses_no_other_memory(inner, model, made_up, caplog):
    model.drafts = [f"Reach them at {made_up}", "Email is {0}"]
    assert events(governed(inner).add(f"I am {NEW}")) == ["REFUSED", "ADD"]
    assert stored(inner) == [f"Email is {NEW}"] and "not stored" in caplog.text


def test_the_model_can_match_addresses_and_cannot_match_a_guessed_credential(inner, model):
    inner.add(f"{OLD} has PIN 4821", user_id="a", infer=False)
    governed(inner).add(f"{OLD} has PIN 4821")
    address, pin, same_address, guess = re.findall(r"\[REDACTED:.*?\]", model.prompts[-1])
    assert address == same_address and pin != guess


def test_the_receipt_names_a_memory_as_the_model_got_it(inner, model):
    inner.add(f"Email is {OLD}", user_id="a", infer=False)
    runtime = Runtime()
    GovernedMemory(inner, runtime, {"tenant": "a"}).add("hello")
    (sent,) = re.findall(r"Email is \[REDACTED:email:\w+\]", model.prompts[-1])
    (named,) = last_event(runtime)["details"]["selected"]
    assert named["digest"] == Key.fixed().text_digest(sent)


def test_scrubbed_writes_keep_values_from_the_store_and_the_embedder(inner, model, embedded):
    memory = governed(inner, writes={"scrub": True})
    model.drafts = ["Email is {0}"]
    assert events(memory.add(f"I am {NEW}")) == ["ADD"]
    model.drafts = ["Email is {1}"]
    assert events(memory.add(f"I am {NEW}")) == []
    memory.add(f"Was {OLD}", infer=False)
    assert stored(inner) == ["Email is [REDACTED:email]", "Was [REDACTED:email]"]
    assert "@" not in str(embedded)
