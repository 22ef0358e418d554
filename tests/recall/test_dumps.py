"""The fast paths for dumps, edges and derived nodes give what the plain way gives."""

import hashlib
import io
import json
import os
import random

import pytest

from phase_memory import Runtime, backend
from phase_memory.digest import Key
from phase_memory.ports import Decision
from phase_memory.recall import references
from twins import outcome

KEY = Key(bytes(32))
SEEDS = range(int(os.environ.get("DUMP_SEEDS", "8")))
MAIL = "write to ann@example.com"
DIGEST = hashlib.md5(MAIL.encode()).hexdigest()
NAMES = [*(f"n{n}" for n in range(12)), "0", "1", "7", 'q"\\\n\x7f', "é", "bo@example.com"]
NAMES += [KEY.opaque_id("n1"), KEY.opaque_id("n2")]
ODD = [
    None,
    "",
    0,
    7,
    1.5,
    True,
    False,
    [],
    {},
    ["ann"],
    [7],
    [["restricted"]],
    {"a": 1},
    "0",
    MAIL,
]
RESTRICTIONS = [
    *({key: ["restricted"]} for key in ("labels", "Labels", "label", "tags", "metadata.labels")),
    *({key: who} for key in ("tenant", "tenantId", "user_id", "owner") for who in ("ann", "bo")),
    {"labels": ["ok", "team-1"]},
    {"labels": ["ok", "a,Restricted"]},
    {"labels": ["team/restricted", "x"]},
    {"labels": ["[REDACTED:email]", "ok"]},
    {"labels": ["ok"], "Labels": ["ok", "team-2"]},
    {"labels": "ok"},
    {"labels": ["x", "RESTRICTED", "y"], "label": ["OK"]},
    {"labels": ["x", "ｒｅｓｔｒｉｃｔｅｄ"]},
    {"labels": ["x", "rest\u200bricted"]},
    {"labels": ["x", ["restricted"], "y"]},
    {"labels": ["x", 7, "y"]},
    {"labels": ["x", "\x1b[1m"]},
    {"labels": ["x"], "metadata": {"labels": ["y"]}},
    {"labels": [f"{n:x}" for n in range(1001)]},
    {"tenant": "bo", "metadata": {"tenant": "cy"}},
    {"tenant": "bo", "user_id": "ann"},
    *({"tenant": who} for who in (7, "7", 7.0, "Ann", "not ann", "not None")),
    {"labels.0": "restricted"},
    {"tags": ["tea", "ok"]},
    {"tags": {"restricted": True}},
    {"secret": True},
    {"is_secret": "yes"},
    {"trust_zone": "web"},
    {"reauthorization": "manager"},
    {"status": "deleted"},
    {"archived": True},
    {"expires_at": "2001-01-01T00:00:00Z"},
    {"org": "bo"},
    {"source_classes": {"gone": {"labels": ["restricted"]}}},
]
KEYS = [
    *("namespace", "key", "Key", "value", "Value", "name", "Name", "entityType", "observations"),
    *("from", "to", "To", "relationType", "type", "source", "target", "id", "kind", "text"),
    *("content", "memory", "metadata", "policy", "score", "phase", "nodes", "messages", "hash"),
    *("labels", "tenant", "user_id", "secret", "derived_from", "expires_at", "created_at", MAIL),
]
NAMESPACES = [["memories", "ann"], ["memories", "bo"], ["bo"], ["memories"], ["ann", "facts"]]
ODD_NAMESPACES = [
    ["users"],
    ["ann", "bo"],
    "ann",
    [],
    ["memories", 7],
    ["bo@example.com"],
    ['"0"]'],
]
FIELDS = [
    {"tenant": "namespace.1"},
    {"tenant": "key"},
    {"tenant": "name"},
    {"tenant": "value.org"},
    {"tenant": "value.content.org"},
    {"tenant": "owner"},
    {"labels": "observations"},
    {"labels": "relationType"},
    {"labels": "value.text"},
    {"text": "value.content"},
    {"text": "value"},
    {"id": "key"},
    {"kind": "value.kind"},
    {"not_tenant": "user_id"},
    {"ordinary": "status"},
]
CONTEXTS = [
    {"tenant": "ann", "denied_labels": ["restricted"]},
    {"all_tenants": True, "denied_labels": ["restricted"]},
    {"all_tenants": True, "required_labels": ["ok"], "secrets_allowed": True},
    {"denied_labels": ["restricted"]},
    {"tenant": "7", "required_labels": ["ok"], "denied_labels": ["team"]},
]


