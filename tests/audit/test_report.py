import json
import shutil
import subprocess
from contextlib import closing
from datetime import UTC, datetime
from html import unescape

import pytest

from logs import event, require
from phase_memory.adapters.jsonl_sink import JsonlSink
from phase_memory.audit import verify_log
from phase_memory.audit.query import entries
from phase_memory.audit.report import Summary, render
from phase_memory.ports import AuditEvent

HOSTILE = '"><img src=x onerror=alert(1)></td><script>alert(1)</script>' + "w" * 200

# The page allows no script, so a frame around it takes the measurements.
FRAME = """<iframe src="report.html" width="%d" height="900"></iframe><pre></pre><script>
onload = () => {
  const page = frames[0].document, all = (query) => [...page.querySelectorAll(query)];
  document.querySelector("pre").textContent = JSON.stringify({
    text: page.body.innerText,
    foreign: all("script, img, link, a, [src], [onerror]").length,
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    columns: all(".columns i").map((part) => Math.round(part.getBoundingClientRect().height)),
  });
};
</script>"""


def done(number, day=1, allowed=True, stage="done", **details):
    return event(
        number,
        stage=stage,
        timestamp=f"2027-01-{day:02}T10:00:00Z",
        actor=HOSTILE,
        operation_kind=HOSTILE,
        graph_id=HOSTILE,
        planned_action_id=HOSTILE,
        policy_decision={"allowed": allowed},
        details=details,
    )


EVENTS = [
    done(1, stage="intent", deleted=[HOSTILE, "b"]),
    done(1, deleted=[HOSTILE, "b"], erased=True),
    done(2, withheld=3, withheld_by_reason={"secret": 3}, scrubbed={HOSTILE: 2}),
    done(3, day=20, allowed=False, stage="aborted", code=HOSTILE),
    done(4, day=9, review_id="r", reviewer=HOSTILE, approved=True),
    done(5, stage="intent", deleted=["c"]),
    AuditEvent(b'{"torn'),
]


def report(folder, events):
    with closing(JsonlSink(folder / "events.jsonl")) as sink:
        sink.write(events)
    with closing(JsonlSink.open_log(folder)) as log:
        summary = Summary(entries(log))
        return summary, render(summary, verify_log(log), datetime.now(UTC))


def test_an_operation_counts_once_and_an_intent_is_no_deletion(tmp_path):
    summary, _ = report(tmp_path, EVENTS)
    assert summary.verdicts == {"allowed": 3, "denied": 1}
    assert summary.unfinished == {"op:5"}
    expected = {"withheld": 3, "reviews": 1, "deletions": 1, "deleted": 2, "unreadable": 1}
    assert summary.totals == expected


def test_an_empty_log_and_lines_of_any_shape_give_a_page(tmp_path):
    assert "0 events sealed" in report(tmp_path, [])[1]
    odd = [b"[]", b'{"details":7,"actor":{},"timestamp":"0001-01-01T00:00+09:00"}', b"\xff"]
    assert "3 events sealed" in report(tmp_path, [*map(AuditEvent, odd)])[1]


@pytest.mark.parametrize("width", [1200, 400])
def test_a_browser_shows_all_text_as_text_within_the_window(tmp_path, width):
    chromium = require(shutil.which("chromium"), "Chromium")
    (tmp_path / "report.html").write_text(report(tmp_path, EVENTS)[1], encoding="utf-8")
    (tmp_path / "frame.html").write_text(FRAME % width)
    options = [
        *("--headless", "--no-sandbox", "--allow-file-access-from-files", "--dump-dom"),
        *("--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"),
        f"--user-data-dir={tmp_path / 'profile'}",
    ]
    command = [chromium, *options, (tmp_path / "frame.html").as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
    seen = json.loads(unescape(dom.partition("<pre>")[2].partition("</pre>")[0]))
    assert (seen["foreign"], seen["overflow"], seen["columns"]) == (0, 0, [130, 65, 65])
    assert seen["text"].count(HOSTILE) == 9
    assert "Verified: 7 events sealed and intact." in seen["text"]
