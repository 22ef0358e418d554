"""Classifiers: what `match` finds, and what their labels do. See also test_every_way_out.py."""

import io
import json
import traceback
from fnmatch import fnmatchcase
from itertools import permutations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dict_backend import DictBackend
from phase_memory import ClassifierError, ConfigError, Denied, MemoryGraph, Runtime, _kernels
from phase_memory.config.file import load_config
from phase_memory.config.plugins import activate, installed
from phase_memory.ports import Decision, Ref
from phase_memory.runtime.checkup import check_adapters
from phase_memory.testing import ClassifierContract, FixedClock
from support import EMAIL, jsonl, redact_bytes

CARD = "4111 1111 1111 1111"
DENIED = {"denied_labels": ["health"]}
AGENT = {"policy_context": DENIED}
NODES = [
    {"id": "a", "text": "Ann takes insulin"},
    {"id": "b", "text": "Ann likes tea"},
    {"id": "c", "text": "Ann needs a fridge", "derived_from": ["a"]},
]
CONFIG = 'gateway.use = "allow-all"\nsinks.use = "memory"\npolicy.denied_labels = ["health"]\n'
RULE = '[[classifiers]]\nuse = "match"\nlabel = "Health"\nterms = ["insulin"]\n'
INVISIBLE = "\u202e\ufe0f\u034f\U000e0041\U000e0100\u2066\u2063\u061c\u180e\u3164"
SPACES = "\x85\u2028\u2029\u1680\u2000\u205f"
CASES = [
    ("ΟΔΟΣ", "οδος", "Οδος"),
    ("Straße", "STRAẞE", "STRASSE"),
    ("5 \xb5g", "5 \u03bcg"),
    ("химиотерапия", "ХИМИОТЕРАПИЯ"),
    ("ανοσοκατασταλτικος", "ΑΝΟΣΟΚΑΤΑΣΤΑΛΤΙΚΟΣ"),
]
PARTS = [{"type": "text", "text": "blood"}, {"type": "text", "text": "test"}]


def match(label="health", **options):
    return activate("classifiers", "match", {"label": label, **(options or {"terms": ["insulin"]})})


class Plugin:
    def __init__(self, answer=lambda memory: ["health"] * ("insulin" in memory.text)):
        self.answer, self.asked = answer, []

    def classify(self, memories):
        self.asked += [each.id for each in memories]
        return [*map(self.answer, memories)]


def recalled(runtime, graph, **caller):
    return [node["id"] for node in runtime.plan_activation(graph, **caller).data["selected"]]


def exported(runtime, records, **context):
    """From a stream, which must agree with a list."""
    lines = [*map(json.loads, redact_bytes(jsonl(records), runtime, **context)[0].splitlines())]
    data = runtime.redact(records, policy_context=context).data
    assert lines == data["nodes"] + data["edges"]
    return lines


class TestMatch(ClassifierContract):
    text, label = "Ann takes insulin.", "health"

    @pytest.fixture
    def classifier(self):
        return match()


