"""The readers of other systems' files.

Each input is read twice: as it is, and with a restricted record planted among its own. `$$` in an
input stands for a secret, so that the fuzzer can move one about without damaging it.
"""

import csv
import io
import json
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from zlib import crc32

from phase_memory import InvalidInput, Runtime, _kernels
from phase_memory.formats import front_matter
from phase_memory.testing import FixedClock
from support import TOKEN
from twins import assert_twins_agree

MARK = "zq7marked"
RESTRICTED = {"labels": ["restricted"]}
POLICY = {"denied_labels": ["restricted"], "tenant": "acme"}
MAY_DIFFER = {"read_in_python": None, "slow_path": None}


def assert_clean(said):
    said = str(said).lower()
    assert MARK not in said, "restricted text came out"
    assert TOKEN[4:].lower() not in said, "a secret came out"


class ListSink:
    def __init__(self):
        self.events = []

    def write(self, events):
        self.events += [each.to_dict() for each in events]


SINK = ListSink()


def new_runtime():
    return Runtime(clock=FixedClock(), policy=POLICY, sinks=[SINK])


runtime = cache(lambda _backend: new_runtime())


def redact(file):
    output = io.BytesIO()
    envelope = runtime(_kernels.backend()).redact(file, output, skip_invalid=True)
    records = [json.loads(line) for line in output.getvalue().split(b"\n")[:-1]]
    return records, envelope.data | MAY_DIFFER, [*envelope.diagnostics]


def prompt(file):
    envelope = runtime(_kernels.backend()).compile_package(file)
    return envelope.data["text"], [*envelope.diagnostics]


def scan(file):
    return runtime(_kernels.backend()).scan(file).data | MAY_DIFFER


def store(file):
    own = new_runtime()
    imported = own.import_graph(file, "g", skip_invalid=True, policy_context={"all_tenants": True})
    return [*imported.diagnostics], own.export_graph("g").data["nodes"]


def read(data, name, works):
    data = data.replace(b"$$", f" {TOKEN} ".encode())

    def on_file(work):
        file = io.BytesIO(data)
        file.name = name
        return work(file)

    for work in works:
        SINK.events.clear()
        assert_clean([assert_twins_agree(partial(on_file, work)), SINK.events])


