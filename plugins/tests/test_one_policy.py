from itertools import product

import pytest

from one_policy import CEDAR, CONTEXT, REGO, WIDE_OPEN
from phase_memory import Runtime
from phase_memory_cedar import CedarGateway
from phase_memory_opa import OpaGateway
from support import activate, denials, node, redact_records, selected_ids

FIELDS = {
    "labels": [[], ["project-local"], [" Project-Local", "x"], ["project-local", "RESTRICTED"]],
    "trust_zone": [None, "Local", "web"],
    "secret": [False, "true"],
    "reauthorization": [None, "legal", "manager"],
    "tenant": [None, "acme", "globex"],
}
NODES = [
    node(f"n{number}", **dict(zip(FIELDS, values, strict=True)))
    for number, values in enumerate(product(*FIELDS.values()))
]
NODES += [node(f"d{n}", labels=["project-local"], derived_from=[f"n{n}"]) for n in range(0, 216, 3)]


@pytest.fixture(params=["cedar", "opa"])
def runtime(request, tmp_path):
    if request.param == "cedar":
        (tmp_path / "policy.cedar").write_text(CEDAR)
        gateway = CedarGateway(tmp_path / "policy.cedar")
    else:
        gateway = OpaGateway(request.getfixturevalue("start_opa")(REGO).url)
    with Runtime(gateway=gateway) as runtime:
        yield runtime


@pytest.mark.parametrize("scope", [{}, {"tenant": "acme"}, {"all_tenants": True}])
def test_an_engine_withholds_the_same_nodes_as_the_context(runtime, scope):
    assert not denials(activate(NODES, **WIDE_OPEN, **scope))
    by_context = activate(NODES, **CONTEXT, **scope)
    by_engine = activate(NODES, runtime, **WIDE_OPEN, **scope)
    assert selected_ids(by_engine) == selected_ids(by_context) != []
    assert denials(by_engine).keys() == denials(by_context).keys()
    assert {*map(tuple, denials(by_engine).values())} == {("gateway",), ("denied_source",)}

    streamed = redact_records(NODES, runtime, **WIDE_OPEN, **scope)
    assert [each["id"] for each in streamed if "reasons" not in each] == selected_ids(by_context)
