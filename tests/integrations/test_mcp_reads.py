import json
import re

import pytest

from mcp_clients import entity, in_process, joined, relation
from phase_memory import Runtime
from phase_memory.digest import Key
from phase_memory.ports import Span
from phase_memory.recall.presenting import Presentation
from phase_memory.recall.tokens import estimate_tokens
from phase_memory.testing import RecordingSink
from stores import of
from support import EMAIL

TOPICS = [
    entity(f"Topic {n}", *(f"Note {n}.{k}: " + "the team agreed " * 9 for k in range(6)))
    for n in range(120)
]
LINKS = [relation(f"Topic {n}", f"precedes {k}", "Topic 0") for n in range(120) for k in range(4)]


@pytest.fixture
def sink():
    return RecordingSink()


@pytest.fixture
def runtime(sink):
    return Runtime(sinks=[sink])


@pytest.fixture
def model(runtime):
    with in_process(runtime) as model:
        yield model


def all_fit(model):
    return all(len(each) <= 100_000 and size(json.loads(each)) <= 25_000 for each in model.sent)


def size(result):
    structure = json.dumps(result["structured_content"], ensure_ascii=False)
    return sum(map(estimate_tokens, [structure, *(each["text"] for each in result["content"])]))


class Terms:
    def __init__(self):
        self.terms = []

    def find(self, texts):
        return [
            [Span(*found.span(), "term") for w in self.terms for found in re.finditer(w, text)]
            for text in texts
        ]


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("read_graph", {}),
        ("search_nodes", {"query": "buy"}),
        ("search_nodes", {"query": "falcon"}),
        ("open_nodes", {"names": ["Plan", "Falcon"]}),
        ("recall", {"query": "buy"}),
    ],
)
def test_what_a_plugin_has_begun_to_find_is_scrubbed_at_once(tool, arguments):
    terms = Terms()
    with in_process(Runtime(redactors=[terms])) as model:
        model("create_entities", entities=[entity("Plan", "Buy Falcon"), entity("Falcon")])
        model("create_relations", relations=[relation("Plan", "buys Falcon", "Falcon")])
        before = model(tool, **arguments)
        terms.terms = ["Falcon"]
        assert "Falcon" in str(before)
        assert "Falcon" not in str(model(tool, **arguments))
        terms.terms = []
        assert model(tool, **arguments) == before


def test_a_receipt_has_the_keys_of_a_recall_and_counts_what_was_returned(runtime, sink, model):
    literal = {"name": "Old", "text": "Old\n- Was [REDACTED:email]"}
    nodes = [each | {"tenant": "acme"} for each in (literal, {"text": "x", "archived": True})]
    runtime.import_graph(nodes, "memory", policy_context={"all_tenants": True})
    model("create_entities", entities=[entity("Dana", f"Mail {EMAIL}", EMAIL), entity("Bob")])
    model("recall", query="mail")
    keys = sink.events[-1]["details"].keys()
    for name, scrubbed in [
        ("Dana", {"email": 2}),
        ("Bob", {}),
        ("Old", {}),
        ("Dana", {"email": 2}),
    ]:
        model("open_nodes", names=[name])
        details = sink.events[-1]["details"]
        assert details.keys() == keys
        assert (details["scrubbed"], details["inactive"], details["allowed"]) == (scrubbed, 1, 6)


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("read_graph", {}),
        ("search_nodes", {"query": "agreed"}),
        ("open_nodes", {"names": [each["name"] for each in TOPICS]}),
    ],
)
def test_a_large_graph_comes_whole_in_pages_that_fit(model, tool, arguments):
    assert "too long" in model("create_entities", entities=TOPICS)["note"]
    model("create_relations", relations=LINKS)
    pages = model.pages(tool, **arguments)
    assert joined(pages) == {"entities": TOPICS, "relations": LINKS}
    assert all_fit(model)
    left = 720 - sum(len(each["observations"]) for each in pages[0]["entities"])
    for part in (f"{left} observations", "480 relations", tool, pages[0]["nextCursor"]):
        assert part in pages[0]["note"]
    assert "note" not in pages[-1]


