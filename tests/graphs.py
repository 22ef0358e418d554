"""Hypothesis strategies for graphs and policy contexts."""

from hypothesis import strategies as st

from support import EMAIL, TOKEN

IDS = [f"n{number}" for number in range(8)]

labels = st.lists(st.sampled_from(["a", "b", "restricted"]), max_size=2)
zones = st.sampled_from(["local", "local", "local", "web"])
tenants = st.sampled_from([None, None, "acme", "globex"])
texts = st.lists(
    st.sampled_from([EMAIL, TOKEN, "記憶", "<b>", '"\\\n', "🙂", "4111 1111 1111 1111"])
    | st.text(max_size=12),
    max_size=4,
).map(" ".join)
json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-1e300, 1e300) | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=6,
)
policy_fields = {
    "labels": labels,
    "trust_zone": zones,
    "tenant": tenants,
    "secret": st.sampled_from([False, False, False, True]),
    "reauthorization": st.sampled_from([None, None, None, "manager"]),
}
nodes = st.fixed_dictionaries(
    {"id": st.sampled_from(IDS), "text": texts},
    optional={
        **policy_fields,
        "kind": st.sampled_from(["fact", "event"]),
        "score": st.sampled_from([0, 0.5, 1, -0.0]),
        "derived_from": st.lists(st.sampled_from(IDS), max_size=2),
        "source_classes": st.dictionaries(
            st.sampled_from(IDS), st.fixed_dictionaries({}, optional=policy_fields), max_size=1
        ),
        "metadata": st.fixed_dictionaries({"extra": json_values}),
    },
)
node_lists = st.lists(nodes, max_size=8, unique_by=lambda node: node["id"])
edges = st.fixed_dictionaries(
    {"source": st.sampled_from(IDS), "target": st.sampled_from(IDS), "kind": texts}
)
graphs = st.fixed_dictionaries({"nodes": node_lists, "edges": st.lists(edges, max_size=3)})
contexts = st.fixed_dictionaries(
    {},
    optional={
        "required_labels": st.sampled_from([[], [], ["a"]]),
        "denied_labels": st.just(["restricted"]),
        "trust_zone": zones | st.just(["local", "web"]),
        "secrets_allowed": st.booleans(),
        "approved_reauthorizations": st.just(["manager"]),
        "tenant": tenants,
        "all_tenants": st.booleans(),
    },
)
