"""Binary payloads in base64 stay whole, and hide no secret that stands beside them."""

import base64
import json
import random
import re
import struct
import textwrap
import time

import pytest

import phase_memory
from phase_memory import Runtime
from phase_memory.adapters.patterns import PatternsRedactor
from phase_memory.ports.adapter import Span
from phase_memory.redaction import Scrubber
from phase_memory.redaction.stream import scrub_stream

PNG = b"\x89PNG\r\n\x1a\n"
AWS = "AK" + "IAQ3ZT7RW2MXN5BV6C"
GITHUB = "gh" + "p_" + "aB3dE6gH9jK2mN5pQ8sT1vW4yZ7cF0iL3oR6"
GOOGLE = "AI" + "zaSyB3dE6gH9jK2mN5pQ8sT1vW4yZ7cF0iL3o"
HUGGING_FACE = "h" + "f_" + "aBcdEfgHijKlmNopQrsTuvWxyZabCdeFgh"
STRIPE = "sk_" + "live_" + "aB3dE6gH9jK2mN5pQ8sT1vW4"
JWT = "ey" + "JhbGciOiJIUzI1NiJ9.ey" + "JzdWIiOiIxMjM0NTYifQ.dBjftJeZ4CVPmB92K27uhbUJU1p1r"
BARE_KEY = "MIIEvQ" + "IBADANBgkqhkiG9w0BAQEFAASCBKcwggSjAgEAAoIBAQC7"


def encoded(size, seed=0):
    return base64.b64encode(PNG + random.Random(seed).randbytes(size)).decode()


def unlucky():
    """Base64 with what a few megabytes of any image spell by chance."""
    text = encoded(6001)
    for number, word in enumerate(["/EAAA", "+LTAI", "/cio", "+ATBB", "/AQVN", "/sk+", "/hf/"], 1):
        text = text[: 999 * number] + word + text[999 * number + len(word) :]
    return text


def url_safe(text):
    return text.translate(str.maketrans("+/", "-_")).replace("_EAAA", "-EAAA").rstrip("=")


def wrapped(text, width=76, gap="\n"):
    return gap.join(text[at : at + width] for at in range(0, len(text), width))


FORMS = {
    "bare": str,
    "data URL": lambda text: f"data:image/png;base64,{text}",
    "URL-safe": url_safe,
    "MIME": lambda text: wrapped(text, gap="\r\n"),
    "URL-safe lines": lambda text: wrapped(url_safe(text), 64),
    "YAML": lambda text: "photo: !!binary |\n" + textwrap.indent(wrapped(text), "    "),
    "Markdown": lambda text: f"See ![the plan](data:application/pdf;base64,{text}) first.",
    "JSON": lambda text: json.dumps({"data": wrapped(text, 60)}).replace("/", "\\/"),
    "no header": lambda text: text[12:],
}


@pytest.mark.parametrize("form", FORMS)
def test_a_payload_stays_whole_while_the_text_around_it_is_scrubbed(form):
    payload = FORMS[form](unlucky())
    assert phase_memory.scrub_many([payload]) == [payload]
    assert phase_memory.scrub(f"ann@example.com\n{payload}\n{AWS}") == (
        f"[REDACTED:email]\n{payload}\n[REDACTED:aws_token]"
    )
    node = {"text": "A photo", "image_url": {"url": payload}}
    assert Runtime().redact([node]).data["nodes"] == [node]


def test_the_end_of_a_payload_does_not_name_a_password():
    tag = f'<img src="data:image/png;base64,{encoded(601)}x+pw==" alt="the plan">'
    assert phase_memory.scrub(tag) == tag


def test_quiet_sound_stays_whole():
    chance = random.Random(3)
    samples = [chance.choice([0, 0, 0, -1, -4, 64, 16, 4, 1]) for _ in range(40_000)]
    sound = base64.b64encode(bytes(200) + struct.pack("<40000h", *samples) + bytes(200)).decode()
    assert phase_memory.scrub(sound) == sound