def check(name, plant, data):
    """The twins agree, and neither results nor errors nor events have what was planted."""
    if MARK.encode() in data.lower() or TOKEN[4:].lower().encode() in data.lower():
        return  # the fuzzer has learnt it from a comparison, and has put it where it is allowed
    choice = crc32(data)
    works = [redact, (prompt, scan, store)[choice % 3]]
    read(data, name, works)
    if planted := plant(data, choice // 3):
        read(planted, name, works)


def among_records(record, *keys):
    """Plants `record` as the first line, or within the list under one of `keys`."""

    def plant(data, choice):
        try:
            records = [json.loads(line) for line in data.splitlines()]
        except (ValueError, RecursionError):
            return b"%b\n%b" % (json.dumps(record).encode(), data)
        records.insert(choice % (len(records) + 1), record)
        lines = "\n".join(map(json.dumps, records))
        files = [lines, json.dumps(records), *(json.dumps({key: records}) for key in keys)]
        return files[choice // 16 % len(files)].encode()

    return partial(check, "dump.json", plant)


def in_every_list(data, _):
    """Each list of records at the top of a document gets a restricted one."""
    with suppress(ValueError, RecursionError):
        if isinstance(document := json.loads(data), dict) and document.keys() <= LISTS:
            for records in document.values():
                if isinstance(records, list):
                    records.append({"id": "planted", "text": MARK, **RESTRICTED})
            return json.dumps(document, indent=1).encode()
    return None


def as_first_row(data, choice):
    """It has the other cells of the row that was first."""
    try:
        header, first, *others = csv.reader(io.StringIO(data.decode()))
    except (ValueError, csv.Error):
        return None
    rows = [["content", "label", *header], [MARK, "restricted", *first]]
    rows += [["Another row", "", *row] for row in others]
    csv.writer(output := io.StringIO(), delimiter=",;\t|"[choice % 4]).writerows(rows)
    return output.getvalue().encode()


def in_front_matter(data, _):
    return b"---\nlabels: [restricted]\n%b\n%b" % (data.removeprefix(b"---\n"), MARK.encode())


def value_of(data):
    return front_matter.parse(front_matter.decode(data)[0])


def markdown(data):
    """A file that the backend can read is also written back as it was, and survives an edit."""
    check("note.md", in_front_matter, data)
    with suppress(InvalidInput):
        value = value_of(data)
        assert front_matter.encode(value, data) == data
        edited = value | {"text": f"---\n{value['text']}"}
        assert value_of(front_matter.encode(edited, data)) == edited


def seeds(name, *documents):
    """Each line alone, all of them together, and whole documents that may have them at `%b`."""
    records = (Path(__file__).parent / "seeds" / f"{name}.jsonl").read_bytes().splitlines()
    whole = (each.replace(b"%b", b", ".join(records)) for each in documents)
    return [*records, b"\n".join(records), *whole]


LISTS = {"nodes", "edges", "memories", "results", "items", "data", "messages", "facts", "episodes"}
TABLES = [
    b'id,text,tenant,score\na,"Uses $$, and ""more""",acme,"0,5"\nb,x,,1\n',
    b'tags,expires_at,metadata,$$\nt;u,31.01.2030,"{""secret"": true}",x\n,1900000000,[1],$$\n',
    b"\xef\xbb\xbfAn export of $$\r\n\r\nmemory;user_id;secret\r\n$$;acme;no\r\n;;\r\nx;acme\r\n",
    b"source\ttarget\ttext\tid\na\tb\t\t\n\t\t$$\ta\n",
    b"uuid,fact,name,summary,episodes\nf,$$,,,\"['n']\"\nn,,Ann,x,\n",
]
NOTES = [
    b"# Tea\n\nUses $$\n",
    b"---\ntags: [a, '$$']\nexpires_at: 2030-01-01  # $$\n---\nUses $$\n",
    b"---\nmetadata:\n  secret: no\n  $$: {n: 007, <<: {b: 1.5}}\nderived_from:\n- a.md\n...\nx",
    b"---\ntitle: |\n  $$\n? key\n: !!str &a 1\ntenant: acme\n---\n---\nx",
    b"\xef\xbb\xbf--- yaml\r\nuser_id: acme\r\n---\r\n$$\r\n",
    "---\ntrust zone: web\n---\nx\n".encode("utf-16"),
]
ITEM = {"namespace": ["memories", "acme"], "key": "planted", "value": {"text": MARK, **RESTRICTED}}
MEMORY = {"id": "planted", "memory": MARK, "user_id": "acme", "metadata": RESTRICTED}
ENTITY = {"type": "entity", "name": "Planted", "entityType": "x", "observations": [MARK]}
EPISODE = {"uuid": "planted", "content": MARK, "source_description": "chat", "metadata": RESTRICTED}
MESSAGE = {"role": "user", "content": [{"type": "text", "text": MARK}], **RESTRICTED}
TARGETS = {
    "langgraph": (among_records(ITEM, "items"), seeds("langgraph", b"[%b]")),
    "mem0": (
        among_records(MEMORY, "results"),
        seeds("mem0", b'{"results": [%b], "relations": []}'),
    ),
    "mcp": (
        among_records(ENTITY | RESTRICTED, "entities"),
        seeds("mcp", b'{"entities": [%b], "relations": [{"from": "Ann", "to": "Bo"}]}'),
    ),
    "zep": (
        among_records(EPISODE, "episodes", "nodes"),
        seeds("zep", b'{"episodes": [%b], "nodes": [], "edges": []}'),
    ),
    "chat": (among_records(MESSAGE, "messages"), seeds("chat", b'{"messages": [%b]}')),
    "document": (partial(check, "dump.json", in_every_list), seeds("document")),
    "csv": (partial(check, "table.csv", as_first_row), TABLES),
    "markdown": (markdown, NOTES),
}