@pytest.mark.parametrize(
    ("options", "record", "matches"),
    [
        ({"terms": ["blood test"]}, {"text": "a BLOOD\n ｔest."}, True),
        ({"terms": ["insulin"]}, {"text": "ins\u200bulin"}, True),
        *(({"terms": ["insulin"]}, {"text": f"insu{each}lin"}, True) for each in INVISIBLE),
        *(({"terms": ["blood test"]}, {"text": f"blood{each}test"}, True) for each in SPACES),
        *(
            ({"terms": [term]}, {"text": f"a {text}."}, True)
            for spellings in CASES
            for term, text in permutations(spellings, 2)
        ),
        ({"terms": ["Straße"]}, {"text": "Strase"}, False),
        ({"terms": ["οδος"]}, {"text": "οδοί"}, False),
        ({"patterns": ["οδος"]}, {"text": "οδοσ"}, False),
        ({"terms": ["blood test"]}, {"text": None, "content": PARTS}, True),
        ({"terms": ["blood test"]}, {"text": None, "content": PARTS[::-1]}, False),
        ({"terms": ["insulin"]}, {"text": "proinsulin"}, False),
        ({"terms": ["insulin"]}, {"metadata": {"drugs": [["insulin"]]}}, True),
        ({"terms": ["insulin"]}, {"metadata": {"insulin": 2}}, True),
        ({"terms": ["secret"]}, {"secret": False}, False),
        ({"terms": ["secret"]}, {"value": "secret"}, True),
        ({"patterns": [r"\bMRN-\d{4}\b"]}, {"text": "see MRN-1234"}, True),
        ({"patterns": [r"\bMRN-\d{4}\b"]}, {"text": "see mrn-1234"}, False),
        ({"finds": ["card"]}, {"text": f"pays with {CARD}"}, True),
        ({"finds": ["card"]}, {"number": int(CARD.replace(" ", ""))}, True),
        ({"finds": ["card"]}, {"text": "pays with [REDACTED:card]"}, True),
        ({"finds": ["card"]}, {"text": f"{EMAIL} [REDACTED:email]"}, False),
        ({"finds": ["password"]}, {"metadata": {"password": "c0rrect-h0rse"}}, True),
        ({"ids": ["hr/*"]}, {"id": "hr/2024/ann"}, True),
        ({"ids": ["hr/*"]}, {"id": "chr/ann"}, False),
        ({"ids": ["h?/[ab]"]}, {"id": "hé/a"}, True),
        ({"ids": ["hr/*"]}, {"namespace": ["hr"], "key": "ann"}, True),
        ({"ids": ["hr/*"]}, {"entry_key": "hr/ann"}, True),
        ({"ids": ["hr/*"]}, {"original_id": "hr/ann"}, True),
        ({"ids": ["hr/*"]}, {"metadata": {"entry_key": "hr/ann"}}, False),
        ({"ids": ["hr/*"]}, {"id": "hr/ann", "text": None, "name": "A", "observations": []}, True),
        ({"ids": ["1"]}, {"id": None}, True),
    ],
)
def test_what_match_finds(options, record, matches):
    runtime = Runtime(classifiers=[match("other", terms=["tea"]), match(**options)])
    (line,) = exported(runtime, [{"id": "n", "text": "hello"} | record], **DENIED)
    assert ("reasons" in line) == matches


def test_ids_match_a_records_key_in_a_file_and_once_it_is_stored(tmp_path):
    memories = {"hr/a": {"id": "u1", "text": "x"}, "it/a": {"id": "u2", "text": "y"}}
    (path := tmp_path / "keyed.json").write_text(json.dumps({"memories": memories}))
    runtime = Runtime(classifiers=[match(ids=["hr/*"])])
    runtime.import_graph(path, "g")
    assert recalled(runtime, path, **AGENT) == recalled(runtime, "g", **AGENT) == ["u2"]


@pytest.mark.parametrize("hidden", INVISIBLE)
def test_the_scrubber_sees_through_the_same_characters_and_spares_emoji(hidden):
    text = "\u2709\ufe0f{}\u2764\ufe0f 1\ufe0f\u20e3"
    nodes = [{"id": "a", "text": text.format(CARD[:2] + hidden + CARD[2:])}]
    assert exported(Runtime(), nodes)[0]["text"] == text.format("[REDACTED:card]")


@pytest.mark.parametrize(
    "record",
    [
        {"id": "a", "kind": "insulin user", "text": "x"},
        {"type": "entity", "name": "A", "entityType": "insulin user", "observations": ["x"]},
    ],
)
def test_a_withheld_record_does_not_show_what_matched_in_its_kind(record):
    runtime = Runtime(classifiers=[match()])
    runtime.import_graph([record], "g")
    (line,) = exported(runtime, [record], **DENIED)
    assert line["kind"] == "note" and "insulin user" in str(exported(runtime, [record]))
    for graph in [record], "g":
        (denial,) = runtime.plan_activation(graph, **AGENT).diagnostics
        assert denial["record"]["kind"] == "note"
    assert "insulin" not in str(runtime.explain_node("g", line["id"], **AGENT).data)


