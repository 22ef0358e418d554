"""One policy, written three ways. The benchmark uses it too."""

CONTEXT = {
    "required_labels": ["project-local"],
    "denied_labels": ["restricted"],
    "trust_zone": "local",
    "secrets_allowed": False,
    "approved_reauthorizations": ["legal"],
}

WIDE_OPEN = {
    "trust_zone": ["local", "web"],
    "secrets_allowed": True,
    "approved_reauthorizations": ["legal", "manager"],
}
"""A context that withholds none of the nodes, and so leaves every decision to the gateway."""

CEDAR = """
permit (principal, action, resource is Graph);

permit (principal, action == Action::"node.read", resource is NodeClass)
when {
    resource.labels.contains("project-local") &&
    !resource.labels.contains("restricted") &&
    resource.trust_zone == "local" &&
    !resource.secret
}
unless { resource has reauthorization && resource.reauthorization != "legal" };
"""

REGO = """
package phase_memory

decisions[key] := answer if {
    some call in input.calls
    some key, node_class in call.node_classes
    answer := allow with input as call.request with input.node_class as node_class
}

allow if input.node_class == null

allow if {
    input.operation == "node.read"
    "project-local" in input.node_class.labels
    not "restricted" in input.node_class.labels
    input.node_class.trust_zone == "local"
    not input.node_class.secret
    input.node_class.reauthorization in {null, "legal"}
}
"""