@pytest.mark.parametrize("form", ["bare", "MIME", "URL-safe"])
def test_a_payload_stays_whole_wherever_a_stream_is_cut(form):
    payload = FORMS[form](unlucky()[:7500] * 80)
    text = f"{payload}\n{AWS}\n"
    pieces = (text[at : at + 70_001] for at in range(0, len(text), 70_001))
    assert "".join(scrub_stream(pieces, phase_memory.scrub)) == f"{payload}\n[REDACTED:aws_token]\n"


@pytest.mark.parametrize("secret", [AWS, GITHUB, GOOGLE, HUGGING_FACE, STRIPE, JWT, BARE_KEY])
def test_an_image_hides_no_secret_beside_it_or_behind_its_header(secret):
    image = encoded(2272)
    for text in [
        f"data:image/png;base64,{secret}",
        f"data:image/png;base64,iVBORw0KGgo/{secret}/{image}",
        f"{image}/{secret}",
        f"{url_safe(image)}-{secret}",
        f"{image} {secret} {image}",
        f"{wrapped(image)}\n{secret}\n{wrapped(image)}",
    ]:
        assert secret not in phase_memory.scrub(text)


@pytest.mark.parametrize("secret", [AWS, GITHUB, GOOGLE, STRIPE, JWT, BARE_KEY])
def test_a_secret_that_chance_cannot_spell_is_found_in_the_middle_of_an_image(secret):
    image = encoded(2272)
    assert secret not in phase_memory.scrub(f"{image}/{secret}/{image}")
    assert secret not in phase_memory.scrub(url_safe(f"{image}+{secret}+{image}"))


def test_a_list_of_tokens_is_no_payload():
    tokens = ["s" + "k-" + re.sub(r"\W", "", encoded(99, seed))[12:73] for seed in range(12)]
    assert phase_memory.scrub("\n".join(tokens)) == "\n".join(["[REDACTED:openai_token]"] * 12)


def test_base64_that_is_named_as_a_secret_goes_whole():
    payload = unlucky()
    assert phase_memory.scrub(f"client_secret={payload}") == "client_secret=[REDACTED:secret]"
    assert phase_memory.scrub(f"Authorization: Basic {payload}") == (
        "Authorization: Basic [REDACTED:authorization]"
    )


class Finder:
    name = "finder"

    def __init__(self, pattern, credential=False):
        self.pattern, self.credential = pattern, credential

    def find(self, texts):
        return [
            [Span(*each.span(), "mine", self.credential) for each in re.finditer(self.pattern, t)]
            for t in texts
        ]


@pytest.mark.parametrize("form", FORMS)
def test_a_plugin_does_not_damage_a_payload(form):
    payload = FORMS[form](unlucky())
    scrubber = Scrubber([PatternsRedactor(), Finder(r"\d{2}|Dana")], bytes(32))
    payload = payload.replace(";base64", "")
    assert scrubber.scrub([f"Room 12: {payload}\nDana"])[0] == [
        f"Room [REDACTED:mine]: {payload}\n[REDACTED:mine]"
    ]


def test_a_plugin_may_take_a_whole_payload_or_a_credential_at_its_end():
    image = encoded(2272)
    assert Scrubber([Finder(r"\S{99,}")], bytes(32)).scrub([image])[0] == ["[REDACTED:mine]"]
    scrubber = Scrubber([Finder(r"ACME\d{6}", credential=True)], bytes(32))
    assert scrubber.scrub([f"{image}ACME123456"])[0] == [f"{image}[REDACTED:mine]"]


def test_time_is_linear_in_base64_that_is_all_triggers():
    def seconds(count):
        started = time.process_time()
        phase_memory.scrub("A" * 200 + "-sk-" * count + "A" * 200)
        return time.process_time() - started

    seconds(10)
    assert seconds(16_000) < 30 * max(seconds(2000), 0.002)