class Maker(random.Random):
    def text(self):
        return self.choice(["likes tea", "a\nb", "会议", MAIL])

    def restriction(self, depth=0):
        if self.random() < 0.12 and depth < 4:
            inner = self.restriction(depth + 1)
            held = self.choice([inner, inner, [inner], json.dumps(inner)])
            return {self.choice(["metadata", "policy", "content", "Content", "other"]): held}
        if self.random() < 0.1:
            return {"derived_from": self.sample(NAMES, self.randrange(3))}
        return dict(self.choice(RESTRICTIONS)) if depth or self.random() < 0.2 else {}

    def record(self):
        name, other = self.choices(NAMES, k=2)
        if self.random() < 0.3:
            name = f"only{self.random()}"
        value = {"content": self.text(), **self.restriction()}
        for _ in range(self.choice([0, 0, 1, 1, 2, 3])):
            value = {"kind": "Memory", "content": value, **self.restriction()}
        namespace = self.choice(NAMESPACES if self.random() < 0.9 else ODD_NAMESPACES)
        plain = [
            {"namespace": namespace, "key": name, "value": value},
            {"type": "entity", "name": name, "entityType": other, "observations": [self.text()]},
            {"type": "relation", "from": name, "to": other, "relationType": self.text()},
            {"source": name, "target": other},
            {"id": name, "text": self.text()},
            {"id": name, "text": self.text(), "derived_from": [other]},
            {"id": name, "memory": (text := self.text()), "hash": DIGEST, "metadata": None},
            {
                "memory": text,
                "hash": self.choice([DIGEST, *ODD]),
                self.choice(["x", "kind"]): DIGEST[:8],
            },
        ]
        record = self.choices(plain, self.weights)[0] | self.restriction()
        if self.random() < 0.15:
            record[self.choice(KEYS)] = self.choice(ODD)
        if self.random() < 0.04:
            del record[self.choice([*record])]
        return dict(self.sample([*record.items()], len(record))) if self.random() < 0.2 else record

    def line(self):
        separators = self.choice([(",", ":"), (", ", ": "), (" , ", " : ")])
        line = json.dumps(self.record(), separators=separators, ensure_ascii=self.random() < 0.5)
        if self.random() < 0.1:
            letter = self.choice("lkvst")
            line = line.replace(f'"{letter}', f'"\\u{ord(letter):04x}')
        if self.random() < 0.04:  # a key may now be there twice
            member = json.dumps({self.choice(KEYS): self.choice([*ODD, ["restricted"]])})
            line = member[:-1] + ("," + line[1:] if line != "{}" else "}")
        return line

    def lines(self, count):
        self.weights = [self.choice([0.02, 1]) for _ in range(8)]
        return ['{"id":"first","text":"a"}', *(self.line() for _ in range(count))]


def redacted(lines, context, fields=None, **options):
    output, source = io.BytesIO(), io.BytesIO("\n".join(lines).encode())
    runtime = Runtime(key=KEY, fields=fields)
    envelope = runtime.redact(source, output, policy_context=context, **options)
    return output.getvalue().splitlines(), dict(envelope.data), list(envelope.diagnostics)


def assert_as_the_plain_way(monkeypatch, *arguments, **options):
    """The plain way reads each record in Python, and has no directory."""

    def work():
        output, data, diagnostics = redacted(*arguments, **options)
        return output, data | {"read_in_python": None, "slow_path": None}, diagnostics

    with monkeypatch.context() as patch:
        patch.setattr(references, "MOST_BYTES", -1)
        expected = outcome("python", work)
        assert outcome("rust", work) == expected
    assert outcome("rust", work) == expected
    return expected


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("skip_invalid", [False, True])
def test_odd_dumps_are_redacted_as_in_python(monkeypatch, seed, skip_invalid):
    make = Maker(seed)
    monkeypatch.setattr("phase_memory.formats.input.CHUNK_BYTES", make.choice([700, 1 << 20]))
    for fields in ({}, FIELDS[seed % len(FIELDS)]):
        context, lines = make.choice(CONTEXTS), make.lines(make.choice([25, 120]))
        if "tenant" in context:  # an owner in doubt would stop the job
            fields = {"not_tenant": ["owner", "org"]} | fields
        if not skip_invalid:  # leave out the bad lines, so that the input counts as complete
            *_, notices = redacted(lines, CONTEXTS[1], fields, skip_invalid=True)
            bad = {int(it["place"].split()[-1]) for it in notices if it["code"] == "skipped_line"}
            lines = [line for number, line in enumerate(lines, 1) if number not in bad]
        assert_as_the_plain_way(monkeypatch, lines, context, fields, skip_invalid=skip_invalid)


