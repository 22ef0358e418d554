"""Texts to time scrubbers on: chat, prose, code and tool JSON, some with a value planted."""

import json
import random
import string
import sysconfig
import uuid
from pathlib import Path

from nodes import make_nodes
from outside_data import DATA, has_data

ALNUM = string.ascii_letters + string.digits


def strings(value):
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from strings(inner)


def memory_strings(name):
    text = (DATA / name).read_text(encoding="utf-8")
    records = text.splitlines() if name.endswith(".jsonl") else [text]
    return [each for record in records for each in strings(json.loads(record))]


def library_code():
    """The standard library's modules, without its tests."""
    folder = Path(sysconfig.get_path("stdlib"))
    paths = sorted(p for p in folder.rglob("*.py") if not {"test", "tests"} & {*p.parts})
    return [p.read_text("utf-8", "replace") for p in paths if "site-packages" not in p.parts]


def cut(texts, size=300):
    """Texts of about `size` bytes, cut at spaces."""
    pieces, words, length = [], [], 0
    for word in "\n".join(texts).split(" "):
        words.append(word)
        if (length := length + len(word.encode()) + 1) >= size:
            pieces.append(" ".join(words))
            words, length = [], 0
    return pieces


def has_real_texts():
    names = ("memory/tau-airline.jsonl", "memory/memorybank-en.json", "memory/bfcl-memory.jsonl")
    return has_data(*names, otherwise="Scrubbing is timed on generated text")


def sources():
    code = cut(library_code())
    if not has_real_texts():
        nodes = list(make_nodes(4000))
        prose = cut(node["text"] for node in nodes)
        records = cut(json.dumps(node | {"text": ""}) for node in nodes)
        return {"chat": prose, "prose": prose, "code": code, "tool JSON": records}
    airline = memory_strings("memory/tau-airline.jsonl")
    chat = [text for text in airline if len(text) > 40 and text[0] not in "[{"]
    return {
        "chat": cut(chat + memory_strings("memory/memorybank-en.json")),
        "prose": cut(memory_strings("memory/bfcl-memory.jsonl")),
        "code": code,
        "tool JSON": cut(text for text in airline if text.startswith(("[", "{"))),
    }


def planted_values(rng):
    """One fresh value of each of twelve common kinds: the words before it, and the value."""

    def run(length, alphabet=ALNUM):
        return "".join(rng.choices(alphabet, k=length))

    def digits(length):
        return run(length, "123456789")

    card = "4" + digits(14)
    card += str(-sum(sum(divmod(int(d) * (2 - i % 2), 10)) for i, d in enumerate(card)) % 10)
    account = digits(18)
    pem = "PRIVATE KEY-----"
    return {
        "e-mail": ("", f"{run(8, string.ascii_lowercase)}@example.com"),
        "phone": ("", f"+1 415-555-01{digits(2)}"),
        "card": ("", " ".join(card[at : at + 4] for at in range(0, 16, 4))),
        "IBAN": ("", f"DE{98 - int(account + '131400') % 97:02}{account}"),
        "SSN": ("SSN ", f"5{digits(2)}-{digits(2)}-{digits(4)}"),
        "IP address": ("", f"203.0.113.{digits(2)}"),
        "AWS key": ("", "AK" + "IA" + run(16, string.ascii_uppercase + "234567")),
        "GitHub token": ("", "gh" + "p_" + run(36)),
        "model key": ("", "sk" + "-ant-api03-" + run(93) + "AA"),
        "JWT": ("", "ey" + "JhbGciOiJIUzI1NiJ9.ey" + f"JzdWIiOiIxMjM0NTY3ODkwIn0.{run(43)}"),
        "private key": ("", f"-----BEGIN {pem}\n{run(64)}\n{run(64)}\n-----END {pem}"),
        "password": ("password=", run(12) + "7"),
    }


def plant(texts, share, seed=0):
    rng = random.Random(seed)
    planted = []
    for text in texts:
        if rng.random() < share:
            words = text.split(" ")
            value = "".join(rng.choice([*planted_values(rng).values()]))
            words.insert(rng.randrange(len(words)), value)
            text = " ".join(words)
        planted.append(text)
    return planted


def chat_with_ids(count):
    """Chat in which nine texts of ten hold a UUID, a commit id and three numbers."""
    rng = random.Random(0)
    texts = []
    for text in rng.choices(sources()["chat"], k=count):
        words = text.split(" ")
        if rng.random() < 0.9:
            ids = [uuid.UUID(bytes=rng.randbytes(16), version=4), rng.randbytes(20).hex()]
            for value in [*ids, *(rng.randrange(10**digits) for digits in (2, 4, 6))]:
                words.insert(rng.randrange(len(words)), str(value))
        texts.append(" ".join(words))
    return plant(texts, 0.02)


def mixed(count, share=0.02):
    """Equal parts of each source, shuffled. Each text is an object of its own."""
    rng = random.Random(0)
    texts = [text for each in sources().values() for text in rng.choices(each, k=count // 4)]
    rng.shuffle(texts)
    return [text.encode().decode() for text in plant(texts, share)]