def test_two_rules_on_the_same_words_both_count():
    rules = [match("long", terms=["insulin pump"]), match(), match("any", patterns=["sulin p"])]
    for label in ("long", "health", "any"):
        nodes = [{"id": "a", "text": "an insulin pump"}]
        (line,) = exported(Runtime(classifiers=rules), nodes, denied_labels=[label])
        assert line["reasons"] == ["denied_label"]


words = st.sampled_from(["insulin", "Insulin", "x", " ", "\n", "\\", '"', "é", CARD, EMAIL, "hr/"])
texts = st.lists(words, min_size=1, max_size=3).map("".join)
extras = st.dictionaries(
    st.sampled_from(["name", "value", "password", "insulin", "tags", "notes"]),
    texts | st.lists(texts, max_size=2) | st.just("c0rrect-h0rse"),
    max_size=2,
)


@settings(max_examples=150)
@given(
    st.lists(st.tuples(texts, texts, extras), max_size=4), st.sampled_from("abcd"), st.booleans()
)
def test_a_stream_and_a_list_get_the_same_labels(parts, denied, scrubs):
    nodes = [{"id": f"{id}-{n}", "text": text, **more} for n, (id, text, more) in enumerate(parts)]
    rules = [match("a"), match("b", finds=["card", "password"]), match("c", ids=["hr/*", "?x*"])]
    runtime = Runtime(classifiers=rules, redactors=None if scrubs else [])
    exported(runtime, nodes, denied_labels=[denied])
    caller = {"policy_context": {"denied_labels": [denied]}}
    assert recalled(runtime, io.BytesIO(jsonl(nodes)), **caller) == recalled(
        runtime, nodes, **caller
    )


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"label": "health"}, "would match nothing"),
        ({"label": "a,b", "terms": ["x"]}, "the label must be"),
        ({"label": "pci", "finds": ["cards"]}, "did you mean 'card'"),
        ({"label": "x", "patterns": ["(a+)+b"]}, "could run away"),
        ({"label": "x", "terms": "insulin"}, "must be a list"),
    ],
)
def test_a_bad_rule_stops_start_up(options, problem):
    with pytest.raises(ConfigError, match=problem):
        activate("classifiers", "match", options)


@pytest.mark.parametrize("classifier", [match, Plugin])
def test_edges_go_with_their_ends_and_by_their_own_words(classifier):
    edges = [{"source": "b", "target": end} for end in "abc"]
    edges.append({"source": "b", "target": "b", "fact": "buys insulin"})
    lines = exported(Runtime(classifiers=[classifier()]), NODES + edges, **DENIED)
    assert [line.get("reasons") for line in lines[:3]] == [
        ["denied_label"],
        None,
        ["denied_source"],
    ]
    assert lines[3:] == [edges[1]]


def test_a_label_denies_at_a_gateway_and_never_permits():
    class Gateway:
        def __init__(self, allows):
            self.allows = allows

        def decide(self, requests):
            return [
                Decision(not r.node_class or self.allows(r.node_class.labels)) for r in requests
            ]

    for allows, expected in (lambda x: "health" not in x, ["b"]), (lambda x: "health" in x, []):
        runtime = Runtime(gateway=Gateway(allows), classifiers=[match()])
        assert recalled(runtime, NODES) == recalled(runtime, io.BytesIO(jsonl(NODES))) == expected


def test_one_graph_serves_runtimes_with_different_rules():
    graph, runtimes = MemoryGraph(NODES), [Runtime(classifiers=[match()]), Runtime()]
    found = [recalled(each, graph, **AGENT) for each in runtimes * 2]
    assert found == [["b"], ["a", "b", "c"]] * 2