def test_the_resource_is_the_first_page_and_its_receipt_names_just_that(sink, model):
    model("create_entities", entities=TOPICS)
    resource = model.portal.call(model.client.read_resource, "memory://knowledge-graph")
    details, page = sink.events[-1]["details"], json.loads(resource.contents[0].text)
    assert page == model("read_graph")
    texts = [
        text
        for each in page["entities"]
        for text in (each["name"], *(f"{each['name']}\n- {o}" for o in each["observations"]))
    ]
    assert [each["digest"] for each in details["selected"]] == Key.fixed().text_digests(texts)
    assert details["over_budget"] == 840 - len(texts) > 0


@pytest.mark.parametrize("imported", [False, True])
def test_every_observation_of_a_huge_entity_can_be_read(runtime, model, imported):
    huge = entity("Log", *(f"Entry {n} of the log" for n in range(4000)))
    if imported:
        runtime.import_graph([huge], "memory", **of("acme"))
    else:
        model("create_entities", entities=[huge])
    assert joined(model.pages("open_nodes", names=["Log"]))["entities"] == [huge]
    assert all_fit(model)


@pytest.mark.parametrize("unit", ["word ", "語", "😀", '"\\\x01', " "])
def test_a_text_longer_than_a_page_comes_in_pieces(model, unit):
    long = unit * (50_000 // len(unit))
    model("create_entities", entities=[entity("Log", "First", long, "Last")])
    pages = model.pages("read_graph")
    first, *pieces, last = joined(pages)["entities"][0]["observations"]
    assert (first, "".join(pieces), last) == ("First", long, "Last")
    assert "piece" in pages[1]["note"]
    assert all_fit(model)


def test_a_huge_name_type_or_relation_can_be_read_too(model):
    long = "word " * 25_000
    model("create_entities", entities=[entity(long, kind="long " + long)])
    model("create_relations", relations=[relation("Ada", long, "Bob")])
    model("recall", query="word", max_items=1)
    pages = model.pages("read_graph")
    heads = [each for page in pages for each in page["entities"]]
    assert "".join(each["name"] for each in heads) == long
    assert "".join(each["entityType"] for each in heads) == "long " + long
    assert "".join(each["relationType"] for each in joined(pages)["relations"]) == long
    assert all_fit(model)


def test_writes_between_pages_make_the_next_one_skip_nothing(model):
    model("create_entities", entities=TOPICS)
    cursor = model("read_graph")["nextCursor"]
    second = model("read_graph", cursor=cursor)["entities"]
    model("delete_entities", entityNames=["Topic 0", "Topic 1"])
    assert model("read_graph", cursor=cursor)["entities"][:5] == second[:5]
    model("delete_entities", entityNames=[second[0]["name"]])
    for stale in (cursor, "nonsense"):
        assert "start again" in model.error("read_graph", cursor=stale)


@pytest.mark.parametrize(
    ("max_tokens", "entities"),
    [
        (1_000_000, TOPICS),
        (2000, [entity("t", *(f"note {'<' * n}" for n in range(60)))]),
        (20_000, [entity("note", *(str(n) for n in range(3000)))]),
        (2000, [entity(f"Note {n}", kind="long " * 5000) for n in range(9)]),
    ],
)
def test_a_recall_fits_and_says_how_to_get_the_rest(runtime, max_tokens, entities):
    with in_process(runtime, max_tokens=max_tokens) as model:
        model("create_entities", entities=entities)
        model("create_entities", entities=[entity("Notes", "note " * 3000)])
        result = model.call("recall", query="note")
    assert all_fit(model)
    assert "<memory" in result.content[0].text
    assert f"{result.structured_content['over_budget']} more" in result.content[1].text
    assert "search_nodes" in result.content[1].text


@pytest.mark.parametrize("entities", [TOPICS, [entity("Note", *map(str, range(3000)))]])
def test_a_recall_that_is_cut_to_fit_has_one_receipt(runtime, sink, entities):
    with in_process(runtime, max_tokens=1_000_000) as model:
        model("create_entities", entities=entities)
        before = len(sink.events)
        result = model("recall", query="note")
    (event,) = sink.events[before:]
    assert len(event["details"]["selected"]) == result["text"].count("<memory")
    assert result["over_budget"] > 0


def test_a_presenter_can_scrub_a_text_of_its_own_and_no_receipt_counts_it(runtime, sink):
    def presenter(visible):
        return Presentation("", value=visible.scrub(["Ada", EMAIL]))

    assert runtime.present_graph("memory", presenter).data["value"] == ["Ada", "[REDACTED:email]"]
    assert sink.events[-1]["details"]["scrubbed"] == {}
