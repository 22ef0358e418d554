"""The read rule once more, node by node and with no shortcuts. It shares no code with ours."""


def is_visible(candidate, nodes, context, visiting=()):
    labels, tenant = set(candidate.get("labels", [])), candidate.get("tenant")
    denying = labels | set(candidate.get("classified_as", []))
    zones = context.get("trust_zone", "local")
    if not (
        is_in_scope(tenant, context)
        and labels >= set(context.get("required_labels", []))
        and not denying & set(context.get("denied_labels", []))
        and candidate.get("trust_zone", "local") in ([zones] if isinstance(zones, str) else zones)
        and (not candidate.get("secret") or context.get("secrets_allowed"))
        and candidate.get("reauthorization")
        in (None, *context.get("approved_reauthorizations", []))
    ):
        return False
    saved = candidate.get("source_classes", {})
    known = saved | {each["id"]: each for each in nodes}
    return all(
        id in known and is_visible(known[id], nodes, context, (*visiting, id))
        for id in {*candidate.get("derived_from", []), *saved} - set(visiting)
    )


def is_in_scope(tenant, context):
    everyone = context.get("all_tenants") and context.get("tenant") is None
    return bool(everyone) or tenant in (None, context.get("tenant"))
