package phase_memory

# The gateway asks this rule. It shows `allow` one request at a time, as `input`.
decisions[key] := answer if {
	some call in input.calls
	some key, node_class in call.node_classes
	answer := allow with input as call.request with input.node_class as node_class
}

allow if {
	permitted
	not restricted
}

permitted if {
	startswith(input.actor, "agent:")
	input.operation in {"graph.activation.plan", "package.compile", "node.read"}
}

permitted if input.actor == "ops"

restricted if "restricted" in input.node_class.labels
