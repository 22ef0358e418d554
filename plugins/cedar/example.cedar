@id("agents-recall")
permit (
    principal,
    action in [Action::"graph.activation.plan", Action::"package.compile", Action::"node.read"],
    resource
)
when { principal.name like "agent:*" };

@id("operators")
permit (principal == Actor::"ops", action, resource);

@id("no-restricted-memories")
forbid (principal, action == Action::"node.read", resource is NodeClass)
when { resource.labels.contains("restricted") };
