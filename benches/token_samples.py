"""Passages of about a memory's length, by kind of text, for `bench_tokens.py`."""

import base64
import gettext
import json
import random
import string
import sysconfig
import uuid
from pathlib import Path

from outside_data import DATA, MEMORIES, has_data

LOCALES = Path("/usr/share/locale")
LANGUAGES = {
    "de": "German",
    "fi": "Finnish",
    "ru": "Russian",
    "el": "Greek",
    "ar": "Arabic",
    "hi": "Hindi",
    "ta": "Tamil",
    "th": "Thai",
    "ja": "Japanese",
    "ko": "Korean",
    "am": "Amharic",
}
LENGTH, COUNT = 300, 200


def passages():
    """Up to `COUNT` passages of each kind. A kind whose source is missing is left out."""
    rng = random.Random(0)
    kinds = memories() | translations() | code() | generated(rng)
    samples = {}
    for kind, texts in kinds.items():
        whole = " ".join(texts)
        starts = range(0, len(whole) - LENGTH, LENGTH)
        if starts := rng.sample(starts, min(COUNT, len(starts))):
            samples[kind] = [whole[start : start + LENGTH] for start in starts]
    return samples


def memories():
    if not has_data(*MEMORIES, otherwise="English, JSON, Chinese and Vietnamese are skipped"):
        return {}

    def lines(name):
        return map(json.loads, (DATA / "memory" / name).read_bytes().splitlines())

    def chats(name):
        users = json.loads((DATA / "memory" / name).read_bytes()).values()
        days = [day for user in users for day in user["history"].values()]
        return [text for day in days for turn in day for text in turn.values()]

    def notes(name):
        return [note for row in lines(name) for note in row.get("observations", [])]

    turns = [turn for row in lines("bfcl-memory.jsonl") for [turn] in row["question"]]
    support = [turn for row in lines("tau-airline.jsonl") for turn in row["traj"]]
    return {
        "English chat": chats("memorybank-en.json"),
        "English monologue": [turn["content"] for turn in turns],
        "English support": [t["content"] or "" for t in support if t["role"] != "tool"],
        "English notes": notes("mcp-graph-dmetrics.jsonl"),
        "English capitals": [text.upper() for text in chats("memorybank-en.json")],
        "JSON": [turn["content"] for turn in support if turn["role"] == "tool"],
        "Chinese": chats("memorybank-zh.json"),
        "Vietnamese": [note for note in notes("mcp-graph-vi.jsonl") if not note.isascii()],
    }


def translations():
    """The messages of GLib and GTK, where the system has them."""
    kinds = {name: [] for name in LANGUAGES.values()}
    for language, name in LANGUAGES.items():
        for path in sorted(LOCALES.glob(f"{language}/LC_MESSAGES/g[lt][ik]*20*.mo")):
            with path.open("rb") as file:
                messages = gettext.GNUTranslations(file)._catalog.items()
            kinds[name] += [text for key, text in messages if key and not {"%", "_"} & set(text)]
    return kinds


def code():
    files = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    return {"Python": [path.read_text("utf-8") for path in files]}


def generated(rng):
    makers = {
        "numbers": lambda: f"{rng.uniform(0, 10 ** rng.randint(1, 7)):.{rng.randint(0, 3)}f},",
        "SHA-256": lambda: rng.randbytes(32).hex(),
        "UUIDs": lambda: str(uuid.UUID(bytes=rng.randbytes(16))),
        "base64": lambda: base64.b64encode(rng.randbytes(57)).decode(),
        "random letters": lambda: "".join(rng.choices(string.ascii_lowercase, k=26)),
        "emoji": lambda: "".join(chr(rng.randint(0x1F400, 0x1F64F)) for _ in range(3)),
    }
    return {kind: [make() for _ in range(3000)] for kind, make in makers.items()}
