"""Whatever skips lines by their bytes must find what parsing every line finds."""

import io
import json
from contextlib import closing, suppress
from datetime import UTC, datetime

import orjson
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from phase_memory import Denied, Runtime
from phase_memory.adapters.jsonl_sink import JsonlSink
from phase_memory.audit import query, report, run_tracing, tracing
from phase_memory.audit.listing import Filter, latest, search
from phase_memory.audit.query import VERDICTS, Watchlist, entries
from phase_memory.cli import main
from phase_memory.config.file import load_config, load_key
from phase_memory.ports import Lines
from phase_memory.runtime import cross_store

NAMES = ["a", "", "büro", "😀", 'say "hi"', "a\\", "a/b", "a\nb", "\x01", "}", "actor", "tenant"]
TIMES = [f"2027-01-0{day}T00:00:00{end}" for day in "123" for end in (".000000Z", "Z", "+09:00")]
MOMENTS = st.none() | st.sampled_from([datetime(2027, 1, day, tzinfo=UTC) for day in (1, 2, 3)])
names = st.sampled_from(NAMES)
odd = names | st.sampled_from([None, True, False, 1, ["a"], {"tenant": "a"}, [{"actor": "a"}]])


def some_of(**fields):
    return st.fixed_dictionaries({}, optional=fields)


events = st.fixed_dictionaries(
    {"timestamp": st.sampled_from([*TIMES, *TIMES[::3] * 4, "2027-02-30T00:00:00.000000Z", 5])},
    optional={
        "actor": odd,
        "operation_kind": names,
        "stage": st.sampled_from(["done", "aborted"]),
        "policy_decision": some_of(allowed=odd, context=some_of(tenant=odd) | odd) | odd,
        "details": some_of(observed=odd, actor=names, nodes=st.lists(names, max_size=2)),
    },
)
SPELLINGS = [
    *[orjson.dumps] * 6,
    lambda event: json.dumps(event).encode(),
    lambda event: json.dumps(event, ensure_ascii=False, separators=(" ,", " :")).encode(),
    lambda event: json.dumps(event, ensure_ascii=False, separators=(",\t", ":\t")).encode(),
    lambda event: orjson.dumps(event).replace(b"/", b"\\/").replace(b'"a"', b'"\\u0061"'),
    lambda event: orjson.dumps(event).replace(b'"actor"', b'"\\u0061ctor"'),
    lambda event: orjson.dumps(event)[:-1] + b',"actor":"a","policy_decision":{}}',
    lambda event: b" " + orjson.dumps(event) + b"\r",
    lambda event: b'{"torn\x1e' + orjson.dumps(event) + b"\x1e" + orjson.dumps(event),
    lambda event: orjson.dumps(event)[:-3],
    lambda event: b"",
]
lines = st.builds(lambda event, spell: spell(event), events, st.sampled_from(SPELLINGS))
filters = st.builds(
    Filter,
    st.just(()) | st.lists(names, max_size=4),
    st.just(()) | st.just(()) | st.lists(names, max_size=4),
    st.lists(st.sampled_from(VERDICTS), max_size=2),
    MOMENTS,
    MOMENTS,
    st.none() | st.none() | names,
)


class Log:
    def __init__(self, *runs):
        self.runs = [b"".join(line + b"\n" for line in run) for run in runs]
        self.runs[-1] += b'{"actor":"a"}'  # unfinished, and so no event

    def lines(self):
        return (Lines(data, "events", 7) for data in self.runs)


logs = st.lists(st.lists(lines, max_size=12), min_size=1, max_size=3).map(lambda r: Log(*r, *r))


def strings_in(value):
    if isinstance(value, dict):
        value = [*value, *value.values()]
    if isinstance(value, list):
        return {text for each in value for text in strings_in(each)}
    return {value} if isinstance(value, str) else set()


@given(logs, st.sets(names, max_size=2))
def test_no_event_that_holds_a_string_is_skipped(log, wanted):
    def holders(read):
        return [entry for entry in read if wanted & strings_in(entry.event)]

    assert holders(entries(log, wanted)) == holders(entries(log))


def test_other_lines_are_skipped_until_their_string_is_watched():
    log, watched = Log([b'{"a":"x"}', b'{"b":"xy"}', b'{"c":"y"}', b'{"d":"x"}']), Watchlist("y")
    found = entries(log, watched)
    assert [next(found).number, next(found).number, watched.skipped] == [8, 10, 1]
    watched.add("x")
    assert [entry.event for entry in found] == [{"d": "x"}]