def test_the_hash_of_a_scrubbed_memory_is_blanked(monkeypatch):
    texts = [MAIL, "tea"]
    lines = [json.dumps({"memory": text, "hash": DIGEST, "user_id": "ann"}) for text in texts]
    output, *_ = assert_as_the_plain_way(monkeypatch, lines, CONTEXTS[0])
    assert [json.loads(line)["hash"] for line in output] == ["[REDACTED]", DIGEST]


@pytest.mark.parametrize("key", ["password", "tea", "id"])
def test_a_key_names_the_value_beside_it(monkeypatch, key):
    word = "hunter" + "2x9!"
    values = [{"value": word}, {"value": [word]}, {"value": {"value": word}}, {"note": word}]
    lines = [json.dumps({"namespace": ["ann"], "key": key, "value": each}) for each in values]
    output, *_ = assert_as_the_plain_way(monkeypatch, lines, CONTEXTS[0])
    assert (word.encode() in output[0]) == (key != "password")


class Choosy:
    name = "choosy"

    def decide(self, requests):
        classes = [each.node_class for each in requests]
        return [Decision(not it or (it.tenant != "bo" and "x" not in it.labels)) for it in classes]


def test_a_gateway_that_minds_labels_and_tenants_is_shown_them():
    records = [{"tenant": "cy"}, {"tenant": "bo"}, {"labels": ["y"]}, {"labels": ["x"]}]
    source = io.BytesIO("\n".join(json.dumps({"text": "a", **it}) for it in records).encode())
    Runtime(gateway=Choosy()).redact(source, output := io.BytesIO(), policy_context=CONTEXTS[1])
    texts = [json.loads(line)["text"] for line in output.getvalue().splitlines()]
    assert texts == ["a", "[REDACTED]", "a", "[REDACTED]"]


def entity(name, *observations, **fields):
    return {"name": name, "entityType": "person", "observations": observations, **fields}


def relation(source, target):
    return {"type": "relation", "from": source, "to": target, "relationType": "knows"}


def item(user, key, **value):
    return {"namespace": ["memories", user], "key": key, "value": {"content": MAIL, **value}}


def graph(make):
    """Mostly distinct ids and plain fields, so that edges and derived nodes fall into groups."""
    names = [*NAMES, *(f"m{number}" for number in range(40))]
    fields = [{}] * 4 + [{"secret": True}, {"labels": ["restricted"]}, {"labels": ["ok"]}]
    fields += [{"tenant": "ann"}, {"tenant": "bo"}, {"status": "deleted"}]

    def reference():
        name = make.choice(names)
        ids = [name, KEY.opaque_id(name), KEY.opaque_id(f'["memories","ann","{name}"]')]
        return make.choices(ids, [10, 1, 1])[0]

    def derived(name):
        sources = [reference() for _ in range(make.choice([1, 1, 2, 3]))]
        return {"id": name, "text": make.text(), "derived_from": sources}

    for name in make.sample(names, 48) + make.sample(names, 8):
        plain = {"id": name, "text": make.text()}
        kinds = [plain, entity(name, make.text()), derived(name), item("ann", name)]
        yield make.choices(kinds, [4, 3, 2, 1])[0] | make.choice(fields)
    for number in range(150):
        ends = reference(), reference()
        kinds = [{"source": ends[0], "target": ends[1]}, relation(*ends), derived(f"d{number}")]
        yield make.choice(kinds) | make.choice([{}, {}, make.choice(fields)])


@pytest.mark.parametrize("seed", SEEDS)
def test_graphs_are_redacted_as_in_python(monkeypatch, seed):
    make = Maker(seed)
    monkeypatch.setattr("phase_memory.formats.input.CHUNK_BYTES", make.choice([4000, 1 << 20]))
    lines = [*map(json.dumps, graph(make))]
    make.shuffle(lines)
    lines += make.choice([[], [], ['{"source":"m1","target":"m2","secret":"maybe"}']])
    context = CONTEXTS[seed % len(CONTEXTS)]
    _, data, _ = assert_as_the_plain_way(monkeypatch, lines, context, skip_invalid=True)
    assert data["withheld"] > 0