def test_a_rule_holds_for_what_was_stored_before_and_changes_no_row_or_action():
    plain = Runtime(clock=FixedClock())
    plain.import_graph(NODES, "g")
    ruled = Runtime(store=plain.store, classifiers=[match()], clock=FixedClock())
    assert recalled(ruled, "g", **AGENT) == ["b"]
    backups = [each.export_graph("g", raw=True).data for each in (plain, ruled)]
    actions = [
        each.compact("g", ["a", "b"], dry_run=True).data["actions"] for each in (plain, ruled)
    ]
    assert backups[0] == backups[1] and actions[0] == actions[1]
    assert ruled.plan_lifecycle("g", **AGENT).data["withheld"] == 2


def test_after_a_write_only_what_is_new_is_asked_about():
    runtime = Runtime(classifiers=[plugin := Plugin()])
    runtime.import_graph(NODES, "g")
    assert recalled(runtime, "g", **AGENT) == ["b"]
    runtime.import_graph([{"id": "d", "text": "more insulin"}], "g")
    plugin.asked.clear()
    assert recalled(runtime, "g", **AGENT) == recalled(runtime, "g", **AGENT) == ["b"]
    assert plugin.asked == ["d"]


def test_a_writer_cannot_read_or_quietly_replace_a_classified_node():
    runtime = Runtime(classifiers=[match()])
    runtime.import_graph(NODES, "g")
    with pytest.raises(Denied, match="withheld"):
        runtime.compact("g", ["a", "b"], **AGENT)
    (action,) = runtime.import_graph([{"id": "a", "text": "fine"}], "g", **AGENT).data["actions"]
    shown = runtime.show_review(action, **AGENT).data
    assert "withheld_node" in shown["reasons"] and "insulin" not in str(shown)


def test_a_review_withholds_a_proposed_text_that_matches():
    runtime = Runtime(classifiers=[match()])
    runtime.import_graph(NODES, "g")
    (action,) = runtime.refresh("g", "b", "insulin", fields={"phase": "rigid"}).data["actions"]
    assert "insulin" in str(runtime.show_review(action).data)
    assert "insulin" not in str(runtime.show_review(action, **AGENT).data)


@pytest.mark.parametrize("options", [{"terms": ["insulin"]}, {"ids": ["hr/*"]}, {"ids": ["ann"]}])
def test_a_backends_item_is_withheld_from_writers_and_reviews_too(options):
    runtime, backend = Runtime(classifiers=[match(**options)]), DictBackend()
    backend.items[ref := Ref("ann", "acme", ("hr",))] = {"text": "takes insulin"}
    caller = {"policy_context": DENIED | {"tenant": "acme"}}
    guard = runtime.govern(backend, **caller)
    (action,) = guard.put("ann", {"text": "fine"}, namespace=("hr",), tenant="acme").data["actions"]
    shown = runtime.show_review(action, **caller).data
    assert "withheld_node" in shown["reasons"] and "insulin" not in str(shown)
    assert backend.items[ref] == {"text": "takes insulin"}
    assert (
        "'health'"
        in runtime.explain_node("notes", "ann", **caller).data["remedies"]["denied_label"]
    )
    assert "health" not in str(runtime.export_graph("notes", raw=True).data)


@pytest.mark.parametrize("tags", [{}, {"tags": "old"}, {"tags": ["old"]}])
def test_an_export_states_the_label_where_it_scrubbed_the_reason(tags):
    runtime = Runtime(classifiers=[match(patterns=["@"]), match(terms=["insulin"])])
    nodes = [{"id": "m", "text": f"ask {EMAIL}", **tags}, *NODES[:2]]
    lines = exported(runtime, nodes)
    assert lines[0]["tags"] == [*["old"] * len(tags), "health"] and lines[1:] == NODES[:2]
    assert recalled(runtime, lines, **AGENT) == ["b"]