@settings(max_examples=200)
@given(logs, filters, st.integers(1, 6), st.sampled_from([0, 15, 1000]))
def test_a_listing_is_that_of_the_full_parse(log, wanted, limit, sealed):
    kept = [*filter(wanted.keeps, entries(log))]
    assert [*search(log, wanted)] == kept
    assert latest(log, wanted, limit, sealed) == (kept[-limit:], len(kept))


@pytest.mark.parametrize("since", [None, datetime(2027, 1, 1, 0, 30, tzinfo=UTC)])
def test_a_long_run_of_lines_out_of_order_is_listed_in_full(since):
    def event(n):
        time = f"2027-01-01T00:{n * 7 % 60:02}:00Z"
        return orjson.dumps({"timestamp": time, "actor": NAMES[n % 5], "pad": "x" * (n % 130)})

    log, wanted = Log([*map(event, range(4000))]), Filter(actors=["a", "büro"], since=since)
    kept = [*filter(wanted.keeps, entries(log))]
    assert len(kept) >= 800
    assert latest(log, wanted, 50, 5000) == (kept[-50:], len(kept))


@pytest.mark.parametrize("limit", [1, 7, 150, 1000])
def test_the_latest_may_span_many_runs_of_lines(limit):
    log = Log(*[[b'{"timestamp":"2027-01-01T00:00:00Z"}'] * 2] * 200)
    assert latest(log, Filter(), limit, 1000) == ([*entries(log)][-limit:], 400)


def test_a_line_that_only_looks_like_an_event_is_not_counted_unless_it_was_sealed():
    good = b'{"timestamp":"2027-01-01T00:00:00Z","actor":"a"}'
    log = Log([good, good[:-1] + b",}", good])
    assert latest(log, Filter(actors=["a"]), 1, sealed=8)[1] == 2


IDS = ['say "hi"', "büro/😀", "back\\slash", "ada@gmail.com", "done"]


def plant_and_spread(runtime, id):
    acme = runtime.bind(tenant="acme")
    with runtime.agent_run(f"{id} 1") as run:
        run.mark_untrusted(f"https://{id}")
        acme.import_graph([{"id": "other", "text": "Waits"}], "g", actor="agent:a")
        pending = acme.import_graph([{"id": id, "text": "Planted"}], "g").data["pending"]
    reviews = [
        acme.record_review(each, approved=True, actor="ann").data["review"] for each in pending
    ]
    acme.apply_lifecycle(pending, reviews=reviews)
    with runtime.agent_run(f"{id} 2"):
        acme.plan_activation("g")
        acme.import_graph([{"id": f"{id} again", "text": "Spread"}], "h")
    acme.plan_activation("h")
    with runtime.agent_run(f"{id} 3"):
        acme.export_graph("h", io.BytesIO())
        acme.import_graph([{"id": f"{id} once more", "text": "Spread"}], "i")
    with suppress(Denied):
        acme.undo(run=f"{id} 1")


def test_traces_undos_and_reports_are_those_of_the_full_parse_across_a_rotation(
    tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    config = tmp_path / "phase-memory.toml"

    def run(*arguments):
        with pytest.raises(SystemExit, match="0"):
            main([*arguments])

    run("init", ".")
    config.write_text(config.read_text().replace('"agent:*" = [', '"ann" = ["*"]\n"agent:*" = ['))
    for ids in (IDS[::2], IDS[1::2]):
        with Runtime.from_config(config) as runtime:
            for id in ids:
                plant_and_spread(runtime, id)
            runtime.plan_activation("h", policy_context={"all_tenants": True})
        run("keys", "rotate")
    key = load_key(load_config(config).keys, tmp_path, create=False)

    def traces():
        with closing(JsonlSink.open_log(tmp_path / "audit")) as log:
            for id in IDS:
                yield tracing.trace(log, tracing.Question(id), key, 1000)
                for asked in ((f"https://{id}", None), (None, f"{id} 1"), (None, f"{id} 2")):
                    yield run_tracing.trace_runs(log, run_tracing.RunQuestion(*asked), key, 1000)

    def undos():
        with Runtime.from_config(config) as runtime:
            acme = runtime.bind(tenant="acme")
            return [acme.undo(source=f"https://{id}", dry_run=True).data for id in IDS]

    def reports():
        with closing(JsonlSink.open_log(tmp_path / "audit")) as log:
            summary = report.Summary(report.reported_entries(log, "acme"), "acme")
        return vars(summary) | {"observed": None}

    undone, reported, filtered = undos(), reports(), [*traces()]
    assert all(found for found, _ in filtered)
    assert all(each["prompts"] for each in undone)
    assert reported["waiting"]
    for module in (tracing, run_tracing, report, cross_store):
        monkeypatch.setattr(module, "entries", lambda log, holding=None: query.entries(log))
    assert (reported, filtered) == (reports(), [*traces()])
    assert undone == undos()