def test_plain_dumps_stay_out_of_python(monkeypatch):
    records = [item("ann", "a"), item("bo", "b"), item("ann", "c", labels=["restricted"])]
    records += [relation("Al", "Cy"), relation("Al", "Di"), relation("Cy", "Al")]
    records += [entity("Al", "tea"), entity("Cy"), entity("Di", "tea", secret=True)]
    lines = [*map(json.dumps, records)]
    output, *_ = assert_as_the_plain_way(monkeypatch, lines, CONTEXTS[0])
    names = [
        each.get("id") or each.get("key") or each.get("name") for each in map(json.loads, output)
    ]
    hidden_item, hidden_entity = KEY.opaque_ids(['["memories","ann","c"]', "Di"])
    assert names == ["a", hidden_item, None, None, "Al", "Cy", hidden_entity]
    assert redacted(lines, CONTEXTS[0])[1]["read_in_python"] == (0 if backend() == "rust" else 9)


@pytest.mark.parametrize(
    "node",
    [
        {"id": DIGEST, "text": MAIL},
        {"id": DIGEST, "text": "tea", MAIL: 1},
        entity(DIGEST, MAIL),
    ],
)
def test_a_reference_to_a_digest_is_renamed_before_its_node_comes(monkeypatch, node):
    edges = [{"source": "a", "target": "a"}, {"source": "a", "target": DIGEST}]
    lines = [*map(json.dumps, [*edges, relation("a", DIGEST), {"id": "a", "text": "tea"}, node])]
    output, *_ = assert_as_the_plain_way(monkeypatch, lines, CONTEXTS[0])
    assert len(output) == 5
    assert DIGEST.encode() not in b"".join(output)


@pytest.mark.parametrize(
    "finder",
    [
        {"id": DIGEST, "text": MAIL},
        {"id": "b", "text": MAIL, "derived_from": [DIGEST]},
        {"source": "a", "target": DIGEST, "note": MAIL},
        item("ann", DIGEST),
    ],
)
@pytest.mark.parametrize("order", [1, -1])
def test_a_digest_id_is_renamed_in_records_with_nothing_to_scrub(monkeypatch, finder, order):
    plain = [{"id": DIGEST, "text": "tea"}, item("ann", DIGEST, content="tea")]
    referring = [{"source": "a", "target": end} for end in (DIGEST, "a")]
    referring += [{"id": "c", "text": "tea", "derived_from": [end]} for end in (DIGEST, "a")]
    withheld = [{"id": DIGEST, "text": "tea", "secret": True}]
    for others in (plain, plain + referring, withheld):
        if others is withheld and DIGEST not in (finder.get("id"), finder.get("key")):
            continue  # what refers to a withheld node does not leave, and so finds no digest
        lines = [*map(json.dumps, [{"id": "a", "text": "tea"}, *others, finder][::order])]
        output, *_ = assert_as_the_plain_way(monkeypatch, lines, CONTEXTS[0])
        assert len(output) == len(lines)
        assert DIGEST.encode() not in b"".join(output)


def test_a_digest_id_stays_renamed_in_later_chunks(monkeypatch):
    monkeypatch.setattr("phase_memory.formats.input.CHUNK_BYTES", 100)
    lines = [json.dumps({"id": DIGEST, "text": text}) for text in [MAIL, *["tea"] * 50]]
    output, *_ = assert_as_the_plain_way(monkeypatch, lines, CONTEXTS[0])
    assert [json.loads(line)["id"] for line in output] == [KEY.opaque_id(DIGEST)] * 51


def test_dangling_edges_beyond_the_last_notice_are_kept(monkeypatch):
    monkeypatch.setattr("phase_memory.formats.input.CHUNK_BYTES", 100)
    monkeypatch.setattr("phase_memory.recall.notices.MOST", 3)
    lines = [json.dumps(relation("Al", f"n{number}")) for number in range(60)]
    _, data, notices = assert_as_the_plain_way(monkeypatch, lines, CONTEXTS[0])
    assert (data["edges_kept"], len(notices)) == (60, 3)