def test_explain_names_the_rule_to_those_who_may_review():
    allow = {"root": ["*"], "agent": ["node.read"]}
    gateway = activate("gateways", "rules", {"allow": allow})
    runtime = Runtime(gateway=gateway, classifiers=[match("drink", terms=["tea"]), match()])
    runtime.import_graph(NODES, "g", actor="root")
    for id, reason in ("a", "denied_label"), ("c", "denied_source"):
        data = runtime.explain_node("g", id, actor="root", **AGENT).data
        assert data["remedies"][reason].endswith("classifier 2 (match) gives the label 'health'")
        assert "health" not in str(runtime.explain_node("g", id, actor="agent", **AGENT).data)
    (given,) = runtime.explain_node("g", "b", actor="agent", **AGENT).data["classified"]
    assert given == {"number": 1, "classifier": "match", "label": "drink", "denied": False}


def raising(memory):
    raise KeyError(memory.text)


class Short:
    def classify(self, memories):
        return []


@pytest.mark.parametrize(
    "classifier",
    [
        Short(),
        *map(Plugin, [raising, lambda m: "health", lambda m: None, lambda m: [m.text + "!"]]),
    ],
)
def test_a_failure_stops_the_operation_and_quotes_nothing(classifier):
    runtime = Runtime(classifiers=[classifier])
    with pytest.raises(ClassifierError) as caught:
        runtime.redact(io.BytesIO(jsonl(NODES)), output := io.BytesIO(), skip_invalid=True)
    assert caught.value.__context__ is None and not output.getvalue()
    assert "Ann" not in "".join(traceback.format_exception(caught.value))
    assert runtime.sinks[0].events[-1]["details"]["code"] == "classifier_failed"


def test_a_plugin_cannot_change_a_memory():
    runtime = Runtime(classifiers=[Plugin(lambda memory: memory.record.clear() or [])])
    assert exported(runtime, NODES) == NODES and NODES[0]["id"] == "a"


def test_a_withheld_record_that_is_no_json_fails_nothing():
    nodes = [{"id": "a", "text": "insulin \ud83d", "when": object()}, *NODES[1:]]
    assert recalled(Runtime(classifiers=[match()]), nodes, **AGENT) == ["b"]


def test_the_config_names_them_and_policy_diff_tries_them(tmp_path):
    (old := tmp_path / "old.toml").write_text(CONFIG + 'store.use = "memory"\n')
    (new := tmp_path / "new.toml").write_text(CONFIG + RULE)
    with Runtime.from_config(old) as present, Runtime.from_config(new) as ruled:
        present.import_graph(NODES, "g")
        for graph in NODES, "g":
            found = present.diff_policy(new, graph).data["newly_withheld"]
            assert [each["id"] for each in found] == ["a", "c"]
        assert len(ruled.diff_policy(old, NODES).data["newly_exposed"]) == 2
    checked = check_adapters(load_config(new), policy_context={}, actor=None)
    assert ("classifiers", "match", True, None) in [*checked]
    assert "match" in [each.name for each in installed("classifiers")]


@settings(max_examples=200)
@given(st.text("aé*?", min_size=1, max_size=5), st.lists(st.text("aé*\n", max_size=4), max_size=6))
def test_ids_are_shell_patterns(pattern, names):
    ids = [*{f"a{name}a" for name in names}]
    nodes, runtime = (
        [{"id": id, "text": ""} for id in ids],
        Runtime(classifiers=[match(ids=[pattern])]),
    )
    lines = exported(runtime, nodes, **DENIED)
    assert ["reasons" in line for line in lines] == [fnmatchcase(id, pattern) for id in ids]


@pytest.mark.skipif(_kernels.backend() != "rust", reason="the pure twin has no fast path")
def test_matches_stay_on_the_fast_path():
    runtime = Runtime(classifiers=[match(), match("hr", ids=["b*"])])
    data = runtime.redact(io.BytesIO(jsonl(NODES)), io.BytesIO(), **AGENT).data
    assert (data["withheld"], data["read_in_python"]) == (2, 0)
