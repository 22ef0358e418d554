import pytest

from manual import follow
from phase_memory import Denied, Runtime


def test_the_guide_leads_to_plugins_that_work(tmp_path):
    names = follow("docs/guides/plugins.md", tmp_path)
    runtime = Runtime(gateway=names["NoInterns"](), redactors=[names["BadgeRedactor"]()])
    nodes = [{"text": "Ask EMP-123456."}]
    (shown,) = runtime.plan_activation(nodes, actor="agent:a").data["selected"]
    assert shown["text"] == "Ask [REDACTED:badge]."
    with pytest.raises(Denied, match="interns have no access"):
        runtime.plan_activation(nodes, actor="intern:bo")
